"""FastRP in SciPy, in the form that finds most neighbours: two hops from degree-scaled noise."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

edges, output, dim, seed = sys.argv[1:]
endpoints, ids = pd.factorize(pd.read_csv(edges, sep="\t", header=None).to_numpy().ravel())
pairs = endpoints[0::2], endpoints[1::2]
adjacency = sp.csr_array((np.ones(len(pairs[0]), np.float32), pairs), (len(ids), len(ids)))
adjacency += adjacency.T
x = np.random.default_rng(int(seed)).standard_normal((len(ids), int(dim)), np.float32)
x *= adjacency.sum(axis=1)[:, None] ** -0.5
z = np.zeros_like(x)
for _ in range(2):
    x = adjacency @ x
    x /= np.sqrt(np.einsum("ij,ij->i", x, x))[:, None]
    z += x
np.save(output, z)
Path(output).with_suffix(".ids.txt").write_text("\n".join(map(str, ids)))
