"""Draws Figures 2, 3, 5, 6 and 7, on Cora."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from crgnn.io.files import atomic_write
from crgnn.paper.curves import VARIANTS, trace, views_before_and_after
from crgnn.paper.graphs import paper_graph
from crgnn.paper.store import Result, Store
from crgnn.wording import markdown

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
_TIMES = ("before", "after")


def draw_figures(store: Store) -> dict[str, Any]:
    graph, names = paper_graph("cora"), [*_SERIES, "unlike"]
    traces = {
        name: store.get_or_make(partial(trace, graph, own), tuple[int, float], names, name, "trace")
        for name, own in VARIANTS.items()
    }
    figures = {file: _curves({n: traces[n] for n in own}) for file, own in _COMPARED.items()}
    draw = partial(views_before_and_after, graph)
    figures["figure3"] = _views(store.get_or_make(draw, tuple[int, float, float], _TIMES, "views"))
    files = [str(store.folder / f"{name}.png") for name in figures]
    for path, figure in zip(files, figures.values(), strict=True):
        with atomic_write(Path(path)) as file:
            figure.savefig(file, format="png", dpi=90)
    last = {name: {series: t[series][-1][1] for series in _LAST} for name, t in traces.items()}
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


def _curves(traces: dict[str, Result]) -> Figure:
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, (series, title) in zip(figure.subplots(2, 3).flat, _SERIES.items(), strict=True):
        for index, (name, t) in enumerate(traces.items()):
            colour = "black" if name == "reg" else f"C{index}"
            axes.plot(*np.transpose(t[series]), color=colour, label=VARIANTS[name].label, lw=1.2)
            if series == "alike":
                axes.plot(*np.transpose(t["unlike"]), "--", color=colour, lw=1.2)
        axes.set(title=title, xlabel="epoch")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def _views(views: Result) -> Figure:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for axes, when in zip(figure.subplots(1, 2), _TIMES, strict=True):
        classes, x, y = np.transpose(views[when])
        real = classes >= 0
        axes.scatter(x[~real], y[~real], s=8, color="#bbbbbb", marker="x", linewidths=0.7)
        axes.scatter(x[real], y[real], s=8, color=[f"C{label:.0f}" for label in classes[real]])
        axes.set(title=f"{when.title()} training on Contrast-Reg alone", xticks=[], yticks=[])
    figure.supxlabel("A map of z W, coloured by class, and of the corrupted view z̃ W, in grey")
    return figure
