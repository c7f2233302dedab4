"""Reading an edge list with text ids: crgnn.load against pandas's read_csv and factorize."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import crgnn
from benchmarks.harness import race, wall_clock
from benchmarks.report import Report, add_scale, new_parser, print_table

EDGES = 10_000_000


def write_edges(path: Path, nodes: int, edges: int) -> None:
    rng = np.random.default_rng(0)
    ids = pa.array([f"user_{number:x}" for number in rng.choice(2**40, nodes, replace=False)])
    sources, targets = (rng.random((2, edges)) ** [[1], [2]] * nodes).astype(np.int64)
    table = pa.table({"source": ids.take(sources), "target": ids.take(targets)})
    style = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(table, path, style)


def with_pandas(path: Path, engine: str) -> int:
    edges = pd.read_csv(path, engine=engine)
    return len(pd.factorize(pd.concat([edges["source"], edges["target"]]))[1])


def with_crgnn(path: Path) -> int:
    return crgnn.load(path).num_nodes


def main() -> None:
    parser = new_parser(__doc__, ["100000", "1000000"])  # Their numbers of nodes.
    add_scale(parser)
    options = parser.parse_args()
    report = Report(options, "pandas", "pyarrow")
    lines = []
    for nodes in map(int, options.graphs):
        with tempfile.TemporaryDirectory() as folder:
            path, edges = Path(folder, "edges.csv"), round(EDGES * options.scale)
            write_edges(path, nodes, edges)
            contenders = {
                "crgnn": partial(with_crgnn, path),
                "pandas, C engine": partial(with_pandas, path, "c"),
                "pandas, pyarrow engine": partial(with_pandas, path, "pyarrow"),
            }
            if len({read() for read in contenders.values()}) > 1:
                raise AssertionError("the readers found different numbers of nodes")
            timings = race(dict(contenders), 3, wall_clock(report.device), burst=1, warm=True)
            report.add_timings(timings, nodes=nodes, edges=edges)
        ours, *theirs = (timing.median / 1e3 for timing in timings.values())
        lines.append([f"{nodes:,}", *(f"{n:.2f}" for n in (ours, min(theirs), min(theirs) / ours))])
    print_table(["Nodes", "crgnn, s", "pandas, s", "pandas, ×"], lines)


if __name__ == "__main__":
    main()
