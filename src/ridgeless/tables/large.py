"""A table that is too large to hold, and its features in a temporary file."""

import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ridgeless.engine.mapped import spool
from ridgeless.tables.cells import Array
from ridgeless.tables.columns import NEARLY_UNIQUE_SHARE, Column, counts_rows
from ridgeless.tables.encoders import TargetMean, levels_of
from ridgeless.tables.folds import Folds
from ridgeless.tables.schema import Table, TypedColumn
from ridgeless.tables.text import Crossed, Text


@dataclass(frozen=True, eq=False)
class LargeTable:
    rows: int
    sample: Table
    places: Array  # These are the sample's positions among all rows.
    batches: Callable[[Collection[str]], Iterator[Table]]  # Each call reads all rows of the named columns.

    def counters(self) -> list[str]:
        """Return the columns that number the rows. In a sample, their numbers are distinct but no longer a run."""
        return [name for name, column in self.sample.items() if self._counts_rows(column)]

    def repeating(self, names: Collection[str]) -> list[str]:
        """Return those of the columns of categories whose values recur among all rows, as a sample may not show."""
        digests: dict[str, list[Array]] = {name: [] for name in names}
        for table in self.batches(names) if names else ():
            for name, column in table.items():
                levels = levels_of(column.values[~column.missing])
                digests[name].append(pd.util.hash_array(levels))
        repeating = []
        for name, parts in digests.items():
            present = np.concatenate(parts)
            if len(np.unique(present)) < NEARLY_UNIQUE_SHARE * len(present):
                repeating.append(name)
        return repeating

    def encode(
        self, columns: list[Column], targets: Array | None, folds: Folds | None, texts: dict[str, Crossed]
    ) -> tuple[list[Column], Array]:
        """Return the columns with their mean targets taken from all rows, and the mapped features."""
        refitted = {}
        crossed = {}
        if targets is not None:
            by_target = [column for column in columns if _has_target_mean(column)]
            for column, levels in self._levels(by_target):
                refitted[column.name] = _with_target_mean(column, TargetMean.fit(levels, targets)).counted(levels)
                crossed[column.name] = spool([TargetMean.cross_fit(levels, targets, folds)])
        columns = [refitted.get(column.name, column) for column in columns]
        features = spool(self._features(columns, crossed, texts))
        return columns, features

    def _counts_rows(self, column: TypedColumn) -> bool:
        if column.type.kind != "number":
            return False
        values = column.values
        if not counts_rows(values, self.rows):
            return False
        return bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)

    def _levels(self, columns: list[Column]) -> Iterator[tuple[Column, Array]]:
        if not columns:
            return
        parts: dict[str, list[Array]] = {column.name: [] for column in columns}
        for batch in self._values(columns):
            for name, values in batch.items():
                # Rows share each level's text, so that they take one pointer each.
                levels = [sys.intern(level) for level in (values if values.dtype == object else levels_of(values))]
                parts[name].append(np.array(levels, dtype=object))
        for column in columns:
            yield column, np.concatenate(parts.pop(column.name))

    def _features(self, columns: list[Column], crossed: dict[str, Array], texts: dict[str, Crossed]) -> Iterator[Array]:
        start = 0
        for batch in self._values(columns):
            stop = start + len(batch[columns[0].name])
            rows = slice(start, stop)
            features = []
            for column in columns:
                values = batch[column.name]
                for encoder in column.encoders:
                    if isinstance(encoder, Text):
                        features.append(texts[column.name](values, rows))
                    elif isinstance(encoder, TargetMean):
                        features.append(crossed[column.name][rows])
                    else:
                        features.append(encoder(values))
            yield np.hstack(features)
            start = stop

    def _values(self, columns: list[Column]) -> Iterator[dict[str, Array]]:
        for table in self.batches([column.name for column in columns]):
            yield {column.name: column.values_of(table[column.name]) for column in columns}


def _has_target_mean(column: Column) -> bool:
    return any(isinstance(encoder, TargetMean) for encoder in column.encoders)


def _with_target_mean(column: Column, means: TargetMean) -> Column:
    encoders = [means if isinstance(encoder, TargetMean) else encoder for encoder in column.encoders]
    return replace(column, encoders=encoders)
