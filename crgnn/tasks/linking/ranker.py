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
from crgnn.graph.array_checks import checked_ids
from crgnn.graph.graph import with_largest_weights
from crgnn.graph.matrices import form
from crgnn.io.model_file import check_tensors
from crgnn.runtime.generators import draw_seed
from crgnn.tasks.linking.candidates import Candidates, list_length
from crgnn.tasks.linking.link_edges import Edges, RelationName
from crgnn.tasks.linking.link_lists import Links, as_links, check_links
from crgnn.tasks.linking.link_vectors import LinkVectors, NodeFeatures
from crgnn.tasks.linking.scorer import Scorer
from crgnn.tasks.linking.training_examples import training_examples
from crgnn.tasks.saved_tasks import load_task, save_task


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
            self.scorer_ = Scorer.fit(*training_examples(edges, features, rng), rng)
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
            The lists. A score is the probability that this is the node's next partner, if one of
            its candidates is.
        """
        edges, features = self._read(graph)
        nodes = edges.sources if nodes is None else _checked_sources(nodes, edges)
        k = check_links(k, len(nodes), len(edges.targets))
        partners = np.empty((len(nodes), k), np.int64)
        scores = np.empty_like(partners, np.float32)
        index = self._index(edges, features, nodes, strangers)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for at, lists in index.in_blocks(nodes, k):
                partners[at], scores[at] = self.scorer_.best(lists, k)
        return as_links(nodes, partners, scores, graph, self.relation)

    def index(self, graph: Graph) -> Candidates:
        """Computes all that the lists of a graph's nodes need, once. It is for crgnn's own use.

        Args:
            graph: as in `suggest`.

        Returns:
            The first stage, which gives `scorer_` the short lists of any nodes.
        """
        edges, features = self._read(graph)
        return self._index(edges, features, edges.sources, False)

    def _index(
        self, edges: Edges, x: NodeFeatures | None, nodes: np.ndarray, strangers: bool
    ) -> Candidates:
        rng, count = np.random.default_rng(self.seed_), list_length(edges)
        with _training():
            vectors = LinkVectors.of(x, edges, rng, nodes, count, strangers) if x else None
            return Candidates.of(edges, vectors, strangers)

    def _features(self, graph: Graph) -> NodeFeatures | None:
        return NodeFeatures.of(graph, self.seed_) if self.vectors else None

    def check_fits(self, graph: Graph) -> None:
        """Checks that the fitted scorer can be applied to a graph.

        Args:
            graph: the graph.

        Raises:
            ValueError: if it has other kinds of data than the graph of `fit`.
        """
        self._read(graph)

    def _read(self, graph: Graph) -> tuple[Edges, NodeFeatures | None]:
        check_is_fitted(self)
        graph = graph if "weights" in self.inputs_ else with_largest_weights(graph)
        edges, features = Edges.of(graph, self.relation), self._features(graph)
        if (inputs := _inputs(edges, features)) != self.inputs_:
            raise ValueError(f"the scorer was fitted on {self.inputs_}; this graph has {inputs}")
        return edges, features

    def save_with(self, embedder: Embedder) -> None:
        """Adds the scorer to an embedder, so that `embedder.save` writes it too.

        Args:
            embedder: a fitted embedder.
        """
        check_is_fitted(self)
        name = self.relation if isinstance(self.relation, str) else ",".join(self.relation or ())
        parts = {"inputs": self.inputs_, "relation": name, "seed": torch.tensor(self.seed_)}
        save_task(embedder, "links", self.scorer_.tensors | parts)

    @classmethod
    def saved_with(cls, embedder: Embedder) -> Self | None:
        """Gets back the ranker that `save_with` put into an embedder or its file.

        Args:
            embedder: a fitted or loaded embedder.

        Returns:
            The fitted ranker, or None if there is none.
        """
        return load_task(embedder, "links", "scorer of links", cls._from_parts)

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        inputs, relation = parts.pop("inputs"), parts.pop("relation")
        if not (isinstance(inputs, str) and isinstance(relation, str)):
            raise ValueError("its description is not text")
        forms = {name: form(*shape) for name, shape in Scorer.shapes(parts["unit"].numel()).items()}
        check_tensors(parts, forms | {"seed": form(dtype=torch.int64)})
        if parts["seed"] < 0 or not all(tensor.isfinite().all() for tensor in parts.values()):
            raise ValueError("it has values out of range")
        self = cls(relation or None, vectors="features" in inputs)
        self.inputs_, self.seed_, self.scorer_ = inputs, int(parts.pop("seed")), Scorer(parts)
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


def _inputs(edges: Edges, features: NodeFeatures | None) -> str:
    """All that decides which pair features there are. Saved models hold these words."""
    kinds = {
        "edges between two sides": edges.bipartite,
        "undirected edges": edges.undirected,
        "directed edges": not (edges.bipartite or edges.undirected),
        "other relations": edges.others is not None,
        "weights": edges.weights is not None,
        "times": edges.times is not None,
        "features": features is not None,
        "counts of words": features is not None and features.words is not None,
    }
    return ", ".join(kind for kind, given in kinds.items() if given)
