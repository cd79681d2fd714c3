"""One decimal mark and one date order for each column of a table, however the table is cut into chunks."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from ridgeless.tables.cells import AmbiguousError, Kind, Style, evidence, guess_kind, interpret


class Conventions:
    """The user's options come first, then the column's own cells, then the other columns if they agree.

    `usual`, the conventions of a model's training file, settles what the whole table leaves open.
    `chunks` reads the whole table again. It is called only if a cell needs it, and at most once.
    """

    def __init__(self, chunks: Callable[[], Iterable[pd.DataFrame]], style: Style, usual: Style) -> None:
        if usual.date_order == "ymd":  # no cell can prove that order, and 25/03/04 would seem to prove another
            style = _fill(style, Style(date_order="ymd"))
        self._chunks, self._given, self._usual = chunks, style, usual
        self._own: dict[Hashable, Style] = {}
        self._shared: Style | None = None

    def interpret(self, column: pd.Series, kind: Kind | None = None) -> pd.Series:
        self._learn(column, kind or guess_kind(column))
        if self._shared is None:
            with suppress(AmbiguousError):  # even 1.234 waits for what the rest of the table says
                return interpret(column, kind, replace(self._own[column.name], doubt_point=True))
            self._shared = self._survey()
        return interpret(column, kind, _fill(self._own[column.name], self._shared))

    def _learn(self, column: pd.Series, kind: Kind) -> None:
        known = self._own.setdefault(column.name, self._given)
        if not (known.decimal if kind == "number" else known.date_order):
            self._own[column.name] = _fill(known, evidence(column, kind))

    def _survey(self) -> Style:
        for chunk in self._chunks():
            for _, column in chunk.items():
                with suppress(ValueError):  # a column that nobody asked for may hold anything
                    self._learn(column, guess_kind(column))
        marks = {style.decimal for style in self._own.values()} - {None}
        orders = {style.date_order for style in self._own.values()} - {None}
        marks, orders = marks or {self._usual.decimal}, orders or {self._usual.date_order}
        disputed = len(marks) > 1
        return Style(None if disputed else marks.pop(), orders.pop() if len(orders) == 1 else None, disputed)


def _fill(style: Style, other: Style) -> Style:
    return Style(
        style.decimal or other.decimal, style.date_order or other.date_order, style.doubt_point or other.doubt_point
    )
