"""How unlikely it is that two rows agree by chance, as in record linkage (Fellegi and Sunter, 1969).

The evidence of an agreement is −log of its chance, and that of several cells is their sum.
"""

import math

import numpy as np
from scipy import sparse

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.fitting.rows import Array

# Wider rows are not compared cell by cell.
MOST_COLUMNS = 100
# A set of copies or relatives has at most this many rows. A larger one is the data's own shape.
LARGEST_SET = 32
_FEWEST_VALUES_OF_A_MEASUREMENT = 20
# Columns depend on each other, which their sum ignores, so proof takes this much more than chance.
_MARGIN = 10


def proof(n_rows: int) -> float:
    """Return the evidence that no pair of this many independent rows would reach."""
    return 2 * math.log(n_rows) + _MARGIN


def of_column(values: Array) -> Array:
    """Return each cell's evidence. Its chance is its share of the column, or less if it has many digits."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    evidence = np.log(len(values) / counts)
    if len(distinct) >= _FEWEST_VALUES_OF_A_MEASUREMENT:
        # Values on a grid have equal gaps. The narrowest gaps of others show how much finer they are measured.
        narrow, usual = np.log(np.quantile(np.diff(distinct.astype(np.float64)), (0.02, 0.5), method="lower"))
        evidence += 2 * (usual - narrow) * (counts <= LARGEST_SET)
    return evidence[codes]


def of_rows(x: Array, places: Array) -> Array:
    """Return the evidence of an agreement in every cell, for the distinct rows at these places."""
    n, d = x.shape
    if d <= MOST_COLUMNS:
        columns = sparse.csc_array(x).toarray().T if sparse.issparse(x) else x.T
        return np.sum([of_column(column)[places] for column in columns], axis=0)
    # In wide rows, each cell that departs from its column's usual value counts as one of its kind.
    usual = 0 if sparse.issparse(x) else np.median(evenly_spaced(x, 256), axis=0)
    return (x[places] != usual).sum(axis=1) * math.log(n)
