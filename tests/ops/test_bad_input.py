import numpy as np
import pytest
import scipy.sparse as sp
import torch

from crgnn import ops
from crgnn.ops.samples import kernel, random_matrix
from tests.ops.assertions import all_calls
from tests.ops.test_torch_integration import recorded

ids = torch.tensor


@pytest.mark.parametrize(
    ("indptr", "indices", "message"),
    [
        ([0, 1, 2], [0, -1], "index -1"),
        ([0, 1, 2], [0, 3], "index 3"),
        ([0, 1, 2], [0, 2**32], "index 4294967296"),
        ([1, 1, 2], [0, 1], "indptr must rise"),
        ([0, 3, 2], [0, 1], "indptr must rise"),
        ([0, 1, 1], [0, 1], "indptr must rise"),
        ([0, 2], [0, 1], "length 3"),
        ([0, 2, 2], [1, 0], "ascend"),
        ([0, 2, 2], [1, 1], "no repeats"),
    ],
)
def test_a_malformed_matrix_is_refused(indptr, indices, message):
    with pytest.raises(ValueError, match=message):
        ops.SparseMatrix(ids(indptr), ids(indices), torch.ones(2), (2, 3))


def test_scipy_and_torch_matrices_are_sorted_and_summed():
    rows, cols, values = [0, 0, 0, 1], [2, 0, 2, 1], [1, 2, 3, 4]
    from_scipy = ops.SparseMatrix.from_scipy(sp.coo_array((np.array(values), (rows, cols))))
    coo = torch.sparse_coo_tensor([rows, cols], values, check_invariants=True)
    for matrix in (from_scipy, ops.SparseMatrix.from_torch(coo)):
        assert matrix.to_dense().tolist() == [[2, 0, 4], [0, 4, 0]]
        assert matrix.transpose().to_dense().tolist() == [[2, 0], [0, 4], [4, 0]]


@pytest.mark.parametrize("bad", [-1, 5])
def test_an_index_outside_the_rows_is_an_error(backend, bad):
    matrix, z, good, wrong = random_matrix(5, 5), torch.ones(5, 4), ids([0, 1]), ids([0, bad])
    attempts = [
        lambda: ops.nce_loss(z, wrong, good, good),
        lambda: ops.nce_loss(z, good, wrong, good),
        lambda: ops.nce_loss(z, good, good, wrong),
        lambda: ops.nce_loss(z, good, good, good, negative_anchors=wrong),
        lambda: ops.nce_loss(torch.ones(9, 4), wrong, good, good, anchor_z=z),
        lambda: ops.spmm(matrix, z, permutation=ids([0, 1, 2, 3, bad])),
        lambda: ops.topk_neighbours(matrix, z, 2, wrong),
        lambda: ops.sample_neighbours(matrix, 2, wrong),
        lambda: ops.sample_non_neighbours(matrix, 2, wrong),
    ]
    for attempt in attempts:
        with pytest.raises(IndexError, match=rf"index {bad}, outside \[0, 5\)"):
            attempt()


def test_mistaken_arguments_are_named(backend):
    matrix, x, row = random_matrix(4, 5), torch.ones(5, 3), torch.ones(3)
    learned = matrix.with_values(torch.ones(matrix.nnz, requires_grad=True))
    attempts = {
        "x must have 5 rows": lambda: ops.spmm(matrix, x[:4]),
        "x must be a dense floating-point": lambda: ops.spmm(matrix, x.long()),
        "must be a SparseMatrix": lambda: ops.spmm(x, x),
        r"slope must have shape \(3,\)": lambda: ops.spmm(matrix, x, slope=row[:1]),
        "holds 1 twice": lambda: ops.spmm(matrix, x, permutation=ids([0, 1, 1, 2, 3])),
        "positives must have length 1": lambda: ops.nce_loss(x, ids([0]), ids([0, 1]), ids([0])),
        "anchors must be an int32": lambda: ops.nce_loss(x, row, ids([0]), ids([0])),
        "z_corrupted must have 3 columns": lambda: ops.contrast_reg_loss(x, x[:, :2], row),
        "either permutation or": lambda: ops.spmm_contrast_reg(matrix, x, row, row, row),
        "to learn the matrix": lambda: ops.spmm_contrast_reg(learned, x, *[row] * 3, x_corrupted=x),
        "k must be at least 1": lambda: ops.topk_neighbours(matrix, x, 0),
        "high must be at least 1": lambda: ops.random_integers(0, 3),
        "64-bit integer": lambda: ops.random_permutation(3, seed=2**64),
        "a seed must be an integer": lambda: ops.random_permutation(3, seed=torch.Generator()),
        "k must be an integer": lambda: ops.topk_neighbours(matrix, x, 2.5),
        "slope must be a tensor": lambda: ops.spmm(matrix, x, slope=0.25),
        "invalid combination": lambda: matrix.to(torch.float64),
    }
    for message, attempt in attempts.items():
        with pytest.raises((ValueError, TypeError), match=message):
            attempt()


@pytest.mark.parametrize("name", [name for name in all_calls() if name.startswith(("spmm", "fu"))])
@pytest.mark.parametrize("array", ["indices", "indptr"])
def test_a_matrix_damaged_after_it_was_checked_is_refused(backend, name, array):
    call = all_calls()[name]
    getattr(call.args[0], array)[1] = 10**6
    refused = pytest.raises((IndexError, ValueError), match=r"1000000|indptr")
    with torch.no_grad(), refused, ops.defer_checks():
        kernel(call)


def test_registered_ops_check_the_size_of_what_they_are_given(backend):
    """Called directly, with no wrapper to check shapes, an op still refuses a short operand."""
    for name in ("spmm-shuffled", "fused-shuffled"):
        for op, args in recorded(all_calls()[name]):
            short = [args[0].detach()[:2], *args[1:]]
            with pytest.raises((IndexError, ValueError)), ops.defer_checks():
                op(*short)
