"""Read the rows that a model is to predict, a batch at a time, in the form that it was fitted on."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from ridgeless.cli.data import locate, open_data, refuse_for_arrays
from ridgeless.cli.options import find_columns
from ridgeless.cli.output import complain, ranges
from ridgeless.errors import InputError
from ridgeless.files.arrays import feature_chunks
from ridgeless.files.dataset import Dataset
from ridgeless.files.layout import Hints
from ridgeless.files.libsvm import libsvm_chunks
from ridgeless.files.source import TABLES, Source
from ridgeless.files.table import ReadOptions, TableFile
from ridgeless.storage.files import Parts
from ridgeless.tables.cells import locate as locate_cell
from ridgeless.tables.cells import quote
from ridgeless.tables.columns import Column
from ridgeless.tables.encoders import MOST_LEVELS, Missing
from ridgeless.tables.features import schema_of
from ridgeless.tables.names import find_name, find_names, name_key
from ridgeless.tables.schema import ColumnType, Schema, Table, TypedColumn

_ROWS, _CELLS = 20_000, 1_000_000  # A batch of a table has at most so many.


@dataclass(frozen=True, eq=False)
class Batch:
    x: Any  # The model's first step takes this.
    y: Any = None
    copied: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass(frozen=True, eq=False)
class Reader:
    model: Parts
    width: int  # The model takes an array of so many columns.
    options: ReadOptions

    @classmethod
    def of(cls, model: Parts, options: ReadOptions) -> "Reader":
        return cls(model, getattr([*model.transformers, model.estimator][0], "n_features_in_", 0), options)

    def to_predict(self, data: str, copy: Collection[str] | None) -> Iterator[Batch]:
        """Yield one row for each of the input's. A data set or an .npz file gives its test part, if any."""
        source = locate(data)
        if isinstance(source, Source) and source.format in TABLES:
            return self._table(source, None, copy, [])
        refuse_for_arrays(source.name, copy=copy)
        if isinstance(source, Dataset):
            return iter([self._checked(source.name, source.x_train if source.x_test is None else source.x_test)])
        if source.format == "libsvm":
            return self._libsvm(source)
        return (self._checked(source.name, x) for x in feature_chunks(source))

    def has_targets(self, data: str) -> bool:
        """Say whether `to_score` would find targets unasked. Standard input can be read only once, so it has none."""
        if data == "-":
            return False
        if isinstance(source := locate(data), Source) and source.format in TABLES:
            return name_key(self.model.origin.target or "") in set(map(name_key, self._open(source).names)) - {""}
        return isinstance(source, Dataset) or source.format != "npy"

    def to_score(self, data: str, target: str | None) -> Iterator[Batch]:
        """Yield the rows that have a target."""
        source = locate(data)
        skipped = list[int]()
        scored = False
        if isinstance(source, Source) and source.format in TABLES:
            if not (target := target or self.model.origin.target):
                raise InputError(f"The model does not know its target's name. Name {source.name}'s with --target.")
            batches = self._table(source, target, None, skipped)
        elif isinstance(source, Source) and source.format == "libsvm":
            refuse_for_arrays(source.name, target=target)
            batches = self._libsvm(source, skipped)
        else:
            part = open_data(source, target)
            x, y = (part.x_train, part.y_train) if part.x_test is None else (part.x_test, part.y_test)
            batches = iter([self._checked(source.name, x, y)])
        for batch in (batch for batch in batches if len(batch.y)):
            scored = True
            yield batch
        if not scored:
            raise InputError(f"No row of {source.name} has a target. For predictions alone, use `ridgeless predict`.")
        if skipped:
            complain("note", f"Skipped {len(skipped):,} row(s) of {source.name} with no target: {ranges(skipped)}.")

    def _checked(self, name: str, x: Any, y: Any = None) -> Batch:
        if self._schema():
            raise InputError(f"The model takes named columns, and {name} has none. Give CSV, xlsx or Parquet.")
        if x.shape[1] != self.width:
            raise InputError(
                f"{name} has {x.shape[1]:,} features, but the model takes {self.width:,}. Give it the same columns."
            )
        return Batch(x, y)

    def _libsvm(self, source: Source, skipped: list[int] | None = None) -> Iterator[Batch]:
        """If `skipped` is given, the rows with no target are listed there and left out."""
        first = self.model.origin.first_index
        done = 0
        notes = list[str]()
        for x, y, _ in libsvm_chunks(source, range(first, first + max(self.width, 1)), notes, self.options.encoding):
            done += len(y)
            if skipped is not None:
                skipped += (np.flatnonzero(missing := np.isnan(y)) + done - len(y) + 1).tolist()
                x = x[~missing]
                y = y[~missing]
            yield self._checked(source.name, x, y)
        for note in notes:
            complain("note", note)

    def _table(
        self, source: Source, target: str | None, copy: Collection[str] | None, skipped: list[int]
    ) -> Iterator[Batch]:
        file = self._open(source)
        origin = self.model.origin
        schema = self._schema()
        target = target and find_name(target, file.names, file.name)
        everything = list(copy or ()) == ["all"] and "all" not in file.names
        copied = file.names if everything else find_columns(copy, file.names, file.name)
        if not schema:
            schema = {name: ColumnType("number") for name in file.names if name != target}
            self._checked(file.name, np.empty((0, len(schema))))
        if target in schema:
            raise InputError(
                f"{quote(target)} is one of the model's inputs. Give --target the column that it predicts."
            )
        schema |= {target: origin.target_type(is_classifier(self.model.estimator))} if target else {}
        surprises: dict[str, str] = {}
        for cells, table in file.chunks(schema, origin.reading.style, min(_CELLS, _ROWS * len(file.names))):
            y = None
            if target:
                truth = table.pop(target)
                y = np.where(truth.is_na, "NA", truth.values) if "NA" in origin.labels else truth.values
                skipped += cells.index[~(known := pd.notna(y))].tolist()
                table = Table({name: column.take(known) for name, column in table.items()})
                y = y[known]
            for column in getattr(self.model.features, "columns_", []):
                surprises[column.name] = surprises.get(column.name) or _surprise(column, table[column.name])
            yield Batch(table if self.model.features else self._numbers(table, file.name), y, cells[copied])
        for note in filter(None, [*file.notes, *surprises.values()]):
            complain("note", note)

    def _numbers(self, table: Table, where: str) -> Any:
        for column in (column for column in table.values() if column.missing.any()):
            cell = locate_cell(column.cells, column.missing)
            raise InputError(f"{where}, {cell} is missing, and this model needs every number. Fill it in.")
        x = np.column_stack([column.values for column in table.values()])
        return pd.DataFrame(x, columns=list(table)) if self._schema() else x

    def _schema(self) -> Schema:
        """Return the model's columns. A model that was fitted on an array has none."""
        if self.model.features is not None:
            return schema_of(self.model.features)
        first = [*self.model.transformers, self.model.estimator][0]
        return dict.fromkeys(getattr(first, "feature_names_in_", ()), ColumnType("number"))

    def _open(self, source: Source) -> TableFile:
        """The options of the training file stand in for those not given, if the model's columns are then found."""
        usual = self.model.origin.reading
        given = self.options
        if usual.encoding and not given.encoding and not (source.encoding or "").startswith("utf"):
            given = replace(given, encoding=usual.encoding)
        schema = self._schema()
        columns = getattr(self.model.features, "columns_", [])
        headless = bool(schema) and all(re.fullmatch(r"column \d+", name) for name in schema)
        hints = Hints(headless, {level for column in columns for level in column.levels})
        layout = {name: getattr(usual, name) for name in ("separator", "sheet", "header_row")}
        if remembered := {name: value for name, value in layout.items() if getattr(given, name) is None is not value}:
            with suppress(InputError):
                file = TableFile(source, replace(given, **remembered), hints)
                find_names(schema, file.names, file.name)
                return file
        return TableFile(source, given, hints)


def _surprise(column: Column, found: TypedColumn) -> str:
    """Return a note on cells of a sort that training never showed, or ""."""
    if column.kind == "category":
        new = set(column.recognise(found.values)) - {"", *column.levels}
        if new and len(column.levels) != MOST_LEVELS:  # A full list of levels may have been cut.
            examples = ", ".join(map(quote, sorted(new)[:5]))
            return f"Column {quote(column.name)} has categories that the model never saw, such as {examples}."
    elif column.kind != "text" and found.missing.any() and Missing() not in column.encoders:
        row = found.cells.index[found.missing.argmax()]
        return f"Column {quote(column.name)} has gaps, first in row {row}. They count as its median."
    return ""
