"""PecanPy in its fastest mode, with short walks: its default has ten times as many pairs."""

import os
import sys
from pathlib import Path

import numpy as np
from pecanpy.pecanpy import FirstOrderUnweighted

edges, output, dim, seed = sys.argv[1:]
graph = FirstOrderUnweighted(workers=int(os.environ["OMP_NUM_THREADS"]), random_state=int(seed))
graph.read_edg(edges, weighted=False, directed=False)
np.save(output, graph.embed(int(dim), num_walks=10, walk_length=20, window_size=5))
Path(output).with_suffix(".ids.txt").write_text("\n".join(graph.nodes))
