"""Edges in working files: first with the ids of their ends, then with numbers, then sorted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from crgnn.graph.relations import UNNAMED
from crgnn.graph.stored_edges import Entries
from crgnn.io.edge_table import EdgeTable
from crgnn.preparing.workspace import Database, Workspace, rows_of
from crgnn.runtime.progress import Progress
from crgnn.tables.ids import fits_int64
from crgnn.tables.table import TEXT

ENDS = ("source", "target")


class StagedEdges:
    """The rows of some edge tables, in the order of their files."""

    def __init__(self, table: EdgeTable, workspace: Workspace) -> None:
        self.table, self._size = table, workspace.piece_bytes
        self.relations: dict[str, int] = {}  # The number that stands for each name in the file.
        self.are_integers = [all(map(fits_int64, table.origins[side::2])) for side in (0, 1)]
        self.edges = 0
        self.path = workspace.staged("edges", self._pieces())

    def _pieces(self) -> Iterator[pa.Table]:
        head = self.table
        progress = Progress("reading the edges", head.expected_rows or len(head.ends[0]))
        for piece in head.in_pieces(self._size):
            count, kinds = (
                len(piece.ends[0]),
                (pa.int64() if i else TEXT for i in self.are_integers),
            )
            columns = {n: own.cast(k) for n, own, k in zip(ENDS, piece.ends, kinds, strict=True)}
            for name, values, fill, kind in (
                ("weights", piece.weights, 1, np.float32),
                ("times", piece.times, np.nan, np.float64),
                ("is_edge", piece.is_edge, True, bool),
            ):
                if getattr(head, name) is not None:
                    columns[name] = (
                        np.full(count, fill, kind) if values is None else values.astype(kind)
                    )
            if head.relations is not None:
                columns["relation"] = self._numbered(piece.relations, count)
            self.edges += count if piece.is_edge is None else int(piece.is_edge.sum())
            yield pa.table(columns)
            progress.advance(count)

    def _numbered(self, names: pa.ChunkedArray | None, count: int) -> Any:
        names = pa.repeat(pa.scalar(UNNAMED, TEXT), count) if names is None else names
        for name in names.unique().to_pylist():
            self.relations.setdefault(name, len(self.relations))
        return pc.index_in(names, pa.array(self.relations, TEXT))

    def where(self, row: int, side: int) -> str:
        for piece in self.table.in_pieces(self._size):
            if row < len(piece.ends[0]):
                return piece.where(row, side)
            row -= len(piece.ends[0])
        return self.table.source

    def share_an_id(self, database: Database) -> bool:
        as_key = "{}" if all(self.are_integers) else "nfc_normalize({}::VARCHAR)"
        ends = (f"SELECT {as_key.format(end)} FROM {rows_of(self.path)}" for end in ENDS)
        return bool(database.run("comparing the ends", " INTERSECT ".join(ends) + " LIMIT 1"))


@dataclass
class NumberedEdges:
    """Files with the columns source and target, and where they have them weights and relation."""

    paths: list[Path] = field(default_factory=list)
    directed: bool = False
    relations: list[tuple[str, str, str]] = field(default_factory=list)

    def has(self, column: str) -> bool:
        return any(column in pyarrow.parquet.read_schema(path).names for path in self.paths)

    @property
    def has_kinds(self) -> bool:
        return self.directed or bool(self.relations)

    def sorting(self) -> str:
        """A query for each edge in the rows of both its ends, as `Entries` has them."""
        selects, weighted = [], self.has("weights")
        for path in self.paths:
            names = pyarrow.parquet.read_schema(path).names
            relation = "relation" if "relation" in names else "0"
            for outward, (row, column) in enumerate((ENDS[::-1], ENDS)):
                values = [f"({row}::BIGINT << 32) | {column} AS pair"]
                values += [f"(2 * {relation} + {outward})::INTEGER AS kind"] * self.has_kinds
                values += [
                    f"{'weights' if 'weights' in names else '1::FLOAT'} AS weight"
                ] * weighted
                selects.append(f"SELECT {', '.join(values)} FROM {rows_of(path)}")
        return f"FROM ({' UNION ALL '.join(selects)}) ORDER BY pair" + ", kind" * self.has_kinds


class Merged:
    """Iterates over sorted entries without loops, zeros or repeats, and counts them as it goes."""

    def __init__(self, edges: NumberedEdges, batches: Iterator[pa.RecordBatch]) -> None:
        self._edges, self._batches = edges, batches
        self._given = self._loops = self._zeros = 0  # Entries, of which an edge has two.
        self.entries, self.weighted = 0, False  # Of the graph's `incoming`.
        self.relation_sizes = np.zeros(len(edges.relations), np.int64)

    @property
    def dropped(self) -> tuple[int, int, int]:
        """The edges that were repeats, loops and zeros."""
        distinct = self.entries // (1 if self._edges.directed else 2)
        return self._given // 2 - distinct, self._loops // 2, self._zeros // 2

    def __iter__(self) -> Iterator[Entries]:
        held: dict[str, np.ndarray] = {}
        for batch in self._batches:
            found = self._edges_in({name: batch[name].to_numpy() for name in batch.column_names})
            found = _merged(
                {n: np.concatenate([held[n], v]) if held else v for n, v in found.items()}
            )
            # The next batch may have more of the last pair.
            last = np.searchsorted(found["pair"], found["pair"][-1]) if len(found["pair"]) else 0
            held = {name: values[last:] for name, values in found.items()}
            yield self._counted({name: values[:last] for name, values in found.items()})
        if held:
            yield self._counted(held)

    def _edges_in(self, found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        kept = found["pair"] >> 32 != found["pair"] & 0xFFFFFFFF
        self._loops += len(kept) - (between := int(kept.sum()))
        if "weight" in found:
            kept &= found["weight"] > 0
        self._given += (given := int(kept.sum()))
        self._zeros += between - given
        return {name: values[kept] for name, values in found.items()}

    def _counted(self, found: dict[str, np.ndarray]) -> Entries:
        pairs, kinds = found["pair"], found.get("kind")
        weights: Any = found.get("weight")  # None if all are 1.
        incoming = {name: found[name] for name in found if name != "kind"}
        if kinds is not None:
            inward = kinds % 2 == 0
            if count := len(self.relation_sizes):
                self.relation_sizes += np.bincount(kinds[inward] // 2, minlength=count)
            incoming = _merged(
                {n: v[inward] if self._edges.directed else v for n, v in incoming.items()}
            )
        self.entries += len(incoming["pair"])
        self.weighted |= weights is not None and bool((incoming["weight"] != 1).any())
        return Entries(pairs >> 32, pairs.astype(np.int32), weights, kinds)


def _merged(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Entries of one pair and kind follow each other, and become one with the largest weight."""
    is_new = np.zeros(len(found["pair"]), bool)
    is_new[:1] = True
    for values in (found[name] for name in found if name != "weight"):
        is_new[1:] |= values[1:] != values[:-1]
    if is_new.all():
        return found
    starts = np.flatnonzero(is_new)
    return {
        n: np.maximum.reduceat(v, starts) if n == "weight" else v[starts] for n, v in found.items()
    }
