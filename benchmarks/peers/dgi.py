"""PyG's DGI at its own width, on the sparse features that lie beside the edges."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

import crgnn
from benchmarks.pyg_dgi import PygDGI

edges, output, _, seed = sys.argv[1:]
torch.manual_seed(int(seed))
graph = crgnn.Graph(np.loadtxt(edges, np.int64).T, sp.load_npz(Path(edges).with_suffix(".npz")))
model = PygDGI(graph, sparse=True, shared=True, compiled=False)  # One run repays no compiling.
model.converge()
np.save(output, model.embed())
Path(output).with_suffix(".ids.txt").write_text("\n".join(map(str, graph.ids)))
