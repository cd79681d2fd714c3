"""From a choice made on a sample to all the rows.

The ridge is a ratio of noise to signal, so it carries over unscaled. That holds only where the kernel
suits the target, so neighbouring choices are then fitted at full size, and replace it if they clearly win.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from ridgeless.engine.centres.problem import CentredProblem, Sketched
from ridgeless.engine.linalg.cholesky import NotPositiveDefiniteError
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.planner import plan_factor, plan_prediction
from ridgeless.engine.problem import Fit, Problem, fit_by_ridge, split_by_ridge
from ridgeless.engine.solvers.monitor import Monitor
from ridgeless.engine.solvers.terms import linear_part
from ridgeless.fitting.selection.grid import Grid
from ridgeless.fitting.selection.leave_one_out import left_out_residuals
from ridgeless.fitting.selection.samples import Errors, Sample, Split
from ridgeless.fitting.selection.study import Candidate, Study

# Trial fits need only rank the candidates. One that takes more passes is too ill-conditioned to use.
_TRIAL_TOL = 1e-3
_MAX_TRIAL_PASSES = 100
_RIDGE_STEP_FACTOR = 4
_REQUIRED_STANDARD_ERRORS = 1.5
# Up to this many rows, exact leave-one-out costs no more than the rest of the selection.
EXACT_ROWS = 13_000
# From this many rows it tries a float32 factor first.
_SINGLE_FROM = 5000


def validate_on_more_rows(study: Study, start: Candidate, splits: list[Split], grid: Grid) -> tuple[Candidate, Errors]:
    """Return the candidate for all rows, and its errors on the splits' test rows."""
    tried: dict[tuple[float, ...], tuple[Errors, bool]] = {}
    rows = max(len(split.train) for split in splits)
    sketches: dict[float, Sketched] | None = {} if len(splits) == 1 and not grid.per_target else None

    def trial(candidate: Candidate) -> tuple[Errors, bool]:
        key = _key(candidate)
        if key not in tried:
            bandwidth, ridge = key[:2]
            study.announce(f"trying bandwidth {bandwidth:.3g} and ridge {ridge:.3g} on {rows:,} rows")
            errors, converged = held_out_errors(study, candidate, splits, sketches)
            study.record("carry", candidate, rows, errors.loss if converged else torch.nan)
            tried[key] = (errors, converged)
        return tried[key]

    def smaller_ridges(candidate: Candidate) -> Candidate:
        return replace(candidate, ridges=grid.shifted(candidate.ridges, 1 / _RIDGE_STEP_FACTOR))

    def larger_ridges(candidate: Candidate) -> Candidate:
        return replace(candidate, ridges=grid.shifted(candidate.ridges, _RIDGE_STEP_FACTOR))

    def narrower(candidate: Candidate) -> Candidate:
        return candidate.with_bandwidth(grid.narrower(candidate.kernel.bandwidth))

    def wider(candidate: Candidate) -> Candidate:
        return candidate.with_bandwidth(grid.wider(candidate.kernel.bandwidth))

    best = start
    errors, converged = trial(start)

    def walk(move: Callable[[Candidate], Candidate]) -> bool:
        """Repeat a move while it wins, or until a fit converges. Say whether the best candidate has changed."""
        nonlocal best, errors, converged
        origin = best
        while True:
            candidate = move(best)
            if _key(candidate) == _key(best):
                break
            new_errors, new_converged = trial(candidate)
            # Only the sample's own choice has the benefit of the doubt.
            margin = _REQUIRED_STANDARD_ERRORS if best is start else 0
            if converged and not (new_converged and new_errors.beats(errors, margin)):
                break
            best = candidate
            errors = new_errors
            converged = new_converged
        return best is not origin

    while True:
        ridges_fell = converged and walk(smaller_ridges)
        if not ridges_fell:
            walk(larger_ridges)
        bandwidth_moved = converged and (walk(narrower) or walk(wider))
        if not bandwidth_moved:
            return best, errors


def held_out_errors(
    study: Study, candidate: Candidate, splits: list[Split], sketches: dict[float, Sketched] | None = None
) -> tuple[Errors, bool]:
    """Fit each split's training rows and predict its test rows. Also say whether every fit converged."""
    points = study.points
    converged = True
    residuals = []
    tile, _ = plan_prediction(points.width, len(candidate.ridges), study.context)

    def solve(problem: Problem) -> Fit:
        return problem.solve(study.context, study.solver, study.dtype, Monitor(_MAX_TRIAL_PASSES))

    for split in splits:
        problem = _problem(study, candidate, split.train)
        if study.centres is not None:
            problem = CentredProblem.of(replace(problem, tol=3 * _TRIAL_TOL), study.centres, sketches)
        fit = fit_by_ridge(solve, problem, candidate.ridges)
        needed_jitter = fit.report.jitter and fit.report.exact
        converged &= fit.report.residual <= problem.tol and not needed_jitter
        test_points = points[split.scored.index]
        scores = Operator(candidate.kernel, test_points, problem.support, tile).matmul(fit.coef)
        scores += linear_part(test_points, fit.slopes)
        residuals.append(split.scored.targets - scores - fit.intercept)
    weights = torch.cat([split.scored.score_weights for split in splits])
    return Errors(torch.cat(residuals), weights), converged


def exact_residuals(study: Study, candidate: Candidate, rows: Sample, searched: int) -> Tensor | None:
    """Return the leave-one-out residual of every row that is scored, unless that is too much work or memory."""
    # The rows that are not scored go first, where their part of A⁻¹ need never be computed.
    order = (rows.score_weights > 0).cpu().argsort(stable=True)
    first = int((rows.score_weights == 0).sum())
    problem = _problem(study, candidate, rows[order])
    attempt = plan_factor(problem.shape, study.context)
    work = len(candidate.ridges.unique()) * len(rows) ** 3
    too_slow = len(rows) > searched and work > EXACT_ROWS**3
    if attempt is None or too_slow:
        return None
    study.announce(f"leaving out each of {len(rows):,} rows")
    residuals = torch.zeros_like(rows.targets)
    for columns, part in split_by_ridge(problem, candidate.ridges):
        found = None
        if len(rows) >= _SINGLE_FROM and study.dtype != torch.float64:
            with suppress(NotPositiveDefiniteError):
                single = attempt.with_layout(dtype=torch.float32, allow_jitter=False)
                found = left_out_residuals(part, single, first)
        if found is None:
            found = left_out_residuals(part, attempt, first)
        assert found is not None
        residuals[order[first:, None], columns] = found
    return residuals


def _problem(study: Study, candidate: Candidate, rows: Sample) -> Problem:
    """Build the equations with a unit ridge, which callers scale for each target."""
    points = study.points[rows.index]
    return Problem(
        candidate.kernel, points, rows.targets, 1 / rows.weights, study.fit_intercept, _TRIAL_TOL, linear=study.linear
    )


def _key(candidate: Candidate) -> tuple[float, ...]:
    return candidate.kernel.bandwidth, *candidate.ridges.tolist()
