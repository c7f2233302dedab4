"""The nearest vectors: exactly, or for a large search on the CPU from faiss's index."""

import sys
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph.matrices import as_dense
from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.device_rows import columns_of, rows_of
from crgnn.tasks.linking.sparse_rows import as_scipy, blocks, values_at

MOST_EXACT = 50_000  # Items. Even among more, a search of up to this² pairs is exact.
_ROUNDING = 1e-5
_PROBES = 16
_LISTS_A_ROOT = 2  # Times the root of the number of items.
_SAMPLED_A_LIST, _ROUNDS = 40, 10  # Of the k-means that makes the lists.
_ROWS_A_BLOCK, _RESULTS_A_BLOCK = 1 << 16, 1 << 21


def unit_rows(z: Any, device: torch.device) -> Tensor:
    """On the CPU, rows that have length 1 already are not copied: that may take gigabytes."""
    given = torch.from_numpy(np.require(as_dense(z), np.float32, ["C", "W"]))
    x = given.to(device)
    lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True)
    lengths.masked_fill_(lengths == 0, 1)
    if ((lengths - 1).abs() < _ROUNDING).all():
        return x
    return x / lengths if x is given else x.div_(lengths)


class Nearest:
    """Among the `items`, which ascend and are some of the rows of z. Those rows have length 1."""

    def __init__(self, z: Tensor, items: np.ndarray) -> None:
        self._z, self._nodes = z, torch.from_numpy(items).to(z.device)
        self._all = len(items) == len(z)
        self._items = z if self._all else z[self._nodes]

    def search(
        self, nodes: Tensor, taken: SparseMatrix, k: int, in_all: int
    ) -> tuple[Tensor, Tensor]:
        """Each node's k nearest outside its row of `taken`, and their cosines, padded with −1.

        `in_all` is the number of nodes in the whole job, which decides whether an index pays.
        """
        queries, count = self._z[nodes], len(self._items)
        taken = taken if self._all else columns_of(taken, self._nodes)
        if count > MOST_EXACT and in_all * count > MOST_EXACT**2 and self._index is not None:
            places, cosines = self._roughly(queries, taken, k)
        else:
            places, cosines = self._exactly(queries, taken, k)
        return torch.where(places < 0, -1, self._nodes[places]), cosines

    @cached_property
    def _index(self) -> Any:
        # On macOS its own OpenMP crashes beside torch's.
        if self._z.device.type != "cpu" or sys.platform == "darwin":
            return None
        items = self._items.numpy()
        try:
            import faiss
        except ImportError:
            slow = f"comparing every pair of {len(items):,} vectors is slow"
            warnings.warn(f"{slow}: pip install 'crgnn[index]' adds an index", RuntimeWarning, 2)
            return None
        lists, width = int(_LISTS_A_ROOT * len(items) ** 0.5), items.shape[1]
        index: Any = faiss.index_factory(width, f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid, index.cp.niter = 1, _ROUNDS
        sample = np.random.default_rng(0).permutation(len(items))[: _SAMPLED_A_LIST * lists]
        index.train(items[sample])
        for at in blocks(len(items), _ROWS_A_BLOCK):
            index.add(items[at])
        index.nprobe = _PROBES
        return index

    def _exactly(self, queries: Tensor, taken: SparseMatrix, k: int) -> tuple[Tensor, Tensor]:
        return ops.dense_product_topk(queries, self._items, k, exclude=taken)

    def _roughly(self, queries: Tensor, taken: SparseMatrix, k: int) -> tuple[Tensor, Tensor]:
        """The index knows nothing of what is taken, so it is asked for that many more."""
        places = np.full((len(queries), k), -1)
        cosines = np.full((len(queries), k), -np.inf, np.float32)
        known = as_scipy(taken)
        spare = 1 << np.ceil(np.log2(np.diff(known.indptr).clip(min=16))).astype(int)
        for more in np.unique(spare).tolist():
            group = np.flatnonzero(spare == more)
            for at in blocks(len(group), max(1, _RESULTS_A_BLOCK // (k + more))):
                rows = group[at]
                scores, found = self._index.search(queries.numpy()[rows], k + more)
                found[values_at(known, rows[:, None], found) != 0] = -1
                first = (found < 0).argsort(axis=1, kind="stable")[:, :k]
                places[rows] = np.take_along_axis(found, first, axis=1)
                cosines[rows] = np.take_along_axis(scores, first, axis=1)
        if len(short := np.flatnonzero(places[:, -1] < 0)):  # The lists that it probed ran out.
            exact = self._exactly(queries[short], rows_of(taken, torch.from_numpy(short)), k)
            places[short], cosines[short] = (x.numpy() for x in exact)
        return torch.from_numpy(places), torch.from_numpy(cosines)
