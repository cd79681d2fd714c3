"""One fit of an estimator, from its checked examples and settings to its fitted values."""

import itertools
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.engine.backends.points import MOST_DENSE_COLUMNS, Points
from ridgeless.engine.centres.cost import plan_centres
from ridgeless.engine.centres.problem import CentredProblem
from ridgeless.engine.problem import Fit, Problem, Progress, fit_by_ridge, split_by_ridge
from ridgeless.engine.report import FitReport, Plan
from ridgeless.engine.sizes import format_seconds
from ridgeless.engine.solvers.monitor import Monitor
from ridgeless.errors import InputError
from ridgeless.fitting import geometry
from ridgeless.fitting.checkpoint import Checkpoint
from ridgeless.fitting.gram import Gram
from ridgeless.fitting.placement import cell_weights, place_centres
from ridgeless.fitting.progress import FitState, progress_bar
from ridgeless.fitting.rows import Array, Examples, Rows, find_rows, merge_repeats
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.signature import Signature, digest_rows, require_agreement, sign
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Expansion
from ridgeless.model.posterior import Posterior

Fitted = tuple[Expansion, FitReport, Posterior]

# A fit of more seconds than this is long. No exact fit of fewer rows than the second number is.
LONG_FIT = 600
_LONG_FROM = 10_000
AUTOMATIC_COUNTS = (16_000, 12_000, 8000, 6000, 4000, 3000, 2000, 1500, 1000, 500, 250, 100)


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
        gram = Gram.of(examples) if isinstance(settings.kernel, Precomputed) else None
        examples, formula = (gram.numbered(examples), gram.kernel) if gram else (examples, settings.kernel)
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
        centres = settings.centres
        if isinstance(centres, str) or (isinstance(centres, int) and centres >= len(rows.weights)):
            centres = None
        elif hasattr(centres, "shape") and centres.shape[1] != rows.x.shape[1]:
            raise InputError(f"centers has {centres.shape[1]} column(s), and X has {rows.x.shape[1]}. They must agree.")
        return cls(settings, rows, problem, ridges, centres, gram=gram)

    @property
    def count(self) -> int | None:
        """The number of centres, or None for an exact fit."""
        return self.centres.shape[0] if hasattr(self.centres, "shape") else self.centres

    def determined(self) -> "Training":
        """Refuse a trend that these rows alone cannot settle."""
        (n, d) = self.rows.x.shape
        problem = self.problem
        if problem.linear and d + problem.fit_intercept > n:
            raise InputError(
                f"A linear trend in {d:,} column(s) needs at least {d + problem.fit_intercept:,} distinct rows, and X "
                f"has {n:,} sample(s) that differ. Leave trend at None, or add a Linear kernel, which is penalised."
            )
        return self

    def affordable(self, plan_of: Callable[["Training"], Plan]) -> "Training":
        """Settle centers="auto": the exact fit if that is quick enough, or else the most centres that are."""
        if not isinstance(self.settings.centres, str):
            return self
        counts = [count for count in AUTOMATIC_COUNTS if count < len(self.rows.weights)]
        for count in [None, *counts]:
            with suppress(InputError):  # It does not fit in memory.
                if plan_of(option := replace(self, centres=count)).seconds <= LONG_FIT / 2:  # Plans can be far out.
                    return option
        return replace(self, centres=min(counts, default=None))

    def warn_if_long(self, plan_of: Callable[["Training"], Plan]) -> None:
        settings = self.settings
        if self.count or settings.max_time or settings.max_iter or len(self.rows.weights) < _LONG_FROM:
            return
        if (seconds := plan_of(self).seconds) > LONG_FIT:
            warnings.warn(
                f"An exact fit of these {len(self.rows.weights):,} rows will take roughly {format_seconds(seconds)}. "
                "Quicker, but not exact, are centers='auto', and LocalRegressor or LocalClassifier (on the command "
                "line, --centers auto and --local). A GPU or more processes also help.",
                stacklevel=3,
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

    def plan(self) -> Plan:
        settings = self.settings
        (_, first) = next(split_by_ridge(self.problem, self.ridges))
        if self.count:
            return plan_centres(
                first.shape_on(settings.context), self.count, settings.context.measured(), settings.dtype
            ).plan
        return first.plan(settings.context.measured(), settings.solver, settings.dtype)[0].plan

    def joined(self, more: Signature | None = None) -> "Training":
        """Make sure that the other processes and the checkpoint have this problem, before any heavy work."""
        settings = self.settings
        group = self.settings.context.group
        checkpoint = None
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
        with group.together():
            if settings.checkpoint is not None and group.leads:
                checkpoint = Checkpoint(settings.checkpoint, signature)
        kernel = replace(self.problem.kernel, bandwidth=group.agree(self.problem.kernel.bandwidth))
        return replace(self.with_kernel(kernel), checkpoint=checkpoint)

    def warn_of_doubts(self, interpolates: bool, bandwidth_given: bool) -> None:
        if interpolates and not self.count and self.rows.conflicts:
            warnings.warn(
                f"{self.rows.conflicts:,} repeated row(s) of X have conflicting targets, so no function fits them "
                "all. Each is fitted to the weighted mean of its targets.",
                stacklevel=3,
            )
        if bandwidth_given:
            with self.settings.context.computing():
                geometry.warn_if_nearly_identity(self.problem.kernel, self.problem.points, self.settings.context)

    def solve(self, last: Expansion | None, check: Callable[[Any], Array]) -> Fitted:
        """Fit all rows, starting from the function `last` if there is one. `check` reads a callback's new rows."""
        centres = self.settings.context.group.agree(self.placed().centres) if self.count else None
        return replace(self, centres=centres)._solve(last, check)  # noqa: SLF001 (it is of this class)

    def _solve(self, last: Expansion | None, check: Callable[[Any], Array]) -> Fitted:
        settings = self.settings
        checkpoint = self.checkpoint
        context = self.settings.context.measured()
        parts = itertools.count()
        started = time.perf_counter()
        callers_autograd = torch.is_grad_enabled()

        def solve_part(part: Problem) -> Fit:
            def observe(progress: Progress) -> bool:
                if checkpoint:
                    checkpoint.write(number, progress.guess)
                now = self._expansion(progress.coef, progress.intercept, progress.slopes)
                model = now.coef, now.intercept, progress.train_scores.cpu().numpy().reshape(now.coef.shape)
                state = FitState(
                    monitor.passes, progress.residual, monitor.seconds, *model, lambda X: now.predict(check(X), context)
                )
                show(state)
                with torch.set_grad_enabled(callers_autograd):
                    return settings.callback is not None and bool(settings.callback(state))

            monitor = Monitor(settings.max_iter, settings.max_time, started)
            number = next(parts)
            watched = observe if settings.verbose or settings.callback or checkpoint else None
            saved = checkpoint.guess(number, part.guess_shape) if checkpoint else None
            guess = context.group.agree(self._guess(last) if saved is None else saved)
            with progress_bar(settings.tol, settings.verbose and context.group.leads) as show:
                return part.solve(context, settings.solver, settings.dtype, monitor, guess, watched)

        with context.computing():
            fit = self.solved or fit_by_ridge(solve_part, self.centred() if self.count else self.problem, self.ridges)
            if self.count:
                return self.fitted_centres(fit, len(self.rows.group), self.rows.scatter, self.cell_weights())
            posterior = Posterior.of(self.problem, fit.coef, self.ridges, self.rows.scatter, self.rows.merged)
        return self._fitted(fit, posterior)

    def fitted_centres(self, fit: Fit, rows: int, scatter: Array, weights: Array) -> Fitted:
        """Return the fitted values, from so many `rows`, the `scatter` of their copies, and each centre's weight."""
        assert fit.energy is not None
        ridges = self.ridges.numpy()
        energy = np.hypot(fit.energy.cpu().numpy(), scatter / np.sqrt(np.where(ridges > 0, ridges, np.inf)))
        return self._fitted(fit, Posterior.of_centres(energy, ridges, rows, weights, self.problem))

    def _fitted(self, fit: Fit, posterior: Posterior) -> Fitted:
        expansion = replace(
            self._expansion(fit.coef, fit.intercept, fit.slopes), dtype=str(fit.dtype).removeprefix("torch.")
        )
        return expansion, replace(fit.report, merged_rows=self.rows.merged), posterior

    @property
    def _support(self) -> Array:
        if self.gram:
            return self.gram.centres(self.rows.x)
        return self.rows.x if self.centres is None else self.centres

    def _expansion(self, coef: Tensor, intercept: Tensor, slopes: Tensor) -> Expansion:
        shape = self.rows.examples.score_shape
        alpha, beta = ((part if shape else part[:, 0]).cpu().numpy() for part in (coef, slopes))
        bias = intercept.cpu().numpy() if shape else float(intercept)
        kernel = ScaledKernel(Precomputed()) if self.gram else self.problem.kernel
        return Expansion(kernel, self._support, alpha, bias, slopes=beta if len(beta) else None)

    def _guess(self, last: Expansion | None) -> Tensor | None:
        """Give each row the coefficients that it had in `last`, or zeros."""
        if last is None:
            return None
        coef = last.coef.reshape(len(last.coef), -1)
        if (last.centres.shape[1], coef.shape[1]) != (self._support.shape[1], self.rows.targets.shape[1]):
            return None
        position = find_rows(self._support, among=last.centres)
        return torch.from_numpy(np.where(position[:, None] >= 0, coef[position], 0))
