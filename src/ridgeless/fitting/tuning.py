"""The search that a self-tuning estimator has: from its parameters to a selection, and back to its attributes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from torch import Tensor

from ridgeless.engine.context import Context
from ridgeless.engine.problem import accept, standardise
from ridgeless.engine.processes import ALONE
from ridgeless.engine.report import Plan
from ridgeless.errors import InputError
from ridgeless.estimators.inspection import record_of
from ridgeless.fitting import geometry
from ridgeless.fitting.folds import Folds, make_folds
from ridgeless.fitting.near_copies import first_near_copies
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array, plain_array, pool
from ridgeless.fitting.selection.cost import spectrum_plan, with_selection
from ridgeless.fitting.selection.grid import RIDGES, Grid
from ridgeless.fitting.selection.procedure import select, shares_one_spectrum
from ridgeless.fitting.selection.samples import Sample, Split
from ridgeless.fitting.selection.study import Study, dense_rows
from ridgeless.fitting.settings import grid_values, is_precomputed
from ridgeless.fitting.training import Training
from ridgeless.kernels import RadialKernel

# learn_features=True tries a full metric up to this many columns, and "full" is refused above the second.
_FULL_BY_DEFAULT = 1024
_FULL_AT_MOST = 8192
# Many targets choose about so many distinct ridges from the automatic grid.
_USUAL_RIDGES = 15
_ROWS_EACH_CENTRE = 10


@dataclass(frozen=True)
class Tuned:
    """A training with the chosen kernel and ridges, the left-out scores of its examples, and the search's record."""

    training: Training
    scores: Array
    attributes: dict[str, Any]
    folds: Sequence[tuple[Array, Array]] = ()
    groups: Any = None

    def describe(self, estimator: Any) -> tuple[Array, Array, Array, int]:
        """Set the search's attributes. Return the known scores, their targets and weights, and the distinct rows."""
        for stale in ("metric_", "feature_importances_"):
            vars(estimator).pop(stale, None)
        rows = self.training.rows
        examples = self.training.rows.examples
        known = ~np.isnan(self.scores[:, 0])
        predictions = np.full((len(examples.kept), *examples.score_shape), np.nan)
        predictions[examples.kept] = self.scores.reshape(-1, *examples.score_shape)
        vars(estimator).update(self.attributes, left_out_predictions_=predictions)
        if not self.training.count:
            estimator.record_ = record_of(estimator, rows, known, self.folds, plain_array(self.groups))
        return self.scores[known], examples.targets[known], examples.weights[known], len(np.unique(rows.group[known]))


@dataclass(frozen=True)
class Search:
    bandwidths: Any
    ridges: Any
    cv: Any
    learn_features: bool | str
    search_rows: int
    per_target: bool
    classifies: bool

    @classmethod
    def of(cls, model: Any) -> "Search":
        bandwidths = 1.0 if is_precomputed(model) else model.bandwidths
        given = bandwidths, model.ridges, model.cv, model.learn_features, model.search_rows
        return cls(*given, per_target=getattr(model, "ridge_per_target", False), classifies=is_classifier(model))

    def plan(self, training: Training) -> Plan:
        return self._plan(training.affordable(self._plan))

    def _plan(self, training: Training) -> Plan:
        shape = training.problem.shape
        context = training.settings.context
        learns = bool(self.learn_features)
        targets = len(training.ridges)
        grids = (grid_values(self.bandwidths), grid_values(self.ridges))
        ridges = min(targets, len(grids[1]) if grids[1] else _USUAL_RIDGES) if self.per_target else 1
        plan = training.plan()
        room = dense_rows(shape.rows, shape.features + targets, context)
        plain = self.cv is None and not training.count
        if at_once := self.per_target and plain and shares_one_spectrum(room, shape.rows, targets):
            plan = spectrum_plan(shape, context, len(grids[1]) if grids[1] else len(RIDGES))
        if at_once and not learns and len(grids[0] or ()) == 1:
            return plan
        return with_selection(
            plan, shape, context, self.search_rows, learns, 0 if at_once else ridges, not training.count
        )

    def run(self, training: Training, X: Any, y: Any, groups: Any) -> Tuned:
        """Choose the kernel and the ridges. X, y and `groups` are the caller's own, for the splitter."""
        training = training.affordable(self._plan)
        group = training.settings.context.group
        rows = training.rows
        with group.together():
            if len(rows.weights) < 2:
                raise InputError("Leaving rows out needs at least 2 distinct rows, but X has 1 sample or its copies.")
            if training.settings.linear and min(len(rows.weights), self.search_rows) <= (d := rows.x.shape[1]) + 1:
                raise InputError(
                    f"With a linear trend in {d:,} column(s), the search needs more than {d + 1:,} distinct rows. "
                    "Give more rows or a larger search_rows, or fewer columns."
                )
            folds = make_folds(self.cv, X, y, groups, rows.examples.kept, self.classifies)
        # The signature has what the user asked for, because the choice itself may vary with the memory and the seed.
        grids = {f"grid of {name}": str(grid_values(getattr(self, name))) for name in ("bandwidths", "ridges")}
        training = training.joined(grids | {"learn_features": str(self.learn_features)})

        training.warn_if_long(self._plan)
        training.plan()  # What does not fit in memory is refused before the search.

        # Each process searches by itself, since waiting for one could time out. The leader's result counts.
        context = replace(training.settings.context.measured(), group=ALONE)
        with group.together(), context.computing():
            found = self._select(training, folds, context)
        bandwidth, root, ridges, grid, scores, attributes = group.agree(found[:-1])
        training = training.with_kernel(replace(training.problem.kernel, bandwidth=bandwidth, root=root))
        for complaint in grid.edges(bandwidth, ridges):
            warnings.warn(complaint, stacklevel=3)
        training.warn_of_doubts(interpolates=not grid.ridges.any(), bandwidth_given=grid.bandwidths is not None)
        ridge = ridges.numpy() if self.per_target and rows.examples.score_shape else float(ridges[0])
        training = replace(training, ridges=ridges)
        return Tuned(
            self._with_solution(training, found[-1], grid), scores, attributes | {"ridge_": ridge}, folds, groups
        )

    def _with_solution(self, training: Training, coef: Tensor | None, grid: Grid) -> Training:
        """Keep the search's own fit of all rows, unless the user has said how that fit must run."""
        settings = training.settings
        problem = training.problem
        context = training.settings.context
        prescribed = settings.solver or settings.checkpoint or settings.dtype == torch.float32 or context.group.size > 1
        if coef is None or prescribed:
            return training
        with context.computing():
            plan = spectrum_plan(problem.shape, context, len(grid.ridges))
            return replace(training, solved=accept(problem, training.ridges, coef, context, plan))

    def _select(
        self, training: Training, folds: Folds, context: Context
    ) -> tuple[float, Tensor | None, Tensor, Grid, Array, dict[str, Any], Tensor | None]:
        """Run the selection. All but the coefficients is on the CPU and holds no rows, for other processes to take."""
        settings = training.settings
        rows = training.rows
        kernel = training.problem.kernel
        points = training.problem.points
        offset, scale = self._target_units(training)
        # The ranks are random, yet the same for any order of the rows.
        rank = np.empty(len(points), dtype=np.int64)
        rank[geometry.canonical_order(rows.x)] = check_random_state(context.seed).permutation(len(points))
        # Few centres cannot follow a near copy, so they have nothing to gain from one.
        as_given = folds or training.gram or _ROWS_EACH_CENTRE * (training.count or np.inf) < len(points)
        group = rows.group if as_given else self._left_out_together(training, (rows.targets - offset) / scale)

        def sample(ids: Array, index: Array, targets: Array, weights: Array) -> Sample:
            values = (torch.tensor(a, device=context.device) for a in ((targets - offset) / scale, weights, weights))
            unordered = Sample(torch.from_numpy(index), torch.from_numpy(ids), *values)
            return unordered[torch.from_numpy(rank[index].argsort(kind="stable"))]

        def parts(chosen: Array) -> tuple[Array, Array, Array]:
            return group[chosen], rows.examples.targets[chosen], rows.examples.weights[chosen]

        def distinct(chosen: Array) -> Sample:
            index, *values = pool(*parts(chosen))
            return sample(index, index, *values)

        splits = [Split(distinct(train), sample(test, *parts(test))) for train, test in folds]
        splits = splits or [Split(distinct(np.arange(len(rows.group))))]
        level = float(kernel.diagonal(points[torch.from_numpy(rank.argsort()[:256])].load(kernel)).mean())
        candidates = grid_values(self.bandwidths), grid_values(self.ridges)
        grid = Grid(*candidates, kernel.bandwidth, level * float(rows.weights.mean()), bool(self.per_target))
        with status_line(settings.verbose and settings.context.group.leads) as announce:
            study = Study(
                points,
                settings.fit_intercept,
                context,
                settings.solver,
                settings.dtype,
                announce,
                linear=settings.linear,
            )
            if training.count:
                study = replace(study, place=lambda kernel: training.with_kernel(kernel).placed().centred().centres)
            choice = select(study, kernel, splits, grid, self.search_rows, self._metrics(training))

        scores = np.full((len(rows.group) if folds else len(points), len(scale)), np.nan)
        scores[choice.ids.numpy()] = choice.predictions.cpu().numpy() * scale + offset
        best = choice.candidate.kernel
        ridges = choice.candidate.ridges
        root = None if best.root is None else best.root.cpu()
        results = {name: np.array([entry[name] for entry in study.results]) for name in study.results[0]}
        attributes: dict[str, Any] = {"cv_results_": results}
        if choice.importances is not None:
            half = np.ones(rows.x.shape[1]) if root is None else root.numpy()
            half = np.diag(half) if self.learn_features == "full" and half.ndim == 1 else half
            attributes["metric_"] = half**2 if half.ndim == 1 else half @ half
            attributes["feature_importances_"] = choice.importances.cpu().numpy()
        coef = None if choice.coef is None else choice.coef * choice.coef.new_tensor(scale)
        return best.bandwidth, root, ridges, grid, scores if folds else scores[group], attributes, coef

    def _left_out_together(self, training: Training, targets: Array) -> Array:
        """Give each example the row that stands for it, and for all its copies and near copies, in the search."""
        first = first_near_copies(training.problem, targets, classes=targets.shape[1] * self.classifies)
        if count := np.count_nonzero(first != np.arange(len(first))):
            warnings.warn(
                f"{count:,} row(s) are near copies of others, so the search leaves them out together with those. "
                "If new rows will be as close to these, give cv=5 to search on the rows as they are.",
                stacklevel=5,
            )
        return first[training.rows.group]

    def _target_units(self, training: Training) -> tuple[Array, Array]:
        """Return an offset and a scale for each target, after which the mean squared error is 1 − R²."""
        rows = training.rows
        problem = training.problem
        offset, norm = (part.cpu().numpy() for part in standardise(problem.targets, True))
        peak = np.where(norm > 0, norm, 1)
        unit = (rows.targets - offset) / peak
        variance = np.average((unit - np.average(unit, 0, rows.weights)) ** 2, 0, rows.weights)
        scale = np.sqrt(variance) * peak
        if self.classifies:  # The columns share their units.
            scale[:] = np.sqrt(np.mean(scale**2))
        return offset * problem.fit_intercept, np.where(scale > 0, scale, np.abs(offset) + (offset == 0))

    def _metrics(self, training: Training) -> list[str]:
        if not self.learn_features:
            return []
        formula = training.settings.kernel
        points = training.problem.points
        if not (isinstance(formula, RadialKernel) and formula.common_scale()):
            raise InputError(
                f"learn_features needs a radial kernel with one scale, such as 'laplace'; got {formula!r}."
            )
        width = np.inf if points.stays_sparse else points.width
        if self.learn_features == "full" and width > _FULL_AT_MOST:
            raise InputError(
                f"A full metric needs dense rows of at most {_FULL_AT_MOST:,} columns. Use learn_features='diagonal'."
            )
        if isinstance(self.learn_features, str):
            return [self.learn_features]
        return ["diagonal", "full"] if width <= _FULL_BY_DEFAULT else ["diagonal"]
