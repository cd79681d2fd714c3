"""Whether a target is classes or numbers."""

from dataclasses import replace

import numpy as np

from ridgeless.errors import InputError
from ridgeless.files.dataset import Dataset
from ridgeless.tables.cells import Array, quote

_MOST_NUMBERED_CLASSES = 100
_MOST_CLASSES = 5000  # Each class is a column to solve for.
_MOST_ROWS_DISTINCT_BY_CHANCE = 20


def prepare_task(data: Dataset, task: str = "auto") -> tuple[Dataset, str, str]:
    """Return the data with targets that suit the task, "classification" or "regression", and the reason."""
    reason = "--task says so"
    if task == "auto":
        task, reason = guess_task(data.y_train)
        reason += " (--task overrules)"
    if task == "regression":
        if data.y_train.dtype.kind == "U":
            raise InputError(f"{data.name}: the target is text, and regression needs numbers. Leave out --task.")
        return data, task, reason
    if data.y_test is None:
        return replace(data, y_train=_as_labels(data.y_train)), task, reason
    labels = _as_labels(np.concatenate([data.y_train, data.y_test]))  # Both parts must get one form.
    n = len(data.y_train)
    return replace(data, y_train=labels[:n], y_test=labels[n:]), task, reason


def check_classes(y: Array, where: str, forced: bool) -> None:
    """Refuse one class, and a target that looks like an identifier. `forced` says that the user asked for classes."""
    if y.ndim == 2:
        return
    count = len(set(y.tolist()))
    if count == 1:
        raise InputError(f"{where} holds only one class, {quote(y[0])}. Give rows of at least two.")
    if count > _MOST_CLASSES:
        raise InputError(
            f"{where} has {count:,} classes, and the limit is {_MOST_CLASSES:,}. Is it an identifier? "
            "Choose another --target, or merge rare classes."
        )
    if not forced and len(y) > _MOST_ROWS_DISTINCT_BY_CHANCE and count > len(y) / 2:
        raise InputError(
            f"{where} has {count:,} different values in {len(y):,} rows, like an identifier. "
            "Choose another --target, or insist with --task classification."
        )


def guess_task(y: Array, in_table: bool = False) -> tuple[str, str]:
    """In a table, whole numbers are more often counts or scores than codes."""
    if y.dtype.kind == "U":
        return "classification", "the target is text"
    if y.dtype.kind == "b":
        return "classification", "the target is true or false"
    values = np.unique(y)
    if y.ndim == 2:
        if np.isin(values, (0, 1)).all():
            return "classification", f"the target is {y.shape[1]} columns of 0 and 1"
        return "regression", f"the target is {y.shape[1]} columns of numbers"
    if len(values) == 2:
        return "classification", "the target has two values"
    few_values = 2 < len(values) <= min(_MOST_NUMBERED_CLASSES, len(y) / 2)
    if not in_table and few_values and (values == values.round()).all():
        return "classification", f"the target is whole numbers with {len(values)} values"
    return "regression", f"the target is numbers with {len(values):,} value(s)"


def _as_labels(y: Array) -> Array:
    """Classes in a form that scikit-learn accepts: one-hot rows as indices, and fractions as text."""
    if y.ndim == 2:
        return y.argmax(axis=1) if _is_one_hot(y) else y
    has_fractions = y.dtype.kind == "f" and (y != y.round()).any()
    return y.astype(str) if has_fractions else y


def _is_one_hot(y: Array) -> bool:
    if y.dtype.kind == "U" or not np.isin(y, (0, 1)).all():
        return False
    return bool((y.sum(axis=1) == 1).all())
