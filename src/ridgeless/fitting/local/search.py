"""Choose the cells' kernel, column scales and ridge, by leave-one-out on patches.

A patch is the rows nearest to a random one. Unlike a random sample, it is as dense as the data.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ridgeless.engine.context import Context
from ridgeless.fitting.local.dense import fit_dense
from ridgeless.fitting.local.workers import cell_bytes, share
from ridgeless.fitting.rows import Array
from ridgeless.kernels import Gaussian, Laplace, Matern32
from ridgeless.kernels.base import copies_for_autograd
from ridgeless.kernels.radial import ScalableKernel

_FORMULAS = Laplace, Matern32, Gaussian
# The settings are learned on so many rows, in so many trials each, and compared on so many times more rows.
_ROWS = 4096
_TRIALS = 9
_COMPARED = 3
# A patch has this share of a cell's rows, within these bounds.
_PATCH_SHARE = 1 / 3
_PATCH_ROWS = (160, 400)
# Each column gets a scale of its own if there are so many rows for each.
_ROWS_EACH_SCALE = 20
# These bound the logarithms of the common factor, the ridge and each column's factor.
_COMMON = (-7.0, 3.0)
_RIDGE = (-18.0, 7.0)
_COLUMN = (-7.0, 7.0)


@dataclass(frozen=True)
class Choice:
    formula: type[ScalableKernel]
    scales: Array
    ridge: float


@dataclass(frozen=True)
class _Patches:
    """The targets have unit variance, and the weights a mean of 1."""

    z: Array
    targets: Array
    weights: Array
    context: Context
    members: tuple[Array, ...] = ()

    def drawn(self, factors: Array, size: int, rows: int, rng: np.random.Generator) -> "_Patches":
        """Draw about so many rows, in patches that are round once the columns have these factors."""
        count = math.ceil(min(rows, len(self.z)) / size)
        points = self.z * factors
        norms = np.einsum("ij,ij->i", points, points)
        distances = (norms - 2 * np.einsum("ij,j", points, anchor) for anchor in rng.choice(points, count, False))
        return replace(self, members=tuple(np.argpartition(d, size - 1)[:size].copy() for d in distances))

    def error(self, formula: type[ScalableKernel], logs: Array, slopes: bool = False) -> tuple[float, Array]:
        """Return the logarithm of the left-out error, and if asked its gradient in `logs`."""

        def of_patch(rows: Array) -> Array:
            z, targets, weights = (torch.from_numpy(part[rows]) for part in (self.z, self.targets, self.weights))
            with torch.set_grad_enabled(slopes), copies_for_autograd():
                at = torch.tensor(logs, requires_grad=slopes, device="cpu")
                points = (z - z.median(0).values) * _factors(at)
                fit = fit_dense(formula().tile(points, points), at[1].exp() / weights, targets, True)
                error = weights @ fit.left_out.square().mean(1)
            return np.r_[error.item(), torch.autograd.grad(error, at)[0].numpy() if slopes else []]

        job_bytes = 3 * cell_bytes(len(self.members[0]), self.z.shape[1] + self.targets.shape[1])
        sums = np.sum(share(of_patch, self.members, self.context, job_bytes), axis=0)
        error = sums[0] + 1e-12  # Constant targets have none.
        return math.log(error), sums[1:] / error

    def improve(self, formula: type[ScalableKernel], logs: Array) -> Array:
        # A normal prior on the columns' logarithms counts for less as the rows grow.
        prior = np.r_[0, 0, np.ones(len(logs) - 2)] / sum(map(len, self.members))

        def objective(at: Array) -> tuple[float, Array]:
            error, slopes = self.error(formula, at, slopes=True)
            return 20 * (error + prior @ at**2), 20 * (slopes + 2 * prior * at)

        bounds = [_COMMON, _RIDGE] + [_COLUMN] * (len(logs) - 2)
        options = {"maxfun": _TRIALS, "gtol": 1e-2}
        return minimize(objective, logs, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x


def _factors(logs: Tensor) -> Tensor:
    return (logs[0] + logs[2:] if len(logs) > 2 else logs[:1]).exp()


def patch_rows(rows: int, size: int) -> int:
    return min(rows, int(np.clip(_PATCH_SHARE * size, *_PATCH_ROWS)))


def search_cells(rows: int, size: int) -> float:
    """Return the search's work, as a number of patches whose residuals are found."""
    return (1 + len(_FORMULAS)) * (4 * _TRIALS + _COMPARED) * min(rows, _ROWS) / patch_rows(rows, size)


def choose(x: Array, targets: Array, weights: Array, size: int, context: Context, seed: int) -> Choice:
    """Choose for cells of this `size`. The targets come in the units in which their errors are to be added."""
    (n, d) = x.shape
    rng = np.random.default_rng(seed)
    size = patch_rows(len(x), size)
    z, units = _robustly_scaled(x)
    if n < 3:
        return Choice(Laplace, units, float(weights.mean()) * 1e-2)
    patches = _Patches(z, targets, weights / weights.mean(), context).drawn(np.ones(1), size, _ROWS, rng)
    radius = np.median([np.hypot.reduce(z[rows] - np.median(z[rows], 0), axis=1) for rows in patches.members]) or 1.0
    patches = replace(patches, z=z / radius)

    start = np.r_[0, math.log(1e-2), np.zeros(d if 1 < d <= min(n, _ROWS) / _ROWS_EACH_SCALE else 0)]
    if size < n:  # A first guess at the scales shapes the patches.
        start = patches.improve(Matern32, start)
    factors = _factors(torch.from_numpy(start)).numpy()
    learning, judging = (patches.drawn(factors, size, rows, rng) for rows in (_ROWS, _COMPARED * _ROWS))
    found = {formula: learning.improve(formula, start) for formula in _FORMULAS}
    best = min(found, key=lambda formula: judging.error(formula, found[formula])[0])
    scales = units * radius / _factors(torch.from_numpy(found[best])).numpy()
    return Choice(best, scales, math.exp(found[best][1]) * float(weights.mean()))


def standardised(targets: Array) -> Array:
    """Return the columns with deviation 1, or 0 if they are constant."""
    targets = targets - targets[0]
    peak = np.abs(targets).max(0)
    targets /= np.where(peak > 0, peak, 1)  # This keeps the squares in range.
    return targets / np.where(peak > 0, targets.std(0), 1)


def _robustly_scaled(x: Array) -> tuple[Array, Array]:
    """Return the centred columns in units that a few wild values do not sway, and those units."""
    low, middle, high = np.quantile(x, [0.02, 0.5, 0.98], axis=0, method="nearest").astype(np.float64)
    units = np.where(high > low, high - low, np.ptp(x, axis=0))
    units[units == 0] = units.max() or 1
    return (x - middle) / units, units
