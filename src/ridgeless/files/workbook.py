"""The rows of one sheet of an xlsx workbook."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO, NamedTuple
from xml.parsers import expat

import numpy as np

from ridgeless.files import archives
from ridgeless.files.header import Cells, Row, filled_cells
from ridgeless.files.limits import check_unpacked
from ridgeless.files.source import Source
from ridgeless.tables.cells import CellError, locate, quote
from ridgeless.tables.names import find_name
from ridgeless.tables.schema import Columns

# openpyxl has no error of its own for a broken part. XML parsers raise a SyntaxError.
_BROKEN_PART_ERRORS = (KeyError, IndexError, SyntaxError, TypeError, ValueError, OSError, expat.ExpatError)
_LAST_ROW = 2**20
_BATCH_ROWS = 100
_SIZING_ROWS = 50


class _Formula(str):
    """A formula that no spreadsheet has worked out, as in a workbook that a script wrote."""


class _MergedRange(NamedTuple):
    """Its first and last columns and rows, which count from 1."""

    left: int
    top: int
    right: int
    bottom: int


def read_rows(source: Source, sheet: str | None, notes: list[str]) -> Iterator[Row]:
    """Yield each row with its number. Formulas give the value that the spreadsheet last showed."""
    with source.damage():
        unpacked_size = archives.zip_unpacked_size(source.path)
    check_unpacked(source.name, unpacked_size, source.path.stat().st_size)
    with source.path.open("rb") as file:
        with _parsing(source):
            sheets = _sheets(file, values=False)
            sizes = {title: _size(page) for title, page in sheets.items() if page.sheet_state == "visible"}
        if sheet is not None:
            title = _named(sheet, list(sheets), source.name)
        elif any(sizes.values()):
            title = _first_large(sizes, notes)
        else:
            return
        rows = _unmerged(_rows(file, sheets[title]), _merged_ranges(file, title))
        while True:
            with _parsing(source):
                batch = list(islice(rows, _BATCH_ROWS))
            if not batch:
                return
            yield from batch


def check_formulas(columns: Columns) -> None:
    for _, column in columns.items():
        unknown = np.array([isinstance(cell, _Formula) for cell in column.tolist()])
        if unknown.any():
            raise CellError(
                f"{locate(column, unknown)} is a formula with no saved value. "
                "Open the workbook in a spreadsheet program and save it again, or leave the column out."
            )


@contextmanager
def _parsing(source: Source) -> Iterator[None]:
    """Name the file in openpyxl's errors, and drop its warnings, which are about styles."""
    with source.damage(*_BROKEN_PART_ERRORS), warnings.catch_warnings(action="ignore"):
        yield


def _first_large(sizes: dict[str, int], notes: list[str]) -> str:
    """A cover or a page of remarks often comes first, and is much smaller than the table."""
    largest = max(sizes.values())
    chosen = next(title for title, size in sizes.items() if 4 * size >= largest)
    others = ", ".join(quote(title) for title, size in sizes.items() if size and title != chosen)
    if others:
        notes.append(f"Read the sheet {quote(chosen)}, and not {others} (--sheet overrules).")
    return chosen


def _sheets(file: BinaryIO, values: bool) -> dict[str, Any]:
    import openpyxl

    book = openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
    for page in book.worksheets:
        page.reset_dimensions()  # Some programs record a wrong size, which would cut the table.
    return {page.title: page for page in book.worksheets}


def _rows(file: BinaryIO, page: Any) -> Iterator[Row]:
    """openpyxl reads either formulas or their values, so a second reading joins at the first formula."""
    saved_rows = None
    for number, row in enumerate(islice(page.iter_rows(), _LAST_ROW), 1):
        if saved_rows is None and any(cell.data_type == "f" for cell in row):
            saved_page = _sheets(file, values=True)[page.title]
            saved_rows = saved_page.iter_rows(min_row=number)
        saved_row = row if saved_rows is None else next(saved_rows)
        cells = list(map(_value, row, saved_row))
        is_empty = cells.count("") == len(cells)
        yield number, [] if is_empty else cells


def _merged_ranges(file: BinaryIO, title: str) -> Iterator[_MergedRange]:
    """Find the ranges in the sheet's XML, because openpyxl skips them in a sheet that it streams."""
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils import range_boundaries

    reader = ExcelReader(file, read_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_workbook()
    parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    references = []

    def note_merge(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            references.append(attributes["ref"])

    parser = expat.ParserCreate()
    parser.StartElementHandler = note_merge
    with reader.archive.open(parts[title]) as xml:
        parser.ParseFile(xml)
    for reference in references:
        yield _MergedRange(*range_boundaries(reference))


def _unmerged(rows: Iterator[Row], ranges: Iterator[_MergedRange]) -> Iterator[Row]:
    """Give a merged cell's value to all its rows."""
    waiting = sorted(ranges, key=lambda merged: -merged.top)
    active: list[tuple[_MergedRange, Any]] = []
    for number, cells in rows:
        while waiting and waiting[-1].top <= number:
            merged = waiting.pop()
            if merged.left <= len(cells) and cells[merged.left - 1] != "":
                active.append((merged, cells[merged.left - 1]))
        active = [(merged, value) for merged, value in active if merged.bottom >= number]
        if active and cells:
            _fill_merged(cells, active)
        yield number, cells


def _fill_merged(cells: Cells, active: list[tuple[_MergedRange, Any]]) -> None:
    """A value spreads sideways only beside numbers, so that a title does not."""
    has_numbers = len(filled_cells(cells)) > 1 and any(not isinstance(cell, str) for cell in cells)
    for merged, value in active:
        start = merged.left - 1
        stop = merged.left
        if has_numbers:
            stop = min(merged.right, max(len(cells), merged.left))
        cells += [""] * (stop - len(cells))
        cells[start:stop] = [value] * (stop - start)


def _value(cell: Any, saved: Any) -> Any:
    if saved.value is not None:
        return saved.value
    if cell.data_type == "f" and saved.data_type != "str":  # That type marks a result of "".
        return _Formula(getattr(cell.value, "text", cell.value))
    return ""


def _size(page: Any) -> int:
    rows = islice(page.iter_rows(values_only=True), _SIZING_ROWS)
    return sum(cell is not None for row in rows for cell in row)


def _named(sheet: str, titles: list[str], where: str) -> str:
    if sheet not in titles and sheet.isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    return find_name(sheet, titles, where, "sheet")
