"""The kernels' work with stock operations, each in its fastest form that we know."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, softplus

from crgnn.ops import SparseMatrix

Product = Callable[[Tensor], Tensor]
_MOST_MESSAGE_BYTES = 2e9


def torch_csr(matrix: SparseMatrix) -> Tensor:
    parts = (matrix.indptr.int(), matrix.indices, matrix.values)  # 32 bits are the faster form.
    return torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)


def products(matrix: SparseMatrix, width: int) -> dict[str, Product | str]:
    """Ways to compute matrix @ x, or why one is left out."""
    indptr, columns, values = matrix.indptr, matrix.indices.long(), matrix.values
    csr, out = torch_csr(matrix), values.new_zeros((matrix.shape[0], width))
    found: dict[str, Product | str] = {
        "torch CSR": partial(_csr_product, csr),
        "torch CSR, output reused": partial(torch.addmm, out, csr, beta=0, out=out),
        "embedding_bag": partial(
            embedding_bag,
            matrix.indices,
            offsets=indptr.int(),
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        ),
        "torch-sparse": "missing",
        "torch-scatter": "missing",
    }
    if sparse := _installed("torch_sparse"):
        tensor = sparse.SparseTensor(None, indptr, columns, values, matrix.shape, True, True)
        found["torch-sparse"] = tensor.matmul
    if scatter := _installed("torch_scatter"):
        found["torch-scatter"] = lambda x: scatter.segment_csr(
            x.index_select(0, columns).mul_(values[:, None]), indptr
        )
        if 4 * matrix.nnz * width > _MOST_MESSAGE_BYTES:
            found["torch-scatter"] = "over 2 GB of messages"
    return found


def _installed(name: str) -> Any:
    return importlib.util.find_spec(name) and importlib.import_module(name)


class Prepared(torch.autograd.Function):
    """A product with that of its transpose, which torch would build in every backward pass."""

    @staticmethod
    def forward(ctx: Any, product: Product, transposed: Product, x: Tensor) -> Tensor:
        ctx.transposed = transposed
        return product(x.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transposed(grad)


def prepared(matrix: SparseMatrix) -> Product:
    """torch's CSR product."""
    products = (partial(_csr_product, torch_csr(m)) for m in (matrix, matrix.transpose()))
    return partial(Prepared.apply, *products)


def _csr_product(csr: Tensor, x: Tensor) -> Tensor:
    """torch.sparse.mm would first fill a matrix with zeros, and copy it."""
    out = x.new_empty((csr.shape[0], x.shape[1]))
    return torch.addmm(out, csr, x.contiguous(), beta=0, out=out)


def layer(product: Product, x: Tensor, bias: Tensor, slope: Tensor) -> Tensor:
    """On a symmetric matrix."""
    return torch.prelu(Prepared.apply(product, product, x).add_(bias), slope)


def nce_loss(z: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Every node is an anchor, so the anchors need no gather."""
    pulled, pushed = (
        torch.linalg.vecdot(z, z.index_select(0, ids)) for ids in (positives, negatives)
    )
    return softplus(-pulled).mean() + softplus(pushed).mean()


def contrast_reg_loss(z: Tensor, corrupted: Tensor, direction: Tensor) -> Tensor:
    return softplus(-(z @ direction)).mean() + softplus(corrupted @ direction).mean()


def similarity_entropy(z: Tensor, chunk: int) -> Tensor:
    unit, entropies = normalize(z), []
    for rows in unit.split(chunk):
        similar = (rows @ unit.T).abs_().clamp_(min=1e-30)
        mass = similar.sum(1)
        entropies.append(mass.log() - similar.log().mul_(similar).sum(1) / mass)
    return torch.cat(entropies)
