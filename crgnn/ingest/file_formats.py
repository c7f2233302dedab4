"""Which reader a graph's file needs."""

from pathlib import Path
from typing import Any

from crgnn.tables.file_bytes import format_of
from crgnn.tables.file_sets import is_path, names_files
from crgnn.wording import option

ARRAYS = (".npz", ".mat", ".mtx", ".mm", ".npy")
ADJACENCY_LISTS = (".adjlist", ".sif")
NETWORKX = (".graphml", ".gml", ".gexf")
_TABLES = (".csv", ".tsv", ".txt", ".edgelist", ".parquet", ".json", ".jsonl")
NAMES = [suffix[1:] for suffix in (*_TABLES, *ADJACENCY_LISTS, *NETWORKX, *ARRAYS, ".matrix")]


def suffix_of(path: Path, given: str | None) -> str:
    """A format that the user gave stands for the end of the name."""
    return format_of(path) if given is None else "." + given.lower().lstrip(".")


def suffix_of_source(source: Any, given: str | None = None) -> str:
    """That of a path or of the first of several. A data frame or an array has none."""
    if not names_files(source):
        return ""
    return suffix_of(Path(source if is_path(source) else source[0]), given)


def for_adjacency_lists() -> str:
    return f"; if a line is a node and its neighbours, pass {option('format', 'adjlist')}"
