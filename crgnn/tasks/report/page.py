"""One self-contained page on a graph's vectors."""

import os
from collections.abc import Mapping
from html import escape
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.graph.matrices import as_dense
from crgnn.inference.origins import origins_of
from crgnn.io.files import atomic_write, check_outputs, claimed
from crgnn.objectives.encoder import WATCHED_NODES
from crgnn.runtime.progress import lasting
from crgnn.tasks.clustering.descriptions import describe, names_of
from crgnn.tasks.prediction.node_classes import Classification
from crgnn.tasks.prediction.node_values import Regression
from crgnn.tasks.report.comparison import comparison_section
from crgnn.tasks.report.html_tables import (
    Scores,
    classification_section,
    cluster_section,
    regression_section,
    score_table,
)
from crgnn.tasks.report.map_layout import layout
from crgnn.tasks.report.svg_figures import curve, node_map
from crgnn.tasks.task_nodes import TaskNodes, task_inputs, without_labels
from crgnn.wording import counted

_MAPPED_NODES = 3000


def write_report(
    path: str | os.PathLike[str],
    graph: Graph,
    embedder: Embedder | None,
    *,
    vectors: Any = None,
    title: str = "Node embeddings",
    clusters: np.ndarray | None = None,
    classification: Classification | None = None,
    regression: Regression | None = None,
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
            no training curves and no untrained encoder. Without either, as for a forecast, it has
            only the scores.
        vectors: A row for each of the graph's nodes, whatever the `type`. By default the embedder
            computes them again.
        title: The page's heading.
        clusters: A number for each node, or each node of the `type`. It colours the map, and
            each cluster is described.
        classification: A result of `classify`, whose baselines, classes and confusions are shown.
        regression: A result of `regress`, whose scores and baselines are shown.
        tables: More scores in [0, 1], by heading, row and column.
        type: Restricts the scores and the map to the nodes of this type.
        random_state: The random seed of the samples and the map.

    Returns:
        Nothing. The file is written whole or not at all.
    """
    check_outputs([Path(path)], graph.inputs)
    if vectors is None and embedder is not None:
        vectors = embedder.transform(graph)
    if vectors is None and classification is None and regression is None:
        raise TypeError("a report needs a task's result, a fitted embedder, or vectors=...")
    if regression is not None:  # Its labels are no classes to colour by, or to probe for.
        graph = without_labels(graph)
    rng = np.random.default_rng(random_state)
    with lasting("writing the report"):
        sections = [
            *(f"<h2>{escape(n)}</h2>{score_table(rows)}" for n, rows in (tables or {}).items()),
            "" if classification is None else classification_section(classification),
            "" if regression is None else regression_section(regression),
        ]
        if vectors is not None:
            z, nodes = task_inputs(vectors, graph, type, False)
            sections = [
                f"<p>{z.shape[0]:,} vectors of width {z.shape[1]}{_origin(embedder)}.</p>",
                *sections,
                _map(graph, nodes, z, clusters, rng),
                "" if clusters is None else _clusters(nodes, z, clusters),
                comparison_section(graph, type, embedder, z, origins_of(vectors), rng),
                "" if embedder is None else _training(embedder),
            ]
        sections.append("<h2>What was read</h2><ul>")
        sections += (f"<li>{escape(line)}</li>" for line in graph.summary.splitlines())
    if embedder is not None and embedder.structural_:
        sections.append("<li>the model made its features from the edges</li>")
    template = Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.substitute(title=escape(title), sections="\n".join([*sections, "</ul>"]))
    with claimed(Path(path)), atomic_write(Path(path)) as file:
        file.write(page.encode(errors="replace"))


def _origin(embedder: Embedder | None) -> str:
    if embedder is None:
        return ""
    rule = escape(embedder.fitted_model_.arguments["model"].upper().replace("AUTO", "ML"))
    objective = "the default model" if embedder.settings_.hidden_edges else rule
    regulariser = "with" if embedder.settings_.reg_weight else "without"
    epochs = counted(len(embedder.loss_curve_), "epoch")
    return f", from {objective} {regulariser} Contrast-Reg after {epochs}"


def _training(embedder: Embedder) -> str:
    if not embedder.loss_curve_:
        return "<h2>Training</h2><p>The encoder is untrained.</p>"
    curves = [curve(embedder.loss_curve_, "Loss")]
    if embedder.norm_curve_:
        means, variances = zip(*embedder.norm_curve_, strict=True)
        curves += [curve(means, "Mean of the norms"), curve(variances, "Variance of the norms")]
    return (
        "<h2>Training</h2><p>Contrast-Reg should keep the norms small and alike. They are those of "
        f"the encoder's output, before any smoothing or scaling, on up to {WATCHED_NODES:,} nodes."
        f'</p><div class="curves">{"".join(curves)}</div>'
    )


def _clusters(nodes: TaskNodes, z: np.ndarray, clusters: Any) -> str:
    if (found := TaskNodes(None, None, nodes.numbers, clusters).labels) is None:
        return ""
    none = len(found.classes)  # The nodes without a cluster still count as "elsewhere".
    numbers = np.where(found.numbers < 0, none, found.numbers)
    described = describe(as_dense(nodes.rows(z)), nodes, numbers)
    return cluster_section([own for own in described if own.cluster < none], found.classes)


def _map(graph: Graph, task: TaskNodes, z: np.ndarray, clusters: Any, rng: Any) -> str:
    nodes, types = task.numbers, graph.types_or_sets
    groups, legend = np.full(len(nodes), -1), []
    if found := (task if clusters is None else TaskNodes(None, None, nodes, clusters)).labels:
        groups = found.numbers
        legend = [str(name) if clusters is None else f"cluster {name}" for name in found.classes]
    elif types and np.ptp(types.numbers[nodes]):
        groups, legend = types.numbers[nodes], list(types.names)
    degrees = np.diff(graph.topology.undirected.indptr)[nodes]
    shuffled = rng.permutation(len(nodes))
    # The best-known nodes, and a few labelled ones, would be lost in a plain sample.
    hubs = np.argsort(-degrees, kind="stable")[: _MAPPED_NODES // 30]
    first = np.union1d(hubs, shuffled[groups[shuffled] >= 0][: _MAPPED_NODES // 3])
    shown = np.concatenate([first, shuffled[~np.isin(shuffled, first)]])[:_MAPPED_NODES]
    shown = shown[np.argsort(-degrees[shown], kind="stable")]
    ids, names = list(map(str, graph.ids[nodes[shown]])), names_of(graph, nodes[shown])
    # Numbers say nothing to a reader.
    captions = names if any(names) or all(map(str.isdecimal, ids)) else ids
    if graph.node_types.several:
        kinds = graph.node_types.of_nodes[nodes[shown]]
        ids = [f"{kind} {node}" for kind, node in zip(kinds, ids, strict=True)]
    ids = [f"{name} ({node})" if name else node for name, node in zip(names, ids, strict=True)]
    which = "every node" if len(shown) == len(nodes) else f"a sample of {len(shown):,} nodes"
    named = " Those with the most edges are named." * any(captions)
    return (
        f"<h2>Map</h2><p>This shows {which}. Close points have similar vectors, and long distances "
        f"mean little.{named} Point at a node for its {'name and ' * any(names)}id.</p>"
        + node_map(layout(as_dense(z[nodes[shown]]), rng), ids, groups[shown], legend, captions)
    )
