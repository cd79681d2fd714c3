"""Tell a table's header from a title above it, and from a first row of data."""

import re
from typing import Any

import numpy as np

from ridgeless.tables.cells import NO_VALUE, as_label
from ridgeless.tables.kinds import is_date, is_number
from ridgeless.tables.numbers import read_numbers
from ridgeless.tables.units import MEASURE, split_unit

Cells = list[Any]
Row = tuple[int, Cells]  # The number that the user sees, and the cells.

WIDEST = 40  # This many of a row's cells tell what the row is.
COMMENT = re.compile(r"#(?:\s+|$)")
_UNIT = re.compile(rf"(?i:{MEASURE.pattern})s?|[(\[].*[)\]]|[%$€£]|\w{{1,3}}/\w{{1,3}}")


def filled_cells(cells: Cells) -> Cells:
    return [cell for cell in cells if str(cell).strip()]


def is_value(cell: Any) -> bool:
    """A number or a date is seldom a heading."""
    if not isinstance(cell, str):
        return True
    amount, unit = split_unit(text := cell.strip())
    number = amount if MEASURE.fullmatch(unit) else text
    return any(map(str.isdigit, text)) and bool(is_number([number])[0] or (len(text) >= 8 and is_date([text])[0]))


def is_word(cell: Any) -> bool:
    return str(cell).strip().lower() not in NO_VALUE and not is_value(cell)


def are_units(cells: Cells) -> bool:
    return 2 * sum(bool(_UNIT.fullmatch(str(cell).strip())) for cell in cells) > len(cells)


def value_columns(rows: list[Cells]) -> set[int]:
    """Return the places of the columns in which at least half of some rows have numbers or dates."""
    values, words = np.zeros((2, WIDEST))
    for cells in rows[-10:]:
        for place, cell in enumerate(cells[:WIDEST]):
            values[place] += is_value(cell)
            words[place] += is_word(cell)
    return set(np.flatnonzero((values > 0) & (values >= words)).tolist())


def header_place(head: list[Row]) -> int:
    """Return the place of the first row that is not a title. A title fills fewer cells than the table does."""
    filled = [filled_cells(cells) for _, cells in head]
    comments = [bool(cells and COMMENT.match(str(cells[0]))) for cells in filled]
    counts = [len(cells) for cells, comment in zip(filled, comments, strict=True) if cells and not comment]
    counts = sorted(counts or map(len, filled))
    usual = counts[-1] if len(counts) < 10 else counts[len(counts) * 3 // 4]
    if usual == 1 and not comments[0]:  # Only a blank line after it, and none among the rest, tells a title.
        titled = len(head) > 3 and not filled[1] and all(filled[2:5]) and not is_value(filled[2][0])
        return 2 if titled and is_value(filled[3][0]) else 0
    for place, cells in enumerate(filled):
        whole = head[place][1]
        below = [row for row in filled[place + 1 :] if len(row) >= usual]
        if comments[place]:
            # numpy.savetxt writes the names as a comment. One that a header follows is a title.
            names = len(cells) == usual and not all(map(is_value, [str(cells[0])[1:], *cells[1:WIDEST]]))
            if names and not _starts_with_header(below):
                return place
        elif cells:
            row_names = len(cells) + 1 == usual == len(whole) and not str(whole[0]).strip()
            headless = place == 0 and len(cells) > 1 and all(map(is_value, cells[:WIDEST]))
            # A line such as "Exported, 2025-01-31" can be nearly as wide as a narrow table, but a header follows it.
            nearly = usual > len(cells) > usual / 2 and not _starts_with_header(below)
            if len(cells) >= usual or row_names or headless or nearly:
                return place
    return 0


def _starts_with_header(rows: list[Cells]) -> bool:
    values = (any(map(is_value, cells[:WIDEST])) for cells in rows[:4])
    return not next(values, True) and any(values) and not are_units(rows[0])


def is_data(head: list[Row]) -> bool:
    """The first row is data if it has numbers, and either no word that the others lack, or numbers in no order."""
    first = head[0][1]
    below = [cells for _, cells in head[1:] if cells != head[0][1]]
    labels = [as_label(cell).strip() for cell in filled_cells(first)]
    if len(labels) > 2 and labels == [str(place) for place in range(len(labels))]:
        return False  # These are pandas's names for the columns of an array.
    rare = (p for p, cell in enumerate(first) if is_word(cell) and all(row[p : p + 1] != [cell] for row in below))
    if (place := next(rare, None)) is None:
        return any(map(is_value, first))
    # Years and wavelengths can be headings too, but those are in order.
    numbers = read_numbers([str(cell) for cell in first[:WIDEST]], ".")
    steps = np.diff(numbers[np.isfinite(numbers)])
    return bool((steps >= 0).any() and (steps <= 0).any()) and not value_columns(below) & {place, *rare}


def has_row_names(header: list[str], body: list[Cells]) -> bool:
    """R's write.table gives the row names no heading. A separator that ends each line looks similar."""
    longer = all(len(cells) == len(header) + 1 for cells in body)
    return longer and any(cells[-1].strip() for cells in body) and len({cells[0] for cells in body}) == len(body)
