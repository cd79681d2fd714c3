"""The neural tangent kernel."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.kernels.base import Kernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.sparse import SparseRows


@dataclass(frozen=True)
class NTK(Kernel):
    """The neural tangent kernel of a ReLU network with biases and `depth` hidden layers.

    Start from Θ = Σ = x·z + 1. With a = Σ(x, x), b = Σ(z, z) and cos θ = Σ/√(ab), each layer does

        Σ ← √(ab)·(sin θ + (π − θ)·cos θ)/π + 1
        Θ ← Θ·(π − θ)/π + Σ

    Parameters
    ----------
    depth : int, default=1
        The number of hidden layers.
    """

    depth: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.depth, Integral) or self.depth < 1:
            raise InputError(f"The NTK's depth must be a whole number from 1 up; got {self.depth!r}.")

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        # arccos loses half the digits near θ = 0, so the layers carry gap = 1 − cos θ instead.
        x_unit, a = _direction_and_variance(x)
        z_unit, b = _direction_and_variance(z)
        b = b.T
        gap = squared_distances(x_unit, z_unit).div_(2)
        scale = a.sqrt() * b.sqrt()
        tangent = (1 - gap).mul_(scale)
        for _ in range(self.depth):
            angle = gap.div(2).clamp_(0, 1).sqrt_().asin_().mul_(2)
            gap -= angle.sin().sub_(angle).addcmul_(angle, gap).div_(math.pi)
            gap *= scale  # It is now √(ab) + 1 − Σ.
            tangent.addcmul_(tangent, angle, value=-1 / math.pi).add_(scale).add_(1).sub_(gap)
            # Add √((a + 1)(b + 1)) − √(ab) − 1, in a form that does not cancel.
            excess = (a.sqrt() - b.sqrt()).square_()
            a = a + 1
            b = b + 1
            next_scale = a.sqrt() * b.sqrt()
            gap.addcdiv_(excess, scale.add_(next_scale).add_(1)).div_(next_scale)
            scale = next_scale
        return tangent

    def diagonal(self, x: Tensor) -> Tensor:
        _, variance = _direction_and_variance(x)
        return (self.depth + 1) * (variance[:, 0] + self.depth / 2)

    def takes_sparse_rows(self) -> bool:
        return True

    def arguments(self) -> dict[str, Any]:
        return {"depth": self.depth}

    def matern_order(self) -> float:
        return 0.5


def _direction_and_variance(x: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(x, SparseRows):
        variance = x.squared_norms()[:, None] + 1
        bias = sparse.csr_array(np.ones((len(x), 1)))
        unit = sparse.hstack([x.matrix, bias]).multiply(variance.rsqrt().numpy())
        return replace(x, matrix=unit.tocsr()), variance.to(x.device, x.dtype)
    with_bias = torch.cat([x, x.new_ones(len(x), 1)], dim=1)
    variance = with_bias.square().sum(1, keepdim=True)
    return with_bias.div_(variance.sqrt()), variance
