"""ensmallen's node2vec, with PecanPy's short walks and one pass over them."""

import sys
from pathlib import Path

import numpy as np
from ensmallen import Graph, models

edges, output, dim, seed = sys.argv[1:]
graph = Graph.from_csv(
    directed=False,
    edge_path=edges,
    edge_list_separator="\t",
    edge_list_header=False,
    sources_column_number=0,
    destinations_column_number=1,
)
walks = {"iterations": 10, "walk_length": 20, "window_size": 5, "epochs": 1}
model = models.SkipGram(embedding_size=int(dim), random_state=int(seed), verbose=False, **walks)
np.save(output, model.fit_transform(graph)[0])
Path(output).with_suffix(".ids.txt").write_text("\n".join(graph.get_node_names()))
