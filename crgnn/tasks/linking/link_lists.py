"""Lists of suggested links, and the plain way to make them: by the cosine of the vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from crgnn.graph import Graph
from crgnn.runtime.devices import choose_device
from crgnn.runtime.memory import require_memory
from crgnn.tasks.linking.device_rows import on_host
from crgnn.tasks.linking.link_edges import Edges, RelationName
from crgnn.tasks.linking.nearest import Nearest, unit_rows
from crgnn.tasks.linking.sparse_rows import blocks
from crgnn.tasks.task_nodes import task_inputs

_NODES_A_BLOCK = 1 << 15


@dataclass(eq=False)
class Links:
    """Suggested links: a row for each, ordered by node and then by rank.

    Attributes:
        nodes: the number of the node that gets the suggestion. `Graph.ids` turns it into an id.
        partners: the number of the suggested node.
        ranks: the suggestion's place in its node's list, from 1.
        scores: cosines, or a `LinkRanker`'s probabilities.
    """

    nodes: np.ndarray
    partners: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray
    graph: Graph | None = None
    relation: RelationName = None

    def to_columns(self) -> dict[str, np.ndarray]:
        """The `id`, `partner`, `rank` and `score`, and with types `type` and `partner_type`."""
        graph, pairs = self.graph, np.stack([self.nodes, self.partners])
        ids, partners = graph.ids[pairs] if graph else pairs
        columns = {"id": ids, "partner": partners, "rank": self.ranks, "score": self.scores}
        if graph and graph.node_types.several:
            columns["type"], columns["partner_type"] = graph.node_types.of_nodes[pairs]
        return columns

    def to_frame(self) -> Any:
        """Those columns as a data frame."""
        import pandas as pd

        return pd.DataFrame(self.to_columns())


def links(
    z: Any,
    graph: Graph,
    *,
    k: int = 10,
    relation: RelationName = None,
    device: str | torch.device = "auto",
) -> Links:
    """Finds each node's k most similar nodes that share no edge with it, in either direction.

    The search is exact, except on the CPU above 50,000 nodes if faiss is installed.

    Args:
        z: a vector for each node, as an array or as a data frame indexed by id.
        graph: the graph whose edges to leave out.
        k: the length of a node's list. A node with fewer such nodes gets those that there are.
        relation: in a graph that was given types, the relation whose types the nodes and their
            partners have, as in `LinkRanker`.
        device: as in `Embedder`.

    Returns:
        The lists, with cosines as their scores.
    """
    z = task_inputs(z, graph, scored=False)[0]
    edges = Edges.of(graph.to(choose_device(device, graph.device)), relation)
    nodes, targets = edges.sources, edges.targets
    if relation is None and not graph.node_types.several:
        nodes = targets = np.arange(graph.num_nodes)
    k = check_links(k, len(nodes), len(targets))
    lists = closest(z, edges, nodes, targets, k, strangers=True)
    return as_links(nodes, *lists, graph, relation)


def closest(
    z: Any, edges: Edges, nodes: np.ndarray, targets: np.ndarray, k: int, strangers: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The partners and their cosines, nodes × k, padded with −1."""
    nearest = Nearest(unit_rows(z, edges.graph.device), targets)
    partners, scores = np.empty((len(nodes), k), np.int64), np.empty((len(nodes), k), np.float32)
    for at in blocks(len(nodes), _NODES_A_BLOCK):
        taken = edges.operand(edges.taken(nodes[at], strangers))
        found = nearest.search(edges.tensor(nodes[at]), taken, k, len(nodes))
        partners[at], scores[at] = map(on_host, found)
    return partners, scores.clip(-1, 1)


def as_links(nodes: np.ndarray, partners: np.ndarray, scores: np.ndarray, *source: Any) -> Links:
    """From tables with a row for each node, padded with −1. `source` is the graph and relation."""
    rows, places = np.nonzero(partners >= 0)
    return Links(nodes[rows], partners[rows, places], places + 1, scores[rows, places], *source)


def check_links(k: int, nodes: int, targets: int) -> int:
    """The length that the lists can have."""
    if not isinstance(k, int | np.integer) or k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    require_memory("listing partners", 72 * nodes * min(k, targets), "ask for a smaller k")
    return min(int(k), targets)
