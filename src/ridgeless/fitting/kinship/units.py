"""Share the examples out among units, each of which is left out whole.

- *Replicates* are separate observations at one x, such as the patients in one arm of a trial. Each is a unit.
- *Copies* are one record, written again. They share a unit.
- *Relatives* almost repeat each other, such as the listings of one house. They share a unit.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.engine.backends.points import Points
from ridgeless.fitting.kinship import evidence, relatives
from ridgeless.fitting.rows import Array, Rows, first_copies, pool
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.transform import standardised

# A few rows in a hundred pair up by chance. They flatter a score little.
CHANCE_SHARE = 0.08
# Within a set, the targets have at most this share of their variance. Otherwise what sets its rows apart matters.
_TIGHT_VARIANCE = 0.1
# If nearly all rows come in sets, then sets are what was sampled, and their targets may differ more.
_LOOSE_VARIANCE = 0.4
_NEARLY_ALL = 0.9
_SHARED_BY_MOST = 0.9
_MOST_NAMED_COLUMNS = 8
_FEWEST_SURE_REPLICATES = 5
# Rows that repeat, targets and all, are copies once their evidence is this far above that of a single factor.
_COPY_MARGIN = 2
_MOST_ROWS_AT_A_COPY = 20
# More rows than these are searched for copies alone.
_RELATIVES_UP_TO = 200_000


@dataclass(frozen=True, eq=False)
class Kinship:
    units: Array  # Each example has its unit's number, from 0.
    relatives: str = ""  # If there are any, this says how many, and what they share.
    is_tight: bool = True  # The targets in a unit are so alike that one of its rows can stand for all.


def find_kinship(rows: Rows, points: Points, kernel: ScaledKernel, names: Any = None) -> Kinship:
    """The `points` are the distinct rows, and `names` those of their columns."""
    n = len(rows.weights)
    sets, description, is_tight = _relatives(rows, points, kernel, names)
    has_relatives = np.bincount(sets)[sets] > 1
    replicated = (_are_replicates(rows) & ~has_relatives)[rows.group]
    units = sets[rows.group]
    if replicated.any():
        units = np.where(replicated, n + _records(rows), units)
    return Kinship(_numbered(units), description, is_tight)


def _relatives(rows: Rows, points: Points, kernel: ScaledKernel, names: Any) -> tuple[Array, str, bool]:
    """Return each distinct row's set, the words for any relatives, and whether their sets are tight."""
    n, d = rows.x.shape
    if not 2 < n <= _RELATIVES_UP_TO:
        return np.arange(n), "", True
    if d <= evidence.MOST_COLUMNS and not sparse.issparse(rows.x):
        sets = _numbered(relatives.by_agreement(np.column_stack([rows.x, rows.targets[:, :1]])))
        variance = _variance_within(sets, rows)
        in_sets = np.bincount(sets)[sets] > 1
        if variance <= (_LOOSE_VARIANCE if in_sets.mean() >= _NEARLY_ALL else _TIGHT_VARIANCE):
            description = f"{n - sets.max() - 1:,} row(s) are near copies of others{_shared(rows.x, sets, names)}"
            return sets, description, variance <= _TIGHT_VARIANCE
    sets = _numbered(relatives.by_distance(points, kernel))
    if _variance_within(sets, rows) <= _TIGHT_VARIANCE:
        return sets, f"{n - sets.max() - 1:,} row(s) are near copies of others", True
    return np.arange(n), "", True


def _variance_within(sets: Array, rows: Rows) -> float:
    """Return the targets' share of it, or infinity if the sets are too few to matter, or are just the classes."""
    n = len(sets)
    sizes = np.bincount(sets)
    n_further_rows = n - len(sizes)
    n_classes = rows.targets.shape[1] if rows.examples.target.classifies else 0
    if n_further_rows < 2 + CHANCE_SHARE * n or len(sizes) < 2 * max(sizes.max(), n_classes):
        return math.inf
    targets = standardised(rows.targets, rows.weights)
    _, means, _ = pool(sets, targets, np.ones(n))
    return float(np.square(targets - means[sets]).mean(axis=1).sum() / n_further_rows)


def _shared(x: Array, sets: Array, names: Any) -> str:
    """Name the columns on which relatives agree, the most telling first."""
    first = np.unique(sets, return_index=True)[1][sets]
    further = first != np.arange(len(sets))
    shared = np.flatnonzero((x[further] == x[first[further]]).mean(axis=0) >= _SHARED_BY_MOST)
    ranked = sorted(shared, key=lambda column: -len(np.unique(x[:, column])))
    words = [f"column {column}" if names is None else repr(str(names[column])) for column in ranked]
    if len(words) > _MOST_NAMED_COLUMNS:
        words[_MOST_NAMED_COLUMNS:] = [f"and {len(words) - _MOST_NAMED_COLUMNS} more"]
    return f", with the same {', '.join(words)}" if words else ""


def _are_replicates(rows: Rows) -> Array:
    """Say for each distinct row whether it has several examples, and they are separate observations."""
    n = len(rows.weights)
    sizes = np.bincount(rows.group)
    repeated = np.flatnonzero(sizes > 1)
    found = np.zeros(n, dtype=bool)
    if not len(repeated) or n == 1:
        return found
    examples = rows.examples
    targets = standardised(examples.targets, examples.weights)
    _, means, _ = pool(rows.group, targets, examples.weights)
    scatter = np.bincount(rows.group, np.square(targets - means[rows.group]).mean(axis=1))[repeated]
    variances = scatter / (sizes[repeated] - 1)
    is_large = sizes[repeated] >= _FEWEST_SURE_REPLICATES
    of_x = evidence.of_rows(rows.x, repeated)

    are_copies = (of_x > evidence.proof(n)) & ~(is_large & (variances > _TIGHT_VARIANCE))
    # Classes agree by chance, so agreeing targets count only if nearly all do.
    is_pure = variances == 0
    if is_pure.mean() >= _NEARLY_ALL:
        of_y = evidence.of_column(rows.targets[:, 0])[repeated]
        are_copies |= is_pure & np.where(is_large, of_x + of_y > evidence.proof(n), of_x > math.log(n) + _COPY_MARGIN)
    found[repeated] = ~are_copies
    return found


def _records(rows: Rows) -> Array:
    """Number the examples apart, but for copies among replicates: their target is found at no other row."""
    targets = rows.examples.targets
    twins = first_copies(np.column_stack([rows.group, targets]))
    values = first_copies(targets)
    n_twins = np.bincount(twins)[twins]
    n_at_row = np.bincount(rows.group)[rows.group]
    is_copy = (np.bincount(values)[values] == n_twins) & (n_twins < n_at_row) & (n_at_row <= _MOST_ROWS_AT_A_COPY)
    return np.where(is_copy, twins, np.arange(len(twins)))


def _numbered(sets: Array) -> Array:
    return np.unique(sets, return_inverse=True)[1]
