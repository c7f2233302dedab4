"""The nearest rows of a file of vectors. It is no part of `tasks`, which imports torch."""

from collections import defaultdict
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.io.vector_files import VectorFile
from crgnn.tables.ids import canonical
from crgnn.wording import listed, option, quoted

_SCORES_AT_ONCE = 1 << 24


class Nearest(NamedTuple):
    """An entry for each pair, best first within each asked row."""

    rows: np.ndarray
    partners: np.ndarray
    ranks: np.ndarray  # From 1.
    scores: np.ndarray  # Cosines.


def rows_of_type(file: VectorFile, name: str) -> np.ndarray:
    """In any letter case, if that leaves no doubt."""
    if file.types is None:
        raise ValueError(f"the vectors have no types: embed the graph with {option('types')}")
    names = file.types.unique().to_pylist()
    alike = [own for own in names if own.casefold() == name.strip().casefold()]
    if name not in names and len(alike) != 1:
        raise ValueError(f"the vectors have no type {quoted(name)}; they have {listed(names)}")
    return _rows_among(file.types, [name] if name in names else alike)


def find_rows(file: VectorFile, keys: list[str], preferred_type: str | None) -> np.ndarray:
    """A key is an id or type:id. An id that several types have is that of the preferred type."""
    ids, index = canonical(file.ids), defaultdict(list)
    spellings = [normalize("NFD", own) for key in keys for own in (key, key.partition(":")[2])]
    for row in _rows_among(ids, spellings).tolist():
        index[ids[row].as_py()].append(row)

    def rows_of(node: str, type_name: str = "") -> list[int]:
        rows, wanted = index[normalize("NFD", node)], type_name.strip().casefold()
        return [row for row in rows if not type_name or type_of(row).casefold() == wanted]

    def type_of(row: int) -> str:
        return "" if file.types is None else file.types[row].as_py()

    found = []
    for key in keys:
        type_name, colon, rest = key.partition(":")
        rows = (rows_of(rest, type_name) if colon and type_name else []) or rows_of(key)
        if len(rows) > 1 and preferred_type:
            rows = rows_of(key, preferred_type) or rows
        if not rows:
            example = quoted(file.ids[0].as_py())
            raise ValueError(f"the vectors have no id {quoted(key)}; their first is {example}")
        if len(rows) > 1:
            choices = list(dict.fromkeys(f"{type_of(row)}:{key}" for row in rows))
            advice = f": ask for one of {listed(choices)}" * (len(choices) > 1)
            raise ValueError(f"the vectors have {len(rows)} rows for the id {quoted(key)}{advice}")
        found.append(rows[0])
    return np.array(found)


def _rows_among(cells: pa.Array, texts: list[str]) -> np.ndarray:
    return np.flatnonzero(pc.is_in(cells, pa.array(texts, cells.type)))


def nearest(values: np.ndarray, rows: np.ndarray, k: int, among: np.ndarray | None) -> Nearest:
    """The k other rows with the highest cosine to each of `rows`. Ties go to the earlier row."""
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
    if not np.isfinite(lengths).all():
        raise ValueError("the vectors' values are too large to compare")
    lengths[lengths == 0] = 1
    among = np.arange(len(values)) if among is None else among
    parts, step = [], max(1, _SCORES_AT_ONCE // len(values))
    for block in np.split(rows, range(step, len(rows), step)):
        cosines = (values[block] / lengths[block, None]) @ values.T / lengths
        for row, own in zip(block, cosines.clip(-1, 1), strict=True):
            others = among[among != row]
            if k < len(others):
                others = others[own[others] >= np.partition(own[others], -k)[-k]]
            best = others[np.argsort(-own[others], kind="stable")[:k]]
            parts.append((np.full(len(best), row), best, np.arange(len(best)) + 1, own[best]))
    return Nearest(*map(np.concatenate, zip(*parts, strict=True)))
