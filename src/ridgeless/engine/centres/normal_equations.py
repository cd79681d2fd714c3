"""Solve the normal equations N θ = AᵀWy, with N = AᵀWA + ridge·I, by preconditioned conjugate gradients.

The residual r is measured as √(rᵀP⁻¹r), where P is the sketch of N. That is how far the fitted values are from those
of the solution, in the weighted norm. It is given relative to the norm of the targets.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ridgeless.engine.centres.basis import Basis
from ridgeless.engine.linalg.cholesky import factor_tile, jitters, solve_tile, with_least_jitter
from ridgeless.engine.processes import ProcessGroup
from ridgeless.engine.report import Status
from ridgeless.engine.solvers.monitor import Monitor

# This is `Design.product`, or the same from sums that were kept.
Product = Callable[[Tensor, torch.dtype, bool], tuple[Tensor, Tensor]]

_AIMED_SHARE_OF_TOL = 0.8
# If a run of steps leaves this share of the true residual, round-off has won.
_STALLED_RATIO = 0.7
# A run is verified at its last step, or once it has gained as many digits as its precision can be trusted for.
_MOST_STEPS_IN_A_RUN = 50
_DRIFT = {torch.float32: 1e-4, torch.float64: 1e-9}


@dataclass(frozen=True)
class Solution:
    coef: Tensor  # These are the unknowns θ.
    error: float
    misfit: Tensor | None = None  # A float64 pass finds this: each target's weighted sum of squared errors.


class Preconditioner:
    """The Cholesky factor of P. If several functions fit equally well, a jitter leads to the one of least norm."""

    def __init__(self, gram: Tensor, basis: Basis, ridge: float) -> None:
        """Take the lower triangle of the sketch of AᵀWA, which is overwritten."""
        diagonal = gram.diagonal()[: len(basis.centres)]
        with_ridge = diagonal + ridge

        def factorise(jitter: float) -> tuple[float, Tensor]:
            diagonal.copy_(with_ridge + jitter)
            return jitter, factor_tile(gram, 0.0)

        candidates = jitters(100 * with_ridge, decades=6)
        self.jitter, self._factor = with_least_jitter(factorise, candidates)

    def __call__(self, residual: Tensor) -> Tensor:
        return solve_tile(self._factor, residual)


@dataclass(frozen=True)
class NormalEquations:
    """Each target has the weighted norm 1 or 0."""

    product: Product
    basis: Basis
    ridge: float
    precondition: Preconditioner
    tol: float
    group: ProcessGroup
    verifies: bool = True  # Otherwise the working precision gives the residuals too.

    def solve(self, start: Tensor, dtype: torch.dtype, monitor: Monitor) -> tuple[Solution, Status]:
        """Alternate true residuals in float64 with runs of steps in `dtype`, and in float64 once that stalls."""
        # At zero nothing cancels, so the working precision gives the residual.
        best, residual = self._measure(start, torch.float64 if start.any() else dtype)
        if best.misfit is None and best.error <= self.tol:
            best, residual = self._measure(start, torch.float64)
        status = None
        while status is None and best.error > self.tol:
            theta, status = self._run(best, residual, dtype, monitor)
            latest, latest_residual = self._measure(theta, torch.float64 if self.verifies else dtype)
            if not latest.error < _STALLED_RATIO * best.error:
                if status is None and dtype == torch.float64:
                    status = Status.STALLED
                dtype = torch.float64
            if latest.error <= best.error:
                best = latest
                residual = latest_residual
            elif best.misfit is None:
                best, residual = self._measure(best.coef, torch.float64)
        if not monitor.passes:
            monitor.record(best, self.group)
        if status is not None and best.error > self.tol:
            return best, status
        return best, Status.CONVERGED

    def _run(
        self, start: Solution, residual: Tensor, dtype: torch.dtype, monitor: Monitor
    ) -> tuple[Tensor, Status | None]:
        """Take steps of conjugate gradients, for each target its own."""
        theta = start.coef
        direction = self.precondition(residual)
        energy = (residual * direction).sum(0)
        goal = max(_AIMED_SHARE_OF_TOL * self.tol, _DRIFT[dtype] * start.error)
        for _ in range(_MOST_STEPS_IN_A_RUN):
            direction = self.group.broadcast(direction.contiguous())
            image, _ = self.product(direction, dtype, False)
            image = image + self.ridge * self.basis.penalty(direction)
            curvature = (direction * image).sum(0)
            step = (energy / curvature).nan_to_num(0, 0, 0).clamp(min=0)
            theta = theta + step * direction
            residual = residual - step * image
            preconditioned = self.precondition(residual)
            last_energy = energy
            energy = (residual * preconditioned).sum(0)
            direction = preconditioned + (energy / last_energy).nan_to_num(0, 0, 0) * direction
            error = self._norm(energy)
            status = monitor.record(replace(start, coef=theta, error=error), self.group)
            if status is not None or not goal < error < math.inf:
                break
        return theta, status

    def _measure(self, theta: Tensor, dtype: torch.dtype) -> tuple[Solution, Tensor]:
        theta = self.group.broadcast(theta.contiguous())
        gradient, misfit = self.product(theta, dtype, True)
        residual = -gradient - self.ridge * self.basis.penalty(theta)
        energy = (residual * self.precondition(residual)).sum(0)
        is_final = dtype == torch.float64 or not self.verifies
        return Solution(theta, self._norm(energy), misfit if is_final else None), residual

    def _norm(self, energy: Tensor) -> float:
        error = self.group.agree(float(energy.clamp(min=0).max().sqrt()))
        return math.inf if math.isnan(error) else error
