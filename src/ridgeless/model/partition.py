"""Boxes that tile the space, and the overlapping cells around them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgeless.model.expansion import Array

# A cell has about this many times the rows of its box, whatever the dimension.
OVERLAP = 2
# A cell's weight ends at this share of the way from its box to its last row, where its fit is still well supported.
_BLENDED = 0.6


@dataclass(frozen=True, eq=False)
class Partition:
    """A binary tree of cuts, whose leaves are the boxes. Every node comes after its parent.

    Attributes
    ----------
    children : ndarray of shape (n_nodes,)
        The lower child, which the upper one follows. A leaf has 0.
    columns, thresholds : ndarray of shape (n_nodes,)
    reaches : ndarray of shape (n_cells,)
        How far each cell extends beyond its box.
    """

    children: Array
    columns: Array
    thresholds: Array
    reaches: Array

    @classmethod
    def of(cls, z: Array, size: int) -> tuple["Partition", Array]:
        """Return the partition of the rows z, and the `size` rows that are nearest to each box."""
        if len(z) <= size:
            return cls(np.zeros(1, int), np.zeros(1, int), np.zeros(1), np.ones(1)), np.arange(len(z))[None]
        loose = _cut(z, size)
        members = np.empty((len(loose.reaches), size), int)
        reaches = np.empty(len(loose.reaches))
        for cell, rows, distances in loose.within(z, 1 + 1e-9):  # The margin covers round-off.
            nearest = distances.argsort(kind="stable")[:size]
            members[cell] = np.sort(rows[nearest])
            reaches[cell] = distances[nearest[-1]]
        return replace(loose, reaches=reaches.clip(min=np.finfo(np.float64).tiny)), members

    def weights(self, z: Array) -> list[tuple[int, Array, Array]]:
        """List the cells that have a say at z, with their rows and weights. Each row's weights sum to 1."""
        found = []
        totals = np.zeros(len(z))
        for cell, rows, distances in self.within(z, _BLENDED):
            weights = fade(distances / (_BLENDED * self.reaches[cell]))
            totals[rows] += weights
            found.append((cell, rows, weights))
        return [(cell, rows, weights / totals[rows]) for cell, rows, weights in found]

    def within(self, z: Array, share: float) -> Iterator[tuple[int, Array, Array]]:
        """Yield the cells that have rows of z within this share of their reach, the rows, and how far out they are."""
        pending = [(0, np.arange(len(z)), np.zeros(len(z)), Box())]
        while pending:
            node, rows, distances, box = pending.pop()
            lower = self.children[node]
            if not lower:
                yield self._cells[node], rows, distances
                continue
            column = self.columns[node]
            values = z[rows, column]
            before = box.excess(values, column)
            for child, half in enumerate(box.halves(column, self.thresholds[node]), lower):
                after = half.excess(values, column)
                grown = np.hypot(distances, np.sqrt(after - before) * np.sqrt(after + before))
                near = grown <= share * self._furthest[child]
                if near.any():
                    pending.append((child, rows[near], grown[near], half))

    @cached_property
    def _cells(self) -> Array:
        return np.cumsum(self.children == 0) - 1

    @cached_property
    def _furthest(self) -> Array:
        """The largest reach under each node."""
        furthest = self.reaches[self._cells]
        for node in np.flatnonzero(self.children)[::-1]:
            furthest[node] = furthest[self.children[node] : self.children[node] + 2].max()
        return furthest


class Box(dict[int, tuple[float, float]]):
    """The lower and the upper bound of each column that has been cut."""

    def __missing__(self, column: int) -> tuple[float, float]:
        return -math.inf, math.inf

    def halves(self, column: int, threshold: float) -> tuple["Box", "Box"]:
        low, high = self[column]
        return Box(self | {column: (low, threshold)}), Box(self | {column: (threshold, high)})

    def excess(self, values: Array, column: int) -> Array:
        return np.abs(values - values.clip(*self[column]))


def fade(t: Array) -> Array:
    """Fall from 1 at t = 0 to 0 at t = 1, with no slope at either end."""
    t = t.clip(0, 1)
    return (1 - t) ** 2 * (1 + 2 * t)


def _cut(z: Array, size: int) -> Partition:
    """Cut until the boxes are small. The reaches are upper bounds, from the rows of a box's near relatives."""
    everything = np.arange(len(z))
    level = [(everything, everything, Box())]
    nodes = []
    reaches = []
    count = 1
    while level:
        parents = level
        level = []
        for rows, relatives, box in parents:
            boxes = max(round(len(rows) * OVERLAP / size), 1)
            if boxes == 1:
                nodes.append((0, 0, 0.0))
                distances = np.hypot.reduce([box.excess(z[relatives, column], column) for column in box])
                reaches.append(np.partition(distances, size - 1)[size - 1])
                continue
            column, threshold, halves = _halve(z, rows, boxes // 2 / boxes)
            nodes.append((count, column, threshold))
            count += 2
            relatives = rows if len(rows) >= 2 * size else relatives
            level += zip(halves, [relatives] * 2, box.halves(column, threshold), strict=True)
    children, columns, thresholds = map(np.array, zip(*nodes, strict=True))
    return Partition(children, columns, thresholds, np.array(reaches))


def _halve(z: Array, rows: Array, share: float) -> tuple[int, float, list[Array]]:
    """Cut the most spread column between two of its values, with about this share of the rows below."""
    points = z[rows]
    column = int(np.abs(points - points[0] - (points - points[0]).mean(0)).sum(0).argmax())
    order = points[:, column].argsort(kind="stable")
    values = points[order, column]
    wanted = int(share * len(rows))
    steps = np.flatnonzero(values[1:] > values[:-1]) + 1
    place = steps[np.abs(steps - wanted).argmin()] if len(steps) else wanted  # Scaling can round rows into one.
    return column, (values[place - 1] + values[place]) / 2, np.split(rows[order], [place])
