"""Blocks of a sparse matrix on their way to a card. Those that fit stay there."""

import functools
from collections.abc import Callable, Hashable

import torch

from crgnn.ops.sparse import SparseMatrix, unchecked_matrix

_WITH_SEGMENTS = 1.25  # Times its arrays: a matrix also keeps how the kernel divides its rows.


@functools.cache
def _copy_stream(card: torch.device) -> torch.cuda.Stream:
    """Only one, since torch reuses freed memory only on the stream that allocated it."""
    return torch.cuda.Stream(card)


class Uploads:
    """It keeps the first `room` bytes of blocks, and uploads any other each time it is asked for.

    A block is the same matrix either way, so no result depends on the room.
    """

    def __init__(self, card: torch.device, room: float) -> None:
        self.card, self._room = card, room
        self.resident: dict[Hashable, SparseMatrix] = {}
        self._earlier_work: torch.cuda.Event | None = None

    def get(self, key: Hashable, make: Callable[[], SparseMatrix]) -> SparseMatrix:
        """For work on the current stream. `make` gives the block on the host, and may reuse it."""
        if key in self.resident:
            return self.resident[key]
        block = self._upload(make())
        size = _WITH_SEGMENTS * (block.indptr.nbytes + block.indices.nbytes + block.values.nbytes)
        if size <= self._room:
            self.resident[key], self._room = block, self._room - size
        return block

    def _upload(self, block: SparseMatrix) -> SparseMatrix:
        """Double-buffered: the host fills one block and copies it, while the card has another."""
        computing, copying = torch.cuda.current_stream(self.card), _copy_stream(self.card)
        if self._earlier_work is not None:  # That on the block before the last, which is now free.
            self._earlier_work.synchronize()
        self._earlier_work = computing.record_event()
        # torch's pool of pinned memory reuses a buffer only after its copy has ended.
        pinned = [part.pin_memory() for part in (block.indptr, block.indices, block.values)]
        with torch.cuda.stream(copying):
            indptr, indices, values = (part.to(self.card, non_blocking=True) for part in pinned)
        computing.wait_stream(copying)
        for part in (indptr, indices, values):  # Or the next copy could overwrite it while in use.
            part.record_stream(computing)
        return unchecked_matrix(indptr, indices, values, block.shape[1])
