"""What a column held in training, as counts and quantiles that name no row."""

import math
import sys
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array
from ridgeless.tables.encoders import FEWEST_COMMON_ROWS, MOST_LEVELS, Number

# Fewer training rows cannot show that new levels are ordinary.
FEWEST_TELLING_ROWS = 20
_QUANTILES = np.array([0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
# Edges lie this far, as a share, to each side of a value that recurs, since it may come back rounded to float32.
_SLACK = 1e-6
# A feature that hardly varied, such as a corner pixel, is given at least this range.
_LEAST_RANGE = 4.0


@dataclass(frozen=True)
class Summary:
    """A column has `edges` or `levels`. The `counts` are of the rows up to each edge, or with each level."""

    n_rows: int
    n_gaps: int
    counts: list[int]
    edges: list[float] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)
    # A row is odd if its level is unknown, or its feature is beyond these limits.
    low: float = -math.inf
    high: float = math.inf
    n_odd: int = 0  # This many training rows would have been odd if they had been left out.
    n_rare: int = 0  # This many would, if the rare levels were unknown too.
    is_clock: bool = False  # Any batch is from a stretch of time of its own, so that is no drift.
    clustering: float = 1.0  # Copies, relatives and groups make this many rows tell only as much as one.

    @classmethod
    def of_numbers(cls, numbers: Array, units: Array | None, encoder: Number | None, is_clock: bool) -> Self:
        """Rows that share one of the `units` are not independent."""
        ordered = np.sort(numbers[~np.isnan(numbers)])
        edges = _edges(ordered)
        counts = ordered.searchsorted(edges, "right").tolist()
        low, high, n_odd = -math.inf, math.inf, 0
        if encoder is not None and len(edges):
            least, next_least, next_most, most = map(encoder.of_one, ordered[[0, 1, -2, -1]].tolist())
            low, high = _limits(least, most)
            n_odd = (least < _limits(next_least, most)[0]) + (most > _limits(least, next_most)[1])
        summary = cls(len(numbers), len(numbers) - len(ordered), counts, edges, [], low, high, n_odd, n_odd, is_clock)
        if units is None or not edges:
            return summary
        return replace(summary, clustering=_clustering(numbers > np.median(edges), units))

    @classmethod
    def of_levels(cls, values: Array, units: Array | None, known: list[str]) -> Self:
        """The model has a value for each of the `known` levels. A gap is the level ""."""
        counts = pd.Series(values[values != ""]).value_counts()
        n_units = counts if units is None else pd.Series(units).groupby(values).nunique()[counts.index]
        is_known = counts.index.isin(known)
        common = counts[is_known & (counts >= FEWEST_COMMON_ROWS)].iloc[:MOST_LEVELS].sort_index()
        return cls(
            n_rows=len(values),
            n_gaps=len(values) - int(counts.sum()),
            counts=common.tolist(),
            levels=common.index.tolist(),
            n_odd=int(counts[~is_known | (n_units == 1)].sum()) if len(values) >= FEWEST_TELLING_ROWS else 0,
            n_rare=int(counts[~is_known | (n_units == 1) | (counts <= FEWEST_COMMON_ROWS)].sum()),
            clustering=1.0 if units is None else _clustering(values, units),
        )


def _clustering(values: Array, units: Array) -> float:
    """Return the variance of the values' shares over what it would be for independent rows."""
    codes, _ = pd.factorize(values)
    shares = np.bincount(codes) / len(codes)
    agreement = shares @ shares
    if len(shares) < 2:
        return 1.0
    # This sums (the unit's rows with the value − the unit's size · the value's share)² over all units and values.
    _, together = np.unique(units * len(shares) + codes, return_counts=True)
    sizes = np.bincount(units)
    squares = together @ together - 2 * sizes[units] @ shares[codes] + sizes @ sizes * agreement
    return max(float(squares / (len(codes) * (1 - agreement))), 1.0)


def _edges(ordered: Array) -> list[float]:
    """Return places between values, at quantiles that leave a few rows to each side."""
    ranks = _ranks(len(ordered))
    edges = set()
    for below, above in zip(ordered[ranks - 1].tolist(), ordered[ranks].tolist(), strict=True):
        slack = _SLACK * abs(below) + sys.float_info.min
        edges |= {below - slack, below + slack} if below == above else {below / 2 + above / 2}
    return sorted(edges)


@lru_cache
def _ranks(n: int) -> Array:
    if n < 2 * FEWEST_COMMON_ROWS:
        return np.arange(0)
    return (_QUANTILES * n).astype(np.intp).clip(FEWEST_COMMON_ROWS, n - FEWEST_COMMON_ROWS)


def _limits(least: float, most: float) -> tuple[float, float]:
    """They lie a whole range further out, and are rounded outwards."""
    reach = max(most - least, _LEAST_RANGE)
    return float(math.floor(least - reach)), float(math.ceil(most + reach))
