"""Find rows that almost repeat others, targets and all. Left out alone, one would be predicted from its twin."""

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.engine.problem import Problem
from ridgeless.fitting.rows import Array, pool
from ridgeless.kernels.spans import by_spans

# Near copies are this much closer to each other than to any other row, and than rows typically are.
_GAP = 0.02
# Rows are compared in so many random directions, and a row may have so many near copies.
_DIRECTIONS = 6
_MOST_COPIES = 31
# A few rows in a hundred pair up so by chance, or through a category's mean target. They flatter a score little.
_CHANCE = 0.08
# If copies differ by more than this share of the targets' variance, what sets them apart may matter.
_DISAGREEMENT = 0.1


def first_near_copies(problem: Problem, targets: Array, classes: int) -> Array:
    """Return for each row the position of its first near copy, which may be the row itself.

    The `targets` have variance 1. A few large clusters, or one for each of the `classes`, are the data's own shape.
    """
    first = _first_close_rows(problem)
    _, member, sizes = np.unique(first, return_inverse=True, return_counts=True)
    copies = len(first) - len(sizes)
    scatter = np.square(targets - pool(first, targets, np.ones(len(first)))[1][member]).mean(1).sum()
    many = copies >= 2 + _CHANCE * len(first) and len(sizes) >= 2 * max(sizes.max(), classes)
    return first if many and scatter <= _DISAGREEMENT * copies else np.arange(len(first))


def _first_close_rows(problem: Problem) -> Array:
    kernel = problem.kernel
    points = problem.points
    n = len(problem.points)
    like = points[:1].load_dense(kernel)
    directions = torch.from_numpy(np.random.default_rng(0).standard_normal((like.shape[1], _DIRECTIONS))).to(like)
    sketch = by_spans(lambda rows: points[rows].load_dense(kernel) @ directions, n, 64).nan_to_num().cpu().numpy()
    sketch /= np.abs(sketch).max() or 1
    distances, neighbours = KDTree(sketch).query(sketch, min(_MOST_COPIES + 2, n))
    outside = np.minimum(distances[:, 1:], np.median(pdist(evenly_spaced(sketch, 256))))
    radius = np.where(distances[:, :-1] < _GAP * outside, distances[:, :-1], 0).max(axis=1, keepdims=True)
    return np.where(distances <= radius, neighbours, n).min(axis=1)
