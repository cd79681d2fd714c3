"""One kernel ridge problem, from checked examples and settings to the machine that solves it."""

import itertools
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.engine.backends.points import MOST_DENSE_COLUMNS, Points
from ridgeless.engine.centres.cost import plan_centres
from ridgeless.engine.centres.problem import CentredProblem
from ridgeless.engine.context import Context
from ridgeless.engine.problem import Fit, Problem, Progress, fit_by_ridge, split_by_ridge
from ridgeless.engine.report import FitReport, Plan
from ridgeless.engine.solvers.monitor import Monitor
from ridgeless.engine.solvers.terms import sloped_columns
from ridgeless.errors import InputError, warn
from ridgeless.fitting import geometry
from ridgeless.fitting.checkpoint import Checkpoint
from ridgeless.fitting.gram import Gram
from ridgeless.fitting.placement import cell_weights, place_centres, placing_seconds
from ridgeless.fitting.progress import FitState, progress_bar
from ridgeless.fitting.rows import Array, Examples, Rows, find_rows, merge_repeats, plain_rows
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.signature import Signature, digest_rows, require_agreement, sign
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Expansion
from ridgeless.model.machine import Machine
from ridgeless.model.posterior import Posterior

Solution = tuple[Machine, FitReport]


@dataclass(frozen=True)
class Training:
    """The `problem` has a unit ridge, which each target multiplies by its own entry of `ridges`."""

    settings: Settings
    rows: Rows
    problem: Problem
    ridges: Tensor
    centres: Any = None  # This is None for an exact fit, a number of centres still to be placed, or their rows.
    checkpoint: Checkpoint | None = None
    solved: Fit | None = None  # A search may already have made the fit.
    gram: Gram | None = None  # If K was given, the rows are their numbers in it.

    @classmethod
    def of(cls, examples: Examples, settings: Settings) -> "Training":
        gram = None
        formula = settings.kernel
        if isinstance(formula, Precomputed):
            gram = Gram.of(examples)
            examples = gram.numbered(examples)
            formula = gram.kernel
        rows = merge_repeats(examples)
        device = settings.context.device
        with settings.context.computing():
            kernel = ScaledKernel(formula, settings.bandwidth or geometry.auto_bandwidth(rows.x, formula))
            problem = Problem(
                kernel=kernel,
                points=Points.of(rows.x, kernel, device),
                targets=torch.from_numpy(rows.targets).to(device),
                ridges=torch.tensor(rows.weights, device=device).reciprocal(),
                fit_intercept=settings.fit_intercept,
                tol=settings.tol,
                coef_dtype=settings.dtype or torch.float64,
                linear=settings.linear,
            )
            if not gram:  # A given K has had checks of its own.
                geometry.check_kernel(kernel, problem.points)
        if settings.linear and problem.points.stays_sparse:
            raise InputError(
                f"A linear trend has a dense basis, and sparse rows of more than {MOST_DENSE_COLUMNS} columns are "
                "never made dense. Leave trend at None, or pass X.toarray()."
            )
        ridges = torch.full(rows.targets.shape[1:], settings.ridge, dtype=torch.float64, device="cpu")
        return cls(settings, rows, problem, ridges, _first_centres(settings.centres, rows), gram=gram)

    @property
    def count(self) -> int | None:
        """The number of centres, or None for an exact fit."""
        return self.centres.shape[0] if hasattr(self.centres, "shape") else self.centres

    def require_determined_trend(self) -> None:
        n, d = self.rows.x.shape
        n_terms = len(sloped_columns(self.problem.linear, d)) + self.problem.fit_intercept
        if self.problem.linear and n_terms > n:
            raise InputError(
                f"A linear trend in {d:,} column(s) needs at least {n_terms:,} distinct rows, and X "
                f"has {n:,} sample(s) that differ. Leave trend at None, or add a Linear kernel, which is penalised."
            )

    def placed(self) -> "Training":
        """Place the centres, if there are to be any, in the kernel's present metric."""
        if self.centres is None:
            return self
        centres = self.centres
        problem = self.problem
        context = self.settings.context
        plan_centres(problem.shape, self.count or 0, context)  # Too many centres are refused before they are placed.
        if isinstance(centres, int):
            with context.computing():
                centres = place_centres(self.rows.x, problem.points, problem.kernel, centres, context)
        if problem.points.stays_sparse:
            centres = sparse.csr_array(centres)
        return replace(self, centres=centres)

    def centred(self) -> CentredProblem:
        """Return the problem with the centres that were placed."""
        return CentredProblem.of(self.problem, self.problem.points.with_rows(self.centres))

    def cell_weights(self) -> Array:
        problem = self.centred()
        return cell_weights(
            self.rows.x, problem.points, self.rows.weights, problem.centres, problem.kernel, self.settings.context
        )

    def with_kernel(self, kernel: ScaledKernel) -> "Training":
        return replace(self, problem=replace(self.problem, kernel=kernel))

    def with_settings(self, **changes: Any) -> "Training":
        return replace(self, settings=replace(self.settings, **changes))

    def plan(self) -> Plan:
        settings = self.settings
        context = settings.context.measured()
        _, first = next(split_by_ridge(self.problem, self.ridges))
        if self.count:
            plan = plan_centres(first.shape_on(settings.context), self.count, context, settings.dtype).plan
            placing = placing_seconds(first.points, self.count, not isinstance(self.centres, int), context)
            return replace(plan, seconds=plan.seconds + placing)
        return first.plan(context, settings.solver, settings.dtype)[0].plan

    def joined(self, more: Signature | None = None) -> "Training":
        """Make sure that the other processes and the checkpoint have this problem, before any heavy work."""
        settings = self.settings
        group = settings.context.group
        if group.size == 1 and settings.checkpoint is None:
            return self
        with settings.context.computing():
            signature = sign(self.problem, self.rows) | {"ridge": settings.ridge} | (more or {})
        if self.gram:
            signature["X"] = digest_rows(self.gram.matrix)
        if self.count:
            signature["centers"] = str(self.count) if isinstance(self.centres, int) else digest_rows(self.centres)
        steering = {name: repr(getattr(settings, name)) for name in ("solver", "tol", "max_iter", "dtype")}
        require_agreement(group, signature | steering)
        checkpoint = None
        with group.together():
            if settings.checkpoint is not None and group.leads:
                checkpoint = Checkpoint(settings.checkpoint, signature)
        kernel = replace(self.problem.kernel, bandwidth=group.agree(self.problem.kernel.bandwidth))
        return replace(self.with_kernel(kernel), checkpoint=checkpoint)

    def warn_of_settings(self, interpolates: bool, has_given_scale: bool) -> None:
        if interpolates and not self.count and self.rows.conflicts:
            warn(
                f"{self.rows.conflicts:,} repeated row(s) of X have conflicting targets, so no function fits them "
                "all. Each is fitted to the weighted mean of its targets."
            )
        if has_given_scale:
            with self.settings.context.computing():
                geometry.warn_if_nearly_identity(self.problem.kernel, self.problem.points, self.settings.context)

    def solve(self, start: Expansion | None = None) -> Solution:
        """Fit all rows, going on from the function `start` if there is one."""
        rows = self.rows
        training = self
        if self.count:
            training = replace(self, centres=self.settings.context.group.agree(self.placed().centres))
        context = self.settings.context.measured()
        with context.computing():
            fit = self.solved or _solve_by_ridge(training, start, context)
            if self.count:
                return training.solution_on_centres(fit, len(rows.group), rows.scatter, training.cell_weights())
            posterior = Posterior.of(self.problem, fit.coef, self.ridges, rows.scatter, rows.merged)
        return self._solution(fit, posterior)

    def solution_on_centres(self, fit: Fit, n_examples: int, scatter: Array, weights: Array) -> Solution:
        """Take the `scatter` of the examples' copies, and the `weights` of the rows that are nearest to each centre."""
        assert fit.energy is not None
        ridges = self.ridges.numpy()
        energy = np.hypot(fit.energy.cpu().numpy(), scatter / np.sqrt(np.where(ridges > 0, ridges, np.inf)))
        return self._solution(fit, Posterior.of_centres(energy, ridges, n_examples, weights, self.problem))

    @property
    def support(self) -> Array:
        """The rows that have coefficients."""
        if self.gram:
            return self.gram.centres(self.rows.x)
        return self.rows.x if self.centres is None else self.centres

    def expansion(self, fit: Fit | Progress) -> Expansion:
        kernel = ScaledKernel(Precomputed()) if self.gram else self.problem.kernel
        slopes = fit.slopes.cpu().numpy() if len(fit.slopes) else None
        return Expansion(kernel, self.support, fit.coef.cpu().numpy(), fit.intercept.cpu().numpy(), slopes=slopes)

    def _solution(self, fit: Fit, posterior: Posterior) -> Solution:
        expansion = replace(self.expansion(fit), dtype=str(fit.dtype).removeprefix("torch."))
        return Machine(expansion, posterior), replace(fit.report, merged_rows=self.rows.merged)


def _first_centres(given: Any, rows: Rows) -> Any:
    """Until "auto" is settled the fit is exact, as it is with a centre for every row."""
    n, d = rows.x.shape
    if isinstance(given, str) or (isinstance(given, int) and given >= n):
        return None
    if hasattr(given, "shape") and given.shape[1] != d:
        raise InputError(f"centers has {given.shape[1]} column(s), and X has {d}. They must agree.")
    return given


def _solve_by_ridge(training: Training, start: Expansion | None, context: Context) -> Fit:
    """Run the engine once for each distinct ridge, with the user's limits, callback and checkpoint."""
    settings = training.settings
    checkpoint = training.checkpoint
    is_watched = settings.verbose or settings.callback or checkpoint
    numbers = itertools.count()
    started = time.perf_counter()
    callers_autograd = torch.is_grad_enabled()

    def solve_part(part: Problem) -> Fit:
        number = next(numbers)
        monitor = Monitor(settings.max_iter, settings.max_time, started)

        def observe(progress: Progress) -> bool:
            if checkpoint:
                checkpoint.write(number, progress.guess)
            state = _state(training, progress, monitor, context)
            show(state)
            with torch.set_grad_enabled(callers_autograd):
                return settings.callback is not None and bool(settings.callback(state))

        saved = checkpoint.guess(number, part.guess_shape) if checkpoint else None
        guess = context.group.agree(_guess(training, start) if saved is None else saved)
        with progress_bar(settings.tol, settings.verbose and context.group.leads) as show:
            return part.solve(context, settings.solver, settings.dtype, monitor, guess, observe if is_watched else None)

    problem = training.centred() if training.count else training.problem
    return fit_by_ridge(solve_part, problem, training.ridges)


def _state(training: Training, progress: Progress, monitor: Monitor, context: Context) -> FitState:
    examples = training.rows.examples
    shaped = examples.target.shaped
    expansion = training.expansion(progress)
    return FitState(
        n_iter=monitor.passes,
        residual=progress.residual,
        seconds=monitor.seconds,
        dual_coef=shaped(expansion.coef),
        intercept=shaped(expansion.intercept)[()],
        train_scores=shaped(progress.train_scores.cpu().numpy()),
        scores=lambda X: shaped(expansion.predict(examples.inputs.encode(plain_rows(X)), context)),
    )


def _guess(training: Training, start: Expansion | None) -> Tensor | None:
    """Give each row the coefficients that it had in `start`, or zeros."""
    if start is None:
        return None
    support = training.support
    if start.centres.shape[1] != support.shape[1] or start.coef.shape[1] != training.rows.targets.shape[1]:
        return None
    position = find_rows(support, among=start.centres)
    return torch.from_numpy(np.where(position[:, None] >= 0, start.coef[position], 0))
