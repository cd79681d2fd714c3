"""Turn a user's arrays, sparse rows or data frame into dense rows of numbers with their targets."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.estimators import TableFeatures
from ridgeless.files.dataset import Dataset
from ridgeless.files.limits import free_memory
from ridgeless.fitting.rows import Array


def as_dataset(data: Any, y: Any = None) -> str | Dataset | None:
    """Accept a set's name, a Dataset, X with y, a pair (X, y), or a data frame with the name of its target."""
    if isinstance(data, tuple) and len(data) == 2 and y is None:
        data, y = data
    if data is None or isinstance(data, str | Dataset):
        if y is not None:
            raise InputError("y goes with your own rows, as in lab.noise(X, y). Options go by name, as in scale=...")
        return data
    if y is None:
        raise InputError("The rows need their targets. Give them second, as in lab.noise(X, y).")
    if isinstance(y, str):
        if y not in list(getattr(data, "columns", ())):
            raise InputError(f"The rows have no column {y!r}. Give a data frame's column, or the targets themselves.")
        others = [column for column in data.columns if column != y]
        return Dataset("your data", data[others], data[y])
    return Dataset("your data", data, y)


def as_numbers(data: Dataset) -> Dataset:
    """Skip the rows that have no target, encode a data frame's columns, and refuse what is still not numbers."""
    parts = [(data.x_train, data.y_train)]
    if data.x_test is not None and data.y_test is not None:
        parts.append((data.x_test, data.y_test))
    xs = [x for x, _ in parts]
    notes = [data.note] if data.note else []
    if hasattr(xs[0], "columns"):
        # Features made from the target would carry the clean labels past the added noise, so it is left out.
        features = TableFeatures()
        xs = [features.fit_transform(xs[0]), *map(features.transform, xs[1:])]
        notes += [f"{name} is dropped: {reason}" for name, reason in features.dropped_.items()]
    elif sparse.issparse(xs[0]):
        xs = _dense(xs, data.name)

    arrays: list[Array] = []
    for x, (_, y) in zip(xs, parts, strict=True):
        x = _finite_rows(x, data.name)
        y = np.asarray(y)
        if y.ndim not in (1, 2) or len(y) != len(x):
            raise InputError(f"{data.name}: there are {len(x):,} rows, but the targets have shape {y.shape}.")
        known = ~pd.DataFrame(y).isna().any(axis="columns").to_numpy()
        if not known.all():
            x = x[known]
            y = y[known]
            notes.append(f"{np.sum(~known):,} row(s) with no target are skipped")
        arrays += [x, _plain_targets(y)]
    if arrays[0].shape[1] != arrays[-2].shape[1]:
        raise InputError(f"{data.name}: the training and the test rows must have the same number of columns.")
    return replace(Dataset(data.name, *arrays), note="; ".join(notes), bayes_risk=data.bayes_risk)  # type: ignore[arg-type]


def _dense(parts: list[Any], name: str) -> list[Array]:
    """Keep only the columns that some row uses."""
    parts = [sparse.csr_array(part) for part in parts]
    used = np.unique(np.concatenate([part.indices for part in parts]))
    if 32 * sum(part.shape[0] for part in parts) * len(used) > free_memory():  # the lab holds a few copies
        raise MemoryError(f"The lab needs dense rows, and those of {name} exceed the memory. Use fewer rows.")
    return [part[:, used].toarray() for part in parts]


def _finite_rows(x: Any, name: str) -> Array:
    try:
        x = np.asarray(x)
        x = x if x.dtype.kind in "fiu" else x.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name}: the rows must be numbers. Give a data frame if there is text.") from None
    if x.ndim != 2:
        raise InputError(f"{name}: the rows must have shape (n_rows, n_features); got {x.shape}.")
    if not np.isfinite(x).all():
        raise InputError(f"{name}: the rows hold NaN or infinity. Give a data frame, whose gaps are filled.")
    return x


def _plain_targets(y: Array) -> Array:
    """Flatten a lone column, and turn objects into text unless they are all numbers."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.dtype != object:
        return y
    return np.array(y.tolist()) if pd.api.types.infer_dtype(y) == "floating" else y.astype(str)
