"""How far new rows lie from the training rows."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.inspection.requirements import MOST_FEATURES, dense, owners
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.training_rows import at_most

# The usual distances are those of a sample of the training rows, from a sample of the others.
_MEASURED_ROWS = 2000
_MOST_NEIGHBOURS = 20_000
# A row is outside if it is this many times as far from the data as the most isolated of the measured rows.
_TOO_FAR = 2.0
_CULPRIT_SHARE_OF_DISTANCE = 0.8


class Territory:
    """Where a model's training rows lie. It measures them once, for any number of batches."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._geometry = model.geometry()

    def novelty(self, x: Array) -> Array:
        """Return for each row the share of training rows that lie nearer to the rest than it does."""
        _, others = self._parts
        return np.searchsorted(self._usual, self._geometry.distances(x, others)) / len(self._usual)

    def outside(self, x: Array) -> Array:
        """Say which rows are far from all training rows, or have a value far beyond its column's range."""
        geometry = self._geometry
        far = np.ones(x.shape[0], dtype=bool)
        for most in (256, 4096, None):  # A few training rows are enough to clear nearly every row.
            if far.any():
                far[far] = geometry.distances(x[far], geometry.places(most)) > self._limit
        return far | (self._overshoot(x) > 1).any(axis=1)

    def culprit(self, row: Array) -> Any:
        """Return the column that alone puts a row of shape (1, n_features) outside, or None."""
        geometry = self._geometry
        names = list(self._model.inputs.places)
        columns = owners(self._model)
        overshoot = self._overshoot(row)[0]
        if overshoot.max() > 1:
            return names[columns[overshoot.argmax()]]
        if len(columns) > MOST_FEATURES:
            return None
        gap = dense(row) - dense(geometry.rows[geometry.nearest(row, 1)])
        lengths = geometry.lengths(gap * (columns == np.arange(len(names))[:, None]))
        stands_out = lengths.max() > _CULPRIT_SHARE_OF_DISTANCE * np.linalg.norm(lengths)
        return names[lengths.argmax()] if stands_out else None

    @cached_property
    def _parts(self) -> tuple[Array, Array]:
        """Return the rows that are measured, and the rest. With groups or a time order, the fit's fold parts them."""
        data = self._model.data
        if data is None or data.fold is None:
            return self._geometry.places(_MEASURED_ROWS), self._geometry.places(_MOST_NEIGHBOURS)
        train, test = (np.unique(data.rows[side]) for side in data.fold)
        return at_most(test, _MEASURED_ROWS), at_most(train, _MOST_NEIGHBOURS)

    @cached_property
    def _usual(self) -> Array:
        if self._model.centre_distances is not None:
            return self._model.centre_distances
        sample, others = self._parts
        return np.sort(self._geometry.distances_to_others(self._geometry.rows[sample], others))

    @cached_property
    def _limit(self) -> float:
        geometry = self._geometry
        most_isolated = geometry.isolation(geometry.rows[geometry.places(256)]).max()
        return _TOO_FAR * max(self._usual[-1], most_isolated)

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        rows = self._geometry.rows
        return dense(rows.min(axis=0)), dense(rows.max(axis=0))

    def _overshoot(self, x: Array) -> Array:
        """Return each value's distance from its feature's range, in ranges. Centres do not show the range."""
        if sparse.issparse(x) or sparse.issparse(self._geometry.rows) or self._model.data is None:
            return np.zeros((x.shape[0], 1))
        low, high = self._ranges
        ranges = high - low
        # A feature that hardly varied, such as a corner pixel, is given a usual feature's range.
        usual = np.median(ranges[ranges > 0]) if ranges.any() else np.inf
        return np.maximum(low - x, x - high) / np.maximum(ranges, usual)
