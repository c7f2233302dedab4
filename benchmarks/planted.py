"""Large graphs with skewed degrees and planted classes, and their files in publishers' layouts."""

import gzip
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp

from crgnn.graph import Split


class Shape(NamedTuple):
    nodes: int
    edges: int
    features: int
    classes: int


SHAPES = {
    "products": Shape(2_449_029, 61_859_140, 100, 47),
    "reddit": Shape(232_965, 57_307_946, 602, 41),
}
# A class is spread over many communities, too many for the labels to name one by one.
_COMMUNITY = 2_000  # Nodes.
_INSIDE = 0.8  # The share of edges within a community. The rest ignore the communities.
_TYPICAL = 0.8  # The share of nodes that get their community's class. The rest get a random one.
_SKEW = 2  # The k-th most popular node of a community gets a share of its edges like 1 / √k.
# Lengths, in noise of deviation 1 a column. No average over neighbours removes a community's mean.
_CLASS_MEAN, _COMMUNITY_MEAN = 2.0, 3.0
_SPLIT = (5_000, 5_000, 50_000)
_BLOCK = 1 << 22


class Planted(NamedTuple):
    edges: np.ndarray  # 2 × E, distinct, each in one direction.
    features: np.ndarray
    labels: np.ndarray
    split: Split


def planted(name: str, scale: float = 1) -> Planted:
    """With `scale` times the nodes and the edges of the named graph, and so its mean degree."""
    shape, rng = SHAPES[name], np.random.default_rng(0)
    nodes, wanted = round(shape.nodes * scale), round(shape.edges * scale)
    numbers = rng.permutation(nodes)  # So that no class or hub lies in one stretch of memory.
    communities = max(nodes // _COMMUNITY, shape.classes)
    homes = np.empty(nodes, np.int64)
    homes[numbers] = np.arange(nodes) % communities
    others = rng.integers(shape.classes, size=nodes)
    labels = np.where(rng.random(nodes) < _TYPICAL, homes % shape.classes, others)

    def draw(count: int) -> np.ndarray:
        ranks = rng.random((2, count), np.float32) ** _SKEW * (nodes // communities - 1)
        places = rng.integers(communities, size=(2, count))
        np.copyto(places[1], places[0], where=rng.random(count, np.float32) < _INSIDE)
        ends = numbers[ranks.astype(np.int64) * communities + places]
        return (np.minimum(*ends) << 32 | np.maximum(*ends))[ends[0] != ends[1]]

    keys = np.empty(0, np.int64)
    while (lacking := wanted - len(keys)) > wanted // 1000:
        counts = np.diff([*range(0, lacking, _BLOCK), lacking])
        keys = np.concatenate([keys, *map(draw, counts)])
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) != 0]
    edges = np.stack([(keys >> 32).astype(np.int32), keys.astype(np.int32)])

    # As in real features, a few directions hold much of the noise.
    spreads = np.arange(1, shape.features + 1, dtype=np.float32) ** -0.5
    turn = np.linalg.qr(rng.standard_normal((shape.features,) * 2)).Q.astype(np.float32)
    mixing = (spreads / np.sqrt(np.mean(spreads**2)))[:, None] * turn
    features = rng.standard_normal((nodes, shape.features), np.float32) @ mixing
    for groups, length in ((labels, _CLASS_MEAN), (homes, _COMMUNITY_MEAN)):
        means = rng.standard_normal((groups.max() + 1, shape.features), np.float32)
        features += (length / shape.features**0.5 * means)[groups]
    sizes = np.minimum(_SPLIT, nodes // 3).cumsum()
    split = Split(*map(np.sort, np.split(rng.permutation(nodes), sizes)[:3]))
    return Planted(edges, features, labels, split)


def write_ogb(folder: Path, graph: Planted, split_name: str = "sales_ranking") -> None:
    tables = {
        "raw/edge": graph.edges.T,
        "raw/node-feat": graph.features,
        "raw/node-label": graph.labels,
        "raw/num-node-list": np.array([len(graph.labels)]),
        "raw/num-edge-list": np.array([graph.edges.shape[1]]),
    }
    parts = zip(("train", "valid", "test"), graph.split, strict=True)
    for name, table in (tables | {f"split/{split_name}/{n}": part for n, part in parts}).items():
        path = folder / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(path, "wb", compresslevel=1) as file:
            write_csv(file, table.reshape(len(table), -1))


def write_csv(file: Any, table: np.ndarray) -> None:
    options, step = pyarrow.csv.WriteOptions(include_header=False), _BLOCK // table.shape[1]
    for start in range(0, len(table), step):
        columns = table[start : start + step].T
        batch = pa.record_batch(list(map(pa.array, columns)), list(map(str, range(len(columns)))))
        pyarrow.csv.write_csv(batch, file, options)


def write_reddit(folder: Path, graph: Planted) -> None:
    """As DGL's: each edge in both directions, and features in float64."""
    folder.mkdir(parents=True, exist_ok=True)
    nodes, kinds = len(graph.labels), np.zeros(len(graph.labels), np.int64)
    for kind, part in enumerate(graph.split, start=1):
        kinds[part] = kind
    arrays = {"feature": graph.features.astype(float), "label": graph.labels, "node_types": kinds}
    np.savez(folder / "reddit_data.npz", node_ids=np.arange(nodes), **arrays)  # type: ignore[arg-type]
    ends = tuple(np.hstack([graph.edges, graph.edges[::-1]]))
    matrix = sp.coo_array((np.ones(len(ends[0]), np.int64), ends), (nodes, nodes))
    sp.save_npz(folder / "reddit_graph.npz", matrix, compressed=False)
