"""Mini-batches. Each depends on the run's seed, its epoch, its step and its worker alone."""

import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.ops import SparseMatrix
from crgnn.ops.blocks import induced_block, permutation_slice, sample_block
from crgnn.training.layerwise import LayerwiseEncoder
from crgnn.training.settings import Settings


class Part(Graph):
    """What a pair rule sees of the graph in a mini-batch: the nodes that get an embedding.

    Its adjacency comes from the sampler. The rest is the induced subgraph's, made if a rule asks.
    """

    def __init__(self, whole: Graph, nodes: Tensor, adjacency: SparseMatrix) -> None:
        self._whole, self.nodes = whole, nodes.numpy()
        self._device, self._directed = whole.device, whole.directed
        self.adjacency = adjacency

    @property
    def num_nodes(self) -> int:
        return len(self.nodes)

    @cached_property
    def _induced(self) -> Graph:
        return self._whole.subgraph(self.nodes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_whole", "_induced"):
            raise AttributeError(name)
        return getattr(self._induced, name)


class Batch(NamedTuple):
    x: Tensor | SparseMatrix
    blocks: list[SparseMatrix]  # From the input layer to the last.
    part: Part
    seeds: Tensor  # Numbered as the part's nodes.
    size: int  # The seeds of this step, on all workers.
    share: float  # This worker's. At 0 it has a stand-in seed, to keep in step with the others.
    random_seed: int

    def to(self, device: torch.device) -> "Batch":
        x = (
            self.x.to(device, non_blocking=True)
            if isinstance(self.x, Tensor)
            else self.x.to(device)
        )
        blocks = [block.to(device) for block in self.blocks]
        return self._replace(
            x=x, blocks=blocks, part=self.part.to(device), seeds=self.seeds.to(device)
        )


class Sampler:
    """`partners` is how many neighbours of each seed node get an embedding too."""

    def __init__(
        self, encoder: LayerwiseEncoder, settings: Settings, partners: int, seed: int
    ) -> None:
        self._encoder, self._settings, self._partners = encoder, settings, partners
        self._graph, self.workers, self.seed = encoder.graph, encoder.workers, seed
        self._step_size = settings.batch_size * self.workers.count

    def steps(self, seeds: Tensor) -> int:
        """Of an epoch."""
        if not seeds.shape[-1]:
            raise ValueError("the model picked no seeds")
        every_seed = -(-seeds.shape[-1] // self._step_size)
        return min(every_seed, self._settings.steps_per_epoch or every_seed)

    def batches(
        self, seeds: Tensor, epochs: range, skipped: int = 0
    ) -> Generator[Batch, None, None]:
        """On the device. A thread prepares the next while the caller works on one."""
        steps = ((epoch, step) for epoch in epochs for step in range(self.steps(seeds)))
        made = self._made(seeds.cpu(), itertools.islice(steps, skipped, None))
        with ThreadPoolExecutor(1, "crgnn-sampler") as thread:
            try:
                upcoming = thread.submit(next, made, None)
                while (batch := upcoming.result()) is not None:
                    upcoming = thread.submit(next, made, None)
                    yield batch.to(self.workers.device)
            finally:
                thread.submit(made.close)  # Its buffer pool belongs to that thread.

    def _made(
        self, seeds: Tensor, steps: Iterator[tuple[int, int]]
    ) -> Generator[Batch, None, None]:
        with ops.reuse_buffers():
            for epoch, step in steps:
                yield self.batch(seeds, epoch, step)

    def batch(self, seeds: Tensor, epoch: int, step: int) -> Batch:
        """On the host."""
        total, rank, count = seeds.shape[-1], self.workers.rank, self.workers.count
        start = step * self._step_size
        size = min(self._step_size, total - start)
        first, last = size * rank // count, size * (rank + 1) // count
        (order,) = derived_seeds(1, self.seed, epoch)
        chosen = seeds[..., permutation_slice(total, order, start + first, max(last - first, 1))]
        fanouts, mean = self._settings.fanouts, self._settings.mean
        of_step, of_part, *of_hops = derived_seeds(2 + len(fanouts), self.seed, epoch, step, rank)
        part, numbered = (self._around if chosen.ndim == 1 else self._among)(chosen.long(), of_part)
        nodes, blocks = torch.from_numpy(part.nodes), list[SparseMatrix]()
        for fanout, seed in zip(fanouts, of_hops, strict=True):
            block, nodes = sample_block(self._encoder.adjacency, nodes, fanout, seed, mean=mean)
            blocks.insert(0, block)
        x = self._encoder.features.take(nodes)
        return Batch(x, blocks, part, numbered, size, (last - first) / size, of_step)

    def _around(self, chosen: Tensor, seed: int) -> tuple[Part, Tensor]:
        centres, numbered = chosen.unique(return_inverse=True)
        block, nodes = sample_block(
            self._encoder.adjacency, centres, self._partners, seed, mean=self._settings.mean
        )
        indptr = torch.cat([block.indptr, block.indptr[-1].expand(len(nodes) - len(centres))])
        square = SparseMatrix._unchecked(indptr, block.indices, block.values, len(nodes))
        return Part(self._graph, nodes, square), numbered

    def _among(self, chosen: Tensor, seed: int) -> tuple[Part, Tensor]:
        """Pairs that share no edge come too, so that the part has negatives if the graph has."""
        undirected, able = self._undirected
        count = -(-chosen.shape[-1] // 2) if len(able) else 0
        ends = able[ops.random_integers(max(len(able), 1), count, seed, device="cpu")]
        strangers = ops.sample_non_neighbours(undirected, 1, ends, seed)[:, 0]
        nodes, numbered = torch.cat([chosen.flatten(), ends, strangers]).unique(return_inverse=True)
        part = Part(self._graph, nodes, induced_block(self._encoder.adjacency, nodes))
        if part.directed:
            part._symmetrised = induced_block(undirected, nodes)
        return part, numbered[: chosen.numel()].view(chosen.shape)

    @cached_property
    def _undirected(self) -> tuple[SparseMatrix, Tensor]:
        """With the nodes that are not adjacent to every other."""
        graph = self._graph
        matrix = graph.undirected_adjacency if graph.directed else self._encoder.adjacency
        return matrix, (matrix.indptr.diff() < graph.num_nodes).nonzero()[:, 0]


def derived_seeds(count: int, seed: int, *place: int) -> list[int]:
    states = np.random.SeedSequence(seed, spawn_key=place).generate_state(count, np.uint64)
    return [state >> 2 for state in states.tolist()]
