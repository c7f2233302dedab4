"""A training step as a CUDA graph. On a small graph the launches cost more than the kernels."""

import functools
import threading

import torch
from torch import Tensor

from crgnn.objectives import Batch
from crgnn.runtime.generators import global_generators_lock
from crgnn.training.step import Step

# Nodes × width. Above it the kernels should outlast their launches, and a CUDA graph would only
# hold on to memory.
LARGEST_REPLAYED = 2**24
# These build what a capture may not: the transposes and cuBLAS's workspaces.
_EAGER_STEPS = 2


@functools.cache
def _side_stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    """The default stream cannot be captured, and cuBLAS keeps a workspace for every stream."""
    return torch.cuda.Stream(device)


class Replayed:
    """Stands in for a step on one batch. Seeds live on the device, so each replay draws afresh."""

    def __init__(self, step: Step) -> None:
        self._step, self._calls = step, 0
        self._stream = _side_stream(step.device, threading.get_ident())
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> Tensor:
        self._calls += 1
        with torch.cuda.device(self._step.device):
            if self._calls <= _EAGER_STEPS:
                self._run_eagerly(batch)
            else:
                if self._calls == _EAGER_STEPS + 1:
                    self._capture(batch)
                self._graph.replay()
            return self._reading.clone()  # The next replay overwrites it.

    def _run_eagerly(self, batch: Batch) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._reading = self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, batch: Batch) -> None:
        # A capture takes torch's global generator, and waits for the whole device, which would
        # break another thread's capture.
        # thread_local: an allocation in one of the user's other threads is no error.
        with (
            global_generators_lock,
            torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"),
        ):
            self._reading = self._step(batch)
