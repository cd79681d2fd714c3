"""From the caller's arrays to distinct, weighted rows that the model owns."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Rows:
    x: Array
    targets: Array
    weights: Array
    merged: int  # rows that were folded into an earlier copy
    conflicts: int  # distinct rows whose copies had different targets


def from_tensor(data: Any) -> Any:
    """A tensor of any device, precision or autograd state as an array; anything else as it is."""
    if not isinstance(data, torch.Tensor):
        return data
    narrow = data.is_floating_point() and data.dtype.itemsize < 4  # NumPy has no bfloat16
    return (data.float() if narrow else data).numpy(force=True)


def plain_targets(y: Any) -> Any:
    """Sparse, nullable, categorical or boxed targets as an array of their own kind: integers stay integers."""
    if hasattr(y, "toarray"):
        return y.toarray()
    if hasattr(y, "isna"):
        if np.any(y.isna()):
            raise ValueError("y contains NaN or missing values. Drop those rows.")
        y = y.to_numpy(dtype=object)
    if isinstance(y, np.ndarray) and y.dtype == object and all(isinstance(v, Real | np.bool_) for v in y.flat):
        return np.array(y.tolist())
    return from_tensor(y)


def check_weights(sample_weight: Any, n: int) -> Array:
    weights = np.asarray(1.0 if sample_weight is None else from_tensor(sample_weight), dtype=np.float64)
    if weights.shape not in ((), (n,)):
        raise ValueError(
            f"sample_weight must be one number, or one for each of the {n} rows; got shape {weights.shape}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight contains NaN, infinity or a negative number. Use 0 to drop a row.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a weight above zero.")
    return np.broadcast_to(weights, n)


def merge_repeats(x: Array, targets: Array, weights: Array) -> Rows:
    """Fold the copies of a row into its first, with their total weight and their weighted mean target."""
    x = np.add(x, 0.0, order="C")  # the model's own copy, in which −0.0 has become 0.0
    first = find_rows(x, among=x)
    kept, group = np.unique(first, return_inverse=True)
    if len(kept) == len(x):
        return Rows(x, targets, weights, merged=0, conflicts=0)

    # Averaging the differences from the first copy keeps targets that agree exact.
    differences = targets - targets[first]
    totals = np.bincount(group, weights)
    means = targets[kept]
    np.add.at(means, group, differences * (weights / totals[group])[:, None])
    conflicts = len(np.unique(group[differences.any(axis=1)]))
    return Rows(x[kept], means, totals, merged=len(x) - len(kept), conflicts=conflicts)


def find_rows(x: Array, among: Array) -> Array:
    """For each row of `x`, the position of its first copy in `among`, or −1."""
    wanted, known = _as_bytes(x), _as_bytes(among.astype(x.dtype, copy=False))
    order = np.argsort(known, kind="stable")
    start = np.searchsorted(known, wanted, sorter=order)
    if x is among:
        return order[start]
    found = np.searchsorted(known, wanted, side="right", sorter=order) > start
    return np.where(found, order.take(start, mode="clip"), -1)


def _as_bytes(x: Array) -> Array:
    """One opaque item for each row, so that sorting compares whole rows."""
    return np.ascontiguousarray(x).view(f"V{x.itemsize * x.shape[1]}")[:, 0]
