"""The posterior variance at a row, given the training rows that are nearest to it.

It takes the same time for each row whatever the model's size or family, and it can pass over any training rows.
"""

from collections.abc import Callable

import numpy as np
import torch

from ridgeless.engine.backends.points import Points
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array
from ridgeless.model.function import Equations
from ridgeless.model.geometry import Geometry

# Given rows' places, and their neighbours' places, it says which of those neighbours must not be seen.
Barrier = Callable[[slice, Array], Array]

NEIGHBOURS = 16
_ROWS_AT_ONCE = 8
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
    with geometry.context.computing():
        for rows in spans(x.shape[0], _ROWS_AT_ONCE):
            places, local = np.unique(neighbours[rows], return_inverse=True)
            index = torch.from_numpy(local.reshape(neighbours[rows].shape)).to(points.device)
            near = points[torch.from_numpy(places)].load(kernel)
            queries = points.with_rows(x[rows]).load(kernel)
            gram = kernel.tile(near, near)[index[:, :, None], index[:, None]]
            cross = kernel.tile(queries, near).gather(1, index)
            noise = gram.new_tensor(noises[neighbours[rows]])
            level = gram.diagonal(dim1=1, dim2=2).amax(1, keepdim=True).clamp(min=1e-300)
            if barrier is not None:
                noise += _UNSEEN_NOISE * level * gram.new_tensor(barrier(rows, neighbours[rows]))
            weights, _ = torch.linalg.solve_ex(gram + (noise + LEAST_NOISE * level).diag_embed(), cross)
            variances[rows] = (kernel.diagonal(queries) - (weights * cross).sum(1)).cpu().numpy()
    return np.nan_to_num(variances, nan=0, posinf=1e300).clip(min=0)
