"""The equations of a fit, A α + H b = y with Hᵀα = 0, and their true residual."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ridgeless.engine.operators.costs import UNSEEN_SHARE_OF_TOL
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.solvers.trend import Trend

# Up to this many multiply-adds in K, a float64 pass is too cheap to be worth avoiding.
CHEAP_PASS = 2e10
# A tolerance from here up asks for speed, so even a small fit is solved and verified in float32.
LOOSE_TOL = 1e-3
# A twentieth of the rows, within these limits, are computed again in float64 to audit a float32 pass. An eighth of
# them have the largest coefficients, where rounding bites hardest, and the others are drawn at random.
_FEWEST_AUDITED_ROWS = 96
_MOST_AUDITED_ROWS = 256
# A fit must meet the tolerance with the audit's figure for what 16 bits hide raised by two standard errors.
_AUDIT_MARGIN = 1.1
# Against extended precision, a float64 product is off by up to this many roundings of each entry.
_ROUNDINGS_PER_ENTRY = 3


def verifies_in_float32(rows: int, features: int, tol: float) -> bool:
    """Say whether an audited float32 pass is worth trying in place of a float64 one."""
    return rows * rows * features > CHEAP_PASS or (tol >= LOOSE_TOL and rows > 4 * _FEWEST_AUDITED_ROWS)


@dataclass(frozen=True)
class Iterate:
    """An approximate solution. After the targets' columns, `coef` and `residual` have those of A V = H."""

    coef: Tensor
    trend: Tensor
    residual: Tensor
    error: float  # This is the largest relative residual over the targets.
    verified_in: torch.dtype | None = None  # It is None while the residual comes from a recurrence.

    def __lt__(self, other: "Iterate") -> bool:
        return self.error < other.error


@dataclass(frozen=True)
class System:
    """The targets have shape (n, c), and columns of norm 1 or 0. The trend's basis H is orthonormal."""

    matrix: SymmetricOperator
    targets: Tensor
    basis: Tensor
    tol: float
    coef_dtype: torch.dtype = torch.float64

    def start(self, guess: Tensor | None = None) -> Iterate:
        """Begin at the trend alone, or at the coefficients `guess` if they are better. It may lack the columns of V."""
        c = self.targets.shape[1]
        trend = self.basis.T @ self.targets
        rhs = self._rhs(trend)
        cold = Iterate(torch.zeros_like(rhs), trend, rhs, self._norm(rhs), torch.float64)
        if guess is None:
            return cold
        coef = torch.zeros_like(rhs)
        coef[:, : guess.shape[1]] = guess
        coef[:, :c] -= self.basis @ (self.basis.T @ coef[:, :c])
        return min(cold, self._verified(coef, None))

    def advance(self, iterate: Iterate, step: Tensor, image: Tensor) -> Iterate:
        """Add `step` to the coefficients, given its `image` A·step, and restore Hᵀα = 0."""
        c = self.targets.shape[1]
        coef = iterate.coef + step
        residual = iterate.residual - image
        trend = iterate.trend
        if len(trend):
            coef[:, :c], change = Trend(self.basis, coef[:, c:]).eliminate(coef[:, :c])
            residual[:, :c] -= residual[:, c:] @ change
            trend = trend + change
        return Iterate(coef, trend, residual, self._norm(residual))

    def blend(self, old: Iterate, new: Iterate) -> Iterate:
        """Find, for each column, the point on the line through two iterates that has the least residual."""
        change = new.residual - old.residual
        share = (-(old.residual * change).sum(0) / change.square().sum(0)).nan_to_num(0, 0, 0)
        residual = change.mul_(share).add_(old.residual)
        trend = old.trend.lerp(new.trend, share[: old.trend.shape[1]])
        return Iterate(old.coef.lerp(new.coef, share), trend, residual, self._norm(residual))

    def verify(self, iterate: Iterate, exactly: bool = False, since: Iterate | None = None) -> Iterate:
        """Compute the residual afresh from the coefficients, and with `exactly` always in float64.

        A rounded matrix may supply the change `since` an iterate that was verified.
        """
        return self._verified(iterate.coef, iterate.trend, exactly, since)

    @cached_property
    def _exact(self) -> SymmetricOperator:
        return self.matrix.in_float64()

    @cached_property
    def _float64_rounding(self) -> float:
        """How far rounding may move A α for ‖α‖ = 1: each coefficient meets its own entry, and n typical ones."""
        own_entry = float(self._exact.kernel_diagonal().max())
        typical_entries = math.sqrt(len(self.matrix)) * abs(self._exact.offset)
        rounding = _ROUNDINGS_PER_ENTRY * torch.finfo(torch.float64).eps * (own_entry + typical_entries)
        return self.matrix.group.agree(rounding)

    def _verified(
        self, coef: Tensor, trend: Tensor | None, exactly: bool = False, since: Iterate | None = None
    ) -> Iterate:
        """Measure the residual, with the best trend if none is given.

        The error includes that of the product's own rounding. A float32 pass stands only if that error, measured
        against float64, is small beside the residual or a loose `tol`, and cannot carry it across `tol`.
        """
        # All processes verify one model, whatever each one's round-off has made of it.
        group = self.matrix.group
        coef = group.broadcast(coef.to(self.coef_dtype).double().contiguous())

        def measure(image: Tensor, dtype: torch.dtype) -> Iterate:
            weights = trend
            if weights is None:
                weights = self.basis.T @ (self.targets - image[:, : self.targets.shape[1]])
            residual = self._rhs(group.broadcast(weights)) - image
            return Iterate(coef, weights, residual, self._norm(residual), dtype)

        n = len(coef)
        d = self.matrix.x.width
        if not exactly and self.matrix.dtype == torch.float32 and verifies_in_float32(n, d, self.tol):
            audit = self._audit(coef)
            if since is not None and self.matrix.layout.fixed_point:
                image = self._rhs(since.trend) - since.residual + self.matrix.matmul(coef - since.coef)
                needs_float64 = since.verified_in == torch.float64 and since.coef.any()
                result = measure(image, torch.float64 if needs_float64 else torch.float32)
                unseen = audit(image)
                if _AUDIT_MARGIN * self._norm(unseen) <= UNSEEN_SHARE_OF_TOL * self.tol:
                    likely = self._norm(torch.cat([result.residual, unseen]))
                    cautious = self._norm(torch.cat([result.residual, _AUDIT_MARGIN * unseen]))
                    return replace(result, error=likely if cautious <= self.tol else cautious)
            image = self.matrix.unrounded().matmul(coef)
            result = measure(image, torch.float32)
            rounding = self._norm(audit(image))
            is_small = rounding <= result.error / 4 or (self.tol >= LOOSE_TOL and rounding <= self.tol / 20)
            if is_small and rounding < abs(result.error - self.tol):
                # The solver never saw the rounding error, so the two add in quadrature.
                return replace(result, error=math.hypot(result.error, rounding))
        result = measure(self._exact.matmul(coef), torch.float64)
        rounding = self._float64_rounding * self._norm(coef)
        return replace(result, error=math.hypot(result.error, rounding))

    def _audit(self, coef: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function that samples the errors of a product A·coef, weighted to have the norm of all of them."""
        by_size = coef.square().sum(1).argsort(descending=True, stable=True).cpu()
        count = min(max(len(coef) // 20, _FEWEST_AUDITED_ROWS), _MOST_AUDITED_ROWS)
        largest = by_size[: count // 8]
        others = by_size[count // 8 :]
        shuffled = self.matrix.context.rng.permutation(len(others))
        drawn = others[torch.from_numpy(shuffled[: count - len(largest)])]
        index = torch.cat([largest, drawn])
        truth = self._exact.sampled_matmul(coef, index)
        weights = truth.new_ones(len(index), 1)
        weights[len(largest) :] = math.sqrt(len(others) / max(len(drawn), 1))
        return lambda image: (truth - image[index]) * weights

    def _rhs(self, trend: Tensor) -> Tensor:
        if not len(trend):
            return self.targets
        return torch.cat([self.targets - self.basis @ trend, self.basis], dim=1)

    def _norm(self, residual: Tensor) -> float:
        norms = residual[:, : self.targets.shape[1]].norm(dim=0)
        error = self.matrix.group.agree(float(norms.max()))
        return math.inf if math.isnan(error) else error
