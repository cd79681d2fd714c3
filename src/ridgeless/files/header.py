"""Tell a table's header from a title above it, and from a first row of data."""

import re
from itertools import compress
from typing import Any

import numpy as np

from ridgeless.tables.cells import NO_VALUE, as_label
from ridgeless.tables.kinds import is_date, is_number
from ridgeless.tables.numbers import read_numbers
from ridgeless.tables.units import MEASURE, split_unit

Cells = list[Any]
Row = tuple[int, Cells]  # A row has the number that the user sees, and its cells.

JUDGED_CELLS = 40  # A row is judged by its first cells, so that a wide table is no slower.
COMMENT = re.compile(r"#(?:\s+|$)")
_SHORTEST_DATE = len("1/2/2025")
_FEWEST_TELLING_ROWS = 10
_HEADER_AND_ROWS = 4  # A header is judged with the rows just below it.
_SURVEY_HEADING = re.compile(r'(?:Open-Ended )?Response|\{"ImportId".*')
_UNIT = re.compile(rf"(?i:{MEASURE.pattern})s?|[(\[].*[)\]]|[%$€£]|\w{{1,3}}/\w{{1,3}}")


def filled_cells(cells: Cells) -> Cells:
    return list(compress(cells, map(str.strip, map(str, cells))))


def is_value(cell: Any) -> bool:
    """A number or a date is seldom a heading."""
    if not isinstance(cell, str):
        return True
    text = cell.strip()
    if not any(map(str.isdigit, text)):
        return False
    amount, unit = split_unit(text)
    number = amount if MEASURE.fullmatch(unit) else text
    if is_number([number])[0]:
        return True
    return len(text) >= _SHORTEST_DATE and bool(is_date([text])[0])


def is_missing(cell: Any) -> bool:
    return str(cell).strip().lower() in NO_VALUE


def is_word(cell: Any) -> bool:
    return not is_missing(cell) and not is_value(cell)


def are_units(cells: Cells) -> bool:
    units = [cell for cell in cells if _UNIT.fullmatch(str(cell).strip())]
    return 2 * len(units) > len(cells)


def has_cell(rows: list[Cells], place: int, cell: Any) -> bool:
    """Say whether any of the rows, which may be too short, has this cell at this place."""
    return any(row[place : place + 1] == [cell] for row in rows)


def value_columns(rows: list[Cells]) -> set[int]:
    """Return the places of the columns in which at least half of some rows have numbers or dates."""
    values = np.zeros(JUDGED_CELLS)
    words = np.zeros(JUDGED_CELLS)
    for cells in rows[-10:]:
        for place, cell in enumerate(cells[:JUDGED_CELLS]):
            if is_value(cell):
                values[place] += 1
            elif not is_missing(cell):
                words[place] += 1
    places = np.flatnonzero((values > 0) & (values >= words))
    return set(places.tolist())


def header_place(head: list[Row]) -> int:
    """Return the place of the first row that is not a title. A title fills fewer cells than the table does."""
    filled = [filled_cells(cells) for _, cells in head]
    comments = [bool(cells and COMMENT.match(str(cells[0]))) for cells in filled]
    width = _usual_width(filled, comments)
    if width == 1 and not comments[0]:
        return 2 if _is_titled_column(filled) else 0
    for place, cells in enumerate(filled):
        below = [row for row in filled[place + 1 :] if len(row) >= width]
        if comments[place]:
            # numpy.savetxt writes the names as a comment. One that a header follows is a title.
            if _is_comment_of_names(cells, width) and not _starts_with_header(below):
                return place
        elif _describes_logger(head[place:]):
            continue
        elif cells and _starts_table(head[place][1], width, below, is_first=place == 0):
            return place
    return 0


def _usual_width(filled: list[Cells], comments: list[bool]) -> int:
    """Return the upper quartile of the rows' counts of filled cells, or among a few rows the largest."""
    counts = [len(cells) for cells, comment in zip(filled, comments, strict=True) if cells and not comment]
    counts = sorted(counts or map(len, filled))
    if len(counts) < 10:
        return counts[-1]
    return counts[len(counts) * 3 // 4]


def _is_titled_column(filled: list[Cells]) -> bool:
    """Above a single column, only a blank line after it, and none among the rest, tells a title."""
    if len(filled) <= 3 or filled[1] or not all(filled[2:5]):
        return False
    heading = filled[2][0]
    first_cell = filled[3][0]
    return not is_value(heading) and is_value(first_cell)


def _describes_logger(head: list[Row]) -> bool:
    """A logger's first line, as in Campbell's TOA5, may be as wide as the table or wider. Its names come next."""
    first, *below = [cells for _, cells in head if any(str(cell).strip() for cell in cells)] or [[]]
    if not _starts_with_header([filled_cells(cells) for cells in below[:_HEADER_AND_ROWS]]):
        return False
    names = filled_cells(below[0])
    width = max(map(_extent, below))
    if len(set(names)) < width or _extent(first) < width:
        return False
    judged = filled_cells(first)[:JUDGED_CELLS]
    has_a_serial_number = 0 < 2 * sum(map(is_value, judged)) < len(judged)
    units_follow_names = not _has_value(filled_cells(below[1]))
    # A header reaches past its rows too if its last column is empty, but then they have a cell for that.
    is_wider = _extent(first) > width and (has_a_serial_number or len(first) > len(below[0]))
    return is_wider or first[0] == "TOA5" or (has_a_serial_number and units_follow_names)


def _extent(cells: Cells) -> int:
    """Count the cells up to the last filled one."""
    return max((place + 1 for place, cell in enumerate(cells) if str(cell).strip()), default=0)


def is_second_header(cells: Cells, below: list[Cells]) -> bool:
    """Survey tools put a row such as ",Response,Response" under the questions. No row below has one of its words."""
    filled = {place: str(cell).strip() for place, cell in enumerate(cells[:JUDGED_CELLS]) if str(cell).strip()}
    if not below or not filled or not all(map(is_word, filled.values())):
        return False
    if any(has_cell(below, place, cells[place]) for place in filled):
        return False
    if any(map(_SURVEY_HEADING.fullmatch, filled.values())):
        return True
    repeats_a_word = len(set(filled.values())) < len(filled)
    lacks_identifier = 0 not in filled and all(str(row[0]).strip() for row in below)
    return repeats_a_word and lacks_identifier and len(below) >= _FEWEST_TELLING_ROWS


def _is_comment_of_names(filled: Cells, width: int) -> bool:
    uncommented = [str(filled[0])[1:], *filled[1:JUDGED_CELLS]]
    return len(filled) == width and not all(map(is_value, uncommented))


def _starts_table(cells: Cells, width: int, below: list[Cells], is_first: bool) -> bool:
    filled = filled_cells(cells)
    if len(filled) >= width:
        return True
    lacks_only_corner = len(filled) + 1 == width == len(cells) and not str(cells[0]).strip()
    if lacks_only_corner:  # The first column holds the rows' names.
        return True
    if is_first and len(filled) > 1 and all(map(is_value, filled[:JUDGED_CELLS])):  # There is no header.
        return True
    # A line such as "Exported, 2025-01-31" can be nearly as wide as a narrow table, but a header follows it.
    return len(filled) > width / 2 and not _starts_with_header(below)


def _starts_with_header(rows: list[Cells]) -> bool:
    if not rows or _has_value(rows[0]):
        return False
    return any(map(_has_value, rows[1:_HEADER_AND_ROWS])) and not are_units(rows[0])


def _has_value(cells: Cells) -> bool:
    return any(map(is_value, cells[:JUDGED_CELLS]))


def is_data(head: list[Row]) -> bool:
    """The first row is data if it has numbers, and either no word that the others lack, or numbers in no order."""
    first = head[0][1]
    below = [cells for _, cells in head[1:] if cells != first]
    labels = [as_label(cell).strip() for cell in filled_cells(first)]
    if len(labels) > 2 and labels == [str(place) for place in range(len(labels))]:
        return False  # These are pandas's names for the columns of an array.

    def is_own_word(place: int) -> bool:
        return is_word(first[place]) and not has_cell(below, place, first[place])

    if not any(map(is_own_word, range(len(first)))):
        return any(map(is_value, first))
    # Years and wavelengths can be headings too, but those are in order.
    numbers = read_numbers([str(cell) for cell in first[:JUDGED_CELLS]], ".")
    steps = np.diff(numbers[np.isfinite(numbers)])
    in_no_order = bool((steps >= 0).any() and (steps <= 0).any())
    return in_no_order and not any(is_own_word(place) for place in value_columns(below) if place < len(first))


def has_row_names(header: list[str], body: list[Cells]) -> bool:
    """R's write.table gives the row names no heading. A separator that ends each line looks similar."""
    if any(len(cells) != len(header) + 1 for cells in body):
        return False
    last_is_filled = any(cells[-1].strip() for cells in body)
    first_is_unique = len({cells[0] for cells in body}) == len(body)
    return last_is_filled and first_is_unique
