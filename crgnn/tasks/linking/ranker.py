"""Both stages of the ranker: how it is fitted, applied and saved."""

import copy
import inspect
import json
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from crgnn import ops
from crgnn.base_embedder import BaseEmbedder
from crgnn.graph import Graph
from crgnn.graph.array_checks import checked_ids
from crgnn.graph.graph import with_largest_weights
from crgnn.graph.matrices import form
from crgnn.io.model_file import check_tensors
from crgnn.io.stored_json import validated
from crgnn.runtime.devices import choose_device, running_on, without_autocast
from crgnn.runtime.generators import draw_seed
from crgnn.tasks.linking.candidates import Candidates, Part, is_large, list_length
from crgnn.tasks.linking.link_edges import Edges, RelationName, check_repeats
from crgnn.tasks.linking.link_lists import Links, as_links, check_links
from crgnn.tasks.linking.link_vectors import LinkVectors, NodeFeatures, kept_vectors
from crgnn.tasks.linking.new_targets import sampled_sources, with_fair_share
from crgnn.tasks.linking.released_vectors import released_vectors
from crgnn.tasks.linking.scorer import Scorer
from crgnn.tasks.linking.summaries import Summaries, SummaryRules
from crgnn.tasks.linking.training_examples import Round, training_examples
from crgnn.tasks.saved_tasks import load_task, save_task
from crgnn.tasks.task_nodes import task_inputs

_OF_THE_RUN = {"device", "checkpoint", "distributed", "verbose"}
_FEW_REPEATED = 0.1  # A share of the edges.


@dataclass
class _Options:
    """What a model's file holds of a ranker, beside its scorer."""

    relation: str | None
    vectors: bool | Literal["auto"]
    repeats: bool
    random_state: int
    new_share: float
    reads_this_model: bool
    summaries: dict[str, SummaryRules]
    embeds: bool


class BaseRanker:
    """`LinkRanker` without scikit-learn, whose import would delay the command by a second."""

    _is_released = False  # Whether 0.2.0 fitted it.

    def __init__(
        self,
        relation: RelationName = None,
        *,
        vectors: bool | Literal["auto"] = "auto",
        random_state: int | None = 0,
        repeats: bool = False,
        embedder: BaseEmbedder | None = None,
        new_share: float = 0.05,
        device: str | torch.device | None = None,
    ) -> None:
        self.relation = relation
        self.vectors = vectors
        self.random_state = random_state
        self.repeats = repeats
        self.embedder = embedder
        self.new_share = new_share
        self.device = device

    def fit(self, graph: Graph, y: None = None) -> Self:
        """Learns the scorer from a graph's own edges.

        Args:
            graph: the graph.
            y: ignored; scikit-learn passes it.

        Returns:
            This ranker, fitted.
        """
        graph = self.placed(graph if self.repeats else _without_stray_repeats(graph))
        edges, device = Edges.of(graph, self.relation, self.repeats), graph.device
        check_repeats(edges)
        if not 0 <= self.new_share <= 1:
            raise ValueError(f"new_share must be between 0 and 1, not {self.new_share}")
        self.seed_ = draw_seed(self.random_state)
        rng, features = np.random.default_rng(self.seed_), self._features(graph)
        self._is_released, self.inputs_ = False, _inputs(edges, features)
        # In a large graph of bare edges, the walks find what the vectors would.
        pays = features is not None or edges.has_history or not is_large(edges)
        self.embeds_ = pays if self.vectors == "auto" else bool(self.vectors)
        self._summaries = SummaryRules.of_both_ends(edges) if graph.edge_rows else {}

        trained_on = lru_cache(1)(lambda seen: self._copy(device).fit(seen))

        def vectors_of(own: Round) -> np.ndarray:
            # The paper's structural features are of one graph alone.
            if own.seen is own.graph or self._embedder.preset == "paper":
                return self._trained_vectors(own.graph.to(device))
            with _quietly():
                return trained_on(own.seen).vectors(own.graph).whole()

        def first_stage(own: Round, nodes: np.ndarray) -> Candidates:
            z = kept_vectors(vectors_of(own), device) if self.embeds_ else None
            rest = Edges.of(own.graph.to(device), self.relation, self.repeats).like(edges)
            return self._index(rest, features, z, nodes, False)

        with _training(device):
            described = features.described if features else None
            examples = training_examples(edges, first_stage, described, rng)
            self.scorer_ = Scorer.fit(*examples, rng).to("cpu")
        return self

    def suggest(
        self,
        graph: Graph,
        k: int = 10,
        *,
        nodes: Any = None,
        strangers: bool = False,
        z: Any = None,
    ) -> Links:
        """Finds the k best partners of each node, or all that are left if those are fewer.

        Args:
            graph: the one of `fit`, or another with the same kinds of data.
            k: the length of a node's list.
            nodes: the numbers of the nodes that get lists; by default all of the source's type.
            strangers: also leave out nodes that have an edge to the node, or one of another
                relation.
            z: the embedder's vectors of this graph, if you have them already.

        Returns:
            The lists. A score is the probability that this is the node's next partner, if one of
            its candidates is.
        """
        edges, features = self._read(graph)
        nodes = edges.sources if nodes is None else _checked_sources(nodes, edges)
        k = check_links(k, len(nodes), len(edges.targets))
        partners = np.empty((len(nodes), k), np.int64)
        scores = np.empty_like(partners, np.float32)
        index = self._final_index(edges, features, z, nodes, strangers)
        scorer = self.scorer_.to(edges.graph.device)
        with torch.no_grad(), running_on(edges.graph.device), ops.reuse_buffers():
            for at, lists in index.in_blocks(nodes, k):
                partners[at], scores[at] = scorer.best(lists, k)
        return as_links(nodes, partners, scores, graph, self.relation)

    def index(self, graph: Graph, z: Any = None) -> Candidates:
        """Computes all that the lists of a graph's nodes need, once. It is for crgnn's own use.

        Args:
            graph: as in `suggest`.
            z: as in `suggest`.

        Returns:
            The first stage, which gives `scorer_` the short lists of any nodes.
        """
        edges, features = self._read(graph)
        return self._final_index(edges, features, z, edges.sources, False)

    def placed(self, graph: Graph) -> Graph:
        """Moves a graph to the device that the ranker runs on. It is for crgnn's own use.

        Args:
            graph: the graph.

        Returns:
            The same graph on that device.
        """
        device = self.device or (self.embedder.device if self.embedder else "auto")
        return graph.to(choose_device(device, graph.device))

    def _final_index(
        self, edges: Edges, x: NodeFeatures | None, z: Any, nodes: np.ndarray, strangers: bool
    ) -> Candidates:
        z = self._vectors(edges.graph, z)
        if not (z is not None and x and x.described[edges.new_targets].any()):
            return self._index(edges, x, z, nodes, strangers)
        index = self._index(edges, x, z, np.union1d(nodes, sampled_sources(edges)), strangers)
        with torch.no_grad(), running_on(z.device):
            return with_fair_share(index, self.scorer_.to(z.device), edges, self.new_share)

    def _index(
        self, edges: Edges, x: NodeFeatures | None, z: Any, nodes: np.ndarray, strangers: bool
    ) -> Candidates:
        tables, more = dict[str, Tensor](), dict[str, Part]()
        taken = edges.operand(edges.taken(np.arange(edges.num_nodes), strangers))
        history = not self._is_released and edges.has_history
        brief = not (self._is_released or history or x or self.embeds_)
        with _training(taken.device):
            if x is not None:
                table = tables["features"] = x.with_neighbours(edges)
                if self._is_released:
                    table[:, 2] = released_vectors(table[:, 0], table[:, 2], edges, self.seed_)
            if z is not None:
                tables["embeddings"] = z[:, None]
            if tables:
                words = x.words if x else None
                more["vectors"] = LinkVectors.of(
                    tables, words, edges, nodes, taken, list_length(edges)
                )
            if self._summaries:
                more["summaries"] = Summaries.of(self._summaries, edges)
            return Candidates.of(edges, more, history, brief, taken)

    def _vectors(self, graph: Graph, z: Any) -> Tensor | None:
        """At length 1, or None if the scorer reads none."""
        if not self.embeds_:
            return None
        if z is not None:
            z = task_inputs(z, graph, scored=False)[0]
        elif self.embedder is not None and hasattr(self.embedder, "fitted_model_"):
            z = self.embedder.vectors(graph, fit=False).whole()
        else:
            z = self._trained_vectors(graph)
        return kept_vectors(z, graph.device)

    def _trained_vectors(self, graph: Graph) -> np.ndarray:
        with _training(graph.device), _quietly():
            return self._copy(graph.device).vectors(graph, fit=True).whole()

    def _copy(self, device: torch.device) -> BaseEmbedder:
        return unfitted_copy(self._embedder, device=device, checkpoint=None, verbose=False)

    @property
    def _embedder(self) -> BaseEmbedder:
        return BaseEmbedder(random_state=self._own_seed) if self.embedder is None else self.embedder

    @property
    def _own_seed(self) -> int:
        """The command gives its embedder the same."""
        is_number = isinstance(self.random_state, int | np.integer)
        return int(self.random_state or 0) if is_number else self.seed_ % 2**32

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

    def _check_is_fitted(self) -> None:
        if not hasattr(self, "scorer_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("the ranker is not fitted yet: call fit")

    def _read(self, graph: Graph) -> tuple[Edges, NodeFeatures | None]:
        self._check_is_fitted()
        graph = graph if "weights" in self.inputs_ else with_largest_weights(graph)
        graph = self.placed(graph)
        edges, features = Edges.of(graph, self.relation, self.repeats), self._features(graph)
        if (inputs := _inputs(edges, features)) != self.inputs_:
            raise ValueError(f"the scorer was fitted on {self.inputs_}; this graph has {inputs}")
        for rules in self._summaries.values():
            rules.check_fits(edges)
        return edges, features

    def save_with(self, embedder: BaseEmbedder) -> None:
        """Adds the scorer to an embedder, so that `embedder.save` writes it too.

        Args:
            embedder: a fitted embedder. If it has the arguments of the ranker's, the saved ranker
                will apply it, and train nothing.

        Raises:
            ValueError: if the ranker was given an embedder with other arguments.
        """
        self._check_is_fitted()
        name = self.relation if isinstance(self.relation, str) else ",".join(self.relation or ())
        parts = {"inputs": self.inputs_, "seed": torch.tensor(self.seed_)}
        if self._is_released:
            parts["relation"] = name
        else:
            same = _arguments(self._embedder) == _arguments(embedder)
            if self.embeds_ and self.embedder is not None and not same:
                raise ValueError("the ranker reads another embedder's vectors: save it with that")
            vectors: Any = "auto" if self.vectors == "auto" else bool(self.vectors)
            arguments = vectors, bool(self.repeats), self._own_seed, self.new_share
            options = _Options(name or None, *arguments, same, self._summaries, self.embeds_)
            parts["options"] = json.dumps(asdict(options))
        save_task(embedder, "links", self.scorer_.tensors | parts)

    @classmethod
    def saved_with(cls, embedder: BaseEmbedder) -> Self | None:
        """Gets back the ranker that `save_with` put into an embedder or its file.

        Args:
            embedder: a fitted or loaded embedder.

        Returns:
            The fitted ranker, or None if there is none.
        """
        return load_task(embedder, "links", "scorer of links", partial(cls._from_parts, embedder))

    @classmethod
    def _from_parts(cls, host: BaseEmbedder, parts: dict[str, Any]) -> Self:
        inputs, text = parts.pop("inputs"), parts.pop("options", None)
        relation = parts.pop("relation") if text is None else ""  # 0.2.0 had no other option.
        if not (isinstance(inputs, str) and isinstance(relation, str)):
            raise ValueError("its description is not text")
        forms = {name: form(*shape) for name, shape in Scorer.shapes(parts["unit"].numel()).items()}
        check_tensors(parts, forms | {"seed": form(dtype=torch.int64)})
        if parts["seed"] < 0 or not all(tensor.isfinite().all() for tensor in parts.values()):
            raise ValueError("it has values out of range")
        self = cls(relation or None, vectors="features" in inputs)
        self.inputs_, self.seed_, self.scorer_ = inputs, int(parts.pop("seed")), Scorer(parts)
        self._is_released, self._summaries, self.embeds_ = text is None, {}, False
        if text is not None:
            options = vars(validated(_Options, json.loads(text), "options"))
            self.embedder = host if options.pop("reads_this_model") else None
            self._summaries, self.embeds_ = options.pop("summaries"), options.pop("embeds")
            vars(self).update(options)
        return self


def unfitted_copy(embedder: BaseEmbedder, **changes: Any) -> BaseEmbedder:
    """As scikit-learn's `clone`, with some arguments changed."""
    own = copy.copy(embedder)
    vars(own).pop("fitted_model_", None)
    vars(own).update(changes)
    return copy.deepcopy(own)


@contextmanager
def _training(device: torch.device) -> Iterator[None]:
    """Whatever the caller has turned on or off."""
    with torch.inference_mode(False), torch.enable_grad(), without_autocast(device):
        yield


@contextmanager
def _quietly() -> Iterator[None]:
    """Without this thread's messages, which every copy of the embedder would repeat."""
    thread, names = threading.get_ident(), list(logging.root.manager.loggerDict)
    loggers = [logging.getLogger(name) for name in names if name.startswith("crgnn.")]

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.thread != thread

    with ExitStack() as filters:
        for logger in loggers:
            logger.addFilter(is_wanted)
            filters.callback(logger.removeFilter, is_wanted)
        yield


def _without_stray_repeats(graph: Graph) -> Graph:
    """Weights that only a few repeated rows gave would double the walks, and tell nothing."""
    if graph.unsummed is None or not graph.num_edges:
        return graph
    weights = graph.topology.incoming.data
    return (
        with_largest_weights(graph) if np.mean(weights > weights.min()) < _FEW_REPEATED else graph
    )


def _arguments(embedder: BaseEmbedder) -> dict[str, str]:
    """Those that decide what its vectors are like."""
    names = inspect.signature(type(embedder)).parameters.keys() - _OF_THE_RUN
    return {name: repr(getattr(embedder, name)) for name in names}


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
        "ratings": edges.disliked is not None,
        "features": features is not None,
        "counts of words": features is not None and features.words is not None,
    }
    return ", ".join(kind for kind, given in kinds.items() if given)
