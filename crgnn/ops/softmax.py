"""The softmax loss over shared negatives."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import as_type, check_matrix, index_list, sum_dtype
from crgnn.ops.nce import ANCHORS, TARGETS, pair_terms
from crgnn.ops.spmm import launch_spmm, needs_gradient


def softmax_loss(
    z: Tensor, anchors: Tensor, positives: Tensor, negatives: Tensor, *, temperature: float
) -> Tensor:
    """Computes the cross-entropy of M pairs against one shared list of negatives.

    It is the mean of −log (e^(a · p / T) / (e^(a · p / T) + Σ_k e^(a · n_k / T))). The sum over the
    negatives is computed once for each distinct anchor, and no M × K tensor is made. The gradient
    reaches z.

    Args:
        z: the embeddings, N × width.
        anchors: M row numbers of z.
        positives: for each anchor, the row of z that should be like it.
        negatives: K row numbers that all pairs share. A negative counts as often as it is listed,
            even where it is a pair's own anchor or positive.
        temperature: T, a positive number.

    Returns:
        The loss, as a scalar tensor. With no pairs or no negatives it is 0.
    """
    check_matrix("z", z)
    anchors = index_list("anchors", anchors)
    positives = index_list("positives", positives, anchors.shape[0])
    negatives = index_list("negatives", negatives)
    if not isinstance(temperature, (Real, torch.SymFloat)):
        raise TypeError(f"temperature must be a number, not {temperature!r}")
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be positive and finite, not {temperature}")
    lists = anchors, positives, negatives
    return _softmax(as_type(z, sum_dtype(z)), *lists, 1 / temperature, needs_gradient(z))[0]


@register
def _softmax(
    z: Tensor, anchors: Tensor, positives: Tensor, negatives: Tensor, scale: float, gradient: bool
) -> tuple[Tensor, Tensor]:
    """The gradient is found at once, which spares a second product with the negatives."""
    loss, coeff = empty(z, ()), empty(z, anchors.shape)
    pushes = empty(z, z.shape) if gradient else None
    launch("softmax", z, anchors, positives, negatives, scale, loss, coeff, pushes, check=True)
    if not gradient:
        return loss, z.new_empty(0)
    rows, lists = z.shape[0], (anchors, positives, anchors.new_empty((anchors.shape[0], 0)), None)
    pulls, grad_z = pair_terms(lists, coeff, ANCHORS | TARGETS, rows, rows), empty(z, z.shape)
    launch_spmm(pulls, z, grad_z, addend=pushes)
    return loss, grad_z


def _backward(needed: Sequence[bool], grad: Tensor, grad_z: Tensor) -> dict[int, Tensor | None]:
    return {0: torch.mul(grad_z, grad, out=empty(grad_z, grad_z.shape))}


register_gradient(_softmax, lambda inputs, outputs: outputs[1:], _backward)
