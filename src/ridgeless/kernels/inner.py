"""Kernels of the inner product x·z, in the kernel's coordinates. They take sparse rows of any width."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ridgeless.kernels.columns import ColumnKernel
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.sparse import SparseRows


class InnerProductKernel(ColumnKernel):
    def needs_no_scale(self) -> bool:
        return self.scale is None

    def takes_sparse_rows(self) -> bool:
        return True


class Linear(InnerProductKernel):
    """The linear kernel, x·z. It takes `scale` and `columns`."""

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return _inner_products(x, z)

    def diagonal(self, x: Tensor) -> Tensor:
        return _squared_norms(x)


@dataclass(frozen=True, init=False, repr=False)
class Polynomial(InnerProductKernel):
    """The polynomial kernel, (x·z + coef0)^degree. scikit-learn's `gamma` is 1/scale².

    Parameters
    ----------
    degree : int, default=3
    coef0 : float, default=1
    scale, columns : optional
        As for the radial kernels.
    """

    degree: int = field(default=3, init=False)
    coef0: float = field(default=1.0, init=False)
    _REQUIRED_ARGUMENTS = ("degree", "coef0")

    def __init__(self, degree: int = 3, *, coef0: float = 1.0, scale: Any = None, columns: Any = None) -> None:
        self._set_arguments(degree=degree, coef0=coef0, scale=scale, columns=columns)

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return _inner_products(x, z).add_(self.coef0).pow_(self.degree)

    def diagonal(self, x: Tensor) -> Tensor:
        return _squared_norms(x).add_(self.coef0).pow_(self.degree)


class Tanimoto(InnerProductKernel):
    """The Tanimoto kernel, x·z/(‖x‖² + ‖z‖² − x·z), and 1 for two rows of zeros. It takes `scale` and `columns`.

    On rows of 0 and 1, such as molecules' fingerprints, it is Jaccard's index.
    """

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        shared = _inner_products(x, z)
        union = (_squared_norms(x)[:, None] - shared).add_(_squared_norms(z))
        empty = union == 0
        return shared.masked_fill_(empty, 1).div_(union.masked_fill_(empty, 1))

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x)).add_(1)

    def matern_order(self) -> float:
        return 0.5  # It is used on rows of many bits, where K's eigenvalues fall as slowly as a rough kernel's.


def _inner_products(x: Tensor, z: Tensor) -> Tensor:
    if isinstance(x, SparseRows):
        return x.inner_products(z).to(x.device, x.dtype)
    if torch.is_grad_enabled() and (x.requires_grad or z.requires_grad):
        return x @ z.T  # The quickest product has no derivative.
    return matmul(x, z.T)


def _squared_norms(x: Tensor) -> Tensor:
    if isinstance(x, SparseRows):
        return x.squared_norms().to(x.device, x.dtype)
    return x.square().sum(1)
