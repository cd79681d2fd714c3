"""Choose the cells' kernel, column scales and ridge, by the errors of left-out rows in patches.

A patch is the rows nearest to a random one. Unlike a random sample, it is as dense as the data.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ridgeless.engine.context import Context
from ridgeless.engine.workers import cell_bytes, share
from ridgeless.fitting.learning.gram import RadialGram
from ridgeless.fitting.local.dense import fit_dense, held_out_residuals
from ridgeless.fitting.rows import Array
from ridgeless.fitting.spreads import reined_in, tamed
from ridgeless.kernels import Gaussian, Laplace, Matern32
from ridgeless.kernels.radial import ScalableKernel
from ridgeless.model.training_rows import Fold

_FORMULAS = Laplace, Matern32, Gaussian
_LEARNING_ROWS = 4096
_TRIALS_EACH_FORMULA = 9
_JUDGING_ROWS_FACTOR = 3
_PATCH_SHARE_OF_CELL = 1 / 3
_PATCH_ROWS = (160, 400)
_ROWS_EACH_SCALE = 20
# These bound the logarithms of the common factor, the ridge and each column's factor.
_COMMON = (-7.0, 3.0)
_RIDGE = (-18.0, 7.0)
_COLUMN = (-7.0, 7.0)


@dataclass(frozen=True)
class CellSettings:
    formula: type[ScalableKernel]
    scales: Array
    ridge: float


@dataclass(frozen=True)
class _Patches:
    """The targets have unit variance, and the weights a mean of 1.

    With a `fold`, a patch is `size` of its training rows, followed by the test rows that judge their fit.
    """

    z: Array
    targets: Array
    weights: Array
    size: int
    fold: Fold | None
    context: Context
    members: tuple[Array, ...] = ()

    def drawn(self, factors: Array, n_rows: int, rng: np.random.Generator) -> "_Patches":
        """Draw about `n_rows`, in patches that are round once the columns have these factors."""
        points = self.z * factors
        norms = np.einsum("ij,ij->i", points, points)
        anchors = points if self.fold is None else points[self.fold[1]]
        count = min(math.ceil(min(n_rows, len(points)) / self.size), len(anchors))
        members = []
        for anchor in rng.choice(anchors, count, replace=False):
            distances = norms - 2 * np.einsum("ij,j", points, anchor)
            if self.fold is None:
                members.append(_nearest(distances, self.size))
            else:
                members.append(np.concatenate([side[_nearest(distances[side], self.size)] for side in self.fold]))
        return replace(self, members=tuple(members))

    def error(self, formula: type[ScalableKernel], logs: Array, slopes: bool = False) -> tuple[float, Array]:
        """Return the logarithm of the left-out error, and if asked its gradient in `logs`."""

        def of_patch(rows: Array) -> Array:
            z, targets, weights = (torch.from_numpy(part[rows]) for part in (self.z, self.targets, self.weights))
            with torch.set_grad_enabled(slopes):
                at = torch.tensor(logs, requires_grad=slopes, device="cpu")
                points = (z - z.median(0).values) * _factors(at)
                noise = at[1].exp() / weights
                gram = RadialGram.apply(points, formula())
                gram = gram.lerp(gram.T, 0.5)  # Its reverse step needs a symmetric gradient.
                if self.fold is None:
                    residuals = fit_dense(gram, noise, targets, True).left_out
                else:
                    residuals = held_out_residuals(gram[:, : self.size], noise, targets)
                error = weights[-len(residuals) :] @ residuals.square().mean(1)
            gradient = torch.autograd.grad(error, at)[0].numpy() if slopes else np.empty(0)
            return np.r_[error.item(), gradient]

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
        options = {"maxfun": _TRIALS_EACH_FORMULA, "gtol": 1e-2}
        return minimize(objective, logs, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x


def _nearest(distances: Array, count: int) -> Array:
    count = min(count, len(distances))
    return np.argpartition(distances, count - 1)[:count].copy()


def _factors(logs: Tensor) -> Tensor:
    return (logs[0] + logs[2:] if len(logs) > 2 else logs[:1]).exp()


def patch_rows(n_rows: int, cell_size: int) -> int:
    return min(n_rows, int(np.clip(_PATCH_SHARE_OF_CELL * cell_size, *_PATCH_ROWS)))


def search_cells(n_rows: int, cell_size: int) -> float:
    """Return the search's work, as a number of patches whose residuals are found."""
    passes = (1 + len(_FORMULAS)) * (4 * _TRIALS_EACH_FORMULA + _JUDGING_ROWS_FACTOR)
    return passes * min(n_rows, _LEARNING_ROWS) / patch_rows(n_rows, cell_size)


def choose(
    x: Array, targets: Array, weights: Array, cell_size: int, fold: Fold | None, context: Context, seed: int
) -> CellSettings:
    """The targets come in the units in which their errors are to be added."""
    n, d = x.shape
    rng = np.random.default_rng(seed)
    z, units = _robustly_scaled(x)
    if n < 3:
        return CellSettings(Laplace, units, float(weights.mean()) * 1e-2)
    size = patch_rows(n if fold is None else len(fold[0]), cell_size)
    patches = _Patches(z, targets, weights / weights.mean(), size, fold, context)
    patches = patches.drawn(np.ones(1), _LEARNING_ROWS, rng)
    distances = [np.hypot.reduce(z[rows] - np.median(z[rows], 0), axis=1) for rows in patches.members]
    radius = np.median(distances) or 1.0
    patches = replace(patches, z=z / radius)

    has_scale_each = 1 < d <= min(n, _LEARNING_ROWS) / _ROWS_EACH_SCALE
    start = np.r_[0, math.log(1e-2), np.zeros(d if has_scale_each else 0)]
    if size < n:  # A first guess at the scales shapes the patches.
        start = patches.improve(Matern32, start)
    factors = _factors(torch.from_numpy(start)).numpy()
    learning = patches.drawn(factors, _LEARNING_ROWS, rng)
    judging = patches.drawn(factors, _JUDGING_ROWS_FACTOR * _LEARNING_ROWS, rng)
    found = {formula: learning.improve(formula, start) for formula in _FORMULAS}
    best = min(found, key=lambda formula: judging.error(formula, found[formula])[0])
    scales = units * radius / _factors(torch.from_numpy(found[best])).numpy()
    return CellSettings(best, scales, math.exp(found[best][1]) * float(weights.mean()))


def standardised(targets: Array) -> Array:
    """Return the columns with deviation 1, or 0 if they are constant."""
    targets = targets - targets[0]
    peak = np.abs(targets).max(0)
    targets /= np.where(peak > 0, peak, 1)  # This keeps the squares in range.
    return targets / np.where(peak > 0, targets.std(0), 1)


def _robustly_scaled(x: Array) -> tuple[Array, Array]:
    """Return the centred columns in units that a few wild values do not sway, and those units."""
    tame = tamed(x)
    low, middle, high = np.quantile(tame, [0.02, 0.5, 0.98], axis=0, method="nearest")
    units = np.where(high > low, high - low, np.ptp(tame, axis=0))
    units[units == 0] = units.max() or 1
    return reined_in(x, middle, units) / units, units
