"""From the encoder's output to the vectors that the user gets."""

import warnings

import numpy as np
import torch
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.graph import Graph
from crgnn.training.objective import BoundEncoder
from crgnn.training.settings import Settings


def read_out(encoder: BoundEncoder, graph: Graph, settings: Settings) -> np.ndarray:
    z = encoder.embed().float()
    z = _smoothed(_unit(z) if settings.components else z, graph, settings.smoothing)
    if not z.isfinite().all():
        raise FloatingPointError(
            "the embeddings are not finite: lower the learning rate, or scale the features down"
        )
    if _collapsed(z):
        warnings.warn(
            "the embeddings have collapsed to one direction and tell the nodes apart by length "
            "at most: check that the features differ between nodes, or lower the learning rate",
            RuntimeWarning,
            stacklevel=3,
        )
    if settings.own_features:
        own = torch.tensor(np.asarray(graph.features)[:, : settings.own_features], device=z.device)
        own = _smoothed(own, graph, settings.own_smoothing, own.new_tensor(settings.own_trust))
        z = torch.cat([normalize(z), normalize(own).mul_(settings.own_weight)], dim=1)
    return (_unit(z) if settings.unit_output else z).cpu().numpy()


def _unit(z: torch.Tensor) -> torch.Tensor:
    return normalize(z) if z.shape[1] > 1 else z  # One column would keep only its sign.


def _smoothed(
    z: torch.Tensor, graph: Graph, weights: tuple[float, ...], trust: torch.Tensor | None = None
) -> torch.Tensor:
    """Σ weights[k] Â^k z trust^k, with one trust for each column."""
    total = weights[-1] * z
    for weight in reversed(weights[:-1]):
        total = ops.spmm(graph.adjacency, total if trust is None else total.mul_(trust))
        total.add_(z, alpha=weight)
    return total


def _collapsed(z: torch.Tensor) -> bool:
    """Whether all rows that are not zero point the same way, to within about a degree."""
    if len(z) < 2 or z.shape[1] < 2:
        return False
    norms = z.norm(dim=1)
    cosines = (z @ z[norms.argmax()] / (norms * norms.max()))[norms > 0]
    return bool((cosines > 0.9999).all())
