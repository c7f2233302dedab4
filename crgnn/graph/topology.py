"""A graph's edges, and the tensors that are derived from them."""

import copy
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph.adjacency import edge_list, normalised
from crgnn.ops import SparseMatrix


class Topology:
    """Row v of `incoming` holds the edges into v: canonical CSR, with no loops or zeros.

    It stays on the host. Each tensor is made on `device` when it is first read, and then kept.
    """

    def __init__(self, incoming: sp.csr_array, directed: bool) -> None:
        self.incoming, self.directed, self.device = incoming, directed, torch.device("cpu")

    @property
    def num_nodes(self) -> int:
        return self.incoming.shape[0]

    @cached_property
    def weighted(self) -> bool:
        return bool((self.incoming.data != 1).any())

    @cached_property
    def undirected(self) -> sp.csr_array:
        return self.incoming.maximum(self.incoming.T) if self.directed else self.incoming

    def layer_matrix(self, mean: bool) -> SparseMatrix:
        """What a GCN's layer aggregates with."""
        return self.mean_adjacency if mean else self.adjacency

    def among(self, nodes: np.ndarray) -> "Topology":
        incoming = self.incoming[nodes][:, nodes]
        incoming.sort_indices()
        return Topology(incoming, self.directed)

    @torch.inference_mode(False)
    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved.device = device
        for name, cached in vars(moved).items():
            if isinstance(cached, Tensor | SparseMatrix):
                setattr(moved, name, cached.to(device))
        return moved

    # Tensors made in inference mode could not be used in a later training run.
    @cached_property
    @torch.inference_mode(False)
    def adjacency(self) -> SparseMatrix:
        return normalised(self.incoming, mean=False, directed=self.directed).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def mean_adjacency(self) -> SparseMatrix:
        return normalised(self.incoming, mean=True, directed=self.directed).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def symmetrised_adjacency(self) -> SparseMatrix:
        return normalised(self.undirected, mean=False, directed=False).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def edge_index(self) -> Tensor:
        return torch.from_numpy(edge_list(self.incoming)).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def edge_weight(self) -> Tensor:
        return torch.tensor(self.incoming.data, device=self.device)
