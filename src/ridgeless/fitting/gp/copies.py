"""Whether the copies of a row are replicates, which each tell something new, or the same record again."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from ridgeless.fitting.rows import Array, Rows
from ridgeless.fitting.training import Training
from ridgeless.kernels.distance import squared_distances

# Rows that repeat this often are a design, unless a column has so many values that no repeat could be chance.
_USUAL_REPLICATES = 5
_MOST_LEVELS = 30
# A near copy is at most this share as far as the row's eighth neighbour.
_NEIGHBOUR = 8
_NEAR = 0.01
_LEAST_SHARE_OF_NEAR_COPIES = 0.1


def observations(rows: Rows, counts: Array, sample: Tensor) -> float:
    """Return the number of separate observations, if each distinct row stands for `counts` copies.

    Copies that differ in their targets are replicates. Those that agree are one record, beyond the number that
    would agree by chance. The `sample` has some of the distinct rows.
    """
    n = len(counts)
    total = float(counts.sum())
    if total == n:
        return total
    is_measured = max(len(column.unique()) for column in sample.T) > max(_MOST_LEVELS, len(sample) / 2)
    if total >= _USUAL_REPLICATES * n and not is_measured:
        return total
    _, values = np.unique(rows.examples.targets, axis=0, return_inverse=True)
    pairs = np.unique(np.c_[rows.group, values], axis=0)
    differs = np.bincount(pairs[:, 0]) > 1
    if not differs.any():
        return n
    chance = np.sum((np.bincount(pairs[:, 1]) / len(pairs)) ** 2)
    return min(total, n + float((counts[differs] - 1).sum() / (1 - chance)))


def class_observations(rows: Rows, sample: Tensor, counts_records_once: bool) -> float:
    """Weights that are whole numbers count as copies. Others are only shares of the examples."""
    are_whole = np.allclose(rows.weights, rows.weights.round(), rtol=1e-9, atol=0)
    counts = rows.weights.round() if are_whole else np.bincount(rows.group)
    return observations(rows, counts, sample) if counts_records_once else float(counts.sum())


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
