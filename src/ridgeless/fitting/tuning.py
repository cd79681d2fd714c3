"""One machine that chooses its bandwidth, its ridges and perhaps a metric, by the errors of left-out rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor

from ridgeless.engine.context import Context
from ridgeless.engine.problem import accept
from ridgeless.engine.processes import ALONE
from ridgeless.engine.report import Plan
from ridgeless.errors import InputError, warn
from ridgeless.fitting.budget import affordable, warn_if_long
from ridgeless.fitting.holdout import Holdout, random_rank
from ridgeless.fitting.judging import TargetUnits, example_scores, judging_splits
from ridgeless.fitting.machine import solved_model
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.selection.cost import spectrum_plan, with_selection
from ridgeless.fitting.selection.grid import RIDGES, Grid
from ridgeless.fitting.selection.procedure import judge, select, shares_one_spectrum
from ridgeless.fitting.selection.study import Candidate, Study, dense_rows
from ridgeless.fitting.settings import Search
from ridgeless.fitting.training import Training
from ridgeless.fitting.validation import Finish, validated
from ridgeless.kernels import RadialKernel
from ridgeless.model.model import Model, Tuning

_FULL_METRIC_BY_DEFAULT_UP_TO = 1024
_FULL_METRIC_MOST_COLUMNS = 8192
# Many targets choose about this many distinct ridges from the automatic grid.
_USUAL_RIDGES = 15
_LEVEL_ROWS = 256


class _Selection(NamedTuple):
    """All of it is on the CPU and holds no rows, so that other processes can take it."""

    bandwidth: float
    root: Tensor | None
    ridges: Tensor
    grid: Grid
    scores: Array  # These are the examples' left-out scores.
    tuning: Tuning


def plan_tuned(training: Training, search: Search, holdout: Holdout) -> Plan:
    """Return the plan of the last fit, with the time and the memory of the search added."""
    training = affordable(training, lambda option: plan_search(option, search, holdout))
    return plan_search(training, search, holdout)


def plan_search(training: Training, search: Search, holdout: Holdout) -> Plan:
    shape = training.problem.shape
    context = training.settings.context
    learns = bool(search.learn_features)
    n_targets = len(training.ridges)
    plan = training.plan()
    n_fits = 1
    if search.per_target:
        n_fits = min(n_targets, len(search.ridges) if search.ridges else _USUAL_RIDGES)
        room = dense_rows(shape.rows, shape.features + n_targets, context)
        if holdout.by == "row" and not training.count and shares_one_spectrum(room, shape.rows, n_targets):
            plan = spectrum_plan(shape, context, len(search.ridges or RIDGES))
            n_fits = 0
            if not learns and len(search.bandwidths or ()) == 1:
                return plan
    return with_selection(plan, shape, context, search.rows, learns, n_fits, not training.count)


def fit_tuned(training: Training, search: Search, holdout: Holdout, finish: Finish = validated) -> Model:
    def plan_of(option: Training) -> Plan:
        return plan_search(option, search, holdout)

    training = affordable(training, plan_of)
    group = training.settings.context.group
    with group.together():
        require_enough_rows(training, search)
    # The signature has what the user asked for, because the choice itself may vary with the memory and the seed.
    training = training.joined(
        {
            "grid of bandwidths": str(search.bandwidths),
            "grid of ridges": str(search.ridges),
            "learn_features": str(search.learn_features),
        }
    )
    warn_if_long(training, plan_of)
    training.plan()  # What does not fit in memory is refused before the search.

    # Each process searches by itself, since waiting for one could time out. The leader's result counts.
    context = replace(training.settings.context.measured(), group=ALONE)
    with group.together(), context.computing():
        selection, coef = _select(training, search, holdout, context)
    selection = group.agree(selection)
    grid = selection.grid

    kernel = replace(training.problem.kernel, bandwidth=selection.bandwidth, root=selection.root)
    training = replace(training.with_kernel(kernel), ridges=selection.ridges)
    for complaint in grid.edges(selection.bandwidth, selection.ridges):
        warn(complaint)
    training.warn_of_settings(interpolates=not grid.ridges.any(), has_given_scale=grid.bandwidths is not None)
    model = solved_model(_with_solution(training, coef, grid))
    return finish(replace(model, tuning=selection.tuning), training.rows, holdout, selection.scores)


def tuned_scores(training: Training, search: Search, holdout: Holdout) -> Array:
    """Return the examples' left-out scores under the search's choice, with no fit of all rows."""
    context = replace(training.settings.context.measured(), group=ALONE)
    with context.computing():
        selection, _ = _select(training, search, holdout, context)
    return selection.scores


def tuned_bandwidth(training: Training, search: Search, holdout: Holdout) -> float:
    selection, _ = _select(training, search, holdout, training.settings.context)
    return selection.bandwidth


def with_left_out_scores(model: Model, training: Training, holdout: Holdout) -> Model:
    """Validate a machine whose kernel and ridges came from no search here, such as a Gaussian process."""
    rows = training.rows
    settings = training.settings
    points = training.problem.points
    if holdout.units_of(rows).max() < 1 + len(training.problem.terms):
        return model
    equations = model.function.equations
    context = replace(settings.context.measured(), group=ALONE)
    centres = None if model.exact else points.with_rows(model.function.rows)
    study = Study(points, settings.fit_intercept, context, None, None, lambda _: None, None, centres, settings.linear)
    units = TargetUnits.of(training)
    with context.computing():
        splits = judging_splits(training, holdout, random_rank(rows.x, check_random_state(context.seed)), units)
        choice = judge(study, Candidate(equations.kernel, torch.from_numpy(equations.ridges)), splits)
    return validated(model, rows, holdout, example_scores(choice.ids, choice.predictions, training, holdout, units))


def require_enough_rows(training: Training, search: Search) -> None:
    n, d = training.rows.x.shape
    if n < 2:
        raise InputError("Leaving rows out needs at least 2 distinct rows, but X has 1 sample or its copies.")
    if training.settings.linear is True and min(n, search.rows) <= d + 1:
        raise InputError(
            f"With a linear trend in {d:,} column(s), the search needs more than {d + 1:,} distinct rows. "
            "Give more rows or a larger search_rows, or fewer columns."
        )


def _with_solution(training: Training, coef: Tensor | None, grid: Grid) -> Training:
    """Keep the search's own fit of all rows, unless the user has said how that fit must run."""
    settings = training.settings
    context = settings.context
    prescribed = settings.solver or settings.checkpoint or settings.dtype == torch.float32 or context.group.size > 1
    if coef is None or prescribed:
        return training
    with context.computing():
        plan = spectrum_plan(training.problem.shape, context, len(grid.ridges))
        return replace(training, solved=accept(training.problem, training.ridges, coef, context, plan))


def _select(training: Training, search: Search, holdout: Holdout, context: Context) -> tuple[_Selection, Tensor | None]:
    """Run the selection. Also return its coefficients for all rows, if it has made that fit."""
    settings = training.settings
    rows = training.rows
    kernel = training.problem.kernel
    points = training.problem.points
    units = TargetUnits.of(training)
    rank = random_rank(rows.x, check_random_state(context.seed))
    splits = judging_splits(training, holdout, rank, units)

    sample = points[torch.from_numpy(rank.argsort()[:_LEVEL_ROWS])]
    level = float(kernel.diagonal(sample.load(kernel)).mean()) * float(rows.weights.mean())
    grid = Grid(search.bandwidths, search.ridges, kernel.bandwidth, level, search.per_target)
    with status_line(settings.verbose and settings.context.group.leads) as announce:
        study = Study(
            points, settings.fit_intercept, context, settings.solver, settings.dtype, announce, linear=settings.linear
        )
        if training.count:
            study = replace(study, place=lambda kernel: training.with_kernel(kernel).placed().centred().centres)
        choice = select(study, kernel, splits, grid, search.rows, _metrics(training, search))

    best = choice.candidate
    root = None if best.kernel.root is None else best.kernel.root.cpu()
    has_ridge_each = search.per_target and rows.examples.target.score_shape
    tuning = Tuning(
        ridge=best.ridges.numpy() if has_ridge_each else float(best.ridges[0]),
        results={name: np.array([entry[name] for entry in study.results]) for name in study.results[0]},
    )
    if choice.importances is not None:
        metric = _metric(root, rows.x.shape[1], full=search.learn_features == "full")
        tuning = replace(tuning, metric=metric, importances=choice.importances.cpu().numpy())
    coef = None if choice.coef is None else choice.coef * choice.coef.new_tensor(units.scale)
    scores = example_scores(choice.ids, choice.predictions, training, holdout, units)
    return _Selection(best.kernel.bandwidth, root, best.ridges, grid, scores, tuning), coef


def _metric(root: Tensor | None, width: int, full: bool) -> Array:
    half = np.ones(width) if root is None else root.numpy()
    if half.ndim == 2:
        return half @ half
    return np.diag(half**2) if full else half**2


def _metrics(training: Training, search: Search) -> list[str]:
    """Return the forms of metric to try."""
    if not search.learn_features:
        return []
    formula = training.settings.kernel
    points = training.problem.points
    if not (isinstance(formula, RadialKernel) and formula.common_scale()):
        raise InputError(f"learn_features needs a radial kernel with one scale, such as 'laplace'; got {formula!r}.")
    width = np.inf if points.stays_sparse else points.width
    if search.learn_features == "full" and width > _FULL_METRIC_MOST_COLUMNS:
        raise InputError(
            f"A full metric needs dense rows of at most {_FULL_METRIC_MOST_COLUMNS:,} columns. "
            "Use learn_features='diagonal'."
        )
    if isinstance(search.learn_features, str):
        return [search.learn_features]
    return ["diagonal", "full"] if width <= _FULL_METRIC_BY_DEFAULT_UP_TO else ["diagonal"]
