"""A fit of a few rows and its left-out residuals, from one Cholesky factor."""

from typing import NamedTuple

import torch
from torch import Tensor

from ridgeless.engine.solvers.trend import Trend, intercept_basis

# This share of the kernel's diagonal keeps K factorable in float64 when there is no ridge.
_LEAST_NOISE = 1e-11


class DenseFit(NamedTuple):
    coef: Tensor
    intercept: Tensor
    left_out: Tensor  # These residuals are differentiable in the kernel matrix and the noise.


def fit_dense(
    gram: Tensor, noise: Tensor, targets: Tensor, fit_intercept: bool, basis: Tensor | None = None
) -> DenseFit:
    """With P the inverse of A = gram + diag(noise) without the trend's part, row i left out errs by αᵢ/Pᵢᵢ.

    The `basis` is H, if that has more than the constant.
    """
    gram = gram + noise.clamp(min=_LEAST_NOISE * gram.diagonal().max().item()).diag()
    factor = torch.linalg.cholesky(gram.detach())
    offset = targets[0] * fit_intercept
    basis = intercept_basis(targets, fit_intercept) if basis is None else basis
    trend = Trend(basis, torch.cholesky_solve(basis, factor))
    inverse = torch.cholesky_inverse(factor)
    coef, weights = trend.eliminate(torch.cholesky_solve(targets - offset, factor))
    inverse = trend.eliminate(inverse)[0]
    intercept = offset + weights[: int(fit_intercept)].sum(0)
    pivots = inverse.diagonal()
    if gram.requires_grad:
        # This adds zero with the gradient of dP = −P·dA·P, which is cheaper than a backward pass through the factor.
        change = inverse @ (gram - gram.detach())
        coef = coef - change @ coef
        pivots = pivots - (change * inverse).sum(1)
    return DenseFit(coef, intercept, coef / pivots[:, None])


def held_out_residuals(cross: Tensor, noise: Tensor, targets: Tensor) -> Tensor:
    """Fit the first rows with an intercept, and return the others' residuals. `cross` is K(all rows, the first)."""
    n = cross.shape[1]
    gram = cross[:n] + noise[:n].clamp(min=_LEAST_NOISE).diag()
    solved = torch.linalg.solve(gram, torch.cat([targets[:n], targets.new_ones(n, 1)], dim=1))
    intercept = solved[:, :-1].sum(0) / solved[:, -1].sum()
    coef = solved[:, :-1] - solved[:, -1:] * intercept
    return targets[n:] - cross[n:] @ coef - intercept
