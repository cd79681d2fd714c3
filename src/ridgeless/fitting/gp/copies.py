"""How much evidence repeated rows give a likelihood. Replicates each tell something new, and copies do not."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.rows import Rows
from ridgeless.fitting.training import Training
from ridgeless.kernels.distance import squared_distances

# A near copy is at most this share as far as the row's eighth neighbour.
_NEIGHBOUR = 8
_NEAR = 0.01
_LEAST_SHARE_OF_NEAR_COPIES = 0.1


def n_records(rows: Rows, holdout: Holdout) -> int:
    """Count the separate observations: a set of copies or of relatives makes one."""
    return len(np.unique(holdout.units_of(rows)))


def without_relatives(training: Training, holdout: Holdout) -> Training:
    """Keep the first example of each unit, with the weight of all."""
    rows = training.rows
    units = holdout.units_of(rows)
    _, first = np.unique(units, return_index=True)
    examples = replace(rows.among(first), weights=np.bincount(units, rows.examples.weights))
    return Training.of(examples, training.settings)


def with_each_record_once(training: Training, holdout: Holdout) -> Training:
    rows = training.rows
    return with_weights_times(training, n_records(rows, holdout) / len(rows.group))


def class_observations(rows: Rows, holdout: Holdout | None) -> float:
    """Without a `holdout` every example counts. Whole weights are then counts, and others only shares."""
    if holdout is not None:
        return max(holdout.n_observations(rows, np.arange(len(rows.group))), len(rows.weights))
    are_whole = np.allclose(rows.weights, rows.weights.round(), rtol=1e-9, atol=0)
    return float(rows.weights.sum()) if are_whole else len(rows.group)


def with_weights_times(training: Training, factor: float) -> Training:
    rows = training.rows
    examples = replace(rows.examples, weights=rows.examples.weights * factor)
    return replace(
        training,
        rows=replace(rows, weights=rows.weights * factor, examples=examples),
        problem=replace(training.problem, ridges=training.problem.ridges / factor),
    )


def neighbourhood(z: Tensor) -> tuple[float, bool]:
    """Return the usual distance to a row's near neighbours, and whether many rows have a near copy."""
    distances = squared_distances(z, z).sqrt_().sort(1).values
    far = distances[:, min(_NEIGHBOUR, len(z) - 1)]
    has_near_copy = distances[:, min(1, len(z) - 1)] < _NEAR * far
    return float(far.median()), bool(has_near_copy.double().mean() > _LEAST_SHARE_OF_NEAR_COPIES)
