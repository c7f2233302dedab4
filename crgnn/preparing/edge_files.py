"""The shards' edges: sorted, merged, and cut where the shards are alike in size."""

from bisect import bisect_left
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from crgnn.io.prepared.layout import shard_name
from crgnn.preparing.edges import Merged, NumberedEdges
from crgnn.preparing.growing_array import GrowingArray
from crgnn.preparing.workspace import Workspace
from crgnn.runtime.progress import counting


class WrittenEdges(NamedTuple):
    bounds: list[int]  # The first node of each shard, and then the number of nodes.
    merged: Merged
    isolated: int


def write_edges(
    edges: NumberedEdges, nodes: int, folder: Path, shards: int, workspace: Workspace
) -> WrittenEdges:
    merged, indptr, arrays = _sorted(edges, nodes, workspace)
    bounds = _bounds(indptr, shards)
    for at, (first, last) in enumerate(counting("cutting the shards", list(pairwise(bounds)))):
        (shard := folder / shard_name(at)).mkdir()
        np.save(shard / "edges.indptr.npy", indptr[first : last + 1] - indptr[first])
        for name, whole in arrays.items():
            path = shard / f"edges.{name}.npy"
            whole.copy_rows(indptr[first], indptr[last], path, workspace.piece_bytes)
    for whole in arrays.values():
        whole.path.unlink()
    return WrittenEdges(bounds, merged, int((np.diff(indptr) == 0).sum()))


def _sorted(
    edges: NumberedEdges, nodes: int, workspace: Workspace
) -> tuple[Merged, np.ndarray, dict[str, GrowingArray]]:
    """With the whole matrix: its indptr, and a working file for each of its other arrays."""
    indptr, weighted = np.zeros(nodes + 1, np.int64), False
    types: dict[str, Any] = {"indices": np.int32}
    types |= {"weights": np.float32} if edges.has("weights") else {}
    types |= {"kinds": np.min_scalar_type(2 * len(edges.relations))} if edges.has_kinds else {}
    with workspace.database() as database, ExitStack() as files:
        arrays = {n: files.enter_context(GrowingArray(workspace.new_file(n))) for n in types}
        for name, array in arrays.items():
            array.append(np.empty(0, types[name]))
        merged = Merged(edges, database.batches("sorting the edges", edges.sorting()))
        for rows, indices, weights, kinds in merged:
            if len(rows):
                indptr[rows[0] + 1 : rows[-1] + 2] += np.bincount(rows - rows[0])
            weighted |= weights is not None and bool((weights != 1).any())
            values = {"indices": indices, "weights": weights, "kinds": kinds}
            for name, array in arrays.items():
                array.append(values[name])
    if "weights" in arrays and not weighted:
        arrays.pop("weights").path.unlink()
    return merged, np.cumsum(indptr, out=indptr), arrays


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
