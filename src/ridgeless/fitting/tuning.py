"""One machine that chooses its bandwidth, its ridges and perhaps a metric, by the errors of left-out rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor

from ridgeless.engine.context import Context
from ridgeless.engine.problem import accept, standardise
from ridgeless.engine.processes import ALONE
from ridgeless.engine.report import Plan
from ridgeless.errors import InputError, warn
from ridgeless.fitting.budget import affordable, warn_if_long
from ridgeless.fitting.holdout import Holdout, first_relatives, random_rank
from ridgeless.fitting.machine import solved_model
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array, pool
from ridgeless.fitting.selection.cost import spectrum_plan, with_selection
from ridgeless.fitting.selection.grid import RIDGES, Grid
from ridgeless.fitting.selection.procedure import select, shares_one_spectrum
from ridgeless.fitting.selection.samples import Sample, Split
from ridgeless.fitting.selection.study import Study, dense_rows
from ridgeless.fitting.settings import Search
from ridgeless.fitting.training import Training
from ridgeless.fitting.validation import validated
from ridgeless.kernels import RadialKernel
from ridgeless.model.model import Model, Tuning

_FULL_METRIC_BY_DEFAULT_UP_TO = 1024
_FULL_METRIC_MOST_COLUMNS = 8192
# Many targets choose about this many distinct ridges from the automatic grid.
_USUAL_RIDGES = 15
# With more rows than this for each centre, the centres cannot follow a near copy.
_ROWS_EACH_CENTRE = 10
_LEVEL_ROWS = 256


class _Selection(NamedTuple):
    """All of it is on the CPU and holds no rows, so that other processes can take it."""

    bandwidth: float
    root: Tensor | None
    ridges: Tensor
    grid: Grid
    scores: Array  # These are the examples' left-out scores.
    tuning: Tuning


@dataclass(frozen=True)
class _TargetUnits:
    """In these units, the mean squared error is 1 − R²."""

    offset: Array
    scale: Array

    @classmethod
    def of(cls, training: Training) -> "_TargetUnits":
        rows = training.rows
        offset, norm = (part.cpu().numpy() for part in standardise(training.problem.targets, True))
        peak = np.where(norm > 0, norm, 1)
        unit = (rows.targets - offset) / peak
        variance = np.average((unit - np.average(unit, 0, rows.weights)) ** 2, 0, rows.weights)
        scale = np.sqrt(variance) * peak
        if rows.examples.target.classifies:  # The columns share their units.
            scale[:] = np.sqrt(np.mean(scale**2))
        scale = np.where(scale > 0, scale, np.abs(offset) + (offset == 0))
        return cls(offset * training.problem.fit_intercept, scale)

    def __call__(self, targets: Array) -> Array:
        return (targets - self.offset) / self.scale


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


def fit_tuned(training: Training, search: Search, holdout: Holdout) -> Model:
    def plan_of(option: Training) -> Plan:
        return plan_search(option, search, holdout)

    training = affordable(training, plan_of)
    group = training.settings.context.group
    with group.together():
        _require_enough_rows(training, search)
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
    return validated(replace(model, tuning=selection.tuning), training.rows, holdout, selection.scores)


def _require_enough_rows(training: Training, search: Search) -> None:
    n, d = training.rows.x.shape
    if n < 2:
        raise InputError("Leaving rows out needs at least 2 distinct rows, but X has 1 sample or its copies.")
    if training.settings.linear and min(n, search.rows) <= d + 1:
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
    units = _TargetUnits.of(training)
    rank = random_rank(rows.x, check_random_state(context.seed))
    stand_ins = _stand_ins(training, holdout, units)
    splits = _splits(training, holdout, stand_ins, rank, units)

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

    # The caller's folds test examples, and leave-one-out tests the rows that stand for them.
    scores = np.full((len(rows.group) if holdout.folds else len(points), len(units.scale)), np.nan)
    scores[choice.ids.numpy()] = choice.predictions.cpu().numpy() * units.scale + units.offset
    if not holdout.folds:
        scores = scores[stand_ins]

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
    return _Selection(best.kernel.bandwidth, root, best.ridges, grid, scores, tuning), coef


def _stand_ins(training: Training, holdout: Holdout, units: _TargetUnits) -> Array:
    """Give each example the row that stands for it, and for all its copies and near copies, in the search."""
    rows = training.rows
    has_few_centres = _ROWS_EACH_CENTRE * (training.count or np.inf) < len(rows.weights)
    if holdout.folds or training.gram or has_few_centres:
        return rows.group
    first = first_relatives(training, units(rows.targets))
    n_copies = np.count_nonzero(first != np.arange(len(first)))
    if n_copies:
        warn(
            f"{n_copies:,} row(s) are near copies of others, so the search leaves them out together with those. "
            "If new rows will be as close to these, give cv=5 to search on the rows as they are."
        )
    return first[rows.group]


def _splits(training: Training, holdout: Holdout, stand_ins: Array, rank: Array, units: _TargetUnits) -> list[Split]:
    examples = training.rows.examples
    device = training.settings.context.device

    def sample(ids: Array, index: Array, targets: Array, weights: Array) -> Sample:
        values = (torch.tensor(part, device=device) for part in (units(targets), weights, weights))
        unordered = Sample(torch.from_numpy(index), torch.from_numpy(ids), *values)
        return unordered[torch.from_numpy(rank[index].argsort(kind="stable"))]

    def distinct(places: Array) -> Sample:
        index, targets, weights = pool(stand_ins[places], examples.targets[places], examples.weights[places])
        return sample(index, index, targets, weights)

    def each(places: Array) -> Sample:
        return sample(places, stand_ins[places], examples.targets[places], examples.weights[places])

    if not holdout.folds:
        return [Split(distinct(np.arange(len(stand_ins))))]
    return [Split(distinct(train), each(test)) for train, test in holdout.folds]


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
