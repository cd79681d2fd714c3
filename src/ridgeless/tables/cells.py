"""Cells as a file or a data frame holds them, before anything is known of their meaning."""

import datetime
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ridgeless.errors import InputError, checking_input

Array = NDArray[Any]

_ERRORS = {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "\\n"} | _ERRORS
)
# Among categories these can be real answers, such as no garage or a negative test.
_WORDS = {"none", "nil", "missing", "unknown", "(blank)", "n.d.", "n/d", "nodata", "no data", "not available"}
_FILLERS = {mark * count for mark in "-–—.*?/_#…" for count in range(1, 20)}
NO_VALUE = MISSING | _WORDS | _FILLERS | {"0000-00-00", "0000-00-00 00:00:00"}

_WHOLE = re.compile(r"([-+]?\d+)\.0+")
_QUOTED_CHARACTERS = 40


class CellError(InputError):
    """A column cannot be read. `options` says which options help, for whoever reads it from the command line."""

    def __init__(self, message: str, options: str = "") -> None:
        super().__init__(message)
        self.options = options


@dataclass(frozen=True, eq=False)
class Values:
    """A column's distinct cells, so that each is read once. Text is trimmed, and missing cells are left out."""

    column: pd.Series
    codes: Array  # This is each row's place in `cells`, or -1 if its cell is missing.
    cells: list[Any]  # They are text, or the numbers, dates and booleans of a workbook or a data frame.

    @classmethod
    def of(cls, column: pd.Series, missing: frozenset[str]) -> Self:
        try:
            codes, distinct = pd.factorize(column.to_numpy(object))
        except TypeError:
            contents = "holds lists or records, and they are not vectors of one length"
            problem = f"column {quote(column.name)} {contents}. Give each entry a column of its own."
            raise CellError(problem, "--ignore leaves the column out.") from None
        cells = [cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in distinct]
        cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
        present = [place for place, cell in enumerate(cells) if not (isinstance(cell, str) and cell.lower() in missing)]
        places = np.full(len(cells) + 1, -1)
        places[present] = np.arange(len(present))
        return cls(column, places[codes], [cells[place] for place in present])

    def labels(self) -> list[str]:
        return [as_label(cell) for cell in self.cells]

    def by_row(self, results: Array, missing: Any) -> Array:
        """Turn a result for each distinct cell into one for each row."""
        for_missing = np.array([missing], dtype=results.dtype)
        return np.append(results, for_missing)[self.codes]

    def locate(self, chosen: Array) -> str:
        return locate(self.column, self.by_row(chosen, False))


def blanked(column: pd.Series, gaps: Collection[str]) -> pd.Series:
    """Empty the cells that spell one of the gaps."""
    if not gaps:
        return column
    spellings = {gap.lower() for gap in gaps}
    distinct = Values.of(column, frozenset())
    is_gap = np.array([label.lower() in spellings for label in distinct.labels()], dtype=bool)
    return column.mask(distinct.by_row(is_gap, False)) if is_gap.any() else column


def lists_spellings(column: pd.Series) -> bool:
    """Say whether a categorical type lists two categories that differ only in letter case."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    listed = column.dtype.categories
    return len(set(map(key, listed))) < len(set(map(cased_key, listed)))


def locate(column: pd.Series, chosen: Array) -> str:
    """Name the first of the chosen rows and quote its cell, as the start of a message."""
    row = int(chosen.argmax())
    return f"row {column.index[row]}, column {quote(column.name)}: {quote(column.iloc[row])}"


def quote(cell: object) -> str:
    """Quote a cell or a name for a message. A long one is cut short."""
    text = str(cell).strip()
    if len(text) > _QUOTED_CHARACTERS:
        text = text[: _QUOTED_CHARACTERS - 1] + "…"
    return repr(text)


def as_label(cell: Any) -> str:
    """Spell 1, 1.0 and "1.0" alike, because a single gap turns a column of whole numbers into floats."""
    text = str(cell)
    if isinstance(cell, datetime.datetime):
        return text.removesuffix(" 00:00:00")
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def key(text: object) -> str:
    """Return the form in which names and categories are compared, whatever their letter case and spacing."""
    folded = unicodedata.normalize("NFKC", str(text)).casefold()
    return cased_key(folded)  # Folding can undo the normal form.


def cased_key(text: object) -> str:
    normal = unicodedata.normalize("NFKC", str(text))
    visible = normal.replace("\N{ZERO WIDTH SPACE}", "").replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")
    return " ".join(visible.split())


def are_records(table: Any) -> bool:
    """Say whether this is a dict, or a list of dicts."""
    first = table[0] if isinstance(table, list | tuple) and table else table
    return isinstance(first, Mapping)


def as_cells(table: Any) -> pd.DataFrame:
    """Take any library's data frame, records or an array, as a pandas frame with the same names and types."""
    if isinstance(table, np.ndarray) and table.dtype.names:  # pandas would drop the mask of an array with fields.
        table = {name: table[name] for name in table.dtype.names}
    elif are_records(table):
        table = _of_records(table)
    elif not isinstance(table, pd.DataFrame | pd.Series):
        table = _as_narwhals(table)
        if isinstance(table, nw.DataFrame):
            table = {column.name: _as_pandas(column) for column in table.iter_columns()}
    with checking_input():
        return pd.DataFrame(table).rename(columns=str)


def _of_records(records: Any) -> Any:
    """One dict is a row, unless all its values are lists, when it holds columns."""
    if isinstance(records, Mapping):
        return records if records and all(map(pd.api.types.is_list_like, records.values())) else [dict(records)]
    for place, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"Each record must be a dict, and record {place} is {quote(record)}.")
    return [dict(record) for record in records]


def _as_narwhals(table: Any) -> Any:
    """Return an eager narwhals frame, or the table as it is if it is no library's frame."""
    table = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(table, nw.Series):
        return table.to_frame()
    if isinstance(table, nw.LazyFrame):
        return table.collect()
    if not isinstance(table, nw.DataFrame) and hasattr(table, "__arrow_c_stream__"):
        return nw.from_arrow(table, backend="pyarrow")
    return table


def _as_pandas(column: "nw.Series[Any]") -> pd.Series:
    # The libraries' own `to_pandas` needs pyarrow, which is optional.
    dtype = column.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    is_full_integers = dtype.is_integer() and not column.null_count()
    if dtype.is_float() or dtype == nw.Datetime or is_full_integers:
        return pd.Series(column.to_numpy())
    is_categorical = dtype in (nw.Categorical, nw.Enum)
    return pd.Series(column.to_list(), dtype="category" if is_categorical else object)
