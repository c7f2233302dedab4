"""Runs each command on a device and on the CPU, and compares what they write."""

import contextlib
import io
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp

from benchmarks.missing import missing_package
from benchmarks.report import Report, add_scale, new_parser
from crgnn.cli import app
from crgnn.fit_check import difference
from crgnn.io.generated import generated_graph

_NODES, _CLASSES, _LABELLED = 3000, 6, 0.3


class Files:
    """A generated graph's files, and commands on them. Each device writes to its own folder."""

    def __init__(self, folder: Path, scale: float) -> None:
        self._folder, nodes = folder, max(round(_NODES * scale), 200)
        graph, rng = generated_graph(nodes, _CLASSES, 240), np.random.default_rng(0)
        np.save(folder / "edges.npy", graph.edge_index)
        np.save(folder / "x.npy", sp.csr_array(graph.features).toarray())
        self.graph = [folder / "edges.npy", "--features", folder / "x.npy"]
        self.training = ["--dim", 32, "--epochs", 3] if scale < 1 else []
        ids = np.sort(rng.permutation(nodes)[: int(_LABELLED * nodes)])
        classes = np.asarray(graph.labels)[ids]
        for name, labels in (("classes", classes), ("values", classes + rng.random(len(ids)))):
            pyarrow.csv.write_csv(pa.table({"id": ids, "label": labels}), folder / f"{name}.csv")

    def path(self, name: str) -> Path:
        return self._folder / name

    def job(self, command: str, device: str, output: str, *flags: object) -> Path:
        """Returns the file that it wrote."""
        path = self.path(f"{device}-{output}")
        crgnn(command, *flags, *self.training, "--device", device, "-o", path)
        return path


def crgnn(*words: object) -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app([*map(str, words), "--json"], standalone_mode=False)
    return dict(json.loads(printed.getvalue()))


def embed(files: Files, device: str) -> Any:
    return np.load(files.job("embed", device, "z.npy", *files.graph))


def prepare(files: Files, device: str) -> Any:
    """Preparing uses no card, but embedding the folder does."""
    crgnn("prepare", *files.graph, "--shards", 4, "-o", folder := files.path(f"{device}-prepared"))
    return np.load(files.job("embed", device, "stored.npy", folder))


def classify(files: Files, device: str) -> Any:
    labels = "--labels", files.path("classes.csv")
    return _columns(files.job("classify", device, "classes.csv", *files.graph, *labels))[1]


def regress(files: Files, device: str) -> Any:
    labels = "--labels", files.path("values.csv")
    return _columns(files.job("regress", device, "values.csv", *files.graph, *labels))[1]


def cluster(files: Files, device: str) -> Any:
    return _columns(files.job("cluster", device, "clusters.csv", *files.graph, "-k", _CLASSES))[1]


def links(files: Files, device: str) -> Any:
    written = files.job("links", device, "links.csv", *files.graph, "--no-evaluate")
    table = pyarrow.csv.read_csv(written).to_pydict()
    return set(zip(table["id"], table["partner"], strict=True))


def similar(files: Files, device: str) -> Any:
    """It uses no card, but reads the vectors that one made."""
    found = crgnn("similar", files.job("embed", device, "near.npy", *files.graph), *range(100))
    return {(pair["id"], pair["partner"]) for pair in found["similar"]}


def _columns(path: Path) -> list[np.ndarray]:
    return [column.to_numpy() for column in pyarrow.csv.read_csv(path).columns]


def _other_labels(ours: np.ndarray, wanted: np.ndarray) -> float:
    return float((ours != wanted).mean())


def _other_clusters(ours: np.ndarray, wanted: np.ndarray) -> float:
    """Of the pairs that either puts together, the share that the other does not."""
    a, b = (own[:, None] == own for own in (ours, wanted))
    return float((a ^ b).sum() / (a | b).sum())


def _other_values(ours: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.sqrt(np.mean((ours - wanted) ** 2)) / wanted.std())


def _other_pairs(ours: set[Any], wanted: set[Any]) -> float:
    return len(ours ^ wanted) / (len(ours) + len(wanted))


# How each result's difference is measured, and its limit. That is at least twice what other
# rounding did on a CPU: 0.06 to the vectors, 0.23 to the links, and under 0.04 to the rest.
COMMANDS: dict[str, tuple[Callable[[Files, str], Any], Callable[[Any, Any], float], float]] = {
    "embed": (embed, difference, 0.2),
    "links": (links, _other_pairs, 0.5),
    "classify": (classify, _other_labels, 0.03),
    "prepare": (prepare, difference, 0.2),
    "cluster": (cluster, _other_clusters, 0.15),
    "regress": (regress, _other_values, 0.15),
    "similar": (similar, _other_pairs, 0.1),
}


def compared(command: str, files: Files, device: str) -> dict[str, Any]:
    run, measure, tolerance = COMMANDS[command]
    start, status, note = time.perf_counter(), "passed", "it ran on the CPU alone"
    try:
        ours = run(files, device)
        if device != "cpu":
            found = measure(ours, run(files, "cpu"))
            note = f"it differs from the CPU's by {found:.2g}, and may by {tolerance:g}"
            status = "passed" if found <= tolerance else "failed"
    except Exception as error:
        traceback.print_exc()
        lacking = missing_package(f"{error} {error.__context__}")
        status, note = ("skipped", f"it needs {lacking}") if lacking else ("failed", repr(error))
    return {"status": status, "seconds": round(time.perf_counter() - start, 1), "note": note}


def main() -> None:
    parser = new_parser(__doc__, list(COMMANDS))
    add_scale(parser)
    options = parser.parse_args()
    report, failed = Report(options), False
    with tempfile.TemporaryDirectory() as place:
        files = Files(Path(place), options.scale)
        for command in options.graphs:
            report.add(command=command, **(row := compared(command, files, str(report.device))))
            failed |= row["status"] == "failed"
    sys.exit(failed)


if __name__ == "__main__":
    main()
