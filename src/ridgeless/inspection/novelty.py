"""How far new rows lie from the training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.inspection.record import at_most
from ridgeless.inspection.subject import MOST_FEATURES, Subject, dense
from ridgeless.model.expansion import Array

# The usual distances are those of so many training rows, each from so many others at most.
SAMPLE = 2000
_NEIGHBOURS = 20_000
# A row is outside if it is so many times as far from the data as the most isolated row of that sample.
_TOO_FAR = 2.0


@dataclass(frozen=True, eq=False)
class Territory:
    """Where the training rows lie. It measures them once, for any number of batches."""

    subject: Subject

    def novelty(self, x: Array) -> Array:
        """Return for each row the share of training rows that lie nearer to the rest than it does."""
        return np.searchsorted(self._usual, self.subject.geometry.distances(x, self._parts[1])) / len(self._usual)

    def outside(self, x: Array) -> Array:
        """Say which rows are far from all training rows, or have a value far beyond its column's range."""
        geometry = self.subject.geometry
        far = np.ones(x.shape[0], dtype=bool)
        for most in (256, 4096, None):  # A few training rows are enough to clear nearly every row.
            if far.any():
                far[far] = geometry.distances(x[far], geometry.places(most)) > self._limit
        return far | (self._overshoot(x) > 1).any(axis=1)

    def culprit(self, row: Array) -> Any:
        """Return the column that alone puts a row of shape (1, n_features) outside, or None."""
        geometry = self.subject.geometry
        names = list(self.subject.columns)
        owners = self.subject.owners()
        if (overshoot := self._overshoot(row)[0]).max() > 1:
            return names[owners[overshoot.argmax()]]
        if len(owners) > MOST_FEATURES:
            return None
        gap = dense(row) - dense(geometry.rows[geometry.nearest(row, 1)])
        lengths = geometry.lengths(gap * (owners == np.arange(len(names))[:, None]))
        return names[lengths.argmax()] if lengths.max() > 0.8 * np.linalg.norm(lengths) else None

    @cached_property
    def _parts(self) -> tuple[Array, Array]:
        """Return the rows that are measured, and the rest. With groups or a time order, the fit's split parts them."""
        record = self.subject.record
        geometry = self.subject.geometry
        if record is None or record.split is None:
            return geometry.places(SAMPLE), geometry.places(_NEIGHBOURS)
        train, test = (np.unique(record.rows[part]) for part in record.split)
        return at_most(test, SAMPLE), at_most(train, _NEIGHBOURS)

    @cached_property
    def _usual(self) -> Array:
        geometry = self.subject.geometry
        (sample, others) = self._parts
        if geometry.centre_distances is not None:
            return geometry.centre_distances
        return np.sort(geometry.distances_to_others(geometry.rows[sample], others))

    @cached_property
    def _limit(self) -> float:
        geometry = self.subject.geometry
        return _TOO_FAR * max(self._usual[-1], geometry.isolation(geometry.rows[geometry.places(256)]).max())

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        return dense(self.subject.geometry.rows.min(axis=0)), dense(self.subject.geometry.rows.max(axis=0))

    def _overshoot(self, x: Array) -> Array:
        """Return each value's distance from its feature's range, in ranges. Centres do not show the range."""
        geometry = self.subject.geometry
        if sparse.issparse(x) or sparse.issparse(geometry.rows) or self.subject.smoother is None:
            return np.zeros((x.shape[0], 1))
        low, high = self._ranges
        # A feature that hardly varied, such as a corner pixel, is given a usual feature's range.
        usual = np.median((high - low)[high > low]) if (high > low).any() else np.inf
        return np.maximum(low - x, x - high) / np.maximum(high - low, usual)
