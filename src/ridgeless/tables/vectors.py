"""A column of vectors, such as embeddings, as one column for each entry: name[0], name[1] and so on."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.tables.cells import NO_VALUE, Array, CellError, locate, quote
from ridgeless.tables.names import find_name, name_key

_ENTRY = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)
# Round brackets need a comma and a space, because (1,234) is a negative number.
_BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(.*, .*\)", re.DOTALL)
_JUDGED_CELLS = 100


def vector_name(name: str) -> str | None:
    """Return the vector of which this names an entry, if it does."""
    entry = _ENTRY.fullmatch(name)
    return entry[1] if entry else None


def lengths_by_name(names: Iterable[str]) -> dict[str, int]:
    """Return the length of each vector whose entries are among these names, from entry 0 on."""
    present = set(names)
    lengths = {}
    for name in present:
        if name.endswith("[0]"):
            vector = name.removesuffix("[0]")
            lengths[vector] = 1
            while f"{vector}[{lengths[vector]}]" in present:
                lengths[vector] += 1
    return lengths


def find_vectors(cells: pd.DataFrame, but: Collection[str]) -> dict[str, int]:
    """Return the length of each column's vectors, for the columns that hold some."""
    lengths = {name: _length(column) for name, column in cells.items() if name not in but}
    return {name: length for name, length in lengths.items() if length}


def spread(cells: pd.DataFrame, lengths: Mapping[str, int]) -> pd.DataFrame:
    """Put the entries of these columns of vectors in their place."""
    if not lengths:
        return cells
    parts = [_entries(column, lengths[name]) if name in lengths else column for name, column in cells.items()]
    return pd.concat(parts, axis=1)


def with_entries(cells: pd.DataFrame, wanted: Mapping[str, int], where: str) -> pd.DataFrame:
    """Spread the vectors that hold the wanted columns. Each of those comes with its vector's length, or with 0."""
    trained = {vector_name(name): length for name, length in wanted.items()}
    trained.pop(None, None)
    if not trained:
        return cells
    present = set(map(name_key, cells.columns))
    already_spread = lengths_by_name(cells.columns)
    lengths = {}
    for vector, length in trained.items():
        assert vector is not None
        if vector in already_spread:
            if 0 < length < already_spread[vector]:
                found = f"{quote(vector)} has {already_spread[vector]:,} entries"
                raise InputError(f"{where}: {found}, and in training {length:,}. Give the same kind of vector.")
        elif name_key(vector) in present and vector not in wanted:
            name = find_name(vector, cells.columns, where)
            lengths[name] = length or _length(cells[name])
    return spread(cells, {name: length for name, length in lengths.items() if length})


def _length(column: pd.Series) -> int:
    """Return the one length of the first vectors, or 0. Text that often recurs, such as [0, 5], is categories."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return 0
    judged = []
    lengths = set()
    for cell in column:
        if _is_gap(cell):
            continue
        vector = _as_vector(cell)
        if vector is None or len(vector) < 2:
            return 0
        judged.append(cell)
        lengths.add(len(vector))
        if len(judged) == _JUDGED_CELLS:
            break
    if len(lengths) != 1:
        return 0
    (length,) = lengths
    texts = [cell for cell in judged if isinstance(cell, str)]
    are_bands = length == 2 and 2 * len(set(texts)) < len(texts)
    return 0 if are_bands else length


def _entries(column: pd.Series, length: int) -> pd.DataFrame:
    block = np.full((len(column), length), np.nan)
    for row, cell in enumerate(column):
        if _is_gap(cell):
            continue
        vector = _as_vector(cell)
        if vector is None or len(vector) != length:
            place = locate(column, np.arange(len(column)) == row)
            problem = f"{place} is not a vector of {length:,} numbers. Correct or empty the cell."
            raise CellError(problem, "For fitting, --ignore leaves the column out.")
        block[row] = vector
    return pd.DataFrame(block, column.index, [f"{column.name}[{entry}]" for entry in range(length)])


def _is_gap(cell: Any) -> bool:
    if isinstance(cell, str):
        return len(cell) < 20 and cell.strip().lower() in NO_VALUE | {"[]"}
    if isinstance(cell, list | tuple | np.ndarray):
        return np.size(np.asarray(cell, dtype=object)) == 0
    return pd.isna(cell) is True


def _as_vector(cell: Any) -> Array | None:
    if isinstance(cell, str):
        if not _BRACKETED.fullmatch(cell.strip()):
            return None
        cell = cell.strip()[1:-1].replace(",", " ").split()
    elif not hasattr(cell, "__len__") or isinstance(cell, dict | set | bytes):
        return None
    try:
        vector = np.asarray(cell, dtype=np.float64)
    except (TypeError, ValueError):
        return None
    return vector if vector.ndim == 1 else None
