"""What a node's rows add up to, in each relation and direction: how many, how much and how recent.

The fields are plain JSON, so that a model or a predictor applies the same rules to the next graph.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch

from crgnn import ops
from crgnn.features.columns import Category, Column
from crgnn.graph import EdgeRows, Graph
from crgnn.graph.edge_rows import without_placeholders
from crgnn.runtime.row_blocks import sampled_rows
from crgnn.runtime.run import Run
from crgnn.tables.table import Table, folded
from crgnn.wording import UNNAMED, listed

_VALUES_A_BLOCK, _ROWS_A_CHUNK, _SAMPLED_ROWS = 1 << 22, 1 << 16, 1 << 16
_MOST_RELATIONS = 16  # The largest ones. A knowledge graph may have thousands.
_MOST_CATEGORIES, _LEAST_SHARE = 12, 0.01
_FEW_VALUES = 48  # More are an embedding or the like, of which the means say enough.
_HALF_LIVES = (0.02, 0.15)  # As shares of the time that the rows span.
_DAY = 86_400
_WORDS = {
    "count": "number of {rows}",
    "distinct": "partners in {rows}",
    "since_first": "time since the first of the {rows}",
    "since_last": "time since the last of the {rows}",
    "time_std": "spread in time of the {rows}",
    "decayed_count": "number of {rows}",
    "mean": "mean {value} of {rows}",
    "sum": "total {value} of {rows}",
    "min": "lowest {value} of {rows}",
    "max": "highest {value} of {rows}",
    "std": "deviation of {value} in {rows}",
    "last": "last {value} of {rows}",
}


@dataclass(frozen=True)
class Value:
    """A number that each row has: a column's, or 1 if the column has a `category`, and else 0."""

    column: str
    category: str | None = None
    is_date: bool = False


class Summary(NamedTuple):
    statistic: str  # A field of the op's result.
    value: int | None = None  # Its place among the values.
    decay: int = 0  # 0 for none, and else the number of its half-life.


class Block(NamedTuple):
    """All the rows of some nodes, which are numbered from 0."""

    members: np.ndarray
    nodes: np.ndarray
    partners: np.ndarray
    times: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Direction:
    """The rows of one relation, as their sources (side 0) or their targets (side 1) see them."""

    key: tuple[str, str, str]
    side: int
    name: str  # Of those rows, in the names of the summaries.
    values: list[Value]
    half_lives: list[float]  # Empty if the rows have no times.
    start: float  # The time of a row that has none.
    has_dates: bool

    @cached_property
    def summaries(self) -> list[Summary]:
        decays = range(1, 1 + len(self.half_lives))
        found = [Summary("count"), Summary("distinct")]
        found += map(Summary, ("since_first", "since_last", "time_std") if decays else ())
        found += [Summary("decayed_count", None, decay) for decay in decays]
        for at, value in enumerate(self.values):
            found.append(Summary("mean", at))
            if len(self.values) > _FEW_VALUES:
                continue
            found += [Summary("mean", at, decay) for decay in decays]
            if value.category is None:
                others = ["min", "max", "std"] + ["sum"] * (not value.is_date)
                found += [Summary(name, at) for name in others + ["last"] * bool(decays)]
        return found

    def __str__(self) -> str:
        return self.name

    def value_of(self, summary: Summary) -> Value | None:
        return None if summary.value is None else self.values[summary.value]

    def name_of(self, summary: Summary) -> str:
        value = self.value_of(summary) or Value("")
        name = _WORDS[summary.statistic].format(value=value.column, rows=self)
        if value.category is not None:
            name = f"share of {self} with {value.column} {value.category or 'empty'}"
        if not summary.decay:
            return name
        half_life, unit = self.half_lives[summary.decay - 1], " days" * self.has_dates
        return f"{name}, half-life {half_life / (_DAY if unit else 1):g}{unit}"

    def fill(self, out: np.ndarray, graph: Graph, nodes: np.ndarray, cutoffs: Any) -> None:
        """A row of `out` for each of the nodes."""
        rows = self.rows_in(graph)
        if cutoffs is None or not self.half_lives:
            cutoffs = max(_span(rows, math.inf)[1], self.start) if self.half_lives else 0
        cutoffs = np.broadcast_to(np.asarray(cutoffs, float), len(nodes))
        order = nodes.argsort(kind="stable")
        ranked, step = nodes[order], _VALUES_A_BLOCK // len(self.summaries)
        for block in self.blocks(rows, nodes, graph.num_nodes, graph.run):
            first, last = ranked.searchsorted([block.members[0], block.members[-1] + 1])
            given = [torch.from_numpy(own).to(graph.device) for own in block[1:]]
            for asked in np.array_split(order[first:last], 1 + (last - first) // step):
                found = ops.summarize_rows(
                    given[0],
                    *given[2:],
                    num_nodes=len(block.members),
                    partners=given[1],
                    queries=given[0].new_tensor(block.members.searchsorted(nodes[asked])),
                    cutoffs=given[2].new_tensor(cutoffs[asked]),
                    half_lives=(math.inf, *self.half_lives),
                )
                table = torch.stack([_picked(found, own).float() for own in self.summaries], 1)
                out[asked] = table.nan_to_num(math.nan).cpu().numpy()  # A sum may overflow.

    def rows_in(self, graph: Graph) -> EdgeRows:
        """With the columns that it reads. A single relation may have had other names."""
        every = graph.edge_rows
        rows = every[0] if len(every) == 1 else next((r for r in every if r.key == self.key), None)
        has = {folded(name) for name in rows.columns.column_names} if rows is not None else set()
        lacking = [own.column for own in self.values if folded(own.column) not in has]
        if lacking:
            names = listed([*dict.fromkeys(lacking)])
            raise ValueError(f"the model reads the edge columns {names}, but the graph lacks them")
        if rows is None or (self.half_lives and not rows.is_timed):
            raise ValueError(f"the model reads the times of the {self}, but the graph has none")
        return rows

    def blocks(self, rows: EdgeRows, nodes: np.ndarray, count: int, run: Run) -> Iterator[Block]:
        """Of these nodes among `count`. Two passes deal out their rows, which may fill a file."""
        members, places = np.unique(nodes), np.full(count, -1, np.int32)
        places[members] = np.arange(len(members))

        def chunks() -> Iterator[tuple[EdgeRows, np.ndarray]]:
            for chunk in rows.chunks(_ROWS_A_CHUNK):
                own = places[chunk.targets if self.side else chunk.sources]
                yield chunk if own.min(initial=0) >= 0 else chunk.take(own >= 0), own[own >= 0]

        sizes, width = np.zeros(len(members), np.int64), 3 + len(self.values)
        for _, own in chunks():
            np.add.at(sizes, own, 1)
        starts = sizes.cumsum() - sizes
        costs = starts * width + np.arange(len(members)) * len(self.summaries)
        firsts = np.flatnonzero(np.diff(costs // _VALUES_A_BLOCK, prepend=-1))
        dealt, ends = run.spacious(int(sizes.sum()), width, np.float64), starts[firsts]
        for chunk, own in chunks():
            numbers = firsts.searchsorted(own, "right") - 1
            counts, order = (
                np.bincount(numbers, minlength=len(ends)),
                numbers.argsort(kind="stable"),
            )
            targets = (ends - counts.cumsum() + counts).repeat(counts) + np.arange(len(own))
            dealt[targets], ends = self._parsed(chunk, own)[order], ends + counts
        for (first, last), end in zip(pairwise([*firsts, len(members)]), ends, strict=True):
            own = np.asarray(dealt[starts[first] : end])
            pair = own[:, 0].astype(np.int64) - first, own[:, 1].astype(np.int64)
            yield Block(members[first:last], *pair, own[:, 2].copy(), own[:, 3:].copy())

    def _parsed(self, rows: EdgeRows, nodes: np.ndarray) -> np.ndarray:
        """Each row's node, partner, time and values."""
        times = rows.times if self.half_lives and rows.times is not None else np.zeros(len(rows))
        partners = rows.sources if self.side else rows.targets
        found = [nodes, partners, np.where(np.isfinite(times), times, self.start)]
        table = _as_table(rows.columns)
        columns = [Column(table, at) for at in range(len(table.columns))]
        for value in self.values:
            cells = table.columns[at := table.find(value.column)]
            if value.category is not None:
                spellings, places = columns[at].values([value.category])
                found.append((spellings == value.category)[places])
            elif pa.types.is_timestamp(cells.type):
                found.append(cells.cast(pa.int64()).to_numpy())
            else:
                found.append(columns[at].numbers)
        return np.stack(found, axis=1, dtype=np.float64)


@dataclass(frozen=True)
class RowSummaries:
    """Of the nodes of one type."""

    directions: list[Direction]

    @classmethod
    def fit(
        cls,
        graph: Graph,
        type_name: str | None = None,
        until: float | None = None,
        half_lives: Sequence[float] | None = None,
    ) -> Self | None:
        """None if its rows hold nothing but edges. No row after `until` has a say in the rules."""
        schema = graph.schema or {}
        if all((schema | own).get("edge_columns") is False for own in schema.get("edges") or [{}]):
            return None
        types, until = graph.node_types, math.inf if until is None else until
        name = types.find(type_name) if type_name and types.several else None
        found: list[tuple[int, int, list[Direction]]] = []
        for rows in graph.edge_rows:
            # The source of a key has one row, whose columns are its own.
            sides = [s for s in range(rows.of_keys, 2) if name in (None, rows.key[2 * s])]
            if sides and (rows.is_timed or rows.columns.num_columns):
                sample, count = _sample(rows, until)
                start, end = _span(rows, until)
                lives = half_lives or [_rounded(s * (end - start), rows) for s in _HALF_LIVES]
                rules = _values_of(sample), [*map(float, lives)] * rows.is_timed, start
                own = [
                    Direction(rows.key, side, _name(rows, side, graph), *rules, rows.has_dates)
                    for side in sides
                ]
                found += [(-count, len(found), own)] * bool(count)
        largest = sorted(sorted(found)[:_MOST_RELATIONS], key=lambda own: own[1])
        return cls([side for *_, sides in largest for side in sides]) if found else None

    @cached_property
    def summaries(self) -> list[tuple[Direction, Summary]]:
        return [(own, summary) for own in self.directions for summary in own.summaries]

    @property
    def names(self) -> list[str]:
        return [own.name_of(summary) for own, summary in self.summaries]

    @property
    def columns(self) -> list[str | None]:
        """The column behind each summary, if there is one."""
        return [None if s.value is None else d.values[s.value].column for d, s in self.summaries]

    @property
    def sources(self) -> list[str]:
        """What each summary is about: a column of some rows, or those rows."""
        pairs = zip(self.columns, self.summaries, strict=True)
        return [f"{column} of {own}" if column else str(own) for column, (own, _) in pairs]

    def at(self, graph: Graph, nodes: np.ndarray, cutoffs: Any = None) -> np.ndarray:
        """Nodes × summaries, with NaN where a node has no row to take one of.

        A node sees its rows up to its cut-off, which is by default the time of the latest row.
        """
        out, first = graph.run.spacious(len(nodes), len(self.summaries)), 0
        for own in self.directions:
            columns = slice(first, first := first + len(own.summaries))
            own.fill(out[:, columns], graph, np.asarray(nodes), cutoffs)
        return out


def _name(rows: EdgeRows, side: int, graph: Graph) -> str:
    """The shortest that tells these rows from the node's others."""
    source, name, target = rows.key
    if source == target:
        return f"{'rows' if name == UNNAMED else name} {('out', 'in')[side]}"
    partner = rows.key[2 - 2 * side]
    others = [
        own.key for own in graph.edge_rows if own is not rows and rows.key[2 * side] in own.key[::2]
    ]
    if name == UNNAMED or (rows.of_keys and all(partner not in key[::2] for key in others)):
        return f"{partner} rows"
    is_clear = not rows.of_keys and all(name != key[1] for key in others)
    return name if is_clear else f"{partner} rows ({name})"


def _picked(found: Any, summary: Summary) -> torch.Tensor:
    own = getattr(found, summary.statistic)
    own = own if summary.value is None else own[..., summary.value]
    return own[:, summary.decay] if own.ndim == 2 else own


def _as_table(columns: pa.Table) -> Table:
    return Table("the edge table", columns.columns, columns.column_names)


def _span(rows: EdgeRows, until: float) -> tuple[float, float]:
    """The first and the last time up to `until`, or 0 twice."""
    ends = list[float]()
    for chunk in rows.chunks(_ROWS_A_CHUNK) if rows.is_timed else ():
        times: Any = chunk.times
        times = times[np.isfinite(times) & (times <= until)]
        times = without_placeholders(times, rows.has_dates)
        ends += [float(times.min()), float(times.max())] if len(times) else []
    ends = without_placeholders(np.array(ends), rows.has_dates).tolist()
    return min(ends, default=0.0), max(ends, default=0.0)


def _rounded(time: float, rows: EdgeRows) -> float:
    unit = _DAY if rows.has_dates else 1
    return float(f"{time / unit or 1:.2g}") * unit


def _sample(rows: EdgeRows, until: float) -> tuple[pa.Table, int]:
    """The columns of some rows up to `until`, and how many such rows there are."""
    sizes = [
        len(own) if own.times is None else int((own.times <= until).sum())
        for own in rows.chunks(_ROWS_A_CHUNK)
    ]
    drawn, starts = sampled_rows(sum(sizes), _SAMPLED_ROWS), np.cumsum([0, *sizes])
    places = np.split(drawn, drawn.searchsorted(starts[1:-1]))
    chunks = zip(rows.chunks(_ROWS_A_CHUNK), places, starts, strict=False)
    parts = [chunk.until(until).take(own - start).columns for chunk, own, start in chunks]
    return pa.concat_tables(parts), sum(sizes)


def _values_of(sample: pa.Table) -> list[Value]:
    """By name, so that the order of the table's columns does not change the result."""
    table, found = _as_table(sample), []
    for name in sorted(table.names, key=folded):
        cells = table.columns[at := table.names.index(name)]
        if not pa.types.is_large_string(cells.type):
            is_filled = not cells.is_null(nan_is_null=True).to_numpy().all()
            found += [Value(name, is_date=pa.types.is_timestamp(cells.type))] * is_filled
        elif len(cells) and (encoder := Category.fit(column := Column(table, at))):
            spellings, places = column.values(encoder.categories)
            counts = np.bincount(places)
            shares = {c: counts[spellings == c].sum() / len(cells) for c in encoder.categories}
            commonest = sorted(shares, key=lambda c: (-shares[c], c))[:_MOST_CATEGORIES]
            # The rarer of two says it all.
            common = (
                commonest[1:]
                if len(shares) == 2
                else [c for c in commonest if shares[c] >= _LEAST_SHARE]
            )
            found += [Value(name, category) for category in common]
    return found
