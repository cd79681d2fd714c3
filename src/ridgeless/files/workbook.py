"""The rows of one sheet of an xlsx workbook."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO
from xml.parsers import expat

import numpy as np
import pandas as pd

from ridgeless.files.header import Row, filled_cells
from ridgeless.files.limits import check_unpacked
from ridgeless.files.source import Source
from ridgeless.tables.cells import CellError, locate, quote
from ridgeless.tables.names import find_name

# openpyxl has no error of its own for a broken part. XML parsers raise a SyntaxError.
_BROKEN = (KeyError, IndexError, SyntaxError, TypeError, ValueError, OSError, expat.ExpatError)
_LAST_ROW = 2**20


class _Formula(str):
    """A formula that no spreadsheet has worked out, as in a workbook that a script wrote."""


def read_rows(source: Source, sheet: str | None, notes: list[str]) -> Iterator[Row]:
    """Yield each row with its number. Formulas give the value that the spreadsheet last showed."""
    with source.damage(), zipfile.ZipFile(source.path) as archive:
        check_unpacked(source.name, sum(part.file_size for part in archive.infolist()), source.path.stat().st_size)
    with source.path.open("rb") as file:
        with source.damage(*_BROKEN), warnings.catch_warnings(action="ignore"):  # These are about styles.
            sheets = _sheets(file, values=False)
            sizes = {title: _size(page) for title, page in sheets.items() if page.sheet_state == "visible"}
        if sheet is not None:
            title = _named(sheet, list(sheets), source.name)
        elif any(sizes.values()):
            # A cover or a page of remarks often comes first, and is much smaller than the table.
            title = next(title for title, size in sizes.items() if 4 * size >= max(sizes.values()))
            if others := ", ".join(quote(other) for other, size in sizes.items() if size and other != title):
                notes.append(f"Read the sheet {quote(title)}, and not {others} (--sheet overrules).")
        else:
            return
        rows = _unmerged(_rows(file, sheets[title]), _merged_ranges(file, title))
        while True:
            with source.damage(*_BROKEN), warnings.catch_warnings(action="ignore"):
                batch = list(islice(rows, 100))
            if not batch:
                return
            yield from batch


def check_formulas(cells: pd.DataFrame) -> None:
    for _, column in cells.items():
        if (unknown := np.array([isinstance(cell, _Formula) for cell in column.tolist()])).any():
            raise CellError(
                f"{locate(column, unknown)} is a formula with no saved value. "
                "Open the workbook in a spreadsheet program and save it again, or leave the column out."
            )


def _sheets(file: BinaryIO, values: bool) -> dict[str, Any]:
    import openpyxl

    book = openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
    for page in book.worksheets:
        page.reset_dimensions()  # Some programs record a wrong size, which would cut the table.
    return {page.title: page for page in book.worksheets}


def _rows(file: BinaryIO, page: Any) -> Iterator[Row]:
    """openpyxl reads either formulas or their values, so a second reading joins at the first formula."""
    saved = None
    for number, row in enumerate(islice(page.iter_rows(), _LAST_ROW), 1):
        if saved is None and any(cell.data_type == "f" for cell in row):
            saved = _sheets(file, values=True)[page.title].iter_rows(min_row=number)
        cells = list(map(_value, row, row if saved is None else next(saved)))
        yield number, [] if cells.count("") == len(cells) else cells


def _merged_ranges(file: BinaryIO, title: str) -> Iterator[tuple[int, int, int, int]]:
    """Yield the left, top, right and bottom of each merged range. openpyxl skips them in a sheet that it streams."""
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils import range_boundaries

    reader = ExcelReader(file, read_only=True, keep_links=False)
    found = []
    parser = expat.ParserCreate()
    reader.read_manifest()
    reader.read_workbook()
    parser.StartElementHandler = lambda tag, given: found.append(given["ref"]) if tag.endswith("mergeCell") else None
    with reader.archive.open({sheet.name: link.target for sheet, link in reader.parser.find_sheets()}[title]) as xml:
        parser.ParseFile(xml)
    yield from map(range_boundaries, found)


def _unmerged(rows: Iterator[Row], ranges: Iterator[tuple[int, int, int, int]]) -> Iterator[Row]:
    """Give a merged cell's value to all its rows. It spreads sideways only beside numbers, so a title does not."""
    waiting = sorted(ranges, key=lambda edges: -edges[1])
    active = list[tuple[int, int, int, Any]]()
    for number, cells in rows:
        while waiting and waiting[-1][1] <= number:
            left, _, right, bottom = waiting.pop()
            active += [(left - 1, right, bottom, value) for value in cells[left - 1 : left] if value != ""]
        if active := [merged for merged in active if merged[2] >= number]:
            has_numbers = len(filled_cells(cells)) > 1 and any(not isinstance(cell, str) for cell in cells)
            for start, stop, _, value in active if cells else []:
                stop = min(stop, max(len(cells), start + 1)) if has_numbers else start + 1
                cells += [""] * (stop - len(cells))
                cells[start:stop] = [value] * (stop - start)
        yield number, cells


def _value(cell: Any, saved: Any) -> Any:
    if saved.value is not None:
        return saved.value
    if cell.data_type == "f" and saved.data_type != "str":  # That type marks a result of "".
        return _Formula(getattr(cell.value, "text", cell.value))
    return ""


def _size(page: Any) -> int:
    return sum(cell is not None for row in islice(page.iter_rows(values_only=True), 50) for cell in row)


def _named(sheet: str, titles: list[str], where: str) -> str:
    if sheet not in titles and sheet.isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    return find_name(sheet, titles, where, "sheet")
