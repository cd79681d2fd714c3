"""How a table is read, for training and later. A file and a data frame go the same way."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import InputError, some
from ridgeless.tables import vectors
from ridgeless.tables.cells import as_cells, as_label, lists_spellings, quote
from ridgeless.tables.dates import EPOCHS
from ridgeless.tables.gaps import find_gap_codes
from ridgeless.tables.schema import (
    CONVENTIONS,
    AmbiguousError,
    Columns,
    ColumnType,
    Schema,
    Style,
    Table,
    agreed_style,
    observe,
    select,
    settle,
)


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file, in the options of these names. Whatever is None is found from the file."""

    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    separator: str | None = None  # One character, or "tab".
    sheet: str | None = None  # A name, or a number from 1.
    header_row: int | None = None  # A number from 1, or 0 for no header.
    last_row: int | None = None
    missing: Any = None  # One cell that means a gap, or several.

    def __post_init__(self) -> None:
        if self.decimal not in (None, *CONVENTIONS["number"]):
            raise InputError(f"{self.decimal!r} is no decimal mark. Give `decimal` . or ,")
        if self.date_order not in (None, *CONVENTIONS["date"]):
            raise InputError(f"{self.date_order!r} is no order of a date. Give `date_order` dmy, mdy or ymd.")

    @property
    def style(self) -> Style:
        return {kind: given for kind, given in (("number", self.decimal), ("date", self.date_order)) if given}

    @property
    def gaps(self) -> tuple[str, ...]:
        if self.missing is None:
            return ()
        cells = [self.missing] if isinstance(self.missing, str) or not np.iterable(self.missing) else self.missing
        return tuple(as_label(cell).strip() for cell in cells)


def read_training_frame(X: Any, options: ReadOptions, categorical: Collection[str] = ()) -> Table:
    """Learn a data frame's schema, and read it."""
    cells = as_cells(X)
    cells = vectors.spread(cells, vectors.find_vectors(cells, but=categorical))
    shown = observe(cells, dict.fromkeys(categorical, ColumnType("category")), options.gaps)
    schema = training_schema(cells, shown, options)
    return Table.read(select(cells, schema), schema)


def training_schema(cells: pd.DataFrame, shown: Schema, options: ReadOptions) -> Schema:
    """Settle the conventions, and add what the columns' names and declared types say."""
    schema = settle(shown, options.style)
    lengths = vectors.lengths_by_name(schema)
    for name, column in cells.items():
        length = lengths.get(vectors.vector_name(name) or "", 0) if name.endswith("]") else 0
        schema[name] = replace(schema[name], cased=lists_spellings(column), vector_length=length)
    return schema


def with_gap_codes(table: Table, options: ReadOptions) -> Table:
    """Read numbers such as −999 as gaps, unless the user has named the gaps."""
    if options.missing is not None:
        return table
    table = Table(table)
    for name, codes in find_gap_codes(table).items():
        column = table[name]
        values = np.where(np.isin(column.values, [float(code) for code in codes]), np.nan, column.values)
        table[name] = replace(column, type=column.type.with_gaps(codes), values=values)
    return table


def training_notes(table: Table, options: ReadOptions) -> Iterator[str]:
    """Say where numbers were taken for something else."""
    columns_by_code: dict[str, list[str]] = {}
    for name, column in table.items():
        if column.type.kind == "date" and column.type.unit:
            yield f"Column {quote(name)} is read as dates, in {EPOCHS[column.type.unit].meaning}."
        if options.missing is None and column.type.gaps:
            as_written = replace(column.type, gaps=()).read(column.cells[column.missing]).values
            for code in column.type.gaps:
                if float(code) in as_written:
                    columns_by_code.setdefault(code, []).append(quote(name))
    for code, names in columns_by_code.items():
        yield f"{code} lies far outside the other values of {some(names)}, so it is a gap (`missing` overrules)."


def read_later_frame(X: Any, trained: Schema) -> Table:
    """Read a data frame's columns of a model's schema."""
    cells = as_cells(X)
    columns = select(cells, trained)
    shown = observe(columns, unsettled(trained, ReadOptions()))
    try:
        return Table.read(columns, shown, doubt_point=True)
    except AmbiguousError:
        style = agreed_style(observe(unselected(cells, columns), {}) | shown)
    return Table.read(columns, later_schema(shown, style, trained, agreed_style(trained)), disputes_mark(style))


def unselected(cells: pd.DataFrame, selected: Columns) -> pd.DataFrame:
    """Return the columns that a model does not use. They too may show a table's conventions."""
    used = [column.name for _, column in selected.items()]
    return cells.loc[:, ~cells.columns.isin(used)]


def unsettled(trained: Schema, options: ReadOptions) -> Schema:
    """A later table may have other conventions than training had, so they are left for its cells to show."""
    given = options.style
    return {
        name: replace(own, convention=given.get(own.kind) or own.unprovable).with_gaps(options.gaps)
        for name, own in trained.items()
    }


def later_schema(shown: Schema, style: Style, trained: Schema, usual: Style) -> Schema:
    """Settle each column by its own cells, by its table's `style`, or as in training, whose style was `usual`."""
    schema = {}
    for name, own in shown.items():
        fallback = trained[name].convention
        # If the training table's columns disagreed, then one column says nothing about another.
        if usual.get(own.kind) or not fallback:
            fallback = style.get(own.kind, fallback)
        schema[name] = replace(own, convention=own.convention or fallback)
    return schema


def disputes_mark(style: Style) -> bool:
    return "number" in style and style["number"] is None
