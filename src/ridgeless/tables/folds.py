"""Folds, by which a row's features come from the targets of other rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array

# Each pair has two masks over all rows: a source, and the rows whose features may use its targets.
Folds = list[tuple[Array, Array]]

INNER_FOLDS = 10


def shuffled_folds(rows: int, count: int) -> Iterator[tuple[Array, Array]]:
    """Yield the folds for rows that are independent."""
    from sklearn.model_selection import KFold

    for _, test in KFold(min(count, rows), shuffle=True, random_state=0).split(np.empty((rows, 0))):
        served = as_mask(test, rows)
        yield ~served, served


def folds_of_units(units: Array) -> Folds | None:
    """Return the folds for rows that are independent but for those that share a unit, or None if no rows do."""
    codes, distinct = pd.factorize(units)
    if not 1 < len(distinct) < len(units):
        return None
    return [(source[codes], served[codes]) for source, served in shuffled_folds(len(distinct), INNER_FOLDS)]


def as_mask(positions: Array, rows: int) -> Array:
    mask = np.zeros(rows, dtype=bool)
    mask[positions] = True
    return mask
