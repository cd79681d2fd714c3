"""An .npz file of x_train, y_train and optionally x_test, y_test."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ridgeless.engine.mapped import is_mapped, pieces
from ridgeless.errors import InputError
from ridgeless.files.dataset import Dataset
from ridgeless.files.limits import check_memory, free_memory
from ridgeless.files.source import Source
from ridgeless.tables.cells import Array

_NAMES = ("x_train", "y_train", "x_test", "y_test")
_LAYOUT = "Save it with numpy.savez(path, x_train=..., y_train=...), and optionally x_test and y_test."


def read_npz(source: Source | str | Path) -> Dataset:
    """Read the parts, whose names may be in any letter case. Images, or any rows of several axes, are flattened."""
    file, path = (source.path, source.name) if isinstance(source, Source) else (source, str(source))
    arrays = _arrays(file, path, lambda names: [name for name in names if name in _NAMES])
    parts = ["train", "test"] if {"x_test", "y_test"} & arrays.keys() else ["train"]
    x_and_y: list[Any] = []
    for part in parts:
        for name in (f"x_{part}", f"y_{part}"):
            if name not in arrays:
                raise InputError(f"{path} has no array {name}; it has {sorted(arrays)}. {_LAYOUT}")
        x = as_features(arrays[f"x_{part}"], f"{path}: x_{part}")
        y = as_targets(arrays[f"y_{part}"], f"{path}: y_{part}")
        if len(x) != len(y):
            raise InputError(f"{path}: x_{part} has {len(x)} rows but y_{part} has {len(y)}. They must match.")
        x_and_y += [x, y]
    return Dataset(path, *x_and_y)


def npz_features(source: Source) -> Array:
    """Return the rows to predict: x_test, or else x_train, or else the only array."""

    def choose(names: list[str]) -> list[str]:
        return names if len(names) == 1 else sorted({"x_test", "x_train"}.intersection(names))[:1]

    arrays = _arrays(source.path, source.name, choose)
    if not (chosen := choose(list(arrays))):
        raise InputError(f"{source.name} has no array x_test or x_train; it has {sorted(arrays)}. {_LAYOUT}")
    return arrays[chosen[0]]


def _arrays(file: str | Path, path: str, choose: Callable[[list[str]], list[str]]) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(file) as archive:
            check_memory(path, sum(member.file_size for member in archive.infolist()), free_memory())
        with np.load(file) as archive:
            names = {name.lower(): name for name in archive.files}
            # Other arrays are listed but not read: they may be large, or pickled.
            chosen = choose(list(names))
            return {key: np.asarray(archive[name]) if key in chosen else np.empty(0) for key, name in names.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not an .npz file ({error}). {_LAYOUT}") from None
    except ValueError as error:
        raise InputError(
            f"{path} cannot be read ({error}). Arrays of Python objects are never loaded, because that can "
            "run code: convert them with .astype(float) or .astype(str) before saving."
        ) from None


def as_features(x: Array, where: str, start: int = 0) -> Array:
    if x.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {x.dtype}, and must hold real numbers. Encode text as numbers first.")
    _check_rows(x, where, start)
    x = x.reshape(len(x), -1)
    return x if is_mapped(x) else x.astype(np.result_type(x.dtype, np.float32), copy=False)


def as_targets(y: Array, where: str) -> Array:
    if y.dtype.kind not in "biufSU" or y.ndim > 2:
        raise InputError(f"{where} must be one or more columns of numbers or text; it is {y.dtype} {y.shape}.")
    _check_rows(y, where)
    y = np.strings.decode(y, errors="backslashreplace") if y.dtype.kind == "S" else y
    return y[:, 0] if y.shape[1:] == (1,) else y


def _check_rows(array: Array, where: str, start: int = 0) -> None:
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{where} has shape {array.shape}, so no rows. It needs one row for each example.")
    for part in pieces(array, len(array)) if array.dtype.kind == "f" else []:
        if not (finite := np.isfinite(array[part])).all():
            row = start + part.start + np.argwhere(~finite)[0, 0]
            raise InputError(f"{where}[{row}] contains NaN or infinity. Drop such rows, or fill them in.")
