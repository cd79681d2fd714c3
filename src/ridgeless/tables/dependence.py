"""Let the target settle what a column's cells leave open: whether a counter matters, and whether letter case does."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array, key
from ridgeless.tables.encoders import levels_of
from ridgeless.tables.schema import Table, TypedColumn

_TIME = re.compile(
    r"t|(?:.*[\W_])?(?:(?:milli)?second|minute|hour|day|week|month|quarter|year|age|time|date|period|epoch|cycle|tick"
    r"|(?:time)?step|frame|trial)s?(?:[\W_]?(?:number|num|no|index|idx|since.*|elapsed))?"
)
_ROW_NUMBER = re.compile(
    r"(?:unnamed: [\d.]+|(?:s|sl|sr|serial|row|line|record|obs|observation|case|entry|item)?[\W_]*"
    r"(?:n|no|nr|num|number|names?)?\W*|level_0|column 1)"
)
_SIGNIFICANCE = 1e-3
_FEWEST_ROWS_OF_A_SPELLING = 5
_MOST_SHARE_OF_RESTARTS = 0.1


def counter_matters(name: str, table: Table, targets: Array | None, classes: bool) -> bool:
    """Say whether a column that counts 0, 1, 2, … measures something, and does not just number sorted rows."""
    if _TIME.fullmatch(key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))):
        return True
    if targets is None or _ROW_NUMBER.fullmatch(key(name)):
        return False
    order = np.argsort(table[name].values)
    targets = targets[order]
    if classes:
        sorts_target = _is_in_runs(np.unique(targets, axis=0, return_inverse=True)[1].ravel())
    else:
        sorts_target = any(map(_is_sorted, targets.T))
    if sorts_target or any(_sorts(column, order) for other, column in table.items() if other != name):
        return False
    n = len(order)
    ranks = _ranks(targets)
    return any(_tells_apart(np.arange(n) * count // n, np.zeros(n, int), ranks) for count in (2, 4, 16, n // 5))


def with_letter_case(column: TypedColumn, targets: Array) -> TypedColumn:
    """Keep spellings such as AA, Aa and aa apart if their targets differ, or if nothing else varies."""
    if column.type.kind != "category" or column.type.cased:
        return column
    present = ~column.missing
    folded, levels = pd.factorize(levels_of(column.values[present]))
    spelled, spellings = pd.factorize(levels_of(column.values[present], cased=True))
    if len(spellings) == len(levels):
        return column
    recurs = np.bincount(spelled) >= _FEWEST_ROWS_OF_A_SPELLING
    is_all_that_varies = len(levels) == 1 and recurs.sum() > 1
    if is_all_that_varies or _tells_apart(spelled, folded, _ranks(targets[present])):
        return replace(column, type=replace(column.type, cased=True))
    return column


def _ranks(numbers: Array) -> Array:
    from scipy.stats import rankdata

    return rankdata(numbers, axis=0)


def _tells_apart(fine: Array, coarse: Array, targets: Array) -> bool:
    """Test by Fisher's F whether the means of some target differ among the fine groups within the coarse ones."""
    from scipy import stats

    n_fine = len(np.unique(fine))
    added = n_fine - len(np.unique(coarse))
    left = len(fine) - n_fine
    if added < 1 or left < 1:
        return False
    unexplained = _squares_within(fine, targets)
    explained = _squares_within(coarse, targets) - unexplained
    critical = stats.f.isf(_SIGNIFICANCE / targets.shape[1], added, left)
    return bool((explained / added > critical * unexplained / left + 1e-9).any())


def _squares_within(groups: Array, targets: Array) -> Array:
    means = pd.DataFrame(targets).groupby(groups).transform("mean").to_numpy()
    return np.square(targets - means).sum(axis=0)


def _is_sorted(numbers: Array) -> bool:
    """They rise or fall throughout, but for a few long jumps back, as where each group's rows were sorted."""
    steps = np.diff(_ranks(numbers))
    jumps_back = min(-steps[steps < 0], steps[steps > 0], key=len)
    if not len(jumps_back):
        return True
    return len(jumps_back) <= _MOST_SHARE_OF_RESTARTS * len(steps) and np.median(jumps_back) > len(steps) / 10


def _is_in_runs(codes: Array) -> bool:
    """Equal codes lie together, far more than they would by chance."""
    shares = np.bincount(codes) / len(codes)
    changes_by_chance = (1 - shares @ shares) * (len(codes) - 1)
    changes = np.count_nonzero(np.diff(codes))
    return bool(changes < len(shares) or changes <= _MOST_SHARE_OF_RESTARTS * changes_by_chance)


def _sorts(column: TypedColumn, order: Array) -> bool:
    """Say whether this order of the rows is the column's own. A rare flag at one end is no sign of that."""
    values = column.values[order][~column.missing[order]]
    codes, distinct = pd.factorize(values, sort=True)
    if len(distinct) < 2 or np.bincount(codes).max() > 0.9 * len(codes):
        return False
    steps = np.diff(codes)
    if column.type.kind == "category":
        return bool(np.count_nonzero(steps) < len(distinct) < len(codes) / 2)
    return bool((steps >= 0).all() or (steps <= 0).all())
