"""ProNE as nodevectors has it: a truncated SVD, and then a spectral filter."""

import sys
from pathlib import Path

import csrgraph
import numpy as np
from nodevectors import ProNE

edges, output, dim, seed = sys.argv[1:]
np.random.seed(int(seed))  # noqa: NPY002  Its SVD draws from the global generator.
graph = csrgraph.read_edgelist(edges, directed=False, sep="\t")
np.save(output, ProNE(int(dim)).fit_transform(graph).astype(np.float32))
Path(output).with_suffix(".ids.txt").write_text("\n".join(map(str, graph.nodes())))
