"""What the edge columns add to `classify` and to the vectors, and what useless ones cost."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, average_precision_score, roc_auc_score

import crgnn
from benchmarks.report import Report, new_parser, print_grid
from crgnn.graph import changed
from crgnn.tasks import classify

_DRAWS, _COLUMNS = 5, ["source", "target", "amount", "time"]
_LOGS = {"laundering": "Laundering: average precision", "trust": "Trust: AUC"}
_PLAIN = {"cora": "Cora, 5%", "airports": "Europe's airports, 50%"}
_LABELLED = {"laundering": 0.1, "trust": 0.5, "cora": 0.05, "airports": 0.5}


def _log_and_labels(name: str) -> tuple[pd.DataFrame, pd.Series]:
    folder = Path(os.environ["CRGNN_DATA"], name)
    if name == "trust":
        truth = pd.read_csv(folder / "otc_gt.csv", header=None, index_col=0)[1]
        return pd.read_csv(folder / "otc_network.csv", names=_COLUMNS), (truth < 0).astype(int)
    with tarfile.open(folder / "20K_fanin200cycle200.tgz") as archive:
        files: list[Any] = [
            archive.extractfile(f"20K_fanin200cycle200/{table}.csv")
            for table in ("transactions", "nodes")
        ]
        log = pd.read_csv(files[0], header=0, names=_COLUMNS)
        return log, pd.read_csv(files[1], index_col=0)["isFraud"]


def _group_bys(log: pd.DataFrame, ids: np.ndarray) -> np.ndarray:
    """What one would write by hand, for each direction."""
    wanted = {"amount": ["size", "sum", "mean", "min", "max", "std"], "time": ["min", "max", "std"]}
    tables = [
        log.groupby(own).agg(wanted | {other: ["nunique"]}).reindex(ids)
        for own, other in (_COLUMNS[:2], _COLUMNS[1::-1])
    ]
    return np.nan_to_num(np.hstack(tables), nan=-1)


def _draws(name: str, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The labelled nodes that are given, and those that are scored."""
    for seed in range(_DRAWS):
        order = np.random.default_rng(seed).permutation(np.flatnonzero(y >= 0))
        yield order[: (count := round(_LABELLED[name] * len(order)))], order[count:]


def _score(name: str, y: np.ndarray, probabilities: np.ndarray) -> float:
    if probabilities.shape[1] > 2:
        return 100 * float(accuracy_score(y, probabilities.argmax(axis=1)))
    measure = roc_auc_score if name == "trust" else average_precision_score
    return 100 * float(measure(y, probabilities[:, 1]))


def _scores(name: str, graph: crgnn.Graph, y: np.ndarray) -> dict[str, float]:
    z, found = crgnn.Embedder(random_state=0).fit_transform(graph), []
    for known, rest in _draws(name, y):
        few = changed(graph, labels=np.where(np.isin(np.arange(len(y)), known), y, -1))
        results = (classify(z, few, vectors_only=alone) for alone in (False, True))
        found.append([_score(name, y[rest], own.probabilities[rest]) for own in results])
    return dict(zip(("classify", "vectors"), np.mean(found, axis=0).tolist(), strict=True))


def _with_amounts(name: str, report: Report) -> None:
    log, labels = _log_and_labels(name)
    options: dict[str, Any] = {"rating_column": "amount"} if name == "trust" else {}
    graph = crgnn.load(log, time_column="time", **options)
    y = labels.reindex(graph.ids).fillna(-1).to_numpy(int)
    report.add(graph=name, given="The log", **_scores(name, graph, y))
    report.add(
        graph=name, given="Its endpoints alone", **_scores(name, crgnn.load(log[_COLUMNS[:2]]), y)
    )
    x, forest = (
        _group_bys(log, graph.ids),
        RandomForestClassifier(300, min_samples_leaf=2, random_state=0),
    )
    by_hand = [
        _score(name, y[rest], forest.fit(x[known], y[known]).predict_proba(x[rest]))
        for known, rest in _draws(name, y)
    ]
    report.add(graph=name, given="A random forest on group-bys", classify=float(np.mean(by_hand)))


def _with_useless_columns(name: str, report: Report) -> None:
    """Random ones are recognised. Those that follow the nodes, but not their classes, cannot be."""
    folder = Path(os.environ["CRGNN_DATA"], name)
    files: dict[str, Any] = {"labels": next(folder.glob("labels*"))} if name == "airports" else {}
    given = crgnn.load(next(folder.glob("*.edgelist")) if files else name, **files)
    rng, y = np.random.default_rng(0), np.asarray(given.labels)
    sources, targets = given.edge_index.numpy()
    log = pd.DataFrame({"source": sources, "target": targets}).query("source < target")
    # The order of the ids may follow the classes.
    log[:] = np.where(rng.random((len(log), 1)) < 0.5, log, log.to_numpy()[:, ::-1])
    noise = {"amount": rng.lognormal(size=len(log)), "time": rng.random(len(log))}
    by_node = {
        "amount": noise["amount"] * rng.lognormal(size=len(y))[log["source"]],
        "time": noise["time"] + 100 * rng.random(len(y))[log["target"]],
    }
    nodes = pd.DataFrame({"id": np.arange(len(y))})
    cases = {"No edge columns": {}, "Random for each row": noise, "Random for each node": by_node}
    for case, columns in cases.items():
        time = "time" if columns else None
        graph = crgnn.load(log.assign(**columns), nodes, features=given.features, time_column=time)
        report.add(graph=name, given=case, **_scores(name, graph, y))


def _cell(row: dict[str, Any]) -> str:
    return ", ".join(f"{row[name]:.1f}" for name in ("classify", "vectors") if name in row)


def main() -> None:
    options = new_parser(__doc__, [*_LABELLED]).parse_args()
    report = Report(options)
    for name in options.graphs:
        (_with_amounts if name in _LOGS else _with_useless_columns)(name, report)
    for corner, titles in ("Log and score", _LOGS), ("Graph and labels", _PLAIN):
        rows = (row for row in report.rows if row["graph"] in titles)
        print_grid(corner, ((titles[row["graph"]], row["given"], _cell(row)) for row in rows))


if __name__ == "__main__":
    main()
