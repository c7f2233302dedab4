"""What people call the nodes: a column of names or titles. This must not import torch."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from crgnn.ingest.guesses import id_columns
from crgnn.ingest.schema_sections import NodeSection
from crgnn.ingest.sources import NodeSource, ids_of
from crgnn.ingest.table_opener import TableOpener
from crgnn.tables.ids import places_in
from crgnn.tables.table import Column, words_of
from crgnn.wording import ONE_TYPE, listed, option

_NAMES = ("name", "title")
_RUN_TOGETHER = ("username", "fullname", "displayname", "nickname")


def find_names(header: list[str], among: Iterable[int], thing: str = "") -> int | None:
    """The column called name or title, else one like film_title. That of the `thing` is first."""
    words = {at: words_of(header[at]) for at in among}
    named = [at for at, own in words.items() if own and own[-1] in _NAMES + _RUN_TOGETHER]

    def doubt(at: int) -> tuple[bool, bool, bool]:
        # A director_name is somebody else's, and a movie_title is not.
        *owner, last = words[at]
        return bool(owner), owner != words_of(thing), bool(owner) != (last == "title")

    return min(named, key=doubt, default=None)


def read_names(
    path: Path,
    ids: pa.Array,
    id_column: Column | None,
    name_column: Column | None,
    header: bool | None,
) -> pa.Array:
    """Looks the nodes' names up in a node table.

    Args:
        path: A table with a row for each of some nodes.
        ids: The nodes' ids, as text.
        id_column: The table's column of ids. By default it is found as for a node table.
        name_column: Its column of names. By default it is the one called a name or a title, or
            the second of two.
        header: Whether its first row is a header. By default that is guessed.

    Returns:
        Each node's name as text, or null if the table lacks the node.
    """
    section = NodeSection(table=path, header=header, id_column=id_column, label_column=name_column)
    source = NodeSource(section, table=TableOpener(None, []).keyed(section, "node"))
    id_columns.infer(source, ONE_TYPE, lambda: [pa.chunked_array([ids])], [])
    table, own = source.rows, ids_of(source)
    others = [
        at for at in range(len(table.columns)) if at not in id_columns.id_like_columns(source)
    ]
    at = find_names(table.names, others) if name_column is None else table.find(name_column)
    if at is None and len(others) != 1:
        raise ValueError(
            f"{path} has no column called a name or a title: choose one of {listed(table.names)} "
            f"with {option('name_column')}"
        )
    rows = places_in(ids, own)
    if (rows < 0).all():
        raise ValueError(f"{path} has none of the nodes: name its ids with {option('id_column')}")
    return (
        table.text(others[0] if at is None else at)
        .combine_chunks()
        .take(pa.array(rows, mask=rows < 0))
    )
