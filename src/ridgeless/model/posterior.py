"""A fit as the mean of a Gaussian process, and that process's standard deviation."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.operators.costs import VECTORS, scratch_bytes
from ridgeless.engine.planner import plan_factor, plan_fit
from ridgeless.engine.problem import Problem, split_by_ridge, standardise
from ridgeless.engine.solvers.cg import CG
from ridgeless.engine.solvers.inverse import Inverse
from ridgeless.engine.solvers.iteration import SOLVE_TOL
from ridgeless.engine.solvers.terms import Sloped, Terms, sloped_columns
from ridgeless.engine.solvers.trend import Trend
from ridgeless.errors import warn
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.kept import Kept


class _Conditioned(NamedTuple):
    """The process given its training rows, for one ridge. It takes `batch` new rows at a time."""

    problem: Problem
    inverse: Inverse
    terms: Terms
    trend: Trend
    tile: int
    batch: int
    bytes: int


@dataclass(frozen=True, eq=False)
class Posterior:
    """Each target has the covariance amplitude²·(K + ridge·W⁻¹), and an intercept and slopes have a flat prior."""

    amplitudes: Array
    ridges: Array
    inverse_weights: Array
    fit_intercept: bool
    linear: Sloped = False
    _kept: Kept = field(default_factory=Kept, init=False, repr=False)  # It has the conditioned processes, by ridge.

    @classmethod
    def of(cls, problem: Problem, coef: Tensor, ridges: Tensor, scatter: Array, merged: int) -> "Posterior":
        """Take each target's likeliest amplitude, √(yᵀA⁻¹y / rows), over the rows as they were before any merging.

        `scatter` is the weighted norm of the merged copies' distances from their means. With no ridge it is no noise.
        """
        offset, scale = standardise(problem.targets, problem.fit_intercept)
        energy = (coef / scale * ((problem.targets - offset) / scale)).sum(0).nan_to_num(0).clamp(min=0)
        noise = (torch.from_numpy(scatter) / ridges.sqrt()).where(ridges > 0, 0)
        rows = (len(coef) + merged * (ridges > 0) - len(problem.terms)).clamp(min=1).double()
        amplitudes = torch.hypot((energy.sqrt() * scale).cpu(), noise) / rows.sqrt()
        return cls(
            amplitudes.numpy(), ridges.numpy(), problem.ridges.cpu().numpy(), problem.fit_intercept, problem.linear
        )

    @classmethod
    def of_centres(cls, energy: Array, ridges: Array, rows: int, weights: Array, problem: Problem) -> "Posterior":
        """Count each row at its nearest centre, whose total `weights` are given, so that the rows need not be kept."""
        terms = problem.fit_intercept + len(sloped_columns(problem.linear, problem.points.width))
        freedom = np.where(ridges > 0, rows, min(rows, len(weights))) - terms
        least = weights[weights > 0].min() / 10  # A centre that is nearest to no row still has rows around it.
        amplitudes = energy / np.sqrt(freedom.clip(min=1))
        return cls(amplitudes, ridges, 1 / weights.clip(min=least), problem.fit_intercept, problem.linear)

    def remaining(self, expansion: Expansion, context: Context) -> Context:
        """Take what is kept out of the context's budget. What was kept for another device or budget is freed."""
        use = (expansion.kernel, id(expansion.centres), context.device, context.budget)
        if self._kept.use != use:
            self._kept.clear()
            self._kept.use = use
        if context.budget is None:  # The free memory already shows it.
            return context
        kept_bytes = sum(process.bytes for process in self._kept.values())
        return replace(context, memory=min(context.memory, context.budget - kept_bytes))

    def free_memory(self) -> None:
        self._kept.clear()

    def predictive_std(self, expansion: Expansion, x: Array, context: Context) -> Array:
        """Return amplitude·√(k(x, x) − kᵀA⁻¹k + the trend's variance), of shape (len(x), n_targets)."""

        def variances(process: _Conditioned) -> Array:
            return np.concatenate([self._variance(process, x[rows]) for rows in spans(x.shape[0], process.batch)])

        return np.sqrt(self._for_each_target(variances, expansion, context)) * self.amplitudes

    def predictive_cov(self, expansion: Expansion, x: Array, context: Context) -> Array:
        """Return the covariance of the function's values at x, of shape (len(x), len(x), n_targets)."""
        found = self._for_each_target(lambda process: self._covariance(process, x), expansion, context)
        return np.multiply(found, self.amplitudes**2, out=found)

    def _for_each_target(self, ask: Callable[[_Conditioned], Array], expansion: Expansion, context: Context) -> Array:
        """Ask the process of each distinct ridge, and give the answers a last axis for the targets."""
        self.remaining(expansion, context)
        ridges, places = np.unique(self.ridges, return_inverse=True)
        answers = []
        with context.computing():
            for ridge in ridges.tolist():
                process = self._kept.get(ridge) or self._condition(expansion, ridge, context)
                if len(ridges) == 1 or 2 * len(ridges) * process.bytes <= context.memory:
                    self._kept[ridge] = process
                answers.append(ask(process))
                del process  # Unless it is kept, one factor must go before the next comes.
        return np.stack([answers[place] for place in places], axis=-1)

    def _condition(self, expansion: Expansion, ridge: float, context: Context) -> _Conditioned:
        """Factor A if that fits, and otherwise prepare to iterate."""
        kernel = expansion.kernel
        inverse_weights = torch.tensor(self.inverse_weights, device=context.device)
        points = Points.of(expansion.centres, kernel, context.device)
        n = len(inverse_weights)
        unit = Problem(kernel, points, inverse_weights[:, None], inverse_weights, False, SOLVE_TOL)
        ((_, problem),) = split_by_ridge(unit, torch.tensor([ridge], dtype=torch.float64, device="cpu"))
        attempt = plan_factor(problem.shape, context)
        if attempt:
            batch = attempt.work.layout.tile
        else:
            batch = min(max(context.memory // (4 * 8 * VECTORS * n), 1), 256)
            room = replace(context, memory=int(0.9 * context.memory))
            *_, attempt = plan_fit(replace(problem.shape, columns=batch), room, CG(), None)  # It is the most precise.
            order = attempt.solver.row_order(kernel, points, attempt.work.tile, room.rng)
            problem = replace(problem, points=points[order], ridges=problem.ridges[order])
        inverse = problem.invert(attempt)
        terms = Terms.on(points, self.fit_intercept, self.linear)
        tile = attempt.work.tile
        basis = terms.at(problem.points)
        kept = attempt.cost.bytes - scratch_bytes(tile, points.width, context.device)
        trend = Trend(basis, inverse.solve(basis) if len(terms) else basis)
        return _Conditioned(problem, inverse, terms, trend, tile, batch, kept)

    def _variance(self, process: _Conditioned, x: Array) -> Array:
        kernel = process.problem.kernel
        centres = process.problem.points
        queries = centres.with_rows(x)
        k = Operator(kernel, centres, queries, process.tile).dense()
        prior = Operator(kernel, queries, queries, process.tile).diagonal()
        unexplained = process.terms.at(queries) - k.T @ process.trend.solved
        variance = prior - process.inverse.quadratic_form(k) + process.trend.quadratic_form(unexplained)
        _warn_if_short(process.inverse)
        return variance.clamp(min=0).cpu().numpy()

    def _covariance(self, process: _Conditioned, x: Array) -> Array:
        kernel = process.problem.kernel
        centres = process.problem.points
        trend = process.trend
        queries = centres.with_rows(x)
        k = Operator(kernel, centres, queries, process.tile).dense()
        unexplained = process.terms.at(queries) - k.T @ trend.solved
        covariance = Operator(kernel, queries, queries, process.tile).dense()
        covariance += unexplained @ torch.linalg.pinv(trend.basis.T @ trend.solved) @ unexplained.T
        for rows in spans(len(queries), process.batch):
            covariance[:, rows] -= k.T @ process.inverse.solve(k[:, rows])
            _warn_if_short(process.inverse)
        return ((covariance + covariance.T) / 2).cpu().numpy()


def _warn_if_short(inverse: Inverse) -> None:
    if inverse.shortfall:
        from sklearn.exceptions import ConvergenceWarning

        warn(
            f"The standard deviation is inexact: its solve stopped at residual {inverse.shortfall:.1e}. "
            "Allow the memory for K's triangle, or fit with a ridge.",
            ConvergenceWarning,
        )
