"""What an exact or a local fit keeps of its examples, for explanations and suspects.

An *example* is a training row of positive weight, as the caller gave it. Several may be copies of one row.
"""

from dataclasses import dataclass

import numpy as np

from ridgeless.model.expansion import Array

Fold = tuple[Array, Array]  # These are the places of the examples to fit on, and of those to test on.


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Each array has an entry for each example."""

    targets: Array  # These are the columns that its scores aim at.
    weights: Array
    rows: Array  # This is its place among the function's distinct rows.
    positions: Array  # This is its place in the caller's X.
    tested: Array  # It may judge the model. A row that a learned metric has seen may not.
    trained: Array | None = None  # With the caller's own splitter, it is fitted when the `tested` are not.
    groups: Array | None = None  # Its group has this number.
    file_rows: Array | None = None  # It has this number in the file that `ridgeless fit` read.
    renumbered: bool = False  # The caller's own places are lost, so the positions count the distinct rows.

    @property
    def fold(self) -> Fold | None:
        """The caller's last split, if there was a splitter."""
        if self.trained is None:
            return None
        return np.flatnonzero(self.trained), np.flatnonzero(self.tested)

    @property
    def units(self) -> Array:
        """The errors of examples with one number here are not independent."""
        return self.rows if self.groups is None else self.groups


def at_most(places: Array, count: int) -> Array:
    """Take a seeded sample of the places, in their own order."""
    if len(places) <= count:
        return places
    chosen = np.random.default_rng(0).choice(len(places), count, replace=False)
    return places[np.sort(chosen)]
