"""An .npz file of x_train, y_train and optionally x_test, y_test."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ridgeless.engine.mapped import is_mapped, pieces
from ridgeless.errors import InputError
from ridgeless.files import archives
from ridgeless.files.dataset import Dataset
from ridgeless.files.limits import check_memory, free_memory
from ridgeless.files.source import Source
from ridgeless.tables.cells import Array

_NAMES = ("x_train", "y_train", "x_test", "y_test")
_SAVING_ADVICE = "Save it with numpy.savez(path, x_train=..., y_train=...), and optionally x_test and y_test."


def read_npz(source: Source | str | Path) -> Dataset:
    """Read the parts, whose names may be in any letter case. Images, or any rows of several axes, are flattened."""
    if isinstance(source, Source):
        file = source.path
        where = source.name
    else:
        file = Path(source)
        where = str(source)
    arrays = _arrays(file, where, lambda names: [name for name in names if name in _NAMES])
    x_train, y_train = _part(arrays, "train", where)
    if "x_test" not in arrays and "y_test" not in arrays:
        return Dataset(where, x_train, y_train)
    x_test, y_test = _part(arrays, "test", where)
    return Dataset(where, x_train, y_train, x_test, y_test)


def npz_features(source: Source) -> Array:
    """Return the rows to predict: x_test, or else x_train, or else the only array."""
    arrays = _arrays(source.path, source.name, _to_predict)
    chosen = _to_predict(list(arrays))
    if not chosen:
        raise InputError(f"{source.name} has no array x_test or x_train; it has {sorted(arrays)}. {_SAVING_ADVICE}")
    return arrays[chosen[0]]


def _to_predict(names: list[str]) -> list[str]:
    for name in ("x_test", "x_train"):
        if name in names:
            return [name]
    return names if len(names) == 1 else []


def _part(arrays: dict[str, Array], part: str, where: str) -> tuple[Array, Array]:
    for name in (f"x_{part}", f"y_{part}"):
        if name not in arrays:
            raise InputError(f"{where} has no array {name}; it has {sorted(arrays)}. {_SAVING_ADVICE}")
    x = as_features(arrays[f"x_{part}"], f"{where}: x_{part}")
    y = as_targets(arrays[f"y_{part}"], f"{where}: y_{part}")
    if len(x) != len(y):
        raise InputError(f"{where}: x_{part} has {len(x)} rows but y_{part} has {len(y)}. They must match.")
    return x, y


def _arrays(file: Path, where: str, choose: Callable[[list[str]], list[str]]) -> dict[str, Array]:
    """Return the arrays by their lower-case names. Those not chosen are empty, as they may be large or pickled."""
    try:
        check_memory(where, archives.zip_unpacked_size(file), free_memory())
        with np.load(file) as archive:
            spellings = {name.lower(): name for name in archive.files}
            arrays = dict.fromkeys(spellings, np.empty(0))
            for name in choose(list(spellings)):
                arrays[name] = np.asarray(archive[spellings[name]])
            return arrays
    except archives.DAMAGE_ERRORS as error:
        raise InputError(f"{where} is damaged, or is not an .npz file ({error}). {_SAVING_ADVICE}") from None
    except ValueError as error:
        raise InputError(
            f"{where} cannot be read ({error}). Arrays of Python objects are never loaded, because that can "
            "run code: convert them with .astype(float) or .astype(str) before saving."
        ) from None


def as_features(x: Array, where: str, start: int = 0) -> Array:
    if x.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {x.dtype}, and must hold real numbers. Encode text as numbers first.")
    _check_rows(x, where, start)
    x = x.reshape(len(x), -1)
    if is_mapped(x):
        return x
    float_type = np.result_type(x.dtype, np.float32)
    return x.astype(float_type, copy=False)


def as_targets(y: Array, where: str) -> Array:
    if y.dtype.kind not in "biufSU" or y.ndim > 2:
        raise InputError(f"{where} must be one or more columns of numbers or text; it is {y.dtype} {y.shape}.")
    _check_rows(y, where)
    if y.dtype.kind == "S":
        y = np.strings.decode(y, errors="backslashreplace")
    return y[:, 0] if y.shape[1:] == (1,) else y


def _check_rows(array: Array, where: str, start: int = 0) -> None:
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{where} has shape {array.shape}, so no rows. It needs one row for each example.")
    if array.dtype.kind != "f":
        return
    for part in pieces(array, len(array)):
        finite = np.isfinite(array[part])
        if not finite.all():
            row = start + part.start + np.argwhere(~finite)[0, 0]
            raise InputError(f"{where}[{row}] contains NaN or infinity. Drop such rows, or fill them in.")
