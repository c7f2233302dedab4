"""Graphs of other kinds than the paper's, with the splits that they are scored on."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from crgnn.graph import Graph, Split, changed
from crgnn.ingest.loading import load
from crgnn.ingest.named_graphs import fetch_files
from crgnn.ingest.text_columns import with_text_model
from crgnn.runtime.run import PLAIN_RUN
from crgnn.tasks.probe import random_split

_HETEROPHILOUS = "yandex-research/heterophilous-graphs/raw/a431395582e929d88271309716bea4fe24ce6318"
_FRAUD = "ljie-07/DGAD/raw/0f5a2f38/dataset"
_AIRPORTS = "leoribeiro/struc2vec/raw/77b4cc63/graph"
_WORDS = "krishnanlab/PecanPy_benchmarks/raw/145299f5/data"
_TITLES = "TrustAGI-Lab/TriDNR/raw/d8173798/data/M10"
_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WITH_TEXT_MODEL = "titles-minilm"


def _files(dataset: str, folder: str, *paths: str) -> list[str]:
    sources = {path.rpartition("/")[2]: f"{folder}/{path}" for path in paths}
    return list(map(str, fetch_files(dataset, sources)))


def _with_random_splits(graph: Graph, train: float, validation: float, count: int) -> Graph:
    cuts = [int(share * graph.num_nodes) for share in (train, train + validation)]
    orders = (np.random.default_rng(seed).permutation(graph.num_nodes) for seed in range(count))
    return changed(graph, splits=[Split(*np.split(order, cuts)) for order in orders])


def _heterophilous(name: str, file: str, count: int) -> Graph:
    with np.load(_files(name, _HETEROPHILOUS, f"data/{file}.npz")[0]) as arrays:
        edges, features, labels = (arrays[n] for n in ("edges", "node_features", "node_labels"))
        graph = Graph(edges.T, features, labels=labels, repeated="max")
        masks = zip(*(arrays[f"{part}_masks"] for part in ("train", "val", "test")), strict=True)
        splits = [Split(*map(np.flatnonzero, parts)) for parts in masks]
    return changed(graph, splits=splits[:count])


def _fraud() -> Graph:
    return _with_random_splits(load(*_files("amazon-fraud", _FRAUD, "Amazon.mat")), 0.1, 0.1, 3)


def _airports() -> Graph:
    names = "europe-airports.edgelist", "labels-europe-airports.txt"
    edges, labels = _files("airports", _AIRPORTS, *names)
    return _with_random_splits(load(edges, labels=labels), 0.6, 0.2, 10)


def _words() -> Graph:
    """A word may have several parts of speech, so its label is a row of yes or no."""
    edges, labels = _files("words", _WORDS, "networks/Wikipedia.edg", "labels/Wikipedia.tsv")
    graph, (words, classes) = load(edges), np.loadtxt(labels, np.int64).T
    has = np.zeros((words.max() + 1, classes.max() + 1), bool)
    has[words, classes] = True
    has = has[graph.ids.astype(np.int64)][:, has.any(axis=0)]
    return _with_random_splits(changed(graph, labels=has), 0.5, 0.1, 3)


def _titles() -> Graph:
    edges, texts, labels = _files("titles", _TITLES, "adjedges.txt", "docs.txt", "labels.txt")
    rows = (line.split(" ", 1) for line in Path(texts).read_text("utf-8").strip().split("\n"))
    with tempfile.TemporaryDirectory() as folder:  # A line is an id, a space and a title.
        table = pa.table(list(zip(*rows, strict=True)), ["id", "title"])
        pyarrow.parquet.write_table(table, nodes := f"{folder}/titles.parquet")
        graph = load(
            edges, nodes, labels=labels, format="adjlist", unknown_nodes="drop", repeated="max"
        )
    assert graph.labels is not None
    return changed(graph, splits=[random_split(graph.labels, seed) for seed in range(3)])


READERS: dict[str, Callable[[], Graph]] = {
    "minesweeper": partial(_heterophilous, "minesweeper", "minesweeper", 3),
    "chameleon": partial(_heterophilous, "chameleon", "chameleon_filtered", 10),
    "actor": partial(_heterophilous, "actor", "actor", 3),
    "amazon-fraud": _fraud,
    "airports": _airports,
    "words": _words,
    "titles": _titles,
    WITH_TEXT_MODEL: lambda: with_text_model(_titles(), _TEXT_MODEL, PLAIN_RUN),
}
