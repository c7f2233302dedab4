"""A table's stored runs, as numbers and as Markdown."""

import statistics
from typing import Any

from crgnn.paper.methods import METHODS
from crgnn.paper.published import quoted_figure
from crgnn.paper.result_tables import Column, Table
from crgnn.paper.store import Store
from crgnn.wording import markdown

LEGEND = (
    "A cell is our mean ± deviation in %, (the number of seeds, × the splits if several), and "
    "[the figure quoted from the paper]. ▼ marks a mean more than one point below the paper's. "
    "In Table 4 the paper gives the better of with and without PCA, so ▼ means that both are."
)


def summarise(table: Table, store: Store) -> dict[str, Any]:
    cells, rows = [], []
    for method in table.methods:
        row = [_cell(method, column, store) for column in table.columns]
        cells += row
        rows.append([METHODS[method].label, *map(_as_text, row)])
    headings = ["Method", *(column.heading for column in table.columns)]
    return {"title": table.title, "cells": cells, "text": markdown(headings, rows)}


def _cell(method: str, column: Column, store: Store) -> dict[str, Any]:
    stored = store.runs(column.metric, column.graph, method, column.task)
    runs = [run[column.metric] for run in stored]
    values = [value for run in runs for value in run]
    plain = column.metric.removesuffix("_pca")
    best = max(
        statistics.mean(value for run in stored for value in run[metric])
        for metric in (plain, f"{plain}_pca")
        if all(run.get(metric) for run in stored)
    )
    quoted = quoted_figure(method, column.graph, column.metric)
    return {
        "method": method,
        "graph": column.graph,
        "metric": column.metric,
        "mean": statistics.mean(values),
        "deviation": statistics.pstdev(values),
        "seeds": len(runs),
        "splits": len(runs[0]),
        "quoted": quoted and {"mean": quoted[0], "deviation": quoted[1]},
        "falls_short": bool(quoted and best < quoted[0] - 1),
    }


def _as_text(cell: dict[str, Any]) -> str:
    runs = str(cell["seeds"]) + f"×{cell['splits']}" * (cell["splits"] > 1)
    spread = f" ± {cell['deviation']:.1f}" * (runs != "1")
    text = f"{cell['mean']:.1f}{spread} ({runs})"
    if quoted := cell["quoted"]:
        text += f" [{quoted['mean']:.2f} ± {quoted['deviation']:.2f}]"
        text += " ▼" * cell["falls_short"]
    return text
