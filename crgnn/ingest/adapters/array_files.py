"""Graphs and features in NumPy, SciPy, MATLAB and Matrix Market files."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy  # It imports scipy.io when that is first used.
import scipy.sparse as sp

from crgnn.graph.array_checks import checked_edges, from_torch
from crgnn.ingest import file_formats
from crgnn.ingest.adapters.numbered import Numbered
from crgnn.ingest.schema_sections import EdgeSection
from crgnn.runtime.memory import require_memory
from crgnn.tables.file_bytes import check_is_file, format_of, read_bytes
from crgnn.tables.file_sets import is_path
from crgnn.tables.readers import table_of
from crgnn.tables.table import Table
from crgnn.wording import listed, option, quoted

# In lower case, and in order of preference.
_ADJACENCY = ("adj", "adj_matrix", "adjacency", "network", "a", "w", "graph")
_EDGES = ("edge_index", "edges")
_WEIGHTS = ("edge_weight", "weights")
_FEATURES = ("attr", "attr_matrix", "features", "node_features", "attributes", "attrb", "fea", "x")
_LABELS = ("labels", "label", "node_labels", "gnd", "group", "y")
_NUMBERED_FROM_1 = (".mtx", ".mm")  # The ids are the file's own numbers.
_UNNAMED = "matrix"
_MEMORY_PER_BYTE = 3


def read_graph(path: Path, suffix: str, budget: int | None, notes: list[str]) -> Numbered:
    arrays, used = read_arrays(path, budget, suffix=suffix), {}
    spellings = {name.lower(): name for name in arrays}

    def take(role: str, candidates: tuple[str, ...]) -> Any:
        for name in filter(None, map(spellings.get, candidates)):
            used[role] = name
            return arrays[name]
        return None

    features, labels = take("features", _FEATURES), take("labels", _LABELS)
    lone = arrays.get(_UNNAMED)
    is_list = (
        isinstance(lone, np.ndarray) and 2 in lone.shape and lone.ndim == 2 and not _is_square(lone)
    )
    edges, weights = take("edges", (_UNNAMED,) if is_list else _EDGES), None
    if edges is None:
        squares = [n.lower() for n, a in arrays.items() if _is_square(a) and n not in used.values()]
        edges = take("edges", (*_ADJACENCY, *(squares if len(squares) == 1 else ())))
        if edges is None or not _is_square(edges):
            shapes = [f"{name} {array.shape}" for name, array in arrays.items()]
            raise ValueError(
                f"{path} holds {listed(shapes)}, and a graph needs one square matrix, or 2 × E "
                "integers named edge_index"
                + f"; if its rows and columns are two types, pass {option('types', 'row,column')}"
                * (lone is not None and lone.ndim == 2)
            )
        edges = edges if sp.issparse(edges) else sp.coo_array(edges)
        num_nodes = edges.shape[0]
    else:
        edges = edges.T if edges.shape[1:] == (2,) and len(edges) != 2 else edges
        weights = take("weights", _WEIGHTS)
        weights = None if weights is None else weights.ravel()
        if edges.dtype.kind not in "iu":
            raise ValueError(f"{path}: {used['edges']} must hold integers, not {edges.dtype}")
        rows = [a.shape[0] for a in (features, labels) if a is not None and a.ndim]
        num_nodes = max([*rows, int(edges.max(initial=0)) + 1]) if features is None else rows[0]

    first = int(suffix in _NUMBERED_FROM_1)
    roles = [f"{role} in {quoted(name)}" for role, name in used.items() if name != _UNNAMED]
    notes.append(f"{path}: " + "; ".join([*roles, f"ids are row numbers from {first}"]))
    if ignored := [name for name in arrays if name not in used.values()]:
        notes.append(f"ignored the arrays {listed(ignored)}")
    require_memory(f"a graph of {num_nodes:,} nodes", 8 * num_nodes, budget=budget)
    return Numbered(edges, num_nodes, weights, np.arange(num_nodes) + first, features, labels)


def edge_table_of_arrays(section: EdgeSection) -> Table:
    """From 2 × E ids or a sparse matrix, whose types have their own ids."""
    section.refuse(section.COLUMN_KEYS, "is for edge tables")
    given = section.table
    edges = read_features(Path(given).expanduser()) if is_path(given) else from_torch(given)
    weights, others = None, []
    if sp.issparse(edges):  # Row i is the source with the id i, even if it is empty.
        matrix, every = sp.coo_array(edges), np.arange(max(edges.shape))
        edges = np.hstack([[matrix.row, matrix.col], every % np.array(matrix.shape)[:, None]])
        weights = np.pad(matrix.data, (0, len(every)))
        others = [("is_edge", weights != 0)]
    sources, targets, weights, _ = checked_edges(edges, weights, None)
    if file_formats.suffix_of_source(given, section.format) in _NUMBERED_FROM_1:
        sources, targets = sources + 1, targets + 1
    others += [("weight", weights)] if weights is not None and section.weights is not False else []
    return table_of("the edges", [("source", sources), ("target", targets), *others])


def read_features(path: Path, budget: int | None = None) -> Any:
    if format_of(path) not in file_formats.ARRAYS:
        raise ValueError(f"{path} is not a .npy, .npz, .mat or .mtx file; a table is a node table")
    arrays = read_arrays(path, budget)
    named = [name for name in arrays if name.lower() in _FEATURES] or list(arrays)
    if len(named) != 1:
        raise ValueError(f"{path} holds {listed(list(arrays))}: name one array features")
    return arrays[named[0]]


def read_arrays(
    path: Path, budget: int | None = None, *, suffix: str | None = None
) -> dict[str, Any]:
    """The file's dense and sparse arrays by name. Nothing is unpickled."""
    check_is_file(path)
    suffix = suffix or format_of(path)
    with _naming(path, suffix):
        if suffix == ".npy":
            return {_UNNAMED: np.load(path, mmap_mode="r")}
        if suffix == ".npz":
            return _read_npz(path, budget)
        data = read_bytes(path, budget)
        return _read_mat(data) if suffix == ".mat" else {_UNNAMED: _read_mtx(path, data)}


@contextmanager
def _naming(path: Path, suffix: str) -> Iterator[None]:
    damage = (zipfile.BadZipFile, zlib.error, scipy.io.matlab.MatReadError, EOFError, OSError)
    try:
        yield
    except NotImplementedError:
        raise ValueError(f"{path} is in MATLAB's format 7.3: save it with -v7") from None
    except (*damage, ValueError, TypeError, KeyError, IndexError, OverflowError) as error:
        cause = "it holds Python objects, or is no array" if "pickle" in str(error) else error
        raise ValueError(f"cannot read {path} as a {suffix} file: {cause}") from None


def _read_npz(path: Path, budget: int | None) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    require_memory(f"reading {path}", _MEMORY_PER_BYTE * size, budget=budget)
    with np.load(path) as file:
        if {"format", "shape", "data"} <= set(file):
            return {_UNNAMED: sp.load_npz(path)}
        arrays = {}
        for name in file:
            try:
                arrays[name] = file[name]
            except ValueError:  # Pickled extras, such as names, are listed as ignored.
                if name.lower() in (*_ADJACENCY, *_EDGES, *_WEIGHTS, *_FEATURES, *_LABELS):
                    raise
                arrays[name] = np.empty(0)
    return _with_csr_joined(arrays)


def _with_csr_joined(arrays: dict[str, Any]) -> dict[str, Any]:
    """adj_data, adj_indices, adj_indptr and adj_shape become adj."""
    for stem in [name.removesuffix("indptr") for name in arrays if name.endswith("indptr")]:
        names = [stem + part for part in ("data", "indices", "indptr", "shape")]
        if all(name in arrays for name in names):
            *parts, shape = (arrays.pop(name) for name in names)
            arrays[stem.rstrip("_.") or _UNNAMED] = sp.csr_array(tuple(parts), shape=tuple(shape))
    return arrays


def _read_mat(data: bytes) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    variables: Mapping[str, Any] = scipy.io.loadmat(io.BytesIO(data))
    for name, value in variables.items():
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            # A struct, such as SuiteSparse's Problem.
            arrays |= {field: value[field].item() for field in value.dtype.names}
        elif not name.startswith("__"):
            arrays[name] = value
    return arrays


def _read_mtx(path: Path, data: bytes) -> Any:
    *_, entries, _, _, _ = scipy.io.mminfo(io.BytesIO(data))
    require_memory(f"reading {path}", 32 * entries)
    return scipy.io.mmread(io.BytesIO(data))


def _is_square(array: Any) -> bool:
    square = len(array.shape) == 2 and array.shape[0] == array.shape[1]
    return square and math.prod(array.shape) > 1 and array.dtype.kind in "biuf"
