import psutil
import pytest
import torch

from crgnn import Graph, ops
from crgnn.ops.samples import Call, calls, random_matrix
from tests.ops.assertions import assert_matches_reference, assert_same_bits

pytestmark = pytest.mark.usefixtures("backend")


def test_an_asymmetric_matrix_equals_its_dense_form():
    dense = torch.tensor([[0.0, 0, 0], [2, 0, 0], [3, 0, 0]])
    x = torch.tensor([[1.0], [10], [100]], requires_grad=True)
    out = ops.spmm(ops.SparseMatrix.from_torch(dense), x)
    out.backward(torch.tensor([[7.0], [1], [2]]))
    assert out.tolist() == [[0], [2], [3]]
    assert x.grad.tolist() == [[8], [0], [0]]


@pytest.mark.parametrize("name", ["spmm", "spmm-learned-values", "fused-shuffled"])
def test_feature_like_matrices_which_are_multiplied_in_column_blocks(name):
    assert_matches_reference(calls(rows=170, cols=190, width=513, density=0.3)[name])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("width", [512, 500])
def test_a_large_output_equals_the_same_columns_computed_apart(backend, dtype, width):
    """Outputs of several megabytes bypass the cache, and these also go by column blocks."""
    if backend == "emulated":
        pytest.skip("both paths are the CPU's")
    for matrix in (random_matrix(4200, 40), random_matrix(4200, 300)):
        x = torch.randn(matrix.shape[1], width).to(dtype)
        bias, slope = torch.randn(2, width)
        apart = [
            ops.spmm(matrix, x[:, at], bias[at], slope[at]) for at in torch.arange(width).split(16)
        ]
        assert_same_bits(ops.spmm(matrix, x, bias, slope), torch.cat(apart, dim=1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_star_of_4096_unit_leaves_sums_to_4096(dtype):
    star = ops.SparseMatrix.from_torch(torch.ones(1, 4096, dtype=dtype))
    for width in (5, 64):
        out = ops.spmm(star, torch.ones(4096, width, dtype=dtype))
        assert out.dtype == dtype
        assert (out == 4096).all()
        hub = torch.ones(1, width, dtype=dtype, requires_grad=True)
        ops.spmm(star.transpose(), hub).sum().backward()
        assert (hub.grad == 4096).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("factor", [1.0, 1.5, 0.3, 3e-5])
def test_every_half_precision_value_rounds_as_in_torch(dtype, factor):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)[None]
    out = ops.spmm(ops.SparseMatrix.from_torch(torch.tensor([[factor]])), x)
    torch.testing.assert_close(out, (x.float() * factor).to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("used", [0, 1], ids=["embeddings", "loss"])
def test_one_result_of_the_fused_op_can_be_left_unused(used):
    call = calls()["fused-shuffled"]
    ours, expected = (
        torch.autograd.grad(call.on(module)[used].sum(), call.leaves(), materialize_grads=True)
        for module in (ops, ops.reference)
    )
    torch.testing.assert_close(ours, expected)


def test_learned_values_are_read_afresh_after_an_update():
    call = calls()["spmm-learned-values"]
    assert_matches_reference(call)
    with torch.no_grad():
        call.args[0].values.mul_(-2)
    assert_matches_reference(call)


@pytest.mark.parametrize("unfrozen_later", [False, True])
def test_values_that_are_frozen_for_a_while_leave_no_stale_transpose(unfrozen_later):
    matrix, x = calls()["spmm"].args
    if not unfrozen_later:
        matrix = matrix.with_values(torch.nn.Parameter(matrix.values, requires_grad=False))
    for learning in (False, True, False):
        matrix.values.requires_grad_(learning)
        assert_matches_reference(Call("spmm", (matrix, x), {}))
        if learning:
            matrix.values.data.mul_(-2)


def test_a_transpose_built_in_inference_mode_serves_training():
    call = calls()["spmm"]
    with torch.inference_mode():
        call.args[0].transpose()
    assert_matches_reference(call)


@pytest.mark.slow
def test_operands_of_more_than_2_to_the_31_elements(backend):
    if psutil.virtual_memory().available < 6 * 2**30:
        pytest.skip("needs 6 GB of free memory")
    rows, width = 2**21 + 2, 1024
    indptr = torch.zeros(rows + 1, dtype=torch.int64)
    indptr[-1] = 1
    into_last = ops.SparseMatrix(indptr, torch.tensor([0]), torch.tensor([2.0]), (rows, 1))
    row = (torch.arange(width) % 3 / 32).bfloat16()[None]
    with ops.reuse_buffers():
        big = ops.spmm(into_last, row)
    assert big.numel() > 2**31
    assert_same_bits(big[-2:], torch.cat([0 * row, 2 * row]))
    assert_same_bits(ops.spmm(into_last.transpose(), big), 4 * row)
    last, first = torch.tensor([rows - 1]), torch.tensor([0])
    expected = ops.nce_loss(big[-2:], first + 1, first + 1, first)
    assert_same_bits(ops.nce_loss(big, last, last, first), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("nodes", "row_bytes"), [(3000, 4096), (33_000, 1024)])
def test_a_graph_goes_by_slabs_to_the_same_bits(backend, dtype, nodes, row_bytes):
    """The slabs of the first fit in the second-level cache, and those of the other in the third."""
    if backend == "emulated":
        pytest.skip("slabs are the CPU's")
    matrix = Graph(torch.randint(nodes, (2, 9 * nodes)), num_nodes=nodes).adjacency
    width = row_bytes // dtype.itemsize + 1  # The last column keeps the lines from being whole.
    x, (bias, slope) = torch.rand(nodes, width).sub_(0.5).to(dtype), torch.randn(2, width)
    shuffle = torch.randperm(nodes)
    by_rows = ops.spmm(matrix, x, bias, slope, permutation=shuffle)
    by_slabs = ops.spmm(matrix, x[:, :-1], bias[:-1], slope[:-1], permutation=shuffle)
    assert torch.equal(by_slabs, by_rows[:, :-1])
