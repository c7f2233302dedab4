"""pycleora's default: 40 rounds of averaging and whitening."""

import sys
from pathlib import Path

import numpy as np
from pycleora import SparseMatrix, embed

edges, output, dim, seed = sys.argv[1:]
lines = Path(edges).read_text().replace("\t", " ").splitlines()
graph = SparseMatrix.from_iterator(iter(lines), "complex::reflexive::node")
np.save(output, embed(graph, int(dim), seed=int(seed)))
Path(output).with_suffix(".ids.txt").write_text("\n".join(graph.entity_ids))
