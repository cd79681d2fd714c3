"""One eigendecomposition that solves for every ridge."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ridgeless.engine.solvers.terms import is_alone
from ridgeless.engine.solvers.trend import Trend

# Past this condition number float64 cannot promise a residual of 1e-4.
_MAX_CONDITION = 1e11


@dataclass(frozen=True)
class Spectrum:
    """(K + ridge·W⁻¹)⁻¹ = Q (Λ + ridge)⁻¹ Qᵀ, with √W K √W = U Λ Uᵀ and Q = √W U."""

    values: Tensor
    vectors: Tensor  # This is Q.
    targets: Tensor  # These two are in the eigenvectors' coordinates: Qᵀy and QᵀH.
    basis: Tensor
    alone: Tensor  # These rows cannot be left out. They get an infinite pivot, and so no error.

    @classmethod
    def of(cls, gram: Tensor, weights: Tensor, targets: Tensor, basis: Tensor) -> "Spectrum":
        """Decompose `gram`, which is overwritten."""
        root = weights.sqrt()[:, None]
        gram.mul_(root).mul_(root.T)
        values, vectors = torch.linalg.eigh(gram)
        vectors *= root
        return cls(values, vectors, vectors.T @ targets, vectors.T @ basis, is_alone(basis))

    def condition(self, ridges: Tensor) -> Tensor:
        """Return the condition number for each ridge, which is infinite where A is not positive definite."""
        smallest = (ridges.to(self.values) + self.values[0]).clamp(min=0)
        return (self.values[-1] / smallest).cpu()

    def is_singular(self, ridges: Tensor) -> Tensor:
        return self.condition(ridges) > _MAX_CONDITION

    def gains(self, ridges: Tensor) -> Tensor:
        """Return (Λ + ridge)⁻¹, of shape (n_ridges, n, 1)."""
        shifted = ridges.to(self.values)[:, None] + self.values
        floor = self.values[-1] / _MAX_CONDITION / 1000
        return shifted.clamp(min=floor).reciprocal()[:, :, None]

    def pivots(self, ridges: Tensor) -> Tensor:
        """Return the diagonal of A⁻¹ less the trend's part, of shape (n_ridges, n, 1)."""
        gains = self.gains(ridges)
        trend = Trend(self.basis, gains * self.basis)
        trend_part = trend.quadratic_form(at_rows(self.vectors, trend.solved))
        pivots = at_rows(self.vectors.square(), gains) - trend_part[:, :, None]
        return pivots.masked_fill_(self.alone[:, None], torch.inf)

    def solve(self, ridges: Tensor) -> tuple[Tensor, Tensor]:
        """Return the coefficients and the leave-one-out residuals, both (n, c), with a ridge for each target."""
        distinct, chosen = ridges.unique(return_inverse=True)
        coordinates = torch.empty_like(self.targets)
        for position, gains in enumerate(self.gains(distinct)):
            columns = (chosen == position).nonzero()[:, 0]
            trend = Trend(self.basis, gains * self.basis)
            coordinates[:, columns] = trend.eliminate(gains * self.targets[:, columns])[0]
        coef = self.vectors @ coordinates
        pivots = self.pivots(distinct)[chosen, :, 0].T
        return coef, coef / pivots


def at_rows(matrix: Tensor, coordinates: Tensor) -> Tensor:
    """Return matrix @ coordinates for each ridge along the first axis, by one product."""
    return torch.tensordot(coordinates, matrix, ([1], [1])).mT
