"""How much memory a run will take, beyond the graph that it is given."""

from typing import Any

import scipy.sparse as sp
import torch

from crgnn._options import option
from crgnn.features import structural
from crgnn.graph import Graph
from crgnn.memory import require_memory
from crgnn.training.settings import Settings

# Matrices of nodes × width that are alive at the peak.
_TO_TRAIN, _TO_TRAIN_A_FURTHER_LAYER, _TO_READ_OUT = 7, 5, 5
_COPIES_OF_WEIGHTS = 5  # With the gradient, Adam's two averages, and the best so far.
_BYTES_AN_ENTRY = 48  # Of a sparse matrix, with its transpose and the sort that makes that.


def needed_bytes(graph: Graph, settings: Settings, training: bool) -> int:
    nodes, dim, further = graph.num_nodes, settings.encoder_dim, settings.layers - 1
    matrices = (_TO_TRAIN + further * _TO_TRAIN_A_FURTHER_LAYER) * training
    values = nodes * max(matrices * dim, _TO_READ_OUT * settings.dim)
    columns = graph.num_features or structural.WIDTH
    x: Any = graph.features
    features = _BYTES_AN_ENTRY * x.nnz if sp.issparse(x) else 4 * nodes * columns
    copies = _COPIES_OF_WEIGHTS if training else 2
    if settings.components:
        kept = min(max(settings.components, settings.own_features), columns)
        values += (nodes + copies * columns) * kept
        columns = min(settings.components, columns)
        values += 2 * nodes * columns
    values += copies * (columns + (further + 1) * dim) * dim
    return 4 * values + features + _BYTES_AN_ENTRY * (graph._incoming.nnz + nodes)


def check_fits(graph: Graph, settings: Settings, training: bool) -> None:
    verb = "training" if training else "embedding"
    job = f"{verb} {graph.num_nodes:,} nodes at width {settings.dim:,}"
    advice, free = f"lower {option('dim')}" * training, None
    if graph.device.type == "cuda":
        cached = torch.cuda.memory_reserved(graph.device) - torch.cuda.memory_allocated(
            graph.device
        )
        free, job = torch.cuda.mem_get_info(graph.device)[0] + cached, f"{job} on {graph.device}"
    require_memory(job, needed_bytes(graph, settings, training), advice, free)
