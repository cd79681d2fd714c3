"""Read a large table to fit, keeping only its target and a sample of its other columns."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.files.table import TableFile
from ridgeless.tables.cells import NO_VALUE, Array, Values
from ridgeless.tables.kinds import is_number
from ridgeless.tables.large import LargeTable
from ridgeless.tables.numbers import read_plain
from ridgeless.tables.reading import with_gap_codes
from ridgeless.tables.sample import Reservoir
from ridgeless.tables.schema import Schema, Table, TypedColumn

_Finder = Callable[[TypedColumn], Array]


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
    found = _read_all(file, schema, target, may_be_classes, known)
    if found is None:
        return None
    checked = with_gap_codes(Table({target: found[0]}), file.options)[target]
    if checked.type == schema[target]:
        return found
    schema[target] = checked.type  # The sample has missed a rare code, such as −999.
    return _read_all(file, schema, target, may_be_classes, known)


def _read_all(
    file: TableFile, schema: Schema, target: str, may_be_classes: bool, known: Callable[..., Array]
) -> tuple[TypedColumn, LargeTable] | None:
    sample = Reservoir(list(schema))
    target_parts = []
    masks = []
    sought: set[tuple[str, _Finder]] = {(name, find) for name in schema for find in (_gaps, _words)}
    for cells, table in file.batches(schema):
        target_parts.append(_compact(table[target], may_be_classes))
        mask = known(table[target])
        masks.append(mask)
        rare = _first_finds(table, mask, sought)
        sample.add(cells.loc[mask, list(schema)], rare[mask])
    kept = np.concatenate(masks)
    if not kept.any():
        return None
    target_cells = pd.concat(part.cells for part in target_parts)
    target_values = np.concatenate([part.values for part in target_parts])
    whole_target = TypedColumn(target_cells, schema[target], target_values)

    sampled_cells = sample.cells()
    sampled = file.typed(sampled_cells, schema)
    del sampled[target]
    row_numbers = target_cells.index.to_numpy()[kept]
    places = np.searchsorted(row_numbers, sampled_cells.index)
    batches = partial(_kept_batches, file, schema, kept)
    return whole_target, LargeTable(len(row_numbers), sampled, places, batches)


def _first_finds(table: Table, mask: Array, sought: set[tuple[str, _Finder]]) -> Array:
    """Mark the first row of the mask in which each finder finds something in its column, and stop seeking that."""
    firsts = np.zeros(len(mask), dtype=bool)
    for name, find in list(sought):
        found = find(table[name]) & mask
        if found.any():
            firsts[found.argmax()] = True
            sought.remove((name, find))
    return firsts


def _kept_batches(file: TableFile, schema: Schema, kept: Array, names: Collection[str]) -> Iterator[Table]:
    """Read the named columns again, in the rows that are kept."""
    stop = 0
    for cells, table in file.batches({name: schema[name] for name in names}):
        start = stop
        stop += len(cells)
        if stop > len(kept):
            break
        mask = kept[start:stop]
        if mask.any():
            yield Table({name: column.take(mask) for name, column in table.items()})
    if stop != len(kept):
        raise InputError(f"{file.name} changed while it was being read. Fit it when it is complete.")


def _gaps(column: TypedColumn) -> Array:
    return column.missing


def _words(column: TypedColumn) -> Array:
    """Find cells such as "5 kg", which pass for numbers only among their like. The sample shows if they are slips."""
    cells = column.cells.mask(column.missing)
    is_bare_number = column.type.kind == "number" and not column.type.unit
    if not is_bare_number or cells.dtype.kind != "O" or read_plain(cells.tolist(), ".") is not None:
        return np.zeros(len(cells), dtype=bool)
    distinct = Values.of(cells, NO_VALUE)
    return distinct.by_row(~is_number(distinct.cells), False)


def _compact(target: TypedColumn, may_be_classes: bool) -> TypedColumn:
    """Only classes and codes for a gap need their spelling, and the rows of one class can share it."""
    cells = target.values
    if may_be_classes or target.type.gaps:
        codes, distinct = pd.factorize(target.cells.to_numpy(object), use_na_sentinel=False)
        cells = distinct[codes]
    series = pd.Series(cells, index=target.cells.index, dtype=cells.dtype)
    return TypedColumn(series, target.type, target.values)
