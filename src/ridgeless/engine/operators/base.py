"""A kernel matrix that is never held whole."""

import torch
from torch import Tensor

from ridgeless.engine.backends import dispatch
from ridgeless.engine.backends.points import Points
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import by_spans, spans


class Operator:
    """The matrix K(x, z), square or not, which is computed `tile` rows and columns at a time."""

    def __init__(self, kernel: ScaledKernel, x: Points, z: Points, tile: int) -> None:
        self.kernel = kernel
        self.x = x
        self.z = z
        self.tile = tile
        self.dtype = x.dtype
        self.device = x.device

    def __len__(self) -> int:
        return len(self.x)

    def matmul(self, v: Tensor) -> Tensor:
        """Return K @ v in float64, for v of shape (len(z), n_columns)."""
        return dispatch.product(self.kernel, self.x, self.z, v, self.tile)

    def block(self, rows: slice, cols: slice) -> Tensor:
        """Return K[rows, cols] as a new tensor."""
        return dispatch.tile(self.kernel, self.x[rows], self.z[cols])

    def diagonal(self) -> Tensor:
        """Return k(xᵢ, xᵢ), of shape (len(x),)."""
        return by_spans(lambda rows: self.kernel.diagonal(self.x[rows].load(self.kernel)), len(self), self.tile)

    def dense(self) -> Tensor:
        """Return all of K as a new tensor of shape (len(x), len(z))."""
        out = torch.empty(len(self), len(self.z), dtype=self.dtype, device=self.device)
        columns = self.z.held(self.kernel, self.tile)
        for rows in spans(len(self), self.tile):
            dispatch.tile(self.kernel, self.x[rows], columns, out=out[rows])
        return out
