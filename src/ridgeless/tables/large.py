"""A table that is too large to hold, and its features in a temporary file."""

import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ridgeless.engine.mapped import spool
from ridgeless.tables.cells import Array
from ridgeless.tables.columns import Column, as_groups
from ridgeless.tables.encoders import TargetMean, levels_of
from ridgeless.tables.schema import Table
from ridgeless.tables.splits import Folds
from ridgeless.tables.text import Crossed, Text


@dataclass(frozen=True, eq=False)
class LargeTable:
    rows: int
    sample: Table
    places: Array  # These are the sample's positions among all rows.
    batches: Callable[[Collection[str]], Iterator[Table]]  # Each call reads all rows of the named columns.

    def counters(self) -> list[str]:
        """Return the columns that number the rows. In a sample, their numbers are distinct but no longer a run."""
        numbers = {name: column.values for name, column in self.sample.items() if column.type.kind == "number"}
        return [
            name
            for name, values in numbers.items()
            if 0 <= values.min() <= 0.01 * self.rows
            and 0.99 * self.rows <= values.max() <= self.rows
            and (values % 1 == 0).all()
            and len(np.unique(values)) == len(values)
        ]

    def encode(
        self, columns: list[Column], targets: Array | None, folds: Folds | None, texts: dict[str, Crossed]
    ) -> tuple[list[Column], Array]:
        """Return the columns with their mean targets taken from all rows, and the mapped features."""
        means = {}
        crossed = {}
        if targets is not None:
            by_target = [column for column in columns if any(isinstance(e, TargetMean) for e in column.encoders)]
            for name, levels in self._levels(by_target):
                means[name] = TargetMean.fit(levels, targets)
                crossed[name] = spool([TargetMean.cross_fit(levels, targets, folds)])
        columns = [
            replace(column, encoders=[means[column.name] if isinstance(e, TargetMean) else e for e in column.encoders])
            for column in columns
        ]
        return columns, spool(self._features(columns, crossed, texts))

    def _levels(self, columns: list[Column]) -> Iterator[tuple[str, Array]]:
        parts: dict[str, list[Array]] = {column.name: [] for column in columns}
        for batch in self._values(columns) if columns else ():
            for name, values in batch.items():  # Rows share each level's text, so that they take one pointer each.
                parts[name].append(np.array([*map(sys.intern, levels_of(values))], dtype=object))
        return ((column.name, np.concatenate(parts.pop(column.name))) for column in columns)

    def _features(self, columns: list[Column], crossed: dict[str, Array], texts: dict[str, Crossed]) -> Iterator[Array]:
        rows = slice(0, 0)
        for batch in self._values(columns):
            rows = slice(rows.stop, rows.stop + len(batch[columns[0].name]))
            features = []
            for name, encoder in ((column.name, encoder) for column in columns for encoder in column.encoders):
                if isinstance(encoder, Text):
                    features.append(texts[name](batch[name], rows))
                else:
                    features.append(crossed[name][rows] if isinstance(encoder, TargetMean) else encoder(batch[name]))
            yield np.hstack(features)

    def _values(self, columns: list[Column]) -> Iterator[dict[str, Array]]:
        kinds = {column.name: column.type.kind for column in columns}
        for table in self.batches(kinds):
            yield {
                name: (own if own.type.kind == kinds[name] else as_groups(own)).values for name, own in table.items()
            }
