"""Whether a forecast should carry on the trend of its past. The held-out future decides."""

import warnings
from dataclasses import replace

import numpy as np

from ridgeless.engine.solvers.terms import Sloped
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.settings import Search
from ridgeless.fitting.training import Training
from ridgeless.fitting.tuning import tuned_scores
from ridgeless.model.training_rows import at_most

_PAST_ROWS = 1000
_FUTURE_ROWS = 500
_FEWEST_PAST_TIMES = 8
_SEARCH = Search(learn_features="diagonal", rows=500)
# A trend that goes on for ever is a bold claim, so it must gain this share of the squared error.
_LEAST_GAIN = 0.02


def with_trend_if_better(training: Training, holdout: Holdout) -> Training:
    """Forecast a sample with a slope in time and without, and give the fit that slope if it wins."""
    rows = training.rows
    if holdout.timeline is None or rows.examples.target.classifies:
        return training
    clock = holdout.timeline.clock(rows)
    past, future = holdout.joined(len(rows.group))
    past = at_most(past, _PAST_ROWS)
    if clock is None or len(np.unique(holdout.timeline.times[past])) < _FEWEST_PAST_TIMES:
        return training
    examples = rows.among(np.concatenate([past, at_most(future, _FUTURE_ROWS)]))
    fitted, tested = np.split(np.arange(len(examples.weights)), [len(past)])
    split = Holdout("splitter", [(fitted, tested)])

    def error(linear: Sloped) -> float:
        sample = Training.of(examples, replace(training.settings.plain(), linear=linear))
        with warnings.catch_warnings(action="ignore"):  # They would be about a fit that the user never sees.
            scores = tuned_scores(sample, _SEARCH, split)
        spreads = examples.targets.std(axis=0).clip(min=np.finfo(np.float64).tiny)
        squares = np.square((scores - examples.targets)[tested] / spreads).mean(axis=1)
        return float(examples.weights[tested] @ squares)

    linear = (clock,)
    if not error(linear) < (1 - _LEAST_GAIN) * error(False):
        return training
    return replace(training.with_settings(linear=linear), problem=replace(training.problem, linear=linear))
