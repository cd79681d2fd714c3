"""Read a large table to fit, keeping only its target and a sample of its other columns."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.files.table import TableFile
from ridgeless.tables.cells import NO_VALUE, Array, Values
from ridgeless.tables.kinds import is_number
from ridgeless.tables.large import LargeTable
from ridgeless.tables.numbers import read_plain
from ridgeless.tables.sample import Sample
from ridgeless.tables.schema import Table, TypedColumn


def read_large(
    file: TableFile, target: str, categorical: Collection[str], ignore: Collection[str], known: Callable[..., Array]
) -> tuple[TypedColumn, LargeTable] | None:
    """Check every cell. Return the whole target, and the other columns in the rows where it is `known`, if any."""
    drawn = file.read(categorical, ignore, sampled=True)
    if target not in drawn:
        return None
    schema = {name: column.type for name, column in drawn.items()}
    may_be_classes = schema[target].kind == "category" or pd.Series(drawn[target].values).nunique() <= 2
    del drawn

    sample = Sample(list(schema))
    parts = []
    masks = []
    sought = {(name, find) for name in schema for find in (_gaps, _words)}  # The first of each joins the sample.
    for cells, table in file.batches(schema):
        parts.append(_compact(table[target], may_be_classes))
        masks.append(mask := known(table[target]))
        rare = np.zeros(len(cells), dtype=bool)
        for name, find in list(sought):
            if (found := find(table[name]) & mask).any():
                rare[found.argmax()] = True
                sought.remove((name, find))
        sample.add(cells.loc[mask, list(schema)], rare[mask])
    if not (kept := np.concatenate(masks)).any():
        return None
    whole = TypedColumn(pd.concat(p.cells for p in parts), schema[target], np.concatenate([p.values for p in parts]))

    def batches(names: Collection[str]) -> Iterator[Table]:
        done = 0
        for cells, table in file.batches({name: schema[name] for name in names}):
            if (done := done + len(cells)) > len(kept):
                break
            if (mask := kept[done - len(cells) : done]).any():
                yield Table({name: column.take(mask) for name, column in table.items()})
        if done != len(kept):
            raise InputError(f"{file.name} changed while it was being read. Fit it when it is complete.")

    cells = sample.cells()
    table = file.typed(cells, schema)
    del table[target]
    places = np.searchsorted(whole.cells.index.to_numpy()[kept], cells.index)
    return whole, LargeTable(int(kept.sum()), table, places, batches)


def _gaps(column: TypedColumn) -> Array:
    return column.missing


def _words(column: TypedColumn) -> Array:
    """Find cells such as "5 kg", which pass for numbers only among their like. The sample shows if they are slips."""
    cells = column.cells
    own = column.type
    if own.kind != "number" or own.unit or cells.dtype.kind != "O" or read_plain(cells.tolist(), ".") is not None:
        return np.zeros(len(cells), dtype=bool)
    distinct = Values.of(cells, NO_VALUE)
    return distinct.by_row(~is_number(distinct.cells), False)


def _compact(target: TypedColumn, may_be_classes: bool) -> TypedColumn:
    """Only classes need their spelling, and the rows of one class can share it."""
    cells = target.values
    if may_be_classes:
        codes, distinct = pd.factorize(target.cells.to_numpy(object), use_na_sentinel=False)
        cells = distinct[codes]
    return TypedColumn(pd.Series(cells, target.cells.index, cells.dtype), target.type, target.values)
