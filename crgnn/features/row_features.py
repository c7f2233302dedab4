"""The summaries of each node's rows as a block of its vector.

The block is short and has components of its own, so that a column that says nothing about the
user's question costs little. One that does not even differ between nodes is left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crgnn import ops
from crgnn.features.components import Components
from crgnn.features.graph_statistics import ranks_of
from crgnn.features.row_summaries import Direction, RowSummaries
from crgnn.features.shapes import check_shape
from crgnn.graph import Graph
from crgnn.ops.sparse import unchecked_matrix
from crgnn.runtime.paging import inverse_of
from crgnn.runtime.residence import NodeMatrix, node_matrix, rows_on, tensor_of
from crgnn.runtime.row_blocks import row_blocks, sampled_rows
from crgnn.wording import listed

# A longer block gains little where the columns tell, and costs more where they do not.
WIDTH, SHARE = 48, 0.08  # The block's columns, and its squared length beside the other blocks'.
_BINS, _WHITENING = 6, 0.5  # A rare pattern, such as a fraud's, lies in the later components.
_SAMPLED_NODES, _TESTED_ROWS = 1 << 14, 1 << 16
_SHUFFLES, _STANDARD_ERRORS = 32, 4


@dataclass(frozen=True, eq=False)
class TypeRows:
    """From the summaries of one type's nodes to rows whose mean squared length is 1."""

    summaries: RowSummaries
    before: Tensor  # A row each: the summaries' medians, which fill their gaps, and their gains.
    components: Components
    after: Tensor  # The components' means and gains.

    def __post_init__(self) -> None:
        check_shape("before", self.before, 2, len(_lasting(self.summaries)))
        check_shape("after", self.after, 2, self.components.width)
        if self.components.columns != self.before.shape[1] or self.components.width > WIDTH:
            raise ValueError("'components' does not fit the summaries")

    @classmethod
    def fit(cls, graph: Graph, summaries: RowSummaries, nodes: np.ndarray, seed: int) -> Self:
        sample = summaries.at(graph, nodes[sampled_rows(len(nodes), _SAMPLED_NODES)])
        x = torch.from_numpy(sample[:, _lasting(summaries)]).to(graph.device).double()
        medians = x.nanmedian(dim=0).values.nan_to_num()
        deviations = (x - medians).nan_to_num().std(dim=0, correction=0)
        before = torch.stack([medians, torch.where(deviations > 0, 1 / deviations, 0)]).float()
        scaled = _scaled(x.float(), before).nan_to_num()
        components = Components.fit(scaled, WIDTH, seed, _BINS, graph.device)
        reduced = components.of_block(scaled, graph.device)
        deviations = reduced.std(dim=0, correction=0).clamp(min=1e-3)
        gains = deviations**-_WHITENING
        gains /= (deviations * gains).norm()
        after = torch.stack([reduced.mean(dim=0), gains])
        return cls(summaries, before.cpu(), components, after.cpu())

    def of(self, graph: Graph, nodes: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """In blocks of rows, on the device."""
        every, lasting = self.summaries.at(graph, nodes), _lasting(self.summaries)
        for rows in row_blocks(*every.shape):
            x = _scaled(rows_on(graph.device, every, rows)[:, lasting], self.before).nan_to_num()
            yield rows, _scaled(self.components.of_block(x, graph.device), self.after)


@dataclass(frozen=True, eq=False)
class RowFeatures:
    types: dict[str, TypeRows]
    length: float

    @classmethod
    def fit(cls, graph: Graph, others: float, seed: int) -> tuple[Self | None, list[str]]:
        """With its findings. `others` is the squared length of the other blocks together."""
        types, rng, given, used = {}, np.random.default_rng(seed), list[str](), list[str]()
        for name in graph.node_types.names:
            if not (summaries := RowSummaries.fit(graph, name)):
                continue
            nodes = graph.node_types.members(name)
            tested = (_telling(own, graph, nodes, rng) for own in summaries.directions)
            kept = [own for own in tested if own.values or own.half_lives]
            given, used = given + _names(summaries.directions), used + _names(kept)
            if kept:
                types[name] = TypeRows.fit(graph, RowSummaries(kept), nodes, seed)
        findings = [f"the vectors summarise each node's rows: {listed([*dict.fromkeys(used)])}"]
        findings *= bool(used)
        if unused := [name for name in dict.fromkeys(given) if name not in used]:
            findings.append(
                f"the vectors leave out {listed(unused)}: nodes differ in that by chance"
            )
        return cls(types, (SHARE * others) ** 0.5) if types else None, findings

    def summaries_of(self, type_name: str) -> RowSummaries | None:
        return own.summaries if (own := self.types.get(type_name)) else None

    def appended(self, x: NodeMatrix, graph: Graph) -> NodeMatrix:
        """This worker's rows of x, and of the block."""
        out, span = node_matrix(graph.run, len(x), x.shape[1] + WIDTH), graph.topology.partition.own
        given, block = tensor_of(out).tensor_split([x.shape[1]], dim=1)
        for rows in row_blocks(*out.shape):
            given[rows], block[rows] = tensor_of(x[rows]), 0
        types = graph.node_types.take(span)
        for at, (name, rules) in enumerate(self.types.items()):
            if types.several and name not in types.names:
                continue
            members = types.members(name) if types.several else np.arange(len(x))
            # The types share the columns, and each starts its leading components at another.
            first = at * WIDTH // len(self.types)
            for rows, found in rules.of(graph, span.start + members):
                padded = torch.nn.functional.pad(self.length * found, (0, WIDTH - found.shape[1]))
                block[members[rows]] = padded.roll(first, dims=1).to(block.device)
        return out


def _lasting(summaries: RowSummaries) -> list[int]:
    """The places of those that describe all of a node's rows, and not only its latest."""
    every = (summary for _, summary in summaries.summaries)
    return [at for at, own in enumerate(every) if not own.decay and own.statistic != "last"]


def _scaled(x: Tensor, rules: Tensor) -> Tensor:
    centres, gains = rules.to(x.device)
    return (x - centres) * gains


def _names(directions: list[Direction]) -> list[str]:
    columns = [value.column for own in directions for value in own.values]
    return columns + ["the times"] * any(own.half_lives for own in directions)


def _telling(own: Direction, graph: Graph, nodes: np.ndarray, rng: Any) -> Direction:
    """With only the columns, and the times, in which nodes differ more than by chance.

    That is Kruskal and Wallis's test, of the ranks and of their distances from the middle.
    """
    rows = own.rows_in(graph)
    nodes = nodes[sampled_rows(len(nodes), 16 + _TESTED_ROWS * len(nodes) // len(rows))]
    members, values = [], []
    for block in own.blocks(rows, nodes, graph.num_nodes, graph.run):
        drawn = sampled_rows(len(block.nodes), _TESTED_ROWS)
        members.append(block.members[block.nodes[drawn]])
        values.append(np.c_[block.times[drawn], block.values[drawn]])
    _, groups, sizes = np.unique(np.concatenate(members), return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(groups):  # With a row for each node, nothing can be tested.
        return own
    table = torch.from_numpy(np.nan_to_num(np.vstack(values), nan=-np.inf)).to(graph.device)
    ranks = ranks_of(table).contiguous().double()
    ranks = torch.cat([ranks, (ranks - len(ranks)).abs_()], dim=1)
    ranks -= ranks.mean(dim=0)
    # Its row for a node sums that node's rows, over the root of their number.
    parts = np.r_[0, sizes.cumsum()], groups.argsort(kind="stable").astype(np.int32)
    indptr, indices, weights = map(torch.from_numpy, (*parts, (sizes**-0.5).repeat(sizes)))
    summing = unchecked_matrix(indptr, indices, weights, len(groups)).to(graph.device)

    def between(order: np.ndarray) -> Tensor:
        shuffle = torch.from_numpy(order).to(graph.device)
        return ops.spmm(summing, ranks, permutation=shuffle).square_().sum(dim=0)

    shuffles = (inverse_of(rng.permutation(len(groups))) for _ in range(_SHUFFLES))
    chance = torch.stack([between(order) for order in shuffles])
    bounds = chance.mean(dim=0) * (1 + 1e-9) + _STANDARD_ERRORS * chance.std(dim=0, correction=0)
    times, *differ = (between(np.arange(len(groups))) > bounds).view(2, -1).any(dim=0).tolist()
    columns = {value.column for value, does in zip(own.values, differ, strict=True) if does}
    values = [value for value in own.values if value.column in columns]
    return replace(own, values=values, half_lives=own.half_lives * times)
