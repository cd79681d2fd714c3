"""How much evidence repeated rows give a likelihood. Replicates each tell something new, and copies do not."""

from dataclasses import replace

import numpy as np

from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.rows import Rows
from ridgeless.fitting.training import Training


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
