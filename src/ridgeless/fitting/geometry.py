"""The automatic bandwidth, and checks that a kernel makes sense on the user's rows."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from ridgeless.engine.backends.points import MOST_DENSE_COLUMNS, Points, evenly_spaced
from ridgeless.engine.context import Context
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.planner import plan_prediction
from ridgeless.errors import InputError, warn
from ridgeless.fitting.rows import Array
from ridgeless.kernels import Gaussian, Kernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.kernels.sparse import SparseRows

# K is nearly the identity when a typical row's other entries add up to less than this.
_MIN_OFF_DIAGONAL_SUM = 0.1
# With a usual bandwidth this many rows already add up to more.
_FIRST_ROWS = 32


def canonical_order(x: Array) -> Array:
    """Sort the rows along one fixed direction, so that neither their own order nor their units matter."""
    direction = np.random.default_rng(0).standard_normal(x.shape[1])
    projections = x @ direction if sparse.issparse(x) else np.einsum("ij,j->i", x, direction)
    return projections.argsort(kind="stable")


def auto_bandwidth(x: Array, kernel: Kernel) -> float:
    """Return the median distance between rows, or half of it for the Gaussian kernel: on MNIST, the paper's pair."""
    if kernel.has_own_scale():
        return 1.0
    if x.shape[0] == 1:
        return float(abs(x).max()) or 1.0
    chosen = evenly_spaced(canonical_order(x), 256)
    sample = x[chosen].astype(np.float64)
    if not sparse.issparse(x):
        sample -= np.quantile(sample, 0.5, axis=0, method="lower")
    # In this unit a typical row's squares neither overflow nor vanish, whatever a wild one's do.
    peaks = abs(sample).max(axis=1)
    peaks = peaks.data if sparse.issparse(peaks) else peaks
    unit = np.quantile(peaks[peaks > 0], 0.25, method="lower") if peaks.any() else 1.0
    sample /= unit
    rows: Any = SparseRows(sample) if sparse.issparse(x) else torch.from_numpy(sample)
    rows = kernel.to_coordinates(rows)
    squared = squared_distances(rows, rows)
    median_square = squared[squared > 0].median().nan_to_num(1)
    median = float(median_square.sqrt() * unit)
    return median / 2 if isinstance(kernel, Gaussian) else median


def check_kernel(kernel: ScaledKernel, points: Points) -> None:
    """Try the kernel on a few rows, before any heavy work."""
    x = points[:32].load(kernel)
    name = type(kernel.formula).__name__
    if points.stays_sparse and not kernel.formula.takes_sparse_rows():
        raise InputError(
            f"The kernel {name} takes dense tiles, and sparse rows of more than {MOST_DENSE_COLUMNS} columns are "
            "never made dense. Use a built-in kernel other than Periodic, or pass X.toarray()."
        )
    z = x[:24]
    tile = kernel.tile(x, z)
    if not isinstance(tile, torch.Tensor) or tile.shape != (len(x), len(z)) or tile.dtype != x.dtype:
        raise InputError(f"The kernel {name} must return a tensor of shape (len(x), len(z)) in x's dtype.")
    if not tile.isfinite().all():
        raise InputError(
            f"The kernel {name} gives NaN or infinity with bandwidth {kernel.bandwidth:.3g}. "
            "Rescale X, or choose a bandwidth on its scale."
        )
    square = tile[: len(z)]
    if not torch.allclose(square, square.T, atol=1e-6 * float(tile.abs().max())):
        raise InputError(f"The kernel {name} is not symmetric: k(x, z) must equal k(z, x).")


def warn_if_nearly_identity(kernel: ScaledKernel, points: Points, context: Context) -> None:
    if not kernel.is_stationary() or len(points) < 10:
        return
    tile, _ = plan_prediction(points.width, 1, context)
    sample = evenly_spaced(points, 32)
    own = kernel.diagonal(sample.load(kernel))
    sums = -own
    first = min(_FIRST_ROWS, len(points))
    for part in [slice(first), *spans(len(points), tile, first)]:
        others = points[part]
        ones = own.new_ones(len(others), 1)
        sums = sums + Operator(kernel, sample, others, tile).matmul(ones)[:, 0]
        if (sums / own).median() >= _MIN_OFF_DIAGONAL_SUM:
            return
    warn(
        f"The kernel matrix is nearly the identity: bandwidth {kernel.bandwidth:.3g} is far below the "
        "distances between rows, so predictions away from them will be nearly constant. Use a larger "
        "bandwidth or 'auto', or rescale X."
    )
