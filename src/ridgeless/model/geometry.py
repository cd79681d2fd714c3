"""Distances from rows to those that a model holds, as its kernel measures them."""

from collections.abc import Iterator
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
from ridgeless.model.training_rows import at_most

# Rows within these shares of the radius are copies, and near copies.
_COPY = 1e-6
NEAR_COPY = 0.01
# `isolation` looks among a sample of the rows, so that it costs little beside a fit.
_LANDMARKS = 5000
_TILE = 512
# In this many dimensions a tree finds neighbours quickly, so it looks among more rows.
_TREE_WIDTH = 6
_TREE_ROWS = 200_000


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
        return self.distances(x, self.landmarks(among), NEAR_COPY)

    def landmarks(self, among: Array | None = None) -> Array:
        return at_most(self.places() if among is None else among, _LANDMARKS)

    def candidates(self, among: Array) -> Array:
        """Return the sample of these places in which `neighbours` looks."""
        return at_most(among, _TREE_ROWS) if self._suits_tree else self.landmarks(among)

    def neighbours(self, x: Array, among: Array, count: int) -> Array:
        """Return for each row the places of its nearest rows, within a sample of the places `among`."""
        from scipy.spatial import KDTree

        among = self.candidates(among)
        with self.context.computing():
            if self._suits_tree:
                tree = KDTree(self._coordinates(self.points[torch.from_numpy(among)]))
                _, found = tree.query(self._coordinates(self.points.with_rows(x)), min(count, len(among)))
                return among[found.reshape(x.shape[0], -1).clip(max=len(among) - 1)]
            parts = []
            for rows in spans(x.shape[0], self._tile):
                squared = torch.cat([tile.float() for _, tile in self._tiles(x[rows], among)], dim=1)
                parts.append(squared.topk(min(count, len(among)), largest=False).indices.cpu().numpy())
        return among[np.concatenate(parts)]

    def nearest(self, row: Array, count: int) -> Array:
        """Return the places of the rows that are nearest to one row, of shape (1, n_features)."""
        with self.context.computing():
            squared = np.concatenate([tile[0].cpu().numpy() for _, tile in self._tiles(row, self.places())])
        return squared.argsort(kind="stable")[:count]

    def lengths(self, steps: Array) -> Array:
        """Return how far each of the dense `steps` moves a row."""
        return self.kernel.to_coordinates(torch.from_numpy(steps)).norm(dim=1).numpy()

    @property
    def _suits_tree(self) -> bool:
        return not self.points.stays_sparse and self.points.width <= _TREE_WIDTH

    @cached_property
    def _tile(self) -> int:
        return min(plan_prediction(self.points.width, 1, self.context)[0], _TILE)

    def _coordinates(self, points: Points) -> Array:
        return np.nan_to_num(points.load(self.kernel).cpu().numpy()).clip(-1e100, 1e100)

    def _tiles(self, x: Array, among: Array) -> Iterator[tuple[slice, Any]]:
        for rows in spans(x.shape[0], self._tile):
            queries = self.points.with_rows(x[rows]).load(self.kernel)
            for part in spans(len(among), self._tile):
                others = self.points[torch.from_numpy(among[part])].load(self.kernel)
                yield rows, squared_distances(queries, others)
