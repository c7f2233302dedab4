"""Table 6: pretrain on the early nodes, and fine-tune on some of the later ones."""

import numpy as np

from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.paper.node_scores import Scores
from crgnn.tasks import fine_tune

_PRETRAINED_SHARE = 0.7
_STEPS = 100  # Of fine-tuning, unless ten epochs are more.


def fine_tuned(embedder: Embedder, name: str, graph: Graph, seed: int) -> Scores:
    early = np.arange(graph.num_nodes) < _PRETRAINED_SHARE * graph.num_nodes
    if name == "reddit":  # Its training nodes are the posts of the first 20 days.
        assert graph.split is not None
        early = np.isin(np.arange(graph.num_nodes), graph.split.train)
    # The paper gives no sizes for the three parts.
    train, validation, test = np.array_split(np.flatnonzero(~early), 3)
    embedder.fit(graph.subgraph(early))
    epochs = max(10, _STEPS // -(-len(train) // embedder.settings_.batch_size))
    result = fine_tune(embedder, graph, (train, validation, test), epochs=epochs, random_state=seed)
    return {"fine-tuned": [100 * result.test], "validation": [100 * result.validation]}
