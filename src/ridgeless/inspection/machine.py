"""What a kernel ridge fit gives in closed form: refits, left-out scores, and the weights of its smoother."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.planner import plan_factor, plan_prediction
from ridgeless.engine.problem import Problem, fit_by_ridge, split_by_ridge
from ridgeless.engine.solvers.trend import Trend
from ridgeless.errors import InputError
from ridgeless.fitting.selection.leave_one_out import left_out_residuals
from ridgeless.inspection.geometry import Geometry
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Array, Expansion

# Leave-one-out takes blocks of at most so many rows, so that its time is linear in all of them.
_BLOCK = 7000
_SMALLEST_BLOCK = 50
_REFIT_TOL = 1e-3
_SMOOTHER_TOL = 1e-6


@dataclass(frozen=True, eq=False)
class Machine:
    """A kernel, a ridge for each target, and a trend. Its methods take distinct rows."""

    kernel: ScaledKernel
    ridges: Array
    fit_intercept: bool
    linear: bool
    context: Context

    def fit(self, x: Array, targets: Array, weights: Array) -> Expansion:
        with self.context.computing():
            problem = self._problem(x, targets, weights, _REFIT_TOL)
            fit = fit_by_ridge(lambda part: part.solve(self.context), problem, torch.from_numpy(self.ridges))
        coef, intercept, slopes = (part.cpu().numpy() for part in (fit.coef, fit.intercept, fit.slopes))
        dtype = str(fit.dtype).removeprefix("torch.")
        return Expansion(self.kernel, x, coef, intercept, dtype, slopes if len(slopes) else None)

    def left_out(self, geometry: Geometry, targets: Array, wanted: Array) -> Array:
        """Return the scores of the rows that the mask `wanted` marks, each from the other rows of its block."""
        scores = np.full(targets.shape, np.nan)
        blocks = [geometry.places()]
        with self.context.computing():
            while blocks:
                block = blocks.pop()
                # The rows that are not wanted go first, where their part of A⁻¹ need never be computed.
                block, first = block[wanted[block].argsort(kind="stable")], int((~wanted[block]).sum())
                if first == len(block):
                    continue
                attempt = None
                if len(block) <= _BLOCK:
                    problem = self._problem(geometry.rows[block], targets[block], geometry.weights[block], _REFIT_TOL)
                    attempt = plan_factor(problem.shape, self.context)
                if attempt is None:
                    blocks += _halves(geometry, block)
                    continue
                for columns, part in split_by_ridge(problem, torch.from_numpy(self.ridges)):
                    residuals = left_out_residuals(part, attempt, first)
                    assert residuals is not None
                    found = (part.targets[first:] - residuals).cpu().numpy()
                    scores[block[first:, None], np.arange(len(self.ridges))[columns.cpu().numpy()]] = found
        return scores

    def smoother(self, rows: Array, weights: Array, x: Array, target: int) -> Array:
        """Return w = A⁻¹(k(x) − Hμ) with Hᵀw = h(x), of shape (len(x), len(rows)). The score at x is w·targets."""
        with self.context.computing():
            problem = self._problem(rows, np.zeros((len(weights), 1)), weights, _SMOOTHER_TOL)
            points = problem.points
            (tile, _) = plan_prediction(problem.points.width, 1, self.context)
            queries = points.with_rows(x)
            basis = problem.terms.at(points)
            k = Operator(self.kernel, points, queries, tile).dense()
            count = x.shape[0]
            plain = replace(problem, targets=torch.cat([k, basis], dim=1), fit_intercept=False, linear=False)
            ridges = torch.full((count + basis.shape[1],), self.ridges[target], dtype=torch.float64, device="cpu")
            solved = fit_by_ridge(lambda part: part.solve(self.context), plain, ridges).coef
            trend = Trend(basis, solved[:, count:])
            through = problem.terms.at(queries) @ torch.linalg.pinv(basis.T @ trend.solved) @ trend.solved.T
            return (trend.eliminate(solved[:, :count])[0].T + through).cpu().numpy()

    def _problem(self, x: Array, targets: Array, weights: Array, tol: float) -> Problem:
        device = self.context.device
        values, inverse_weights = (torch.tensor(part, device=device) for part in (targets, 1 / weights))
        points = Points.of(x, self.kernel, device)
        return Problem(self.kernel, points, values, inverse_weights, self.fit_intercept, tol, linear=self.linear)


def _halves(geometry: Geometry, block: Array) -> list[Array]:
    """Cut a block across the line between two of its rows, so that neighbours mostly stay together."""
    if len(block) < _SMALLEST_BLOCK:
        raise InputError("There is too little memory to leave rows out. Raise memory.")
    rows = geometry.rows[block]
    one, other = (geometry.distances(rows, block[[end]]) ** 2 for end in (0, -1))
    return np.array_split(block[(one - other).argsort(kind="stable")], 2)
