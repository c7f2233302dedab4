"""A reference implementation of every op in plain PyTorch, with the same arguments and results.

These are the specification that the kernels are tested against: simple, slow and hungry for
memory. No op ever falls back to one. The samplers give the kernels' own draws.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from crgnn.ops.checks import sum_dtype
from crgnn.ops.random import Device, Seed, seed_tensor
from crgnn.ops.sparse import SparseMatrix
from crgnn.ops.summaries import RowSummaries, checked_log


def spmm(
    matrix: SparseMatrix,
    x: Tensor,
    bias: Tensor | None = None,
    slope: Tensor | None = None,
    *,
    permutation: Tensor | None = None,
) -> Tensor:
    if permutation is not None:
        x = x[permutation]
    messages = matrix.values.to(x.dtype)[:, None] * x[matrix.indices]
    out = x.new_zeros(matrix.shape[0], x.shape[1]).index_add(0, matrix.entry_rows(), messages)
    if bias is not None:
        out = out + bias
    return out if slope is None else torch.where(out > 0, out, slope * out)


def _mean_softplus(logits: Tensor) -> Tensor:
    return torch.logaddexp(logits, torch.zeros_like(logits)).sum() / max(len(logits), 1)


def contrast_reg_loss(z: Tensor, z_corrupted: Tensor, direction: Tensor) -> Tensor:
    return _mean_softplus(-z @ direction) + _mean_softplus(z_corrupted @ direction)


def spmm_contrast_reg(
    matrix: SparseMatrix,
    x: Tensor,
    bias: Tensor,
    slope: Tensor,
    direction: Tensor,
    *,
    permutation: Tensor | None = None,
    x_corrupted: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    z = spmm(matrix, x, bias, slope)
    source = x if x_corrupted is None else x_corrupted
    z_corrupted = spmm(matrix, source, bias, slope, permutation=permutation)
    return z, contrast_reg_loss(z, z_corrupted, direction)


def linear_contrast_reg(
    x: Tensor, x_corrupted: Tensor, weight: Tensor, bias: Tensor, slope: Tensor, direction: Tensor
) -> tuple[Tensor, Tensor]:
    views = (view @ weight + bias for view in (x, x_corrupted))
    z, z_corrupted = (torch.where(pre > 0, pre, slope * pre) for pre in views)
    return z, contrast_reg_loss(z, z_corrupted, direction)


def nce_loss(
    z: Tensor,
    anchors: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    anchor_z: Tensor | None = None,
    negative_anchors: Tensor | None = None,
    anchor_matrix: SparseMatrix | None = None,
) -> Tensor:
    table = z if anchor_z is None else anchor_z
    if anchor_matrix is not None:
        table = spmm(anchor_matrix, z)
    anchor = table[anchors]
    negative_anchor = anchor if negative_anchors is None else table[negative_anchors]
    negative = z[negatives[:, None] if negatives.ndim == 1 else negatives]
    pulled = _mean_softplus(-(anchor * z[positives]).sum(-1))
    return pulled + _mean_softplus((negative_anchor[:, None] * negative).sum(-1))


def softmax_loss(
    z: Tensor, anchors: Tensor, positives: Tensor, negatives: Tensor, *, temperature: float
) -> Tensor:
    own = (z[anchors] * z[positives]).sum(1, keepdim=True)
    logits = torch.cat([own, z[anchors] @ z[negatives].T], dim=1) / temperature
    return -logits.log_softmax(1)[:, 0].sum() / max(len(anchors), 1)


def gather_sums(matrix: SparseMatrix, table: Tensor, weights: Tensor, split: int = 0) -> Tensor:
    learned = spmm(matrix.with_values(weights), table[:, split:])
    return torch.cat([spmm(matrix, table[:, :split]), learned], dim=1)


def sparse_adam_(
    table: Tensor, means: Tensor, squares: Tensor, matrix: SparseMatrix, grad: Tensor, rate: Tensor
) -> None:
    grad = spmm(matrix.transpose(), grad)
    means += 0.1 * (grad - means) * (grad != 0)
    squares += 0.001 * (grad.square() - squares) * (grad != 0)
    table -= rate * means / (squares.sqrt() + 1e-9) * (grad != 0)


def join_parts(x: Tensor, cuts: tuple[int, int], lengths: Tensor, *, unit: bool = False) -> Tensor:
    normalize = torch.nn.functional.normalize
    parts = [
        normalize(part, eps=1e-5) * lengths[:, at, None]
        for at, part in enumerate(x.tensor_split(cuts, dim=1))
    ]
    joined = torch.cat([*parts, lengths[:, 3:]], dim=1)
    return normalize(joined, eps=1e-5) if unit else joined


def similarity_entropy(z: Tensor, columns: Tensor | None = None) -> Tensor:
    unit = torch.nn.functional.normalize(z, dim=1, eps=torch.finfo(z.dtype).tiny)
    similarity = (unit @ (unit if columns is None else unit[columns]).T).abs()
    mass = similarity.sum(1, keepdim=True)
    entropy = torch.special.entr(similarity / mass).sum(1)
    if columns is not None:  # Each stands for N / len(columns) rows.
        entropy = (entropy + math.log(len(z) / len(columns))).clamp(min=0)
    return entropy.masked_fill(mass[:, 0] == 0, math.log(max(len(z), 1)))


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _shift_right(x: Tensor, places: int) -> Tensor:
    return (x >> places) & (2 ** (64 - places) - 1)


def _mix(x: Tensor) -> Tensor:
    x = (x ^ _shift_right(x, 30)) * _signed(0xBF58476D1CE4E5B9)
    x = (x ^ _shift_right(x, 27)) * _signed(0x94D049BB133111EB)
    return x ^ _shift_right(x, 31)


def _random_bits(seed: Tensor, purpose: str, counters: Tensor) -> Tensor:
    tag = 1 + ("integers", "permutation", "neighbours", "non_neighbours").index(purpose)
    key = _mix(_mix(seed) + tag)
    return _shift_right(_mix(key + counters * _signed(0x9E3779B97F4A7C15)), 1)


def random_integers(
    high: int, shape: int | Sequence[int], seed: Seed = None, *, device: Device = None
) -> Tensor:
    shape = shape if isinstance(shape, Sequence) else [shape]
    seed = seed_tensor(seed, device)
    counters = torch.arange(math.prod(shape), device=seed.device)
    return (_random_bits(seed, "integers", counters) % high).view(shape)


def random_uniform(
    shape: int | Sequence[int], seed: Seed = None, *, device: Device = None
) -> Tensor:
    return (random_integers(2**24, shape, seed, device=device) + 1).float() / 2**24


def random_permutation(size: int, seed: Seed = None, *, device: Device = None) -> Tensor:
    side, rounds = max(16, math.ceil(math.sqrt(size))), 8
    seed = seed_tensor(seed, device)
    cells = torch.arange(side * side, device=seed.device)
    high, low = cells // side, cells % side
    for step in range(rounds):
        shift = ((_random_bits(seed, "permutation", low * rounds + step) >> 32) * side) >> 31
        high, low = low, (high + shift) % side
    grid = high * side + low
    permutation = grid[:size]
    while (outside := permutation >= size).any():
        permutation = torch.where(outside, grid[permutation], permutation)
    return permutation


def shuffle_rows(x: Tensor, seed: Seed = None) -> Tensor:
    return x[random_permutation(len(x), seed, device=x.device)]


def _neighbour_lists(adjacency: SparseMatrix, nodes: Tensor | None) -> list[tuple[int, list[int]]]:
    starts, columns = adjacency.indptr.tolist(), adjacency.indices.tolist()
    return [
        (node, [other for other in columns[starts[node] : starts[node + 1]] if other != node])
        for node in (range(adjacency.shape[0]) if nodes is None else nodes.tolist())
    ]


def _padded(
    choices: list[tuple[int, list[int]]], k: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    rows = [chosen + [node] * (k - len(chosen)) for node, chosen in choices]
    counts = [len(chosen) for _, chosen in choices]
    ids = torch.tensor(rows, dtype=torch.int64, device=device).view(len(rows), k)
    return ids, ids.new_tensor(counts)


def topk_neighbours(
    adjacency: SparseMatrix, z: Tensor, k: int, nodes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    choices = []
    for node, others in _neighbour_lists(adjacency, nodes):
        best = (z[others] * z[node]).sum(1).argsort(descending=True, stable=True)[:k]
        choices.append((node, [others[place] for place in best.tolist()]))
    return _padded(choices, k, adjacency.device)


def _pattern(matrix: SparseMatrix) -> Tensor:
    return matrix.with_values(torch.ones_like(matrix.values)).to_dense() > 0


def _dense_chain(factors: list[SparseMatrix | None], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The product of the factors that are given, and where a term reaches."""
    first, *others = (factor for factor in factors if factor is not None)
    product, reached = first.to_dense().to(dtype), _pattern(first)
    for factor in others:
        product = product @ factor.to_dense().to(dtype)
        reached = reached.float() @ _pattern(factor).float() > 0
    return product.detach(), reached


def _best_columns(scores: Tensor, k: int, exclude: SparseMatrix | None) -> tuple[Tensor, Tensor]:
    left_out = scores.isnan() if exclude is None else scores.isnan() | _pattern(exclude)
    scores = torch.nn.functional.pad(
        scores.masked_fill(left_out, -math.inf), (0, k), value=-math.inf
    )
    values, columns = (part[:, :k] for part in scores.sort(descending=True, stable=True))
    return columns.masked_fill(values == -math.inf, -1), values


def sparse_product_topk(
    left: SparseMatrix,
    right: SparseMatrix,
    k: int,
    *,
    middle: SparseMatrix | None = None,
    exclude: SparseMatrix | None = None,
) -> tuple[Tensor, Tensor]:
    factors = [left, middle, right]
    wide = any(factor.values.dtype == torch.float64 for factor in factors if factor is not None)
    product, reached = _dense_chain(factors, torch.float64 if wide else torch.float32)
    return _best_columns(product.masked_fill(~reached, -math.inf), k, exclude)


def dense_product_topk(
    queries: Tensor, items: Tensor, k: int, *, exclude: SparseMatrix | None = None
) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(sum_dtype(queries), sum_dtype(items))
    return _best_columns(queries.detach().to(dtype) @ items.detach().to(dtype).T, k, exclude)


def pair_overlaps(
    left: SparseMatrix,
    right: SparseMatrix,
    pairs: Tensor,
    weights: Tensor,
    *,
    middle: SparseMatrix | None = None,
) -> Tensor:
    (u, v), dtype = pairs, sum_dtype(weights)
    (ours, reached), theirs = _dense_chain([left, middle], dtype), right.to_dense().to(dtype)
    pair, column = (reached[u] & _pattern(right)[v]).nonzero().T
    terms = (ours[u[pair], column] * theirs[v[pair], column])[:, None] * weights[column]
    return terms.new_zeros(len(u), weights.shape[1]).index_add(0, pair, terms).detach()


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
    log = checked_log(nodes, times, values, num_nodes, partners, queries, cutoffs, half_lives)
    nodes, times, values, partners, queries, cutoffs, scales = log
    count, columns = len(queries), values.shape[1]
    counts, decayed = nodes.new_zeros(2, count), scales.new_zeros(count, len(scales))
    spans = scales.new_full((3, count), math.nan)
    extremes = values.new_full((3, count, columns), math.nan)
    moments = values.new_full((3, count, len(scales), columns), math.nan)
    moments[0] = 0
    order = times.argsort(stable=True)
    for query, (node, cutoff) in enumerate(zip(queries, cutoffs, strict=True)):
        rows = order[((nodes == node) & (times <= cutoff))[order]]
        if not len(rows):
            continue
        counts[0, query] = len(rows)
        counts[1, query] = 0 if partners is None else len(partners[rows].unique())
        ages = (cutoff - times[rows]).double()
        spread = (times[rows] - times[rows[0]]).double().std(correction=0)
        spans[:, query] = torch.stack([ages[0], ages[-1], spread])
        decayed[query] = (0.5 ** (ages / scales[:, None])).sum(1)
        for column in range(columns):
            if len(present := rows[values[rows, column].isfinite()]):
                x = values[present, column].double()
                extremes[:, query, column] = torch.stack([x.min(), x.max(), x[-1]])
                moments[:, query, :, column] = _decayed_moments(x, times[present], cutoff, scales)
    return RowSummaries(*(*counts, *spans, decayed, *extremes, *moments))


def _decayed_moments(x: Tensor, times: Tensor, cutoff: Tensor, half_lives: Tensor) -> Tensor:
    total = 0.5 ** ((cutoff - times) / half_lives[:, None]) @ x
    shares = ((times - times[-1]) / half_lives[:, None] * math.log(2)).softmax(1)
    mean = shares @ x
    return torch.stack([total, mean, (shares * (x - mean[:, None]) ** 2).sum(1).sqrt()])


def sample_neighbours(
    adjacency: SparseMatrix, k: int, nodes: Tensor | None = None, seed: Seed = None
) -> tuple[Tensor, Tensor]:
    seed, choices = seed_tensor(seed, adjacency.device).cpu(), []
    for row, (node, others) in enumerate(_neighbour_lists(adjacency, nodes)):
        chosen = others
        if len(others) > k:
            chosen = []
            draws = _random_bits(seed, "neighbours", row * k + torch.arange(k)).tolist()
            for last, draw in enumerate(draws, start=len(others) - k):
                drawn = others[draw % (last + 1)]
                chosen.append(others[last] if drawn in chosen else drawn)
        choices.append((node, chosen))
    return _padded(choices, k, adjacency.device)


def sample_non_neighbours(
    adjacency: SparseMatrix, k: int, nodes: Tensor | None = None, seed: Seed = None
) -> Tensor:
    seed, choices = seed_tensor(seed, adjacency.device).cpu(), []
    for row, (node, others) in enumerate(_neighbour_lists(adjacency, nodes)):
        free = sorted(set(range(adjacency.shape[1])) - {node, *others})
        draws = _random_bits(seed, "non_neighbours", row * k + torch.arange(k)).tolist()
        choices.append((node, [free[draw % len(free)] for draw in draws]))
    return _padded(choices, k, adjacency.device)[0]


def sample_block(
    adjacency: SparseMatrix, nodes: Tensor, fanout: int, seed: Seed, *, mean: bool = False
) -> tuple[Tensor, Tensor]:
    """The block is dense, and in float64."""
    whole = adjacency.to_dense().double()
    fanout = len(whole) if fanout < 0 else fanout
    picks, counts = sample_neighbours(adjacency, fanout, nodes, seed)
    rows = whole[nodes] * torch.zeros(len(nodes), len(whole)).scatter(1, picks, 1)
    if not mean:
        degrees = adjacency.indptr.diff()[nodes] - 1
        rows *= (degrees.double() / counts.clamp(min=1))[:, None]
    rows[torch.arange(len(nodes)), nodes] = whole[nodes, nodes]
    sources = nodes.new_tensor(list(dict.fromkeys([*nodes.tolist(), *picks.flatten().tolist()])))
    return (rows / rows.sum(1, keepdim=True) if mean else rows)[:, sources], sources
