"""Local fits: the cells' machines, their weights, and the global fit that takes over away from the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from ridgeless.engine.context import Context
from ridgeless.engine.workers import cell_bytes, share
from ridgeless.errors import InputError
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.function import Equations, Function, Reduction
from ridgeless.model.machine import Machine
from ridgeless.model.model import Model
from ridgeless.model.partition import Partition, fade
from ridgeless.model.posterior import Posterior
from ridgeless.model.resources import Resources

# A cell has its full say within one radius of its nearest row, and none beyond this many.
_LAST_RADIUS = 3
_BATCH_ROWS = 2**18
# No coordinate is larger, so that its square is finite.
_FURTHEST = 1e150


@dataclass(frozen=True, eq=False)
class Cells:
    """The exact fits of all cells. Each array's first axis is the cells, so that thousands make few arrays."""

    members: Array  # These are each cell's places among the rows.
    kernels: list[ScaledKernel]  # Cells with the same settings share one, which is then traced and saved once.
    kernel_places: Array
    coef: Array
    intercepts: Array
    slopes: Array | None
    amplitudes: Array
    ridges: Array
    radii: Array  # A usual member has an eighth of the others within this distance.
    fit_intercept: bool

    def __len__(self) -> int:
        return len(self.members)

    @property
    def median_bandwidth(self) -> float:
        bandwidths = np.array([kernel.bandwidth for kernel in self.kernels])
        return float(np.median(bandwidths[self.kernel_places]))


@dataclass(frozen=True, eq=False)
class Blend(Function):
    """The partition and the radii are in the coordinates (x − origin)/scales."""

    x: Array
    weights: Array
    origin: Array
    scales: Array
    partition: Partition
    cells: Cells
    far: Model

    @property
    def rows(self) -> Array:
        return self.x

    @property
    def equations(self) -> Equations:
        """One machine with the cells' median settings stands for them all."""
        cells = self.cells
        kernel = replace(cells.kernels[0], bandwidth=cells.median_bandwidth)
        ridges = np.median(cells.ridges, axis=0)
        linear = cells.slopes is not None
        return Equations(kernel, ridges, self.weights, cells.fit_intercept, linear, cells.members.shape[1])

    def machine(self, cell: int) -> Machine:
        cells = self.cells
        members = cells.members[cell]
        kernel = cells.kernels[cells.kernel_places[cell]]
        slopes = None if cells.slopes is None else cells.slopes[cell]
        expansion = Expansion(kernel, self.x[members], cells.coef[cell], cells.intercepts[cell], slopes=slopes)
        posterior = Posterior(
            amplitudes=cells.amplitudes[cell],
            ridges=cells.ridges[cell],
            inverse_weights=1 / self.weights[members],
            fit_intercept=cells.fit_intercept,
            linear=slopes is not None,
        )
        return Machine(expansion, posterior)

    def scores(self, x: Array, resources: Resources, then: Reduction = np.asarray) -> Array:
        context = resources.context()

        def near(machine: Machine, rows: Array) -> Array:
            return machine.expansion.predict(rows, context)

        return then(self._mix(near, lambda rows: self.far.function.scores(rows, resources), x, context))

    def std(self, x: Array, resources: Resources) -> Array:
        """Blend the deviations themselves, since fits that share rows err together."""
        context = resources.context()

        def near(machine: Machine, rows: Array) -> Array:
            return machine.posterior.predictive_std(machine.expansion, rows, context)

        return self._mix(near, lambda rows: self.far.function.std(rows, resources), x, context)

    def to_module(self) -> NoReturn:
        raise InputError("A local fit is not one network. Fit a kernel estimator with centers='auto' instead.")

    def free_memory(self) -> None:
        self.far.function.free_memory()

    def _mix(
        self, near: Callable[[Machine, Array], Array], far: Callable[[Array], Array], x: Array, context: Context
    ) -> Array:
        if len(x) > _BATCH_ROWS:
            return np.concatenate([self._mix(near, far, x[part], context) for part in spans(len(x), _BATCH_ROWS)])
        z = coordinates(x, self.origin, self.scales)
        _, cell_size, n_columns = self.cells.coef.shape

        def of_cell(job: tuple[int, Array, Array]) -> tuple[Array, Array]:
            cell, rows, _ = job
            return self._trust(cell, z[rows]), near(self.machine(cell), x[rows])

        jobs = self.partition.weights(z)
        results = share(of_cell, jobs, context, cell_bytes(cell_size, x.shape[1] + n_columns))
        mixed = np.zeros((len(x), n_columns))
        far_weights = np.zeros(len(x))
        for (_, rows, weights), (trust, values) in zip(jobs, results, strict=True):
            mixed[rows] += (weights * trust)[:, None] * values
            far_weights[rows] += weights * (1 - trust)
        outside = np.flatnonzero(far_weights)
        if len(outside):
            mixed[outside] += far_weights[outside, None] * far(x[outside])
        return mixed

    def _trust(self, cell: int, z: Array) -> Array:
        from scipy.spatial.distance import cdist

        if len(self.cells) == 1:  # It is the exact fit.
            return np.ones(len(z))
        members = coordinates(self.x[self.cells.members[cell]], self.origin, self.scales)
        nearest = np.concatenate([cdist(z[part], members).min(1) for part in spans(len(z), len(members))])
        return fade((nearest / self.cells.radii[cell] - 1) / (_LAST_RADIUS - 1))


def coordinates(x: Array, origin: Array, scales: Array) -> Array:
    with np.errstate(over="ignore"):
        z = np.subtract(x, origin, dtype=np.float64) / scales
    return z.clip(-_FURTHEST, _FURTHEST)
