"""From left-out scores to a model's score, its probabilities and its intervals, alike for every family."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.rows import Array, Rows
from ridgeless.model.intervals import MOST_ROWS, ErrorScale
from ridgeless.model.model import Model, Validation
from ridgeless.model.score import Score
from ridgeless.model.training_rows import at_most
from ridgeless.model.whereabouts import Clock

Finish = Callable[[Model, Rows, Holdout, Array], Model]  # This is `validated` or `scored`.


def validated(model: Model, rows: Rows, holdout: Holdout, scores: Array) -> Model:
    """Take each example's scores from a fit without it, and NaN where there was no such fit."""
    examples = rows.examples
    model = replace(model, target=model.target.bounded_as(examples.targets, examples.weights))
    model = scored(model, rows, holdout, scores)
    return model if model.target.classifies else _with_intervals(model, rows, holdout)


def scored(model: Model, rows: Rows, holdout: Holdout, scores: Array) -> Model:
    """Do the part of `validated` that a fit within a fit needs."""
    examples = rows.examples
    units = holdout.units_of(rows)
    known = np.flatnonzero(~np.isnan(scores[:, 0]))
    target = model.target
    if not target.calibrated:
        n_observations = holdout.n_observations(rows, known)
        target = target.calibrated_on(scores[known], examples.targets[known], examples.weights[known], n_observations)
    if not target.classifies:
        scores = target.outputs(scores)

    def score_of(places: Array) -> Score:
        truth = target.truth(examples.targets[places])
        return target.score(truth, target.outputs(scores[places]), examples.weights[places], units[places])

    by_position = np.full((len(examples.kept), scores.shape[1]), np.nan)
    by_position[examples.kept] = scores
    validation = Validation(holdout.by, by_position, score_of(known) if len(known) else None, notes=holdout.notes(rows))
    if holdout.timeline is not None and len(known):
        nearer = holdout.timeline.nearer(holdout.folds, known)
        validation = replace(validation, ahead={words: score_of(known[mask]).error for words, mask in nearer.items()})

    data = model.data
    if data is not None:
        everyone = np.arange(len(scores))
        data = replace(data, tested=np.isin(everyone, known), groups=holdout.units)
        if holdout.folds:  # No metric sees the last fold's test rows, and in time order it has the most training rows.
            train, test = holdout.folds[-1]
            data = replace(data, trained=np.isin(everyone, train), tested=np.isin(everyone, test))
    return replace(model, target=target, data=data, validation=validation)


def _with_intervals(model: Model, rows: Rows, holdout: Holdout) -> Model:
    examples = rows.examples
    assert model.validation is not None
    scores = model.validation.scores[examples.kept]
    known = np.flatnonzero(~np.isnan(scores[:, 0]))
    errors = (examples.targets - scores)[known]
    validation = replace(model.validation, errors=errors, weights=examples.weights[known])
    if not len(known):
        return replace(model, validation=validation)
    if not model.function.has_distances:
        scale = ErrorScale.constant(errors, examples.weights[known])
        return replace(model, validation=replace(validation, error_scale=scale))

    units = holdout.units_of(rows)
    observation_weights = np.bincount(holdout.observation_of(rows), examples.weights)
    noise = float(np.median(model.function.equations.ridges) / np.median(observation_weights))
    validation = replace(validation, noise=noise, clock=_clock(rows, holdout))
    surveyor = replace(model, validation=validation).surveyor()
    sample = at_most(known, MOST_ROWS)
    if model.data is not None:
        where = surveyor.of_left_out(model.data, sample, holdout.folds)
    else:  # Centres belong to no fold.
        if surveyor.clock is not None:
            past, _ = holdout.folds[-1]
            end = rows.x[rows.group[past], surveyor.clock.place].max()
            surveyor = replace(surveyor, clock=replace(surveyor.clock, end=end))
        where = surveyor.of_new(rows.x[rows.group[sample]])
    radius = surveyor.geometry.radius
    targets = examples.targets[sample]
    scale = ErrorScale.fit(where, scores[sample], targets, examples.weights[sample], units[sample], radius)
    return replace(model, validation=replace(validation, error_scale=scale))


def _clock(rows: Rows, holdout: Holdout) -> Clock | None:
    place = None if holdout.timeline is None else holdout.timeline.clock(rows)
    return None if place is None else Clock(place, float(rows.x[:, place].max()))
