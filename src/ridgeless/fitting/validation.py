"""From left-out scores to a model's score, its probabilities and its intervals, alike for every family."""

from dataclasses import replace

import numpy as np

from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.rows import Array, Rows
from ridgeless.model.intervals import MOST_ROWS, ErrorScale
from ridgeless.model.model import Model, Validation
from ridgeless.model.training_rows import at_most


def validated(model: Model, rows: Rows, holdout: Holdout, scores: Array) -> Model:
    """Take each example's scores from a fit without it, and NaN where there was no such fit."""
    examples = rows.examples
    known = np.flatnonzero(~np.isnan(scores[:, 0]))
    targets = examples.targets[known]
    weights = examples.weights[known]

    target = model.target
    if not target.calibrated:
        target = target.calibrated_on(scores[known], targets, weights, len(np.unique(rows.group[known])))
    score = None
    if len(known):
        units = rows.group if holdout.groups is None else holdout.groups
        score = target.score(target.truth(targets), target.outputs(scores[known]), weights, units[known])

    by_position = np.full((len(examples.kept), scores.shape[1]), np.nan)
    by_position[examples.kept] = scores
    validation = Validation(holdout.by, by_position, score)
    if not target.classifies:
        validation = replace(validation, errors=np.abs(targets - scores[known]), weights=weights)
        if len(known):
            validation = replace(validation, error_scale=_error_scale(model, rows, holdout, scores, known))

    data = model.data
    if data is not None:
        everyone = np.arange(len(scores))
        data = replace(data, tested=np.isin(everyone, known), groups=holdout.groups)
        if holdout.folds:  # No metric sees the last fold's test rows, and in time order it has the most training rows.
            train, test = holdout.folds[-1]
            data = replace(data, trained=np.isin(everyone, train), tested=np.isin(everyone, test))
    return replace(model, target=target, data=data, validation=validation)


def _error_scale(model: Model, rows: Rows, holdout: Holdout, scores: Array, known: Array) -> ErrorScale:
    examples = rows.examples
    if not model.function.has_distances:
        return ErrorScale.constant(np.abs(examples.targets - scores)[known], examples.weights[known])
    geometry = model.geometry()
    sample = at_most(known, MOST_ROWS)
    x = rows.x[rows.group[sample]]
    # Centres belong to no fold.
    folds = [] if model.data is None else holdout.folds
    distances = geometry.isolation_in_folds(x, sample, folds, rows.group)
    return ErrorScale.fit(
        x, scores[sample], examples.targets[sample], examples.weights[sample], distances, geometry.radius
    )
