"""Notes on a later table: how its columns have drifted, and where its cells are read in another way."""

from collections.abc import Iterator

import numpy as np

from ridgeless.tables.cells import quote
from ridgeless.tables.columns import Column
from ridgeless.tables.drift import Drift
from ridgeless.tables.encoders import levels_of
from ridgeless.tables.labels import retyped
from ridgeless.tables.schema import Table, TypedColumn
from ridgeless.tables.zones import have_zone

_JUDGED_TIMES = 1000


class Surprises:
    """It looks at any number of batches, and has each note once."""

    def __init__(self, columns: list[Column]) -> None:
        self.drift = Drift(columns)
        self._dates = [column for column in columns if column.kind == "date"]
        self._notes: dict[str, None] = {}

    def look(self, table: Table) -> None:
        self.drift.look(table)
        for column in self._dates:
            findings = (check(column, table[column.name]) for check in (_zone, _date_order))
            self._notes |= {f"Column {quote(column.name)} {finding}": None for finding in findings if finding}

    def notes(self) -> list[str]:
        return [*self._notes, *self.drift.notes()]


def lost_levels(columns: list[Column], table: Table) -> Iterator[str]:
    """`pandas.read_csv` reads None as missing, and 01 as 1. Neither can be undone if both are categories."""
    for column in columns:
        found = table[column.name]
        if "none" in column.levels and found.cells.hasnans and "none" not in levels_of(found.values):
            change = "has missing cells, and pandas.read_csv reads its category None as missing"
        elif found.cells.dtype.kind in "biuf" and len(set(map(retyped, column.levels))) < len(column.levels):
            change = "is not text, and pandas.read_csv reads some of its categories, such as 01 and 1, as one value"
        else:
            continue
        remedy = "If the table came from there, read it with dtype=str and keep_default_na=False."
        yield f"Column {quote(column.name)} {change}. {remedy}"


def _zone(column: Column, found: TypedColumn) -> str:
    zone = column.type.zone
    if zone is None:
        return ""
    zoned = have_zone(found.cells[~found.missing].iloc[:_JUDGED_TIMES])
    if zone and not np.all(zoned):
        return f"has times with no zone. They are taken to be in {zone}, as in training."
    if not zone and zoned.any():
        return "has times with a zone, and in training had none. They are taken in UTC."
    return ""


def _date_order(column: Column, found: TypedColumn) -> str:
    now = found.type.convention
    before = column.type.convention
    return f"is read as {now}, and in training as {before}." if {now, before} == {"dmy", "mdy"} else ""
