"""Public graphs by name."""

import pickle
from collections import defaultdict
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph, Split
from crgnn.ingest.adapters import published_folders as folders
from crgnn.ingest.adapters.array_files import read_arrays
from crgnn.ingest.labels import labels_of_array
from crgnn.io.download import fetch, fetch_archive
from crgnn.io.generated import generated_graph
from crgnn.runtime.run import PLAIN_RUN, Run

_HOST = "https://github.com"
_PLANETOID = "kimiyoung/planetoid/raw/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"
_AGC = "karenlatong/AGC-master/raw/7425be3b6b9cc2b0adaf65b184f3cbb9beb1af7b"
_GRAPH_DATA = "EdisonLeeeee/GraphData/raw/9df4e769b53b6bf953c4227cda0f8b653ffbb815/datasets"

_PLANETOID_PICKLES = ("allx", "ally", "tx", "ty", "y", "graph")
_PLANETOID_VALIDATION_NODES = 500
# All that those pickles may build, by the names of Python 2's time.
_PLANETOID_CLASSES = {
    "scipy.sparse.csr.csr_matrix": sp.csr_matrix,
    "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    "collections.defaultdict": defaultdict,
    "__builtin__.list": list,
}
# The name of each file in a data folder, and at its source.
_NPZ_FILES = {
    "computers": ("amazon_electronics_computers.npz", "amazon_cs.npz"),
    "photo": ("amazon_electronics_photo.npz", "amazon_photo.npz"),
    "blogcatalog": ("blogcatalog.npz", "blogcatalog.npz"),
}
_ARCHIVES = {
    "reddit": "https://data.dgl.ai/dataset/reddit.zip",
    "ogbn-arxiv": "https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip",
    "ogbn-products": "https://snap.stanford.edu/ogb/data/nodeproppred/products.zip",
}
LARGE = tuple(_ARCHIVES)


def load(name: str, run: Run = PLAIN_RUN, /) -> Graph:
    """A graph with its features and labels, undirected and unweighted.

    Its files are read from the folder that CRGNN_DATA names, or downloaded once to the user's
    cache. "generated" is synthetic, and needs none.
    """
    key = check_name(name)
    return _read_archived(key, run) if key in _ARCHIVES else _READERS[key](key)


def _key(name: str) -> str:
    return str(name).lower().replace("_", "-")


def is_name(name: str) -> bool:
    return _key(name) in _READERS


def check_name(name: str) -> str:
    if not is_name(name):
        raise ValueError(
            f"there is no file and no graph named {str(name)!r}; choose from {', '.join(_READERS)}"
        )
    return _key(name)


def fetch_files(dataset: str, sources: dict[str, str]) -> list[Path]:
    """From each file's name and its path on the host. checksums.txt must list the name."""
    lines = resources.files("crgnn.io").joinpath("checksums.txt").read_text().splitlines()
    sha256 = {name: digest for digest, name in map(str.split, lines)}
    return fetch(dataset, [(name, f"{_HOST}/{at}", sha256[name]) for name, at in sources.items()])


class _PlanetoidUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (qualified := f"{module}.{name}") not in _PLANETOID_CLASSES:
            raise pickle.UnpicklingError(f"a Planetoid file may not hold {qualified}")
        return _PLANETOID_CLASSES[qualified]


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _PlanetoidUnpickler(file, encoding="latin1").load()


def _read_planetoid(name: str) -> Graph:
    files = [f"ind.{name}.{part}" for part in (*_PLANETOID_PICKLES, "test.index")]
    *pickles, test_index = fetch_files(name, {file: f"{_PLANETOID}/{file}" for file in files})
    known_x, known_y, test_x, test_y, train_y, neighbours = map(_unpickle, pickles)
    test = np.loadtxt(test_index, dtype=np.int64)
    # Citeseer skips some ids in the test range: those nodes get no features and no label.
    nodes = np.concatenate([np.arange(len(known_y)), test])
    num_nodes = nodes.max() + 1
    rows = sp.vstack([known_x, test_x], format="coo")
    features = sp.coo_array((rows.data, (nodes[rows.row], rows.col)), (num_nodes, rows.shape[1]))
    labels = np.full(num_nodes, -1)
    labels[nodes] = np.concatenate([known_y, test_y]).argmax(axis=1)
    edges = np.array([(node, other) for node, others in neighbours.items() for other in others])
    validation = len(train_y) + np.arange(_PLANETOID_VALIDATION_NODES)
    split = Split(np.arange(len(train_y)), validation, np.sort(test))
    return Graph(edges.T, features, labels=labels, split=split, repeated="max")


def _read_wiki(name: str) -> Graph:
    arrays = read_arrays(fetch_files(name, {"wiki.mat": f"{_AGC}/wiki.mat"})[0])
    # The paper drops the weights.
    return Graph(arrays["W"] != 0, arrays["fea"], labels=arrays["gnd"].ravel().astype(np.int64) - 1)


def _read_npz(name: str) -> Graph:
    file, source = _NPZ_FILES[name]
    arrays = read_arrays(fetch_files(name, {file: f"{_GRAPH_DATA}/{source}"})[0])
    labels = arrays["labels"].astype(np.int64)
    return Graph(arrays["adj"], arrays["attr"], labels=labels - labels.min(), repeated="max")


def _read_archived(name: str, run: Run = PLAIN_RUN) -> Graph:
    # As here, as ogb's and PyG's own readers name it, and as the archive does.
    spellings = [name, name.replace("-", "_"), name.title(), name.removeprefix("ogbn-")]
    folder = fetch_archive(
        spellings, _ARCHIVES[name], folders.holds_a_graph, folders.is_part_of_a_graph
    )
    own = folders.read_folder(folder, run, [])
    labels = labels_of_array(own.labels, own.num_nodes or 0)
    others: Any = {
        "num_nodes": own.num_nodes,
        "labels": labels and labels.numbers,
        "split": own.split,
    }
    graph = Graph(own.edges, own.features, repeated="max", **others)
    graph.classes = labels.classes if labels else None
    return graph


_READERS = {
    "cora": _read_planetoid,
    "citeseer": _read_planetoid,
    "pubmed": _read_planetoid,
    "wiki": _read_wiki,
    **dict.fromkeys(_NPZ_FILES, _read_npz),
    **dict.fromkeys(_ARCHIVES, _read_archived),
    "generated": lambda _: generated_graph(),
}
