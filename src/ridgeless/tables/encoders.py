"""From one typed column to features. An encoder is plain data, so that a model file can hold it as JSON.

An encoder is called on values of shape (n_rows,), and gives one feature for each of its `suffixes`.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array, key
from ridgeless.tables.splits import Folds, shuffled_folds

# This many of a column's commonest categories get a feature each.
MOST_LEVELS = 32
# Tails are heavy above this kurtosis, a Laplace distribution's. They then bend at so many typical deviations.
_HEAVY = 6
_KNEE = 2
# A level's mean target is shrunk as if it had this many more rows of the overall mean.
_SMOOTHING = 2.0
_FOLDS = 10
_CYCLE_SECONDS = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}


@dataclass(frozen=True)
class Number:
    """Give (t − mean)/scale, where t is x − median, or asinh((x − median)/knee). A missing x is the median."""

    median: float
    knee: float | None
    mean: float
    scale: float
    suffixes = ("",)

    @classmethod
    def fit(cls, values: Array) -> Self:
        median = float(np.median(_as_floats(values[pd.notna(values)])))
        t = np.nan_to_num(_as_floats(values) - median)
        peak, knee = np.abs(t).max(), None  # Dividing by the peak keeps the powers from overflowing.
        squares = (t / peak - (t / peak).mean()) ** 2
        if (squares**2).mean() > _HEAVY * squares.mean() ** 2:
            knee = _KNEE * float(np.median(np.abs(t[t != 0])))
            t = np.arcsinh(t / knee)
            peak = 1
        return cls(median, knee, float((t / peak).mean() * peak), float((t / peak).std() * peak))

    def __call__(self, values: Array) -> Array:
        t = np.nan_to_num(_as_floats(values) - self.median)
        return (((t if self.knee is None else np.arcsinh(t / self.knee)) - self.mean) / self.scale)[:, None]


@dataclass(frozen=True)
class Missing:
    """Give 1 where the cell is empty."""

    suffixes = (":missing",)

    def __call__(self, values: Array) -> Array:
        return pd.isna(values).astype(np.float64)[:, None]


@dataclass(frozen=True)
class Cycle:
    """Put a date on a circle that goes round once in `seconds`. A missing date is the centre."""

    seconds: float

    @classmethod
    def all_in(cls, dates: Array) -> dict[str, Self]:
        """Return the cycles that come round at least once, and whose phase varies."""
        times = _as_floats(dates)
        days = pd.DatetimeIndex(dates)
        phases = {"year": days.month, "week": days.day_of_week, "day": times % _CYCLE_SECONDS["day"]}
        shown = (name for name, phase in phases.items() if np.ptp(phase) and np.ptp(times) > _CYCLE_SECONDS[name])
        return {name: cls(_CYCLE_SECONDS[name]) for name in shown}

    @property
    def suffixes(self) -> list[str]:
        return [f":{wave}_{self.seconds / 86400:.0f}d" for wave in ("cos", "sin")]

    def __call__(self, values: Array) -> Array:
        angle = 2 * np.pi * _as_floats(values) / self.seconds
        return np.nan_to_num(np.column_stack([np.cos(angle), np.sin(angle)]))


@dataclass(frozen=True)
class OneHot:
    """Give a 0/1 feature for each level. Other and unseen levels have none, which puts them equally far from all."""

    levels: list[str]
    spellings: list[str] = field(default_factory=list)  # Each level was first written so. An older file has none.

    @classmethod
    def fit(cls, values: Array) -> Self:
        codes, levels = pd.factorize(levels_of(values), sort=True)
        kept = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:MOST_LEVELS])
        first = values[np.unique(codes, return_index=True)[1][kept]]
        return cls(levels[kept].tolist(), ["" if pd.isna(value) else str(value) for value in first])

    @property
    def suffixes(self) -> list[str]:
        return [f"={level}" for level in self.levels]

    def __call__(self, values: Array) -> Array:
        return (_places(values, self.levels)[:, None] == np.arange(len(self.levels))).astype(np.float64)


@dataclass(frozen=True)
class TargetMean:
    """Give each level's mean of the centred targets. An unseen level gets 0."""

    levels: list[str]
    means: list[list[float]]

    @classmethod
    def fit(cls, values: Array, targets: Array) -> Self:
        codes, levels = pd.factorize(levels_of(values), sort=True)
        sums = np.column_stack([np.bincount(codes, target) + _SMOOTHING * target.mean() for target in targets.T])
        return cls(levels.tolist(), (sums / (np.bincount(codes)[:, None] + _SMOOTHING)).tolist())

    @classmethod
    def cross_fit(cls, values: Array, targets: Array, folds: Folds | None = None) -> Array:
        """Encode each training row from other rows alone, so that its feature does not give its target away."""
        features = np.zeros_like(targets)
        for source, served in shuffled_folds(len(targets), _FOLDS) if folds is None else folds:
            if source.any():
                features[served] = cls.fit(values[source], targets[source])(values[served])
        return features

    @property
    def suffixes(self) -> list[str]:
        return [f":mean_target_{place}" for place in range(len(self.means[0]))]

    def __call__(self, values: Array) -> Array:
        return np.vstack([self.means, np.zeros(len(self.means[0]))])[_places(values, self.levels)]


def levels_of(values: Array) -> Array:
    """Return each value in the form in which categories are compared. A missing one is the level ""."""
    codes, distinct = pd.factorize(values)
    return np.array([*map(key, distinct.tolist()), ""], dtype=object)[codes]


def _places(values: Array, levels: list[str]) -> Array:
    places = {level: place for place, level in enumerate(levels)}
    return np.array([places.get(level, -1) for level in levels_of(values)], dtype=np.intp)


def _as_floats(values: Array) -> Array:
    """A date is its seconds since 1970."""
    return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s") if values.dtype.kind == "M" else values
