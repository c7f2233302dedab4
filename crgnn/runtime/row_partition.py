"""A matrix with a row for each node, of which each worker holds a stretch.

All the workers must make the same calls in the same order. A graph in memory has a partition with
one worker, who holds every row, so the same code serves both.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, TypeVar, cast

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.runtime.paging import fetched, inverse_of
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.run import PLAIN_RUN, Run
from crgnn.runtime.workers import Workers

T = TypeVar("T")


@dataclass(frozen=True)
class RowPartition:
    bounds: tuple[int, ...]  # The first row of each worker, and then the number of rows.
    run: Run = PLAIN_RUN

    @property
    def workers(self) -> Workers:
        return self.run.workers

    @property
    def total(self) -> int:
        return self.bounds[-1]

    @property
    def own(self) -> slice:
        return slice(*self.bounds[self.workers.rank : self.workers.rank + 2])

    @property
    def size(self) -> int:
        return self.own.stop - self.own.start

    @property
    def is_spread(self) -> bool:
        return self.workers.count > 1

    def within(self, first: int, count: int) -> Self:
        """Of some consecutive rows, numbered from 0."""
        return replace(self, bounds=tuple(min(max(b - first, 0), count) for b in self.bounds))

    def among(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places of those rows that this worker holds, and their numbers among its own."""
        places = np.flatnonzero((self.own.start <= rows) & (rows < self.own.stop))
        return places, rows[places] - self.own.start

    def agreed(self, value: T) -> T:
        """The first worker's. Machines round differently, and may find other signs for a basis."""
        if not isinstance(value, Tensor) or not self.is_spread:
            return self.workers.from_first(lambda: value)
        self.workers.broadcast(same := value.contiguous(), owner=0)
        return cast(T, same)

    def sum(self, values: Any) -> Any:
        """Of a tensor or an array, over the workers."""
        if isinstance(values, Tensor):
            return self.workers.sum(values).to(values.device)
        return self.sum(torch.from_numpy(np.array(values))).numpy()

    def mean(self, own_mean: Any) -> Any:
        """Over all rows, from that over this worker's."""
        return self.sum(own_mean * (self.size / self.total)) if self.is_spread else own_mean

    def view(self, own: Any) -> Any:
        """The whole matrix, from this worker's rows. Reading any of its rows is a collective."""
        return _View(self, own) if self.is_spread else own

    def take(self, own: Any, rows: np.ndarray) -> Any:
        """Any rows of a tensor, an array or a sparse matrix. Each worker may ask for others."""
        if not self.is_spread:
            return fetched(own, rows)
        workers, owners = self.workers, np.searchsorted(self.bounds[1:-1], rows, "right")
        order, one_each = np.argsort(owners, kind="stable"), np.ones(workers.count, int)
        wanted = np.bincount(owners, minlength=workers.count)
        given = self._exchange(wanted, one_each, one_each)
        asked = self._exchange(rows[order].astype(np.int64), wanted, given)
        return self._exchange(fetched(own, asked - self.own.start), given, wanted)[
            inverse_of(order)
        ]

    def whole(self, own: np.ndarray) -> np.ndarray:
        """Every worker's rows. A large matrix lies in a file."""
        if not self.is_spread:
            return own
        width = int(np.prod(own.shape[1:]))
        out = self.run.spacious(self.total, width, own.dtype.type).reshape(-1, *own.shape[1:])
        most = next(row_blocks(self.total, width)).stop
        for rows, values in self.in_turn(torch.from_numpy(own).__getitem__, most):
            out[rows] = values.numpy()
        return np.asarray(out)

    def in_turn(self, own: Callable[[slice], Tensor], most: int) -> Iterator[tuple[slice, Tensor]]:
        """All the rows, `most` at a time, from a function that gives some of this worker's.

        Each chunk is valid until the next is asked for. In every turn each worker sends to one
        other and receives from one, so all the links are busy.
        """
        workers, longest = self.workers, max(b - a for a, b in pairwise(self.bounds))
        for start in range(0, longest, most):
            chunk = own(slice(start, start + most))
            room = chunk.new_empty((min(most, longest) * self.is_spread, *chunk.shape[1:]))
            for distance in range(workers.count):
                owner = (workers.rank - distance) % workers.count
                first, last = self.bounds[owner] + start, self.bounds[owner + 1]
                sent, received = np.zeros((2, workers.count), int)
                sent[(workers.rank + distance) % workers.count] = len(chunk)
                received[owner] = count = min(max(last - first, 0), most)
                values = (
                    workers.exchange(chunk, sent, received, room[:count]) if distance else chunk
                )
                if count:
                    yield slice(first, first + count), values
            del chunk, room, values

    def _exchange(self, x: Any, sent: np.ndarray, received: np.ndarray) -> Any:
        """x has so many rows for each worker, and the result so many from each."""
        if isinstance(x, Tensor):
            room = x.new_empty((int(received.sum()), *x.shape[1:]))
            return self.workers.exchange(x, sent, received, room)
        if not sp.issparse(x):
            return self._exchange(torch.from_numpy(x), sent, received).numpy()
        lengths = self._exchange(np.diff(x.indptr).astype(np.int64), sent, received)
        indptr = np.concatenate([[0], lengths.cumsum()])
        counts = (
            np.diff(p[n.cumsum()], prepend=0) for p, n in ((x.indptr, sent), (indptr, received))
        )
        entries = np.stack([x.data.view(np.int32), x.indices.astype(np.int32)], axis=1)
        data, indices = self._exchange(entries, *counts).T.copy()
        return sp.csr_array((data.view(np.float32), indices, indptr), (len(lengths), x.shape[1]))


@dataclass(frozen=True)
class _View:
    partition: RowPartition
    own: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.partition.total, *self.own.shape[1:]

    def __len__(self) -> int:
        return self.partition.total

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        return self.partition.take(self.own, numbers)
