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
from crgnn.ops.spmm import launch_spmm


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
    return _softmax(as_type(z, sum_dtype(z)), anchors, positives, negatives, 1 / temperature)[0]


@register
def _softmax(
    z: Tensor, anchors: Tensor, positives: Tensor, negatives: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    results = empty(z, ()), empty(z, anchors.shape), empty(z, z.shape[:1])
    launch("softmax_forward", z, anchors, positives, negatives, scale, *results, check=True)
    return results


@register
def _softmax_backward(
    coeff: Tensor,
    normalisers: Tensor,
    z: Tensor,
    anchors: Tensor,
    positives: Tensor,
    negatives: Tensor,
    scale: float,
) -> Tensor:
    rows = z.shape[0]
    lists = (anchors, positives, anchors.new_empty((anchors.shape[0], 0)), None)
    grad_z, weights = empty(z, z.shape), empty(z, (rows, 1))
    launch_spmm(pair_terms(lists, coeff, ANCHORS | TARGETS, rows, rows), z, grad_z)
    # A normaliser is pushed down as much as its anchor's products with the positives are pulled up.
    launch_spmm(pair_terms(lists, coeff, ANCHORS, rows, rows), z.new_full((rows, 1), -1), weights)
    launch("softmax_backward", z, anchors, negatives, scale, normalisers, weights, grad_z)
    return grad_z


def _backward(
    needed: Sequence[bool], grad: Tensor, coeff: Tensor, *saved: Tensor | float
) -> dict[int, Tensor | None]:
    return {0: _softmax_backward(coeff * grad, *saved)}


register_gradient(
    _softmax, lambda inputs, outputs: (*outputs[1:], *inputs[:4]), _backward, constants=slice(4, 5)
)
