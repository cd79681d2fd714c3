"""Rows that are too wide to be dense even a tile at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.kernels.spans import spans

_CPU = torch.device("cpu")
_FIBONACCI_HASH = np.uint64(0x9E3779B97F4A7C15)  # This is 2⁶⁴ divided by the golden ratio.


@dataclass(frozen=True)
class SparseRows:
    """A CSR matrix that stands where a kernel expects a tensor of this dtype, on this device."""

    matrix: sparse.csr_array
    dtype: torch.dtype = torch.float64
    device: torch.device = _CPU

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "SparseRows":
        return replace(self, matrix=self.matrix[index.numpy() if isinstance(index, Tensor) else index])

    def __truediv__(self, scale: float) -> "SparseRows":
        return replace(self, matrix=self.matrix / scale)

    def __mul__(self, factors: Tensor) -> "SparseRows":
        """Multiply each column by its factor."""
        matrix = self.matrix.copy()
        matrix.data *= factors.cpu().numpy()[matrix.indices]
        return replace(self, matrix=matrix)

    def new_zeros(self, count: int) -> Tensor:
        return torch.zeros(count, dtype=self.dtype, device=self.device)

    def squared_norms(self) -> Tensor:
        with np.errstate(over="ignore"):  # A row with a wild cell is infinitely far from the others.
            return torch.from_numpy(self.matrix.power(2).sum(axis=1))

    def inner_products(self, other: "SparseRows") -> Tensor:
        x, z = _without_empty_columns(self.matrix, other.matrix)
        return torch.from_numpy((x @ z.T).toarray())

    def squared_distances(self, other: "SparseRows", near: float) -> Tensor:
        """Compute them in float64. Pairs closer than `near` times a squared norm come from their differences."""
        x, z = _without_empty_columns(self.matrix, other.matrix)
        x_norms = self.squared_norms()[:, None]
        squared = torch.from_numpy((x @ z.T).toarray())
        squared.mul_(-2).add_(x_norms).add_(other.squared_norms())
        rows, cols = ((squared < near * x_norms) | squared.isnan()).nonzero(as_tuple=True)
        for part in spans(len(rows), len(self)):
            i = rows[part]
            j = cols[part]
            squared[i, j] = SparseRows(x[i.numpy()] - z[j.numpy()]).squared_norms()
        return squared.to(self.device, self.dtype)

    def folded(self, width: int) -> "SparseRows":
        """Add up the columns at random, with random signs, which roughly keeps distances (a count sketch)."""
        x = self.matrix
        hashes = (x.indices.astype(np.uint64) * _FIBONACCI_HASH >> np.uint64(40)).astype(np.int64)
        signed = np.where(hashes & 1, x.data, -x.data)
        columns = (hashes >> 1) % width
        return replace(self, matrix=sparse.csr_array((signed, columns, x.indptr), shape=(len(self), width)))


def _without_empty_columns(x: sparse.csr_array, z: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Drop the unused columns, so that a product's cost does not grow with the width."""
    if x.shape[1] <= 8 * (x.nnz + z.nnz):  # Sorting the entries would cost more than it saves.
        return x, z
    both = sparse.vstack([x, z], format="csr")
    used, indices = np.unique(both.indices, return_inverse=True)
    both = sparse.csr_array((both.data, indices, both.indptr), shape=(both.shape[0], max(len(used), 1)))
    return both[: x.shape[0]], both[x.shape[0] :]
