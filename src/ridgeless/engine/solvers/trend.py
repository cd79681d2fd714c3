"""The one place where an intercept, or any other unpenalised trend, is eliminated."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Trend:
    """Turns solutions of A α = y into those of A α + H b = y with Hᵀα = 0.

    With V = A⁻¹H, the answer is b = (HᵀV)⁻¹HᵀA⁻¹y and α = A⁻¹y − V b. Leading axes of V count matrices A.
    """

    basis: Tensor  # This is H, of shape (n, p). With p = 0 there is no trend, and nothing changes.
    solved: Tensor  # This is V.

    def eliminate(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """Return α, of shape (n, c), and b, of shape (p, c), from the solutions A⁻¹y."""
        trend = self._solve(self.basis.T @ free)
        return free - self.solved @ trend, trend

    def quadratic_form(self, rows: Tensor) -> Tensor:
        """Return r(HᵀV)⁻¹rᵀ for each row r of length p. At the rows of V, this is what A⁻¹'s diagonal loses."""
        return (rows * self._solve(rows.mT).mT).sum(-1)

    def _solve(self, rhs: Tensor) -> Tensor:
        # An iteration's V may still be zero, and then there is nothing to eliminate yet.
        return torch.linalg.solve_ex(self.basis.T @ self.solved, rhs).result.nan_to_num(0, 0, 0)


def intercept_basis(like: Tensor, fit_intercept: bool) -> Tensor:
    """Return H with a row for each of `like`: a column of ones, or no column."""
    return like.new_ones(len(like), int(fit_intercept))
