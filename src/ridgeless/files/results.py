"""Write a table of results, chunk by chunk, in the format that its name asks for."""

import datetime
import gzip
import importlib
import math
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from ridgeless.atomic import atomic_write, check_output
from ridgeless.errors import InputError
from ridgeless.tables.escape import for_csv, spell_controls

_LIBRARY_BY_SUFFIX = {".xlsx": "openpyxl", ".parquet": "pyarrow", ".pq": "pyarrow"}
_UNWRITTEN_SUFFIXES = {".xls", ".ods", ".npy", ".npz", ".json", ".safetensors", ".zip", ".bz2", ".xz", ".feather"}
_SHEET_ROWS = 2**20
_SHEET_COLUMNS = 2**14
# A spreadsheet shows such a number with the same digits.
_EXACT_NUMERAL = re.compile(r"(?=.{1,15}$)-?(?:0|[1-9][0-9]*)(?:\.[0-9]*[1-9])?")


def check_results_path(path: str | Path | None, inputs: Iterable[str | Path | None] = ()) -> None:
    """Raise now whatever would stop `write_table` from starting."""
    if path is None or path == "-":
        return
    check_output(path, inputs)
    suffix, packed = _suffix(path)
    if suffix in _UNWRITTEN_SUFFIXES or (packed and suffix in _LIBRARY_BY_SUFFIX):
        raise InputError(f"{path}: results are not written in that format. Give -o a .csv, .tsv, .xlsx or .parquet.")
    if suffix in _LIBRARY_BY_SUFFIX:
        importlib.import_module(_LIBRARY_BY_SUFFIX[suffix])


def write_table(chunks: Iterable[pd.DataFrame], path: str | Path | None = None) -> None:
    """Write frames with the same columns, without their index. None or "-" means CSV on standard output."""
    if path is None or path == "-":
        sys.stdout.writelines(_text(chunks, ","))
        return
    check_results_path(path)
    suffix, packed = _suffix(path)
    separator = "\t" if suffix in (".tsv", ".tab") else ","
    with atomic_write(path) as file:
        if suffix == ".xlsx":
            _write_workbook(chunks, file, path)
        elif suffix in (".parquet", ".pq"):
            _write_parquet(chunks, file)
        elif packed:
            with gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0) as stream:
                stream.writelines(text.encode() for text in _text(chunks, separator))
        else:
            file.writelines(text.encode() for text in _text(chunks, separator))


def _suffix(path: str | Path) -> tuple[str, bool]:
    """Return the suffix that names the format, and whether .gz follows it."""
    name = Path(path).name.lower()
    return Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")


def _text(chunks: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    for place, chunk in enumerate(chunks):
        header = [for_csv(str(name)) for name in chunk.columns] if place == 0 else False
        columns = [_escaped(column) for _, column in chunk.reset_index(drop=True).items()]
        safe = pd.DataFrame(dict(enumerate(columns)))  # The names may repeat.
        yield safe.to_csv(sep=separator, header=header, index=False, lineterminator="\n")


def _escaped(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM":
        return column
    texts = column.astype("string")
    changes = {}
    for text in texts.dropna().unique().tolist():
        safe = for_csv(text)
        if safe != text:
            changes[text] = safe
    if not changes:
        return texts
    return texts.map(changes).fillna(texts)


def _write_workbook(chunks: Iterable[pd.DataFrame], file: BinaryIO, path: str | Path) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")
    rows = 1
    try:
        for place, chunk in enumerate(chunks):
            rows += len(chunk)
            if rows > _SHEET_ROWS or chunk.shape[1] > _SHEET_COLUMNS:
                raise InputError(
                    f"{path}: a sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns, and the results "
                    "have more. Give -o a .csv or .parquet file."
                )
            if place == 0:
                sheet.append([_text_cell(sheet, str(name)) for name in chunk.columns])
            values = chunk.astype(object).where(chunk.notna(), None)
            for row in values.itertuples(index=False):
                sheet.append([_cell(sheet, value) for value in row])
    except BaseException:
        sheet.close()  # Otherwise its half-written stream complains when it is collected.
        raise
    book.save(file)


def _cell(sheet: Any, value: Any) -> Any:
    if isinstance(value, str):
        if _EXACT_NUMERAL.fullmatch(value):
            return float(value)
        return _text_cell(sheet, value) if value else None
    if value is None or _fits_a_cell(value):
        return value
    return _text_cell(sheet, str(value))


def _fits_a_cell(value: Any) -> bool:
    """A spreadsheet has no infinity, 15 digits and no time zones."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < 10**15
    return isinstance(value, datetime.date | datetime.time) and getattr(value, "tzinfo", None) is None


def _text_cell(sheet: Any, text: str) -> Any:
    from openpyxl.cell import WriteOnlyCell

    cell = WriteOnlyCell(sheet, spell_controls(text))
    if cell.data_type != "s":  # openpyxl takes =1+1 for a formula and #N/A for an error.
        cell.data_type = "s"
        cell.quotePrefix = True
    return cell


def _write_parquet(chunks: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        writer = None
        for chunk in chunks:
            # The type of a column of objects would otherwise depend on the cells of the first chunk.
            texts = {name: "string" for name, dtype in chunk.dtypes.items() if dtype.kind == "O"}
            table = pa.Table.from_pandas(chunk.astype(texts), preserve_index=False)
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table.cast(writer.schema))
