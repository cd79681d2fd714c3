"""The features of one ordinary row, in microseconds. Any row that might call for a note is left to the whole reader."""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array
from ridgeless.tables.columns import Column
from ridgeless.tables.encoders import Number, as_floats
from ridgeless.tables.schema import Table
from ridgeless.tables.surprises import lost_levels

# A gap is ordinary in a column that had them in this share of its training rows.
_ORDINARY_GAPS = 0.03
_MOST_REMEMBERED = 10_000
# pandas may give a row's whole numbers as floats, and from here on that changes them.
_EXACT_FLOATS = 2.0**53

Features = list[float] | None


class OneRowReader:
    def __init__(self, columns: list[Column]) -> None:
        self._cells = [_CellReader(column) for column in columns]

    def __call__(self, X: Any) -> Array | None:
        """Return features of shape (1, n_features) if X is one record or a pandas frame of one row, or else None."""
        record = _as_record(X)
        if record is None:
            return None
        features = []
        for reader in self._cells:
            own = reader(record[reader.name]) if reader.name in record else None
            if own is None:
                return None
            features += own
        return np.array([features])


class _CellReader:
    def __init__(self, column: Column) -> None:
        summary = column.summary
        self.name = column.name
        self._column = column
        self._kind = column.kind if summary else "unknown"
        self._limits = (summary.low, summary.high) if summary else (0, 0)
        self._takes_gaps = summary is not None and summary.n_gaps > _ORDINARY_GAPS * summary.n_rows
        self._gap_codes = column.type.gap_numbers
        self._has_levels = bool(column.named)
        self._remembered: dict[tuple[type, Any], Features] = {}

    def __call__(self, cell: Any) -> Features:
        cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
        if cell is pd.NA or (isinstance(cell, float) and math.isnan(cell)):
            cell = None
        if not (self._has_levels and isinstance(cell, str | int | float | None)):
            return self._read(cell)
        spelling = type(cell), cell  # Looking a level up is slow, so each spelling is read once.
        if spelling not in self._remembered:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered[spelling] = self._read(cell)
        return self._remembered[spelling]

    def _read(self, cell: Any) -> Features:
        if cell is None and not self._takes_gaps:
            return None
        if self._kind == "number" and isinstance(cell, int | float | None):
            return self._of_number(math.nan if cell is None else float(cell))
        if self._kind == "date" and isinstance(cell, datetime.datetime) and cell is not pd.NaT:
            is_plain = cell.tzinfo is None and not self._column.type.zone
            return self._of_number(as_floats(np.array([cell], "datetime64[us]")).item()) if is_plain else None
        if self._kind == "category" and isinstance(cell, str | int | float | None):
            return None if isinstance(cell, float) and abs(cell) >= _EXACT_FLOATS else self._of_category(cell)
        return None

    def _of_number(self, value: float) -> Features:
        if math.isinf(value) or any(math.isclose(value, code, rel_tol=1e-6) for code in self._gap_codes):
            return None
        features: list[float] = []
        for encoder in self._column.encoders:
            features += (
                [encoder.of_one(value)] if isinstance(encoder, Number) else encoder(np.array([value]))[0].tolist()
            )
        low, high = self._limits
        return features if low <= features[0] <= high else None

    def _of_category(self, cell: Any) -> Features:
        column = self._column
        found = column.type.read(pd.Series([cell]))
        level = column.recognise(found.values)
        is_ordinary = level[0] in column.levels and (level[0] != "" or self._takes_gaps)
        if not is_ordinary or any(lost_levels([column], Table({self.name: found}))):
            return None
        return np.hstack([encoder(level) for encoder in column.encoders])[0].tolist()


def _as_record(X: Any) -> Mapping[Any, Any] | None:
    if isinstance(X, list) and len(X) == 1:
        X = X[0]
    elif isinstance(X, pd.DataFrame) and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.iloc[0].tolist(), strict=True))
    return X if type(X) is dict else None
