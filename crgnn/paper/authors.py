"""LC, ML and CO with the settings that the paper's authors publish for each graph."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from sklearn.preprocessing import normalize

from crgnn.embedder import Embedder
from crgnn.graph import Graph, with_features
from crgnn.ingest.named_graphs import LARGE
from crgnn.nn import CO, LC, ML, ContrastModel


class _Schedule(NamedTuple):
    lr: float
    epochs: int
    rounds: int = 1


_PATIENCE = 40
_LC = {
    "cora": _Schedule(3e-3, 300, 5),
    "citeseer": _Schedule(1e-4, 500, 3),
    "pubmed": _Schedule(1e-2, 300),
    "wiki": _Schedule(1e-3, 1000),
    "computers": _Schedule(3e-4, 1000),
    "photo": _Schedule(3e-4, 1000),
}
_ML = {
    "cora": _Schedule(3e-3, 1000),
    "citeseer": _Schedule(5e-4, 300),
    "pubmed": _Schedule(1e-2, 1000),
    "wiki": _Schedule(1e-4, 1000),
    "computers": _Schedule(1e-4, 1000),
    "photo": _Schedule(1e-4, 1000),
}
# They publish none for CO. Cora's was chosen on validation nodes; the others take LC's rate.
_CO = {
    "cora": _Schedule(2e-3, 400),
    "wiki": _Schedule(1e-3, 400),
    "computers": _Schedule(3e-4, 400),
}
_BATCH_SIZE = 512
_BILINEAR = ("pubmed",)


class _RandomSeeds(LC):
    """As many seeds in each round as LC has, in a random order in place of the entropy's."""

    def seeds(self, graph: Graph, embed: Callable[[], torch.Tensor], share: float) -> torch.Tensor:
        return torch.randperm(graph.num_nodes)[: round(share * graph.num_nodes)].to(graph.device)


class _AllSeeds(LC):
    def seeds(self, graph: Graph, embed: Callable[[], torch.Tensor], share: float) -> torch.Tensor:
        return super().seeds(graph, embed, 1)


_LC_KINDS = {"lc": LC, "lc-random-seeds": _RandomSeeds, "lc-all-seeds": _AllSeeds}


def with_authors_scaling(
    name: str, graph: Graph, embed: Callable[[Graph], np.ndarray]
) -> np.ndarray:
    """Citeseer's features sum to 1 a node. Its vectors, and Pubmed's, have length 1."""
    if name == "citeseer":
        graph = with_features(graph, normalize(graph.features, "l1"))
    z = embed(graph)
    return normalize(z) if name in ("citeseer", "pubmed") else z


def authors_embedder(kind: str, name: str, *, batched: bool = False) -> Embedder:
    """On the three large graphs the paper gives ranges alone, so the preset's settings serve."""
    if name in LARGE:
        # ogbn-arxiv trains whole. Memory must not choose: the two encoders differ.
        return Embedder(kind, preset="paper", batch_size=0 if name == "ogbn-arxiv" else _BATCH_SIZE)
    if batched:  # The preset's 1,000 steps are for graphs over ten times as large.
        return Embedder(kind, preset="paper", batch_size=_BATCH_SIZE, steps_per_epoch=2)
    rule: ContrastModel
    if kind == "co":
        schedule, rule = _CO[name], CO()
    elif kind == "ml":
        schedule, rule = _ML[name], ML(bilinear=name in _BILINEAR)
    else:
        schedule = _LC[name]
        rule = _LC_KINDS[kind](rounds=schedule.rounds, bilinear=name in _BILINEAR)
    return Embedder(
        rule, preset="paper", lr=schedule.lr, epochs=schedule.epochs, patience=_PATIENCE
    )
