"""K as Newton's method takes it, in the form that the rows and the memory allow."""

from dataclasses import replace

import torch
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.estimators.gp.evidence import Evidence
from ridgeless.estimators.training import Training
from ridgeless.learning.gaussian import factor
from ridgeless.learning.laplace import Map, Prior
from ridgeless.operators.base import Operator
from ridgeless.planner import plan_factor, plan_prediction
from ridgeless.sizes import format_bytes


def prior_of(training: Training, evidence: Evidence) -> Prior:
    problem, context = training.problem, training.settings.context
    tile, _ = plan_prediction(problem.points.width, problem.targets.shape[1], context)
    if training.count:
        if (size := 3 * 8 * len(problem.points) * training.count) > context.memory:
            raise InputError(
                f"GPClassifier needs {format_bytes(size)} for {training.count:,} centres and these rows, and has "
                f"{format_bytes(context.memory)}. Give fewer centers, or more memory."
            )
        centred = training.centred()
        cross = Operator(problem.kernel, centred.centres, problem.points, tile).dense()
        return Prior.of_features(torch.linalg.solve_triangular(factor(centred.gram(tile)), cross, upper=False).T)
    matrix = Operator(problem.kernel, problem.points, problem.points, tile)
    if evidence.is_whole:
        return Prior.dense(matrix.dense())

    def solver(weights: Tensor) -> Map:
        weighted = replace(problem, ridges=weights[:, 0].reciprocal())
        if attempt := plan_factor(weighted.shape, context):
            return weighted.invert(attempt).solve
        return lambda rhs: replace(weighted, targets=rhs).solve(context, dtype=torch.float64).coef

    return Prior(matrix.matmul, solver)
