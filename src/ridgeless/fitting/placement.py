"""Where the centres go, and how many rows each stands for."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import pad

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.operators.costs import entry_flops
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.rows import Array, distinct_rows
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import by_spans

_KMEANS_STEPS = 5
_SAMPLE_ROWS_PER_CENTRE = 20
# Up to this many columns a tree finds the nearest centre sooner than a matrix product does.
_KD_TREE_MAX_COLUMNS = 8
# torch finds a maximum far sooner than its place, so it first finds the best group of this many centres.
_GROUP = 128
# A made-up row moves by about this share of the way to some of its nearest neighbours.
_STEP_DEVIATION = 0.35
_NEIGHBOURS = 6


def place_centres(x: Any, points: Points, kernel: ScaledKernel, count: int, context: Context) -> Array:
    """Run k-means in the kernel's metric, from random rows. Wide sparse rows stay as they are: means would be dense."""
    index = _sample(x, points, count, context)
    if points.stays_sparse:
        return x[np.sort(index[:count])]
    rows = _coordinates(points[torch.from_numpy(index)], kernel)
    centres = rows[:count]
    for _ in range(_KMEANS_STEPS):
        cell = _nearest(rows, centres)
        # An empty cell takes back the row from which it started.
        empty = np.flatnonzero(np.bincount(cell, minlength=count) == 0)
        cell[empty] = empty
        sizes = np.bincount(cell, minlength=count)
        averaging = sparse.csr_array((1 / sizes[cell], (cell, np.arange(len(cell)))), shape=(count, len(cell)))
        means = averaging.astype(np.float32) @ rows.cpu().numpy()
        centres = torch.from_numpy(means).to(rows.device)
    # The kernel's coordinates are linear in the user's, so the same means serve there.
    dtype = np.float32 if x.dtype == np.float32 else np.float64
    found = averaging.astype(dtype)[sizes > 0] @ x[index].astype(dtype, copy=False)
    return distinct_rows(found.toarray() if sparse.issparse(found) else found)


def placing_seconds(points: Points, count: int, are_given: bool, context: Context) -> float:
    """Estimate the time of `cell_weights`, and of `place_centres` unless the centres are given."""
    searches = 1 if are_given else 1 + _KMEANS_STEPS
    rows = min(len(points), _SAMPLE_ROWS_PER_CENTRE * count)
    return searches * rows * count * entry_flops(points.width, fused=True) / context.hardware.flops


def cell_weights(
    x: Any, points: Points, weights: Array, centres: Points, kernel: ScaledKernel, context: Context
) -> Array:
    """Estimate, from a sample, the total weight of the rows to which each centre is the nearest."""
    index = _sample(x, points, len(centres), context)
    rows = _coordinates(points[torch.from_numpy(index)], kernel)
    cell = _nearest(rows, _coordinates(centres, kernel))
    sampled_weights = np.bincount(cell, weights[index], len(centres))
    return sampled_weights * (weights.sum() / weights[index].sum())


def rows_around(x: Any, weights: Array, kernel: ScaledKernel, count: int, context: Context) -> Array:
    """Make up rows like those that x stands for: each is one of x, moved at random towards or from two neighbours."""
    rng = replace(context).rng
    n = len(weights)
    rows = _coordinates(Points.of(x, kernel, context.device), kernel)

    def neighbours_of(part: slice) -> Tensor:
        squared = squared_distances(rows[part], rows)
        return squared.topk(min(_NEIGHBOURS + 1, n), largest=False).indices

    neighbours = by_spans(neighbours_of, n, 256).cpu().numpy()
    origins = rng.choice(n, count, p=weights / weights.sum())
    ranks = rng.integers(1, neighbours.shape[1], (count, 2))  # Rank 0 is the row itself.
    others = neighbours[origins[:, None], ranks]
    steps = rng.normal(0, _STEP_DEVIATION, (count, 2))
    shares = np.column_stack([1 - steps.sum(1), steps])
    places = np.column_stack([origins, others])
    mixtures = sparse.csr_array((shares.ravel(), places.ravel(), 3 * np.arange(count + 1)), shape=(count, n))
    return mixtures @ x.astype(np.float64)


def _sample(x: Any, points: Points, centres: int, context: Context) -> Array:
    """Draw rows in random order. If all are drawn, their own order does not matter."""
    rng = replace(context).rng
    n = len(points)
    room = context.memory // (32 * points.width)
    size = max(min(_SAMPLE_ROWS_PER_CENTRE * centres, room), centres)
    if n <= size:
        return canonical_order(x)[rng.permutation(n)]
    return rng.choice(n, size, replace=False)


def _coordinates(points: Points, kernel: ScaledKernel) -> Tensor:
    single = replace(points, dtype=torch.float32)
    coordinates = by_spans(lambda rows: single[rows].load_dense(kernel), len(points), 256)
    return coordinates.clamp_(-1e15, 1e15)  # Their squares must fit float32.


def _nearest(rows: Tensor, centres: Tensor) -> Array:
    if rows.shape[1] <= _KD_TREE_MAX_COLUMNS:
        tree = KDTree(centres.cpu().numpy())
        _, nearest = tree.query(rows.cpu().numpy(), workers=torch.get_num_threads())
        return nearest
    padding = -len(centres) % _GROUP
    half_squares = pad(centres.square().sum(1) / 2, (0, padding), value=math.inf)
    centres = pad(centres, (0, 0, 0, padding))

    def nearest_of(part: slice) -> Tensor:
        closeness = matmul(rows[part], centres.T).sub_(half_squares).unflatten(1, (-1, _GROUP))
        groups = closeness.amax(2).argmax(1)
        return groups * _GROUP + closeness.take_along_dim(groups[:, None, None], 1)[:, 0].argmax(1)

    return by_spans(nearest_of, len(rows), 256).cpu().numpy()
