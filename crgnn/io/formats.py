"""Which reader a graph's file needs."""

from pathlib import Path

from crgnn.tables.contents import format_of
from crgnn.wording import option

ARRAYS = (".npz", ".mat", ".mtx", ".mm", ".npy")
NEIGHBOUR_LISTS = (".adjlist", ".sif")
NETWORKX = (".graphml", ".gml", ".gexf")
_TABLES = (".csv", ".tsv", ".txt", ".edgelist", ".parquet", ".json", ".jsonl")
NAMES = [suffix[1:] for suffix in (*_TABLES, *NEIGHBOUR_LISTS, *NETWORKX, *ARRAYS)]


def suffix_of(path: Path, given: str | None) -> str:
    """A format that the user gave stands for the end of the name."""
    return format_of(path) if given is None else "." + given.lower().lstrip(".")


def for_adjacency_lists() -> str:
    return f"; if a line is a node and its neighbours, pass {option('format', 'adjlist')}"
