"""The numbers of one type's nodes, as `io/from_tables.py` gives them, with the ids in DuckDB."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from crgnn.preparing.edges import ENDS, StagedEdges
from crgnn.preparing.workspace import Database, Workspace, count_rows, read_batches, rows_of
from crgnn.tables.table import TEXT

_BITS_OF_A_ROW, _BYTES_AN_ID = 41, 64


class Strangers(NamedTuple):
    """The ids that the edges have and the known ones lack."""

    nodes: int
    example: str
    where: str
    are_all: bool  # Whether no end of an edge is a known id.


class Numbering:
    """Two spellings that Unicode takes for one text are one id, as it was first typed."""

    def __init__(self, ends: list[tuple[StagedEdges, int]], workspace: Workspace) -> None:
        self._ends, self._workspace = ends, workspace
        self._are_integers = all(edges.are_integers[side] for edges, side in ends)
        self._known: Path | None = None  # Each id, in the order of the nodes.
        self._met: Path | None = None  # The edges' other spellings: id, key, place and node.
        self._added: Path | None = None  # The strangers that are nodes: id and key, in order.

    def know(self, ids: Iterator[pa.ChunkedArray], are_integers: bool) -> None:
        self._are_integers &= are_integers
        kind = pa.int64() if self._are_integers else TEXT
        self._known = self._workspace.staged(
            "ids", (pa.table({"id": own.cast(kind)}) for own in ids)
        )

    @property
    def known(self) -> int:
        return count_rows(self._known) if self._known else 0

    @property
    def added(self) -> int:
        return count_rows(self._added) if self._added else 0

    def repeats(self, database: Database) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose id is also on an earlier one, and that row."""
        keys = f"({self._known_keys})"
        firsts = f"SELECT key, min(node) AS first FROM {keys} GROUP BY key HAVING count(*) > 1"
        query = f"SELECT node, first FROM {keys} JOIN ({firsts}) USING (key) WHERE node > first"
        path = database.write("checking the ids", f"{query} ORDER BY node")
        found = pyarrow.parquet.ParquetFile(path).read()
        return found[0].to_numpy(), found[1].to_numpy()

    def meet(self, database: Database) -> Strangers | None:
        """Looks through the edges for the ids that are not known as they are spelled."""
        if not self._ends:
            return None
        ends = " UNION ALL ".join(
            f"SELECT {self.cast(ENDS[side])} AS id, ({file}::BIGINT << {_BITS_OF_A_ROW}) + 2 * "
            f"file_row_number + {side} AS place FROM {rows_of(edges.path)}"
            for edges, side in self._ends
            for file in [self._files.index(edges)]
        )
        ends = f"({ends}) ANTI JOIN {self._known_rows} USING (id)" if self._known else f"({ends})"
        values = f"id, {self._key('id')} AS key, min(place) AS place, count(*) AS uses"
        query = f"SELECT {values}, NULL::BIGINT AS node FROM {ends} GROUP BY id"
        if self._known:
            query = f"FROM ({query}) m LEFT JOIN ({self._known_keys}) k USING (key)"
            query = f"SELECT id, key, place, uses, k.node {query}"
        self._met = database.write("finding the nodes", query)
        query = "SELECT count(DISTINCT key), arg_min(id, place), min(place), sum(uses)"
        ((count, example, place, uses),) = database.run(
            "finding the nodes", f"{query} FROM {self._strangers}"
        )
        if not count:
            return None
        file, row = divmod(place, 1 << _BITS_OF_A_ROW)
        are_all = uses == sum(count_rows(edges.path) for edges, _ in self._ends)
        where = self._files[file].where(*divmod(row, 2)) if self._known else ""
        return Strangers(count, str(example), where, are_all)

    def add_strangers(self, database: Database) -> None:
        new = f"SELECT arg_min(id, place) AS id, key FROM {self._strangers} GROUP BY key"
        whole = "id >= 0" if self._are_integers else "regexp_full_match(id, '[0-9]+')"
        ((by_value,),) = database.run(
            "sorting the ids", f"SELECT bool_and({whole}) FROM {self._strangers}"
        )
        order = "id::VARCHAR" if not by_value else "id" if self._are_integers else "strlen(id), id"
        self._added = database.write("sorting the ids", f"FROM ({new}) ORDER BY {order}")

    def numbers(self, first: int) -> str:
        """A query for each spelling of an id, with its node in the whole graph."""
        found = (
            [f"SELECT id, file_row_number AS node FROM {self._known_rows}"] if self._known else []
        )
        if self._met:
            found.append(f"SELECT id, node FROM {rows_of(self._met)} WHERE node IS NOT NULL")
        if self._added:
            added = f"{self._strangers} m JOIN {rows_of(self._added)} a USING (key)"
            found.append(f"SELECT m.id, {self.known} + a.file_row_number AS node FROM {added}")
        return f"SELECT id, ({first} + node)::INTEGER AS node FROM ({' UNION ALL '.join(found)})"

    def ids(self) -> Iterator[pa.Array]:
        """As text, in the order of the nodes."""
        for path in filter(None, (self._known, self._added)):
            for batch in read_batches(path, self._workspace.piece_bytes // _BYTES_AN_ID, ["id"]):
                yield batch[0].cast(TEXT)

    def cast(self, column: str) -> str:
        return column if self._are_integers else f"{column}::VARCHAR"

    def _key(self, column: str) -> str:
        return column if self._are_integers else f"nfc_normalize({column})"

    @property
    def _files(self) -> list[StagedEdges]:
        return list(dict.fromkeys(edges for edges, _ in self._ends))

    @property
    def _known_rows(self) -> str:
        assert self._known
        return rows_of(self._known)

    @property
    def _known_keys(self) -> str:
        return f"SELECT {self._key('id')} AS key, file_row_number AS node FROM {self._known_rows}"

    @property
    def _strangers(self) -> str:
        assert self._met
        return f"(FROM {rows_of(self._met)} WHERE node IS NULL)"
