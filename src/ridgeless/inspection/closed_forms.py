"""What kernel ridge equations give in closed form: refits, left-out scores, and the weights of their smoother."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.planner import plan_factor, plan_prediction
from ridgeless.engine.problem import Fit, Problem, fit_by_ridge, split_by_ridge
from ridgeless.engine.solvers.trend import Trend
from ridgeless.errors import InputError
from ridgeless.fitting.selection.leave_one_out import left_out_residuals
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.function import Equations
from ridgeless.model.geometry import Geometry

# Leave-one-out takes the rows in blocks, so that its time is linear in all of them.
_LARGEST_BLOCK = 7000
_SMALLEST_BLOCK = 50
_REFIT_TOL = 1e-3
_SMOOTHER_TOL = 1e-6


@dataclass(frozen=True, eq=False)
class ClosedForms:
    """Its methods take distinct rows."""

    equations: Equations
    context: Context

    def fit(self, x: Array, targets: Array, weights: Array) -> Expansion:
        with self.context.computing():
            fit = self._solve(self._problem(x, targets, weights, _REFIT_TOL), self.equations.ridges)
        coef, intercept, slopes = (part.cpu().numpy() for part in (fit.coef, fit.intercept, fit.slopes))
        dtype = str(fit.dtype).removeprefix("torch.")
        return Expansion(self.equations.kernel, x, coef, intercept, dtype, slopes if len(slopes) else None)

    def left_out(self, geometry: Geometry, targets: Array, wanted: Array) -> Array:
        """Return the scores of the rows that the mask `wanted` marks, each from the other rows of its block."""
        ridges = self.equations.ridges
        scores = np.full(targets.shape, np.nan)
        blocks = [geometry.places()]
        with self.context.computing():
            while blocks:
                block = blocks.pop()
                # The rows that are not wanted go first, where their part of A⁻¹ need never be computed.
                block = block[wanted[block].argsort(kind="stable")]
                first = int((~wanted[block]).sum())
                if first == len(block):
                    continue
                attempt = None
                if len(block) <= _LARGEST_BLOCK:
                    weights = self.equations.weights[block]
                    problem = self._problem(geometry.rows[block], targets[block], weights, _REFIT_TOL)
                    attempt = plan_factor(problem.shape, self.context)
                if attempt is None:
                    blocks += _halves(geometry, block)
                    continue
                for columns, part in split_by_ridge(problem, torch.from_numpy(ridges)):
                    residuals = left_out_residuals(part, attempt, first)
                    assert residuals is not None
                    own_columns = np.arange(len(ridges))[columns.cpu().numpy()]
                    scores[block[first:, None], own_columns] = (part.targets[first:] - residuals).cpu().numpy()
        return scores

    def smoother(self, geometry: Geometry, x: Array, column: int) -> Array:
        """Return the rows' weights in one column of the scores at x, with shape (len(x), n_rows)."""
        weights = self.equations.weights
        if self.equations.neighbourhood is None:
            return self._smoother(geometry.rows, weights, x, column)
        found = np.zeros((len(x), len(weights)))
        for place, row in enumerate(x[:, None]):
            near = geometry.nearest(row, self.equations.neighbourhood)
            found[place, near] = self._smoother(geometry.rows[near], weights[near], row, column)[0]
        return found

    def _smoother(self, rows: Array, weights: Array, x: Array, column: int) -> Array:
        """Return w = A⁻¹(k(x) − Hμ), with the μ for which Hᵀw = h(x)."""
        with self.context.computing():
            problem = self._problem(rows, np.zeros((len(weights), 1)), weights, _SMOOTHER_TOL)
            points = problem.points
            tile, _ = plan_prediction(points.width, 1, self.context)
            queries = points.with_rows(x)
            basis = problem.terms.at(points)
            k = Operator(problem.kernel, points, queries, tile).dense()
            count = x.shape[0]
            plain = replace(problem, targets=torch.cat([k, basis], dim=1), fit_intercept=False, linear=False)
            solved = self._solve(plain, np.full(count + basis.shape[1], self.equations.ridges[column])).coef
            trend = Trend(basis, solved[:, count:])
            through_trend = problem.terms.at(queries) @ torch.linalg.pinv(basis.T @ trend.solved) @ trend.solved.T
            beside_trend, _ = trend.eliminate(solved[:, :count])
            return (beside_trend.T + through_trend).cpu().numpy()

    def _solve(self, problem: Problem, ridges: Array) -> Fit:
        return fit_by_ridge(lambda part: part.solve(self.context), problem, torch.from_numpy(ridges))

    def _problem(self, x: Array, targets: Array, weights: Array, tol: float) -> Problem:
        equations = self.equations
        device = self.context.device
        return Problem(
            kernel=equations.kernel,
            points=Points.of(x, equations.kernel, device),
            targets=torch.tensor(targets, device=device),
            ridges=torch.tensor(1 / weights, device=device),
            fit_intercept=equations.fit_intercept,
            tol=tol,
            linear=equations.linear,
        )


def _halves(geometry: Geometry, block: Array) -> list[Array]:
    """Cut a block across the line between two of its rows, so that neighbours mostly stay together."""
    if len(block) < _SMALLEST_BLOCK:
        raise InputError("There is too little memory to leave rows out. Raise memory.")
    rows = geometry.rows[block]
    one, other = (geometry.distances(rows, block[[end]]) ** 2 for end in (0, -1))
    return np.array_split(block[(one - other).argsort(kind="stable")], 2)
