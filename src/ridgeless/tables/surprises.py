"""Notes on cells of a sort that training never showed."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ridgeless.tables.cells import quote
from ridgeless.tables.columns import Column
from ridgeless.tables.encoders import MOST_LEVELS, Missing, OneHot, levels_of
from ridgeless.tables.labels import retyped
from ridgeless.tables.schema import Table, TypedColumn
from ridgeless.tables.vectors import vector_name
from ridgeless.tables.zones import have_zone

_EXAMPLES = 5
_JUDGED_TIMES = 1000


class Surprises:
    """It looks at any number of batches, and has each note once. It passes over the `tolerated` share of odd cells."""

    def __init__(self, columns: list[Column], tolerated: float = 0.0) -> None:
        self._tolerated = tolerated
        self._columns = columns
        self._notes: dict[tuple[str, str], str] = {}
        self._n_rows = 0
        self._n_unseen: Counter[str] = Counter()
        self._unseen: dict[str, list[str]] = {}

    def look(self, table: Table) -> None:
        self._n_rows += table.rows
        for column in self._columns:
            found = table[column.name]
            if column.kind == "category":
                self._count_unseen(column, found)
            name = vector_name(column.name) if column.type.vector_length else column.name
            has_many_gaps = found.missing.sum() > self._tolerated * table.rows
            for check in (_gaps, _zone, _date_order) if has_many_gaps else (_zone, _date_order):
                finding = check(column, found)
                if finding:
                    self._notes.setdefault((check.__name__, str(name)), f"Column {quote(name)} {finding}")

    def notes(self) -> Iterator[str]:
        yield from self._notes.values()
        for column in self._columns:
            # Beside many or rare categories a few new ones are to be expected, but not most.
            allowed = self._n_rows * (0.5 if _has_many_levels(column) else self._tolerated)
            if self._n_unseen[column.name] <= allowed or not any(column.levels):
                continue
            examples = ", ".join(map(quote, self._unseen[column.name]))
            is_cut = _has_many_levels(column) and len(column.levels) <= MOST_LEVELS
            seen = "seldom or never saw" if is_cut or _has_blanks(column) else "never saw"
            yield f"Column {quote(column.name)} has categories that the model {seen}, such as {examples}."

    def _count_unseen(self, column: Column, found: TypedColumn) -> None:
        known = {"", *column.levels}
        unseen = [level for level in column.recognise(found.values) if level not in known]
        self._n_unseen[column.name] += len(unseen)
        examples = {*self._unseen.get(column.name, ()), *unseen}
        self._unseen[column.name] = sorted(examples)[:_EXAMPLES]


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


def _has_many_levels(column: Column) -> bool:
    return column.kind == "category" and (column.uses_targets or len(column.encoders[0].suffixes) >= MOST_LEVELS)


def _has_blanks(column: Column) -> bool:
    return any(isinstance(encoder, OneHot) and encoder.blanks for encoder in column.encoders)


def _gaps(column: Column, found: TypedColumn) -> str:
    gaps = found.missing
    if not gaps.any() or (column.kind == "text" and not gaps.all()):
        return ""
    if column.kind == "category":
        may_be_rare = _has_many_levels(column) and not gaps.all()
        are_usual = "" in column.levels or "none" in column.levels or may_be_rare
        meaning = "a new category"
    else:
        are_usual = Missing() in column.encoders
        meaning = "empty text" if column.kind == "text" else "its median"
    if not are_usual:
        return f"has gaps, first in row {found.cells.index[gaps.argmax()]}. They count as {meaning}."
    return ""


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
