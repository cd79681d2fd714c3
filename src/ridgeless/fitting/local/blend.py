"""The fitted function: the cells' fits, their weights, and the global fit that takes over away from the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ridgeless.engine.context import Context
from ridgeless.errors import InputError
from ridgeless.fitting.local.partition import Partition, fade
from ridgeless.fitting.local.workers import cell_bytes, share
from ridgeless.fitting.rows import Array
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Expansion
from ridgeless.model.posterior import Posterior

# A cell has its full say within one radius of its nearest row, and none beyond this many.
_LAST_RADIUS = 3
_BATCH = 2**18


@dataclass(frozen=True, eq=False)
class Cell:
    """One exact fit, which names its rows by their places among all."""

    members: Array
    kernel: ScaledKernel
    coef: Array  # It has shape (n_members, n_columns), and the next three (n_columns,).
    intercept: Array
    amplitudes: Array
    ridges: Array
    radius: float  # A usual member has an eighth of the others within this distance.
    slopes: Array | None = None


@dataclass(frozen=True, eq=False)
class Blend:
    """The partition and the radii are in the coordinates (x − x[0])/scales."""

    x: Array
    weights: Array
    scales: Array
    partition: Partition
    cells: list[Cell]
    fit_intercept: bool

    def predict(self, x: Array, far: Callable[[Array], Array], context: Context) -> Array:
        """Return scores of shape (len(x), n_columns). `far` gives those of the global fit."""
        return self._mix(lambda cell, rows: self._expansion(cell).predict(rows, context), far, x, context)

    def predictive_std(self, x: Array, far: Callable[[Array], Array], context: Context) -> Array:
        """Blend the deviations themselves, since fits that share rows err together."""

        def std(cell: Cell, rows: Array) -> Array:
            inverse_weights = 1 / self.weights[cell.members]
            linear = cell.slopes is not None
            process = Posterior(cell.amplitudes, cell.ridges, inverse_weights, self.fit_intercept, linear)
            return process.predictive_std(self._expansion(cell), rows, context)

        return self._mix(std, far, x, context)

    def _mix(
        self, near: Callable[[Cell, Array], Array], far: Callable[[Array], Array], x: Array, context: Context
    ) -> Array:
        if len(x) > _BATCH:
            return np.concatenate([self._mix(near, far, x[part], context) for part in spans(len(x), _BATCH)])
        z = coordinates(x, self.x[0], self.scales)
        (size, columns) = self.cells[0].coef.shape

        def of_cell(job: tuple[int, Array, Array]) -> tuple[Array, Array]:
            cell = self.cells[job[0]]
            rows = job[1]
            return self._trust(cell, z[rows]), near(cell, x[rows])

        jobs = self.partition.weights(z)
        mixed = np.zeros((len(x), columns))
        left = np.zeros(len(x))
        results = share(of_cell, jobs, context, cell_bytes(size, x.shape[1] + columns))
        for (_, rows, weights), (trust, values) in zip(jobs, results, strict=True):
            mixed[rows] += (weights * trust)[:, None] * values
            left[rows] += weights * (1 - trust)
        if len(rows := np.flatnonzero(left)):
            mixed[rows] += left[rows, None] * far(x[rows])
        return mixed

    def _trust(self, cell: Cell, z: Array) -> Array:
        if len(self.cells) == 1:  # It is the exact fit.
            return np.ones(len(z))
        members = coordinates(self.x[cell.members], self.x[0], self.scales)
        nearest = np.concatenate([cdist(z[part], members).min(1) for part in spans(len(z), len(members))])
        return fade((nearest / cell.radius - 1) / (_LAST_RADIUS - 1))

    def _expansion(self, cell: Cell) -> Expansion:
        return Expansion(cell.kernel, self.x[cell.members], cell.coef, cell.intercept, slopes=cell.slopes)


def coordinates(x: Array, origin: Array, scales: Array) -> Array:
    with np.errstate(over="ignore"):
        z = np.subtract(x, origin, dtype=np.float64) / scales
    if not np.abs(z).max() < 1e150:
        raise InputError("X has values too large for the kernel at the model's scales. Check its units.")
    return z


def radius_of(members: Array) -> float:
    distances = np.sort(cdist(members[:: max(len(members) // 32, 1)], members), axis=1)
    return max(float(np.median(distances[:, min(len(members) // 8 + 1, len(members) - 1)])), 1e-150)
