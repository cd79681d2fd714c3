"""A fit with centres, in the user's units."""

import math
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.centres.basis import Basis, suits_float32
from ridgeless.engine.centres.cost import Scheme, is_small, plan_centres
from ridgeless.engine.centres.design import Design
from ridgeless.engine.centres.normal_equations import NormalEquations, Preconditioner, Solution
from ridgeless.engine.context import Context
from ridgeless.engine.linalg.cholesky import NotPositiveDefiniteError
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.operators.costs import Shape
from ridgeless.engine.problem import Fit, Observer, Problem, Progress, standardise
from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.engine.solvers.base import Solver
from ridgeless.engine.solvers.monitor import Monitor
from ridgeless.engine.solvers.terms import linear_part


@dataclass(frozen=True)
class Units:
    """The solver sees the targets (y − offset)/scale, and the weights divided by `weight`."""

    offset: Tensor
    scale: Tensor
    weight: float

    @property
    def divisor(self) -> Tensor:
        """A target with nothing to fit becomes zeros."""
        return self.scale.where(self.scale > 0, math.inf)

    def function(self, basis: Basis, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the coefficients, the intercept and the slopes."""
        coef, trend = basis.split(theta)
        intercept, slopes = basis.terms.function(trend * self.scale)
        return coef * self.scale, intercept + self.offset, slopes

    def guess(self, basis: Basis, theta: Tensor) -> Tensor:
        """Return the coefficients, and then the terms' weights, or a row of zeros if there are no terms."""
        coef, trend = basis.split(theta)
        trend = trend * self.scale
        intercept = trend[:1].sum(0) + self.offset
        return torch.cat([coef * self.scale, intercept[None], trend[1:]])

    def theta(self, basis: Basis, guess: Tensor) -> Tensor:
        """Undo `guess`. The terms' weights may be missing."""
        m = len(basis.centres)
        whole = guess.new_zeros(len(basis), guess.shape[1])
        whole[: len(guess)] = guess[: len(whole)]
        whole[m : min(len(guess), m + 1)] -= self.offset
        return basis.join(whole[:m] / self.divisor, whole[m:] / self.divisor)


class Sketched(NamedTuple):
    """All of a fit's set-up that does not depend on the ridge."""

    basis: Basis
    scheme: Scheme
    design: Design
    gram: Tensor
    rhs: Tensor


@dataclass(frozen=True, kw_only=True)
class CentredProblem(Problem):
    """Minimise Σ wᵢ (f(xᵢ) + b − yᵢ)² + ridge·‖f‖² over f = Σⱼ αⱼ k(·, centreⱼ). `ridges` holds 1/w throughout."""

    centres: Points
    ridge: float = 1.0
    # Trial fits of the same rows share this. They keep their last sketch in it, and need no residual in float64.
    trials: dict[float, Sketched] | None = None

    @classmethod
    def of(cls, problem: Problem, centres: Points, trials: dict[float, Sketched] | None = None) -> "CentredProblem":
        inherited = {field.name: getattr(problem, field.name) for field in fields(problem)}
        return cls(**inherited, centres=centres, trials=trials)

    @property
    def shape(self) -> Shape:
        return replace(super().shape, interpolates=self.ridge == 0)

    @property
    def support(self) -> Points:
        return self.centres

    @property
    def guess_shape(self) -> tuple[int, int]:
        return len(self.centres) + max(len(self.terms), 1), self.targets.shape[1]

    def part(self, columns: Tensor, ridge: float) -> Self:
        return replace(self, targets=self.targets[:, columns], ridge=ridge)

    def scheme(self, context: Context, dtype: torch.dtype | None) -> Scheme:
        scheme = plan_centres(self.shape_on(context), len(self.centres), context, dtype)
        if not self.linear:
            return scheme
        # The sketch needs a few rows for each slope too.
        most = len(self.points) // (4 * (len(self.centres) + self.points.width))
        return replace(scheme, fold=min(scheme.fold, max(most, 1)))

    def gram(self, tile: int) -> Tensor:
        """Return Kₘₘ."""
        return Operator(self.kernel, self.centres, self.centres, tile).dense()

    def units(self) -> Units:
        weights = self.ridges.reciprocal()
        offset, _ = standardise(self.targets, self.fit_intercept)
        if self.fit_intercept:
            offset = offset + (weights / weights.sum()) @ (self.targets - offset)
        mean_weight = weights.mean()
        root_weights = (weights / mean_weight).sqrt()[:, None]
        _, scale = standardise((self.targets - offset) * root_weights, fit_intercept=False)
        return Units(offset, scale, float(mean_weight))

    def design(self, basis: Basis, units: Units, scheme: Scheme, context: Context) -> Design:
        weights = self.ridges.reciprocal().div_(units.weight)
        targets = (self.targets - units.offset).div_(units.divisor)
        return Design(basis, self.points, weights, targets, scheme, context)

    def solve(
        self,
        context: Context,
        solver: Solver | None = None,
        dtype: torch.dtype | None = None,
        monitor: Monitor | None = None,
        guess: Tensor | None = None,
        observe: Observer | None = None,
    ) -> Fit:
        """Sketch the normal matrix in one pass, and iterate with its factor. The `solver` has no part in this."""
        context = replace(context)
        monitor = monitor or Monitor()
        units = self.units()
        rows = len(self.points)
        ridge = self.ridge / units.weight
        basis, scheme, design, gram, rhs = self._own_sketch(units, context, dtype)
        with context.group.together(NotPositiveDefiniteError):
            precondition = Preconditioner(gram, basis, ridge)
        del gram

        def show(solution: Solution) -> bool:
            coef, intercept, slopes = units.function(basis, solution.coef)
            scores = basis.root @ (basis.root.T @ coef) + intercept + linear_part(self.centres, slopes)
            progress = Progress(coef, intercept, slopes, scores, solution.error, units.guess(basis, solution.coef))
            return bool(observe and observe(progress))

        if scheme.fold == 1:
            start = precondition(rhs)
        elif guess is None:
            start = torch.zeros_like(rhs)
        else:
            start = units.theta(basis, guess.to(rhs))
        equations = NormalEquations(
            design.product, basis, ridge, precondition, self.tol, context.group, verifies=self.trials is None
        )
        with monitor.observed_by(show if observe else None):
            solution, status = equations.solve(start, scheme.dtype, monitor)
        return finish(equations, solution, status, units, monitor.passes, rows, scheme.plan)

    def _own_sketch(self, units: Units, context: Context, dtype: torch.dtype | None) -> Sketched:
        """Return a sketch whose `gram` may be overwritten. Trials with one bandwidth share the rest of it."""
        if self.trials is None:
            return self._sketch(units, context, dtype)
        bandwidth = self.kernel.bandwidth
        if bandwidth not in self.trials:
            self.trials.clear()
            self.trials[bandwidth] = self._sketch(units, context, dtype)
        shared = self.trials[bandwidth]
        return shared._replace(gram=shared.gram.clone())

    def _precision(self, gram: Tensor, ridge: float, context: Context) -> torch.dtype:
        if is_small(self.shape, len(gram)):
            return torch.float64
        suits = suits_float32(gram, len(self.points), ridge)
        return torch.float32 if context.group.agree(suits) else torch.float64

    def _sketch(self, units: Units, context: Context, dtype: torch.dtype | None) -> Sketched:
        gram = self.gram(self.scheme(context, dtype).tile)
        if dtype is None:
            dtype = self._precision(gram, self.ridge / units.weight, context)
        terms = self.terms.agreed(context.group)
        with context.group.together(NotPositiveDefiniteError):
            basis = Basis.of(self.kernel, self.centres, gram, terms)
        context.group.broadcast(basis.root.mT)  # Where Kₘₘ is nearly singular, round-off would give each its own basis.
        del gram
        scheme = self.scheme(context, dtype)
        design = self.design(basis, units, scheme, context)
        gram, rhs = design.sketch()
        return Sketched(basis, scheme, design, gram, rhs)


def finish(
    equations: NormalEquations, solution: Solution, status: Status, units: Units, passes: int, rows: int, plan: Plan
) -> Fit:
    """Return the fit in the user's units."""
    basis = equations.basis
    ridge = equations.ridge
    theta = solution.coef
    squared_norms = (theta * basis.penalty(theta)).sum(0).clamp(min=0)
    assert solution.misfit is not None
    energy = squared_norms
    if ridge:
        energy = squared_norms + solution.misfit.clamp(min=0) / ridge

    # The rounding errors of a prediction's terms add in quadrature. A target's entries are about 1/√rows.
    largest_entry = basis.root.square().sum(1).max()
    unit_coef, _ = basis.split(theta)
    rounding = torch.finfo(torch.float32).eps * float(largest_entry * unit_coef.norm(dim=0).max())
    float32_suffices = plan.dtype == "float32" and rounding * math.sqrt(rows) <= equations.tol
    dtype = torch.float32 if float32_suffices else torch.float64

    jitter = max(basis.jitter, equations.precondition.jitter)
    norms = squared_norms.sqrt() * units.scale
    rkhs_norm = math.hypot(*norms.tolist())
    report = FitReport(status, solution.error, passes, jitter, rkhs_norm, plan, exact=False)
    coef, intercept, slopes = units.function(basis, theta)
    return Fit(coef, intercept, slopes, dtype, report, energy.sqrt() * units.scale)
