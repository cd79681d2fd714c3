"""The one scorer: how far a model's outputs are from the truth, beside a baseline that ignores every column."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ridgeless.model.expansion import Array
from ridgeless.model.loss import Loss

_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Score:
    """The `error` is the rmse of numbers or their mean in another loss, and otherwise the share of wrong rows."""

    skill: float  # This is what an estimator's `score` gives: the accuracy, R², or its like in another loss.
    error: float
    baseline_error: float  # The baseline always gives the one answer that is best for these very rows.
    standard_error: float
    n_rows: int
    n_units: int  # The rows fall into this many sets whose errors are about independent.
    # Probabilities of classes have these too. The last two are for the rarer of two classes.
    log_loss: float = np.nan
    baseline_log_loss: float = np.nan  # The baseline gives every row the classes' shares.
    auc: float = np.nan
    average_precision: float = np.nan


def score_numbers(truth: Array, outputs: Array, weights: Array, units: Array) -> Score:
    from sklearn.metrics import r2_score

    shares = weights / weights.sum()
    # In units of each target's peak, the squares cannot overflow.
    peaks = np.maximum(np.abs(truth).max(0), np.abs(outputs).max(0)).clip(min=np.finfo(np.float64).tiny)
    truth = truth / peaks
    outputs = outputs / peaks
    peak = peaks.max()
    factors = (peaks / peak) ** 2 / len(peaks)
    squares = (outputs - truth) ** 2 @ factors
    deviations = (truth - shares @ truth) * (np.ptp(truth, axis=0) > 0)
    rmse = np.sqrt(shares @ squares)
    return Score(
        skill=float(r2_score(truth, outputs, sample_weight=weights)) if len(truth) > 1 else np.nan,
        error=float(peak * rmse),
        baseline_error=float(peak * np.sqrt(shares @ deviations**2 @ factors)),
        standard_error=float(peak * standard_error(squares, units, weights) / (2 * rmse or 1)),
        n_rows=len(truth),
        n_units=len(np.unique(units)),
    )


def score_in_loss(loss: Loss, truth: Array, outputs: Array, weights: Array, units: Array) -> Score:
    """The skill is D², the share of the baseline's loss that the model saves."""
    losses = loss.of_rows(truth, outputs)
    error = float(np.average(losses, weights=weights))
    baseline_error = float(np.average(loss.of_baseline(truth, weights), weights=weights))
    return Score(
        skill=1 - error / baseline_error if baseline_error else float(error == 0),
        error=error,
        baseline_error=baseline_error,
        standard_error=standard_error(losses, units, weights),
        n_rows=len(truth),
        n_units=len(np.unique(units)),
    )


def score_answers(right: Array, baseline_right: Array, weights: Array, units: Array) -> Score:
    """Score answers that are either right or wrong."""
    accuracy = float(np.average(right, weights=weights))
    return Score(
        skill=accuracy,
        error=float(np.average(~right, weights=weights)),
        baseline_error=float(np.average(~baseline_right, weights=weights)),
        standard_error=standard_error(right, units, weights),
        n_rows=len(right),
        n_units=len(np.unique(units)),
    )


def with_probabilities(score: Score, truth: Array, chances: Array, weights: Array) -> Score:
    """Add what the share of right answers cannot show of a rare class."""
    shares = np.average(truth, axis=0, weights=weights)
    score = replace(
        score,
        log_loss=float(np.average(log_losses(truth, chances), weights=weights)),
        baseline_log_loss=float(np.average(log_losses(truth, shares), weights=weights)),
    )
    if len(shares) > 2 or not shares.all():
        return score

    from sklearn.metrics import average_precision_score, roc_auc_score

    rarer = 1 if shares[1] <= shares[0] else 0
    return replace(
        score,
        auc=float(roc_auc_score(truth[:, rarer], chances[:, rarer], sample_weight=weights)),
        average_precision=float(average_precision_score(truth[:, rarer], chances[:, rarer], sample_weight=weights)),
    )


def log_losses(truth: Array, chances: Array) -> Array:
    """Return −log of each row's probability for its own class."""
    return -np.log((truth * chances).sum(axis=-1).clip(min=_LEAST_PROBABILITY))


def standard_error(losses: Array, units: Array, weights: Array) -> float:
    """Return that of the weighted mean loss, where only rows of different `units` are independent."""
    codes, distinct = pd.factorize(units)
    count = len(distinct)
    if count < 2:
        return np.nan
    shares = weights / weights.sum()
    sums = np.bincount(codes, shares * (losses - shares @ losses))
    return float(np.sqrt(sums @ sums * count / (count - 1)))


@dataclass(frozen=True, eq=False)
class Tally:
    """For each class or label, the rows that have it, those that were given it, and those that did both."""

    actual: Array
    predicted: Array
    right: Array

    @classmethod
    def of(cls, confusion: Array) -> "Tally":
        return cls(confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal())

    @property
    def precision(self) -> Array:
        return _ratio(self.right, self.predicted)

    @property
    def recall(self) -> Array:
        return _ratio(self.right, self.actual)

    @property
    def f1(self) -> Array:
        return _ratio(2 * self.right, self.actual + self.predicted)


def confusion_matrix(truth: Array, chosen: Array) -> Array:
    """Count the rows by true and `chosen` class. A last row and column are for classes that the model lacks."""
    size = truth.shape[1] + 1
    actual = np.where(truth.any(axis=1), truth.argmax(axis=1), size - 1)
    cells = actual * size + chosen
    return np.bincount(cells, minlength=size**2).reshape(size, size)


def _ratio(counts: Array, totals: Array) -> Array:
    """A class that never occurs has no score."""
    return counts / np.where(totals > 0, totals, np.nan)
