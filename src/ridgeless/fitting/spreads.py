"""The columns' centres and spreads, as a few wild cells, such as a 99999 that means "missing", do not sway them."""

import numpy as np

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.fitting.rows import Array

# A cell is wild if it is this many median deviations from its column's median.
_WILD = 30
_MEASURED_ROWS = 4096
# Beyond this many deviations, `reined_in` makes a cell's distance from the median grow as its logarithm.
_FAR = 1e6


def middles_and_deviations(x: Array) -> tuple[Array, Array]:
    """Return the median of each column's distinct values, and their median distance from it.

    Counting each value once suits a column that is mostly zeros, and one in which a wild value is common. A column
    that seems constant has an infinite deviation, so that nothing in it is wild.
    """
    values = np.sort(evenly_spaced(x, _MEASURED_ROWS), axis=0).astype(np.float64)
    repeated = np.zeros(values.shape, dtype=bool)
    repeated[1:] = values[1:] == values[:-1]
    counts = (~repeated).sum(0)
    columns = np.arange(x.shape[1])
    values[repeated] = np.inf  # Sorting moves them out of the way.
    middles = np.sort(values, axis=0)[(counts - 1) // 2, columns]
    with np.errstate(over="ignore"):
        deviations = np.sort(np.abs(values - middles), axis=0)[counts // 2, columns]
    return middles, np.where(deviations > 0, deviations, np.inf)


def tamed(x: Array) -> Array:
    """Return the rows in float64, with the column's median in place of each wild cell."""
    middles, deviations = middles_and_deviations(x)
    with np.errstate(over="ignore"):
        return np.where(np.abs(x - middles) / _WILD > deviations, middles, x)


def reined_in(x: Array, middles: Array, deviations: Array) -> Array:
    """Return x − middles. A far cell stays far, but no longer costs a sum or a gradient its digits."""
    z = x - middles
    rows, columns = np.nonzero(np.abs(z) / _FAR > deviations)
    far = z[rows, columns]
    limits = _FAR * deviations[columns]
    z[rows, columns] = np.sign(far) * limits * (1 + np.log(np.abs(far)) - np.log(limits))
    return z


def spreads(x: Array) -> Array:
    """Return the standard deviation of each tamed column. It is exactly 0 for a constant, and safe from overflow."""
    x = tamed(x)
    x -= x[0]
    peaks = np.abs(x).max(0)
    return peaks * (x / np.where(peaks > 0, peaks, 1)).std(0)
