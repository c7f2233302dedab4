"""How much memory a run will take beyond the graph that it is given, and so how it should run."""

from dataclasses import replace
from typing import Any

import scipy.sparse as sp
import torch

from crgnn import memory, scratch
from crgnn._options import option
from crgnn.features import structural
from crgnn.graph import Graph
from crgnn.nn import CO, ContrastModel
from crgnn.ops.blocks import ALL
from crgnn.training import locality
from crgnn.training.panels import panel_width
from crgnn.training.settings import Settings

# Matrices of nodes × width that are alive at the peak.
_TO_TRAIN, _TO_TRAIN_A_FURTHER_LAYER, _TO_READ_OUT = 7, 5, 5
_PANELS, _BATCHES = 4, 3  # Likewise.
_COPIES_OF_WEIGHTS = 5  # With the gradient, Adam's two averages, and the best so far.
_BYTES_AN_ENTRY = 48  # Of a sparse matrix, with its transpose and the sort that makes that.
_SAFE_SHARE = 0.8  # Of the free memory.
# Past this, a CPU's passes over the whole graph take far longer than mini-batches.
MOST_FOR_WHOLE_ON_CPU = 4e9
_SMALLEST_BATCH = 16


def whole_bytes(graph: Graph, settings: Settings, training: bool) -> int:
    nodes, dim, further = graph.num_nodes, settings.encoder_dim, settings.layers - 1
    matrices = (_TO_TRAIN + further * _TO_TRAIN_A_FURTHER_LAYER) * training
    values = nodes * max(matrices * dim, _TO_READ_OUT * settings.dim)
    x: Any = graph.features
    features = _BYTES_AN_ENTRY * x.nnz if sp.issparse(x) else 4 * nodes * _columns(graph)
    if settings.components:
        values += nodes * (_kept(graph, settings) + 2 * _read(graph, settings))
    if training and locality.suits(graph, dim):  # The renumbered graph has features of its own.
        features += 8 * x.nnz if sp.issparse(x) else 4 * nodes * _columns(graph)
    entries = graph._incoming.nnz + nodes
    return 4 * (values + _weights(graph, settings, training)) + features + _BYTES_AN_ENTRY * entries


def piecewise_bytes(graph: Graph, settings: Settings, model: ContrastModel | None) -> int:
    """Of inference by panels, and of mini-batches if there is a model to train."""
    nodes, entries = graph.num_nodes, graph._incoming.nnz
    values = _panel_values(graph, settings)
    if model is not None:
        values = max(values, _batch_values(graph, settings, model))
    needed = 4 * (values + _weights(graph, settings, model is not None)) + 8 * (entries + 4 * nodes)
    if graph.device.type == "cpu":  # Matrices too small for a file, and CO's list of edges.
        small = 4 * nodes * (settings.dim + _kept(graph, settings))
        needed += min(small, 3 * scratch.LARGEST_IN_MEMORY) + 16 * entries * isinstance(model, CO)
    return needed


def suits_whole(graph: Graph, settings: Settings, training: bool) -> bool:
    """Whether to hold every node's vectors at once."""
    needed, room = whole_bytes(graph, settings, training), _SAFE_SHARE * _free(graph)
    on_cpu = graph.device.type == "cpu"
    return needed <= max(memory.ALWAYS_FITS, min(room, MOST_FOR_WHOLE_ON_CPU) if on_cpu else room)


def with_batches_that_fit(graph: Graph, settings: Settings, model: ContrastModel) -> Settings:
    room = _SAFE_SHARE * _free(graph)
    while settings.batch_size > _SMALLEST_BATCH and piecewise_bytes(graph, settings, model) > room:
        if _batch_values(graph, settings, model) <= _panel_values(graph, settings):
            break  # The inference sets the peak.
        settings = replace(settings, batch_size=settings.batch_size // 2)
    return settings


def check_fits(graph: Graph, settings: Settings, model: ContrastModel | None) -> None:
    """Of training the model, or without one, of inference by panels."""
    training, advice = model is not None and settings.epochs > 0, ""
    if model is None or settings.batch_size:
        needed = piecewise_bytes(graph, settings, model if training else None)
    else:
        needed = whole_bytes(graph, settings, training)
    if training:
        other = "or" if settings.batch_size else "or train in mini-batches with"
        advice = f"lower {option('dim')} {other} {option('batch_size')}"
    job = f"{graph.num_nodes:,} nodes at width {settings.dim:,}"
    job += f" on {graph.device}" * (graph.device.type == "cuda")
    verb = "training" if training else "embedding"
    memory.require_memory(f"{verb} {job}", needed, advice, _free(graph))


def _free(graph: Graph) -> int:
    if graph.device.type != "cuda":
        return memory.available_bytes()
    cached = torch.cuda.memory_reserved(graph.device) - torch.cuda.memory_allocated(graph.device)
    return torch.cuda.mem_get_info(graph.device)[0] + cached


def _columns(graph: Graph) -> int:
    return graph.num_features or structural.WIDTH


def _kept(graph: Graph, settings: Settings) -> int:
    return min(max(settings.components, settings.own_features), _columns(graph))


def _read(graph: Graph, settings: Settings) -> int:
    return min(settings.components or _columns(graph), _columns(graph))


def _weights(graph: Graph, settings: Settings, training: bool) -> int:
    dim = settings.encoder_dim
    encoder = (_read(graph, settings) + settings.layers * dim) * dim
    basis = _columns(graph) * _kept(graph, settings)
    return (_COPIES_OF_WEIGHTS if training else 2) * (encoder + basis)


def _panel_values(graph: Graph, settings: Settings) -> int:
    return _PANELS * graph.num_nodes * min(panel_width(graph.num_nodes), settings.dim)


def _batch_values(graph: Graph, settings: Settings, model: ContrastModel) -> int:
    """As if every node had at least the mean degree, and no two shared a neighbour."""
    nodes, entries = graph.num_nodes, graph._incoming.nnz

    def reached(rows: int, fanout: int) -> int:
        usual = 2 * entries // nodes + 1
        return min(nodes, rows * (1 + (usual if fanout == ALL else min(fanout, usual))))

    seeds, values = settings.batch_size, 0
    rows = min(nodes, 3 * seeds) if isinstance(model, CO) else reached(seeds, model.partners)
    for fanout in settings.fanouts:
        values += _TO_TRAIN_A_FURTHER_LAYER * rows * settings.encoder_dim
        rows = reached(rows, fanout)
    x: Any = graph.features
    sparse = sp.issparse(x) and not settings.components
    width = _BYTES_AN_ENTRY // 4 * x.nnz // nodes if sparse else _read(graph, settings)
    return values + _BATCHES * rows * width
