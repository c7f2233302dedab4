"""A prepared graph's features and node tables, whole or as a worker's rows in their files."""

# Properties take the place of attributes here.
# mypy: disable-error-code="override"

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from crgnn.features.kinds import Kind
from crgnn.features.node_table import Encoded, NodeTable
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import DataByType, NodeData, NodeTypes
from crgnn.io.descriptions import Description
from crgnn.io.prepared.folder import Folder
from crgnn.io.prepared.layout import MANIFEST, REMEDY
from crgnn.runtime import scratch
from crgnn.runtime.blocks import row_blocks
from crgnn.runtime.memory import require_memory
from crgnn.runtime.paging import Stacked
from crgnn.tables.table import Table


def node_data_in(folder: Folder, types: NodeTypes, whole: bool) -> DataByType:
    kinds = (_Matrix, _Table) if whole else (_OwnMatrix, _OwnTable)
    found: dict[str, NodeData] = {
        own.name: kinds[bool(own.table)](folder, at) for at, own in enumerate(folder.manifest.types)
    }
    return DataByType(types, found)


class _Matrix(NodeData):
    """Its sizes are known without reading it."""

    def __init__(self, folder: Folder, at: int) -> None:
        self._folder, self._at, self._stored = folder, at, folder.manifest.types[at]

    @cached_property
    def _features(self) -> Any:
        if (x := self._folder.features(self._at)) is None:
            return None
        if (nonzeros := self._stored.nonzeros) is not None:
            require_memory(f"the features of {self._folder.path}", 16 * nonzeros)
            return x[:]
        whole = scratch.spacious(len(x), self.width)
        for rows in row_blocks(*whole.shape):
            whole[rows] = x[rows]
        return whole

    @property
    def width(self) -> int:
        return self._stored.width

    @property
    def nonzeros(self) -> int | None:
        return self._stored.nonzeros


class _OwnMatrix(_Matrix):
    @cached_property
    def _features(self) -> Any:
        return self._folder.features(self._at)


class _Table(_Matrix, NodeTable):
    """As `crgnn prepare` encoded it. The cells are read only if something asks for them."""

    @cached_property
    def _rules(self) -> tuple[TableEncoder | None, dict[int, Kind]]:
        table: Any = self._stored.table
        with Description({}, self._folder.path / MANIFEST, REMEDY).reading():
            encoder = TableEncoder.from_description(table.encoder) if table.encoder else None
            return encoder, {int(at): Kind[name] for at, name in table.kinds.items()}

    @property
    def _kinds(self) -> dict[int, Kind]:
        return self._rules[1]

    @cached_property
    def _content(self) -> Encoded:
        return Encoded(self._rules[0], self._features, self.notes)

    @cached_property
    def _cells(self) -> Table:
        groups = list(self._folder.groups_of_cells(self._at))
        size = sum(self._folder.manifest.sizes[name] for name in {name for name, *_ in groups})
        require_memory(f"the node table of {self._folder.path}", 3 * size)
        return self._folder.cells(self._at, groups)

    @property
    def notes(self) -> list[str]:
        return self._stored.table.notes if self._stored.table else []

    def _with(self, cells: Table, content: Encoded) -> Any:
        return NodeTable.of_encoded(cells, self._kinds, content)


class _OwnTable(_OwnMatrix, _Table):
    def encoded_by(self, encoder: TableEncoder | None) -> Any:
        """A model's own encoder reads the cells a row group at a time, when they are asked for."""
        own, first, parts = self.encoded, 0, []
        if encoder == own.encoder:
            return self
        width = self.width - (own.encoder.width if own.encoder else 0)
        width += encoder.width if encoder else 0
        for group in self._folder.groups_of_cells(self._at):
            rows = slice(first, first := first + group[-1])
            parts.append(_EncodedGroup(self, group, rows, encoder, (group[-1], width)))
        features = Stacked(parts or [np.empty((0, width), np.float32)]) if width else None
        return NodeData(features)

    def encode_group(self, group: Any, rows: slice, encoder: TableEncoder | None) -> Any:
        own = self.encoded
        features = None if own.features is None else own.features[rows]
        cells, content = self._folder.cells(self._at, [group]), own._replace(features=features)
        return self._with(cells, content).encoded_by(encoder).features


@dataclass
class _EncodedGroup:
    table: _OwnTable
    group: Any
    rows: slice
    encoder: TableEncoder | None
    shape: tuple[int, int]

    def __getitem__(self, rows: slice) -> Any:
        return self.table.encode_group(self.group, self.rows, self.encoder)[rows]
