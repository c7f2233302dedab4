import math

import pytest
import torch

from crgnn import ops


def test_several_tiles_with_ragged_edges(backend):
    z = torch.randn(2100, 5, dtype=torch.float64)
    z[[0, 1500]] = 0
    expected = ops.reference.similarity_entropy(z)
    torch.testing.assert_close(ops.similarity_entropy(z), expected, rtol=1e-12, atol=0)
    torch.testing.assert_close(ops.similarity_entropy(z.float()), expected.float())


def test_by_hand(backend):
    z = torch.tensor([[1.0, 0], [-2, 0], [0, 3], [0, 0]])
    expected = [math.log(2), math.log(2), 0, math.log(4)]
    assert ops.similarity_entropy(z).tolist() == pytest.approx(expected, abs=1e-6)


def test_memory_is_linear_in_the_rows():
    z = torch.randn(12_000, 4)  # All similarities would take 576 MB.
    with torch.profiler.profile(profile_memory=True) as profile:
        ops.similarity_entropy(z)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert z.nbytes < allocated < 8 * 2**20


def test_sampled_columns(backend):
    z = torch.randn(2100, 5, dtype=torch.float64)
    z[7] = 0
    columns = torch.randint(2100, (600,))
    expected = ops.reference.similarity_entropy(z, columns)
    torch.testing.assert_close(ops.similarity_entropy(z, columns), expected, rtol=1e-12, atol=0)
    every_row = ops.similarity_entropy(z[:50], torch.arange(50))
    torch.testing.assert_close(every_row, ops.similarity_entropy(z[:50]))
    with pytest.raises(IndexError):
        ops.similarity_entropy(z[:50], torch.tensor([50]))
