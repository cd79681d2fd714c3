"""An .npz file of x_train, y_train and optionally x_test, y_test."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from ridgeless.io.dataset import Dataset

_NAMES = ("x_train", "y_train", "x_test", "y_test")
_LAYOUT = "Save it with numpy.savez(path, x_train=..., y_train=...), and optionally x_test and y_test."


def read_npz(path: Path) -> Dataset:
    """Names may be in any letter case. Images, or any rows of several axes, are flattened."""
    arrays = _arrays(path)
    parts = ["train", "test"] if {"x_test", "y_test"} & arrays.keys() else ["train"]
    x_and_y: list[Any] = []
    for part in parts:
        for name in (f"x_{part}", f"y_{part}"):
            if name not in arrays:
                raise ValueError(f"{path} has no array {name}; it has {sorted(arrays)}. {_LAYOUT}")
        x, y = (
            _features(arrays[f"x_{part}"], f"{path}: x_{part}"),
            _targets(arrays[f"y_{part}"], f"{path}: y_{part}"),
        )
        if len(x) != len(y):
            raise ValueError(f"{path}: x_{part} has {len(x)} rows but y_{part} has {len(y)}. They must match.")
        x_and_y += [x, y]
    return Dataset(str(path), *x_and_y)


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > psutil.virtual_memory().available:
                raise MemoryError(f"{path} unpacks to {size:,} bytes, more than the free memory. Use fewer rows.")
        with np.load(path) as archive:
            # Other arrays are listed but not read: they may be large, or pickled.
            names = {name.lower(): name for name in archive.files}
            return {key: archive[name] if key in _NAMES else np.empty(0) for key, name in names.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is not an .npz file ({error}). {_LAYOUT}") from None
    except ValueError as error:
        raise ValueError(
            f"{path} cannot be read ({error}). Arrays of Python objects are never loaded, because that can "
            "run code: convert them with .astype(float) or .astype(str) before saving."
        ) from None


def _features(x: NDArray[Any], where: str) -> NDArray[Any]:
    if x.dtype.kind not in "biuf":
        raise ValueError(f"{where} holds {x.dtype}, and must hold real numbers. Encode text as numbers first.")
    _check_rows(x, where)
    return x.reshape(len(x), -1).astype(np.result_type(x.dtype, np.float32), copy=False)


def _targets(y: NDArray[Any], where: str) -> NDArray[Any]:
    if y.dtype.kind not in "biufSU" or y.ndim > 2:
        raise ValueError(f"{where} must be one or more columns of numbers or text; it is {y.dtype} {y.shape}.")
    _check_rows(y, where)
    y = np.strings.decode(y, errors="backslashreplace") if y.dtype.kind == "S" else y
    return y[:, 0] if y.shape[1:] == (1,) else y


def _check_rows(array: NDArray[Any], where: str) -> None:
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{where} has shape {array.shape}, so no rows. It needs one row for each example.")
    if array.dtype.kind == "f" and not (finite := np.isfinite(array).reshape(len(array), -1).all(axis=1)).all():
        raise ValueError(f"{where}[{finite.argmin()}] contains NaN or infinity. Drop such rows, or fill them in.")
