"""From cells to typed columns, by a schema that is learned from the training table and saved with the model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.tables import vectors
from ridgeless.tables.cells import MISSING, Array, CellError, Values, as_cells, blanked, locate, quote
from ridgeless.tables.dates import FIRST_YEAR, first_year_of, proven_order, read_dates
from ridgeless.tables.kinds import Kind, guess_kind
from ridgeless.tables.names import find_names
from ridgeless.tables.numbers import proven_mark, read_numbers, read_plain
from ridgeless.tables.units import no_value
from ridgeless.tables.zones import from_clock, have_zone, zone_of

CONVENTIONS = {"number": (".", ","), "date": ("dmy", "mdy", "ymd"), "category": ()}
_RIVAL = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy", "ymd": "ymd"}
_FLAGS = {"false": 0.0, "true": 1.0, "0": 0.0, "1": 1.0}
_OPTIONS = {"number": "--decimal . or --decimal ,", "date": "--date-order dmy, mdy or ymd"}
_JUDGED_DATES = 1000
FLOAT32_ERROR = 1e-7  # A code such as −999.9 may have passed through float32.

# For each kind of column, the convention that holds in a whole table, if any does.
Style = Mapping[str, str | None]
# A data frame, or its columns by name.
Columns: TypeAlias = pd.DataFrame | Mapping[str, pd.Series]


class AmbiguousError(CellError):
    """A cell has two readings, and nothing says which is meant."""


@dataclass(frozen=True)
class ColumnType:
    """How one column's cells are read."""

    kind: Kind
    convention: str | None = None  # The decimal mark or the order of a date, if anything has shown it.
    unit: str = ""  # Dates have one if they are written as numbers.
    gaps: tuple[str, ...] = ()  # These cells are missing, beside the usual ones.
    zone: str | None = None  # Training's times had this zone, or "" if they had none.
    first_year: int = FIRST_YEAR  # Years of two digits are this one or later.
    cased: bool = False  # Letter case tells categories apart.
    vector_length: int = 0  # The column is an entry of a vector this long.

    @property
    def unprovable(self) -> str | None:
        """No cell can prove that the year comes first, and 25/03/04 would seem to prove that the day does."""
        return "ymd" if self.convention == "ymd" else None

    @property
    def gap_numbers(self) -> list[float]:
        numbers = [read_numbers([gap], proven_mark([gap]) or ".").item() for gap in self.gaps]
        return list(filter(np.isfinite, numbers))

    def with_gaps(self, gaps: Collection[str]) -> Self:
        return replace(self, gaps=tuple(dict.fromkeys([*self.gaps, *gaps]))) if gaps else self

    def shown_by(self, cells: pd.Series) -> Self:
        """Take the convention that the column's own text proves, unless there is one already."""
        if self.convention or self.kind == "category" or cells.dtype.kind != "O":
            return self
        texts = (cell.strip() for cell in cells.tolist() if isinstance(cell, str))
        prove = proven_mark if self.kind == "number" else proven_order
        return replace(self, convention=prove(texts))

    def read(self, cells: pd.Series, doubt_point: bool = False) -> "TypedColumn":
        """Read a column, or raise a `CellError` that names the first cell that does not fit.

        Without a convention, 1,234 and 03/04/2025 are ambiguous. `doubt_point` says that 1.234 is too.
        """
        given = blanked(cells, self.gaps)
        if self.kind == "category":
            distinct = Values.of(given, MISSING)
            values = distinct.by_row(np.array(distinct.labels(), dtype=object), None)
        elif self.kind == "date":
            values = self._read_dates(given)
        else:
            values = self._read_numbers(given, doubt_point)
        return TypedColumn(cells, self, values)

    def _read_dates(self, cells: pd.Series) -> Array:
        if cells.dtype.kind == "M":
            moments = pd.to_datetime(cells, utc=True, cache=False).dt.tz_localize(None).to_numpy("datetime64[us]")
        else:
            moments = self._parse(cells, doubt_point=False)
        if not self.zone:
            return moments
        return np.where(have_zone(cells), moments, from_clock(moments, self.zone))

    def _read_numbers(self, cells: pd.Series, doubt_point: bool) -> Array:
        if cells.dtype.kind in "biuf":
            numbers = cells.to_numpy(np.float64, na_value=np.nan)
        else:
            numbers = read_plain(cells.tolist(), self.convention)
        if numbers is None:
            numbers = self._parse(cells, doubt_point)
        for code in self.gap_numbers:  # It may be spelled in another way, as -999,00 is.
            numbers = np.where(np.isclose(numbers, code, rtol=FLOAT32_ERROR, atol=0), np.nan, numbers)
        infinite = np.isinf(numbers)
        if infinite.any():
            problem = f"{locate(cells, infinite)} is infinite. Correct or empty the cell."
            raise CellError(problem, "--missing names cells that mean a gap.")
        return numbers

    def _parse(self, cells: pd.Series, doubt_point: bool) -> Array:
        distinct = Values.of(cells, no_value(self.unit))
        known = self.shown_by(cells).convention
        convention = known or CONVENTIONS[self.kind][0]
        found = self._values(distinct, convention)
        stray = pd.isna(found)
        if stray.any():
            raise self._stray_error(distinct, stray, convention)
        if not known:
            self._refuse_two_readings(distinct, found, _RIVAL[convention], doubt_point)
        return distinct.by_row(found, None)

    def _values(self, distinct: Values, convention: str) -> Array:
        if self.kind == "date":
            # A spreadsheet that has lost a date's format writes its serial number.
            return read_dates(distinct.cells, convention, self.unit or "serial days", self.first_year)
        if all(str(cell).lower() in _FLAGS for cell in distinct.cells):
            return np.array([_FLAGS[str(cell).lower()] for cell in distinct.cells])
        return read_numbers(distinct.cells, convention, self.unit or None)

    def _refuse_two_readings(self, distinct: Values, found: Array, rival: str, doubt_point: bool) -> None:
        in_doubt = np.ones(len(found), dtype=bool)
        if self.kind == "number" and not doubt_point:
            in_doubt = np.array(["," in str(cell) for cell in distinct.cells], dtype=bool)
        if not in_doubt.any():
            return
        other = self._values(distinct, rival)
        unsure = in_doubt & pd.notna(other) & (other != found)
        if not unsure.any():
            return
        if self.kind == "number":
            doubt = "its mark may separate decimals or thousands. Write the column as in 1234.5."
        else:
            doubt = "the day or the month may come first. Write the column as in 2025-12-31."
        raise AmbiguousError(f"{distinct.locate(unsure)} is ambiguous: {doubt}", f"Or give {_OPTIONS[self.kind]}")

    def _stray_error(self, distinct: Values, stray: Array, convention: str) -> CellError:
        unreadable = stray & pd.isna(self._values(distinct, _RIVAL[convention]))
        if not unreadable.any():
            what = "decimal mark" if self.kind == "number" else "order"
            problem = f"is not a {self.kind} with the column's {what}, {convention!r}. Write the column in one way."
            return CellError(f"{distinct.locate(stray)} {problem}", f"Or give {_OPTIONS[self.kind]}")
        others = f"{self.kind}s in {quote(self.unit)}" if self.unit else f"{self.kind}s"
        return CellError(
            f"{distinct.locate(unreadable)} is not a {self.kind}, in a column of {others}. Correct or empty the cell.",
            "--missing names cells that mean a gap. "
            "For fitting, --categorical reads the column as categories, and --ignore leaves it out.",
        )


Schema = dict[str, ColumnType]


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """A column's cells, indexed by the row numbers that the user sees, and their meaning."""

    cells: pd.Series
    type: ColumnType
    values: Array  # Floats with NaN, naive datetimes with NaT, or trimmed text with None.

    @property
    def missing(self) -> Array:
        return pd.isna(self.values)

    @property
    def is_na(self) -> Array:
        """Where a cell is NA, the one spelling of "missing" that is also a name: Namibia, or North America."""
        return np.array([str(cell).strip() == "NA" for cell in self.cells.tolist()], dtype=bool)

    def take(self, rows: Array) -> "TypedColumn":
        return self if rows.all() else TypedColumn(self.cells[rows], self.type, self.values[rows])


class Table(dict[str, TypedColumn]):
    """Typed columns by name."""

    @property
    def rows(self) -> int:
        return max((len(column.values) for column in self.values()), default=0)

    def take(self, rows: Array) -> "Table":
        return Table({name: column.take(rows) for name, column in self.items()})

    @classmethod
    def read(cls, columns: Columns, schema: Schema, doubt_point: bool = False) -> Self:
        """Read columns that have the schema's names, as `select` gives them."""
        by_name = dict(columns.items())
        return cls({name: own.read(by_name[name], doubt_point) for name, own in schema.items()})

    @classmethod
    def of(cls, X: Any) -> Self:
        """Read any data frame or array by what its own cells show."""
        cells = as_cells(X)
        shown = observe(cells, {})
        return cls.read(select(cells, shown), settle(shown, {}))


def select(cells: pd.DataFrame, schema: Schema, where: str = "The table") -> dict[str, pd.Series]:
    """Find the schema's columns, however their names are spelled, and whether or not a vector is in one column."""
    lengths = {name: own.vector_length for name, own in schema.items()}
    cells = vectors.with_entries(cells, lengths, where)
    found = find_names(schema, cells.columns, where)
    repeated = cells.columns[cells.columns.duplicated() & cells.columns.isin(found.values())]
    if len(repeated):
        raise InputError(f"Two columns are named {quote(repeated[0])}. Rename one.")
    by_name = dict(cells.items())
    return {name: by_name[found[name]] for name in schema}


def observe(columns: Columns, known: Schema, gaps: Collection[str] = ()) -> Schema:
    """Return what each column's own cells show, in addition to what is `known` of it."""
    shown = {}
    for name, cells in columns.items():
        own = known.get(name) or _guess(cells, gaps)
        shown[name] = own.with_gaps(gaps).shown_by(cells)
    return shown


def settle(shown: Schema, given: Style) -> Schema:
    """Give each column the convention that is given, or else its own, or else the one that the others agree on."""
    agreed = agreed_style(shown)
    return {
        name: replace(own, convention=given.get(own.kind) or own.convention or agreed.get(own.kind))
        for name, own in shown.items()
    }


def agreed_style(schema: Schema) -> Style:
    """Return the conventions that some columns have and none goes against. A disputed one is None."""
    style: dict[str, str | None] = {}
    for own in schema.values():
        if own.convention:
            agrees = style.get(own.kind, own.convention) == own.convention
            style[own.kind] = own.convention if agrees else None
    return style


def _guess(cells: pd.Series, gaps: Collection[str]) -> ColumnType:
    try:
        cells = blanked(cells, gaps)
        kind, unit = guess_kind(cells)
    except CellError:  # A column that nobody asks for may hold anything. If it is read, the error comes again.
        return ColumnType("category")
    if kind != "date":
        return ColumnType(kind, unit=unit)
    step = 1 + len(cells) // _JUDGED_DATES
    return ColumnType(kind, unit=unit, zone=zone_of(cells), first_year=first_year_of(cells.iloc[::step].tolist()))
