"""The kinship of a table's rows. It comes from their cells, since the features that use targets must keep to it."""

import numpy as np
import pandas as pd
import torch

from ridgeless.engine.backends.points import Points
from ridgeless.fitting.kinship.units import Kinship, find_kinship
from ridgeless.fitting.rows import Array, Examples, merge_repeats
from ridgeless.kernels import Laplace
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.inputs import Inputs
from ridgeless.model.target import Target
from ridgeless.tables.large import LargeTable
from ridgeless.tables.schema import Table, TypedColumn

# With this many copies in its sample, a large table is read again to find them all.
_FEWEST_SAMPLED_COPIES = 10
_DIGEST_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # It is odd, so no column is lost.


def as_numbers(table: Table) -> pd.DataFrame:
    """Give equal cells equal numbers, from 0 to 1, and gaps −1."""
    return pd.DataFrame({name: _numbers(column) for name, column in table.items()})


def telling_cells(table: Table, cells: pd.DataFrame) -> pd.DataFrame:
    """Take the table's cells `as_numbers`, and leave out the columns that only tell the rows apart."""
    telling = [not _is_serial(column, own) for column, own in zip(table.values(), cells.to_numpy().T, strict=True)]
    return cells.loc[:, telling] if any(telling) else cells


def kinship_of_cells(cells: pd.DataFrame, y: Array, weights: Array, target: Target) -> Kinship:
    """Take the `telling_cells`. Only the rows of positive weight get a unit."""
    inputs = Inputs(cells.shape[1])
    rows = merge_repeats(Examples.of(cells.to_numpy(), y, weights, inputs, lambda _: target))
    kernel = ScaledKernel(Laplace())
    return find_kinship(rows, Points.of(rows.x, kernel, torch.device("cpu")), kernel, list(cells))


def kinship_of_large(table: LargeTable, cells: pd.DataFrame, y: Array, target: Target) -> Kinship | None:
    """Take its sample's `cells`. Return None unless they show copies, and so the features must be kept from them."""
    sampled = kinship_of_cells(cells, y[table.places], np.ones(len(cells)), target)
    if len(cells) - sampled.units.max() <= _FEWEST_SAMPLED_COPIES:
        return None
    shared = cells.groupby(sampled.units).nunique().max() == 1
    names = list(cells.columns[shared])
    if not names:
        return None
    digests = np.concatenate([digest_rows(batch) for batch in table.batches(names)])
    return Kinship(pd.factorize(digests)[0], sampled.relatives)


def digest_rows(table: Table, *more: Array) -> Array:
    """Return a number for each row, which rows with equal cells share."""
    keys = [*(column.values for column in table.values()), *more]
    digests = np.zeros(len(keys[0]), dtype=np.uint64)
    for values in keys:
        digests = _DIGEST_MULTIPLIER * digests + pd.util.hash_array(values)
    return digests


def _numbers(column: TypedColumn) -> Array:
    if column.type.kind == "category":
        values = pd.factorize(column.values)[0].astype(np.float64)
    else:
        values = column.values.astype(np.float64)
    present = values[~column.missing]
    if len(present):
        values = (values / 2 - present.min() / 2) / (np.ptp(present / 2) or 1)  # Halves cannot overflow.
    return np.where(column.missing, -1, values)


def _is_serial(column: TypedColumn, values: Array) -> bool:
    """Identifiers and counters differ between the copies of a record too."""
    is_whole = column.type.kind == "number" and not (column.values % 1).any()
    return (is_whole or column.type.kind == "category") and len(pd.unique(values)) == len(values)
