"""Tell a row of totals or means from a row of data that happens to be called "sum"."""

import re
from collections.abc import Iterator

import numpy as np

from ridgeless.files.header import WIDEST, Cells, filled_cells, is_value
from ridgeless.tables.numbers import proven_mark, read_numbers

_SUM = r"(?:grand |sub-? ?)?totals?|sums?|summe|gesamt|totale|totaal"
_STATISTICS = {"mean": "mean", "average": "mean", "avg": "mean", "median": "median", "min": "min", "max": "max"}
LABEL = re.compile(rf"(?P<sum>{_SUM})\W?|(?P<other>{'|'.join(_STATISTICS)})\W?|.{{0,30}}\b(?:{_SUM})\b.{{0,30}}", re.I)
_ROUNDING = 5e-3  # A total is often shown with fewer digits than it has.


def is_total(cells: Cells, above: list[Cells], in_group: int, last: bool) -> bool:
    """Judge a row that starts with a `LABEL`. The last `in_group` rows `above` it follow an earlier total.

    At the end of the table, a row called Total need only stand out. Any other row has to add up.
    """
    label, *others = filled_cells(cells := cells[:WIDEST]) or [cells[0]]
    start = cells.index(label)
    name = LABEL.fullmatch(str(label).strip())
    if name is None or not above or any(row[start : start + 1] == [label] for row in above):
        return False
    places = [place for place in range(start + 1, len(cells)) if str(cells[place]).strip() and is_value(cells[place])]
    if last and any(map(is_value, above[-1][start : start + 1])):  # The label stands in a column of values.
        return True
    if last and name["sum"]:
        if 2 * len(others) < len(filled_cells(above[-1])) - 1 or any(str(c)[0] == "=" for c in others):
            return True
        for value, column in _numbers(cells, above, places):
            if abs(value) > 2 * np.abs(column).max() or (_agree(value, column.sum()) and value not in column):
                return True
    statistic = getattr(np, _STATISTICS.get((name["other"] or "").lower(), "sum"))
    for rows in (above[-in_group:], above) if places and len(places) == len(others) else ():
        found = (_agree(value, statistic(column)) for value, column in _numbers(cells, rows, places))
        if (len(rows) > 1 or last) and next(found, False) and all(found):
            return True
    return False


def _numbers(cells: Cells, above: list[Cells], places: list[int]) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each of the row's numbers with those above it."""
    for place in places:
        column = [row[place] for row in (cells, *above) if place < len(row)]
        numbers = read_numbers(column, proven_mark(cell for cell in column if isinstance(cell, str)) or ".", None)
        if np.isfinite(numbers[0]) and len(usable := numbers[1:][np.abs(numbers[1:]) < 1e300]):
            yield float(numbers[0]), usable


def _agree(shown: float, exact: float) -> bool:
    rounded = shown % 1 != 0 and shown in (round(exact, 1), round(exact, 2))
    return rounded or abs(shown - exact) <= _ROUNDING * abs(exact)
