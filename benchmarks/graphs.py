"""The graphs of the benchmarks: real where CRGNN_DATA has them, else generated at the same size."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

import crgnn
from crgnn.ops import SparseMatrix


class Size(NamedTuple):
    nodes: int
    edges: int
    features: int
    feature_density: float


SIZES = {
    "cora": Size(2_708, 5_278, 1_433, 0.013),
    "pubmed": Size(19_717, 44_324, 500, 0.1),
    "computers": Size(13_752, 245_861, 767, 0.35),
    "arxiv": Size(169_343, 1_157_799, 128, 1),
    "reddit": Size(232_965, 57_307_946, 602, 1),
}
GRAPHS = ["cora", "pubmed", "computers", "arxiv"]


def load_graph(name: str, scale: float) -> tuple[str, crgnn.Graph]:
    """The graph and the name to report it by. arxiv's features are always random."""
    if real := _real_graph(name, scale):
        return name, real
    nodes, edges = _skewed_edges(name, scale, torch.device("cpu"))
    return _stand_in(name, scale), crgnn.Graph(edges, _random_features(name, nodes), repeated="max")


def load_adjacency(name: str, scale: float, device: torch.device) -> tuple[str, SparseMatrix]:
    """Â alone. A generated one is built on the device, where 100 million entries take a moment."""
    if real := _real_graph(name, scale):
        return name, real.adjacency.to(device)
    nodes, (sources, targets) = _skewed_edges(name, scale, device)
    loops = torch.arange(nodes, device=device) * (nodes + 1)
    places = torch.cat([sources * nodes + targets, targets * nodes + sources, loops])
    del sources, targets
    places = places.unique()
    indptr = torch.searchsorted(places, torch.arange(nodes + 1, device=device) * nodes)
    scales = indptr.diff().float().rsqrt()
    values = scales[places // nodes] * scales[places % nodes]
    return _stand_in(name, scale), SparseMatrix(indptr, places % nodes, values, (nodes, nodes))


def _real_graph(name: str, scale: float) -> crgnn.Graph | None:
    root = os.environ.get("CRGNN_DATA")
    if not root or scale != 1 or name == "reddit":
        return None
    if name != "arxiv":
        return crgnn.load(name) if Path(root, name).is_dir() else None
    if (path := Path(root, "arxiv-structure/adj_full.npz")).is_file():
        edges = sp.load_npz(path)
        return crgnn.Graph(edges != 0, _random_features(name, edges.shape[0]))
    return None


def _stand_in(name: str, scale: float) -> str:
    return f"generated, {name}'s size" + ("" if scale == 1 else f" × {scale:g}")


def _skewed_edges(name: str, scale: float, device: torch.device) -> tuple[int, Tensor]:
    nodes, edges = (max(round(count * scale), 2) for count in SIZES[name][:2])
    generator = torch.Generator(device).manual_seed(0)
    ends = torch.rand((2, edges), generator=generator, device=device)
    ends[1].square_()  # The k-th most popular node gets a share of the edges like 1 / √k.
    ranks = (ends * nodes).long().clamp_(max=nodes - 1)
    return nodes, torch.randperm(nodes, generator=generator, device=device)[ranks]


def _random_features(name: str, nodes: int) -> np.ndarray:
    rng, size = np.random.default_rng(0), SIZES[name]
    shape = (nodes, size.features)
    present = rng.random(shape, dtype=np.float32) < size.feature_density
    return rng.standard_normal(shape, dtype=np.float32) * present
