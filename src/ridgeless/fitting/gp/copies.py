"""Whether the copies of a row are replicates, which each tell something new, or the same record again."""

from dataclasses import replace

import numpy as np

from ridgeless.fitting.rows import Rows


def replicates(rows: Rows) -> float:
    """Return the degrees of freedom in the copies' scatter about their means.

    Copies that differ in their targets are replicates. Those that agree are no sign of a small noise, beyond the
    number that would agree by chance.
    """
    if not rows.merged:
        return 0
    _, values = np.unique(rows.examples.targets, axis=0, return_inverse=True)
    pairs = np.unique(np.c_[rows.group, values], axis=0)
    differs = np.bincount(pairs[:, 0]) > 1
    in_differing_rows = (np.bincount(rows.group) - 1)[differs].sum()
    chance = np.sum((np.bincount(pairs[:, 1]) / len(pairs)) ** 2)
    return float(min(rows.merged, in_differing_rows / (1 - chance))) if differs.any() else 0


def as_counts(rows: Rows) -> Rows:
    """Return the rows with weights that count observations. Weights that are not whole numbers are only shares."""
    if np.allclose(rows.weights, rows.weights.round(), rtol=1e-9, atol=0):
        return rows
    unit = rows.examples.weights.mean()
    examples = replace(rows.examples, weights=rows.examples.weights / unit)
    return replace(rows, weights=rows.weights / unit, examples=examples)
