"""A fitted kernel machine as a `Subject`, and what its fit must keep for that."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ridgeless.engine.context import Context
from ridgeless.fitting.rows import Array, Examples, Rows, merge_repeats, pool
from ridgeless.inspection.geometry import Geometry
from ridgeless.inspection.intervals import MOST_ROWS, ErrorScale
from ridgeless.inspection.machine import Machine
from ridgeless.inspection.record import Record, Split, at_most
from ridgeless.inspection.subject import Predictor, Subject, plain_columns


def record_of(
    model: Any, rows: Rows, tested: Array | None = None, folds: Sequence[Split] = (), groups: Any = None
) -> Record:
    examples = rows.examples
    targets = _as_targets(model, examples.targets)
    return Record.of(targets, examples.weights, rows.group, examples.kept, tested, folds, groups)


def error_scale(geometry: Geometry, rows: Rows, scores: Array, folds: Sequence[Split], exact: bool) -> ErrorScale:
    """Learn from the examples' left-out `scores`, of which some are NaN."""
    sample = at_most(np.flatnonzero(~np.isnan(scores[:, 0])), MOST_ROWS)
    examples = rows.examples
    x = rows.x[rows.group[sample]]
    distances = geometry.isolation_in_folds(x, sample, folds if exact else (), rows.group)
    values = scores[sample], examples.targets[sample], examples.weights[sample]
    return ErrorScale.fit(x, *values, distances, geometry.radius)


def recovered_record(model: Any, context: Context) -> Record | None:
    """Read the targets of an earlier release's exact fit from its equations, y = f(x) + ridge·α/w."""
    if not (model.exact_ and model.converged_):
        return None
    function = model.expansion_
    process = model.posterior_
    n = model.n_centers_
    scores = function.predict(function.centres, context).reshape(n, -1)
    scores += function.coef.reshape(n, -1) * process.ridges * process.inverse_weights[:, None]
    known = getattr(model, "left_out_predictions_", scores)
    tested = ~np.isnan(known.reshape(n, -1)[:, 0]) if len(known) == n else None
    everyone = np.ones(n, dtype=bool)
    return Record.of(_as_targets(model, scores), 1 / process.inverse_weights, np.arange(n), everyone, tested)


@dataclass(frozen=True, eq=False)
class Inspection:
    model: Any
    geometry: Geometry
    machine: Machine
    record: Record | None
    neighbourhood: int | None = None  # A local fit's smoother is that of so many rows around the new one.

    def subject(self, encode: Callable[[Any], Array], scores: Predictor, outputs: Predictor) -> Subject:
        """`scores` maps features to scores, and `outputs` maps those, with shape (n_rows, n_columns), to outputs."""
        model = self.model
        has_rows = self.record is not None
        own = self._own_scores()

        def refit(x: Array, targets: Array, weights: Array) -> Predictor:
            rows = merge_repeats(Examples(x, self._as_scores(targets), weights, weights > 0, ()))
            function = self.machine.fit(rows.x, rows.targets, rows.weights)
            return lambda new: outputs(function.predict(new, self.machine.context))

        return Subject(
            encode,
            plain_columns(model.n_features_in_, getattr(model, "feature_names_in_", None)),
            lambda x: outputs(scores(x).reshape(x.shape[0], -1)),
            model.classes_ if _has_classes(model) else None,
            self.geometry,
            self.record,
            refit,
            lambda: outputs(self._left_out()),
            self._smoother if has_rows else None,
            calibrated=hasattr(model, "link_"),
            scored=None if own is None else partial(outputs, own),
        )

    def _own_scores(self) -> Array | None:
        """An earlier release's left-out scores are of use only if no rows were merged."""
        known = getattr(self.model, "left_out_predictions_", np.empty(0))
        record = self.record
        if record is None or not len(known) or not (hasattr(self.model, "record_") or len(known) == len(record.rows)):
            return None
        return known.reshape(len(known), -1)[record.positions]

    def _left_out(self) -> Array:
        """Scores from the caller's folds are not used, since a label is best judged by all the other rows."""
        record = self.record
        assert record is not None
        _warn_if_renumbered(self.model)
        targets = self._as_scores(record.targets)
        scores = np.full(targets.shape, np.nan)
        known = getattr(self.model, "left_out_predictions_", None)
        if known is not None and record.split is None and hasattr(self.model, "record_"):
            scores = known.reshape(len(known), -1)[record.positions]
        unknown = np.isnan(scores[:, 0])
        wanted = np.isin(self.geometry.places(), record.rows[unknown])
        means = pool(record.rows, targets, record.weights)[1]
        scores[unknown] = self.machine.left_out(self.geometry, means, wanted)[record.rows[unknown]]
        return scores

    def _smoother(self, x: Array, target: int) -> Array:
        geometry = self.geometry
        _warn_if_renumbered(self.model)
        if self.neighbourhood is None:
            return self.machine.smoother(geometry.rows, geometry.weights, x, target)
        weights = np.zeros((len(x), len(geometry.weights)))
        for place, row in enumerate(x[:, None]):
            near = geometry.nearest(row, self.neighbourhood)
            weights[place, near] = self.machine.smoother(geometry.rows[near], geometry.weights[near], row, target)[0]
        return weights

    def _as_scores(self, targets: Array) -> Array:
        if not _has_classes(self.model):
            return 2 * targets - 1 if is_classifier(self.model) else targets
        count = len(self.model.classes_)
        return 2.0 * targets[:, None] - 1 if count == 2 else 1.0 * (targets[:, None] == np.arange(count))


def _warn_if_renumbered(model: Any) -> None:
    if hasattr(model, "record_"):
        return
    if model.n_merged_ or len(getattr(model, "left_out_predictions_", model.dual_coef_)) != model.n_centers_:
        warnings.warn(
            "This model's file is from an earlier release, and does not say which rows were repeats or had no weight. "
            "Training rows are numbered as in X_fit_. Fit again for their own numbers.",
            stacklevel=4,
        )


def _has_classes(model: Any) -> bool:
    return is_classifier(model) and model.multilabel_values_ is None


def _as_targets(model: Any, scores: Array) -> Array:
    """Turn the columns that the scores aim at into a `Record`'s targets."""
    if not _has_classes(model):
        return 1.0 * (scores > 0) if is_classifier(model) else scores
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)
