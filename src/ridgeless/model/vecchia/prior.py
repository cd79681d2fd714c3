"""A Gaussian process as a weighted sum of a few functions, and a remainder that is independent of their weights."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ridgeless.engine.backends.points import Points
from ridgeless.engine.linalg.cholesky import factor_tile, jitters, with_least_jitter
from ridgeless.kernels import Kernel
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Array

# The centres' values are blurred by this share of their variance. That moves a little of it to the remainder.
_BLUR = 1e-7
# A row has at least this share of its variance as noise, which is well above the remainder's round-off.
_LEAST_NOISE = 1e-11


class Loaded(NamedTuple):
    """Some rows, as the prior takes them."""

    coordinates: Tensor
    features: Tensor  # These are φ(x), and then the trend's terms h(x).
    variances: Tensor  # These are k(x, x).


@dataclass(frozen=True, eq=False)
class SplitPrior:
    """f = φ·u + h·b + r. With L Lᵀ the centres' own K, φ = L⁻¹k(centres, x), u is standard normal, and b is flat.

    The trend's terms are h = [1, x − origin]·mixing, and the remainder r has the covariance k(x, z) − φ(x)·φ(z).
    """

    kernel: Kernel
    middle: Tensor
    centres: Tensor  # They are in the kernel's coordinates.
    root: Tensor
    origin: Tensor
    mixing: Tensor

    @classmethod
    def of(cls, kernel: Kernel, centres: Array, origin: Array, mixing: Array, device: torch.device) -> "SplitPrior":
        points = Points.of(centres, ScaledKernel(kernel), device)
        assert points.centre is not None
        coordinates = points.load(kernel)
        gram = kernel.tile(coordinates, coordinates)
        gram.diagonal().mul_(1 + _BLUR)
        trend = (torch.tensor(part, device=device) for part in (origin, mixing))
        return cls(kernel, points.centre, coordinates, robust_factor(gram), *trend)

    @property
    def width(self) -> int:
        return len(self.centres) + self.mixing.shape[1]

    def tensor(self, values: Array) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=torch.float64, device=self.root.device)

    def load(self, x: Tensor) -> Loaded:
        coordinates = self.kernel.to_coordinates(x - self.middle)
        phi = self.whitened(self.kernel.tile(coordinates, self.centres))
        terms = (x[:, : len(self.origin)] - self.origin) @ self.mixing[1:] + self.mixing[0]
        return Loaded(coordinates, torch.cat([phi, terms], dim=1), self.kernel.diagonal(coordinates))

    def whitened(self, to_centres: Tensor) -> Tensor:
        return solve_triangular(self.root.T, to_centres, upper=True, left=False)

    def phi(self, rows: Loaded) -> Tensor:
        return rows.features[:, : len(self.centres)]

    def remainder(self, rows: Loaded, others: Loaded) -> Tensor:
        gram = self.kernel.tile(rows.coordinates, others.coordinates)
        return torch.addmm(gram, self.phi(rows), self.phi(others).T, alpha=-1)


def with_noise(remainder: Tensor, rows: Loaded, noises: Tensor) -> Tensor:
    matrix = remainder.clone()
    matrix.diagonal().add_(noises.maximum(_LEAST_NOISE * rows.variances).clamp_(1e-300, 1e300))
    return matrix


def robust_factor(matrix: Tensor, levels: Tensor | None = None) -> Tensor:
    """Return the Cholesky factor, with the least jitter that round-off calls for.

    If the matrix is a difference, `levels` is the diagonal of what it was subtracted from.
    """
    root, failed = torch.linalg.cholesky_ex(matrix)
    if not failed:
        return root
    candidates = jitters(matrix.diagonal().abs() if levels is None else levels, decades=12)
    return with_least_jitter(partial(factor_tile, matrix), candidates[1:])


def deviation(variance: Tensor) -> Tensor:
    """Return the square root. Where round-off leaves no variance, its gradient is 0 and not infinite."""
    return variance.clamp(min=torch.finfo(variance.dtype).tiny).sqrt()
