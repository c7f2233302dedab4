"""From the names that a user gives to results."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from crgnn.ingest.named_graphs import LARGE
from crgnn.paper.figures import draw_figures
from crgnn.paper.other_graphs import WITH_TEXT_MODEL
from crgnn.paper.result_tables import TABLES, Table
from crgnn.paper.runner import run_missing
from crgnn.paper.store import Store
from crgnn.paper.summary import summarise
from crgnn.paper.theorem import try_theorem
from crgnn.runtime.devices import choose_device

_log = logging.getLogger(__name__)
_ON_CORA = {"figures": draw_figures, "theorem": try_theorem}


def reproduce(
    experiments: Sequence[str],
    graphs: Sequence[str],
    methods: Sequence[str],
    folder: Path,
    runs: int | None,
    device: str,
) -> list[dict[str, Any]]:
    """Each result has a title, a text and its numbers. An empty choice means all."""
    if not experiments and (graphs or methods):
        experiments = list(TABLES)
    experiments = _chosen("experiment", experiments, [*TABLES, *_ON_CORA])
    tables = [table for name in experiments for table in TABLES.get(name, [])]
    if tables:
        tables = _narrowed(tables, graphs, methods)
    elif graphs or methods:
        raise ValueError("--graphs and --methods choose among a table's cells: name a table too")
    device = str(choose_device(device, torch.device("cpu")))
    store = Store(folder)
    run_missing(tables, store, runs, device)
    results = [summarise(table, store) for table in tables]
    for name in filter(_ON_CORA.__contains__, experiments):
        _log.info("%s, on cora", name)
        results.append(_ON_CORA[name](store))
    return results


def _narrowed(tables: list[Table], graphs: Sequence[str], methods: Sequence[str]) -> list[Table]:
    known = {column.graph: None for table in tables for column in table.columns}
    # The large ones take gigabytes to download and hours to run, so they must be asked for.
    # So must the one that needs a text model.
    usual = [g for g in known if g not in (*LARGE, WITH_TEXT_MODEL)]
    graphs = _chosen("graph", graphs, known) if graphs else usual
    methods = _chosen("method", methods, {m: None for t in tables for m in t.methods})
    narrowed = [
        table._replace(
            methods=[method for method in table.methods if method in methods],
            columns=[column for column in table.columns if column.graph in graphs],
        )
        for table in tables
    ]
    if kept := [table for table in narrowed if table.methods and table.columns]:
        return kept
    raise ValueError("no table has one of these methods on one of these graphs")


def _chosen(kind: str, given: Sequence[str], known: Collection[str]) -> list[str]:
    names = [name.lower() for text in given for name in text.replace(",", " ").split()]
    for name in names or given:
        if name not in known:
            raise ValueError(f"there is no {kind} {name!r} here; choose from {', '.join(known)}")
    return list(dict.fromkeys(names or known))
