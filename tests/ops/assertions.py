"""Assertions on the package's sample calls."""

import torch

from crgnn.ops.samples import (
    calls,
    kernel,
    reference,
    results_and_gradients,
    sampler_calls,
)


def all_calls():
    return calls() | sampler_calls()


def assert_matches_reference(call):
    ours, expected = (results_and_gradients(call, run) for run in (kernel, reference))
    torch.testing.assert_close(ours, expected, rtol=1e-10, atol=1e-11)


def assert_same_bits(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)
