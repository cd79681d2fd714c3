"""Measure how far rows lie from what a fit has seen, alike for new rows and for left-out ones."""

from dataclasses import dataclass

import numpy as np

from ridgeless.model.deviation import posterior_variances
from ridgeless.model.expansion import Array
from ridgeless.model.function import Equations
from ridgeless.model.geometry import Geometry
from ridgeless.model.spread import Whereabouts
from ridgeless.model.training_rows import Fold, TrainingRows


@dataclass(frozen=True)
class Clock:
    """In a forecast, the feature at this `place` is the time, and the last training row has the value `end`."""

    place: int
    end: float


@dataclass(frozen=True, eq=False)
class Surveyor:
    geometry: Geometry
    equations: Equations
    noise: float  # This is a new observation's variance, in the kernel's units.
    clock: Clock | None

    def of_new(self, x: Array, with_deviations: bool = True) -> Whereabouts:
        end = 0.0 if self.clock is None else self.clock.end
        variances = np.zeros(x.shape[0])
        if with_deviations:
            variances = posterior_variances(self.geometry, self.equations, x, self.geometry.places())
        return Whereabouts(x, self.geometry.isolation(x), np.sqrt(variances + self.noise), self._horizons(x, end))

    def of_left_out(self, data: TrainingRows, examples: Array, folds: list[Fold]) -> Whereabouts:
        """Measure each of the `examples` from its fold's training part, or else from the rows of other units."""
        geometry = self.geometry
        x = geometry.rows[data.rows[examples]]
        distances, variances, horizons = np.zeros((3, len(examples)))
        waiting = np.ones(len(examples), dtype=bool)
        for train, test in reversed(folds):
            own = np.flatnonzero(np.isin(examples, test) & waiting)
            if len(own):
                among = np.unique(data.rows[train])
                distances[own] = geometry.isolation(x[own], among)
                variances[own] = posterior_variances(geometry, self.equations, x[own], among)
                if self.clock is not None:
                    horizons[own] = self._horizons(x[own], geometry.rows[among, self.clock.place].max())
                waiting[own] = False
        own = np.flatnonzero(waiting)
        if len(own):
            distances[own] = geometry.isolation(x[own])
            variances[own] = self._without_own_unit(x[own], data.units[examples[own]], data)
        return Whereabouts(x, distances, np.sqrt(variances + self.noise), horizons)

    def _without_own_unit(self, x: Array, units: Array, data: TrainingRows) -> Array:
        owners = np.empty(len(self.geometry.weights), dtype=np.intp)
        owners[data.rows] = data.units
        owners[data.rows[owners[data.rows] != data.units]] = -1  # A replicate's row is still seen without it.

        def barrier(rows: slice, neighbours: Array) -> Array:
            return owners[neighbours] == units[rows, None]

        return posterior_variances(self.geometry, self.equations, x, self.geometry.places(), barrier)

    def _horizons(self, x: Array, end: float) -> Array:
        if self.clock is None:
            return np.zeros(x.shape[0])
        return (x[:, self.clock.place] - end).clip(min=0)
