"""The paths of nce_loss that only some inputs take."""

import pytest
import torch

from crgnn import ops
from crgnn.ops import nce
from crgnn.ops.samples import Call, calls, kernel, random_matrix, reference, results_and_gradients
from tests.ops.assertions import assert_matches_reference, assert_same_bits


@pytest.mark.parametrize("width", [65, 128, 203])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_gradient_by_column_blocks_equals_that_in_one_piece(device, monkeypatch, width, dtype):
    call = calls(width=width)["nce-anchor-matrix"].map(lambda t: t.to(dtype)).to(device)
    whole = results_and_gradients(call, kernel)
    monkeypatch.setattr(nce, "_MOST_VALUES_A_BLOCK", 1)
    assert_same_bits(results_and_gradients(call, kernel), whole)
    if dtype == torch.float64:
        torch.testing.assert_close(whole, results_and_gradients(call, reference))


def test_an_anchor_matrix_may_be_rectangular_or_learned(backend):
    z, *lists = calls()["nce"].args
    square = random_matrix(17, 17)
    for matrix in (random_matrix(13, 17), square.with_values(square.values.requires_grad_())):
        assert_matches_reference(Call("nce_loss", (z, *lists), {"anchor_matrix": matrix}))


def test_mistaken_anchor_matrices_are_named():
    z, *lists = calls()["nce"].args
    attempts = {
        "not both": {"anchor_matrix": random_matrix(17, 17), "anchor_z": z},
        "z must have 5 rows": {"anchor_matrix": random_matrix(17, 5)},
        "anchor_matrix must be a SparseMatrix": {"anchor_matrix": z},
    }
    for message, arguments in attempts.items():
        with pytest.raises((ValueError, TypeError), match=message):
            ops.nce_loss(z, *lists, **arguments)


@pytest.mark.parametrize("negatives", [0, 2])
def test_far_more_pairs_than_rows(backend, negatives):
    """Several threads sort the terms, whose matrix is dense enough for panels but in no order."""
    z = (torch.randn(300, 9, dtype=torch.float64) / 2).requires_grad_()
    anchors, positives, others, *wrong = torch.randint(300, (5, 6000))
    lists = (anchors, positives, torch.stack(wrong, dim=1)[:, :negatives])
    assert_matches_reference(Call("nce_loss", (z, *lists), {"negative_anchors": others}))
