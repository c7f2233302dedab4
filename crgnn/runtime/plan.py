"""How a recipe is carried out. It follows the sizes and the workers, never the free memory."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch

from crgnn.ops.blocks import ALL
from crgnn.recipe import Recipe, check_counts

_MOST_HIDDEN = 0.15
_EDGES_A_STEP = 1_000_000
_MOST_STEPS, _MOST_STEPS_BLENDED = 20, 4  # More gain the default nothing on validation nodes.
_MOST_SMALL_NODES, _MOST_SMALL_ENTRIES = 2**11, 2**18
# With fewer values in all the rows, or gathered in one product, a new order gains too little.
_LEAST_VALUES, _LEAST_GATHERED = 2**22, 10**8


class Workload(NamedTuple):
    """The sizes that a plan follows."""

    nodes: int
    entries: int  # Of the adjacency, without self-loops.
    columns: int  # Of the features, before any principal components.
    nonzeros: int | None  # Of the features, if they are sparse.
    device: torch.device
    partners: int = 0  # The neighbours of an example that a mini-batch embeds too.
    on_edges: bool = False  # Whether the examples are edges.
    negatives: int = 1  # Of each example.
    featureless: bool = False  # Whether structural features stand in for them.
    directed: bool = False
    workers: int = 1
    is_stored: bool = False  # Whether the edges stay in their files, shared out among the workers.

    @property
    def is_small(self) -> bool:
        """Whether a pass over the whole graph costs no more than a mini-batch."""
        return self.nodes <= _MOST_SMALL_NODES and self.entries <= _MOST_SMALL_ENTRIES

    def gains_from_renumbering(self, width: int) -> bool:
        """A GPU would finish many epochs while the host found the order."""
        large = self.nodes * width >= _LEAST_VALUES and self.entries * width >= _LEAST_GATHERED
        return large and self.device.type == "cpu"


@dataclass(frozen=True, kw_only=True)
class Plan:
    batch_size: int = 0  # The examples of a step, on each worker. 0 is the whole graph.
    fanouts: tuple[int, ...] = ()  # Neighbours drawn for a node at each hop, the nearest first.
    steps_per_epoch: int | None = None  # An epoch ends here, if its examples have not run out.

    def __post_init__(self) -> None:
        check_counts(self, batch_size=0, steps_per_epoch=1)

    def with_steps_for(self, edges: int, blended: bool) -> Self:
        """A sample says less of a large neighbourhood, so more edges need more steps."""
        if self.steps_per_epoch is None:
            return self
        most = _MOST_STEPS_BLENDED if blended else _MOST_STEPS
        steps = min(self.steps_per_epoch + edges // _EDGES_A_STEP, most)
        return replace(self, steps_per_epoch=steps)

    def hiding_few_of(self, edges: int, workers: int) -> Self:
        """The encoder must still see most of the graph."""
        most = max(int(_MOST_HIDDEN * edges / workers), 1)
        return replace(self, batch_size=min(self.batch_size, most))

    def describe(self, workers: int, recipe: Recipe) -> str:
        if not self.batch_size:
            return "on the whole graph"
        fanouts = ",".join("all" if k == ALL else str(k) for k in self.fanouts)
        most = self.steps_per_epoch
        steps = "every seed" if not most else "1 step" if most == 1 else f"up to {most:,} steps"
        return (
            f"{'GraphSAGE-GCN ' * recipe.mean}in mini-batches of {self.batch_size:,} "
            + ("hidden edges" if recipe.hidden_edges else "seeds")
            + f" on each of {workers} workers" * (workers > 1)
            + f", with fan-outs {fanouts} and {steps} an epoch"
        )
