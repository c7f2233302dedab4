"""Mini-batches. Each depends on the run's seed, its epoch, its step and its worker alone."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from crgnn import ops
from crgnn.features.rows import FeatureRows
from crgnn.graph import Graph, changed
from crgnn.ops import SparseMatrix
from crgnn.ops.blocks import ALL, induced_block, permutation_slice
from crgnn.ops.checks import check_at_least
from crgnn.ops.sparse import unchecked_matrix
from crgnn.recipe import Recipe
from crgnn.runtime.plan import Plan
from crgnn.runtime.run import Run
from crgnn.sampling.batch import Batch, Batches
from crgnn.sampling.part import sampled_part


class MiniBatches:
    """The graph stays on the host, and its features where they lie.

    `partners` is how many neighbours of each example get an embedding too.
    """

    exact = False

    def __init__(
        self, graph: Graph, recipe: Recipe, plan: Plan, run: Run, partners: int, seed: int
    ) -> None:
        workers, self._device = run.workers, run.device
        check_at_least("partners", partners, ALL)
        self._graph, self._rows = graph.to("cpu"), FeatureRows(graph, recipe, run.device)
        self._mean, self._plan, self._partners, self._seed = recipe.mean, plan, partners, seed
        self.workers, self._step_size = workers, plan.batch_size * workers.count
        self.round_seed: int | None = derived_seeds(1, seed)[0]

    @property
    def graph(self) -> Graph:
        """A copy: what a rule derives from it, such as a list of every edge, goes with it."""
        return changed(self._graph)

    def steps(self, examples: Tensor) -> int:
        if not examples.shape[-1]:
            raise ValueError("the model picked no seeds")
        every_example = -(-examples.shape[-1] // self._step_size)
        return min(every_example, self._plan.steps_per_epoch or every_example)

    def batches(self, examples: Tensor, epochs: range, skipped: int = 0) -> Batches:
        """On a CPU, a thread that sampled ahead would only take cores from the step.

        Where sampling is a collective, it must keep its place among those of the step.
        """
        steps = ((epoch, step) for epoch in epochs for step in range(self.steps(examples)))
        examples, remaining = examples.cpu(), itertools.islice(steps, skipped, None)
        made = (self.batch(examples, *place) for place in remaining)
        if self._device.type == "cpu":
            return made
        spread = self._graph.topology.partition.is_spread
        return (self._on_device(batch) for batch in made) if spread else self.ahead(made)

    def ahead(self, batches: Batches) -> Batches:
        """A thread prepares the next while the caller works on one."""
        made = _with_buffers(batches)
        with ThreadPoolExecutor(1, "crgnn-sampler") as thread:
            try:
                upcoming = thread.submit(next, made, None)
                while (batch := upcoming.result()) is not None:
                    upcoming = thread.submit(next, made, None)
                    yield self._on_device(batch)
            finally:
                thread.submit(made.close)  # Its buffer pool belongs to that thread.

    def _on_device(self, batch: Batch) -> Batch:
        return batch.to(self._device)

    def batch(self, examples: Tensor, epoch: int, step: int) -> Batch:
        """On the host."""
        chosen, size, share, (of_step, of_part, *of_hops) = self._chosen(examples, epoch, step)
        find_part = self._around if chosen.ndim == 1 else self._among
        part, nodes, numbered = find_part(chosen.long(), of_part)
        blocks = list[SparseMatrix]()
        for fanout, seed in zip(self._plan.fanouts, of_hops, strict=True):
            block, nodes = self._graph.topology.sample(nodes, fanout, seed, self._mean)
            blocks.insert(0, block)
        x, x_types = self._rows.take(nodes), self._graph.node_types.take(nodes.numpy())
        return Batch(part, x, blocks, numbered, size, share, of_step, x_types)

    def _chosen(
        self, examples: Tensor, epoch: int, step: int
    ) -> tuple[Tensor, int, float, list[int]]:
        """This worker's examples, the number of all workers', its share, and the step's seeds."""
        total, rank, count = examples.shape[-1], self.workers.rank, self.workers.count
        start = step * self._step_size
        size = min(self._step_size, total - start)
        first, last = size * rank // count, size * (rank + 1) // count
        (order,) = derived_seeds(1, self._seed, epoch)
        chosen = examples[..., permutation_slice(total, order, start + first, max(last - first, 1))]
        seeds = derived_seeds(2 + len(self._plan.fanouts), self._seed, epoch, step, rank)
        return chosen, size, (last - first) / size, seeds

    def _around(self, chosen: Tensor, seed: int) -> tuple[Graph, Tensor, Tensor]:
        """The part, its nodes in the whole graph, and the examples by their numbers in the part."""
        centres, numbered = chosen.unique(return_inverse=True)
        block, nodes = self._graph.topology.sample(centres, self._partners, seed, self._mean)
        indptr = torch.cat([block.indptr, block.indptr[-1].expand(len(nodes) - len(centres))])
        square = unchecked_matrix(indptr, block.indices, block.values, len(nodes))
        return sampled_part(self._graph, nodes, square), nodes, numbered

    def _among(self, chosen: Tensor, seed: int) -> tuple[Graph, Tensor, Tensor]:
        """Pairs that share no edge come too, so that the part has negatives if the graph has."""
        undirected, able = self._undirected
        count = -(-chosen.shape[-1] // 2) if len(able) else 0
        anchors = able[ops.random_integers(max(len(able), 1), count, seed, device="cpu")]
        non_neighbours = ops.sample_non_neighbours(undirected, 1, anchors, seed)[:, 0]
        met = torch.cat([chosen.flatten(), anchors, non_neighbours])
        nodes, numbered = met.unique(return_inverse=True)
        both_ways = induced_block(undirected, nodes) if self._graph.directed else None
        part = sampled_part(self._graph, nodes, induced_block(self._adjacency, nodes), both_ways)
        return part, nodes, numbered[: chosen.numel()].view(chosen.shape)

    @property
    def _adjacency(self) -> SparseMatrix:
        return self._graph.topology.layer_matrix(self._mean)

    @cached_property
    def _undirected(self) -> tuple[SparseMatrix, Tensor]:
        """With the nodes that are not adjacent to every other."""
        matrix = self._graph.undirected_adjacency if self._graph.directed else self._adjacency
        return matrix, (matrix.indptr.diff() < self._graph.num_nodes).nonzero()[:, 0]


def _with_buffers(batches: Batches) -> Batches:
    with ops.reuse_buffers():
        yield from batches


def derived_seeds(count: int, seed: int, *place: int) -> list[int]:
    states = np.random.SeedSequence(seed, spawn_key=place).generate_state(count, np.uint64)
    return [state >> 2 for state in states.tolist()]
