"""From one typed column to features. An encoder is plain data, so that a model file can hold it as JSON.

An encoder is called on values of shape (n_rows,), and gives one feature for each of its `suffixes`. Categories come
as their levels.
"""

import math
from dataclasses import dataclass, field
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array, cased_key, key
from ridgeless.tables.folds import Folds, shuffled_folds

MOST_LEVELS = 32  # Only a column's commonest categories get a feature each.
FEWEST_COMMON_ROWS = 5  # A level or a word in fewer rows may point to a person.
_HEAVY_KURTOSIS = 6  # This is a Laplace distribution's.
_KNEE_IN_DEVIATIONS = 2
# A level's mean target is shrunk as if it had further rows, of the overall mean. Their number has these bounds.
_PRIOR_ROWS = (0.1, 20.0)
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
        numbers = as_floats(values)
        median = _median(numbers[~np.isnan(numbers)])
        t = _from_median(numbers, median)
        peak = np.abs(t).max()
        scaled = t / peak  # This keeps the powers from overflowing.
        squares = (scaled - scaled.mean()) ** 2
        has_heavy_tails = (squares**2).mean() > _HEAVY_KURTOSIS * squares.mean() ** 2
        if not has_heavy_tails:
            return cls(median, None, float(scaled.mean() * peak), float(scaled.std() * peak))
        typical_deviation = _median(np.abs(t[t != 0]))
        knee = _KNEE_IN_DEVIATIONS * typical_deviation
        t = np.arcsinh(t / knee)
        return cls(median, knee, float(t.mean()), float(t.std()))

    def __call__(self, values: Array) -> Array:
        t = _from_median(as_floats(values), self.median)
        if self.knee is not None:
            t = np.arcsinh(t / self.knee)
        standardised = (t - self.mean) / self.scale
        return standardised[:, None]

    def of_one(self, value: float) -> float:
        """Do the same for one number, without NumPy's cost for a call."""
        t = 0.0 if math.isnan(value) else value - self.median
        if self.knee is not None:
            t = math.asinh(t / self.knee)
        return (t - self.mean) / self.scale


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
        times = as_floats(dates)
        days = pd.DatetimeIndex(dates)
        phases = {"year": days.month, "week": days.day_of_week, "day": times % _CYCLE_SECONDS["day"]}
        cycles = {}
        for name, seconds in _CYCLE_SECONDS.items():
            if np.ptp(phases[name]) and np.ptp(times) > seconds:
                cycles[name] = cls(seconds)
        return cycles

    @property
    def suffixes(self) -> list[str]:
        return [f":{wave}_{self.seconds / 86400:.0f}d" for wave in ("cos", "sin")]

    def __call__(self, values: Array) -> Array:
        angle = 2 * np.pi * as_floats(values) / self.seconds
        return np.nan_to_num(np.column_stack([np.cos(angle), np.sin(angle)]))


@dataclass(frozen=True)
class OneHot:
    """Give a 0/1 feature for each level. Other and unseen levels have none, which puts them equally far from all."""

    levels: list[str]
    spellings: list[str] = field(default_factory=list)  # Each level was first written so. An older file has none.
    blanks: list[int] = field(default_factory=list)  # These features have lost their levels, and are always 0.

    @classmethod
    def fit(cls, values: Array, cased: bool, fewest_rows: int = 1) -> Self:
        codes, levels = pd.factorize(levels_of(values, cased), sort=True)
        counts = np.bincount(codes)
        commonest = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
        kept = np.sort(commonest[counts[commonest] >= fewest_rows])
        _, first_rows = np.unique(codes, return_index=True)
        spellings = ["" if pd.isna(value) else str(value) for value in values[first_rows[kept]]]
        return cls(levels[kept].tolist(), spellings)

    @property
    def suffixes(self) -> list[str]:
        suffixes = [f"={level}" for level in self.levels]
        for place in self.blanks:
            suffixes.insert(place, f":blank_{place}")
        return suffixes

    @property
    def places(self) -> list[int]:
        """The place of each level's feature."""
        return [place for place in range(len(self.levels) + len(self.blanks)) if place not in self.blanks]

    def __call__(self, values: Array) -> Array:
        places = np.array([*self.places, -1])[_places(values, self.levels)]
        is_level = places[:, None] == np.arange(len(self.suffixes))
        return is_level.astype(np.float64)


@dataclass(frozen=True)
class TargetMean:
    """Give each level's mean of the centred targets. An unseen level gets 0."""

    levels: list[str]
    means: list[list[float]]

    @classmethod
    def fit(cls, values: Array, targets: Array) -> Self:
        codes, levels = pd.factorize(_as_levels(values), sort=True)
        counts = np.bincount(codes)[:, None]
        sums = np.column_stack([np.bincount(codes, target) for target in targets.T])
        prior_rows = _prior_rows(targets, sums, counts)
        means = (sums + prior_rows * targets.mean(axis=0)) / (counts + prior_rows)
        return cls(levels.tolist(), means.tolist())

    @classmethod
    def cross_fit(cls, values: Array, targets: Array, folds: Folds | None = None) -> Array:
        """Encode each training row from other rows alone, so that its feature does not give its target away."""
        features = np.zeros_like(targets)
        splits = shuffled_folds(len(targets), _FOLDS) if folds is None else folds
        for source, served in splits:
            if source.any():
                encoder = cls.fit(values[source], targets[source])
                features[served] = encoder(values[served])
        return features

    @property
    def suffixes(self) -> list[str]:
        return [f":mean_target_{place}" for place in range(len(self.means[0]))]

    def __call__(self, values: Array) -> Array:
        for_unseen = np.zeros(len(self.means[0]))
        means = np.vstack([self.means, for_unseen])
        return means[_places(values, self.levels)]


def _median(numbers: Array) -> float:
    """np.median takes ten times as long on a short column, and a wide table has thousands."""
    ordered = np.sort(numbers)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _from_median(numbers: Array, median: float) -> Array:
    return np.where(np.isnan(numbers), 0.0, numbers - median)


def _prior_rows(targets: Array, sums: Array, counts: Array) -> float:
    """Return the targets' variance within a level over that between the levels, by the analysis of variance."""
    n = len(targets)
    n_levels = len(counts)
    if not 1 < n_levels < n:
        return _PRIOR_ROWS[1]
    total = n * targets.var(axis=0).sum()
    explained = (counts * (sums / counts - targets.mean(axis=0)) ** 2).sum()
    within = (total - explained) / (n - n_levels)
    between = (explained - (n_levels - 1) * within) / (n - (counts**2).sum() / n)
    return float(np.clip(within / between, *_PRIOR_ROWS)) if between > 0 else _PRIOR_ROWS[1]


def levels_of(values: Array, cased: bool = False) -> Array:
    """Return each value in the form in which categories are compared. A missing one is the level ""."""
    codes, distinct = pd.factorize(values)
    levels = list(map(cased_key if cased else key, distinct.tolist()))
    levels.append("")  # A missing value has the code −1.
    return np.array(levels, dtype=object)[codes]


def rare_among(levels: list[str], values: Array) -> list[str]:
    """Return those of the levels that few of the values have."""
    counts = np.bincount(_places(values, levels) + 1, minlength=len(levels) + 1)[1:]
    return list(compress(levels, counts < FEWEST_COMMON_ROWS))


def _places(values: Array, levels: list[str]) -> Array:
    """Return each value's place among the levels, or −1."""
    places = {level: place for place, level in enumerate(levels)}
    return np.array([places.get(level, -1) for level in _as_levels(values)], dtype=np.intp)


def _as_levels(values: Array) -> Array:
    """Each distinct number is a level too."""
    return values if values.dtype == object else levels_of(values)


def as_floats(values: Array) -> Array:
    """A date is its seconds since 1970."""
    if values.dtype.kind != "M":
        return values
    return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
