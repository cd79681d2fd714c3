"""What a fit keeps of its examples, beside their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.model.expansion import Array

Split = tuple[Array, Array]  # These are the places of the examples to fit on, and of those to test on.


@dataclass(frozen=True, eq=False)
class Record:
    """Each array has an entry for each example."""

    targets: Array  # These are numbers of shape (n, n_targets), or places among the classes of shape (n,).
    weights: Array
    rows: Array  # Its place among the model's distinct rows.
    positions: Array  # Its place in the caller's X.
    tested: Array  # Whether it may judge the model. A row that a learned metric has seen may not.
    trained: Array | None = None  # With the caller's own splitter, whether it is fitted when the `tested` are not.
    groups: Array | None = None  # A number for its group.
    file_rows: Array | None = None  # Its row number in the file that `ridgeless fit` read.

    @classmethod
    def of(
        cls,
        targets: Array,
        weights: Array,
        rows: Array,
        kept: Array,
        tested: Array | None = None,
        folds: Sequence[Split] = (),
        groups: Any = None,
    ) -> "Record":
        """`kept` says which of the caller's rows are examples, and `groups` is for all of the caller's rows."""
        everyone = np.arange(len(rows))
        trained = None
        tested = np.ones(len(rows), dtype=bool) if tested is None else tested
        if folds:  # No metric sees the last fold's test rows, and in time order it has the most training rows.
            trained, tested = (np.isin(everyone, part) for part in folds[-1])
        codes = None if np.shape(groups) != kept.shape else pd.factorize(np.asarray(groups)[kept])[0] + 1
        return cls(targets, np.array(weights), rows, np.flatnonzero(kept), tested, trained, codes)

    @property
    def split(self) -> Split | None:
        return None if self.trained is None else (np.flatnonzero(self.trained), np.flatnonzero(self.tested))

    def random_folds(self, among: Array, count: int) -> list[Split]:
        """Share out the examples that the mask `among` marks, with all copies of a row in one fold."""
        distinct = np.random.default_rng(0).permutation(np.unique(self.rows[among]))
        hidden = (np.isin(self.rows, distinct[start::count]) for start in range(min(count, len(distinct))))
        return [(np.flatnonzero(~mask), np.flatnonzero(mask & among)) for mask in hidden]


def at_most(places: Array, count: int) -> Array:
    """Take a seeded sample of the places, in their own order."""
    if len(places) <= count:
        return places
    return places[np.sort(np.random.default_rng(0).choice(len(places), count, replace=False))]
