"""One self-contained page on a graph's vectors."""

import copy
import logging
import os
import warnings
from collections.abc import Mapping
from html import escape
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from crgnn.embedder import Embedder
from crgnn.features.node_table import NodeTable
from crgnn.graph import DataByType, Graph, chosen_nodes
from crgnn.io.files import atomic_write, check_writable
from crgnn.io.node_names import find_names
from crgnn.objectives.encoder import WATCHED_NODES
from crgnn.tasks import figures
from crgnn.tasks.classification import Classification, check_classes
from crgnn.tasks.frames import in_node_order
from crgnn.tasks.labels import labelled_type, numbered_labels, of_type
from crgnn.tasks.layout import layout
from crgnn.tasks.quick_probe import probe, sampled_split
from crgnn.tasks.report_tables import Scores, classification_section, score_table

_log = logging.getLogger(__name__)
_MAPPED_NODES = 3000
_SLOW_NODES = 20_000


def write_report(
    path: str | os.PathLike[str],
    graph: Graph,
    embedder: Embedder | None,
    *,
    vectors: Any = None,
    title: str = "Node embeddings",
    clusters: np.ndarray | None = None,
    classification: Classification | None = None,
    tables: Mapping[str, Scores] | None = None,
    type: str | None = None,
    random_state: int | None = 0,
) -> None:
    """Writes an HTML page with a map of the nodes, the training curves and any scores.

    Given labels, a quick probe compares the vectors with the untrained encoder and raw features.

    Args:
        path: The file to write.
        graph: The graph that was embedded.
        embedder: The fitted embedder. It may be None if `vectors` are given, and the page then has
            no training curves and no untrained encoder.
        vectors: A row for each of the graph's nodes, whatever the `type`. By default the embedder
            computes them again.
        title: The page's heading.
        clusters: A number for each node, or each node of the `type`, to colour the map by.
        classification: A result of `classify`, whose baselines, classes and confusions are shown.
        tables: More scores in [0, 1], by heading, row and column.
        type: Restricts the scores and the map to the nodes of this type.
        random_state: The random seed of the samples and the map.

    Returns:
        Nothing. The file is written whole or not at all.
    """
    check_writable(Path(path))
    if vectors is None:
        if embedder is None:
            raise TypeError("a report needs a fitted embedder, or vectors=...")
        vectors = embedder.transform(graph)
    z, rng = np.asarray(in_node_order(vectors, graph)), np.random.default_rng(random_state)
    if z.ndim != 2 or not z.size or not np.isfinite([z.min(), z.max()]).all():
        raise ValueError("the vectors must be a matrix of finite numbers")
    sections = [
        f"<p>{len(z):,} vectors of width {z.shape[1]}{_origin(embedder)}.</p>",
        *(f"<h2>{escape(name)}</h2>{score_table(rows)}" for name, rows in (tables or {}).items()),
        "" if classification is None else classification_section(classification),
        _map(graph, type, z, clusters, rng),
        _comparison(graph, embedder, z, type or labelled_type(graph), rng),
        "" if embedder is None else _training(embedder),
        "<h2>What was read</h2><ul>",
        *(f"<li>{escape(line)}</li>" for line in graph.summary.splitlines()),
        "<li>the model made its features from the edges</li>" * _is_structural(embedder),
        "</ul>",
    ]
    template = Template(resources.files("crgnn.tasks").joinpath("report.html").read_text("utf-8"))
    page = template.substitute(title=escape(title), sections="\n".join(sections))
    with atomic_write(Path(path)) as file:
        file.write(page.encode(errors="replace"))


def _origin(embedder: Embedder | None) -> str:
    if embedder is None:
        return ""
    objective = escape(embedder.fitted_model_.made_with["arguments"]["model"].upper())
    regulariser = "with" if embedder.settings_.reg_weight else "without"
    return (
        f", from {objective} {regulariser} Contrast-Reg after {len(embedder.loss_curve_):,} epochs"
    )


def _is_structural(embedder: Embedder | None) -> bool:
    return embedder is not None and embedder.structural_


def _say(graph: Graph, step: str) -> None:
    if graph.num_nodes >= _SLOW_NODES:
        _log.info("report: %s", step)


def _comparison(
    graph: Graph,
    embedder: Embedder | None,
    z: np.ndarray,
    type_name: str | None,
    rng: np.random.Generator,
) -> str:
    if graph.labels is None:
        return ""
    heading, part = "<h2>What the vectors add</h2>", of_type(graph, type_name)
    try:
        labels = check_classes(part, part.num_nodes)
    except ValueError as error:
        return f"{heading}<p>No scores: {escape(str(error))}.</p>"
    train, test = sampled_split(labels, part.split, rng)
    nodes = chosen_nodes(graph, type_name)

    def scores(x: Any) -> dict[str, float]:
        return probe(x[nodes[train]], x[nodes[test]], labels, train, test)

    rows = {"crgnn's vectors": scores(z)}
    has_own = _has_features(graph, type_name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # About the baselines, or said before.
        if embedder is not None:
            _say(graph, "scoring the untrained encoder")
            untrained = copy.copy(embedder)
            untrained.encoder_ = embedder.fitted_model_.new_module(embedder.encoder)
            rows["Untrained encoder"] = scores(untrained.transform(graph))
        _say(graph, "scoring the features")
        if has_own and (embedder is None or graph.node_types.several):
            rows["Raw features"] = scores(graph.features)
        elif embedder is not None:
            name = "The neighbours' features" if graph.node_types.several else "Raw features"
            name = "Structural features alone" if embedder.structural_ else name
            rows[name] = scores(embedder.fitted_model_.encode(graph).features)
    return (
        f"{heading}<p>A quick probe, which is weaker than <code>classify</code>: ridge regression "
        f"on {len(train):,} labelled nodes, scored on the same {len(test):,} others in each row."
        f"</p>{score_table(rows)}"
    )


def _has_features(graph: Graph, type_name: str | None) -> bool:
    return bool((graph.node_data if type_name is None else graph.node_data.of(type_name)).matrices)


def _training(embedder: Embedder) -> str:
    if not embedder.loss_curve_:
        return "<h2>Training</h2><p>The encoder is untrained.</p>"
    curves = [figures.curve(embedder.loss_curve_, "Loss")]
    if embedder.norm_curve_:
        means, variances = zip(*embedder.norm_curve_, strict=True)
        curves += [
            figures.curve(means, "Mean of the norms"),
            figures.curve(variances, "Variance of the norms"),
        ]
    return (
        "<h2>Training</h2><p>Contrast-Reg should keep the norms small and alike. They are those of "
        f"the encoder's output, before any smoothing or scaling, on up to {WATCHED_NODES:,} nodes."
        f'</p><div class="curves">{"".join(curves)}</div>'
    )


def _map(
    graph: Graph,
    type_name: str | None,
    z: np.ndarray,
    clusters: np.ndarray | None,
    rng: np.random.Generator,
) -> str:
    _say(graph, "drawing the map")
    nodes, part = chosen_nodes(graph, type_name), of_type(graph, type_name)
    groups, legend = np.full(len(nodes), -1), []
    if found := numbered_labels(part if clusters is None else clusters, len(nodes)):
        groups = found.numbers
        legend = [str(name) if clusters is None else f"cluster {name}" for name in found.classes]
    types = part.types_or_sets
    if types and np.count_nonzero(types.counts) > 1 and not found:
        groups, legend = types.numbers, list(types.names)
    degrees = np.diff(graph.topology.undirected.indptr)[nodes]
    shuffled = rng.permutation(len(nodes))
    # The best-known nodes, and a few labelled ones, would be lost in a plain sample.
    hubs = np.argsort(-degrees, kind="stable")[: _MAPPED_NODES // 30]
    first = np.union1d(hubs, shuffled[groups[shuffled] >= 0][: _MAPPED_NODES // 3])
    shown = np.concatenate([first, shuffled[~np.isin(shuffled, first)]])[:_MAPPED_NODES]
    shown = shown[np.argsort(-degrees[shown], kind="stable")]
    ids, names = list(map(str, part.ids[shown])), _names(graph.node_data, nodes[shown])
    # Numbers say nothing to a reader.
    captions = names if any(names) or all(map(str.isdecimal, ids)) else ids
    if types and part.node_types.several:
        ids = [f"{kind} {node}" for kind, node in zip(types.of_nodes[shown], ids, strict=True)]
    ids = [f"{name} ({node})" if name else node for name, node in zip(names, ids, strict=True)]
    which = "every node" if len(shown) == len(nodes) else f"a sample of {len(shown):,} nodes"
    named = " Those with the most edges are named." * any(captions)
    return (
        f"<h2>Map</h2><p>This shows {which}. Close points have similar vectors, and long distances "
        f"mean little.{named} Point at a node for its {'name and ' * any(names)}id.</p>"
        + figures.node_map(layout(z[nodes[shown]], rng), ids, groups[shown], legend, captions)
    )


def _names(data: DataByType, nodes: np.ndarray) -> list[str]:
    """From a node table's column of names or titles. Empty where there is none."""
    names = np.full(len(nodes), "", object)
    for type_name, own in data.by_type.items():
        if not isinstance(own, NodeTable):
            continue
        table, members = own.cells, data.types.members(type_name)
        readable = (at for at in range(len(table.columns)) if not table.is_opaque(at))
        if (at := find_names(table.names, readable, type_name * data.types.several)) is not None:
            among = np.isin(nodes, members)
            names[among] = table.text(at).take(np.searchsorted(members, nodes[among])).to_pylist()
    return names.tolist()
