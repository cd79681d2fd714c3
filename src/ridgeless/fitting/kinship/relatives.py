"""Two ways to find rows that almost repeat others. Each numbers the rows so that relatives share a number."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from ridgeless.engine.backends.points import Points, evenly_spaced
from ridgeless.fitting.kinship import evidence
from ridgeless.fitting.rows import Array
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import by_spans

# Relatives agree on this share of the evidence that either row holds.
_LEAST_AGREEMENT = 0.6
_NEARLY_UNIQUE_SHARE = 0.95
_SORTINGS = 8
_KEYS_OF_A_SORTING = 4
# Near copies are this much closer to each other than to any other row, and than rows typically are.
_MAX_DISTANCE_RATIO = 0.02
_RANDOM_DIRECTIONS = 6


def by_agreement(cells: Array) -> Array:
    """Link rows that agree on more cells than chance explains. Sorting by the rarest columns brings them together."""
    n = len(cells)
    weights = np.column_stack([evidence.of_column(column) for column in cells.T]).astype(np.float32)
    n_values = np.array([len(np.unique(column)) for column in cells.T])
    # A column that differs in nearly all rows, such as a reading's own time, is not held against a pair.
    totals = weights @ (n_values < _NEARLY_UNIQUE_SHARE * n)
    repeating = np.flatnonzero(n_values < n)
    rarest = repeating[np.argsort(-weights.mean(axis=0)[repeating], kind="stable")]
    pairs = [np.empty((2, 0), dtype=np.intp)]
    for start in range(min(_SORTINGS, len(rarest))):
        keys = np.roll(rarest, -start)[:_KEYS_OF_A_SORTING]
        order = np.lexsort(cells[:, keys[::-1]].T)
        neighbours = np.stack([order[:-1], order[1:]])
        one, other = neighbours
        agreement = (weights[one] * (cells[one] == cells[other])).sum(axis=1)
        needed = np.maximum(evidence.proof(n), _LEAST_AGREEMENT * totals[neighbours].max(axis=0))
        pairs.append(neighbours[:, agreement > needed])
    ends = np.hstack(pairs)
    links = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(n, n))
    _, sets = connected_components(links, directed=False)
    return np.where(np.bincount(sets)[sets] <= evidence.LARGEST_SET, sets, n + np.arange(n))


def by_distance(points: Points, kernel: ScaledKernel) -> Array:
    """Link rows that the kernel can hardly tell apart."""
    sketch = _sketch(points, kernel)
    n = len(sketch)
    distances, neighbours = KDTree(sketch).query(sketch, min(evidence.LARGEST_SET + 1, n))
    typical_distance = np.median(pdist(evenly_spaced(sketch, 256)))
    # A row's copies end at the last neighbour beyond which there is a wide gap.
    inner = distances[:, :-1]
    outer = np.minimum(distances[:, 1:], typical_distance)
    before_gap = inner < _MAX_DISTANCE_RATIO * outer
    radius = np.where(before_gap, inner, 0).max(axis=1, keepdims=True)
    return np.where(distances <= radius, neighbours, n).min(axis=1)


def _sketch(points: Points, kernel: ScaledKernel) -> Array:
    """Project the rows, in the kernel's coordinates, on a few random directions."""
    first_row = points[:1].load_dense(kernel)
    normals = np.random.default_rng(0).standard_normal((first_row.shape[1], _RANDOM_DIRECTIONS))
    directions = torch.from_numpy(normals).to(first_row)
    projections = by_spans(lambda rows: points[rows].load_dense(kernel) @ directions, len(points), 64)
    sketch = projections.nan_to_num().cpu().numpy()
    return sketch / (np.abs(sketch).max() or 1)
