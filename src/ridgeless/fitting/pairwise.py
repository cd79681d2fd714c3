"""The fit of a `KernelRidge`, with scikit-learn's answers, and K computed a tile at a time."""

from typing import Any

import numpy as np
import torch
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, minres
from sklearn.exceptions import ConvergenceWarning

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.linalg.cholesky import NotPositiveDefiniteError
from ridgeless.engine.operators.costs import Layout
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.planner import plan_factor
from ridgeless.engine.problem import Problem, solve, split_by_ridge
from ridgeless.engine.solvers.cg import CG
from ridgeless.errors import warn
from ridgeless.fitting.rows import Array
from ridgeless.kernels import Gaussian
from ridgeless.kernels.precomputed import ByRowNumber, as_digits, as_slice, block_of
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.model.pairwise import TILE, PairwiseKernel, as_floats, by_rows, require_finite
from ridgeless.model.resources import Resources

# An iterative solve goes to this residual, which is near what a dense solve leaves in each precision.
_TOL = {np.dtype(np.float64): 1e-10, np.dtype(np.float32): 1e-5}


def solve_pairwise(kernel: PairwiseKernel, x: Any, targets: Array, weights: Array, ridges: Array) -> Array:
    """Return the float64 coefficients. A row of no weight gets 0."""
    context = Resources().context()
    kept = np.flatnonzero(weights)
    gram = None
    if kernel.metric == "precomputed":
        gram = by_rows(x)
    elif len(set(ridges)) > 1 and _has_room(len(weights)):  # Each distinct ridge takes a factorisation of one K.
        gram = kernel(x, None)
    formula, points = _kernel_and_points(kernel, by_rows(x), gram, context.device)
    problem = Problem(
        kernel=formula,
        points=points[torch.from_numpy(kept)],
        targets=torch.tensor(targets[kept], device=context.device),
        ridges=torch.tensor(1 / weights[kept], device=context.device),
        fit_intercept=False,
        tol=_TOL[kernel.precision(x, x)],
    )
    coef = np.zeros_like(targets)
    with context.computing():
        for columns, part in split_by_ridge(problem, torch.tensor(ridges, device="cpu")):
            coef[np.ix_(kept, columns.numpy())] = _solve(part, weights[kept], context)
    return coef


def _kernel_and_points(kernel: PairwiseKernel, x: Any, gram: Any, device: torch.device) -> tuple[ScaledKernel, Points]:
    own = kernel.in_torch(x)
    if own and gram is None:
        return own, Points.of(as_floats(x), own, device)

    def entries(i: Array, j: Array) -> Array:
        if gram is None:
            block = kernel(x[as_slice(i)], None if np.array_equal(i, j) else x[as_slice(j)])
        else:  # scikit-learn reads the upper triangle, and the engine the lower.
            block = block_of(gram, j, i).T
        block = np.ascontiguousarray(block)
        require_finite(torch.from_numpy(block))
        return block

    looked_up = ScaledKernel(ByRowNumber(entries))
    return looked_up, Points.of(as_digits(np.arange(x.shape[0])), looked_up, device)


def _has_room(n: int) -> bool:
    """Say whether there is room for K as one array, and the copies that building or solving it makes."""
    return 3 * 8 * n * n <= Context.detect(torch.device("cpu")).memory


def _solve(problem: Problem, weights: Array, context: Context) -> Array:
    # Other kernels cost too much to compute again, and the planner knows nothing of their spectra.
    gaussian = isinstance(problem.kernel.formula, Gaussian)
    attempt = plan_factor(problem.shape, context)
    try:
        if attempt and not (gaussian and problem.plan(context)[0].plan.solver == "cg"):
            inverse = problem.invert(attempt.with_layout(hold_points=True, allow_jitter=False))
            return inverse.solve(problem.targets).cpu().numpy()
        fit = solve(problem, context)
        if fit.report.residual <= problem.tol or (gaussian and not fit.report.jitter):
            _warn_if_short(fit.report.residual, problem.tol)
            return fit.coef.cpu().numpy()
    except NotPositiveDefiniteError:
        pass
    warn("Singular matrix in solving dual problem. Using least-squares solution instead.")
    return _least_squares(problem, np.sqrt(weights)[:, None], context)


def _least_squares(problem: Problem, root: Array, context: Context) -> Array:
    """Solve with a singular or indefinite A. The shortest u that best solves (√W A √W) u = √W y gives α = √W u."""
    n = len(root)
    rhs = root * problem.targets.cpu().numpy()
    layout = Layout(torch.float64, TILE)
    has_room = _has_room(n)
    if not has_room:
        layout = problem.plan(context, CG(), torch.float64)[0].work.layout
    matrix = SymmetricOperator(problem.kernel, problem.points, layout, context).plus_ridge(problem.ridges)
    if has_room:
        dense = np.empty((n, n))
        for rows in spans(n, TILE):
            for cols in spans(rows.stop, TILE):
                block = matrix.block(rows, cols).cpu().numpy() * root[rows] * root[cols].T
                dense[rows, cols] = block
                dense[cols, rows] = block.T
        return root * linalg.lstsq(dense.T, rhs, overwrite_a=True, check_finite=False)[0]

    def times(u: Array) -> Array:
        return root * matrix.matmul(torch.from_numpy(root * u.reshape(n, -1)).to(context.device)).cpu().numpy()

    operator = LinearOperator((n, n), times, dtype=np.float64)
    u = np.column_stack([minres(operator, column, rtol=1e-15)[0] for column in rhs.T])
    norms = np.linalg.norm(rhs, axis=0)
    residuals = np.linalg.norm(times(u) - rhs, axis=0) / np.where(norms > 0, norms, 1)
    _warn_if_short(residuals.max(), problem.tol)
    return root * u


def _warn_if_short(residual: float, tol: float) -> None:
    if residual > 100 * tol:
        warn(
            f"The solve stopped at a relative residual of {residual:.1e}. A larger alpha would go further.",
            ConvergenceWarning,
        )
