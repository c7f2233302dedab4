"""The nodes' numbers in place of the edges' ids."""

from pathlib import Path

import numpy as np

from crgnn.io.schema import Schema
from crgnn.ops.sparse import MAX_SIDE
from crgnn.preparing.edges import ENDS, NumberedEdges, StagedEdges
from crgnn.preparing.nodes import Nodes
from crgnn.preparing.workspace import Database, Workspace, count_rows, rows_of
from crgnn.wording import counted

Key = tuple[str, str, str]


class Joining:
    def __init__(
        self,
        schema: Schema,
        nodes: dict[str, Nodes],
        edges: list[tuple[Key, StagedEdges]],
        is_typed: bool,
        workspace: Workspace,
    ) -> None:
        self._schema, self._nodes, self._edges, self._workspace = schema, nodes, edges, workspace
        self._names = [  # Of each table's relations, by their numbers in its file.
            [*own.relations] if own.table.relations is not None else [key[1]] * is_typed
            for key, own in edges
        ]
        keys = (
            (k[0], name, k[2])
            for (k, _), names in zip(edges, self._names, strict=True)
            for name in sorted(names)
        )
        self._relations = list(dict.fromkeys(keys))

    @property
    def starts(self) -> dict[str, int]:
        counts = [own.count for own in self._nodes.values()]
        if sum(counts) > MAX_SIDE:
            raise ValueError(f"a graph has at most {MAX_SIDE:,} nodes, not {sum(counts):,}")
        return dict(zip(self._nodes, np.cumsum([0, *counts]).tolist(), strict=False))

    def numbered(self) -> NumberedEdges:
        """If the node tables have every id, as they usually do, one join shows it."""
        paths = self._join() if all(own.numbering.known for own in self._nodes.values()) else []
        if not paths or any(self._lost(paths)):
            for path in paths:
                path.unlink()
            for own in self._nodes.values():
                with self._schema.reading(own.source.place):
                    own.meet()
            paths = self._join()
        for name, own in self._nodes.items():
            lost = zip(self._edges, self._lost(paths), strict=True)
            if own.dropped_for:
                count = sum(count for (key, _), count in lost if name in key[::2])
                own.notes.append(f"dropped {counted(count, 'edge')} to {own.dropped_for}")
        return NumberedEdges(paths, self._schema.directed, self._relations)

    def times(self) -> Path | None:
        """In the order of the tables' rows."""
        ends = "a.node AS source, b.node AS target, times, e.file_row_number AS row"
        timed = [
            f"SELECT {ends}, {at} AS file {self._joined(key, own)} AND NOT isnan(times)"
            for at, (key, own) in enumerate(self._edges)
            if own.table.times is not None
        ]
        if not timed:
            return None
        query = f"SELECT source, target, times FROM ({' UNION ALL '.join(timed)})"
        with self._workspace.database() as database:
            return database.write("numbering the times", f"{query} ORDER BY file, row")

    def _lost(self, paths: list[Path]) -> list[int]:
        return [
            own.edges - count_rows(path) for (_, own), path in zip(self._edges, paths, strict=True)
        ]

    def _join(self) -> list[Path]:
        with self._workspace.database() as database:
            return [
                self._write(database, *own, names)
                for own, names in zip(self._edges, self._names, strict=True)
            ]

    def _write(self, database: Database, key: Key, edges: StagedEdges, names: list[str]) -> Path:
        values = ["a.node AS source", "b.node AS target"]
        if names and key[0] == key[2] and not self._schema.directed:
            values = ["least(a.node, b.node) AS source", "greatest(a.node, b.node) AS target"]
        if names:
            places = {own: at for at, own in enumerate(self._relations)}
            numbers = [places[key[0], name, key[2]] for name in names]
            values.append(f"{numbers}[{'relation + 1' if edges.relations else 1}] AS relation")
        values += ["weights"] * (edges.table.weights is not None)
        return database.write(
            "numbering the edges", f"SELECT {', '.join(values)} {self._joined(key, edges)}"
        )

    def _joined(self, key: Key, edges: StagedEdges) -> str:
        query = f"FROM {rows_of(edges.path)} e"
        for alias, name, end in zip("ab", key[::2], ENDS, strict=True):
            numbering = self._nodes[name].numbering
            numbers = numbering.numbers(self.starts[name])
            query += f" JOIN ({numbers}) {alias} ON {numbering.cast(f'e.{end}')} = {alias}.id"
        return f"{query} WHERE {'true' if edges.table.is_edge is None else 'is_edge'}"
