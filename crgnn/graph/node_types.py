"""Each node's type, and random draws that stay within a type."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from crgnn import ops
from crgnn.wording import ONE_TYPE, listed, quoted

_ANY = 2**62


class _Groups(NamedTuple):
    members: Tensor  # The nodes, sorted by type.
    starts: Tensor  # For each node, where its type starts among those,
    sizes: Tensor  # and how many nodes it has.


@dataclass(frozen=True, eq=False)
class NodeTypes:
    names: tuple[str, ...]
    numbers: np.ndarray  # Each node's place among the names.
    _groups: dict[torch.device, _Groups] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def one(cls, count: int, name: str = ONE_TYPE) -> Self:
        """It takes no memory for each node."""
        return cls((name,), np.broadcast_to(np.int32(0), count))

    @classmethod
    def in_turn(cls, counts: dict[str, int]) -> Self:
        """The nodes of each type follow those of the one before."""
        if len(counts) == 1:
            return cls.one(sum(counts.values()), *counts)
        return cls(tuple(counts), np.arange(len(counts), dtype=np.int32).repeat([*counts.values()]))

    @property
    def several(self) -> bool:
        return len(self.names) > 1

    @cached_property
    def counts(self) -> list[int]:
        if not self.several:
            return [len(self.numbers)]
        return np.bincount(self.numbers, minlength=len(self.names)).tolist()

    @cached_property
    def of_nodes(self) -> np.ndarray:
        return np.array(self.names, object)[self.numbers]

    def find(self, name: str) -> str:
        """The name as the graph spells it."""
        alike = [own for own in self.names if own.casefold() == str(name).strip().casefold()]
        if name not in self.names and len(alike) != 1:
            raise ValueError(f"the graph has no type {quoted(name)}; it has {listed(self.names)}")
        return name if name in self.names else alike[0]

    def members(self, name: str) -> np.ndarray:
        return np.flatnonzero(self.numbers == self.names.index(self.find(name)))

    def take(self, nodes: np.ndarray | slice) -> Self:
        if not self.several and not isinstance(nodes, slice):
            return self.one(len(nodes), *self.names)
        return replace(self, numbers=self.numbers[nodes])

    def qualified(self, ids: pa.Array, separator: str = "\t") -> pa.Array:
        """Ids as text, made unique by their types. Saved models have a tab between the two."""
        if not self.several:
            return ids
        names = pa.array(self.names, ids.type).take(self.numbers)
        return pc.binary_join_element_wise(names, ids, pa.scalar(separator, ids.type))

    def random_permutation(self, seed: Tensor) -> Tensor:
        """Each node's place goes to a node of its type."""
        if not self.several:
            return ops.random_permutation(len(self.numbers), seed)
        members = self._on(seed.device).members
        seeds = ops.random_integers(_ANY, len(self.names), seed)
        shuffled = [
            group[ops.random_permutation(len(group), own)]
            for group, own in zip(members.split(self.counts), seeds, strict=True)
        ]
        return torch.empty_like(members).index_copy_(0, members, torch.cat(shuffled))

    def random_like(self, nodes: Tensor, count: int, seed: Tensor) -> Tensor:
        """For each of the nodes, `count` uniform draws from its type."""
        if not self.several:
            return ops.random_integers(len(self.numbers), (len(nodes), count), seed)
        members, starts, sizes = self._on(nodes.device)
        draws = ops.random_integers(_ANY, (len(nodes), count), seed)
        return members[starts[nodes, None] + draws % sizes[nodes, None]]

    @torch.inference_mode(False)
    def _on(self, device: torch.device) -> _Groups:
        """Kept, since a step that is replayed on a GPU may copy nothing from the host."""
        if device not in self._groups:
            sizes = np.array(self.counts)
            starts = sizes.cumsum() - sizes
            parts = self.numbers.argsort(kind="stable"), starts[self.numbers], sizes[self.numbers]
            self._groups[device] = _Groups(*(torch.from_numpy(part).to(device) for part in parts))
        return self._groups[device]


def joined_ids(by_type: list[Any]) -> np.ndarray:
    parts = [own if isinstance(own, np.ndarray) else own.to_numpy() for own in by_type]
    parts = [own for own in parts if len(own)] or parts[:1]
    return np.concatenate(parts, dtype=object if len({own.dtype for own in parts}) > 1 else None)
