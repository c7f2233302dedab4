"""Large graphs with skewed degrees and planted classes, and their files in publishers' layouts."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.sparse as sp

from crgnn.graph import Graph, Split
from crgnn.tasks import linear_probe


class Shape(NamedTuple):
    nodes: int
    edges: int
    features: int
    classes: int


SHAPES = {
    "products": Shape(2_449_029, 61_859_140, 100, 47),
    "reddit": Shape(232_965, 57_307_946, 602, 41),
    "large": Shape(10_000_000, 500_000_000, 100, 47),
}
# A class is spread over many communities, too many for the labels to name one by one.
_COMMUNITY = 2_000  # Nodes.
_INSIDE = 0.8  # The share of edges within a community. The rest ignore the communities.
_TYPICAL = 0.8  # The share of nodes that get their community's class. The rest get a random one.
_SKEW = 2  # The k-th most popular node of a community gets a share of its edges like 1 / √k.
# Lengths, in noise of deviation 1 a column. No average over neighbours removes a community's mean.
_CLASS_MEAN, _COMMUNITY_MEAN = 2.0, 3.0
_SPLIT = (5_000, 5_000, 50_000)
_BLOCK, _PARTS = 1 << 22, 8


class Planted(NamedTuple):
    edges: np.ndarray  # 2 × E, distinct, each in one direction.
    features: np.ndarray
    labels: np.ndarray
    split: Split


class _Communities:
    def __init__(self, shape: Shape, scale: float) -> None:
        self.shape, self.nodes = shape, round(shape.nodes * scale)
        self.rng = rng = np.random.default_rng(0)
        self._numbers = rng.permutation(self.nodes)  # So that no class or hub lies in one stretch.
        self._count = max(self.nodes // _COMMUNITY, shape.classes)
        self._homes = np.empty(self.nodes, np.int64)
        self._homes[self._numbers] = np.arange(self.nodes) % self._count
        others = rng.integers(shape.classes, size=self.nodes)
        self.labels = np.where(
            rng.random(self.nodes) < _TYPICAL, self._homes % shape.classes, others
        )

    def edges(self, wanted: int, part: int = 0, parts: int = 1) -> np.ndarray:
        """Distinct, each as one integer. They start in this part of the communities."""
        rng, communities = self.rng, self._count

        def draw(count: int) -> np.ndarray:
            ranks = rng.random((2, count), np.float32) ** _SKEW * (self.nodes // communities - 1)
            places = rng.integers(communities, size=(2, count))
            places[0] = (places[0] + part * communities) // parts
            np.copyto(places[1], places[0], where=rng.random(count, np.float32) < _INSIDE)
            ends = self._numbers[ranks.astype(np.int64) * communities + places]
            return (np.minimum(*ends) << 32 | np.maximum(*ends))[ends[0] != ends[1]]

        keys = np.empty(0, np.int64)
        while (lacking := wanted - len(keys)) > wanted // 1000:
            counts = np.diff([*range(0, lacking, _BLOCK), lacking])
            keys = np.concatenate([keys, *map(draw, counts)])
            keys.sort()
            keys = keys[np.diff(keys, prepend=-1) != 0]
        return keys

    def features(self, rows: int) -> Iterator[np.ndarray]:
        """So many rows at a time. As in real features, a few directions hold much of the noise."""
        rng, width, means = self.rng, self.shape.features, None
        spreads = np.arange(1, width + 1, dtype=np.float32) ** -0.5
        turn = np.linalg.qr(rng.standard_normal((width, width))).Q.astype(np.float32)
        mixing = (spreads / np.sqrt(np.mean(spreads**2)))[:, None] * turn
        groups = (self.labels, _CLASS_MEAN), (self._homes, _COMMUNITY_MEAN)
        for start in range(0, self.nodes, rows):
            x = rng.standard_normal((min(rows, self.nodes - start), width), np.float32) @ mixing
            means = means or [
                length / width**0.5 * rng.standard_normal((own.max() + 1, width), np.float32)
                for own, length in groups
            ]
            for of_groups, (own, _) in zip(means, groups, strict=True):
                x += of_groups[own[start : start + rows]]
            yield x

    def split(self) -> Split:
        sizes = np.minimum(_SPLIT, self.nodes // 3).cumsum()
        return Split(*map(np.sort, np.split(self.rng.permutation(self.nodes), sizes)[:3]))


def planted(name: str, scale: float = 1) -> Planted:
    """With `scale` times the nodes and the edges of the named graph, and so its mean degree."""
    graph = _Communities(SHAPES[name], scale)
    keys = graph.edges(round(graph.shape.edges * scale))
    edges = np.stack([(keys >> 32).astype(np.int32), keys.astype(np.int32)])
    (features,) = graph.features(graph.nodes)
    return Planted(edges, features, graph.labels, graph.split())


def write_parquet(folder: Path, name: str, scale: float) -> None:
    """Parts in edges/ and nodes/, with scattered ids, and the split's rows for `Probe`."""
    graph = _Communities(SHAPES[name], scale)
    ids, split = graph.rng.permutation(graph.nodes) * 7919, graph.split()
    for table in ("edges", "nodes"):
        (folder / table).mkdir(parents=True, exist_ok=True)
    for part in range(_PARTS):
        # A little more, since two parts may draw one edge.
        keys = graph.edges(round(1.002 * graph.shape.edges * scale / _PARTS), part, _PARTS)
        graph.rng.shuffle(keys)
        ends = pa.table({"source": ids[keys >> 32], "target": ids[keys & 0xFFFFFFFF]})
        pyarrow.parquet.write_table(
            ends, folder / f"edges/part-{part}.parquet", use_dictionary=False
        )
        del keys, ends
    scored, step = np.concatenate(split), -(-graph.nodes // _PARTS)
    kept = np.empty((len(scored), graph.shape.features), np.float32)
    for part, x in enumerate(graph.features(step)):
        rows, inside = slice(part * step, (part + 1) * step), scored // step == part
        columns = {"id": ids[rows], "label": graph.labels[rows]}
        table = pa.table(columns | {f"x{at}": values for at, values in enumerate(x.T)})
        pyarrow.parquet.write_table(
            table, folder / f"nodes/part-{part}.parquet", use_dictionary=False
        )
        kept[inside] = x[scored[inside] % step]
    Probe.save(folder, split, kept, graph.labels)


class Probe:
    """The linear probe on a planted graph's split, without the rest of the graph."""

    FILE = "for-the-probe.npz"

    def __init__(self, folder: Path) -> None:
        known = np.load(folder / self.FILE)
        self.nodes, self.features = known["nodes"], known["x"]
        parts = np.split(np.arange(len(self.nodes)), known["sizes"].cumsum()[:2])
        self._graph = Graph([], self.features, labels=known["y"], split=Split(*parts))

    @classmethod
    def save(cls, folder: Path, split: Split, features: np.ndarray, labels: np.ndarray) -> None:
        """The features are those of the split's nodes."""
        nodes, sizes = np.concatenate(split), list(map(len, split))
        np.savez(folder / cls.FILE, nodes=nodes, sizes=sizes, x=features, y=labels[nodes])

    def scores(self, z: np.ndarray) -> dict[str, float]:
        """Of the vectors of its `nodes`, in percent."""
        found = linear_probe(z, self._graph)
        return {"validation": 100 * found.validation, "test": 100 * found.test}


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
