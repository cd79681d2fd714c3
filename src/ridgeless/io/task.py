"""Whether a target is classes or numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeless.io.dataset import Dataset

# Whole numbers are classes when there are at most this many values, and at least two rows for each.
_MOST_CLASSES = 100


def prepare_task(data: Dataset, task: str = "auto") -> tuple[Dataset, str, str]:
    """Return the data with targets that suit the task, "classification" or "regression", and the reason."""
    reason = "--task says so"
    if task == "auto":
        task, reason = _guess_task(data.y_train)
        reason += " (--task overrules)"
    if task == "regression":
        if data.y_train.dtype.kind == "U":
            raise ValueError(f"{data.name}: the target is text, and regression needs numbers. Leave out --task.")
        return data, task, reason
    if data.y_test is None:
        return replace(data, y_train=_as_labels(data.y_train)), task, reason
    labels = _as_labels(np.concatenate([data.y_train, data.y_test]))  # together, so that both get one form
    n = len(data.y_train)
    return replace(data, y_train=labels[:n], y_test=labels[n:]), task, reason


def _guess_task(y: NDArray[Any]) -> tuple[str, str]:
    if y.dtype.kind in "bU":
        return (
            "classification",
            "the target is text" if y.dtype.kind == "U" else "the target is true or false",
        )
    values = np.unique(y)
    if y.ndim == 2:
        if np.isin(values, (0, 1)).all():
            return "classification", f"the target is {y.shape[1]} columns of 0 and 1"
        return "regression", f"the target is {y.shape[1]} columns of numbers"
    if len(values) == 2:
        return "classification", "the target has two values"
    if 2 < len(values) <= min(_MOST_CLASSES, len(y) / 2) and (values == values.round()).all():
        return "classification", f"the target is whole numbers with {len(values)} values"
    return "regression", f"the target is numbers with {len(values):,} value(s)"


def _as_labels(y: NDArray[Any]) -> NDArray[Any]:
    """Classes in a form that scikit-learn accepts: one-hot rows as indices, and fractions as text."""
    if y.ndim == 2:
        return y.argmax(axis=1) if y.dtype.kind != "U" and _is_one_hot(y) else y
    return y.astype(str) if y.dtype.kind == "f" and (y != y.round()).any() else y


def _is_one_hot(y: NDArray[Any]) -> bool:
    return bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())
