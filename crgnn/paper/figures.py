"""Draws Figures 2, 3, 5, 6 and 7, on Cora."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from crgnn.io.descriptions import Description
from crgnn.io.files import atomic_write
from crgnn.paper.curves import VARIANTS, trace, views_before_and_after
from crgnn.paper.graphs import paper_graph
from crgnn.paper.store import Store
from crgnn.paper.summary import markdown

_SERIES = {
    "norm_mean": "Mean of the norms",
    "norm_variance": "Variance of the norms",
    "ratio": "μ+ / μ−",
    "alike": "μ+ (dashed: μ−)",
    "loss": "Training loss",
    "accuracy": "Test accuracy, %",
}
_COMPARED = {
    "figure2-5": ("plain", "reg"),
    "figure6": ("decay-weak", "decay-strong", "reg"),
    "figure7": ("cosine-cold", "cosine-warm", "reg"),
}
_LAST = ("norm_mean", "norm_variance", "ratio", "accuracy")


def draw_figures(store: Store) -> dict[str, Any]:
    graph = paper_graph("cora")
    traces = {
        name: store.get_or_make(
            partial(trace, graph, variant), _check_trace, "cora", name, "curves"
        )
        for name, variant in VARIANTS.items()
    }
    figures = {file: _curves({n: traces[n] for n in names}) for file, names in _COMPARED.items()}
    figures["figure3"] = _views(
        store.get_or_make(partial(views_before_and_after, graph), _check_views, "cora", "views")
    )
    files = [str(_save(figure, store.folder / f"{name}.png")) for name, figure in figures.items()]
    last = {name: {series: t[series][-1] for series in _LAST} for name, t in traces.items()}
    rows = [
        [VARIANTS[n].label, *(f"{v:.3g}" for v in values.values())] for n, values in last.items()
    ]
    text = markdown(["LC on Cora, seed 0", *(_SERIES[series] for series in _LAST)], rows)
    return {
        "title": "Figures 2, 3, 5, 6 and 7, and their last epoch",
        "files": files,
        "last_epoch": last,
        "text": f"{text}\n\nWritten: {', '.join(files)}",
    }


def _check_trace(trace: Description) -> None:
    points = len(trace.field("epoch", list[int]))
    for series in (*_SERIES, "unlike"):
        values = trace.field(series, list[float])
        if not values or (series != "loss" and len(values) != points):
            raise ValueError(f"{series!r} has {len(values)} values for {points} epochs")


def _check_views(views: Description) -> None:
    labels = views.field("labels", list[int])
    if min(labels, default=-1) < 0:
        raise ValueError("'labels' is not one or more classes")
    for when in ("before", "after"):
        points = views.field(when, list[list[float]])
        if [len(point) for point in points] != [2] * (2 * len(labels)):
            raise ValueError(f"{when!r} is not two points for each of {len(labels)} labels")


def _curves(traces: dict[str, dict[str, list[float]]]) -> Figure:
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, (series, title) in zip(figure.subplots(2, 3).flat, _SERIES.items(), strict=True):
        for index, (name, t) in enumerate(traces.items()):
            colour = "black" if name == "reg" else f"C{index}"
            epochs = np.arange(1, len(t["loss"]) + 1) if series == "loss" else t["epoch"]
            axes.plot(epochs, t[series], color=colour, label=VARIANTS[name].label, linewidth=1.2)
            if series == "alike":
                axes.plot(epochs, t["unlike"], "--", color=colour, linewidth=1.2)
        axes.set(title=title, xlabel="epoch")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def _views(views: dict[str, Any]) -> Figure:
    figure, labels = Figure(figsize=(10, 4.6), layout="constrained"), views["labels"]
    for axes, when in zip(figure.subplots(1, 2), ("before", "after"), strict=True):
        real, corrupted = np.split(np.array(views[when]), 2)
        axes.scatter(*corrupted.T, s=8, color="#bbbbbb", marker="x", linewidths=0.7)
        axes.scatter(*real.T, s=8, color=[f"C{label}" for label in labels])
        axes.set(title=f"{when.title()} training on Contrast-Reg alone", xticks=[], yticks=[])
    figure.supxlabel("t-SNE of z W, coloured by class, and of the corrupted view z̃ W, in grey")
    return figure


def _save(figure: Figure, path: Path) -> Path:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=90)
    return path
