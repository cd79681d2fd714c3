"""From a settled covariance to the fitted function: exactly, with centres, or with neighbours."""

import math
from dataclasses import replace

import numpy as np
import torch

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.engine.solvers.direct import Direct
from ridgeless.fitting import budget
from ridgeless.fitting.gp.evidence import Evidence, can_factor, exact_evidence
from ridgeless.fitting.gp.vecchia import fit_vecchia, plan_vecchia
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.judging import judging_order
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.rows import Array, Examples
from ridgeless.fitting.training import Solution, Training
from ridgeless.fitting.tuning import with_left_out_scores
from ridgeless.fitting.validation import validated
from ridgeless.model.expansion import Expansion
from ridgeless.model.model import Model
from ridgeless.model.vecchia.function import Vecchia
from ridgeless.model.vecchia.sizes import Sizes

Neighbours = int | str | None  # This is a number, "auto", or None for never.

# Up to this many rows, "auto" takes the deviations and the likelihood from a factor of K.
FACTORED_ROWS = 8000
_AUTOMATIC_NEIGHBOURS = (64, 32, 16, 8)
# Beside a machine's own centres, the deviations use this many at most.
_MOST_CENTRES = 2000
# Neighbours replace an exact fit that would take this many times as long,
_LEAST_SAVING = 8
# if this many times as many of them would predict no better, or differ by under this share of the squared error.
_MORE_NEIGHBOURS = 3
_MOST_CHANGE = 0.05
_PROBED_ROWS = 200
_LEFT_OUT_ROWS = 2000
# With a noise below this share of the variance, an iteration crawls until the direct solver takes over.
_STIFF_NOISE = 1e-4


def condition(
    training: Training, amplitudes: Array, neighbours: Neighbours, holdout: Holdout, is_whole: bool
) -> tuple[Model, Evidence]:
    """Fit and validate. Each target's covariance is its multiple, among the `amplitudes`, of K + ridge·W⁻¹."""
    n = len(training.rows.weights)
    if isinstance(neighbours, int) and neighbours < n - 1:
        plan_vecchia(training, neighbours)  # What does not fit in memory is refused first.
        function, evidence = fit_vecchia(training, amplitudes, neighbours, training.placed().centres)
        return _by_neighbours(replace(training, centres=None), function, holdout), evidence
    if neighbours != "auto":
        neighbours = None
    is_free = isinstance(training.settings.centres, str) and training.settings.solver is None
    if not (neighbours and is_free and n > FACTORED_ROWS):
        training = with_centres_settled(training, plan_machine)
        evidence, vecchia = evidence_of(training, amplitudes, neighbours)
        return _by_machine(training, amplitudes, vecchia, holdout, is_whole), evidence

    function, evidence = fit_vecchia(training, amplitudes, automatic_neighbours(training))
    is_slow = _exact_seconds(training) > _LEAST_SAVING * plan_vecchia(training, function.n_neighbours).seconds
    if is_slow and _has_enough_neighbours(training, function):
        return _by_neighbours(training, function, holdout), evidence
    settled = with_centres_settled(training, plan_machine)
    machine = _by_machine(settled, amplitudes, function, holdout, is_whole)
    if not settled.count:
        return machine, evidence
    models = [machine, _by_neighbours(training, function, holdout)]
    return models[errors_on_shared_rows(models, training.rows.examples).argmin()], evidence


def plan_process(training: Training, neighbours: Neighbours) -> Plan:
    """With "auto", it is the plan of the machine that would be fitted if neighbours did not suit the kernel."""
    if isinstance(neighbours, int) and neighbours < len(training.rows.weights) - 1:
        return plan_vecchia(training, neighbours)
    return budget.affordable(training, Training.plan).plan()


def plan_machine(training: Training) -> Plan:
    plan = training.plan()
    return replace(plan, seconds=plan.seconds * len(training.ridges.unique()))


def automatic_neighbours(training: Training) -> int:
    fitting = [count for count in _AUTOMATIC_NEIGHBOURS if Sizes.of(count).bytes <= training.settings.context.memory]
    return max(fitting, default=min(_AUTOMATIC_NEIGHBOURS))


def with_centres_settled(training: Training, plan_of: budget.Planner) -> Training:
    """Return the exact fit if it is affordable, or else place as many centres as are."""
    training = budget.affordable(training, plan_of)
    budget.warn_if_long(training, plan_of)
    return training.placed()


def evidence_of(training: Training, amplitudes: Array, neighbours: Neighbours) -> tuple[Evidence, Vecchia | None]:
    """Return a machine's evidence, and the approximation that gives its deviations, unless they are exact."""
    if training.count:
        vecchia, evidence = fit_vecchia(training, amplitudes, 0, training.centres[:_MOST_CENTRES])
        return evidence, vecchia
    is_exact = neighbours is None or len(training.rows.weights) <= FACTORED_ROWS
    if is_exact and can_factor(training):
        return exact_evidence(training), None
    # An iteration can give exact deviations without the memory for a factor, but no determinant.
    vecchia, evidence = fit_vecchia(training, amplitudes, automatic_neighbours(training) if neighbours else 0)
    return evidence, None if is_exact else vecchia


def as_machine(
    training: Training, amplitudes: Array, vecchia: Vecchia | None, is_whole: bool, start: Expansion | None = None
) -> Solution:
    if is_whole and not training.count and training.settings.solver is None:
        training = training.with_settings(solver=Direct(), dtype=torch.float64)
    machine, report = training.solve(start)
    report.warn_of_shortfalls(training.settings.tol)
    posterior = replace(machine.posterior, amplitudes=np.sqrt(amplitudes))
    return replace(machine, posterior=posterior, vecchia=vecchia), report


def as_model(training: Training, function: Vecchia) -> Model:
    """Its one pass solves its own equations, and it has no coefficients from which to take a norm."""
    plan = plan_vecchia(replace(training, centres=len(function.centres)), function.n_neighbours)
    report = FitReport(Status.CONVERGED, 0.0, 1, 0.0, math.nan, plan, training.rows.merged, exact=False)
    return model_of(training, function, report)


def errors_on_shared_rows(models: list[Model], examples: Examples) -> Array:
    """Return each model's rms error in its scores, on the examples that all have left out."""
    scores = np.array([model.validation.scores[examples.kept] for model in models if model.validation])
    shared = ~np.isnan(scores[:, :, 0]).any(0)
    squares = np.square(scores[:, shared] - examples.targets[shared]).mean(axis=2)
    return np.sqrt(np.average(squares, axis=1, weights=examples.weights[shared]))


def _by_machine(
    training: Training, amplitudes: Array, vecchia: Vecchia | None, holdout: Holdout, is_whole: bool
) -> Model:
    machine, report = as_machine(training, amplitudes, vecchia, is_whole)
    return with_left_out_scores(model_of(training, machine, report), training, holdout)


def _by_neighbours(training: Training, function: Vecchia, holdout: Holdout) -> Model:
    """Single rows are left out of the fit itself. For folds, relatives or replicates, a second fit lacks some."""
    rows = training.rows
    settings = training.settings
    order = judging_order(training)
    scores = np.full(rows.examples.targets.shape, np.nan)
    if holdout.folds or holdout.relatives or holdout.has_many_replicates(rows):
        train, test = fold = holdout.single(rows, order.argsort())
        part = Training.of(rows.among(train), settings).with_kernel(function.kernel)
        part = replace(part, ridges=training.ridges)
        trial, _ = fit_vecchia(part, function.multiples, function.n_neighbours, function.centres)
        scores[test] = trial.scores(rows.x[rows.group[test]], settings.resources)
        holdout = replace(holdout, folds=[fold])
    else:
        of_rows = np.full(rows.targets.shape, np.nan)
        of_rows[order[:_LEFT_OUT_ROWS]] = function.left_out(order[:_LEFT_OUT_ROWS], settings.context)
        scores = of_rows[rows.group]
    return validated(as_model(training, function), rows, holdout, scores)


def _exact_seconds(training: Training) -> float:
    problem = training.problem
    level = problem.kernel.diagonal(evenly_spaced(problem.points, 64).load(problem.kernel)).median()
    if float(training.ridges.min()) < _STIFF_NOISE * float(level / problem.ridges.median()):
        training = training.with_settings(solver=Direct(), dtype=torch.float64)
    return budget.planned_seconds(training, plan_machine)


def _has_enough_neighbours(training: Training, function: Vecchia) -> bool:
    """Say whether the rows beyond a row's neighbours have next to nothing to add."""
    context = training.settings.context
    more = replace(function, n_neighbours=_MORE_NEIGHBOURS * function.n_neighbours)
    if Sizes.of(more.n_neighbours, len(more.centres)).bytes > context.memory:
        more = replace(function, n_neighbours=function.n_neighbours // _MORE_NEIGHBOURS)
    places = judging_order(training)[:_PROBED_ROWS]
    targets = training.rows.targets[places]
    scores = function.left_out(places, context)
    further = more.left_out(places, context)
    error, further_error, change = np.square([scores - targets, further - targets, further - scores]).mean(1)
    is_enough = (change <= _MOST_CHANGE * error) | (further_error >= error)
    return bool(is_enough[function.multiples > 0].all())
