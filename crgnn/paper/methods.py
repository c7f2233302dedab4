"""Every row of the tables: a name, and a way to turn a graph into vectors."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crgnn import ops
from crgnn.arguments import Arguments
from crgnn.graph import Graph, with_features
from crgnn.graph.matrices import as_dense
from crgnn.paper.authors import authors_embedder, with_authors_scaling
from crgnn.pipeline import Pipeline
from crgnn.runtime.generators import seeded


class Trial(NamedTuple):
    name: str  # Of the graph.
    graph: Graph
    seed: int
    device: str


class Method(NamedTuple):
    label: str
    embed: Callable[[Trial], np.ndarray]
    needs: str | None = None  # A package of the `paper` extra.
    deterministic: bool = False
    # It trains on `graph.split`, and gives a score for each class in place of a vector.
    supervised: bool = False
    pretrains: tuple[str, dict[str, Any]] | None = None  # For Table 6: a rule, and its changes.


def _authors(kind: str, trial: Trial, **changes: Any) -> np.ndarray:
    embedder = authors_embedder(kind, trial.name)
    embedder.set_params(random_state=trial.seed, device=trial.device, **changes)
    return with_authors_scaling(trial.name, trial.graph, embedder.fit_transform)


def _default(trial: Trial, model: str = "auto", **overrides: Any) -> np.ndarray:
    """Any field of the recipe may be overridden, not only those that `Embedder` takes."""
    graph = trial.graph.to(trial.device)
    arguments = Arguments(objective=model, overrides=overrides, random_state=trial.seed)
    _, infer = Pipeline(graph, arguments).run()
    return infer().whole()


def _unweighted(trial: Trial) -> np.ndarray:
    """Negated features hold the same facts, and are not taken for counts."""
    x = trial.graph.features
    return _default(trial if x is None else trial._replace(graph=with_features(trial.graph, -x)))


def _baseline(name: str, trial: Trial, scaled: bool = False) -> np.ndarray:
    embed = importlib.import_module(f"crgnn.paper.baselines.{name}").embed
    with seeded(trial.seed), ops.reuse_buffers():
        if scaled:
            return with_authors_scaling(trial.name, trial.graph, embed)
        return embed(trial.graph)


def _raw(trial: Trial) -> np.ndarray:
    x: Any = trial.graph.features
    if x is None:  # What a graph without features has for free.
        x = np.log1p(np.diff(trial.graph.topology.undirected.indptr))[:, None]
    return as_dense(x)


_PYG = "torch_geometric"
METHODS = {
    "raw": Method("Raw features", _raw, deterministic=True),
    "untrained": Method(
        "Untrained encoder", partial(_authors, "ml", epochs=0), pretrains=("ml", {"epochs": 0})
    ),
    "gcn": Method("GCN, supervised", partial(_baseline, "supervised_gcn"), _PYG, supervised=True),
    "gcn-neg": Method("GCN-neg", partial(_baseline, "gcn_neg"), _PYG),
    "node2vec": Method("node2vec", partial(_baseline, "node2vec"), "gensim"),
    "dgi": Method("DGI", partial(_baseline, "dgi", scaled=True), _PYG),
    "gmi": Method("GMI", partial(_baseline, "gmi", scaled=True)),
    "agc": Method("AGC", partial(_baseline, "agc"), deterministic=True),
    **{
        kind: Method(kind.upper(), partial(_authors, kind), pretrains=(kind, {}))
        for kind in ("lc", "ml", "co")
    },
    **{
        f"{kind}-no-reg": Method(
            f"{kind.upper()}, no Contrast-Reg", partial(_authors, kind, reg_weight=0)
        )
        for kind in ("lc", "ml", "co")
    },
    "lc-random-seeds": Method("LC, random seeds", partial(_authors, "lc-random-seeds")),
    "lc-all-seeds": Method("LC, all nodes as seeds", partial(_authors, "lc-all-seeds")),
    "default": Method("Default", _default),
    "default-untrained": Method("Default, untrained", partial(_default, epochs=0)),
    "default-gcn": Method("With a GCN", partial(_default, model="ml")),
    "default-reg": Method("With Contrast-Reg", partial(_default, reg_weight=1)),
    "default-edges": Method("Balance 10", partial(_default, balance=10)),
    "default-columns": Method("Balance 0.3", partial(_default, balance=0.3)),
    "default-unweighted": Method("No weighting of counts", _unweighted),
    "default-no-hops": Method("No hops apart", partial(_default, hop_weight=0)),
    "default-no-position": Method("No position", partial(_default, position_weight=0)),
    "default-no-role": Method("No degrees", partial(_default, role_weight=0)),
    "default-no-bins": Method("No bins", partial(_default, bins=0)),
}
