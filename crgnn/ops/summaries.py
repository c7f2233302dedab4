"""Summaries of each node's rows in a log, up to a cut-off."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from crgnn.ops._native import launch, register
from crgnn.ops.buffers import empty, reuse_buffers
from crgnn.ops.checks import as_type, check_at_least, check_matrix, index_list, sum_dtype


class RowSummaries(NamedTuple):
    """What `summarize_rows` finds for Q queries, H half-lives and C columns of values.

    The last six are taken over the values that are present. They are float64 if the values are,
    and otherwise float32. With no row or no value, a count or a sum is 0 and the rest are NaN.

    Attributes:
        count: Q numbers of rows, as int64.
        distinct: Q numbers of different partners, as int64. They are 0 if none were given.
        since_first: Q times from the first row to the cut-off, as float64.
        since_last: Q times from the last row to the cut-off, as float64.
        time_std: Q standard deviations of the rows' times, as float64.
        decayed_count: Q × H sums of the rows' weights, as float64.
        min: Q × C smallest values.
        max: Q × C largest values.
        last: Q × C latest values. Of rows with the same time, the one given later counts.
        sum: Q × H × C weighted sums.
        mean: Q × H × C weighted means.
        std: Q × H × C weighted standard deviations. That of one value is 0.
    """

    count: Tensor  # type: ignore[assignment]  # It hides tuple.count.
    distinct: Tensor
    since_first: Tensor
    since_last: Tensor
    time_std: Tensor
    decayed_count: Tensor
    min: Tensor
    max: Tensor
    last: Tensor
    sum: Tensor
    mean: Tensor
    std: Tensor


def summarize_rows(
    nodes: Tensor,
    times: Tensor | None = None,
    values: Tensor | None = None,
    *,
    num_nodes: int,
    partners: Tensor | None = None,
    queries: Tensor | None = None,
    cutoffs: Tensor | float | None = None,
    half_lives: Sequence[float] = (math.inf,),
) -> RowSummaries:
    """Summarizes the rows of a log for each node: how many, how much, how varied and how recent.

    A query is a node and a cut-off. It sees that node's rows up to and including the cut-off, and
    weighs each by 2^−((cut-off − time) / half-life). No other row or query changes its bits, so a
    large log can go a block of nodes at a time. Time and memory grow with rows + queries. Sums are
    taken in float64. It is not differentiable.

    Args:
        nodes: the node of each of R rows, which may come in any order.
        times: R finite times in any unit. Integers are subtracted exactly. The default is all 0.
        values: R × C numbers. One that is NaN or infinite is missing.
        num_nodes: how many nodes there are.
        partners: R integers, whose different values are counted.
        queries: Q nodes, in any order and with any repeats. The default is every node.
        cutoffs: Q times, or one for all queries. They must be integers if `times` are. The default
            is the latest of all `times`.
        half_lives: H positive lengths of time. With `math.inf`, every row weighs 1.

    Returns:
        The summaries, with a row for each query.
    """
    log = checked_log(nodes, times, values, num_nodes, partners, queries, cutoffs, half_lives)
    counts, spans, decayed, extremes, moments = _summarize_rows(num_nodes, *log)
    return RowSummaries(
        *(*counts.unbind(), *spans.unbind(), decayed, *extremes.unbind(), *moments.unbind())
    )


def checked_log(
    nodes: Tensor,
    times: Tensor | None,
    values: Tensor | None,
    num_nodes: int,
    partners: Tensor | None,
    queries: Tensor | None,
    cutoffs: Tensor | float | None,
    half_lives: Sequence[float],
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor, Tensor, Tensor]:
    """The arguments but `num_nodes` as tensors of the kernel's types, with their defaults."""
    check_at_least("num_nodes", num_nodes, 0)
    nodes = index_list("nodes", nodes)
    rows = nodes.shape[0]
    times = torch.zeros_like(nodes) if times is None else _time_list("times", times, rows)
    values = nodes.new_empty((rows, 0), dtype=torch.float32) if values is None else values
    check_matrix("values", values, rows)
    partners = None if partners is None else index_list("partners", partners, rows)
    if queries is None:
        queries = torch.arange(num_nodes, device=nodes.device)
    queries = index_list("queries", queries)
    cutoffs = _cutoff_list(cutoffs, times, queries.shape[0])
    scales = nodes.new_empty(len(half_lives), dtype=torch.float64)
    for at, half_life in enumerate(half_lives):
        if not half_life > 0:
            raise ValueError(f"half_lives must be positive, not {half_life}")
        scales[at].fill_(half_life)  # A copy from the host could not be captured in a CUDA graph.
    values = as_type(values.detach(), sum_dtype(values))
    return nodes, times, values, partners, queries, cutoffs, scales


def _time_list(name: str, times: Tensor, length: int) -> Tensor:
    if not isinstance(times, Tensor) or times.is_complex() or times.dtype == torch.bool:
        raise TypeError(f"{name} must be a tensor of integers or floating-point numbers")
    if times.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), not {tuple(times.shape)}")
    return times.detach().double() if times.is_floating_point() else times.long()


def _cutoff_list(cutoffs: Tensor | float | None, times: Tensor, length: int) -> Tensor:
    if cutoffs is None:
        cutoffs = times.max() if times.shape[0] else times.new_zeros(())
    elif not isinstance(cutoffs, Tensor):
        is_real = times.is_floating_point() or cutoffs % 1 != 0
        cutoffs = times.new_full((), cutoffs, dtype=torch.float64 if is_real else torch.int64)
    cutoffs = _time_list("cutoffs", cutoffs if cutoffs.ndim else cutoffs.expand(length), length)
    if cutoffs.is_floating_point() and not times.is_floating_point():
        raise TypeError("cutoffs must be integers, as the times are")
    return as_type(cutoffs, times.dtype)


@register
def _summarize_rows(
    num_nodes: int,
    nodes: Tensor,
    times: Tensor,
    values: Tensor,
    partners: Tensor | None,
    queries: Tensor,
    cutoffs: Tensor,
    half_lives: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    count, scales, columns = queries.shape[0], half_lives.shape[0], values.shape[1]
    with reuse_buffers():  # For its huge pages: queries in any order write all over the results.
        results = (
            empty(nodes, (2, count)),
            empty(half_lives, (3, count)),
            empty(half_lives, (count, scales)),
            empty(values, (3, count, columns)),
            empty(values, (3, count, scales, columns)),
        )
    log = nodes, times, values, partners, queries, cutoffs, half_lives
    launch("summarize_rows", num_nodes, *log, *(x.view(-1) for x in results), check=True)
    return results
