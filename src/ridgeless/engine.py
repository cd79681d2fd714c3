"""Run a planned fit. Takes and returns tensors in the user's row order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ridgeless.backends.points import Points
from ridgeless.kernels import Kernel
from ridgeless.linalg.cholesky import NotPositiveDefiniteError
from ridgeless.operators.matrix import KernelMatrix
from ridgeless.planning.plan import Plan
from ridgeless.planning.planner import Attempt
from ridgeless.solvers import Direct
from ridgeless.solvers.base import Monitor, Status
from ridgeless.solvers.system import Iterate, System


@dataclass(frozen=True)
class Problem:
    """(K + diag(ridges)) α + b = targets, in float64 on the points' device."""

    kernel: Kernel
    points: Points
    targets: Tensor
    ridges: Tensor
    fit_intercept: bool
    tol: float
    coef_dtype: torch.dtype


@dataclass(frozen=True)
class Fit:
    coef: Tensor
    intercept: Tensor
    residual: float
    rkhs_norm: float
    dtype: torch.dtype  # the precision in which the function is known to evaluate accurately
    plan: Plan
    status: Status
    passes: int
    jitter: float


# Sees the coefficients, the intercept, the training scores and the residual of a pass; True stops the fit.
Observer = Callable[[Tensor, Tensor, Tensor, float], bool]


def fit(
    problem: Problem,
    attempts: list[Attempt],
    guess: Tensor | None,
    monitor: Monitor,
    observe: Observer,
    rng: np.random.Generator,
) -> Fit:
    """Go down the attempts until one neither stalls nor crawls, and return the best fit of all."""
    best = None
    for attempt in attempts:
        last = attempt is attempts[-1]
        monitor.patience = math.inf if last and monitor.max_iter else attempt.patience
        try:
            result = _run(problem, attempt, last, guess, monitor, observe, rng)
        except NotPositiveDefiniteError:
            if last and best is None:
                raise
            continue
        best = result if best is None or result.residual <= best.residual else replace(best, status=result.status)
        if result.status not in (Status.STALLED, Status.SLOW):
            break
        guess = best.coef
    assert best is not None
    return best


def _run(
    problem: Problem,
    attempt: Attempt,
    last: bool,
    guess: Tensor | None,
    monitor: Monitor,
    observe: Observer,
    rng: np.random.Generator,
) -> Fit:
    layout = attempt.layout
    order = layout.solver.row_order(problem.kernel, problem.points, layout.tile, rng)
    restore = order.argsort()
    offset, scale = _standardise(problem.targets, problem.fit_intercept)
    unit = scale.where(scale > 0, math.inf)  # a column with nothing to fit becomes zeros

    points, ridges = problem.points[order], problem.ridges[order]
    working = replace(points, dtype=layout.dtype)
    system = System(
        matrix=KernelMatrix(problem.kernel, working, ridges, layout.tile, layout.stored, layout.hold_points),
        exact=KernelMatrix(problem.kernel, points, ridges, layout.tile),
        targets=((problem.targets - offset) / unit)[order],
        fit_intercept=problem.fit_intercept,
        tol=problem.tol,
        coef_dtype=problem.coef_dtype,
        allow_jitter=last,
        rng=rng,
    )

    def in_user_units(iterate: Iterate) -> tuple[Tensor, Tensor]:
        return iterate.coef[restore, : len(scale)] * scale, iterate.intercept * scale + offset

    def kernel_part(iterate: Iterate) -> Tensor:
        """K α, which the residual gives without another pass."""
        coef, residual = iterate.coef[:, : len(scale)], iterate.residual[:, : len(scale)]
        return system.targets - iterate.intercept - residual - ridges[:, None] * coef

    def show(iterate: Iterate) -> bool:
        coef, intercept = in_user_units(iterate)
        return observe(coef, intercept, kernel_part(iterate)[restore] * scale + intercept, iterate.error)

    direct = isinstance(layout.solver, Direct)
    start = system.start(None if guess is None or direct else guess[order] / unit)
    with monitor.observed_by(show):
        solution = layout.solver.solve(system, start, monitor)

    final = solution.iterate
    assert final.verified_in is not None
    norms = (final.coef[:, : len(scale)] * kernel_part(final)).sum(0).clamp(min=0).sqrt() * scale
    return Fit(
        *in_user_units(final),
        residual=final.error,
        rkhs_norm=math.hypot(*norms.tolist()),
        dtype=final.verified_in,
        plan=attempt.plan,
        status=solution.status,
        passes=1 if direct else monitor.passes,
        jitter=solution.jitter,
    )


def _standardise(targets: Tensor, fit_intercept: bool) -> tuple[Tensor, Tensor]:
    """Each column's offset and the norm of what is left, exactly 0 for a constant and safe from overflow."""
    offset = targets[0] + (targets - targets[0]).mean(0) if fit_intercept else torch.zeros_like(targets[0])
    centred = targets - offset
    peak = centred.abs().amax(0)
    return offset, (centred / peak.where(peak > 0, 1)).norm(dim=0) * peak
