"""Node ids as typed, and their numbers."""

import unicodedata
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables.table import TEXT, Table
from crgnn.wording import counted, quoted

# Hashing is most of the time of reading, and Arrow does it on one thread. Each part holds most ids.
_MOST_PARTS, _LEAST_CELLS_A_PART = 4, 1 << 18

BETWEEN_IDS = r"[\s,;:|\[\]{}'\"]+"  # In one cell, as in 0: 1 and [1, 2].

Cells: TypeAlias = pa.Array | pa.ChunkedArray


def id_cells(table: Table, at: int, or_integers: bool = False) -> pa.ChunkedArray:
    """A column of ids as text, or if that is allowed as the int64 that they fit."""
    cells = table.columns[at]
    if or_integers and fits_int64(cells.type) and not cells.null_count:
        return cells.cast(pa.int64())
    if pa.types.is_floating(cells.type):  # pandas turns integers into these beside a gap.
        exact = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
        spoilt = pc.or_(
            pc.not_equal(pc.floor(cells), cells), pc.greater_equal(pc.abs(cells), exact)
        )
        if (row := pc.index(spoilt, True).as_py()) >= 0:
            raise ValueError(
                f"{table.where(row, at)}: the id {cells[row].as_py()} is a floating-point number, "
                "which may have lost digits; store ids as integers or text"
            )
        cells = cells.cast(pa.int64()).cast(TEXT).fill_null("")
    else:
        cells = table.text(at)
    if (row := pc.index(cells, "").as_py()) >= 0:
        raise ValueError(f"{table.where(row, at)}: the id is empty")
    return cells


def fits_int64(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) and kind != pa.uint64())


def encode(
    columns: list[pa.ChunkedArray], known: pa.ChunkedArray | None = None
) -> tuple[np.ndarray, pa.Array]:
    """A number for each cell of `known` and a table's columns, end to end, in order of first use;
    and their ids.

    Unicode's ways to write one text, such as é and e with an accent, are one id, as first typed.
    """
    numbers, ids = _encode_exactly(columns if known is None else [known, *columns])
    if _is_ascii(ids):
        return numbers, ids
    merged, distinct = _encode(pa.chunked_array([canonical(ids)]))
    if len(distinct) == len(ids):
        return numbers, ids
    start = 0 if known is None else len(known)
    by_row = np.concatenate([numbers[:start], numbers[start:].reshape(len(columns), -1).T.ravel()])
    return merged[numbers], ids.take(by_row[np.unique(merged[by_row], return_index=True)[1]])


def canonical(cells: Cells) -> Cells:
    return cells if _is_ascii(cells) else pc.utf8_normalize(cells, "NFD")


def places_in(cells: Cells, ids: pa.Array) -> np.ndarray:
    """Where each cell is among the ids, or −1."""
    return pc.index_in(canonical(cells), canonical(ids)).fill_null(-1).to_numpy()


def count_among(sample: Iterable[str], cells: Cells) -> int:
    """How many of a few ids a column has."""
    forms = [{unicodedata.normalize(f, id_) for f in ("NFC", "NFD")} | {id_} for id_ in set(sample)]
    wanted = pa.array(set().union(*forms), TEXT)
    found = set(cells.filter(pc.is_in(cells, wanted)).unique().to_pylist())
    return sum(not found.isdisjoint(spellings) for spellings in forms)


def _is_ascii(cells: Cells) -> bool:
    return pc.all(pc.string_is_ascii(cells)).as_py() is not False


def _encode_exactly(columns: list[pa.ChunkedArray]) -> tuple[np.ndarray, pa.Array]:
    chunks = [chunk for cells in columns for chunk in cells.chunks if len(chunk)]
    if not chunks:
        return np.empty(0, np.int32), pa.array([], TEXT)
    cells = pa.chunked_array(chunks)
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
    encoded = cells.dictionary_encode().chunks
    return np.concatenate([chunk.indices.to_numpy() for chunk in encoded]), encoded[-1].dictionary


def natural_order(ids: pa.Array) -> np.ndarray:
    """The order that sorts text, or whole numbers by value."""
    keys = {"text": ids}
    if pc.all(pc.ascii_is_decimal(ids)).as_py():
        keys = {"digits": pc.binary_length(ids), **keys}
    return pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()


def describe_oddities(ids: pa.Array) -> list[str]:
    """Ids are never corrected, so those that look like slips are pointed out."""
    worded = ids.filter(pc.invert(pc.ascii_is_decimal(ids)))
    if 0 < 2 * len(worded) < len(ids):
        count, example = counted(len(worded), "id"), quoted(worded[0].as_py())
        return [f"most ids are whole numbers; kept {count} of another form, such as {example}"]
    floats = worded.filter(pc.ends_with(worded, ".0"))
    if len(floats) and len(
        floats := floats.filter(pc.is_in(pc.utf8_slice_codeunits(floats, 0, -2), ids))
    ):
        count, example = counted(len(floats), "id"), quoted(floats[0].as_py())
        return [f"kept {count} such as {example} apart from the same without .0"]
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


def in_given_type(ids: pa.Array, origins: list[pa.DataType], source: str) -> pa.Array:
    """Integers if every column that they came from held integers, else text."""
    if origins and all(pa.types.is_integer(k) or pa.types.is_floating(k) for k in origins):
        return ids.cast(pa.uint64() if pa.uint64() in origins else pa.int64())
    if (at := pc.index(pc.match_substring_regex(ids, r"[\r\n\x00]"), True).as_py()) >= 0:
        raise ValueError(f"{source}: the id {quoted(ids[at].as_py())} holds a line break or a NUL")
    return ids


def as_given(ids: pa.Array, origins: list[pa.DataType], source: str) -> np.ndarray:
    return in_given_type(ids, origins, source).to_numpy(zero_copy_only=False)


def as_text(ids: np.ndarray | pa.Array) -> pa.Array:
    if isinstance(ids, pa.Array):
        return ids.cast(TEXT)
    if ids.dtype.kind in "iu":
        return pa.array(ids).cast(TEXT)
    return pa.array(map(str, ids), TEXT, size=len(ids))
