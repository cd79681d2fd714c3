"""Where to cut the probabilities of two classes, judged on rows that were left out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logit

from ridgeless.errors import warn
from ridgeless.fitting.holdout import random_folds
from ridgeless.fitting.rows import Examples
from ridgeless.inspection.refits import features_of, left_out_outputs, refit
from ridgeless.model.expansion import Array
from ridgeless.model.model import Decision, Model
from ridgeless.model.target import Classes

# If the fit held out fewer rows of the rarer class, the other rows are left out in their turn.
_ENOUGH_RARE_ROWS = 200
_GROUP_FOLDS = 4
_LEAST_PROBABILITY = 1e-9


@dataclass(frozen=True, eq=False)
class Cuts:
    """What each threshold does to the rarer class. A row of that class is a hit if it is flagged."""

    hits: Array
    flagged: Array
    n_rare: float
    n_rows: float

    @classmethod
    def of(cls, thresholds: Array, chances: Array, truth: Array, weights: Array, rarer: int) -> Self:
        """The `chances` and the `truth` are the second class's, which is chosen from a threshold on."""
        order = chances.argsort(kind="stable")
        rare = weights * (truth if rarer else 1 - truth)
        totals = np.pad(np.cumsum([rare[order], weights[order]], axis=1), ((0, 0), (1, 0)))
        below = totals[:, chances[order].searchsorted(thresholds)]
        hits, flagged = totals[:, -1:] - below if rarer else below
        return cls(hits, flagged, rare.sum(), weights.sum())

    @property
    def precision(self) -> Array:
        return self.hits / np.where(self.flagged > 0, self.flagged, np.nan)

    @property
    def recall(self) -> Array:
        return self.hits / (self.n_rare or np.nan)

    @property
    def f1(self) -> Array:
        return 2 * self.hits / (self.flagged + self.n_rare)

    @property
    def balanced_accuracy(self) -> Array:
        false_alarms = (self.flagged - self.hits) / (self.n_rows - self.n_rare)
        return (self.recall + 1 - false_alarms) / 2


def rarer_class(truth: Array, weights: Array) -> int:
    return int(np.average(truth[:, 1], weights=weights) <= 0.5)


def with_threshold(model: Model, examples: Examples, wanted: float | str | None, weights: Array) -> Model:
    """Return the model that decides as `wanted`. The `weights` are the caller's, without those of the classes."""
    if wanted is None:
        return model
    assert isinstance(model.target, Classes)
    assert model.validation is not None
    weights = weights[examples.kept]
    truth = model.target.truth(examples.targets)
    rarer = rarer_class(truth, weights)
    scores = model.validation.scores[examples.kept]
    tested = ~np.isnan(scores[:, 0])
    outputs = np.full(truth.shape, np.nan)
    outputs[tested] = model.target.outputs(scores[tested])
    if isinstance(wanted, str) and truth[tested, rarer].sum() < _ENOUGH_RARE_ROWS:
        outputs = _in_every_fold(model, outputs)

    known = ~np.isnan(outputs[:, 0])
    rows = outputs[known, 1], truth[known, 1], weights[known]
    threshold = _best(wanted, *rows, rarer) if isinstance(wanted, str) else float(wanted)
    cuts = Cuts.of(np.array([threshold]), *rows, rarer)
    decision = Decision(rarer, int(truth[known, rarer].sum()), float(cuts.precision[0]), float(cuts.recall[0]))

    target = replace(model.target, threshold=threshold)
    units = np.arange(len(truth)) if model.data is None else model.data.units
    score = target.score(truth[tested], outputs[tested], examples.weights[tested], units[tested])
    return replace(model, target=target, validation=replace(model.validation, score=score, decision=decision))


def _in_every_fold(model: Model, outputs: Array) -> Array:
    """Fill in the rows that the fit did not hold out, unless it has centres, or they are earlier than those."""
    data = model.data
    unknown = np.isnan(outputs[:, 0])
    assert model.validation is not None
    if data is None or not unknown.any() or model.validation.by not in ("row", "group", "splitter"):
        return outputs
    if data.fold is None:
        return np.where(unknown[:, None], left_out_outputs(model), outputs)
    outputs = outputs.copy()
    for train, test in random_folds(replace(data, trained=None), unknown, _GROUP_FOLDS):
        outputs[test] = refit(model, data, train)(features_of(model, data, test))
    return outputs


def _best(rule: str, chances: Array, truth: Array, weights: Array, rarer: int) -> float:
    """A few rows' labels would steer the best cut, so each label gives way to a logistic curve through all."""
    from sklearn.linear_model import LogisticRegression

    levels = np.unique(chances)
    if len(levels) < 2 or not np.ptp(truth):
        warn("The rows that were left out are too few or too alike to choose a threshold, so it is 0.5.")
        return 0.5
    thresholds = (levels[:-1] + levels[1:]) / 2
    logits = logit(chances.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))[:, None]
    curve = LogisticRegression(C=100).fit(logits, truth, sample_weight=weights / weights.mean())
    cuts = Cuts.of(thresholds, chances, curve.predict_proba(logits)[:, 1], weights, rarer)
    return float(thresholds[np.argmax(cuts.f1 if rule == "f1" else cuts.balanced_accuracy)])
