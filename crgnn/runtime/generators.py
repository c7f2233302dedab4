"""torch's random generators, one set for each fit, so that fits in threads leave each other be.

The built-in modules are given these. A user's module draws from torch's global
generators, as dropout does, so a fit lends its states to those while such code runs.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

global_generators_lock = threading.RLock()


def draw_seed(random_state: int | np.random.RandomState | None) -> int:
    """As scikit-learn reads a `random_state`, without the second that its import takes."""
    source: Any = np.random if random_state is None else random_state
    if isinstance(source, Integral):
        source = np.random.RandomState(int(source))
    if source is not np.random and not isinstance(source, np.random.RandomState):
        raise ValueError(
            f"{random_state!r} cannot be used to seed a numpy.random.RandomState instance"
        )
    return int(source.randint(2**62, dtype=np.int64))


class Generators:
    """One for the CPU, and one for the device if it is a GPU."""

    def __init__(self, seed: int, device: torch.device, lend: bool = False) -> None:
        self.seed, self.device, self._lend = seed, device, lend
        self._own = {"cpu": torch.Generator()}
        if device.type == "cuda":
            self._own["cuda"] = torch.Generator(device)
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        for generator in self._own.values():
            generator.manual_seed(seed)

    def on(self, device: torch.device | None = None) -> torch.Generator | None:
        """None stands for torch's global one, which has this fit's state while it is lent."""
        return None if self._lend else self._own.get((device or torch.get_default_device()).type)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._lend:
                stack.enter_context(global_generators_lock)
                self._swap_with_global()
                stack.callback(self._swap_with_global)
            yield

    def _swap_with_global(self) -> None:
        for kind, own in self._own.items():
            gpus = torch.cuda.default_generators
            other = gpus[self.device.index] if kind == "cuda" else torch.default_generator
            state = other.get_state()
            other.set_state(own.get_state())
            own.set_state(state)

    def snapshot(self) -> dict[str, Tensor]:
        return {kind: generator.get_state() for kind, generator in self._own.items()}

    def restore(self, states: dict[str, Tensor]) -> None:
        for kind in self._own.keys() & states:  # They may have been saved on another device.
            self._own[kind].set_state(states[kind])


def seeded(seed: int) -> AbstractContextManager[None]:
    """Seeds torch's global generator for the CPU, and puts it back afterwards."""
    return Generators(seed, torch.device("cpu"), lend=True).in_use()
