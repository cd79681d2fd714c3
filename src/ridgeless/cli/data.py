"""From a command's DATA argument to rows and a task."""

from dataclasses import replace
from pathlib import Path

from ridgeless.datasets.catalogue import LOADERS, load
from ridgeless.io.dataset import Dataset
from ridgeless.io.npz import read_npz


def open_data(source: str, test_source: str | None = None) -> Dataset:
    """The test part comes from `test_source` if given: its own test part, or else all its rows."""
    data = _open(source)
    if test_source is not None:
        test = _open(test_source)
        x, y = (test.x_train, test.y_train) if test.x_test is None else (test.x_test, test.y_test)
        data = replace(data, x_test=x, y_test=y)
    if data.x_test is not None and data.y_test is not None:
        where = test_source or source
        for name, train, held_out in (("x", data.x_train, data.x_test), ("y", data.y_train, data.y_test)):
            if train.shape[1:] != held_out.shape[1:] or (train.dtype.kind == "U") != (held_out.dtype.kind == "U"):
                raise ValueError(
                    f"{where}: the test {name} is {held_out.dtype} {held_out.shape}, but the training {name} "
                    f"is {train.dtype} {train.shape}. Give both the same columns."
                )
    return data


def _open(source: str) -> Dataset:
    path = Path(source)
    if path.is_file():
        return read_npz(path)
    if source.lower() in LOADERS:
        return load(source.lower())
    raise ValueError(f"{source!r} is neither a file nor a data set. Give an .npz file, or {', '.join(LOADERS)}.")
