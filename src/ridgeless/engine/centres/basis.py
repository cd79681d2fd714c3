"""The functions that a fit with centres combines."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ridgeless.engine.backends.points import Points
from ridgeless.engine.linalg.cholesky import factor_tile, jitters, with_least_jitter
from ridgeless.engine.solvers.terms import Terms
from ridgeless.kernels.scaled import ScaledKernel

# A float32 product is off by about this share of an entry.
_FLOAT32_ROUNDING = 3e-8
# Rounding may spoil this share of any direction.
_TOLERATED_ERROR = 0.02


@dataclass(frozen=True)
class Basis:
    """The functions L⁻¹(k(·, centres) − shift), and the trend's terms. A fit finds their weights θ.

    With L Lᵀ = Kₘₘ + jitter·I they are orthonormal under the kernel, so the normal equations do not square Kₘₘ's
    condition number. The shift is each k(·, centre)'s mean over the centres, which keeps float32 sums accurate.
    """

    kernel: ScaledKernel
    centres: Points
    root: Tensor  # This is L.
    jitter: float
    shift: Tensor
    terms: Terms

    @classmethod
    def of(cls, kernel: ScaledKernel, centres: Points, gram: Tensor, terms: Terms) -> "Basis":
        """`gram` is Kₘₘ."""
        candidates = jitters(gram.diagonal(), decades=4)
        jitter, root = with_least_jitter(lambda jitter: (jitter, factor_tile(gram, jitter)), candidates)
        shift = gram.mean(0) * terms.constant
        return cls(kernel, centres, root, jitter, shift, terms)

    def __len__(self) -> int:
        return len(self.centres) + len(self.terms)

    def held(self, dtype: torch.dtype, tile: int) -> Points:
        return replace(self.centres, dtype=dtype).held(self.kernel, tile)

    def split(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the coefficients α and the terms' weights b of f = Σⱼ αⱼ k(·, centreⱼ) + h·b."""
        coef = solve_triangular(self.root.T, theta[: len(self.root)], upper=True)
        trend = theta[len(coef) :].clone()
        trend[:1] -= self.shift @ coef  # There is a shift only if the first term is the constant.
        return coef, trend

    def join(self, coef: Tensor, trend: Tensor) -> Tensor:
        """Undo `split`."""
        return torch.cat([self.root.T @ coef, trend[:1] + self.shift @ coef, trend[1:]])

    def combine(self, shifted: Tensor, terms: Tensor) -> Tensor:
        """Apply any linear map to these functions, given it for each k(·, centre) − shift and each term, a row each."""
        return torch.cat([solve_triangular(self.root, shifted, upper=False), terms])

    def penalty(self, theta: Tensor) -> Tensor:
        """Return half the gradient of ‖f‖²: θ without the terms' weights."""
        return torch.nn.functional.pad(theta[: len(self.root)], (0, 0, 0, len(self.terms)))


def suits_float32(gram: Tensor, rows: int, ridge: float) -> bool:
    """Say whether rounding in K stays small beside the least eigenvalue of KᵀK + ridge·Kₘₘ.

    An eigenvalue s of Kₘₘ gives it one of about (rows/centres)·s² + ridge·s.
    """
    floor = rows * (_FLOAT32_ROUNDING / _TOLERATED_ERROR * float(gram.diagonal().mean())) ** 2
    # This is the s that gives the floor, by the form of the quadratic formula that does not cancel.
    denominator = ridge + math.hypot(ridge, 2 * math.sqrt(rows / len(gram) * floor))
    least = 2 * floor / (denominator or 1)
    shifted = gram.float()
    shifted.diagonal().sub_(least)
    return not torch.linalg.cholesky_ex(shifted).info
