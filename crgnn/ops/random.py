"""Seeds and counter-based random numbers."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from crgnn.ops._native import launch, register
from crgnn.ops.buffers import empty
from crgnn.ops.checks import check_at_least

# An integer; an int64 tensor of one element, whose changes do not recompile a compiled function;
# or None, to draw a seed from torch's global generator.
Seed = int | Tensor | None
# None is the device of a seed tensor, else torch's default.
Device = torch.device | str | None

_SEED_LIMIT = 2**62
_FLOAT_STEPS = 2**24


def seed_tensor(seed: Seed, device: Device = None) -> Tensor:
    if seed is None:
        return torch.randint(_SEED_LIMIT, (), device=device)
    if isinstance(seed, Tensor):
        if seed.dtype != torch.int64 or seed.numel() != 1:
            raise TypeError("a seed tensor must hold one int64")
        return seed.reshape(()).to(device)
    if not isinstance(seed, (Integral, torch.SymInt)):
        raise TypeError(f"a seed must be an integer, an int64 tensor or None, not {seed!r}")
    if not -(2**63) <= seed < 2**63:
        raise ValueError(f"a seed must be a 64-bit integer, not {seed}")
    return torch.full((), seed, dtype=torch.int64, device=device)  # No copy, so no waiting.


def random_integers(
    high: int, shape: int | Sequence[int], seed: Seed = None, *, device: Device = None
) -> Tensor:
    """Draws independent integers, uniform on [0, high).

    Args:
        high: one more than the largest value.
        shape: the shape of the result.
        seed: an integer, an int64 tensor, or None to draw one from torch's generator.
        device: where the result lies; by default the seed's device.

    Returns:
        An int64 tensor.
    """
    check_at_least("high", high, 1)
    return _random_integers(
        seed_tensor(seed, device), high, shape if isinstance(shape, Sequence) else [shape]
    )


def random_uniform(
    shape: int | Sequence[int], seed: Seed = None, *, device: Device = None
) -> Tensor:
    """Draws independent numbers, uniform on (0, 1].

    Args:
        shape: the shape of the result.
        seed: an integer, an int64 tensor, or None to draw one from torch's generator.
        device: where the result lies; by default the seed's device.

    Returns:
        A float32 tensor.
    """
    return _as_shares(random_integers(_FLOAT_STEPS, shape, seed, device=device))


def noise_rows(rows: slice, width: int, seed: Seed, device: Device) -> Tensor:
    """These rows of a matrix of uniform noise, with mean 0 and variance 1, without the others."""
    draws = -(-width // 8)  # A byte serves each value.
    bits = empty(seed := seed_tensor(seed, device), (rows.stop - rows.start, draws))
    launch("random_integers", seed, 2**63 - 1, rows.start * draws, bits.view(-1))
    bits ^= bits << 1  # The sign bit was 0.
    return bits.view(torch.int8)[:, :width].float().add_(0.5).mul_(12**0.5 / 256)


def _as_shares(steps: Tensor) -> Tensor:
    return (steps + 1).float() / _FLOAT_STEPS


def random_permutation(size: int, seed: Seed = None, *, device: Device = None) -> Tensor:
    """Draws a permutation.

    Args:
        size: its length.
        seed: an integer, an int64 tensor, or None to draw one from torch's generator.
        device: where the result lies; by default the seed's device.

    Returns:
        The numbers 0 … size − 1 in random order.
    """
    check_at_least("size", size, 0)
    return _random_permutation(seed_tensor(seed, device), size)


class SeedSequence:
    """A reproducible supply of seeds for the sampling ops: `next(seeds)`.

    Its whole state is one tensor, so it can live on a device and go into a checkpoint.

    Args:
        seed: an integer, an int64 tensor, or None to draw one from torch's generator.
        device: where the state and the seeds lie; by default the seed's device.
    """

    def __init__(self, seed: Seed = None, *, device: Device = None) -> None:
        # The kernels hash a seed, so consecutive ones are independent. Hashing the start as well
        # keeps the sequences of 0 and 1 from overlapping.
        self.state = random_integers(_SEED_LIMIT, (), seed, device=device)

    def __next__(self) -> Tensor:
        return self.state.add_(1).clone()


@register
def _random_integers(seed: Tensor, high: int, shape: Sequence[int]) -> Tensor:
    out = empty(seed, shape)
    launch("random_integers", seed, high, 0, out.view(-1))
    return out


@register
def _random_permutation(seed: Tensor, size: int) -> Tensor:
    out = empty(seed, (size,))
    launch("random_permutation", seed, out)
    return out
