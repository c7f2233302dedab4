"""One self-contained page on a fitted model and a graph."""

import copy
import os
import warnings
from collections.abc import Mapping
from html import escape
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from crgnn.embedder import Embedder
from crgnn.graph import DataByType, Graph, chosen_nodes
from crgnn.io.files import atomic_write, check_writable
from crgnn.objectives.encoder import WATCHED_NODES
from crgnn.tables.ids import as_text
from crgnn.tasks import figures
from crgnn.tasks.classification import check_classes, classify
from crgnn.tasks.labels import labelled_type, numbered_labels, of_type

_MAPPED_NODES = 3000

Scores = Mapping[str, Mapping[str, float]]


def write_report(
    path: str | os.PathLike[str],
    graph: Graph,
    embedder: Embedder,
    *,
    title: str = "Node embeddings",
    clusters: np.ndarray | None = None,
    tables: Mapping[str, Scores] | None = None,
    type: str | None = None,
    random_state: int | None = 0,
) -> None:
    """Writes the training curves, a map of the nodes and, given labels, `classify`'s scores beside
    those of the raw features and of the untrained encoder.

    `clusters` colour the map in place of the labels. `tables` adds scores in [0, 1], by heading,
    row and column. With a `type`, the scores and the map are of its nodes, as `clusters` must be.
    """
    check_writable(Path(path))
    nodes, z = chosen_nodes(graph, type), embedder.transform(graph)
    objective = embedder.fitted_model_.made_with["arguments"]["model"].upper()
    regulariser = "with" if embedder.settings_.reg_weight else "without"
    sections = [
        f"<p>{len(z):,} vectors of width {z.shape[1]}, from {escape(objective)} {regulariser} "
        f"Contrast-Reg after {len(embedder.loss_curve_):,} epochs.</p>",
        *(f"<h2>{escape(name)}</h2>{_table(rows)}" for name, rows in (tables or {}).items()),
        _comparison(graph, embedder, z, type or labelled_type(graph), random_state),
        _training(embedder),
        _map(of_type(graph, type), z[nodes] if type else z, clusters, random_state),
        "<h2>What was read</h2><ul>",
        *(f"<li>{escape(line)}</li>" for line in graph.summary.splitlines()),
        "<li>the model made its features from the edges</li>" * embedder.structural_,
        "</ul>",
    ]
    template = Template(resources.files("crgnn.tasks").joinpath("report.html").read_text("utf-8"))
    page = template.substitute(title=escape(title), sections="\n".join(sections))
    with atomic_write(Path(path)) as file:
        file.write(page.encode(errors="replace"))


def _table(rows: Scores) -> str:
    columns = list(next(iter(rows.values())))
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    body = "".join(
        f"<tr><th>{escape(name)}</th>{''.join(f'<td>{row[c]:.1%}</td>' for c in columns)}</tr>"
        for name, row in rows.items()
    )
    return f"<table><thead><tr><th></th>{head}</tr></thead><tbody>{body}</tbody></table>"


def _comparison(
    graph: Graph, embedder: Embedder, z: np.ndarray, type_name: str | None, random_state: int | None
) -> str:
    if graph.labels is None:
        return ""
    try:
        check_classes(part := of_type(graph, type_name), part.num_nodes)
    except ValueError as error:
        return f"<h2>Classification</h2><p>No scores: {escape(str(error))}.</p>"
    model, untrained = embedder.fitted_model_, copy.copy(embedder)
    untrained.encoder_ = model.new_module(embedder.encoder)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # About the baselines, or said before.
        raw = "Structural features alone" if embedder.structural_ else "Raw features"
        has_own = graph.distinct_types and _has_features(graph, type_name)
        if graph.distinct_types and not has_own and not embedder.structural_:
            raw = "The neighbours' features"
        contenders = {
            "crgnn": z,
            "Untrained encoder": untrained.transform(graph),
            raw: graph.features if has_own else model.encode(graph).features,
        }
        results = {
            n: classify(x, graph, type=type_name, random_state=random_state)
            for n, x in contenders.items()
        }
    rows = {n: {"Accuracy": r.accuracy, "Macro-F1": r.macro_f1} for n, r in results.items()}
    return (
        f"<h2>Classification</h2><p>Logistic regression, scored on the same "
        f"{results['crgnn'].held_out:,} held-out nodes in each row.</p>{_table(rows)}"
    )


def _has_features(graph: Graph, type_name: str | None) -> bool:
    data = graph.node_data
    if isinstance(data, DataByType) and type_name is not None:
        data = data.by_type[data.types.find(type_name)]
    return bool(data.matrices)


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


def _map(graph: Graph, z: np.ndarray, clusters: np.ndarray | None, random_state: int | None) -> str:
    groups, names = np.full(len(z), -1), []
    if found := numbered_labels(graph if clusters is None else clusters, len(z)):
        groups = found.numbers
        names = [str(name) if clusters is None else f"cluster {name}" for name in found.classes]
    ids, types = graph.ids, graph.node_types
    if types and np.count_nonzero(types.counts) > 1 and not found:
        groups, names = types.numbers, list(types.names)
    shown = np.random.default_rng(random_state).permutation(len(z))
    # A few labelled nodes would be lost in a plain sample.
    labelled = shown[groups[shown] >= 0][: _MAPPED_NODES // 3]
    shown = np.concatenate([labelled, shown[~np.isin(shown, labelled)]])[:_MAPPED_NODES]
    ids = ids[shown]
    if types and not types.implied:
        ids = types.take(shown).qualified(as_text(ids), " ").to_numpy(zero_copy_only=False)
    which = "every node" if len(shown) == len(z) else f"a sample of {len(shown):,} nodes"
    return (
        f"<h2>Map</h2><p>t-SNE of {which}: close points have similar vectors, and long distances "
        "mean little. Point at one for its id.</p>"
        + figures.node_map(z[shown], ids, groups[shown], names)
    )
