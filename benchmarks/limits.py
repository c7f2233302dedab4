"""What the machine can do at best: its bandwidth and its rate of dense products."""

from functools import partial
from typing import NamedTuple, Self

import torch

from benchmarks.harness import race, wall_clock
from crgnn.ops.product import multiply


class Limits(NamedTuple):
    bytes_a_ms: float
    flops_a_ms: float

    @classmethod
    def measure(cls, device: torch.device, values: int = 1 << 26, side: int = 2048) -> Self:
        """The faster of a copy and a read, of more than a cache holds; and the faster product."""
        source, target = torch.ones(2, values, device=device)
        a, b, c = torch.rand(3, side, side, device=device)
        runs = {"copy": partial(target.copy_, source), "read": source.sum}
        products = {"torch": partial(torch.mm, a, b, out=c), "own": partial(multiply, a, b, c)}
        times = race({**runs, **products}, 2, wall_clock(device))
        bandwidth = max(2 / times["copy"].median, 1 / times["read"].median) * source.nbytes
        return cls(bandwidth, 2 * side**3 / min(times[name].median for name in products))

    def least_ms(self, moved_bytes: float, flops: float) -> float:
        return max(moved_bytes / self.bytes_a_ms, flops / self.flops_a_ms)

    def __str__(self) -> str:
        return f"{self.bytes_a_ms / 1e6:.1f} GB/s, {self.flops_a_ms / 1e6:.0f} GFLOP/s"
