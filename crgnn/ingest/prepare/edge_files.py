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

from crgnn.graph.merging import are_edges, describe_merging, merge_sorted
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
    found, dropped = (
        WrittenEdges(np.zeros(len(contents.relations), np.int64)),
        np.zeros(2, np.int64),
    )
    staged = workspace.staged("edges", _without_loops(contents, dropped))
    types: dict[str, Any] = {"indices": np.int32}
    types |= (
        {"weights": np.float32} if "weights" in pyarrow.parquet.read_schema(staged).names else {}
    )
    if contents.directed or contents.relations:
        types["kinds"] = np.min_scalar_type(2 * len(contents.relations))
    workspace.require_disk((given := count_rows(staged)) * _BYTES_TO_SORT * len(types))
    indptr, has_weights = np.zeros(nodes + 1, np.int64), False
    with workspace.database() as database, ExitStack() as files:
        arrays = {n: files.enter_context(GrowingArray(workspace.new_file(n))) for n in types}
        for name, array in arrays.items():
            array.append(np.empty(0, types[name]))
        batches = database.batches("sorting the edges", _sorting(staged, types))
        for (pairs, *kinds), weights in _merged(batches):
            _count(found, pairs, kinds, weights, contents.directed)
            rows = pairs >> 32
            indptr[rows[0] + 1 : rows[-1] + 2] += np.bincount(rows - rows[0])
            has_weights |= weights is not None and bool((weights != 1).any())
            values = {
                "indices": pairs.astype(np.int32),
                "weights": weights,
                "kinds": (*kinds, None)[0],
            }
            for name, array in arrays.items():
                array.append(values[name])
    staged.unlink()
    repeats = given - found.entries // (1 if contents.directed else 2)
    found.notes = describe_merging(
        repeats, *dropped, weighted="weights" in types, directed=contents.directed
    )
    if "weights" in arrays and not has_weights:
        arrays.pop("weights").path.unlink()
    found.isolated = int((indptr[1:] == 0).sum())
    found.bounds = _bounds(np.cumsum(indptr, out=indptr), shards)
    for at, (first, last) in enumerate(
        counting("cutting the shards", list(pairwise(found.bounds)))
    ):
        (shard := folder / shard_name(at)).mkdir()
        np.save(shard / "edges.indptr.npy", indptr[first : last + 1] - indptr[first])
        for name, whole in arrays.items():
            whole.copy_rows(
                indptr[first], indptr[last], shard / f"edges.{name}.npy", workspace.chunk_bytes
            )
    for whole in arrays.values():
        whole.path.unlink()
    return found


def _without_loops(contents: Contents, dropped: np.ndarray) -> Iterator[pa.Table]:
    """It adds the numbers of self-loops and of edges of weight 0 to `dropped`."""
    # An undirected edge within a type leads to the larger node, so that its repeats meet.
    symmetric = np.array([key[0] == key[2] and not contents.directed for key in contents.relations])
    for chunk in contents.edges:
        kept, loops = are_edges(*chunk[:3])
        dropped += loops, len(kept) - np.count_nonzero(kept) - loops
        if chunk.relations is not None:
            turned = symmetric[chunk.relations] & (chunk.sources > chunk.targets)
            sources, targets = np.where(turned, chunk[1::-1], chunk[:2])
            chunk = chunk._replace(sources=sources, targets=targets)
        yield pa.table(
            {name: own[kept] for name, own in chunk._asdict().items() if own is not None}
        )


def _sorting(path: Path, arrays: dict[str, Any]) -> str:
    """A query for each edge in the rows of both its endpoints."""
    relation = "relations" if "relations" in pyarrow.parquet.read_schema(path).names else "0"
    selects = []
    for outward, (row, column) in enumerate((("targets", "sources"), ("sources", "targets"))):
        values = [f"({row}::BIGINT << 32) | {column} AS pair"]
        values += [f"(2 * {relation} + {outward})::INTEGER AS kind"] * ("kinds" in arrays)
        values += ["weights"] * ("weights" in arrays)
        selects.append(f"SELECT {', '.join(values)} FROM {rows_of(path)}")
    return f"FROM ({' UNION ALL '.join(selects)}) ORDER BY pair" + ", kind" * ("kinds" in arrays)


def _merged(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[list[np.ndarray], Any]]:
    """The pairs and any kinds, and the weights. All entries of a pair come together."""
    held: list[np.ndarray] = []
    weighted = False
    for batch in filter(len, batches):
        columns, weighted = (
            [own.to_numpy() for own in batch.columns],
            "weights" in batch.schema.names,
        )
        columns = (
            [np.concatenate(own) for own in zip(held, columns, strict=True)] if held else columns
        )
        last = np.searchsorted(columns[0], columns[0][-1])  # The next batch may have more of it.
        held = [own[last:] for own in columns]
        yield from [_merged_columns([own[:last] for own in columns], weighted)] if last else []
    yield from [_merged_columns(held, weighted)] if held else []


def _merged_columns(columns: list[np.ndarray], weighted: bool) -> tuple[list[np.ndarray], Any]:
    return merge_sorted(columns[:-1], columns[-1]) if weighted else merge_sorted(columns, None)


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
