"""A column that all but gives the target. It is often worked out from the target, and unknown until that is."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ridgeless.fitting.rows import Array
from ridgeless.model.training_rows import at_most
from ridgeless.tables.schema import Table

_FEWEST_ROWS = 50
_SAMPLE_ROWS = 5000
# The column leaves less than this share of the variance of the target's ranks, or of the classes.
_MOST_LEFT = 0.002


def find_giveaways(table: Table, cells: pd.DataFrame, y: Array, classifies: bool) -> tuple[str, ...]:
    """Take the columns `as_numbers`. In the order of such a column, each row has nearly the target of the next."""
    if len(y) < _FEWEST_ROWS or cells.shape[1] < 2 or y.size > len(y):
        return ()
    sample = at_most(np.arange(len(y)), _SAMPLE_ROWS)
    y = y.ravel()[sample]
    levels = pd.factorize(y)[0] if classifies else rankdata(y)

    def roughness(order: Array) -> float:
        steps = np.diff(levels[order])
        return float(np.mean(steps != 0 if classifies else steps**2))

    # The rows are shuffled first, since a file that is sorted by its target would keep that order among equal cells.
    shuffled = np.random.default_rng(0).permutation(len(y))
    by_chance = roughness(shuffled)
    unavoidable = roughness(levels.argsort(kind="stable"))
    if by_chance < 4 * unavoidable or not by_chance:
        return ()
    found = []
    for name, column in zip(cells.columns, cells.to_numpy().T, strict=True):
        order = shuffled[column[sample[shuffled]].argsort(kind="stable")]
        is_time = table[str(name)].type.kind == "date"
        if not is_time and roughness(order) - unavoidable < _MOST_LEFT * by_chance:
            found.append(str(name))
    return tuple(found)
