"""K as Newton's method takes it, in the form that the rows and the memory allow."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ridgeless.engine.centres.cost import plan_centres
from ridgeless.engine.linalg.cholesky import solve_tile
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.planner import plan_factor, plan_prediction
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.learning.gaussian import factor
from ridgeless.fitting.learning.laplace import Map, Prior
from ridgeless.fitting.training import Training
from ridgeless.kernels.spans import by_spans, spans


def prior_of(training: Training, rows: LikelihoodRows) -> Prior:
    problem = training.problem
    context = training.settings.context
    tile, _ = plan_prediction(problem.points.width, problem.targets.shape[1], context)
    if training.count:
        return _of_centres(training)
    matrix = Operator(problem.kernel, problem.points, problem.points, tile)
    if rows.is_whole:
        return Prior.dense(matrix.dense())

    def solver(weights: Tensor) -> Map:
        weighted = replace(problem, ridges=weights[:, 0].reciprocal())
        attempt = plan_factor(weighted.shape, context)
        if attempt:
            return weighted.invert(attempt).solve
        return lambda rhs: replace(weighted, targets=rhs).solve(context, dtype=torch.float64).coef

    return Prior(matrix.matmul, solver)


def _of_centres(training: Training) -> Prior:
    """K = ΦΦᵀ, with Φ = Kₙₘ L⁻ᵀ and Kₘₘ = L Lᵀ. Φ is kept if the memory allows, and otherwise made in strips."""
    problem = training.centred()
    context = training.settings.context
    n = len(problem.points)
    m = len(problem.centres)
    scheme = plan_centres(problem.shape, m, context, torch.float64)
    root = factor(problem.gram(scheme.tile))

    def features(rows: slice) -> Tensor:
        cross = Operator(problem.kernel, problem.centres, problem.points[rows], scheme.tile).dense()
        return solve_triangular(root, cross, upper=False).T

    strips = spans(n, scheme.tile)
    kept = None
    if scheme.plan.memory + 8 * n * m * (not scheme.stored) <= context.memory:
        kept = by_spans(features, n, scheme.tile)

    def project(v: Tensor) -> Tensor:
        """Return Φᵀv."""
        if kept is not None:
            return kept.T @ v
        cross = Operator(problem.kernel, problem.centres, problem.points, scheme.tile)
        return solve_triangular(root, cross.matmul(v), upper=False)

    def expand(v: Tensor) -> Tensor:
        """Return Φv."""
        if kept is not None:
            return kept @ v
        cross = Operator(problem.kernel, problem.points, problem.centres, scheme.tile)
        return cross.matmul(solve_triangular(root.T, v, upper=True))

    def solver(weights: Tensor) -> Map:
        """Solve by Woodbury's identity."""
        inner = torch.eye(m, dtype=root.dtype, device=root.device)
        for rows in strips:
            strip = features(rows) if kept is None else kept[rows]
            inner.addmm_(strip.T, strip * weights[rows])
        inner = factor(inner)
        return lambda rhs: weights * (rhs - expand(solve_tile(inner, project(weights * rhs))))

    return Prior(lambda v: expand(project(v)), solver)
