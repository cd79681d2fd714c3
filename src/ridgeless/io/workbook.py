"""The rows of one sheet of an xlsx workbook."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ridgeless.io.limits import check_unpacked
from ridgeless.io.names import find_name
from ridgeless.io.source import Source

# openpyxl has no error of its own for a broken part. XML parsers raise a SyntaxError.
_BROKEN = (KeyError, IndexError, SyntaxError, TypeError, ValueError, OSError)
_LAST_ROW = 2**20


def read_rows(source: Source, sheet: str | None, notes: list[str]) -> Iterator[tuple[int, list[Any]]]:
    """Each row with its number. Formulas give the value that the spreadsheet last showed."""
    import openpyxl

    with source.damage(), zipfile.ZipFile(source.path) as archive:
        check_unpacked(source.name, sum(part.file_size for part in archive.infolist()), source.path.stat().st_size)
    with source.path.open("rb") as file:
        with source.damage(*_BROKEN), warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = {page.title: page for page in book.worksheets}
            for page in sheets.values():
                page.reset_dimensions()  # some programs record a wrong size, which would cut the table
            sizes = {title: _size(page) for title, page in sheets.items() if page.sheet_state == "visible"}
        if sheet is not None:
            title = _named(sheet, list(sheets), source.name)
        elif any(sizes.values()):
            # A cover or a page of remarks often comes first, and is much smaller than the table.
            title = next(title for title, size in sizes.items() if 4 * size >= max(sizes.values()))
            if others := ", ".join(repr(other) for other, size in sizes.items() if size and other != title):
                notes.append(f"Read the sheet {title!r}, and not {others} (--sheet overrules).")
        else:
            return
        rows = enumerate(islice(sheets[title].iter_rows(values_only=True), _LAST_ROW), 1)
        while True:
            with source.damage(*_BROKEN), warnings.catch_warnings(action="ignore"):
                batch = list(islice(rows, 100))
            if not batch:
                return
            for number, row in batch:
                empty = row.count(None) == len(row)
                yield number, [] if empty else ["" if cell is None else cell for cell in row]


def _size(page: Any) -> int:
    return sum(cell is not None for row in islice(page.iter_rows(values_only=True), 50) for cell in row)


def _named(sheet: str, titles: list[str], where: str) -> str:
    if sheet not in titles and sheet.isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    return find_name(sheet, titles, where, "sheet")
