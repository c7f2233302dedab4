"""The shards' edges: sorted by DuckDB, merged, and cut where the shards are alike in size."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from crgnn.graph.merging import (
    COLUMN_BITS,
    are_edges,
    describe_merging,
    merge_repeats,
    merge_sorted,
    unpacked,
)
from crgnn.ingest.contents import Contents
from crgnn.ingest.prepare.growing_array import GrowingArray
from crgnn.ingest.prepare.workspace import Workspace, count_rows, rows_of
from crgnn.io.prepared.manifest import shard_name
from crgnn.runtime.progress import counting

_BYTES_TO_SORT = 28  # Of an edge, and as much again for each further value that it has.


@dataclass
class WrittenEdges:
    relation_sizes: np.ndarray
    bounds: list[int] = field(default_factory=list)  # Each shard's first node, then their number.
    entries: int = 0  # Of the graph's adjacency matrix.
    weighted: bool = False
    isolated: int = 0
    notes: list[str] = field(default_factory=list)


def write_edges(
    contents: Contents, nodes: int, folder: Path, shards: int, workspace: Workspace
) -> WrittenEdges:
    found, directed = WrittenEdges(np.zeros(len(contents.relations), np.int64)), contents.directed
    staged = workspace.staged("edges", _without_loops(contents, dropped := np.zeros(2, np.int64)))
    given, columns = count_rows(staged), pyarrow.parquet.read_schema(staged).names
    kind = (
        np.min_scalar_type(2 * len(contents.relations)) if directed or contents.relations else None
    )
    workspace.require_disk(given * _BYTES_TO_SORT * (1 + bool(kind) + ("weights" in columns)))
    indptr, step = np.zeros(nodes + 1, np.int64), workspace.chunk_bytes
    with workspace.database() as database, ExitStack() as files:
        arrays: dict[str, GrowingArray] = {}

        def append(name: str, values: np.ndarray) -> None:
            if name not in arrays:
                arrays[name] = files.enter_context(GrowingArray(workspace.new_file(name)))
            arrays[name].append(values)

        append("indices", np.empty(0, np.int32))
        if kind:
            append("kinds", np.empty(0, kind))
        batches = database.batches("sorting the edges", _sorting(staged, columns, contents))
        for keys, weights in _by_whole_pairs(batches):
            (pairs, *kinds), weights = merge_repeats(keys, weights, contents.repeated or "sum")
            _count(found, pairs, kinds, weights, directed)
            rows, indices = unpacked(pairs)
            if "weights" not in arrays and weights is not None and (weights != 1).any():
                for start in range(0, before := int(indptr.sum()), step):  # They all weighed 1.
                    append("weights", np.ones(min(step, before - start), np.float32))
                append("weights", weights)
            elif "weights" in arrays:
                append("weights", np.ones(len(rows), np.float32) if weights is None else weights)
            indptr[rows[0] + 1 : rows[-1] + 2] += np.bincount(rows - rows[0])
            for name, values in zip(("indices", "kinds"), (indices, *kinds), strict=False):
                append(name, values)
    staged.unlink()
    repeats = given - found.entries // (1 if directed else 2)
    found.notes = describe_merging(
        repeats, *dropped, repeated=contents.repeated or "sum", directed=directed
    )
    found.isolated = int((indptr[1:] == 0).sum())
    found.bounds = _bounds(np.cumsum(indptr, out=indptr), shards)
    for at, (first, last) in enumerate(counting("cutting the shards", [*pairwise(found.bounds)])):
        (shard := folder / shard_name(at)).mkdir()
        np.save(shard / "edges.indptr.npy", indptr[first : last + 1] - indptr[first])
        for name, whole in arrays.items():
            whole.copy_rows(indptr[first], indptr[last], shard / f"edges.{name}.npy", step)
    for whole in arrays.values():
        whole.path.unlink()
    return found


def _without_loops(contents: Contents, dropped: np.ndarray) -> Iterator[pa.Table]:
    """It adds the numbers of self-loops and of edges of weight 0 to `dropped`."""
    for chunk in contents.edges:
        kept, loops = are_edges(*chunk[:3])
        dropped += loops, len(kept) - np.count_nonzero(kept) - loops
        yield pa.table({n: own[kept] for n, own in chunk._asdict().items() if own is not None})


def _sorting(path: Path, columns: list[str], contents: Contents) -> str:
    """A query for each edge in the rows of both its endpoints, with the keys of `merge_repeats`."""
    relation, has_kinds = "0", contents.directed or bool(contents.relations)
    reverse = "0" if contents.directed else "(sources > targets)::INTEGER"
    if contents.relations:  # An undirected edge within a type leads to the larger node.
        within = [int(key[0] == key[2]) for key in contents.relations]
        relation, reverse = "relations", f"({reverse} * {within}[relations + 1])"
    selects = []
    for outward, (row, column) in enumerate((("targets", "sources"), ("sources", "targets"))):
        keys = [f"(({row}::BIGINT << {COLUMN_BITS}) | {column})"]
        keys += [f"(2 * {relation} + xor({outward}, {reverse}))"] * has_kinds
        values = [*keys[:-1], f"2 * {keys[-1]} + {reverse}", *["weights"] * ("weights" in columns)]
        selects.append(f"SELECT {', '.join(values)} FROM {rows_of(path)}")
    return f"FROM ({' UNION ALL '.join(selects)}) ORDER BY 1" + ", 2" * has_kinds


def _by_whole_pairs(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[list[np.ndarray], Any]]:
    """The keys and any weights, cut so that all the entries of a pair come together."""
    held, weighted = list[np.ndarray](), False

    def split(columns: list[np.ndarray]) -> tuple[list[np.ndarray], Any]:
        return (columns[:-1], columns[-1]) if weighted else (columns, None)

    for batch in filter(len, batches):
        columns = [own.to_numpy() for own in batch.columns]
        weighted = "weights" in batch.column_names
        columns = [*map(np.concatenate, zip(held, columns, strict=True))] if held else columns
        last = np.searchsorted(columns[0], columns[0][-1] & ~1)  # The next batch may have more.
        held = [own[last:] for own in columns]
        yield from [split([own[:last] for own in columns])] if last else []
    yield from [split(held)] if held else []


def _count(
    found: WrittenEdges, pairs: np.ndarray, kinds: list[np.ndarray], weights: Any, directed: bool
) -> None:
    """The graph's matrix has one entry for all the relations of a pair."""
    if kinds:
        inward = kinds[0] % 2 == 0
        if count := len(found.relation_sizes):
            found.relation_sizes += np.bincount(kinds[0][inward] // 2, minlength=count)
        kept: Any = inward if directed else slice(None)
        (pairs,), weights = merge_sorted([pairs[kept]], None if weights is None else weights[kept])
    found.entries += len(pairs)
    found.weighted |= weights is not None and bool((weights != 1).any())


def _bounds(indptr: np.ndarray, shards: int) -> list[int]:
    """Edges take the time and nodes the memory, so a shard's shares of both add up alike."""
    nodes, entries = len(indptr) - 1, max(int(indptr[-1]), 1)
    shards, bounds = min(shards, nodes), [0]

    def cost_before(node: int) -> float:
        return float(node / nodes + indptr[node] / entries)

    for at in range(1, shards):
        wanted, last = cost_before(nodes) * at / shards, nodes - (shards - at)
        bounds.append(bisect_left(range(nodes), wanted, bounds[-1] + 1, last, key=cost_before))
    return [*bounds, nodes]
