"""Node ids as typed, and their numbers."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from itertools import compress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables.table import TEXT, Storage, Table
from crgnn.wording import counted, option, quoted

# Hashing is most of the time of reading, and Arrow does it on one thread. Each part holds most ids.
_MOST_PARTS, _LEAST_CELLS_A_PART = 4, 1 << 18
_MOST_IDS_COMPARED = 1 << 20

BETWEEN_IDS = r"[\s,;:|\[\]{}'\"]+"  # In one cell, as in 0: 1 and [1, 2].

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
WITH_A_POINT = r"^(-?\d+)(?:\.0+|,00?)$"  # How pandas saves an integer in a column with a gap.
_FLOAT = r"^-?\d+\.0$|^\d(\.\d+[eE]\+?|[eE]\+)[01]?\d$"  # R writes 100000 as 1e+05.
NO_IDS = pa.chunked_array([], pa.int64())

Cells: TypeAlias = pa.Array | pa.ChunkedArray


def id_cells(table: Table, at: int) -> pa.ChunkedArray:
    """A column of ids, as integers if the file has those, and else as text."""
    cells = table.columns[at]
    if fits_int64(cells.type) and not cells.null_count:
        return cells
    cells = text_cells(table, at, _as_id_text)
    if (row := pc.index(cells, "").as_py()) >= 0:
        raise ValueError(f"{table.where(row, at)}: the id is empty")
    return cells


def text_cells(
    table: Table, at: int, convert: Callable[[Table, int], pa.ChunkedArray] = Table.text
) -> pa.ChunkedArray:
    """A column as text, which lies where its table does."""
    if (cells := table.columns[at]).type == TEXT and not cells.null_count:
        return cells
    return table.rebuilt(replace(c, columns=[convert(c, at)]) for _, c in table.chunks()).columns[0]


def _as_id_text(table: Table, at: int) -> pa.ChunkedArray:
    if not pa.types.is_floating((cells := table.columns[at]).type):
        return table.text(at)
    # pandas turns integers into floats beside a gap.
    exact = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
    spoilt = pc.or_(pc.not_equal(pc.floor(cells), cells), pc.greater_equal(pc.abs(cells), exact))
    if (row := pc.index(spoilt, True).as_py()) >= 0:
        raise ValueError(
            f"{table.where(row, at)}: the id {cells[row].as_py()} is a floating-point number, "
            "which may have lost digits; store ids as integers or text"
        )
    return cells.cast(pa.int64()).cast(TEXT).fill_null("")


def fits_int64(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) and kind != pa.uint64())


def common_type(columns: Iterable[Cells]) -> pa.DataType:
    """The one in which ids are compared."""
    return pa.int64() if all(fits_int64(own.type) for own in columns if len(own)) else TEXT


def number(
    columns: list[pa.ChunkedArray],
    storage: Storage | None = None,
    known: pa.ChunkedArray = NO_IDS,
    ordered: bool = True,
) -> tuple[list[np.ndarray], pa.ChunkedArray]:
    """The number of each cell's id, and the ids that are not among the distinct `known` ones.

    The known ids come first, and the others follow, in their natural order if `ordered`. Unicode's
    ways to write one text, such as é and e with an accent, are one id, as it was first typed.
    """
    if storage:
        return storage.number(columns, known, ordered)
    kind, start = common_type([known, *columns]), len(known)
    chunks = [own.cast(kind) for cells in (known, *columns) for own in cells.chunks if len(own)]
    numbers, ids = _encode_in_threads(pa.chunked_array(chunks or [pa.array([], kind)]))
    if kind == TEXT and not _is_ascii(ids):
        merged, distinct = _encode(pa.chunked_array([canonical(ids)]))
        if len(distinct) < len(ids):
            rows = np.concatenate([np.full(start, -1), *(np.arange(len(own)) for own in columns)])
            typed = numbers[rows.argsort(kind="stable")]
            numbers, ids = merged[numbers], ids.take(typed[np.unique(merged[typed], True)[1]])
    numbers, others = numbers[start:], ids[start:]
    if ordered and len(others):
        ranks, order = np.arange(len(ids), dtype=np.int32), natural_order(others).astype(np.int64)
        ranks[start + order] = ranks[start:].copy()
        numbers, others = ranks[numbers], others.take(order)
    ends = np.cumsum([len(own) for own in columns], dtype=np.int64)
    return np.split(numbers, ends)[:-1], pa.chunked_array([others])


def canonical(cells: Cells) -> Cells:
    return cells if _is_ascii(cells) else pc.utf8_normalize(cells, "NFD")


def places_in(cells: Cells, ids: Cells) -> np.ndarray:
    """Where each cell is among the ids, or −1."""
    if common_type([cells, ids]) == TEXT:
        cells, ids = canonical(cells.cast(TEXT)), canonical(ids.cast(TEXT))
    return pc.index_in(cells, ids).fill_null(-1).to_numpy()


def matches(cells: Cells, values: list[str]) -> Iterator[pa.Array]:
    """Where each cell is among a few distinct values, or null. It takes a chunk at a time."""
    wanted, kind = pa.array(values, TEXT), common_type([cells])
    if kind != TEXT:  # Few values become integers, in place of many cells becoming text.
        whole = [int(v) if _INTEGER.fullmatch(v) and abs(int(v)) < 2**63 else None for v in values]
        wanted = pa.array(whole, kind)
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return (pc.index_in(chunk.cast(kind), wanted, skip_nulls=True) for chunk in chunks)


def rows_with(cells: Cells, values: list[str]) -> Iterator[np.ndarray]:
    """Those that have one of a few values, a chunk at a time."""
    start = 0
    for found in matches(cells, values):
        yield start + np.flatnonzero(found.is_valid().to_numpy(zero_copy_only=False))
        start += len(found)


def without_points(ids: Cells) -> Cells:
    return pc.replace_substring_regex(ids, WITH_A_POINT, r"\1")


def occurrences(cells: Cells, values: list[str]) -> np.ndarray:
    """How often a column has each of a few distinct values."""
    found = (places.drop_null().to_numpy() for places in matches(cells, values))
    return sum(
        (np.bincount(own, minlength=len(values)) for own in found), np.zeros(len(values), int)
    )


def count_among(sample: Iterable[str], cells: Cells) -> int:
    """How many of a few ids a column has."""
    forms = [{unicodedata.normalize(f, id_) for f in ("NFC", "NFD")} | {id_} for id_ in set(sample)]
    wanted = [*set().union(*forms)]
    found = set(compress(wanted, occurrences(cells, wanted)))
    return sum(not found.isdisjoint(spellings) for spellings in forms)


def _is_ascii(cells: Cells) -> bool:
    return pc.all(pc.string_is_ascii(cells)).as_py() is not False


def _encode_in_threads(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    parts = min(pa.cpu_count(), _MOST_PARTS, len(cells) // _LEAST_CELLS_A_PART)
    if parts < 2:
        return _encode(cells)
    size = -(-len(cells) // parts)
    with ThreadPoolExecutor(parts) as pool:
        encoded = list(
            pool.map(_encode, (cells[at : at + size] for at in range(0, len(cells), size)))
        )
    merged, ids = _encode(pa.chunked_array([own_ids for _, own_ids in encoded]))
    for own_numbers, own_ids in encoded:
        merged.take(own_numbers, out=own_numbers, mode="clip")
        merged = merged[len(own_ids) :]
    return np.concatenate([numbers for numbers, _ in encoded]), ids


def _encode(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """A number for each cell, in order of first use, and the distinct cells."""
    encoded = cells.dictionary_encode().chunks or [pa.array([], cells.type).dictionary_encode()]
    return np.concatenate([chunk.indices.to_numpy() for chunk in encoded]), encoded[-1].dictionary


def natural_order(ids: pa.Array) -> np.ndarray:
    """The order that sorts text, or whole numbers by value."""
    if fits_int64(ids.type) and (pc.min(ids).as_py() or 0) >= 0:
        return pc.sort_indices(ids).to_numpy()
    keys = {"text": (ids := ids.cast(TEXT))}
    if pc.all(pc.ascii_is_decimal(ids)).as_py():
        keys = {"digits": pc.binary_length(ids), **keys}
    return pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()


def describe_oddities(ids: Cells, as_typed: bool) -> list[str]:
    """Ids are never corrected, so those that look like slips are pointed out."""
    if (ids := ids[:_MOST_IDS_COMPARED]).type != TEXT:
        return []
    worded = ids.filter(pc.invert(pc.ascii_is_decimal(ids)))
    floats = worded[:0] if as_typed else worded.filter(pc.match_substring_regex(worded, _FLOAT))
    whole = pa.array([f"{Decimal(own).normalize():f}" for own in floats.to_pylist()], TEXT)
    twice = floats.filter(pc.is_in(whole, ids)) if len(floats) else floats
    if len(twice):
        raise ValueError(
            f"the id {quoted(twice[0].as_py())} also occurs as a whole number: write them alike, "
            f"or pass {option('odd_ids', 'keep')} if they are two nodes"
        )
    if 0 < 2 * len(worded) < len(ids):
        count, example = counted(len(worded), "id"), quoted(worded[0].as_py())
        return [f"most ids are whole numbers; kept {count} of another form, such as {example}"]
    plain = _is_ascii(worded)
    alike = pc.ascii_lower(worded) if plain else pc.utf8_lower(pc.utf8_normalize(worded, "NFKC"))
    if alike.equals(worded):
        return []
    counts = alike.value_counts()
    twins = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(twins):
        return []
    example = quoted(twins[0].as_py())
    return [f"kept apart the spellings of {counted(len(twins), 'id')}, such as {example}"]


def in_given_type(ids: Cells, origins: list[pa.DataType], source: str) -> Cells:
    """Integers if every column that they came from held integers, else text."""
    if origins and all(pa.types.is_integer(k) or pa.types.is_floating(k) for k in origins):
        return ids.cast(pa.uint64() if pa.uint64() in origins else pa.int64())
    ids = ids.cast(TEXT)
    if (at := pc.index(pc.match_substring_regex(ids, r"[\r\n\x00]"), True).as_py()) >= 0:
        raise ValueError(f"{source}: the id {quoted(ids[at].as_py())} holds a line break or a NUL")
    return ids


def as_text(ids: np.ndarray | Cells) -> Cells:
    if not isinstance(ids, np.ndarray):
        return ids.cast(TEXT)
    if ids.dtype.kind in "iu":
        return pa.array(ids.astype(ids.dtype.newbyteorder("="), copy=False)).cast(TEXT)
    return pa.array(map(str, ids), TEXT, size=len(ids))
