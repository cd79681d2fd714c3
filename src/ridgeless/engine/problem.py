"""Plan a fit and run it. Tensors come and go in the user's order of rows, and in the user's units."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ridgeless.engine.backends.dispatch import fuses_on_gpu, integer_costs
from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.hardware import is_out_of_memory
from ridgeless.engine.linalg.cholesky import NotPositiveDefiniteError
from ridgeless.engine.operators.costs import Layout, Shape
from ridgeless.engine.operators.rounding import fixed_point_residual
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.planner import Attempt, may_store_fixed_point, plan_fit, plan_last_resort, plan_prediction
from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.engine.sizes import format_bytes
from ridgeless.engine.solvers.base import Solver
from ridgeless.engine.solvers.inverse import Inverse
from ridgeless.engine.solvers.monitor import Monitor
from ridgeless.engine.solvers.system import Iterate, System
from ridgeless.engine.solvers.terms import Sloped, Terms, sloped_columns
from ridgeless.errors import warn
from ridgeless.kernels.scaled import ScaledKernel

# With fewer rows a fit ends sooner than Triton compiles.
_FEWEST_ROWS_TO_FUSE = 4096
# An iteration that gives up above this residual hands over to the direct solver, even if the user named it.
_FAR_SHORT = 0.01


@dataclass(frozen=True)
class Problem:
    """The equations (K + diag(ridges)) α + H b = targets with Hᵀα = 0, in float64 on the points' device."""

    kernel: ScaledKernel
    points: Points
    targets: Tensor
    ridges: Tensor
    fit_intercept: bool
    tol: float
    coef_dtype: torch.dtype = torch.float64
    linear: Sloped = False

    @cached_property
    def terms(self) -> Terms:
        """The functions whose values at the points are H."""
        return Terms.on(self.points, self.fit_intercept, self.linear)

    @property
    def shape(self) -> Shape:
        rows = len(self.points)
        features = self.points.width
        columns = self.targets.shape[1] + int(self.fit_intercept)
        columns += len(sloped_columns(self.linear, features))
        return Shape(rows, features, columns, self.kernel, interpolates=not self.ridges.any(), tol=self.tol)

    @property
    def support(self) -> Points:
        """The points that have coefficients."""
        return self.points

    @property
    def guess_shape(self) -> tuple[int, int]:
        return len(self.points), self.targets.shape[1] + len(self.terms)

    def part(self, columns: Tensor, ridge: float) -> Self:
        """Take some of the targets, and multiply the ridges by a number."""
        # A weight so small that ridge/weight would overflow is as good as zero.
        ridges = (self.ridges * ridge).nan_to_num(0).clamp(max=1e30 * max(ridge, 1))
        return replace(self, targets=self.targets[:, columns], ridges=ridges)

    def solve(
        self,
        context: Context,
        solver: Solver | None = None,
        dtype: torch.dtype | None = None,
        monitor: Monitor | None = None,
        guess: Tensor | None = None,
        observe: "Observer | None" = None,
    ) -> "Fit":
        return solve(self, context, solver, dtype, monitor, guess, observe)

    def shape_on(self, context: Context) -> Shape:
        """Say which products will run. Processes share a product rightly only if all fuse it, or none."""
        fuses = len(self.points) >= _FEWEST_ROWS_TO_FUSE and fuses_on_gpu(self.kernel, self.points)
        fuses_everywhere = all(context.group.gather(fuses))
        exact, rounded = context.group.agree(integer_costs(self.kernel, self.points))
        return replace(
            self.shape, fuses_on_gpu=fuses_everywhere, exact_integer_cost=exact, rounded_integer_cost=rounded
        )

    def plan(self, context: Context, solver: Solver | None = None, dtype: torch.dtype | None = None) -> list[Attempt]:
        shape = self.shape_on(context)
        if may_store_fixed_point(shape, context):
            tile, _ = plan_prediction(shape.features, 1, context)
            targets = self.targets - self.targets.mean(0) if self.fit_intercept else self.targets
            residual = fixed_point_residual(self.kernel, self.points, targets, self.ridges, tile)
            shape = replace(shape, fixed_point_residual=context.group.agree(residual))
        return plan_fit(shape, context, solver, dtype)

    def invert(self, attempt: Attempt) -> Inverse:
        """Prepare the inverse of K + diag(ridges), with the rows in their present order."""
        operator = SymmetricOperator(self.kernel, self.points, attempt.work.layout, attempt.work.context)
        return attempt.solver.prepare(operator, self.ridges)


@dataclass(frozen=True)
class Fit:
    coef: Tensor
    intercept: Tensor
    slopes: Tensor  # They have a row for each column of x, or no rows without a linear trend.
    dtype: torch.dtype  # The function is known to evaluate accurately in this precision.
    report: FitReport
    energy: Tensor | None = None  # With centres, this is √(loss/ridge) for each target, which takes a pass to find.


@dataclass(frozen=True)
class Progress:
    """A fit after one of its passes."""

    coef: Tensor
    intercept: Tensor
    slopes: Tensor
    train_scores: Tensor
    residual: float
    guess: Tensor  # A fit would go on from this: `coef`, and one more column for each term of the trend.


# An observer returns True to stop the fit.
Observer = Callable[[Progress], bool]


def solve(
    problem: Problem,
    context: Context,
    solver: Solver | None = None,
    dtype: torch.dtype | None = None,
    monitor: Monitor | None = None,
    guess: Tensor | None = None,
    observe: Observer | None = None,
) -> Fit:
    """Go down the plan's attempts until one neither stalls nor crawls, and return the best fit of all."""
    context = replace(context)
    monitor = monitor or Monitor()
    best = None
    attempts = problem.plan(context, solver, dtype)
    while attempts:
        attempt, *attempts = attempts
        monitor.patience = math.inf if not attempts and monitor.max_iter else attempt.patience
        try:
            fit = _run(problem, attempt, guess, monitor, observe)
        except NotPositiveDefiniteError:
            if monitor.in_observer or (not attempts and best is None):
                raise
            continue
        except (MemoryError, RuntimeError) as error:
            # A group cannot plan again, because its other processes have gone on.
            if monitor.in_observer or not is_out_of_memory(error) or context.group.size > 1:
                raise
            context = replace(context, memory=attempt.cost.bytes // 2)
            attempts = problem.plan(context, solver, dtype)
            warn(
                f"The {context.device} ran out of memory, perhaps to another program. The fit goes on in "
                f"{format_bytes(context.memory)}, more slowly. Set memory to plan for less."
            )
            continue
        if best is None or fit.report.residual <= best.report.residual:
            best = fit
        best = replace(best, report=replace(best.report, status=fit.report.status))
        if fit.report.status not in (Status.STALLED, Status.SLOW):
            break
        guess = best.coef
        if not attempts and not monitor.max_iter and best.report.residual > _FAR_SHORT:
            attempts = plan_last_resort(attempt, dtype)
    assert best is not None
    return best


def split_by_ridge(problem: Problem, ridges: Tensor) -> Iterator[tuple[Tensor, Problem]]:
    """Multiply the problem's ridges by one number for each target. Targets that agree share a problem."""
    for ridge in ridges.unique():
        columns = (ridges == ridge).nonzero()[:, 0]
        yield columns, problem.part(columns, float(ridge))


def fit_by_ridge(solve: Callable[[Problem], Fit], problem: Problem, ridges: Tensor) -> Fit:
    """Solve each problem of `split_by_ridge`, and join the fits into one, which reports the worst of them."""
    places = []
    fits = []
    for columns, part in split_by_ridge(problem, ridges):
        places.append(columns)
        fits.append(solve(part))
    restore = torch.cat(places).argsort()

    reports = [fit.report for fit in fits]
    worst = max(reports, key=lambda report: report.residual)
    rkhs_norm = math.hypot(*(report.rkhs_norm for report in reports))
    jitter = max(report.jitter for report in reports)
    energies = [fit.energy for fit in fits if fit.energy is not None]
    return Fit(
        coef=torch.cat([fit.coef for fit in fits], dim=1)[:, restore],
        intercept=torch.cat([fit.intercept for fit in fits])[restore],
        slopes=torch.cat([fit.slopes for fit in fits], dim=1)[:, restore],
        dtype=torch.float32 if all(fit.dtype == torch.float32 for fit in fits) else torch.float64,
        report=replace(worst, rkhs_norm=rkhs_norm, jitter=jitter),
        energy=torch.cat(energies)[restore] if energies else None,
    )


def accept(problem: Problem, ridges: Tensor, coef: Tensor, context: Context, plan: Plan) -> Fit | None:
    """Make a fit of coefficients found elsewhere, with a ridge for each target, if they meet the tolerance."""
    tile, _ = plan_prediction(problem.points.width, 1, context)
    operator = SymmetricOperator(problem.kernel, problem.points, Layout(torch.float64, tile), context)
    image = operator.matmul(coef)
    offset, scale = standardise(problem.targets, problem.fit_intercept)
    misfit = problem.targets - offset - image - torch.outer(problem.ridges, ridges.to(coef)) * coef
    basis = problem.terms.at(problem.points)
    unit = scale.where(scale > 0, math.inf)
    trend = (basis.T / len(basis)) @ misfit
    relative_misfit = (misfit - basis @ trend) / unit
    residual = float(relative_misfit.norm(dim=0).max())
    if not residual <= problem.tol:
        return None
    norms = (coef / unit * (image / unit)).sum(0).clamp(min=0).sqrt() * scale
    rkhs_norm = math.hypot(*norms.tolist())
    report = FitReport(Status.CONVERGED, residual, passes=1, jitter=0.0, rkhs_norm=rkhs_norm, plan=plan)
    intercept, slopes = problem.terms.function(trend)
    return Fit(coef, offset + intercept, slopes, torch.float64, report)


def standardise(targets: Tensor, fit_intercept: bool) -> tuple[Tensor, Tensor]:
    """Return each column's offset and the norm of what is left: exactly 0 for a constant, and safe from overflow."""
    first = targets[0]
    offset = first + (targets - first).mean(0) if fit_intercept else torch.zeros_like(first)
    centred = targets - offset
    peak = centred.abs().amax(0)
    bounded = centred / peak.where(peak > 0, 1)
    return offset, bounded.norm(dim=0) * peak


def _run(problem: Problem, attempt: Attempt, guess: Tensor | None, monitor: Monitor, observe: Observer | None) -> Fit:
    """Order the rows, bring the targets to norm 1, solve by one attempt, and undo both."""
    solver = attempt.solver
    layout = attempt.work.layout
    context = attempt.work.context
    order = solver.row_order(problem.kernel, problem.points, layout.tile, context.rng)
    # All processes go on with the leader's order and the leader's random numbers.
    generator = context.rng.bit_generator
    order, generator.state = context.group.agree((order, generator.state))
    restore = order.argsort()
    ridges = problem.ridges[order]
    offset, scale = standardise(problem.targets, problem.fit_intercept)
    c = len(scale)
    unit = scale.where(scale > 0, math.inf)  # A column with nothing to fit becomes zeros.

    operator = SymmetricOperator(problem.kernel, problem.points[order], layout, context)
    targets = ((problem.targets - offset) / unit)[order]
    terms = problem.terms.agreed(context.group)
    basis = terms.at(problem.points)[order] / math.sqrt(len(order))
    system = System(operator.plus_ridge(ridges), targets, basis, problem.tol, problem.coef_dtype)

    def in_user_units(iterate: Iterate) -> tuple[Tensor, Tensor, Tensor]:
        intercept, slopes = terms.function(iterate.trend / math.sqrt(len(order)) * scale)
        return iterate.coef[restore, :c] * scale, intercept + offset, slopes

    def kernel_part(iterate: Iterate) -> Tensor:
        """Return K α, which the residual gives without another pass."""
        return targets - basis @ iterate.trend - iterate.residual[:, :c] - ridges[:, None] * iterate.coef[:, :c]

    def show(iterate: Iterate) -> bool:
        coef, intercept, slopes = in_user_units(iterate)
        scores = (kernel_part(iterate) + basis @ iterate.trend)[restore] * scale + offset
        resume_from = torch.cat([coef, iterate.coef[restore, c:]], dim=1)
        progress = Progress(coef, intercept, slopes, scores, iterate.error, resume_from)
        return bool(observe and observe(progress))

    if guess is not None:
        guess = guess[order].to(unit)
        guess[:, :c] /= unit
    final = system.start(None if solver.direct else guess)
    status = Status.CONVERGED
    jitter = 0.0
    if solver.direct or final.error > problem.tol:
        inverse = solver.prepare(operator, ridges)
        with monitor.observed_by(show if observe else None):
            final, status = inverse.converge(system, final, monitor)
            jitter = inverse.jitter

    assert final.verified_in is not None
    norms = (final.coef[:, :c] * kernel_part(final)).sum(0).clamp(min=0).sqrt() * scale
    passes = 1 if solver.direct else monitor.passes
    rkhs_norm = math.hypot(*norms.tolist())
    report = FitReport(status, final.error, passes, jitter, rkhs_norm, attempt.plan)
    coef, intercept, slopes = in_user_units(final)
    return Fit(coef, intercept, slopes, final.verified_in, report)
