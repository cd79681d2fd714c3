"""Rows of numbers from an .npy or .npz file."""

from collections.abc import Iterator
from tokenize import TokenError

import numpy as np

from ridgeless.engine.mapped import is_mapped, pieces, spool
from ridgeless.errors import InputError
from ridgeless.files.limits import is_large
from ridgeless.files.npz import as_features, as_targets, npz_features
from ridgeless.files.source import Source
from ridgeless.tables.cells import Array


def read_features(source: Source) -> Array:
    """Return one row for each example of an .npy file. They stay on disk, mapped into memory."""
    x = _map(source)
    if x.ndim and is_large(x.nbytes) and not is_mapped(x):  # A fit would copy this order or type into memory.
        return spool(_converted(x, source.name))
    return as_features(x, source.name)


def read_targets(source: Source) -> Array:
    """Return the targets in an .npy file."""
    y = as_targets(_map(source), source.name)
    return np.array(y)


def feature_chunks(source: Source, *, cells: int = 2**22) -> Iterator[Array]:
    """Yield the rows to predict, in chunks of about `cells` cells."""
    x = npz_features(source) if source.format == "npz" else _map(source)
    if x.ndim == 0 or x.size == 0:
        as_features(x, source.name)  # This refuses them.
    step = max(1, cells * len(x) // x.size)
    for start in range(0, len(x), step):
        # Pages that were read count as the process's memory until their map is closed.
        rows = _map(source) if source.format == "npy" else x
        chunk = np.array(rows[start : start + step])
        yield as_features(chunk, source.name, start)


def _converted(x: Array, where: str) -> Iterator[Array]:
    for part in pieces(x, len(x)):
        yield as_features(np.array(x[part]), where, part.start)


def _map(source: Source) -> Array:
    try:
        # For a writable map, the system would set aside as much memory as the file takes.
        return np.lib.format.open_memmap(source.path, mode="r")
    except (ValueError, EOFError, OverflowError, TokenError) as error:
        raise InputError(
            f"{source.name} is damaged, or is not an .npy file of numbers ({error}). Save it with numpy.save. "
            "Arrays of Python objects are never loaded, because that can run code: use .astype(float) first."
        ) from None
