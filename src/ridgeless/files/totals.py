"""Tell a row of totals or means from a row of data that happens to be called "sum"."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from ridgeless.files.header import JUDGED_CELLS, Cells, filled_cells, has_cell, is_value
from ridgeless.tables.cells import Array
from ridgeless.tables.numbers import proven_mark, read_numbers

_SUM = r"(?:grand |sub-? ?)?totals?|sums?|summe|gesamt|totale|totaal"
_STATISTICS: dict[str, Callable[[Array], float]] = {
    "mean": np.mean,
    "average": np.mean,
    "avg": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
}
LABEL = re.compile(rf"(?P<sum>{_SUM})\W?|(?P<other>{'|'.join(_STATISTICS)})\W?|.{{0,30}}\b(?:{_SUM})\b.{{0,30}}", re.I)
_RELATIVE_TOLERANCE = 5e-3  # A total is often shown with fewer digits than it has.
_LARGEST_ADDEND = 1e300  # A sum of larger ones could overflow.


def is_total(cells: Cells, above: list[Cells], in_group: int, last: bool) -> bool:
    """Judge a row that starts with a `LABEL`. The last `in_group` rows `above` it follow an earlier total.

    At the end of the table, a row called Total need only stand out. Any other row has to add up.
    """
    cells = cells[:JUDGED_CELLS]
    label, *others = filled_cells(cells) or [cells[0]]
    start = cells.index(label)
    name = LABEL.fullmatch(str(label).strip())
    if name is None or not above or has_cell(above, start, label):
        return False
    if last and start < len(above[-1]) and is_value(above[-1][start]):  # The label stands in a column of values.
        return True
    places = [place for place in range(start + 1, len(cells)) if is_value(cells[place])]
    if last and name["sum"] and _stands_out(cells, others, above, places):
        return True
    if not places or len(places) != len(others):
        return False
    word = (name["other"] or "").lower()
    statistic = _STATISTICS.get(word, np.sum)
    for rows in (above[-in_group:], above):
        if (len(rows) > 1 or last) and _adds_up(cells, rows, places, statistic):
            return True
    return False


def _stands_out(cells: Cells, others: Cells, above: list[Cells], places: list[int]) -> bool:
    """The row is mostly empty, or one of the `others` beside its label is a formula, huge or its column's sum."""
    usual_others = len(filled_cells(above[-1])) - 1
    if 2 * len(others) < usual_others:
        return True
    if any(str(cell).startswith("=") for cell in others):
        return True
    for value, column in _numbers(cells, above, places):
        if abs(value) > 2 * np.abs(column).max():
            return True
        if _agree(value, column.sum()) and value not in column:
            return True
    return False


def _adds_up(cells: Cells, above: list[Cells], places: list[int], statistic: Callable[[Array], float]) -> bool:
    """The row has numbers, and each is the statistic of those above it."""
    has_numbers = False
    for value, column in _numbers(cells, above, places):
        if not _agree(value, statistic(column)):
            return False
        has_numbers = True
    return has_numbers


def _numbers(cells: Cells, above: list[Cells], places: list[int]) -> Iterator[tuple[float, Array]]:
    """Yield each of the row's numbers with those above it."""
    for place in places:
        column = [row[place] for row in (cells, *above) if place < len(row)]
        mark = proven_mark(cell for cell in column if isinstance(cell, str)) or "."
        numbers = read_numbers(column, mark, unit=None)
        value = numbers[0]
        addends = numbers[1:]
        addends = addends[np.abs(addends) < _LARGEST_ADDEND]
        if np.isfinite(value) and len(addends):
            yield float(value), addends


def _agree(shown: float, exact: float) -> bool:
    is_rounded = shown % 1 != 0 and shown in (round(exact, 1), round(exact, 2))
    return is_rounded or abs(shown - exact) <= _RELATIVE_TOLERANCE * abs(exact)
