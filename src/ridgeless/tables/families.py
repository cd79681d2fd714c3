"""Numbered columns on one scale, such as pixels or an embedding. One common factor keeps their distances."""

from collections import defaultdict

import numpy as np

from ridgeless.tables.cells import Array
from ridgeless.tables.columns import IN_VECTOR, Column, family_of
from ridgeless.tables.encoders import Number
from ridgeless.tables.schema import Table

_FEWEST_COLUMNS = 16
# Up to this many numbered columns can each learn a weight of their own.
MOST_COLUMNS_APART = 64
# Of that few columns on one scale, the spreads differ by no more than this factor.
_MOST_RATIO_OF_FEW = 2
# Of more, a column whose spread is this much smaller or larger than the typical one has other units.
_MOST_RATIO_OF_MANY = 8


def plan_families(table: Table) -> dict[str, Column]:
    families = defaultdict(list)
    for name, column in table.items():
        if column.type.kind == "number":
            families[family_of(name)].append(name)
    planned: dict[str, Column] = {}
    for names in families.values():
        if len(names) >= _FEWEST_COLUMNS:
            planned |= _plan_family(table, names)
    return planned


def _plan_family(table: Table, names: list[str]) -> dict[str, Column]:
    """Return those of the columns that are on one scale."""
    block = np.column_stack([table[name].values for name in names])
    spreads = np.nanstd(block, axis=0)
    medians = np.nanmedian(block, axis=0)
    members = np.flatnonzero(_on_one_scale(spreads, np.mean(block == medians, axis=0) > 0.5))
    if not len(members):
        return {}
    scale = float(np.sqrt(np.mean(spreads[members] ** 2)))
    decision = f"one of {len(members):,} {IN_VECTOR}"
    columns = {}
    for place in members:
        name = names[place]
        number = Number(median=float(medians[place]), knee=None, mean=0.0, scale=scale)
        columns[name] = Column(name, table[name].type, [number], decision)
    return columns


def _on_one_scale(spreads: Array, mostly_one_value: Array) -> Array:
    """Mark the columns. Among pixels or counts of words, a small spread only shows that a column is seldom used."""
    typical, high, highest = np.quantile(spreads, [0.5, 0.95, 1])
    none = np.zeros(len(spreads), dtype=bool)
    if not (typical > 0 and high <= _MOST_RATIO_OF_MANY * typical and highest <= 50 * typical):
        return none
    seldom_used = mostly_one_value if mostly_one_value.mean() >= 0.25 else none
    if len(spreads) > MOST_COLUMNS_APART:
        is_like_others = (spreads >= typical / _MOST_RATIO_OF_MANY) & (spreads <= typical * _MOST_RATIO_OF_MANY)
        return seldom_used | is_like_others
    telling = spreads[~seldom_used]
    if len(telling) and telling.max() > _MOST_RATIO_OF_FEW * telling.min():
        return none
    return ~none
