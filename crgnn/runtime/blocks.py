"""Parts of a nodes × width matrix's rows."""

from collections.abc import Iterator

_VALUES_A_BLOCK = 1 << 21
_SAMPLED_ROWS = 1 << 14


def row_blocks(nodes: int, width: int) -> Iterator[slice]:
    """At least one, so that a matrix without rows still has its columns."""
    step = max(256, _VALUES_A_BLOCK // width)
    return (slice(start, min(start + step, nodes)) for start in range(0, max(nodes, 1), step))


def sample_step(nodes: int) -> int:
    """Every so many rows are enough for the variances and covariances of the columns."""
    return -(-nodes // _SAMPLED_ROWS)
