"""Numbers that stand for a gap, such as −999 among values from 2 to 8."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ridgeless.tables.cells import Array, as_label
from ridgeless.tables.schema import Table

# These are 99, −9, 999.9, 9998, 777 and their like, and the ends of the 16-bit integers.
_USUAL_CODE = re.compile(r"-9|-?(?:9+[789]|7{3,}|8{3,})(?:\.9+)?|-3276[78]|32767|65535")
_CODES_AT_AN_END = 3
_FEWEST_REPEATS = 3
_MANY_VALUES = 10
_FEWEST_SHARING_COLUMNS = 3
# These distances from the other values are in multiples of their range.
_APART = 2
_FAR = 10
# Where one value fills more of a column, as 0 does a corner pixel, the rest show no range.
_MOST_SHARE_OF_ONE_VALUE = 0.9


@dataclass(frozen=True, eq=False)
class _Tally:
    """A column's distinct numbers, in rising order, and how often each comes."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, numbers: Array) -> Self:
        return cls(*np.unique(numbers[~np.isnan(numbers)], return_counts=True))

    def count(self, value: float) -> int:
        return int(self.counts[self.values == value].sum())

    def without(self, values: list[float]) -> "_Tally":
        others = ~np.isin(self.values, values)
        return _Tally(self.values[others], self.counts[others])

    def distance(self, value: float) -> float:
        """Return how far the value lies outside the range, in ranges. The way down to 0 counts as inside."""
        if len(self.values) < 2 or self.counts.max() > _MOST_SHARE_OF_ONE_VALUE * self.counts.sum():
            return 0.0
        low = float(self.values[0])
        high = float(self.values[-1])
        if min(low, 0) <= value <= max(high, 0):
            return 0.0
        return max(low - value, value - high) / (high - low)

    def excludes(self, code: float) -> bool:
        """A number that is known as a code needs less distance, and little if it alone is negative."""
        distance = self.distance(code)
        return distance > _APART or (distance > 0 and code < 0 <= self.values[0])


def find_gap_codes(table: Table) -> dict[str, list[str]]:
    """Return each column's codes. One that another column shows holds wherever it could be no real value."""
    tallies = {
        name: _Tally.of(column.values)
        for name, column in table.items()
        if column.type.kind == "number" and not column.type.vector_length
    }
    known = set(_shared_minima(list(tallies.values())))
    for tally in tallies.values():
        known.update(_own_codes(tally))
    codes = {}
    for name, tally in tallies.items():
        others = tally.without(list(known))
        found = [as_label(code) for code in sorted(known) if _is_code_among(code, others)]
        if found:
            codes[name] = found
    return codes


def _is_code_among(code: float, others: _Tally) -> bool:
    return others.excludes(code) if _is_usual_code(code) or code < 0 else others.distance(code) > _FAR


def _is_usual_code(value: float) -> bool:
    return bool(_USUAL_CODE.fullmatch(f"{value:.7g}" if abs(value) < 1e6 else f"{value:.15g}"))


def _own_codes(tally: _Tally) -> Iterator[float]:
    ends = {*tally.values[:_CODES_AT_AN_END].tolist(), *tally.values[-_CODES_AT_AN_END:].tolist()}
    usual = [value for value in ends if _is_usual_code(value)]
    rest = tally.without(usual)
    for code in usual:
        is_plain_alone = abs(code) > 900 and len(rest.values) >= _MANY_VALUES and rest.distance(code) > _FAR
        if is_plain_alone or (tally.count(code) >= _FEWEST_REPEATS and rest.excludes(code)):
            yield code
    if len(rest.values) <= _MANY_VALUES:
        return
    for value in rest.values[[0, -1]].tolist():
        recurs = _FEWEST_REPEATS <= rest.count(value) < rest.counts.sum() / 2
        if recurs and rest.without([value]).distance(value) > _FAR:
            yield value


def _shared_minima(tallies: list[_Tally]) -> list[float]:
    """A negative whole number that recurs below the values of several columns, as −200 may, is a logger's code."""
    columns: Counter[float] = Counter()
    for tally in tallies:
        if len(tally.values) <= _MANY_VALUES:
            continue
        least = float(tally.values[0])
        if least <= -9 and least % 1 == 0 and tally.counts[0] > 1 and tally.without([least]).excludes(least):
            columns[least] += 1
    return [value for value, count in columns.items() if count >= _FEWEST_SHARING_COLUMNS]
