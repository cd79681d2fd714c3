"""From the caller's arrays to distinct, weighted rows that the model owns, unless they are mapped."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight

from ridgeless.engine.mapped import is_mapped, pieces, take
from ridgeless.errors import InputError, checking_input
from ridgeless.model.inputs import Inputs
from ridgeless.model.target import Classes, Numbers, Target
from ridgeless.tables.times import has_times

Array = NDArray[Any]


@dataclass(frozen=True)
class Examples:
    """The caller's rows of positive weight."""

    x: Any  # This is an array or a CSR array.
    targets: Array  # It has shape (n, n_columns).
    weights: Array
    kept: Array  # It says for each of the caller's rows whether it is here.
    inputs: Inputs
    target: Target
    slips: str = ""  # This describes any targets that have lost their weight.

    @classmethod
    def of(cls, x: Any, y: Array, weights: Array, inputs: Inputs, read_target: Callable[[Array], Target]) -> "Examples":
        """Take checked arrays. The target is read from the rows of positive weight alone."""
        kept = weights > 0
        if not kept.all():
            x = take(x, np.flatnonzero(kept))
            y = y[kept]
            weights = weights[kept]
        target = read_target(y)
        return cls(x, target.encode(y), weights, kept, inputs, target)

    @classmethod
    def of_columns(cls, x: Any, targets: Array, weights: Array) -> "Examples":
        """Take the rows of a fit within a fit, whose targets are columns of numbers."""
        return cls(x, targets, weights, np.ones(len(weights), dtype=bool), Inputs(x.shape[1]), Numbers.of(targets))

    @checking_input()
    def weighted_by_class(self, class_weight: dict[Any, float] | str | None) -> "Examples":
        if class_weight is None:
            return self
        target = self.target
        if not isinstance(target, Classes):
            raise InputError("class_weight needs one label for each row. For a multilabel y, give sample_weight.")
        places = target.truth(self.targets).argmax(axis=1)
        if class_weight == "balanced":
            totals = np.bincount(places, self.weights)
            factors = totals.mean() / totals
        else:
            factors = compute_class_weight(class_weight, classes=target.classes, y=target.classes)
        if not factors.any():
            raise InputError("Every class_weight is zero. Give at least one class a weight above zero.")
        weights = self.weights * factors[places]
        positive = weights > 0
        if positive.all():
            return replace(self, weights=weights)
        kept = self.kept.copy()
        kept[kept] = positive
        x = take(self.x, np.flatnonzero(positive))
        return replace(self, x=x, targets=self.targets[positive], weights=weights[positive], kept=kept)


@dataclass(frozen=True)
class Rows:
    """The distinct rows. The `examples` are kept without their x, which may be a large copy."""

    x: Array
    targets: Array
    weights: Array
    examples: Examples
    group: Array  # It gives each example's row here.

    @property
    def merged(self) -> int:
        """The number of examples that were folded into an earlier copy."""
        return len(self.group) - len(self.weights)

    @property
    def conflicts(self) -> int:
        """The number of rows whose copies had different targets."""
        return len(np.unique(self.group[(self.examples.targets != self.targets[self.group]).any(axis=1)]))

    @property
    def scatter(self) -> Array:
        """For each target, the weighted norm of the copies' distances from their means."""
        distances = self.examples.targets - self.targets[self.group]
        return np.hypot.reduce(distances.T * np.sqrt(self.examples.weights), 1)

    def among(self, places: Array) -> Examples:
        """Return the examples at these places, for a fit within a fit."""
        x = take(self.x, self.group[places])
        return Examples.of_columns(x, self.examples.targets[places], self.examples.weights[places])


def plain_array(data: Any) -> Any:
    """Turn a tensor of any device, precision or autograd state into an array, and leave anything else as it is."""
    parts = data if isinstance(data, list | tuple) else [data]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise InputError("Masked entries are missing values, like NaN. Drop those rows, or fill the gaps first.")
    if not isinstance(data, torch.Tensor):
        return data
    if data.layout != torch.strided:
        data = data.detach().to_sparse_coo().coalesce()
        return sparse.coo_array((plain_array(data.values()), tuple(plain_array(data.indices()))), shape=data.shape)
    narrow = data.is_floating_point() and data.dtype.itemsize < 4  # NumPy has no bfloat16.
    return (data.float() if narrow else data).numpy(force=True)


def plain_rows(X: Any, name: str = "X") -> Any:
    X = plain_array(X)
    refuse_times(X, name)
    return X


def refuse_times(data: Any, name: str) -> None:
    """NumPy would count dates in whatever unit they happen to have."""
    if has_times(data):
        raise InputError(
            f"{name} has dates or durations, which have no unit as numbers. Convert them, as with "
            "(dates - first_date) / np.timedelta64(1, 'D') for days. The table estimators read columns of dates."
        )


def plain_targets(y: Any) -> Any:
    """Turn sparse, nullable, categorical or boxed targets into an array of their own kind: integers stay integers."""
    y = plain_array(y)
    if hasattr(y, "toarray"):
        return y.toarray()
    if hasattr(y, "isna"):
        if np.any(y.isna()):
            raise InputError("y contains NaN or missing values. Drop those rows.")
        y = y.to_numpy(dtype=object)
    if isinstance(y, np.ndarray) and y.dtype == object and all(isinstance(v, Real | np.bool_) for v in y.flat):
        return np.array(y.tolist())
    return y


@checking_input()
def check_weights(sample_weight: Any, n: int) -> Array:
    weights = np.asarray(1.0 if sample_weight is None else plain_array(sample_weight), dtype=np.float64)
    if weights.shape not in ((), (n,)):
        raise InputError(
            f"sample_weight must be one number, or one for each of the {n} rows; got shape {weights.shape}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight contains NaN, infinity or a negative number. Use 0 to drop a row.")
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give at least one row a weight above zero.")
    return np.broadcast_to(weights.copy(), n)


def merge_repeats(examples: Examples) -> Rows:
    """Fold the copies of a row into its first, with their total weight and their weighted mean target."""
    x = examples.x if is_mapped(examples.x) else _own_copy(examples.x)
    kept, group = np.unique(first_copies(x), return_inverse=True)
    examples = replace(examples, x=None)
    if len(kept) == len(group):
        return Rows(x, examples.targets, examples.weights, examples, group)
    _, means, totals = pool(group, examples.targets, examples.weights)
    return Rows(take(x, kept), means, totals, examples, group)


def distinct_rows(x: Any) -> Array:
    """Return a copy of x with the first of each repeated row."""
    x = _own_copy(x)
    return x[np.unique(first_copies(x))]


def pool(group: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the distinct groups, with the weighted mean target and the total weight of each."""
    groups, first, member = np.unique(group, return_index=True, return_inverse=True)
    totals = np.bincount(member, weights)
    means = targets[first]
    # Averaging the differences from the first copy keeps targets that agree exact.
    np.add.at(means, member, (targets - means[member]) * (weights / totals[member])[:, None])
    return groups, means, totals


def _own_copy(x: Any) -> Array:
    """Copy x so that equal rows are equal bytes, with no −0.0, and no stored zeros or repeated indices."""
    if not sparse.issparse(x):
        return np.add(x, 0.0, order="C")
    x = x.copy()
    x.sum_duplicates()
    x.eliminate_zeros()
    return x


def first_copies(x: Array) -> Array:
    """Return `find_rows(x, x)`, but read x in order, and sort only the rows whose checksums repeat."""
    if sparse.issparse(x):
        return find_rows(x, among=x)
    blocks = (np.add(x[part], 0, order="C") for part in pieces(x, len(x)))
    checksums = np.concatenate([np.fromiter(map(zlib.crc32, block), np.uint32) for block in blocks])
    _, group, counts = np.unique(checksums, return_inverse=True, return_counts=True)
    first = np.arange(len(x))
    suspects = np.flatnonzero(counts[group] > 1)
    if len(suspects):
        rows = take(x, suspects)
        first[suspects] = suspects[find_rows(rows, among=rows)]
    return first


def find_rows(x: Array, among: Array) -> Array:
    """Return for each row of `x` the position of its first copy in `among`, or −1."""
    if sparse.issparse(x) or sparse.issparse(among):
        positions: dict[bytes, int] = {}
        for position, row in enumerate(_sparse_bytes(among)):
            positions.setdefault(row, position)
        return np.array([positions.get(row, -1) for row in _sparse_bytes(x)])
    wanted = _as_bytes(x)
    known = _as_bytes(among.astype(x.dtype, copy=False))
    order = np.argsort(known, kind="stable")
    start = np.searchsorted(known, wanted, sorter=order)
    if x is among:
        return order[start]
    found = np.searchsorted(known, wanted, side="right", sorter=order) > start
    return np.where(found, order.take(start, mode="clip"), -1)


def _as_bytes(x: Array) -> Array:
    """View each row as one opaque item, so that sorting compares whole rows."""
    return np.ascontiguousarray(x).view(f"V{x.itemsize * x.shape[1]}")[:, 0]


def _sparse_bytes(x: Any) -> Iterator[bytes]:
    x = sparse.csr_array(x)
    entries = np.column_stack([x.indices.astype(np.float64), x.data])
    return (entries[start:stop].tobytes() for start, stop in pairwise(x.indptr))
