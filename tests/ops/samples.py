"""One list of calls, which drives the tests of values, gradients, opcheck and torch.compile."""

from typing import NamedTuple

import torch

from crgnn import ops


class Call(NamedTuple):
    op: str
    args: tuple
    kwargs: dict

    def on(self, module):
        """The op's results as a tuple, from the kernels or from their twins."""
        result = getattr(module, self.op)(*self.args, **self.kwargs)
        return result if isinstance(result, tuple) else (result,)

    def leaves(self):
        given = (*self.args, *self.kwargs.values())
        tensors = [a.values if isinstance(a, ops.SparseMatrix) else a for a in given]
        return [t for t in tensors if isinstance(t, torch.Tensor) and t.requires_grad]

    def map(self, change):
        """The same call with every dense floating-point tensor changed."""

        def changed(value):
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                return change(value.detach()).requires_grad_(value.requires_grad)
            return value

        kwargs = {name: changed(value) for name, value in self.kwargs.items()}
        return Call(self.op, tuple(map(changed, self.args)), kwargs)


def random_matrix(rows, cols, density=0.2):
    dense = torch.randn(rows, cols).double() * (torch.rand(rows, cols) < density)
    dense[-1:] = 0  # An empty last row.
    return ops.SparseMatrix.from_torch(dense)


def calls(rows=13, cols=17, width=19, density=0.2):
    """Float64 calls of every op that takes a dense operand, by name."""

    def leaf(*shape, scale=1.0):
        return (scale * torch.randn(shape, dtype=torch.float64)).requires_grad_()

    def call(op, *args, **kwargs):
        return Call(op, args, kwargs)

    scale = max(width, 1) ** -0.5  # Keeps the logits where the sigmoid is not flat.
    matrix = random_matrix(rows, cols, density)
    learned = matrix.with_values(leaf(matrix.nnz))
    x, y, other = leaf(cols, width), leaf(cols, width), leaf(rows, width, scale=scale)
    z, bias, direction = leaf(cols, width, scale=scale**0.5), leaf(width), leaf(width, scale=scale)
    slope = leaf(width)  # Some negative,
    slope.data[::5] = 0  # and some zero.
    shuffle = torch.randperm(cols)
    pairs = 3 * min(rows, cols)
    anchors = torch.randint(max(min(rows, cols), 1), (pairs,))
    positives, negatives = torch.randint(max(cols, 1), (pairs, 4)).split([1, 3], dim=1)
    positives = positives[:, 0]
    layer = (matrix, x, bias, slope)
    return {
        "spmm": call("spmm", matrix, x),
        "spmm-bias": call("spmm", matrix, x, bias),
        "spmm-slope": call("spmm", matrix, x, slope=slope),
        "spmm-layer": call("spmm", *layer),
        "spmm-shuffled": call("spmm", *layer, permutation=shuffle),
        "spmm-learned-values": call("spmm", learned, x, bias, slope, permutation=shuffle),
        "spmm-constant-x": call("spmm", matrix, x.detach(), bias, slope),
        "reg": call("contrast_reg_loss", x, other, direction),
        "fused-shuffled": call("spmm_contrast_reg", *layer, direction, permutation=shuffle),
        "fused-deep": call("spmm_contrast_reg", *layer, direction, x_corrupted=y),
        "nce": call("nce_loss", z, anchors, positives, negatives[:, 0]),
        "nce-3-negatives": call("nce_loss", z, anchors.int(), positives, negatives),
        "nce-no-negatives": call("nce_loss", z, anchors, positives, negatives[:, :0]),
        "nce-anchor-table": call("nce_loss", x, anchors, positives, negatives, anchor_z=other),
        "shuffle": call("shuffle_rows", x, 7),
        "entropy": call("similarity_entropy", x.detach()),
        "topk": call("topk_neighbours", matrix, x.detach(), 3, anchors),
    }


def sampler_calls():
    matrix = random_matrix(40, 50)
    nodes = torch.randint(40, (70,))
    arguments = {
        "random_integers": (1000, (3, 5), 7),
        "random_uniform": (9, -7),
        "random_permutation": (300, 7),
        "sample_neighbours": (matrix, 9, nodes, 7),
        "sample_non_neighbours": (matrix, 2, nodes, 7),
    }
    return {op: Call(op, args, {}) for op, args in arguments.items()}


def all_calls():
    return calls() | sampler_calls()


def results_and_gradients(call, run, layout=lambda grad: grad):
    """The results, then each leaf's gradient under fixed incoming gradients."""
    results = run(call)
    if not call.leaves():
        return results
    generator = torch.Generator().manual_seed(1)
    # Eighths are exact in every floating-point type.
    grads = [
        layout((torch.randint(1, 17, r.shape, generator=generator) / 8).to(r.dtype))
        for r in results
    ]
    return *results, *torch.autograd.grad(results, call.leaves(), grads)


def kernel(call):
    return call.on(ops)


def twin(call):
    return call.on(ops.reference)


def assert_matches_twin(call):
    ours, expected = (results_and_gradients(call, run) for run in (kernel, twin))
    torch.testing.assert_close(ours, expected, rtol=1e-10, atol=1e-11)


def assert_same_bits(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)
