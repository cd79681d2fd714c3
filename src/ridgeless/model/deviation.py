"""The posterior variance at a row, given the training rows that are nearest to it.

It takes the same time for each row whatever the model's size or family, and it can pass over any training rows.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.kernels import Kernel
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array
from ridgeless.model.function import Equations
from ridgeless.model.geometry import Geometry

# Given rows' places, and their neighbours' places, it says which of those neighbours must not be seen.
Barrier = Callable[[slice, Array], Array]

NEIGHBOURS = 16
_MOST_ROWS_AT_ONCE = 256
_BYTES_EACH_ROW = 100_000
# One matrix of the kernel serves new rows that have this many neighbours between them, or else a few rows.
_MOST_SHARED = 600
_FEW_ROWS = 8
# This share of the kernel's diagonal keeps the neighbours' matrix factorable when there is no ridge.
LEAST_NOISE = 1e-10
_UNSEEN_NOISE = 1e12


def posterior_variances(
    geometry: Geometry, equations: Equations, x: Array, among: Array, barrier: Barrier | None = None
) -> Array:
    """Return k(x, x) − kᵀ(K + ridge·W⁻¹)⁻¹k over each row's neighbours at the places `among`."""
    kernel = equations.kernel
    neighbours = geometry.neighbours(x, among, NEIGHBOURS)
    noises = np.median(equations.ridges) / equations.weights
    # The geometry's own points are centred for its metric, which would move the knots of a kernel with ramps.
    points = Points.of(geometry.rows, kernel, geometry.context.device)
    variances = np.empty(x.shape[0])
    rows_at_once = int(np.clip(geometry.context.memory // _BYTES_EACH_ROW, _FEW_ROWS, _MOST_ROWS_AT_ONCE))
    with geometry.context.computing():
        for rows in spans(x.shape[0], rows_at_once):
            places, local = np.unique(neighbours[rows], return_inverse=True)
            near = points[torch.from_numpy(places)].load(kernel)
            queries = points.with_rows(x[rows]).load(kernel)
            gram, cross = _kernel_values(kernel, queries, near, local.reshape(neighbours[rows].shape))
            noise = gram.new_tensor(noises[neighbours[rows]])
            level = gram.diagonal(dim1=1, dim2=2).amax(1, keepdim=True).clamp(min=1e-300)
            if barrier is not None:
                noise += _UNSEEN_NOISE * level * gram.new_tensor(barrier(rows, neighbours[rows]))
            weights, _ = torch.linalg.solve_ex(gram + (noise + LEAST_NOISE * level).diag_embed(), cross)
            variances[rows] = (kernel.diagonal(queries) - (weights * cross).sum(1)).cpu().numpy()
    return np.nan_to_num(variances, nan=0, posinf=1e300).clip(min=0)


def _kernel_values(kernel: Kernel, queries: Tensor, near: Tensor, neighbours: Array) -> tuple[Tensor, Tensor]:
    """Return for each new row the matrix of its neighbours among the `near` rows, and its own values with them."""
    grams = []
    crosses = []
    for rows in spans(len(queries), len(queries) if len(near) <= _MOST_SHARED else _FEW_ROWS):
        places, local = np.unique(neighbours[rows], return_inverse=True)
        own = near[torch.from_numpy(places)]
        index = torch.from_numpy(local.reshape(neighbours[rows].shape)).to(near.device)
        grams.append(kernel.tile(own, own).take(index[:, :, None] * len(own) + index[:, None]))
        crosses.append(kernel.tile(queries[rows], own).gather(1, index))
    return torch.cat(grams), torch.cat(crosses)
