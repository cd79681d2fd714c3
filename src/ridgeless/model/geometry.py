"""Distances from rows to those that a model holds, as its kernel measures them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ridgeless.engine.backends.points import Points, evenly_spaced
from ridgeless.engine.context import Context
from ridgeless.engine.planner import plan_prediction
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array
from ridgeless.model.training_rows import Fold, at_most

# Rows within these shares of the radius are copies, and near copies.
_COPY = 1e-6
_NEAR_COPY = 0.01
# `isolation` looks among a sample of the rows, so that it costs little beside a fit.
_LANDMARKS = 5000
_TILE = 512


@dataclass(frozen=True, eq=False)
class Geometry:
    kernel: ScaledKernel
    rows: Array  # These are the distinct training rows, or the centres.
    weights: Array  # Each stands for this weight of training rows.
    context: Context

    @cached_property
    def points(self) -> Points:
        return Points.of(self.rows, self.kernel, self.context.device)

    @cached_property
    def radius(self) -> float:
        """The median distance between two rows."""
        with self.context.computing():
            sample = evenly_spaced(self.points, min(128, self._tile)).load(self.kernel)
            squared = squared_distances(sample, sample)
            return float(squared[squared > 0].median().nan_to_num(1).sqrt())

    def places(self, most: int | None = None) -> Array:
        return at_most(np.arange(len(self.points)), most or len(self.points))

    def distances(self, x: Array, among: Array, skip: float = -1.0) -> Array:
        """Return the distance to the nearest row at the places `among`, past any within `skip` radii."""
        least = np.full(x.shape[0], np.inf)
        floor = skip * abs(skip) * self.radius**2
        with self.context.computing():
            for rows, squared in self._tiles(x, among):
                nearest = squared.masked_fill_(squared <= floor, torch.inf).amin(1).cpu().numpy()
                least[rows] = np.minimum(least[rows], nearest)
        # A row may have nothing but copies, and one with huge values may overflow.
        return np.sqrt(np.nan_to_num(least, nan=1e300, posinf=self.radius**2 if skip > 0 else 1e300))

    def distances_to_others(self, x: Array, among: Array) -> Array:
        return self.distances(x, among, _COPY)

    def isolation(self, x: Array, among: Array | None = None) -> Array:
        """Return a distance from the data that is alike for a training row and a new one, since copies do not count."""
        landmarks = at_most(self.places() if among is None else among, _LANDMARKS)
        return self.distances(x, landmarks, _NEAR_COPY)

    def isolation_in_folds(self, x: Array, examples: Array, folds: Sequence[Fold], rows: Array) -> Array:
        """Measure the `examples`, with features x, from their fold's training part. `rows` is as in `TrainingRows`."""
        found = np.full(len(examples), np.nan)
        for train, test in reversed(folds):
            own = np.flatnonzero(np.isin(examples, test) & np.isnan(found))
            if len(own):
                found[own] = self.isolation(x[own], np.unique(rows[train]))
        rest = np.flatnonzero(np.isnan(found))
        if len(rest):
            found[rest] = self.isolation(x[rest])
        return found

    def nearest(self, row: Array, count: int) -> Array:
        """Return the places of the rows that are nearest to one row, of shape (1, n_features)."""
        with self.context.computing():
            squared = np.concatenate([tile[0].cpu().numpy() for _, tile in self._tiles(row, self.places())])
        return squared.argsort(kind="stable")[:count]

    def lengths(self, steps: Array) -> Array:
        """Return how far each of the dense `steps` moves a row."""
        return self.kernel.to_coordinates(torch.from_numpy(steps)).norm(dim=1).numpy()

    @cached_property
    def _tile(self) -> int:
        return min(plan_prediction(self.points.width, 1, self.context)[0], _TILE)

    def _tiles(self, x: Array, among: Array) -> Iterator[tuple[slice, Any]]:
        for rows in spans(x.shape[0], self._tile):
            queries = self.points.with_rows(x[rows]).load(self.kernel)
            for part in spans(len(among), self._tile):
                others = self.points[torch.from_numpy(among[part])].load(self.kernel)
                yield rows, squared_distances(queries, others)
