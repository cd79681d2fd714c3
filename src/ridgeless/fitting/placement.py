"""Where the centres go, and how many rows each stands for."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.rows import Array, distinct_rows
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import by_spans

# k-means takes so many steps, on a sample of so many rows for each centre.
_STEPS = 5
_ROWS_EACH = 20
# Up to this many columns a tree finds the nearest centre sooner than a matrix product does.
_TREE_COLUMNS = 8
# A made-up row moves by about this share of the way to some of so many neighbours.
_SPREAD = 0.35
_NEIGHBOURS = 6


def place_centres(x: Any, points: Points, kernel: ScaledKernel, count: int, context: Context) -> Array:
    """Run k-means in the kernel's metric, from random rows. Wide sparse rows stay as they are: means would be dense."""
    index = _sample(x, points, count, context)
    if points.stays_sparse:
        return x[np.sort(index[:count])]
    rows = _coordinates(points[torch.from_numpy(index)], kernel)
    centres = rows[:count]
    for _ in range(_STEPS):
        cell = _nearest(rows, centres)
        cell[:count] = np.where(np.bincount(cell, minlength=count) > 0, cell[:count], np.arange(count))
        sizes = np.bincount(cell, minlength=count)
        means = sparse.csr_array((1 / sizes[cell], (cell, np.arange(len(cell)))), shape=(count, len(cell)))
        centres = torch.from_numpy(means.astype(np.float32) @ rows.cpu().numpy()).to(rows.device)
    # The kernel's coordinates are linear in the user's, so the same means serve there.
    dtype = np.float32 if x.dtype == np.float32 else np.float64
    found = means.astype(dtype)[sizes > 0] @ x[index].astype(dtype, copy=False)
    return distinct_rows(found.toarray() if sparse.issparse(found) else found)


def cell_weights(
    x: Any, points: Points, weights: Array, centres: Points, kernel: ScaledKernel, context: Context
) -> Array:
    """Estimate, from a sample, the total weight of the rows to which each centre is the nearest."""
    index = _sample(x, points, len(centres), context)
    cell = _nearest(_coordinates(points[torch.from_numpy(index)], kernel), _coordinates(centres, kernel))
    return np.bincount(cell, weights[index], len(centres)) * (weights.sum() / weights[index].sum())


def rows_around(x: Any, weights: Array, kernel: ScaledKernel, count: int, context: Context) -> Array:
    """Make up rows like those that x stands for: each is one of x, moved at random towards or from two neighbours."""
    rng = replace(context).rng
    n = len(weights)
    rows = _coordinates(Points.of(x, kernel, context.device), kernel)
    nearest = by_spans(
        lambda part: squared_distances(rows[part], rows).topk(min(_NEIGHBOURS + 1, n), largest=False).indices, n, 256
    )
    origins = rng.choice(n, count, p=weights / weights.sum())
    others = nearest.cpu().numpy()[origins[:, None], rng.integers(1, nearest.shape[1], (count, 2))]
    steps = rng.normal(0, _SPREAD, (count, 2))
    shares = np.column_stack([1 - steps.sum(1), steps])
    places = np.column_stack([origins, others])
    mixtures = sparse.csr_array((shares.ravel(), places.ravel(), 3 * np.arange(count + 1)), shape=(count, n))
    return mixtures @ x.astype(np.float64)


def _sample(x: Any, points: Points, centres: int, context: Context) -> Array:
    """Draw rows in random order. If all are drawn, their own order does not matter."""
    rng = replace(context).rng
    n = len(points)
    size = max(min(_ROWS_EACH * centres, context.memory // (32 * points.width)), centres)
    return canonical_order(x)[rng.permutation(n)] if n <= size else rng.choice(n, size, replace=False)


def _coordinates(points: Points, kernel: ScaledKernel) -> Tensor:
    single = replace(points, dtype=torch.float32)
    return by_spans(lambda rows: single[rows].load_dense(kernel), len(points), 256).clamp_(-1e15, 1e15)


def _nearest(rows: Tensor, centres: Tensor) -> Array:
    if rows.shape[1] <= _TREE_COLUMNS:
        return KDTree(centres.cpu().numpy()).query(rows.cpu().numpy(), workers=torch.get_num_threads())[1]
    halves = centres.square().sum(1) / 2
    return by_spans(lambda part: matmul(rows[part], centres.T).sub_(halves).argmax(1), len(rows), 256).cpu().numpy()
