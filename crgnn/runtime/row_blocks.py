"""Parts of a nodes × width matrix's rows."""

from collections.abc import Iterator

import numpy as np

_VALUES_A_BLOCK = 1 << 21


def row_blocks(nodes: int, width: int) -> Iterator[slice]:
    """At least one, so that a matrix without rows still has its columns."""
    step = max(256, _VALUES_A_BLOCK // width)
    return (slice(start, min(start + step, nodes)) for start in range(0, max(nodes, 1), step))


def sampled_rows(nodes: int, most: int) -> np.ndarray:
    """The same random rows every time. A stride could miss every second kind of node."""
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(nodes, min(nodes, most), replace=False))
