"""The ops of the default's step, in what their samples do not show."""

import pytest
import torch

from crgnn import ops
from crgnn.ops.samples import Call, random_matrix
from tests.ops.assertions import assert_matches_reference

pytestmark = pytest.mark.usefixtures("backend")


def test_a_slice_of_columns_is_summed_where_it_lies():
    matrix, table = random_matrix(9, 30), torch.randn(30, 50, dtype=torch.float64)
    weights = torch.randn(matrix.nnz, dtype=torch.float64, requires_grad=True)
    assert_matches_reference(Call("gather_sums", (matrix, table[:, 3:44], weights, 7), {}))


def test_adam_follows_torchs_and_leaves_the_rest_of_the_table_alone():
    table = torch.randn(40, 30, dtype=torch.float64)
    before, theirs = table.clone(), table[:, 5:26].clone().requires_grad_()
    optimiser, moments = torch.optim.SparseAdam([theirs], 0.1, eps=1e-9), table.new_zeros(2, 40, 21)
    for step in (1, 2, 3):
        matrix, grad = random_matrix(4, 40), torch.randn(4, 21, dtype=torch.float64)
        rate = table.new_tensor(0.1 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step))
        ops.sparse_adam_(table[:, 5:26], *moments, matrix, grad, rate)
        theirs.grad = (matrix.to_dense().T @ grad).to_sparse(1)
        optimiser.step()
    before[:, 5:26] = theirs.detach()
    torch.testing.assert_close(table, before)


def test_a_backward_pass_refuses_a_table_that_adam_has_changed_since():
    matrix, table = random_matrix(3, 4, density=1), torch.randn(4, 5)
    weights = torch.ones(matrix.nnz, requires_grad=True)
    total = ops.gather_sums(matrix, table, weights).sum()
    (before,) = torch.autograd.grad(total, weights, retain_graph=True)
    torch.testing.assert_close(before, table.sum(1)[matrix.indices])
    ops.sparse_adam_(table[:, 2:], *torch.zeros(2, 4, 3), matrix, torch.ones(3, 3), torch.ones(()))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize("unit", [False, True])
def test_parts_of_zeros_stay_zeros(unit):
    x, lengths = torch.randn(4, 9, dtype=torch.float64), torch.rand(4, 4, dtype=torch.float64)
    x[0], x[1, :2], x[2, 5:] = 0, 0, 1e-7
    leaves = x.requires_grad_(), (2, 5), lengths.requires_grad_()
    assert_matches_reference(Call("join_parts", leaves, {"unit": unit}))
    assert not ops.join_parts(*leaves, unit=unit)[0, :-1].any()


def test_mistaken_arguments_are_named():
    matrix, x = random_matrix(3, 4, density=1), torch.ones(4, 4)
    weights, rest = torch.ones(matrix.nnz), (matrix, torch.ones(3, 4), torch.ones(()))
    mistakes = [
        ("weights must have shape", ops.gather_sums, matrix, x, weights[1:]),
        ("weights must be a tensor", ops.gather_sums, matrix, x, weights.tolist()),
        ("split must be from 0 to 4", ops.gather_sums, matrix, x, weights, 5),
        ("for the weights alone", ops.gather_sums, matrix, x.clone().requires_grad_(), weights),
        ("cuts must ascend", ops.join_parts, x, (3, 2), x),
        ("cuts must be two columns", ops.join_parts, x, (1, 2, 3), x),
        ("lengths must have 4 columns", ops.join_parts, x, (1, 2), x[:, 1:]),
        ("must be contiguous", ops.sparse_adam_, x.T, x, x, *rest),
        ("must be contiguous", ops.sparse_adam_, x, x.T, x, *rest),
        ("all float32 or all float64", ops.sparse_adam_, x, x.double(), x, *rest),
        ("rate must be a tensor with one value", ops.sparse_adam_, x, x, x, *rest[:2], 0.1),
        ("rate must be a tensor with one value", ops.sparse_adam_, x, x, x, *rest[:2], x[0]),
    ]
    for message, op, *arguments in mistakes:
        with pytest.raises((ValueError, TypeError), match=message):
            op(*arguments)
