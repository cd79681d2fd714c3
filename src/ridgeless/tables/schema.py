"""From cells to typed columns, by a schema that is learned from the training table and saved with the model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.tables.cells import MISSING, Array, CellError, Values, as_cells, locate, quote
from ridgeless.tables.dates import proven_order, read_dates
from ridgeless.tables.kinds import Kind, guess_kind
from ridgeless.tables.names import find_names
from ridgeless.tables.numbers import proven_mark, read_numbers, read_plain
from ridgeless.tables.units import no_value

CONVENTIONS = {"number": (".", ","), "date": ("dmy", "mdy", "ymd"), "category": ()}
_RIVAL = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy", "ymd": "ymd"}
_FLAGS = {"false": 0.0, "true": 1.0, "0": 0.0, "1": 1.0}
_OPTIONS = {"number": "--decimal . or --decimal ,", "date": "--date-order dmy, mdy or ymd"}

# For each kind of column, the convention that holds in a whole table, if any does.
Style = Mapping[str, str | None]


class AmbiguousError(CellError):
    """A cell has two readings, and nothing says which is meant."""


@dataclass(frozen=True)
class ColumnType:
    """How one column's cells are read."""

    kind: Kind
    convention: str | None = None  # The decimal mark or the order of a date, if anything has shown it.
    unit: str = ""
    per_batch: bool = False  # The convention is a guess, which what a batch proves outranks.

    @property
    def unprovable(self) -> str | None:
        """No cell can prove that the year comes first, and 25/03/04 would seem to prove that the day does."""
        return "ymd" if self.convention == "ymd" else None

    def shown_by(self, cells: pd.Series) -> Self:
        """Take the convention that the column's own text proves, unless there is one already."""
        if self.convention or self.kind == "category" or cells.dtype.kind != "O":
            return self
        texts = (cell.strip() for cell in cells.tolist() if isinstance(cell, str))
        return replace(self, convention=proven_mark(texts) if self.kind == "number" else proven_order(texts))

    def read(self, cells: pd.Series, binding: bool = False, doubt_point: bool = False) -> "TypedColumn":
        """Read a column, or raise a `CellError` that names the first cell that does not fit.

        Unless the convention is `binding`, the cells may prove the other one, but only if that changes no cell's
        meaning. A cell thus never has one value alone and another in a batch. `doubt_point` says that 1.234 is
        ambiguous without a convention, as 1,234 always is.
        """
        if self.kind == "category":
            distinct = Values.of(cells, MISSING)
            values = distinct.by_row(np.array(distinct.labels(), dtype=object), None)
        elif self.kind == "date" and cells.dtype.kind == "M":
            values = pd.to_datetime(cells, utc=True, cache=False).dt.tz_localize(None).to_numpy("datetime64[us]")
        elif self.kind == "number" and cells.dtype.kind in "biuf":
            values = cells.to_numpy(np.float64, na_value=np.nan)
        elif self.kind == "number" and (plain := read_plain(cells.tolist(), self.convention)) is not None:
            values = plain
        else:
            values = self._parse(Values.of(cells, no_value(self.unit)), binding, doubt_point)
        if self.kind == "number" and (infinite := np.isinf(values)).any():
            raise CellError(f"{locate(cells, infinite)} is infinite. Correct or empty the cell.")
        return TypedColumn(cells, self, values)

    def _parse(self, distinct: Values, binding: bool, doubt_point: bool) -> Array:
        fixed = self.unprovable or (binding and self.convention)
        proven = None if fixed else replace(self, convention=None).shown_by(distinct.column).convention
        convention = proven or self.convention or CONVENTIONS[self.kind][0]
        found = self._values(distinct, convention)
        if (stray := pd.isna(found)).any():
            raise self._stray_error(distinct, stray, convention)
        if convention != self.convention and not (proven and self.per_batch):
            # With no convention, a lone number that has no comma is read with a point, and other cells need proof.
            pointed = np.array(["," not in str(cell) for cell in distinct.cells], dtype=bool)
            pointed &= self.kind == "number" and not doubt_point
            at_risk = (bool(self.convention) | (pointed & (proven == ","))) if proven else ~pointed
            rival = self._values(distinct, _RIVAL[convention]) if at_risk.any() else found
            if (unsure := at_risk & pd.notna(rival) & (rival != found)).any():
                raise self._ambiguous_error(distinct, unsure, proven)
        return distinct.by_row(found, None)

    def _values(self, distinct: Values, convention: str) -> Array:
        if self.kind == "date":
            return read_dates(distinct.cells, convention)
        if all(str(cell).lower() in _FLAGS for cell in distinct.cells):
            return np.array([_FLAGS[str(cell).lower()] for cell in distinct.cells])
        return read_numbers(distinct.cells, convention, self.unit or None)

    def _stray_error(self, distinct: Values, stray: Array, convention: str) -> CellError:
        if not (unreadable := stray & pd.isna(self._values(distinct, _RIVAL[convention]))).any():
            what = "decimal mark" if self.kind == "number" else "order"
            problem = f"is not a {self.kind} with the column's {what}, {convention!r}. Write the column in one way."
            return CellError(f"{distinct.locate(stray)} {problem}", f"Or give {_OPTIONS[self.kind]}")
        others = f"{self.kind}s in {quote(self.unit)}" if self.unit else f"{self.kind}s"
        return CellError(
            f"{distinct.locate(unreadable)} is not a {self.kind}, in a column of {others}. Correct or empty the cell.",
            "For fitting, --categorical reads the column as categories, and --ignore leaves it out.",
        )

    def _ambiguous_error(self, distinct: Values, unsure: Array, proven: str | None) -> CellError:
        doubt = "the day or the month may come first"
        plain = "2025-12-31"
        if self.kind == "number":
            doubt = "its mark may separate decimals or thousands"
            plain = "1234.5"
        doubt += ", and the other cells are not written as in training" if proven else ""
        problem = f"{distinct.locate(unsure)} is ambiguous: {doubt}. Write the column as in {plain}."
        return AmbiguousError(problem, f"Or give {_OPTIONS[self.kind]}")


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
    def read(cls, cells: pd.DataFrame, schema: Schema, **options: bool) -> Self:
        """Read the schema's columns, which are found by name. `options` are those of `ColumnType.read`."""
        found = find_names(schema, cells.columns, "The table")
        by_name = dict(cells.items())
        if len(repeated := cells.columns[cells.columns.duplicated() & cells.columns.isin(found.values())]):
            raise InputError(f"Two columns are named {quote(repeated[0])}. Rename one.")
        return cls({name: schema[name].read(by_name[found[name]], **options) for name in schema})

    @classmethod
    def of(cls, X: Any, schema: Schema | None = None) -> Self:
        """Read any data frame or array by this schema, or else by one that is learned from it."""
        if isinstance(X, cls):
            return X
        cells = as_cells(X)
        return cls.read(cells, schema or settle(observed := observe(cells, {}), agreed_style(observed)))


def observe(cells: pd.DataFrame, known: Schema) -> Schema:
    """Return what each column's own cells show, in addition to what is `known` of it."""
    return {name: (known.get(name) or _guess(column)).shown_by(column) for name, column in cells.items()}


def settle(schema: Schema, style: Style) -> Schema:
    """Give the table's conventions to the columns that have none of their own."""
    return {name: replace(own, convention=own.convention or style.get(own.kind)) for name, own in schema.items()}


def agreed_style(schema: Schema) -> Style:
    """Return the conventions that some columns have and none goes against. A disputed one is None."""
    style: dict[str, str | None] = {}
    for own in schema.values():
        if own.convention:
            style[own.kind] = own.convention if style.get(own.kind, own.convention) == own.convention else None
    return style


def _guess(cells: pd.Series) -> ColumnType:
    try:
        kind, unit = guess_kind(cells)
    except CellError:  # A column that nobody asks for may hold anything. If it is read, the error comes again.
        return ColumnType("category")
    return ColumnType(kind, None, unit)
