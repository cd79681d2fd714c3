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
_MAX_DISTANCE_RATIO = 0.02
_RANDOM_DIRECTIONS = 6
_MAX_COPIES_OF_A_ROW = 31
# A few rows in a hundred pair up so by chance, or through a category's mean target. They flatter a score little.
_CHANCE_SHARE = 0.08
# If copies differ by more than this share of the targets' variance, what sets them apart may matter.
_MAX_DISAGREEMENT = 0.1


def first_near_copies(problem: Problem, targets: Array, classes: int) -> Array:
    """Return for each row the position of its first near copy, which may be the row itself.

    The `targets` have variance 1. A few large clusters, or one for each of the `classes`, are the data's own shape.
    """
    first = _first_close_rows(problem)
    n = len(first)
    _, cluster, sizes = np.unique(first, return_inverse=True, return_counts=True)
    copies = n - len(sizes)
    cluster_means = pool(first, targets, np.ones(n))[1]
    scatter = np.square(targets - cluster_means[cluster]).mean(1).sum()
    many_copies = copies >= 2 + _CHANCE_SHARE * n
    many_clusters = len(sizes) >= 2 * max(sizes.max(), classes)
    targets_agree = scatter <= _MAX_DISAGREEMENT * copies
    return first if many_copies and many_clusters and targets_agree else np.arange(n)


def _first_close_rows(problem: Problem) -> Array:
    sketch = _sketch(problem)
    n = len(sketch)
    distances, neighbours = KDTree(sketch).query(sketch, min(_MAX_COPIES_OF_A_ROW + 2, n))
    typical_distance = np.median(pdist(evenly_spaced(sketch, 256)))
    # A row's copies end at the last neighbour beyond which there is a wide gap.
    inner = distances[:, :-1]
    outer = np.minimum(distances[:, 1:], typical_distance)
    before_gap = inner < _MAX_DISTANCE_RATIO * outer
    radius = np.where(before_gap, inner, 0).max(axis=1, keepdims=True)
    return np.where(distances <= radius, neighbours, n).min(axis=1)


def _sketch(problem: Problem) -> Array:
    """Project the rows, in the kernel's coordinates, on a few random directions."""
    kernel = problem.kernel
    points = problem.points
    first_row = points[:1].load_dense(kernel)
    normals = np.random.default_rng(0).standard_normal((first_row.shape[1], _RANDOM_DIRECTIONS))
    directions = torch.from_numpy(normals).to(first_row)
    projections = by_spans(lambda rows: points[rows].load_dense(kernel) @ directions, len(points), 64)
    sketch = projections.nan_to_num().cpu().numpy()
    return sketch / (np.abs(sketch).max() or 1)
