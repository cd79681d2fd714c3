"""The fit as the mean of a Gaussian process, and that process's spread."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ridgeless import engine
from ridgeless.backends.points import Points
from ridgeless.estimators.rows import Array
from ridgeless.kernels import Kernel
from ridgeless.linalg.matmul import full_precision
from ridgeless.linalg.tiles import spans
from ridgeless.planning import costs
from ridgeless.planning.machine import Machine
from ridgeless.planning.planner import direct_tile, plan_prediction
from ridgeless.solvers.direct import factorise

# A variance is a small difference of terms near 1, so an iterative solve must go far.
_TOL = 1e-7


@dataclass(frozen=True)
class Process:
    """A target has covariance amplitude²·(K + ridge·W⁻¹), and an intercept has a flat prior."""

    amplitudes: Array  # for each target, the likeliest
    ridges: Array  # for each target
    inverse_weights: Array
    fit_intercept: bool

    @classmethod
    def of(cls, problem: engine.Problem, fit: engine.Fit, ridges: Tensor) -> "Process":
        offset, scale = engine.standardise(problem.targets, problem.fit_intercept)
        energy = (fit.coef / scale * ((problem.targets - offset) / scale)).sum(0).nan_to_num(0).clamp(min=0)
        amplitudes = (energy / max(len(fit.coef) - problem.fit_intercept, 1)).sqrt() * scale
        return cls(amplitudes.cpu().numpy(), ridges.numpy(), problem.ridges.cpu().numpy(), problem.fit_intercept)

    def spread(self, kernel: Kernel, centres: Points, x: Array, machine: Machine) -> Array:
        """Return amplitude·√(k(x, x) − kᵀA⁻¹k + (1 − 1ᵀA⁻¹k)²/1ᵀA⁻¹1), the last term for an intercept."""
        inverse_weights, ridges = torch.tensor(self.inverse_weights, device=machine.device), torch.tensor(self.ridges)
        no_targets = inverse_weights.new_zeros(1, 1).expand(len(centres), len(ridges))
        problem = engine.Problem(kernel, centres, no_targets, inverse_weights, False, _TOL)
        tile, _ = plan_prediction(centres.width, 1, replace(machine, memory=machine.memory // 2))

        variances = np.empty((x.shape[0], len(ridges)))
        with full_precision(machine.device):
            for columns, part in engine.split_by_ridge(problem, ridges):
                solve, chunk = _solver(replace(part, targets=no_targets[:, :1]), machine)
                v = solve(inverse_weights.new_ones(len(centres), 1))[:, 0] if self.fit_intercept else None
                for rows in spans(x.shape[0], min(chunk, tile)):
                    queries = centres.with_rows(x[rows]).load()
                    k = torch.cat([kernel.tile(centres[cols].load(), queries) for cols in spans(len(centres), tile)])
                    variance = kernel.diagonal(queries) - (k * solve(k)).sum(0)
                    if v is not None:
                        variance += (1 - v @ k).square() / v.sum()
                    variances[rows, columns.numpy()] = variance.clamp(min=0).cpu().numpy()[:, None]
                del solve  # one factor at a time
        return np.sqrt(variances) * self.amplitudes


def _solver(problem: engine.Problem, machine: Machine) -> tuple[Callable[[Tensor], Tensor], int]:
    """A function that applies A⁻¹, and the columns to give it at a time."""
    if tile := direct_tile(problem.shape, machine):
        return factorise(problem.matrix(tile)).solve, tile

    def iterate(rhs: Tensor) -> Tensor:
        fit = engine.solve(replace(problem, targets=rhs), replace(machine, memory=int(0.9 * machine.memory)))
        if fit.residual > _TOL:
            warnings.warn(
                f"The spread is inexact: its solve stopped at residual {fit.residual:.1e}. Allow the memory "
                "for K's triangle, or fit with a ridge.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return fit.coef

    return iterate, min(max(machine.memory // (4 * costs.column_bytes(len(problem.points))), 1), 256)
