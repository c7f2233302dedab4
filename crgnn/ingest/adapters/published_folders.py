"""Graphs in the folders that OGB and DGL publish: ogbn-arxiv, ogbn-products and Reddit."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from crgnn.ingest.adapters.array_files import read_arrays
from crgnn.ingest.adapters.numbered import Numbered
from crgnn.runtime.run import PLAIN_RUN, Run
from crgnn.wording import listed

_SPLITS = ("train", "valid", "test")
_REDDIT = ("reddit_data.npz", "reddit_graph.npz")
_SHORTEST_ROW = 1 / 500  # Bytes: gzip packs about a thousand into one, at best.


def is_part_of_a_graph(name: str) -> bool:
    """Whether a file of that name is read here."""
    stems = ("edge", "node-feat", "node-label", "num-node-list", "num-edge-list", *_SPLITS)
    return name in (*_REDDIT, *(f"{stem}.csv.gz" for stem in stems))


def holds_a_graph(folder: Path) -> bool:
    return any(_find(folder, name) for name in ("edge.csv.gz", *_REDDIT))


def read_folder(folder: Path, run: Run, notes: list[str]) -> Numbered:
    ogb = _find(folder, "edge.csv.gz")
    graph = _read_ogb(ogb.parent, run) if ogb else _read_reddit(folder, run)
    notes.append(f"{folder}: {'OGB' if ogb else 'Reddit'}'s layout; ids are row numbers from 0")
    return graph


def _find(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / name, folder / "raw" / name) if path.is_file()), None)


def _read_reddit(folder: Path, run: Run) -> Numbered:
    data_file, graph_file = (_find(folder, name) or folder / name for name in _REDDIT)
    data = read_arrays(data_file, run.budget)
    if lacking := [name for name in ("feature", "label", "node_types") if name not in data]:
        raise ValueError(f"{data_file} lacks the arrays {listed(lacking)}")
    split = [np.flatnonzero(data["node_types"] == kind) for kind in (1, 2, 3)]
    try:
        # Not the matrix's values: they are all 1, and would double the memory.
        with np.load(graph_file) as file:
            size = file.zip.getinfo("row.npy").file_size
            run.require_memory(f"reading {graph_file}", 3 * size)
            edges = np.stack([file["row"], file["col"]])
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
        raise ValueError(f"cannot read {graph_file} as a SciPy COO matrix: {error}") from None
    x = data["feature"]
    return Numbered(edges, len(x), features=x, labels=data["label"], split=split)


def _read_ogb(raw: Path, run: Run) -> Numbered:
    nodes, edges = (_count(raw / f"num-{kind}-list.csv.gz") for kind in ("node", "edge"))
    graph = Numbered(num_nodes=nodes)
    with ThreadPoolExecutor(1) as thread:  # A gzip file can be unpacked on only one core.
        pairs = thread.submit(_numbers, raw / "edge.csv.gz", np.int32, edges, 2, run)
        if (path := raw / "node-feat.csv.gz").exists():
            graph.features = _numbers(path, np.float32, nodes, run=run)
    graph.edges = pairs.result().T
    if (path := raw / "node-label.csv.gz").exists():
        labels = _numbers(path, np.float64, nodes)
        graph.labels = labels[:, 0] if labels.shape[1] == 1 else labels
    splits = sorted(raw.parent.glob("split/*/train.csv.gz"))
    if len(splits) > 1:
        names = listed([path.parent.name for path in splits])
        raise ValueError(f"{raw.parent / 'split'} holds {names}: keep one of them")
    for folder in (path.parent for path in splits):
        graph.split = [_numbers(folder / f"{n}.csv.gz", np.int64, columns=1)[:, 0] for n in _SPLITS]
    return graph


def _count(path: Path) -> int:
    counts = _numbers(path, np.int64, columns=1)
    if len(counts) != 1 or counts[0, 0] < 0:
        raise ValueError(f"{path} must hold the size of one graph, and has {len(counts):,} rows")
    return int(counts[0, 0])


def _numbers(
    path: Path,
    dtype: type,
    rows: int | None = None,
    columns: int | None = None,
    run: Run = PLAIN_RUN,
) -> np.ndarray:
    """A table without a header. If its length is known, it is never in memory twice."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    if rows is not None and rows * _SHORTEST_ROW > path.stat().st_size:
        raise ValueError(f"{path} is too short for the {rows:,} rows that it should have")
    reading = pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 20)
    try:
        names = pyarrow.csv.open_csv(path, reading).schema.names
        if columns not in (None, len(names)):
            raise ValueError(f"{path} has {len(names)} columns, and should have {columns}")
        types = dict.fromkeys(names, pa.from_numpy_dtype(dtype))
        # An empty cell is NaN among real numbers, and an error among integers.
        nulls = [""] * (np.dtype(dtype).kind == "f")
        converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=nulls)
        batches = pyarrow.csv.open_csv(path, reading, convert_options=converting)
        blocks = (batch.to_tensor(null_to_nan=bool(nulls)).to_numpy() for batch in batches)
        if rows is None:
            return np.concatenate(list(blocks))
        table: np.ndarray
        if dtype is np.float32:
            table = run.spacious(rows, len(names))
        else:
            run.require_memory(f"reading {path}", np.dtype(dtype).itemsize * rows * len(names))
            table = np.empty((rows, len(names)), dtype)
        filled = 0
        for block in blocks:
            table[filled : filled + len(block)] = block[: max(0, rows - filled)]
            filled += len(block)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if filled != rows:
        raise ValueError(f"{path} has {filled:,} rows, and should have {rows:,}")
    return table
