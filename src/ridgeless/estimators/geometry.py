"""The kernel's coordinates: a centre, a bandwidth, and checks that the kernel makes sense there."""

import warnings

import numpy as np
import torch

from ridgeless.backends.dispatch import product
from ridgeless.backends.points import Points
from ridgeless.estimators.rows import Array
from ridgeless.kernels import Gaussian, Kernel, RadialKernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.linalg.tiles import spans

_SAMPLE_ROWS = 256
# K is nearly the identity when a typical row's other entries add up to less than this.
_ISOLATED = 0.1


def to_points(x: Array, kernel: Kernel, bandwidth: float, device: torch.device) -> Points:
    """Radial kernels are centred, which moves no distance and keeps the norms small."""
    centre = _centre(x, bandwidth) if isinstance(kernel, RadialKernel) else np.zeros(x.shape[1])
    source = torch.from_numpy(np.require(x, requirements="W"))
    return Points(source, torch.from_numpy(centre).to(device), bandwidth, torch.float64, device)


def auto_bandwidth(x: Array, kernel: Kernel) -> float:
    """The median distance between rows, and half of it for the Gaussian kernel.

    On MNIST that is the paper's pair of bandwidths. The sample is spread along one fixed
    direction, so it depends on neither the order of the rows nor their units.
    """
    if len(x) == 1:
        return float(np.abs(x).max()) or 1.0
    direction = np.random.default_rng(0).standard_normal(x.shape[1])
    order = np.einsum("ij,j->i", x, direction).argsort(kind="stable")
    sample = torch.from_numpy(x[_spread(order, _SAMPLE_ROWS)]).double()
    sample -= sample.median(0).values
    unit = sample.abs().max()  # so that the squares neither overflow nor vanish
    sample /= unit
    squared = squared_distances(sample, sample)
    median = float(squared[squared > 0].median().sqrt() * unit)
    return median / 2 if isinstance(kernel, Gaussian) else median


def check_kernel(kernel: Kernel, points: Points) -> None:
    """Try the kernel on a few rows, before any heavy work."""
    x = points[:32].load()
    tile, name = kernel.tile(x, x[:24]), type(kernel).__name__
    if not isinstance(tile, torch.Tensor) or (tile.shape, tile.dtype) != ((len(x), len(x[:24])), x.dtype):
        raise ValueError(f"The kernel {name} must return a tensor of shape (len(x), len(z)) in x's dtype.")
    if not tile.isfinite().all():
        raise ValueError(
            f"The kernel {name} gives NaN or infinity with bandwidth {points.bandwidth:.3g}. "
            "Rescale X, or choose a bandwidth on its scale."
        )
    if not torch.allclose(tile[:24], tile[:24].T, atol=1e-6 * float(tile.abs().max())):
        raise ValueError(f"The kernel {name} is not symmetric: k(x, z) must equal k(z, x).")


def warn_if_nearly_identity(kernel: Kernel, points: Points, tile: int) -> None:
    if not isinstance(kernel, RadialKernel) or len(points) < 10:
        return
    sample = points[:: -(-len(points) // 32)]
    own = kernel.diagonal(sample.load())
    sums = -own
    for cols in spans(len(points), tile):
        others = points[cols]
        sums = sums + product(kernel, sample, others, own.new_ones(len(others), 1), tile)[:, 0]
        if (sums / own).median() >= _ISOLATED:
            return
    warnings.warn(
        f"The kernel matrix is nearly the identity: bandwidth {points.bandwidth:.3g} is far below the "
        "distances between rows, so predictions away from them will be nearly constant. Use a larger "
        "bandwidth or 'auto', or rescale X.",
        stacklevel=4,
    )


def _centre(x: Array, bandwidth: float) -> Array:
    """A trimmed mean, except in columns where subtracting it would erase the digits of smaller values."""
    sample = np.sort(_spread(x, _SAMPLE_ROWS), axis=0)
    trimmed = len(sample) // 10
    centre = sample[trimmed : len(sample) - trimmed].mean(0, dtype=np.float64)
    for column in np.flatnonzero(np.abs(centre) > 1e4 * bandwidth):
        if np.abs(x[:, column]).min() < abs(centre[column]) / 2:
            centre[column] = 0
    return centre


def _spread(items: Array, count: int) -> Array:
    """At most `count` items, evenly spaced."""
    return items[:: -(-len(items) // count)]
