"""Classes and neighbours against seconds, from a file of edges to a file of vectors.

The file lacks a random tenth of the edges, which the nearest vectors should find. Each contender is
a fresh process with the same number of threads. A peer's package is installed in a virtual
environment of its own, since they need different versions of NumPy.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from matplotlib.figure import Figure
from sklearn.preprocessing import normalize

import crgnn
from benchmarks.neighbours import recall_of
from benchmarks.report import Report, add_scale, new_parser
from crgnn.graph import Split, changed
from crgnn.tasks import linear_probe
from crgnn.tasks.linking.edge_split import Hidden, hide
from crgnn.wording import markdown

DIM = 256
GRAPHS = ["arxiv", "github", "cora"]
# A peer's script, and the packages that it needs.
PEERS = {
    "FastRP": ("fastrp", None),
    "pycleora": ("cleora", "pycleora==3.2.1 numpy scipy"),
    "ProNE": ("prone", "nodevectors==0.1.23"),
    "PecanPy": ("node2vec", "pecanpy==2.0.9"),
    "ensmallen": ("skipgram", "ensmallen==0.8.100"),
    "DGI": ("dgi", None),
}
_PATIENCE_SECONDS = 10  # A contender gets no further turn once it has taken this long in all.
_SCORES = {"accuracy": "Classes, %", "recall": "Neighbours, %"}
_ROOT = Path(__file__).parents[1]


def labelled_graph(name: str) -> crgnn.Graph | None:
    """Without a public split, a tenth of the nodes train the probe and a tenth choose its C."""
    folder = Path(os.environ.get("CRGNN_DATA", ""), name.replace("arxiv", "arxiv-structure"))
    if name not in ("arxiv", "github"):
        graph = crgnn.load(name)
    elif not folder.is_dir():
        return None
    elif name == "github":
        graph = crgnn.load(folder / "git_edges.csv", folder / "git_target.csv")
        graph = crgnn.Graph(graph.edge_index, labels=graph.labels)
    else:
        labels = np.loadtxt(folder / "node-label.csv.gz", np.int64)
        graph = crgnn.Graph(sp.load_npz(folder / "adj_full.npz") != 0, labels=labels)
    if graph.split:
        return graph
    order, tenth = np.random.default_rng(0).permutation(graph.num_nodes), graph.num_nodes // 10
    return changed(graph, split=Split(*np.split(order, [tenth, 2 * tenth])))


def python_with(packages: str | None, environments: Path) -> str:
    if packages is None:
        return sys.executable
    folder = environments.resolve() / packages.split()[0].replace("==", "-")
    if not (stamp := folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *packages.split()], check=True)
        stamp.touch()
    return str(folder / "bin/python")


def write_inputs(graph: crgnn.Graph, edges: Path) -> None:
    sources, targets = graph.edge_index.numpy()
    np.savetxt(edges, np.c_[sources, targets][sources < targets], "%d", "\t")
    if graph.features is not None:
        sp.save_npz(edges.with_suffix(".npz"), sp.csr_array(graph.features), compressed=False)


def commands(graph: crgnn.Graph, edges: Path, output: Path, options: Any) -> dict[str, list[Any]]:
    """Each lacks its last word, the random seed."""
    flags = ["--features", edges.with_suffix(".npz")] * (graph.features is not None)
    flags += ["--dim", DIM, "--device", options.device, "-o", output, "--seed"]
    found = {"crgnn": [sys.executable, "-m", "crgnn", "embed", edges, *flags]}
    for name in options.peers:
        script, packages = PEERS[name]
        if name != "DGI" or graph.features is not None:
            python = python_with(packages, options.environments)
            found[name] = [python, "-m", f"benchmarks.peers.{script}", edges, output, DIM]
    return found


def seconds_of(command: list[Any]) -> float:
    threads = str(torch.get_num_threads())
    limits = {f"{name}_NUM_THREADS": threads for name in ("OMP", "OPENBLAS", "RAYON", "NUMBA")}
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), cwd=_ROOT, env=os.environ | limits, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def scores_of(output: Path, hidden: Hidden) -> tuple[float, float]:
    """Accuracy and recall. Validation nodes choose whether the probe's rows have length 1."""
    rows, graph = np.load(output), hidden.train
    z = np.zeros((graph.num_nodes, rows.shape[1]), np.float32)
    z[np.loadtxt(output.with_suffix(".ids.txt"), np.int64)] = rows
    lengths = np.linalg.norm(rows, axis=1)
    forms = [normalize(z), *[z / lengths.mean()] * bool(np.ptp(lengths) > 1e-3)]
    best = max((linear_probe(x, graph) for x in forms), key=lambda s: s.validation)
    return 100 * best.test, 100 * recall_of(forms[0], hidden, k=10, seed=0)


def rows_of(name: str, graph: crgnn.Graph, options: Any) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as place:
        edges, output = Path(place, "edges.tsv"), Path(place, "z.npy")
        hidden = hide(graph, None, 0.1, None, 0)
        write_inputs(hidden.train, edges)
        contenders = commands(graph, edges, output, options)
        runs: dict[str, list[tuple[float, ...]]] = {contender: [] for contender in contenders}
        for seed in range(options.seeds):
            for contender, command in contenders.items():
                if sum(run[0] for run in runs[contender]) <= _PATIENCE_SECONDS:
                    seconds = seconds_of([*command, seed])
                    runs[contender].append((seconds, *scores_of(output, hidden)))
    ours = statistics.median(run[0] for run in runs["crgnn"])
    for contender, own in runs.items():
        times, accuracies, recalls = zip(*own, strict=True)
        median = statistics.median(times)
        row = {"graph": name, "contender": contender, "runs": len(own), "median_s": median}
        row |= {"least_s": min(times), "most_s": max(times), "times_crgnns": median / ours}
        yield row | {"accuracy": statistics.mean(accuracies), "recall": statistics.mean(recalls)}


def summary_table(rows: list[dict[str, Any]]) -> str:
    lines = [
        [
            f"{r['graph']}, {r['contender']}",
            f"{r['median_s']:.1f}" + f" ({r['least_s']:.1f}–{r['most_s']:.1f})" * (r["runs"] > 1),
            f"{r['times_crgnns']:.2f}",
            f"{r['accuracy']:.1f}",
            f"{r['recall']:.1f}",
            str(r["runs"]),
        ]
        for r in rows
    ]
    return markdown(
        ["Graph and tool", "Time, s", "Over crgnn's, ×", *_SCORES.values(), "Runs"], lines
    )


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    graphs = list(dict.fromkeys(row["graph"] for row in rows))
    tools = list(dict.fromkeys(row["contender"] for row in rows))
    figure = Figure(figsize=(10, 5), layout="constrained")
    grid = figure.subplots(len(_SCORES), max(len(graphs), 1), sharex="col", squeeze=False)
    points = {}
    for line, (score, title) in zip(grid, _SCORES.items(), strict=True):
        line[0].set_ylabel(title)
        for row in rows:
            axes, at = line[graphs.index(row["graph"])], tools.index(row["contender"])
            style = {"marker": "*osD^vP"[at], "markersize": 8 if at else 16, "linestyle": ""}
            [points[tools[at]]] = axes.semilogx(row["median_s"], row[score], f"C{at}", **style)
            axes.margins(0.1, 0.12)
    for graph, top, bottom in zip(graphs, *grid, strict=False):
        top.set_title(graph)
        bottom.set_xlabel("Seconds from file to file")
        bottom.xaxis.set_major_formatter("{x:g}")
        bottom.tick_params(which="minor", labelbottom=False)
    figure.legend(points.values(), points, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = new_parser(__doc__, GRAPHS)
    add_scale(parser)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seeds", type=int, default=3, help="turns of each contender")
    parser.add_argument("--environments", type=Path, default=Path("build/peers"))
    options = parser.parse_args()
    report = Report(options)
    if options.scale != 1:
        report.note("file to file is left out, since --scale generates graphs that have no labels")
        return
    subprocess.run([sys.executable, "-m", "compileall", "-q", _ROOT / "crgnn"], check=True)
    for name in options.graphs:
        if (graph := labelled_graph(name)) is None:
            report.note(f"{name} is left out, since $CRGNN_DATA lacks it")
            continue
        for row in rows_of(name, graph, options):
            report.add(**row)


if __name__ == "__main__":
    main()
