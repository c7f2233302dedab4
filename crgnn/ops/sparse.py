"""The sparse matrix that the ops take."""

import copy
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.ops.checks import check_no_tangent, index_list

if TYPE_CHECKING:
    import scipy.sparse

MAX_SIDE = 2**31 - 1  # Column ids are 32-bit.


class _Pattern:
    """Where the entries are. Matrices that differ only in their values share one."""

    def __init__(self, indptr: Tensor, indices: Tensor, shape: tuple[int, int]) -> None:
        self.indptr, self.indices, self.shape = indptr, indices, shape
        self._transposed: tuple[_Pattern, Tensor] | None = None

    def entry_rows(self) -> Tensor:
        return torch.repeat_interleave(self.indptr.diff(), output_size=self.indices.shape[0])

    def transposed(self) -> "tuple[_Pattern, Tensor]":
        """The transpose's pattern, and the place here of each of its entries."""
        if self._transposed is None:
            rows, cols = self.shape
            columns, order = torch.sort(self.indices, stable=True)
            starts = torch.arange(cols + 1, dtype=columns.dtype, device=columns.device)
            indptr = torch.searchsorted(columns, starts)
            self._transposed = _Pattern(indptr, self.entry_rows()[order].int(), (cols, rows)), order
        return self._transposed


class SparseMatrix:
    """A validated CSR matrix of any shape. Row i lists what node i aggregates.

    Columns must ascend within each row; `from_scipy` and `from_torch` sort them and sum duplicates.
    Values that are a Parameter or require a gradient are shared, and read afresh by every op.
    The rest is copied, and its transpose is built once and kept: do not write to the attributes.

    Args:
        indptr: where each row's entries start, and then the number of entries.
        indices: the column of each entry.
        values: the value of each entry.
        shape: the numbers of rows and of columns, each at most 2³¹ − 1.
    """

    def __init__(
        self, indptr: Tensor, indices: Tensor, values: Tensor, shape: tuple[int, int]
    ) -> None:
        rows, cols = (int(side) for side in shape)
        if not (0 <= rows <= MAX_SIDE and 0 <= cols <= MAX_SIDE):
            raise ValueError(f"each side of the matrix must be in [0, {MAX_SIDE}], not {shape}")
        indptr = index_list("indptr", indptr, rows + 1)
        indices = index_list("indices", indices)
        if indptr[0] != 0 or indptr[-1] != len(indices) or (indptr.diff() < 0).any():
            raise ValueError("indptr must rise from 0 to the number of entries")
        outside = indices[(indices < 0) | (indices >= cols)]
        if len(outside):
            raise ValueError(f"indices holds the index {int(outside[0])}, outside [0, {cols})")
        starts_row = torch.zeros(len(indices) + 1, dtype=torch.bool, device=indices.device)
        starts_row[indptr] = True
        if not (starts_row[1:-1] | (indices.diff() > 0)).all():
            raise ValueError("the columns of each row must ascend, with no repeats")
        self._pattern = _Pattern(indptr.clone(), indices.int(), (rows, cols))
        self._set_values(values)

    @classmethod
    def from_scipy(cls, matrix: "scipy.sparse.sparray | scipy.sparse.spmatrix") -> Self:
        """Converts a SciPy matrix.

        Args:
            matrix: a sparse matrix or array in any format.

        Returns:
            A copy whose values are float64 if the matrix's are, and otherwise float32.
        """
        csr = matrix.tocsr(copy=True)
        csr.check_format()
        csr.sum_duplicates()
        values = csr.data if csr.dtype == np.float64 else csr.data.astype(np.float32, copy=False)
        indptr, indices = torch.from_numpy(csr.indptr), torch.from_numpy(csr.indices)
        return cls(indptr, indices, torch.from_numpy(values), csr.shape)

    @classmethod
    def from_torch(cls, matrix: Tensor) -> Self:
        """Converts a tensor.

        Args:
            matrix: a dense or sparse tensor with two dimensions.

        Returns:
            The same matrix, on the tensor's device.
        """
        if matrix.ndim != 2:
            raise ValueError(f"the matrix must have two dimensions, not {matrix.ndim}")
        coo = matrix.to_sparse_coo().coalesce()
        (rows, cols), (height, width) = coo.indices(), coo.shape
        indptr = torch.searchsorted(rows, torch.arange(height + 1, device=rows.device))
        return cls(indptr, cols, coo.values(), (height, width))

    def _set_values(self, values: Tensor) -> None:
        if values.shape != self.indices.shape:
            raise ValueError(f"values must have shape ({self.nnz},), not {tuple(values.shape)}")
        if not values.is_floating_point():
            values = values.float()
        self._learned = values.requires_grad or isinstance(values, torch.nn.Parameter)
        self.values = values if self._learned else values.clone()
        self._transpose: SparseMatrix | None = None
        self._symmetric = False  # True only where that is known without looking.

    def _copy(self) -> Self:
        if not torch.compiler.is_compiling():
            return copy.copy(self)
        matrix = object.__new__(type(self))  # torch 2.10 compiles neither copy.copy nor vars.
        matrix._pattern, matrix.values, matrix._learned = self._pattern, self.values, self._learned
        matrix._transpose, matrix._symmetric = self._transpose, self._symmetric
        return matrix

    def with_values(self, values: Tensor) -> Self:
        """Gives the same entries other values, such as learned edge weights.

        Args:
            values: one for each entry, in the order of `indices`.

        Returns:
            A matrix that shares this one's `indptr` and `indices`.
        """
        matrix = self._copy()
        matrix._set_values(values)
        return matrix

    def to(self, device: torch.device | str) -> Self:
        """Moves the matrix to a device.

        Args:
            device: a torch device, or its name.

        Returns:
            A copy on that device, or the matrix itself if it is there already.
        """
        indptr = self.indptr.to(torch.device(device))
        if indptr is self.indptr:
            return self
        matrix = self._copy()
        matrix._pattern = _Pattern(indptr, self.indices.to(device), self.shape)
        matrix.values, matrix._transpose = self.values.to(device), None
        return matrix

    def transpose(self) -> "SparseMatrix":
        """Returns the transposed matrix, which is kept unless the values are learned."""
        if self.values.requires_grad and not self._learned:
            self._learned, self._transpose = True, None
        if self._symmetric and not self._learned:
            return self
        if self._transpose is not None:
            return self._transpose
        if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
            # What is cached here must also serve a later training run.
            with torch.inference_mode(False), torch.no_grad():
                return self.transpose()
        pattern, order = self._pattern.transposed()
        matrix = self._copy()
        matrix._pattern, matrix.values = pattern, self.values[order]
        if not self._learned:  # An optimiser changes such values in place.
            self._transpose = matrix
        return matrix

    def entry_rows(self) -> Tensor:
        """Returns the row of each entry, as `indices` has its column."""
        return self._pattern.entry_rows()

    def to_dense(self) -> Tensor:
        """Returns the matrix as a dense tensor."""
        places = (self.entry_rows(), self.indices.long())
        return self.values.new_zeros(self.shape).index_put(places, self.values)

    @property
    def indptr(self) -> Tensor:
        """Where each row's entries start, and then the number of entries."""
        return self._pattern.indptr

    @property
    def indices(self) -> Tensor:
        """The column of each entry, as int32."""
        return self._pattern.indices

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._pattern.shape

    @property
    def device(self) -> torch.device:
        """The device that holds the matrix."""
        return self.indptr.device

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self.indices.shape[0]

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self.shape}, nnz={self.nnz})"


def unchecked_matrix(
    indptr: Tensor, indices: Tensor, values: Tensor, cols: int, symmetric: bool = False
) -> SparseMatrix:
    """From arrays that are canonical and the caller's alone. Nothing is copied."""
    matrix = SparseMatrix.__new__(SparseMatrix)
    matrix._pattern = _Pattern(indptr, indices, (indptr.shape[0] - 1, cols))
    matrix.values, matrix._learned, matrix._transpose = values, False, None
    matrix._symmetric = symmetric
    return matrix


def identity_matrix(size: int, device: torch.device) -> SparseMatrix:
    indptr = torch.arange(size + 1, device=device)
    ones = torch.ones(size, dtype=torch.float32, device=device)
    return unchecked_matrix(indptr, indptr[:-1].int(), ones, size, symmetric=True)


def check_sparse(name: str, matrix: SparseMatrix) -> None:
    if not isinstance(matrix, SparseMatrix):
        raise TypeError(
            f"{name} must be a SparseMatrix, such as Graph(edge_index).adjacency or "
            "SparseMatrix.from_torch(tensor)"
        )
    check_no_tangent(matrix.values)
