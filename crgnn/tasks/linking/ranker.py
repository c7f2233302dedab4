"""Both stages, as an estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.graph.checks import checked_ids
from crgnn.graph.matrices import form
from crgnn.io.descriptions import check_tensors
from crgnn.io.model_file import tensors_under
from crgnn.runtime.generators import draw_seed
from crgnn.tasks.linking.candidates import Candidates
from crgnn.tasks.linking.edges import Edges, RelationName
from crgnn.tasks.linking.lessons import lessons_of
from crgnn.tasks.linking.scorer import Scorer
from crgnn.tasks.linking.vectors import Features
from crgnn.tasks.partners import Links, as_links, check_links


class OtherInputs(ValueError):
    """The scorer was fitted on another kind of graph."""


class LinkRanker(BaseEstimator):
    """Suggests new edges. It hides some of a graph's own, and learns how to find them again.

    A node's candidates come from short walks and, if the nodes have features, from vectors. A
    small network ranks them. It uses the edges' weights, directions and times, and runs on the CPU.

    Args:
        relation: the kind of edge to suggest, in a graph that has several or has types: its name,
            the type that gets suggestions, `(source, target)` or `(source, name, target)`. By
            default it is the graph's first.
        vectors: use the nodes' features.
        random_state: one seed gives the same lists on one machine, build and number of threads.

    Attributes:
        scorer_: the network. It holds nothing of any node, so it also serves tomorrow's graph.
        inputs_: the kinds of data that it reads, in words.
        seed_: the seed of the vectors, which are made afresh for each graph.
    """

    def __init__(
        self, relation: RelationName = None, *, vectors: bool = True, random_state: int | None = 0
    ) -> None:
        self.relation = relation
        self.vectors = vectors
        self.random_state = random_state

    def fit(self, graph: Graph, y: None = None) -> Self:
        """Learns the scorer from a graph's own edges.

        Args:
            graph: the graph.
            y: ignored; scikit-learn passes it.

        Returns:
            This ranker, fitted.
        """
        edges, self.seed_ = Edges.of(graph, self.relation), draw_seed(self.random_state)
        rng, features = np.random.default_rng(self.seed_), self._features(graph)
        with _training():
            self.scorer_ = Scorer.fit(*lessons_of(edges, features, rng), rng)
        self.inputs_ = _inputs(edges, features)
        return self

    def suggest(
        self, graph: Graph, k: int = 10, *, nodes: Any = None, strangers: bool = False
    ) -> Links:
        """Finds the k best new partners of each node, or all that are left if those are fewer.

        Args:
            graph: the one of `fit`, or another with the same kinds of data.
            k: the length of a node's list.
            nodes: the numbers of the nodes that get lists; by default all of the source's type.
            strangers: also leave out nodes that have an edge to the node, or one of another
                relation.

        Returns:
            The lists. A score is the chance that this is the node's next partner, if one of its
            candidates is.
        """
        edges, features = self._read(graph)
        nodes = edges.sources if nodes is None else _checked_sources(nodes, edges)
        k = check_links(k, len(nodes), len(edges.targets))
        partners, scores = (
            np.empty((len(nodes), k), np.int64),
            np.empty((len(nodes), k), np.float32),
        )
        with _training():
            stage = Candidates(edges, features, np.random.default_rng(self.seed_))
        start = 0
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for lists in stage.of(nodes, k, strangers):
                shares, places = self.scorer_.shares(lists).topk(k)
                at = slice(start, start := start + len(shares))
                partners[at], scores[at] = (
                    lists.candidates.gather(1, places).numpy(),
                    shares.numpy(),
                )
        return as_links(nodes, partners, scores, graph, self.relation)

    def _features(self, graph: Graph) -> Features | None:
        return Features.of(graph, self.seed_) if self.vectors else None

    def check_fits(self, graph: Graph) -> None:
        """Checks that the fitted scorer can be applied to a graph.

        Args:
            graph: the graph.

        Raises:
            ValueError: if it has other kinds of data than the graph of `fit`.
        """
        self._read(graph)

    def _read(self, graph: Graph) -> tuple[Edges, Features | None]:
        check_is_fitted(self)
        edges, features = Edges.of(graph, self.relation), self._features(graph)
        if (inputs := _inputs(edges, features)) != self.inputs_:
            raise OtherInputs(f"the scorer was fitted on {self.inputs_}; this graph has {inputs}")
        return edges, features

    def save_with(self, embedder: Embedder) -> None:
        """Adds the scorer to an embedder, so that `embedder.save` writes it too.

        Args:
            embedder: a fitted embedder.
        """
        check_is_fitted(self)
        check_is_fitted(embedder)
        own = self.scorer_.tensors | {
            "inputs": _as_bytes(self.inputs_),
            "relation": _as_bytes(_as_text(self.relation)),
            "seed": torch.tensor(self.seed_),
        }
        embedder.fitted_model_.task_tensors.update({f"links.{n}": t for n, t in own.items()})

    @classmethod
    def saved_with(cls, embedder: Embedder) -> Self | None:
        """Gets back the ranker that `save_with` put into an embedder or its file.

        Args:
            embedder: a fitted or loaded embedder.

        Returns:
            The fitted ranker, or None if there is none.
        """
        check_is_fitted(embedder)
        if not (own := tensors_under("links", embedder.fitted_model_.task_tensors)):
            return None
        try:
            texts = {n: form(own[n].numel(), dtype=torch.uint8) for n in ("inputs", "relation")}
            check_tensors({name: own[name] for name in texts}, texts)
            inputs, relation = (own.pop(name).numpy().tobytes().decode() for name in texts)
            shapes = Scorer.shapes(own["unit"].numel())
            forms = {name: form(*shape) for name, shape in shapes.items()}
            check_tensors(own, forms | {"seed": form(dtype=torch.int64)})
            if own["seed"] < 0 or not all(tensor.isfinite().all() for tensor in own.values()):
                raise ValueError("it has values out of range")
        except (KeyError, ValueError) as error:
            cause = f"it lacks the tensor {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"the model's scorer of links is damaged: {cause}") from None
        self = cls(relation or None, vectors="features" in inputs)
        self.inputs_, self.seed_ = inputs, int(own.pop("seed"))
        self.scorer_ = Scorer(own)
        return self


@contextmanager
def _training() -> Iterator[None]:
    """Whatever the caller has turned on or off."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        yield


def _checked_sources(nodes: Any, edges: Edges) -> np.ndarray:
    nodes = checked_ids("nodes", nodes, edges.num_nodes).astype(np.int64).ravel()
    if len(others := np.setdiff1d(nodes, edges.sources)):
        raise ValueError(f"node {others[0]} is not of the type that gets suggestions")
    return nodes


def _inputs(edges: Edges, features: Features | None) -> str:
    """All that decides which signals there are."""
    kinds = {
        "edges between two sides": edges.two_sided,
        "undirected edges": edges.mutual,
        "directed edges": not (edges.two_sided or edges.mutual),
        "other relations": edges.others is not None,
        "weights": edges.weights is not None,
        "times": edges.times is not None,
        "features": features is not None,
        "counts of words": features is not None and features.words is not None,
    }
    return ", ".join(kind for kind, given in kinds.items() if given)


def _as_text(relation: RelationName) -> str:
    return relation if isinstance(relation, str) else ",".join(relation or ())


def _as_bytes(text: str) -> torch.Tensor:
    return torch.tensor(list(text.encode()), dtype=torch.uint8)
