"""Fills the store with the runs that some tables lack."""

import importlib.util
import logging
import time
from collections import defaultdict, deque
from contextlib import ExitStack
from typing import NamedTuple

from crgnn.io.files import InUse
from crgnn.paper import protocols
from crgnn.paper.authors import authors_embedder
from crgnn.paper.graphs import PUBLIC_SPLITS, paper_graph
from crgnn.paper.methods import METHODS, Trial
from crgnn.paper.result_tables import Column, Table
from crgnn.paper.store import Store
from crgnn.tasks import split_edges

_log = logging.getLogger(__name__)


class _Training(NamedTuple):
    """Sorted by seed first, so that a run cut short has something in every cell."""

    seed: int
    graph: str
    method: str
    own_task: str  # One that trains on a part of the graph, or "".


def run_missing(tables: list[Table], store: Store, runs: int | None, device: str) -> None:
    """One training serves every task that reads its vectors."""
    missing: dict[_Training, set[str]] = defaultdict(set)
    for table in tables:
        for method in table.methods:
            for column in table.columns:
                for seed in range(_number_of_runs(method, column, runs or table.runs)):
                    if not store.has(column.graph, method, column.task, seed):
                        own_task = column.task * (column.task not in protocols.NODE_TASKS)
                        missing[_Training(seed, column.graph, method, own_task)].add(column.task)
    _check_installed({training.method for training in missing})
    queue, number = deque((training, False) for training in sorted(missing)), 0
    while queue:
        training, wait = queue.popleft()
        (seed, graph, method, _), tasks = training, sorted(missing[training])
        with ExitStack() as claims:
            try:
                for task in tasks:
                    claims.enter_context(store.claimed(graph, method, task, seed, wait=wait))
            except InUse:  # Another process is at it, and may yet be killed.
                _log.info("%s on %s, seed %d: left to another run", method, graph, seed)
                queue.append((training, True))
                continue
            number += 1
            if left := [task for task in tasks if not store.has(graph, method, task, seed)]:
                start = time.perf_counter()
                _run(training, left, store, device)
                done = f"{method} on {graph}, seed {seed}: {', '.join(left)}"
                seconds = time.perf_counter() - start
                _log.info("%d/%d %s in %.0f s", number, len(missing), done, seconds)


def _number_of_runs(method: str, column: Column, asked: int | None) -> int:
    links = column.task == "links"
    papers = 25 if links else 10 if column.graph in PUBLIC_SPLITS else 5
    if METHODS[method].deterministic:
        return min(asked or papers, protocols.SPLITS if links else 1)
    return asked or papers


def _check_installed(methods: set[str]) -> None:
    for method in sorted(methods):
        if (package := METHODS[method].needs) and not importlib.util.find_spec(package):
            raise ValueError(
                f"the baseline {method} needs {package}: install crgnn[paper], or leave it out "
                "with --methods"
            )


def _run(training: _Training, tasks: list[str], store: Store, device: str) -> None:
    seed, name, method_name, own_task = training
    method, graph = METHODS[method_name], paper_graph(name)
    trial = Trial(name, graph, seed, device)
    if own_task == "fine-tuning":
        assert method.pretrains is not None
        kind, changes = method.pretrains
        embedder = authors_embedder(kind, name, batched=True)
        embedder.set_params(random_state=seed, device=device, **changes)
        results = [protocols.fine_tuned(embedder, name, graph, seed)]
    elif own_task == "links":
        split = split_edges(graph, random_state=seed % protocols.SPLITS)
        results = [protocols.link_auc(method.embed(trial._replace(graph=split.train)), split)]
    elif method.supervised:
        results = [protocols.supervised(lambda g: method.embed(trial._replace(graph=g)), graph)]
    else:
        z = method.embed(trial)
        results = [protocols.NODE_TASKS[task](z, graph) for task in tasks]
    for task, scores in zip(tasks, results, strict=True):
        store.put(scores, name, method_name, task, seed)
