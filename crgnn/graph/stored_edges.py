"""Edges that stay in their files. Each worker has its own nodes' rows, and reads them in order."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.ops.blocks import Windows
from crgnn.ops.buffers import aligned, empty
from crgnn.ops.series import product
from crgnn.ops.sparse import identity_matrix
from crgnn.runtime.paging import Stacked, read_in
from crgnn.runtime.progress import counting
from crgnn.runtime.residence import free_bytes
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.uploads import Uploads

_ENTRIES_A_BLOCK, _ROWS_A_BLOCK = 1 << 21, 1 << 17
_BYTES_A_STRIP, _LEAST_ENTRIES_A_STRIP = 1 << 28, 8  # Each strip reads and writes the sums again.
_WINDOWS = 4  # Each takes a pass over the edges.
_ROW_BYTES_ON_A_CARD = 256  # Those of the widest column block.
# Bytes that resident edges leave free: for the positions, which take the most, and for temporaries.
_SPARE_A_NODE, _SPARE = 1 << 10, 1 << 30


class Entries(NamedTuple):
    """Some entries of the matrix, sorted by row, column and kind."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    kinds: Any  # Twice the number of its relation, plus 1 if the edge leads from row to column.


class Rows(NamedTuple):
    """Consecutive rows in CSR form. An edge is in the rows of both its endpoints."""

    first: int
    indptr: np.ndarray  # It need not start at 0.
    indices: np.ndarray
    weights: np.ndarray | None = None  # None if all are 1.
    kinds: np.ndarray | None = None  # None if edges have neither directions nor relations.

    @property
    def span(self) -> slice:
        return slice(int(self.indptr[0]), int(self.indptr[-1]))

    def blocks(self) -> Iterator["Rows"]:
        count = len(self.indptr) - 1
        cuts = np.searchsorted(self.indptr, np.arange(0, self.indptr[-1], _ENTRIES_A_BLOCK))
        for start, stop in pairwise(
            sorted({*range(0, count, _ROWS_A_BLOCK), *cuts.tolist(), count})
        ):
            yield self._replace(first=self.first + start, indptr=self.indptr[start : stop + 1])

    def entries(self) -> Entries:
        rows = np.arange(self.first, self.first + len(self.indptr) - 1).repeat(np.diff(self.indptr))
        weights = (
            np.ones(len(rows), np.float32) if self.weights is None else self.weights[self.span]
        )
        kinds = None if self.kinds is None else self.kinds[self.span]
        return Entries(rows, self.indices[self.span], weights, kinds)


Weigh = Callable[[Entries], np.ndarray]  # An entry of weight 0 is no edge.


@dataclass(frozen=True, eq=False)
class StoredEdges:
    """It reads as a `csr_array` of all the nodes does, except that some reads are collectives.

    Every worker keeps every node's degree. `indices` and `data` take arrays of places.
    """

    shards: list[Rows]
    partition: RowPartition

    @property
    def shape(self) -> tuple[int, int]:
        return self.partition.total, self.partition.total

    @cached_property
    def indptr(self) -> np.ndarray:
        degrees = self.partition.whole(np.concatenate([np.diff(own.indptr) for own in self.shards]))
        indptr = np.zeros(len(degrees) + 1, np.int64)
        np.cumsum(degrees, out=indptr[1:])
        return indptr

    @property
    def nnz(self) -> int:
        return int(self.indptr[-1])

    @property
    def weighted(self) -> bool:
        return self.shards[0].weights is not None

    @cached_property
    def indices(self) -> Any:
        return self._by_place([own.indices for own in self.shards])

    @cached_property
    def data(self) -> Any:
        if not self.weighted:
            return np.broadcast_to(np.float32(1), self.nnz)
        return self._by_place([own.weights for own in self.shards])

    @cached_property
    def kinds(self) -> Any:
        return self._by_place([own.kinds for own in self.shards])

    def _by_place(self, parts: list[Any]) -> Any:
        bounds = tuple(self.indptr[list(self.partition.bounds)].tolist())
        return replace(self.partition, bounds=bounds).view(Stacked(parts))

    @cached_property
    def blocks(self) -> list[Rows]:
        return [block for shard in self.shards for block in shard.blocks()]

    def row_sums(self) -> np.ndarray:
        """Of all the nodes, in float64."""
        return self._weighted_sums if self.weighted else np.diff(self.indptr).astype(float)

    @cached_property
    def _weighted_sums(self) -> np.ndarray:
        def of_block(block: Rows) -> np.ndarray:
            rows, _, weights, _ = block.entries()
            return np.bincount(rows - block.first, weights, len(block.indptr) - 1).astype(float)

        return self.partition.whole(np.concatenate(list(map(of_block, self.blocks))))

    def merged(self, weighings: list[Weigh], combine: np.ufunc) -> "StoredEdges":
        """With one entry for each pair of nodes, in working files where it differs from this.

        Under each weighing, a pair's entries are combined. The largest result is its weight.
        """
        partition, room = self.partition, sum(len(own.indices) for own in self.shards)
        indices, weights = (
            partition.run.spacious(room, 1, t)[:, 0] for t in (np.int32, np.float32)
        )
        indptr, filled, weighted = np.zeros(partition.size + 1, np.int64), 0, False
        for block in counting("weighing the edges", self.blocks):
            rows, columns, *_ = entries = block.entries()
            if not len(rows):
                continue
            starts = np.flatnonzero(np.diff(rows << 32 | columns, prepend=-1))
            found = np.max([combine.reduceat(weigh(entries), starts) for weigh in weighings], 0)
            starts, found = starts[found > 0], found[found > 0].astype(np.float32)
            new = slice(filled, filled := filled + len(found))
            indices[new], weights[new] = columns[starts], found
            counts = np.bincount(rows[starts] - block.first)
            indptr[block.first - partition.own.start + 1 :][: len(counts)] = counts
            weighted |= bool((found != 1).any())
        weighted, first = partition.workers.any(weighted), partition.own.start
        if filled < room:
            kept = weights[:filled] if weighted else None
            return replace(self, shards=[Rows(first, indptr.cumsum(), indices[:filled], kept)])
        parts = np.split(
            weights, np.cumsum([len(own.indices) for own in self.shards[:-1]], dtype=int)
        )
        shards = [
            own._replace(weights=part if weighted else None, kinds=None)
            for own, part in zip(self.shards, parts, strict=True)
        ]
        return replace(self, shards=shards)

    def to_scipy(self) -> sp.csr_array:
        """In memory. Only for one worker."""
        kind = np.int32 if self.nnz < 2**31 else np.int64
        parts = self.data[:].copy(), self.indices[:].astype(kind, copy=False)
        return sp.csr_array((*parts, self.indptr.astype(kind)), self.shape)


@dataclass(frozen=True, eq=False)
class StoredMatrix:
    """S (A + loop × I) S for the stored edges A and a diagonal S.

    The host cuts its blocks out of the files for each product. A card keeps those that it has room
    for, as long as this object lives, so a phase of a fit should hold one and then let it go.
    """

    edges: StoredEdges
    scales: np.ndarray | None = None
    loop: float = 0
    _kept: dict[torch.device, Any] = field(default_factory=dict, init=False)

    @classmethod
    def normalised(cls, edges: StoredEdges, loop: float = 1) -> "StoredMatrix":
        return cls(edges, ((loop + edges.row_sums()) ** -0.5).astype(np.float32), loop)

    def to(self, device: torch.device) -> "StoredMatrix":
        return self

    def times(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """This worker's rows of the product, from its rows of x.

        The rows of x come a window at a time, and each window meets the entries in its columns.
        """
        edges, out = self.edges, empty(x, x.shape)
        partition, windows = edges.partition, Windows(edges.shape[1], self.loop, self.scales)
        step, most = self._rows_a_strip_and_window(x)
        scales, uploads = self._on(x.device)
        for columns, window in partition.in_turn(partial(self._scaled, x, scales), most):
            strips = list(pairwise([*range(0, len(window), step), len(window)]))
            resident = uploads.resident if uploads else {}
            unread = [(block.first, columns.start) not in resident for block in edges.blocks]
            for block in _read_ahead(edges.blocks, unread):
                start = block.first - partition.own.start
                rows = slice(start, start + len(block.indptr) - 1)
                so_far = None if addend is None else addend[rows]
                for first, last in strips:
                    strip = slice(columns.start + first, columns.start + last)
                    cut = partial(windows.cut, *block[:4], strip)
                    matrix = uploads.get((block.first, strip.start), cut) if uploads else cut()
                    so_far = product(matrix, window[first:last], so_far, out[rows])
            addend = out
            del window
        return out

    def _on(self, device: torch.device) -> tuple[Tensor, Uploads | None]:
        """The scales of this worker's rows, and the blocks if it is a card."""
        if device not in self._kept:
            partition, uploads = self.edges.partition, None
            scales = np.ones(0, np.float32) if self.scales is None else self.scales[partition.own]
            if device.type != "cpu":
                free, budget = free_bytes(device), partition.run.budget
                free = free if budget is None else min(free, budget)
                needed = max(_SPARE_A_NODE * partition.size, partition.run.reserved or 0)
                uploads = Uploads(device, free - needed - _SPARE)
            self._kept[device] = torch.from_numpy(scales).to(device), uploads
        return self._kept[device]

    def _scaled(self, x: Tensor, scales: Tensor, rows: slice) -> Tensor:
        """Those of S x, in memory: a gather from a file would wait for the disk."""
        x, scales = x[rows], scales[rows]
        if not x.is_cpu or not len(x):
            if self.scales is None:
                return x.contiguous()
            return torch.mul(x, scales[:, None], out=x.new_empty(x.shape))
        scaled = torch.frombuffer(aligned(x.nbytes), dtype=x.dtype).view(x.shape)
        if self.scales is None:
            return scaled.copy_(x)
        for own in row_blocks(*x.shape):
            diagonal = identity_matrix(own.stop - own.start, x.device).with_values(scales[own])
            product(diagonal, x[own], out=scaled[own])
        return scaled

    def _rows_a_strip_and_window(self, x: Tensor) -> tuple[int, int]:
        """A CPU gathers from a gigabyte at half the speed, as its page tables leave the cache.

        The sums are rounded after each strip, so the strips and their order follow the sizes alone.
        Only how many of them a lone worker holds at once follows the free memory. On a card they
        are the same for every x, so that its blocks serve every product.
        """
        partition = self.edges.partition
        row_bytes = x.shape[1] * x.dtype.itemsize if x.is_cpu else _ROW_BYTES_ON_A_CARD
        worthwhile = max(_WINDOWS, self.edges.nnz // partition.total // _LEAST_ENTRIES_A_STRIP)
        count = min(-(-partition.total * row_bytes // _BYTES_A_STRIP), worthwhile)
        step, at_once = -(-partition.total // count), count // _WINDOWS
        if x.is_cpu and not partition.is_spread:
            at_once = partition.run.window_bytes() // (step * row_bytes)
        return step, step * max(at_once, 1)


def _read_ahead(blocks: list[Rows], unread: list[bool]) -> Iterator[Rows]:
    def read(block: Rows) -> None:
        for values in (block.indices, block.weights):
            if values is not None:
                read_in(values[block.span])

    with ThreadPoolExecutor(1, "crgnn-reader") as thread:
        for at, block in enumerate(blocks):
            if any(unread[at + 2 : at + 3]):
                thread.submit(read, blocks[at + 2])
            yield block
