"""Find the table among a sheet's rows: below any title, above any total, and between blank lines."""

import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Any

from ridgeless.errors import InputError
from ridgeless.files import header, totals
from ridgeless.files.header import COMMENT, JUDGED_CELLS, Cells, Row, filled_cells
from ridgeless.files.limits import check_columns
from ridgeless.tables.cells import as_label, key, quote
from ridgeless.tables.names import unique_names

_HEAD_ROWS = 60  # These show where the table starts and what its columns hold.
_MOST_FOOTER_ROWS = 10
_MOST_HELD_ROWS = 2**16
_MOST_TOTALLED_ROWS = 1000
_NUMBER = re.compile(r"\s*[-+]?\.?\d")
_RULE = re.compile(r"[-=+:_*]{3,}")

_LedRow = tuple[int, Cells, Cells]  # A row's number and cells come with its first two filled cells, its lead.


@dataclass(frozen=True)
class Hints:
    """What a model's training file showed."""

    headless: bool = False  # Its first row was data.
    categories: Collection[str] = ()  # A row that starts with one of these is no total.


class LocatedTable:
    """A table's `names` and `rows`. Every row that is left out gets a note.

    `ruled` says that cells cannot slip into another column, as they do in text after a stray separator.
    """

    def __init__(
        self, rows: Iterator[Row], where: str, header_row: int | None, last_row: int | None, ruled: bool, hints: Hints
    ) -> None:
        self._where = where
        self._ruled = ruled
        self._may_have_footer = last_row is None
        self._hints = hints
        self._headings: list[Cells] = []  # The header and the rows below it that are not data may come again.
        self._above: deque[Cells] = deque(maxlen=_MOST_TOTALLED_ROWS)
        self._rows_since_total = 0
        self._remark_counts: Counter[str] = Counter()
        self._remark_first_rows: dict[str, int] = {}
        self.notes: list[str] = []

        if last_row:
            rows = takewhile(lambda row: row[0] <= last_row, rows)
        head = self._read_head(rows, header_row)
        self.names = unique_names(self._take_header(head, header_row), self.notes)
        self._sample = [cells for _, cells in head if filled_cells(cells)]
        self._value_columns = header.value_columns(self._sample[1:] or self._sample)
        self._rows = chain(head, rows)

    def rows(self, keep_empty: bool) -> Iterator[Row]:
        """Blank lines are never rows. With `keep_empty`, lines of bare separators are, unless they end the file."""
        width = len(self.names)
        for number, cells, lead in self._above_footer():
            if lead:
                reason = self._reason_to_skip(cells, lead)
            elif keep_empty and (len(cells) > 1 or width == 1):  # In a single column, a blank line is a missing cell.
                reason = ""
            else:
                reason = "empty"
            if reason:
                self._remark(f"Skipped {{}}: {reason}.", number)
                continue
            self._above.append(cells[:JUDGED_CELLS])
            self._rows_since_total += 1
            if len(cells) != width:
                cells = self._fit_to_width(number, cells)
            yield number, cells
        self._note_remarks()

    def _read_head(self, rows: Iterator[Row], header_row: int | None) -> list[Row]:
        """Return the first rows, from the header on."""
        head: list[Row] = []
        first_row = header_row or 0
        for number, cells in rows:
            check_columns(self._where, len(cells))
            if number >= first_row and (head or filled_cells(cells)):
                head.append((number, cells))
            if len(head) == _HEAD_ROWS:
                break
        if not head:
            extent = f" from --header-row {header_row} on" if header_row else ""
            raise InputError(f"{self._where} has no rows{extent}.")
        start = header.header_place(head) if header_row is None else 0
        if start:
            self.notes.append(f"Skipped the title above row {head[start][0]} (--header-row overrules).")
        return head[start:]

    def _take_header(self, head: list[Row], header_row: int | None) -> list[str]:
        """Remove the header from `head` and return its names. If there is none, number the columns."""
        first = head[0][1]
        widths = [len(cells) for _, cells in head if cells and not COMMENT.match(str(cells[0]))]
        width = max([len(first), *widths])
        numbered = [f"column {place + 1}" for place in range(width)]
        if header_row is None:
            headless = first != numbered and (self._hints.headless or header.is_data(head))
        else:
            headless = header_row == 0
        if headless:
            self.notes.append("There is no header, so the names are 'column 1' and so on (--header-row overrules).")
            return numbered

        del head[0]
        self._headings.append(first)
        names = [as_label(cell).strip() for cell in first]
        names[0] = re.sub(r"^#\s+(?!of )", "", names[0])
        if self._ruled:
            return names + [""] * (width - len(names))
        body = [cells for _, cells in head if filled_cells(cells)]
        if header.has_row_names(names, body):
            return ["", *names]
        return names

    def _fit_to_width(self, number: int, cells: Cells) -> Cells:
        width = len(self.names)
        if len(cells) < width:
            if cells and not self._ruled:
                self._remark("Too few cells in {}: the last ones count as missing.", number)
            return cells + [""] * (width - len(cells))
        if filled_cells(cells[width:]):
            if not self._ruled:
                raise InputError(
                    f"{self._where}, row {number} has {len(cells)} cells, but the header has {width}. "
                    "Put quotes around a cell that contains the separator, or check --separator and --header-row."
                )
            self._remark("Ignored cells to the right of the table in {}.", number)
        return cells[:width]

    def _above_footer(self) -> Iterator[_LedRow]:
        """Yield each row but the footer's. One that may be in the footer waits for the rows below it."""
        held: deque[_LedRow] = deque()
        filled_rows = 0
        for number, cells in self._rows:
            if not held and len(cells) > 1 and str(cells[1]).strip() and _NUMBER.match(str(cells[0])):
                yield number, cells, cells[:2]  # This is the usual row, which needs none of the tests below.
                continue
            filled = (cell for cell in cells if str(cell).strip())
            lead = list(islice(filled, 2))
            held.append((number, cells, lead))
            filled_rows += bool(lead)
            releases = self._is_never_footer(lead)
            # Runs of empty rows are held back too, since spreadsheets leave thousands at the end.
            while held and (releases or filled_rows > _MOST_FOOTER_ROWS or len(held) > _MOST_HELD_ROWS):
                number, cells, lead = held.popleft()
                filled_rows -= bool(lead)
                yield number, cells, lead
        yield from self._without_footer(list(held))

    def _is_never_footer(self, lead: Cells) -> bool:
        if len(self.names) == 1:
            return bool(lead)
        return len(lead) > 1 and not _is_label(lead[0])

    def _without_footer(self, tail: list[_LedRow]) -> Iterator[_LedRow]:
        while tail and _is_line_break(tail[-1]):  # Those that end the file are not rows.
            tail.pop()
        end = self._footer_place(tail)
        yield from tail[:end]
        for number, _, lead in tail[end:]:
            if lead:
                start = quote(lead[0])
                self.notes.append(f"Skipped row {number}, a total or a footnote: {start} (--last-row overrules).")
            else:
                self._remark("Skipped {}: empty.", number)

    def _footer_place(self, tail: list[_LedRow]) -> int:
        """Return the place after the last row that is not empty, a footnote or a total."""
        end = 0
        set_apart = False
        for place, (_, cells, lead) in enumerate(tail):
            if not lead:
                set_apart = True
                continue
            if len(lead) > 1:
                set_apart = False
            is_footnote = len(lead) == 1 and self._is_footnote(cells, lead[0], set_apart)
            if not is_footnote and not self._is_total(cells, lead[0], last=True):
                end = place + 1
        return end

    def _is_footnote(self, cells: Cells, lone_cell: Any, set_apart: bool) -> bool:
        """A lone cell is a footnote if it is set apart, and may otherwise be a row with only its name filled in."""
        if not self._may_have_footer or not self._above:
            return False
        has_no_separator = len(cells) == 1 and not self._ruled
        return (set_apart or has_no_separator) and not header.is_value(lone_cell)

    def _is_total(self, cells: Cells, label: Any, last: bool) -> bool:
        if not self._may_have_footer or not _is_label(label) or key(label) in self._hints.categories:
            return False
        return totals.is_total(cells, list(self._above), self._rows_since_total, last)

    def _reason_to_skip(self, cells: Cells, lead: Cells) -> str:
        """Say what a row is if it is plainly not data."""
        start = str(lead[0]).strip()
        if self._above and _NUMBER.match(start) and cells not in self._headings:
            return ""
        wide = len(self.names) > 1
        if wide and self._repeats_heading(cells):
            return "the header again"
        if wide and _RULE.match(start) and _is_rule(cells):
            return "a line"
        if start[0] == "#" and self._is_comment(cells, lead):
            return "a comment"
        if wide and self._is_total(cells, start, last=False):
            self._rows_since_total = 0
            return "a total of the rows above"
        if self._is_wording(cells[:JUDGED_CELLS]):
            return "words, such as units, in place of numbers"
        if wide and not self._above and header.is_second_header(cells, self._rows_below(cells)):
            self._headings.append(cells)
            return "a second row of headings"
        return ""

    def _rows_below(self, cells: Cells) -> list[Cells]:
        """Return the first rows that come after this one of them."""
        return self._sample[self._sample.index(cells) + 1 :] if cells in self._sample else []

    def _repeats_heading(self, cells: Cells) -> bool:
        """Where files are joined, an invisible character may precede a header, and keep its first quotes in place."""
        for heading in self._headings:
            if cells[-1] != heading[-1] or cells[1:] != heading[1:]:
                continue
            if cells[0] == heading[0] or key(cells[0]).strip('"') == key(heading[0]):
                return True
        return False

    def _is_comment(self, cells: Cells, lead: Cells) -> bool:
        """A row that starts with # may still be data, such as a colour or a rank."""
        wide = len(self.names) > 1
        if wide and len(cells) == 1:
            return True
        if not COMMENT.match(str(lead[0]).strip()):
            return False
        is_lone_cell = wide and len(lead) == 1
        return is_lone_cell or len(cells) != len(self.names) or 0 in self._value_columns

    def _is_wording(self, cells: Cells) -> bool:
        """Such a row has words and no value in the columns of values. Below the first rows, it has nothing else."""
        if self._above and 0 not in self._value_columns and str(cells[0]).strip():
            return False
        filled = {place: cell for place, cell in enumerate(cells) if not header.is_missing(cell)}
        words = [cell for place, cell in filled.items() if place in self._value_columns]
        has_nothing_else = len(words) == len(filled) and len(self.names) > 1
        if header.are_units(words):  # A quantity with no dimension has the unit 1.
            words = [word for word in words if str(word).strip() != "1"]
        if not words or (self._above and not has_nothing_else) or any(map(header.is_value, words)):
            return False
        are_units = header.are_units(words)
        if not are_units and self._shares_a_cell(cells, filled):
            return False
        if self._above:  # One word in several cells, such as "pending", is a slip in a row of data.
            is_subheading = list(filled) == [0] and len(filled_cells(cells)) == 1
            return is_subheading or len(set(words)) > 1
        is_heading = len(words) > 1 or has_nothing_else or are_units
        if is_heading:
            self._headings.append(cells)
        return is_heading

    def _shares_a_cell(self, cells: Cells, filled: dict[int, Any]) -> bool:
        """Say whether another of the first rows has one of this row's filled cells in the same column."""
        others = [row for row in self._sample if row[:JUDGED_CELLS] != cells]
        return any(header.has_cell(others, place, cell) for place, cell in filled.items())

    def _remark(self, template: str, number: int) -> None:
        """Count a row towards one note on all its like, which are named where the template has {}."""
        self._remark_counts[template] += 1
        self._remark_first_rows.setdefault(template, number)

    def _note_remarks(self) -> None:
        for template, count in self._remark_counts.items():
            rows = f"row {self._remark_first_rows[template]}"
            if count > 1:
                rows += f" and {count - 1:,} more"
            self.notes.append(template.format(rows))


def _is_label(cell: Any) -> bool:
    return isinstance(cell, str) and not cell[0].isdigit() and bool(totals.LABEL.fullmatch(cell.strip()))


def _is_rule(cells: Cells) -> bool:
    return all(_RULE.fullmatch(str(cell).strip()) for cell in filled_cells(cells))


def _is_line_break(row: _LedRow) -> bool:
    _, cells, lead = row
    return not lead and len(cells) < 2
