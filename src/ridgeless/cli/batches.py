"""Read the rows that a model is to predict, a batch at a time, as its features."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.cli.data import locate, open_data, refuse_for_arrays
from ridgeless.cli.options import split_columns
from ridgeless.cli.output import complain
from ridgeless.errors import InputError, ranges
from ridgeless.files.arrays import feature_chunks
from ridgeless.files.dataset import Dataset
from ridgeless.files.layout import Hints
from ridgeless.files.libsvm import libsvm_chunks
from ridgeless.files.source import TABLES, Source
from ridgeless.files.table import TableFile
from ridgeless.model.inputs import Inputs
from ridgeless.model.target import Classes, Target
from ridgeless.tables.cells import Array, quote
from ridgeless.tables.cells import locate as locate_cell
from ridgeless.tables.columns import Column
from ridgeless.tables.drift import Drift
from ridgeless.tables.names import find_name, name_key
from ridgeless.tables.reading import ReadOptions
from ridgeless.tables.schema import ColumnType, Schema, Table, TypedColumn
from ridgeless.tables.surprises import Surprises

_MOST_BATCH_ROWS = 20_000
_MOST_BATCH_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Batch:
    x: Any
    y: Any = None
    copied: pd.DataFrame = field(default_factory=pd.DataFrame)  # A table's has its row numbers, if nothing else.


@dataclass(frozen=True, eq=False)
class Reader:
    inputs: Inputs
    target: Target
    options: ReadOptions
    drifts: list[Drift] = field(default_factory=list)  # Each table that has been read to its end adds one.

    def to_predict(self, data: str, copy: Collection[str] | None) -> Iterator[tuple[Batch, Array]]:
        """Yield every row, with its number: a table's own, or an array's from 0."""
        return _numbered(self._all_rows(locate(data), copy))

    def has_targets(self, data: str) -> bool:
        """Say whether `to_score` would find targets unasked. Standard input can be read only once, so it has none."""
        if data == "-":
            return False
        source = locate(data)
        if isinstance(source, Dataset):
            return True
        if source.format in TABLES:
            name = name_key(self.target.name or "")
            return bool(name) and name in map(name_key, self._open(source).names)
        return source.format != "npy"

    def to_score(self, data: str, target: str | None) -> Iterator[Batch]:
        """Yield the rows that have a target."""
        source = locate(data)
        skipped: list[int] = []
        if isinstance(source, Source) and source.format in TABLES:
            target = target or self.target.name
            if not target:
                raise InputError(f"The model does not know its target's name. Name {source.name}'s with --target.")
            batches = self._table(source, target, None, skipped)
        elif isinstance(source, Source) and source.format == "libsvm":
            refuse_for_arrays(source.name, target=target)
            batches = self._libsvm(source, skipped)
        else:
            part = open_data(source, target)
            x, y = (part.x_train, part.y_train) if part.x_test is None else (part.x_test, part.y_test)
            batches = iter([self._of_array(source.name, x, y)])
        has_rows = False
        for batch in batches:
            has_rows = True
            yield batch
        if not has_rows:
            raise InputError(f"No row of {source.name} has a target. For predictions alone, use `ridgeless predict`.")
        if skipped:
            complain("note", f"Skipped {len(skipped):,} row(s) of {source.name} with no target: {ranges(skipped)}.")

    def _all_rows(self, source: Source | Dataset, copy: Collection[str] | None) -> Iterator[Batch]:
        """A data set or an .npz file gives its test part, if it has one."""
        if isinstance(source, Source) and source.format in TABLES:
            return self._table(source, None, copy, [])
        refuse_for_arrays(source.name, copy=copy)
        if isinstance(source, Dataset):
            return iter([self._of_array(source.name, source.x_train if source.x_test is None else source.x_test)])
        if source.format == "libsvm":
            return self._libsvm(source)
        return (self._of_array(source.name, x) for x in feature_chunks(source))

    def _of_array(self, name: str, x: Any, y: Any = None) -> Batch:
        self._require_unnamed(name, x.shape[1])
        return Batch(self.inputs.encode(x), y)

    def _require_unnamed(self, name: str, width: int) -> None:
        if self._schema():
            raise InputError(f"The model takes named columns, and {name} has none. Give CSV, xlsx or Parquet.")
        if width != self.inputs.n_columns:
            raise InputError(
                f"{name} has {width:,} features, but the model takes {self.inputs.n_columns:,}. "
                "Give it the same columns."
            )

    def _libsvm(self, source: Source, skipped: list[int] | None = None) -> Iterator[Batch]:
        """If `skipped` is given, the rows with no target are listed there and left out."""
        first = self.inputs.first_index
        indices = range(first, first + max(self.inputs.n_columns, 1))
        done = 0
        notes: list[str] = []
        for x, y, _ in libsvm_chunks(source, indices, notes, self.options.encoding):
            missing = np.isnan(y)
            if skipped is not None:
                skipped += (np.flatnonzero(missing) + done + 1).tolist()
                x = x[~missing]
                y = y[~missing]
            done += len(missing)
            if len(y):
                yield self._of_array(source.name, x, y)
        for note in notes:
            complain("note", note)

    def _table(
        self, source: Source, target: str | None, copy: Collection[str] | None, skipped: list[int]
    ) -> Iterator[Batch]:
        file = self._open(source)
        reading = self.inputs.reading
        schema = self._schema()
        target = target and find_name(target, file.names, file.name)
        copied = _copied_columns(copy or (), file)
        if not schema:
            schema = {name: ColumnType("number") for name in file.names if name != target}
            self._require_unnamed(file.name, len(schema))
        if target in schema:
            raise InputError(
                f"{quote(target)} is one of the model's inputs. Give --target the column that it predicts."
            )
        if target:
            schema[target] = self.target.column_type(reading.decimal)
        surprises = Surprises(self._columns())
        n_cells = min(_MOST_BATCH_CELLS, _MOST_BATCH_ROWS * len(file.names))
        for cells, table in file.chunks(schema, reading.style, n_cells):
            y = None
            if target:
                y = self._targets(table.pop(target))
                known = pd.notna(y)
                skipped += cells.index[~known].tolist()
                table = table.take(known)
                y = y[known]
            surprises.look(table)
            if table.rows:
                yield Batch(self._features(table, file.name), y, cells[copied])
        for note in [*file.notes, *surprises.notes()]:
            complain("note", note)
        if surprises.drift.has_summaries:
            self.drifts.append(surprises.drift)

    def _targets(self, column: TypedColumn) -> Array:
        has_na_class = isinstance(self.target, Classes) and "NA" in self.target.spellings
        return np.where(column.is_na, "NA", column.values) if has_na_class else column.values

    def _features(self, table: Table, where: str) -> Array:
        if self.inputs.encoding is not None:
            return self.inputs.encode(table)
        for column in table.values():
            if column.missing.any():
                cell = locate_cell(column.cells, column.missing)
                raise InputError(f"{where}, {cell} is missing, and this model needs every number. Fill it in.")
        return self.inputs.encode(np.column_stack([column.values for column in table.values()]))

    def _columns(self) -> list[Column]:
        return [] if self.inputs.encoding is None else self.inputs.encoding.columns

    def _schema(self) -> Schema:
        """Return the model's columns. A model that was fitted on an array has none."""
        if self.inputs.encoding is not None:
            return self.inputs.encoding.schema
        return dict.fromkeys(self.inputs.column_names or (), ColumnType("number"))

    def _open(self, source: Source) -> TableFile:
        """The options of the training file stand in for those not given, if the model's columns are then found."""
        usual = self.inputs.reading
        given = self.options
        if usual.encoding and not given.encoding and not (source.encoding or "").startswith("utf"):
            given = replace(given, encoding=usual.encoding)
        schema = self._schema()
        headless = bool(schema) and all(re.fullmatch(r"column \d+", name) for name in schema)
        hints = Hints(headless, {level for column in self._columns() for level in column.levels})
        unset = [name for name in ("separator", "sheet", "header_row") if getattr(given, name) is None]
        remembered = {name: getattr(usual, name) for name in unset if getattr(usual, name) is not None}
        if remembered:
            with suppress(InputError):
                file = TableFile(source, replace(given, **remembered), hints)
                file.require(schema)
                return file
        return TableFile(source, given, hints)


def _numbered(batches: Iterator[Batch]) -> Iterator[tuple[Batch, Array]]:
    done = 0
    for batch in batches:
        numbers = batch.copied.index.to_numpy() if len(batch.copied) else done + np.arange(batch.x.shape[0])
        done += len(numbers)
        yield batch, numbers


def _copied_columns(copy: Collection[str], file: TableFile) -> list[str]:
    if list(copy) == ["all"] and "all" not in file.names:
        return file.names
    return list(dict.fromkeys(find_name(name, file.names, file.name) for name in split_columns(copy, file.names)))
