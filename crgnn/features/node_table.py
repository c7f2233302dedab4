"""A graph's node table. It is encoded only when something asks for its features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from crgnn.features.columns import Column
from crgnn.features.kinds import Kind
from crgnn.features.table_encoder import TableEncoder, parse_columns, spread_vectors
from crgnn.features.text_model import TextModel
from crgnn.graph import NodeData
from crgnn.graph.array_checks import checked_features
from crgnn.graph.lazy import Lazy, MaybeLazy
from crgnn.graph.matrices import Matrix
from crgnn.runtime.paging import Stacked
from crgnn.runtime.run import PLAIN_RUN, Run
from crgnn.tables.table import Table
from crgnn.wording import option


def encoder_of(data: NodeData) -> TableEncoder | None:
    return data.encoded.encoder if isinstance(data, NodeTable) else None


def encoded_for(data: NodeData, encoder: TableEncoder | None, run: Run) -> NodeData:
    """With the features that a model's training graph had, column for column."""
    encoded = data
    if isinstance(data, NodeTable):
        encoded = data.encoded_by(encoder, run)
    elif encoder:
        encoder.check_has_columns(None)
    if encoded.features is None:
        has = "no node features" if data.features is None else "a node table in its place"
        raise ValueError(f"the model reads a matrix of features, and the graph has {has}")
    return encoded


class _Parsed(NamedTuple):
    columns: dict[int, Column]
    matrix: Matrix | None


@dataclass
class _Computed:
    """A matrix that is made anew for each read."""

    make: Callable[[], Any]
    shape: tuple[int, int]

    def __getitem__(self, rows: slice) -> Any:
        return self.make()[rows]


class Encoded:
    features = MaybeLazy[Any]()  # The table's, then those that came as a matrix.

    def __init__(self, encoder: TableEncoder | None, features: Any, notes: list[str]) -> None:
        """It has no encoder if no column tells the nodes apart."""
        self.encoder, self.features, self.notes = encoder, features, notes

    @property
    def matrix(self) -> Matrix | None:
        if self.encoder is None or self.features is None:
            return self.features
        rest = self.features[:, self.encoder.width :]
        return checked_features(rest) if rest.shape[1] else None


class NodeTable(NodeData):
    """A row for each node, beside any features that came as a matrix.

    The columns in `kinds` are parsed at once, so that a bad cell is an error of the loading.
    """

    cells = MaybeLazy[Table]()
    # If the features stay in their files: each chunk's number of rows, and what reads its cells.
    chunks: Callable[[], Iterator[tuple[int, Callable[[], Table]]]] | None = None

    def __init__(self, cells: Table, kinds: dict[int, Kind], matrix: Matrix | None) -> None:
        cells, kinds = spread_vectors(cells, kinds)
        self.cells, self.kinds = cells, kinds
        # One replaces the other, so that the features lie in memory once.
        self._content: _Parsed | Encoded = _Parsed(parse_columns(cells, kinds), matrix)

    @classmethod
    def of_encoded(
        cls, cells: Table | Lazy[Table], kinds: dict[int, Kind], content: Encoded
    ) -> Self:
        self = cls.__new__(cls)
        self.cells, self.kinds, self._content = cells, kinds, content
        return self

    @property
    def encoded(self) -> Encoded:
        """By an encoder that is fitted to this table, unless `encoded_by` gave it another."""
        if isinstance(content := self._content, _Parsed):
            notes: list[str] = []
            encoder = TableEncoder.fit(content.columns, self.kinds, notes)
            content = self._content = self._encode(encoder, content, notes, PLAIN_RUN)
        return content

    @property
    def features(self) -> Matrix | None:
        return self.encoded.features

    def encoded_by(self, encoder: TableEncoder | None, run: Run) -> NodeData:
        if isinstance(content := self._content, Encoded):
            if content.encoder == encoder:
                return self
            if self.chunks:
                return NodeData(self._encoded_in_chunks(encoder, run.alone()))
            content = _Parsed({}, content.matrix)
        return self._with(self.cells, self._encode(encoder, content, [], run))

    @property
    def notes(self) -> list[str]:
        return self.encoded.notes

    @property
    def has_text(self) -> bool:
        return Kind.TEXT in self.kinds.values()

    def with_text_model(self, model: TextModel, run: Run) -> Self:
        """Encoded at once, by an encoder that is fitted to this table and reads text by `model`."""
        if isinstance(content := self._content, Encoded):
            if content.encoder and content.encoder.text_models == {model}:
                return self
            content = _Parsed(parse_columns(self.cells, self.kinds), content.matrix)
        notes: list[str] = []
        encoder = TableEncoder.fit(content.columns, self.kinds, notes, model, run)
        if not (encoder and encoder.text_models):
            raise ValueError(f"{option('text_model')} needs texts that differ between nodes")
        return self._with(self.cells, self._encode(encoder, content, notes, run))

    def take(self, nodes: np.ndarray) -> Self:
        rows = super().take(nodes).features
        return self._with(self.cells.take(nodes), Encoded(self.encoded.encoder, rows, []))

    def _encoded_in_chunks(self, encoder: TableEncoder | None, run: Run) -> Any:
        """A chunk's cells are read and encoded whenever its rows are asked for."""
        assert self.chunks
        own, first, parts = self.encoded, 0, []
        width = self.width - (own.encoder.width if own.encoder else 0)
        width += encoder.width if encoder else 0

        def encode(read: Callable[[], Table], rows: slice) -> Any:
            features = None if own.features is None else own.features[rows]
            chunk = self._with(read(), Encoded(own.encoder, features, []))
            return chunk.encoded_by(encoder, run).features

        for count, read in self.chunks():
            rows = slice(first, first := first + count)
            parts.append(_Computed(partial(encode, read, rows), (count, width)))
        return Stacked(parts or [np.empty((0, width), np.float32)]) if width else None

    def _with(self, cells: Table, content: Encoded) -> Self:
        return self.of_encoded(cells, self.kinds, content)

    def _encode(
        self, encoder: TableEncoder | None, parsed: _Parsed, notes: list[str], run: Run
    ) -> Encoded:
        if encoder is None:
            return Encoded(None, parsed.matrix, notes)
        x = encoder.apply(self.cells, parsed.columns, notes, run)
        return Encoded(encoder, with_matrix(x, parsed.matrix), notes)


def with_matrix(encoded: Matrix, matrix: Matrix | None) -> Matrix:
    """A table's features, then those that came as a matrix."""
    if matrix is not None:
        blocks = [encoded, matrix]
        dense = not any(map(sp.issparse, blocks))
        encoded = np.hstack(blocks) if dense else sp.hstack(list(map(sp.csr_array, blocks)))
    return checked_features(encoded)
