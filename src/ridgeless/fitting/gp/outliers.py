"""Targets that are far from all others, such as typing errors. The likeliest kernel would put a spike at each."""

from dataclasses import replace

import numpy as np

from ridgeless.engine.mapped import take
from ridgeless.fitting.gp.loss import Covariance, RegressionLoss
from ridgeless.fitting.rows import Array, Rows
from ridgeless.fitting.training import Training

# Far targets are a small share of enough rows, and are this many times as far from the median as any other.
_GAP = 3
_MOST_SHARE = 0.05
_FEWEST_ROWS = 50
_LEAST_DEVIATIONS = 8
# Where the other targets are as good as exact, a lone peak is more likely to be real.
_LEAST_NOISE_SHARE = 1e-3


def far_rows(rows: Rows) -> Array:
    """Return the places of the far rows. One that was observed twice is no slip, and nor is one of little weight."""
    n = len(rows.weights)
    if n < _FEWEST_ROWS:
        return np.empty(0, dtype=int)
    distances = np.abs(rows.targets - np.median(rows.targets, axis=0))
    distances *= np.sqrt((rows.weights / np.median(rows.weights)).clip(max=1))[:, None]
    largest = -np.sort(-distances, axis=0)[: int(_MOST_SHARE * n) + 1]
    before_gap = largest[:-1] > _GAP * largest[1:]
    limits = np.where(before_gap, largest[:-1], np.inf).min(0)
    return np.flatnonzero((distances >= limits).any(1) & (np.bincount(rows.group) == 1))


def are_unforeseen(far: Array, loss: RegressionLoss, covariance: Covariance) -> bool:
    """Say whether the other rows, far ones too, fail to predict half of the far rows' distance from the median."""
    index = np.union1d(loss.rows.trial(), far[:_FEWEST_ROWS])
    own = np.flatnonzero(np.isin(index, far)).tolist()
    targets, _, _ = loss.at(index)
    distances = (targets - targets.median(0).values)[own].abs()
    furthest = (distances / loss.variances.sqrt()).argmax(1, keepdim=True)
    errors, _ = loss.left_out(covariance, index)
    return bool((errors[own].abs() / distances).gather(1, furthest).median() > 0.5)


def are_beyond(far: Array, loss: RegressionLoss, loss_of_rest: RegressionLoss, of_rest: Covariance) -> bool:
    """Say whether the process that the other rows follow rules the far ones out, as it does not at a far x."""
    if loss_of_rest.columns != loss.columns or (loss_of_rest.noise_shares(of_rest) < _LEAST_NOISE_SHARE).any():
        return False
    index = np.union1d(loss.rows.trial(), far[:_FEWEST_ROWS])
    errors, deviations = loss.left_out(of_rest, index)
    own = np.flatnonzero(np.isin(index, far)).tolist()
    return bool((errors / deviations)[own].abs().amax(1).median() > _LEAST_DEVIATIONS)


def without(training: Training, far: Array) -> Training:
    """Return the training that a weight of 0 for the far rows would give."""
    rows = training.rows
    examples = rows.examples
    stays = ~np.isin(rows.group, far)
    kept = examples.kept.copy()
    kept[examples.kept] = stays
    x = take(rows.x, rows.group[stays])
    rest = replace(examples, x=x, targets=examples.targets[stays], weights=examples.weights[stays], kept=kept)
    return Training.of(rest, training.settings)
