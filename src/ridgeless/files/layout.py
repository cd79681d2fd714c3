"""Find the table among a sheet's rows: below any title, above any total, and between blank lines."""

import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Any

from ridgeless.errors import InputError
from ridgeless.files import header, totals
from ridgeless.files.header import COMMENT, WIDEST, Cells, Row, filled_cells
from ridgeless.files.limits import check_columns
from ridgeless.tables.cells import NO_VALUE, as_label, key, quote
from ridgeless.tables.names import unique_names

_HEAD, _TAIL = 60, 10  # The first rows show the layout, and the last ones may be a footer.
_ADDED = 1000  # A total is compared with this many rows above it.
_NUMBER = re.compile(r"\s*[-+]?\.?\d")
_RULE = re.compile(r"[-=+:_*]{3,}")


@dataclass(frozen=True)
class Hints:
    """What a model's training file showed."""

    headless: bool = False  # Its first row was data.
    categories: Collection[str] = ()  # A row that starts with one of these is no total.


class Layout:
    """A table's `names` and `rows`. Every row that is left out gets a note.

    `ruled` says that cells cannot slip into another column, as they do in text after a stray separator.
    """

    def __init__(
        self, rows: Iterator[Row], where: str, header_row: int | None, last_row: int | None, ruled: bool, hints: Hints
    ) -> None:
        self._where = where
        self._ruled = ruled
        self._footer = last_row is None
        self._hints = hints
        if last_row:
            rows = takewhile(lambda row: row[0] <= last_row, rows)
        self.notes: list[str] = []
        head: list[Row] = []
        for number, cells in rows:
            check_columns(where, len(cells))
            if number >= (header_row or 0) and (head or filled_cells(cells)):
                head.append((number, cells))
            if len(head) == _HEAD:
                break
        if not head:
            raise InputError(f"{where} has no rows" + (f" from --header-row {header_row} on." if header_row else "."))
        if header_row is None and (start := header.header_place(head)):
            self.notes.append(f"Skipped the title above row {head[start][0]} (--header-row overrules).")
            head = head[start:]
        uncommented = [len(cells) for _, cells in head if cells and not COMMENT.match(str(cells[0]))]
        width = max([len(head[0][1]), *uncommented])
        names = [f"column {place + 1}" for place in range(width)]
        self._headings: list[Cells] = []  # The header and the rows below it that are not data may come again.
        is_data = header_row is None and head[0][1] != names and (hints.headless or header.is_data(head))
        if header_row == 0 or is_data:
            self.notes.append("There is no header, so the names are 'column 1' and so on (--header-row overrules).")
        else:
            self._headings.append(head.pop(0)[1])
            names = [as_label(cell).strip() for cell in self._headings[0]]
            names[0] = re.sub(r"^#\s+(?!of )", "", names[0])
            if ruled:
                names += [""] * (width - len(names))
            elif header.has_row_names(names, [cells for _, cells in head if filled_cells(cells)]):
                names.insert(0, "")
        self.names = unique_names(names, self.notes)
        self._sample = [cells for _, cells in head if filled_cells(cells)]
        self._values = header.value_columns(self._sample[1:] or self._sample)
        self._rows = chain(head, rows)
        self._above: deque[Cells] = deque(maxlen=_ADDED)
        self._in_group = 0
        self._odd: dict[str, list[int]] = {}  # For each remark, its number of rows and the first of them.

    def rows(self, keep_empty: bool) -> Iterator[Row]:
        """Blank lines are never rows. With `keep_empty`, lines of bare separators are, unless they end the file."""
        width = len(self.names)
        for number, cells, first in self._above_footer():
            # In a table of one column, a blank line is how a missing cell looks.
            kept = keep_empty and (len(cells) > 1 or width == 1)
            what = self._not_data(cells, first) if first else "" if kept else "empty"
            if what:
                self._count(f"Skipped {{}}: {what}.", number)
                continue
            if len(cells) < width and not self._ruled and cells:
                self._count("Too few cells in {}: the last ones count as missing.", number)
            elif len(cells) > width and filled_cells(cells[width:]):
                if not self._ruled:
                    raise InputError(
                        f"{self._where}, row {number} has {len(cells)} cells, but the header has {width}. "
                        "Put quotes around a cell that contains the separator, or check --separator and --header-row."
                    )
                self._count("Ignored cells to the right of the table in {}.", number)
            self._above.append(cells[:WIDEST])
            self._in_group += 1
            yield number, cells if len(cells) == width else (cells + [""] * width)[:width]
        for remark, (count, start) in self._odd.items():
            self.notes.append(remark.format(f"row {start}" if count == 1 else f"row {start} and {count - 1:,} more"))

    def _above_footer(self) -> Iterator[tuple[int, Cells, Cells]]:
        """Yield each row with its first two filled cells. One that may be a footer waits for the rows below it."""
        held: deque[tuple[int, Cells, Cells]] = deque()
        filled = 0
        for number, cells in self._rows:
            if not held and len(cells) > 1 and str(cells[1]).strip() and _NUMBER.match(str(cells[0])):
                yield number, cells, cells[:2]  # This is the usual row, which needs none of the tests below.
                continue
            held.append((number, cells, first := list(islice((cell for cell in cells if str(cell).strip()), 2))))
            filled += bool(first)
            plain = bool(first) and (len(self.names) == 1 or (len(first) > 1 and not _is_label(first[0])))
            # Runs of empty rows are held back too, since spreadsheets leave thousands at the end.
            while held and (plain or filled > _TAIL or len(held) > 2**16):
                filled -= bool(held[0][2])
                yield held.popleft()
        while held and not held[-1][2] and len(held[-1][1]) < 2:  # Line breaks that end the file are not rows.
            held.pop()
        end = 0
        set_apart = False
        for place, (_, cells, first) in enumerate(held, 1):
            # A lone cell is a footnote if it is set apart, and may otherwise be a row with only its name filled in.
            set_apart = len(first) < 2 and (set_apart or not first)
            footnote = len(first) == 1 and (set_apart or (len(cells) == 1 and not self._ruled))
            footnote = footnote and self._footer and bool(self._above) and not header.is_value(first[0])
            if first and not footnote and not self._is_total(cells, first[0], last=True):
                end = place
        yield from islice(held, end)
        for number, _, first in islice(held, end, None):
            if first:
                start = quote(first[0])
                self.notes.append(f"Skipped row {number}, a total or a footnote: {start} (--last-row overrules).")
            else:
                self._count("Skipped {}: empty.", number)

    def _count(self, remark: str, number: int) -> None:
        self._odd.setdefault(remark, [0, number])[0] += 1

    def _is_total(self, cells: Cells, label: Any, last: bool) -> bool:
        doubtful = self._footer and _is_label(label) and key(label) not in self._hints.categories
        return doubtful and totals.is_total(cells, list(self._above), self._in_group, last)

    def _not_data(self, cells: Cells, first: Cells) -> str:
        """Say what a row is if it is plainly not data."""
        start = str(first[0]).strip()
        wide = len(self.names) > 1
        if self._above and _NUMBER.match(start) and cells not in self._headings:
            return ""
        if wide and cells in self._headings:
            return "the header again"
        if wide and _RULE.match(start) and all(_RULE.fullmatch(str(cell).strip()) for cell in filled_cells(cells)):
            return "a line"
        misshapen = len(cells) != len(self.names) or (wide and len(first) == 1) or 0 in self._values
        if (COMMENT.match(start) and misshapen) or (start[0] == "#" and wide and len(cells) == 1):
            return "a comment"
        if wide and self._is_total(cells, start, last=False):
            self._in_group = 0
            return "a total of the rows above"
        return "words, such as units, in place of numbers" if self._is_wording(cells[:WIDEST]) else ""

    def _is_wording(self, cells: Cells) -> bool:
        """Such a row has words and no value in the columns of values. Below the first rows, it has nothing else."""
        if self._above and 0 not in self._values and str(cells[0]).strip():
            return False
        filled = {place: cell for place, cell in enumerate(cells) if str(cell).strip().lower() not in NO_VALUE}
        words = [cell for place, cell in filled.items() if place in self._values]
        alone = len(words) == len(filled) and len(self.names) > 1
        if header.are_units(words):  # A quantity with no dimension has the unit 1.
            words = [word for word in words if str(word).strip() != "1"]
        if not words or (self._above and not alone) or any(map(header.is_value, words)):
            return False
        others = (row for row in self._sample if row[:WIDEST] != cells)
        if not header.are_units(words) and any(row[p : p + 1] == [filled[p]] for row in others for p in filled):
            return False
        if self._above:  # One word in several cells, such as "pending", is a slip in a row of data.
            return len(set(words)) > 1 or (list(filled) == [0] and len(filled_cells(cells)) == 1)
        if found := len(words) > 1 or alone or header.are_units(words):
            self._headings.append(cells)
        return found


def _is_label(cell: Any) -> bool:
    return isinstance(cell, str) and not cell[0].isdigit() and bool(totals.LABEL.fullmatch(cell.strip()))
