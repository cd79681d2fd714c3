"""From one interpreted column to features. An encoder is plain data, so a model file can hold it as JSON."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import kurtosis
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler, TargetEncoder

from ridgeless.tables.cells import key

Array = NDArray[Any]

# The commonest categories of a column get a feature each.
MOST_LEVELS = 32
# Tails are heavy above this excess kurtosis, a Laplace distribution's. They then bend at so many typical deviations.
_HEAVY, _KNEE = 3, 2
# A level's mean target is shrunk as if it had this many more rows of the overall mean.
_SMOOTHING = 2.0
_FOLDS = 10
# Seconds in each cycle of the calendar.
_CYCLES = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}


@dataclass(frozen=True)
class Number:
    """(t − mean)/scale, where t = x − median, or asinh((x − median)/knee). A missing x is the median."""

    median: float
    knee: float | None
    mean: float
    scale: float

    @classmethod
    def fit(cls, column: pd.Series) -> Self:
        x = _as_floats(column)
        median = float(np.nanmedian(x))
        t = np.nan_to_num(x - median)
        unit, knee = np.abs(t).max(), None
        if kurtosis(t / unit) > _HEAVY:
            knee = _KNEE * float(np.median(np.abs(t[t != 0])))
            t, unit = np.arcsinh(t / knee), 1
        scaler = StandardScaler().fit(t[:, None] / unit)
        return cls(median, knee, float(scaler.mean_[0] * unit), float(scaler.scale_[0] * unit))

    def __call__(self, column: pd.Series) -> Array:
        t = np.nan_to_num(_as_floats(column) - self.median)
        return (((t if self.knee is None else np.arcsinh(t / self.knee)) - self.mean) / self.scale)[:, None]


@dataclass(frozen=True)
class Missing:
    """1 where the cell is empty."""

    def __call__(self, column: pd.Series) -> Array:
        return column.isna().to_numpy(np.float64)[:, None]


@dataclass(frozen=True)
class Cycle:
    """A date as a point on a circle that goes round once in `seconds`. A missing date is the centre."""

    seconds: float

    @classmethod
    def all_in(cls, column: pd.Series) -> dict[str, Self]:
        """The cycles that come round at least once, and whose phase varies."""
        times, dates = _as_floats(column.dropna()), column.dropna().dt
        daily = np.ptp(times % _CYCLES["day"]) > 0
        varies = {"year": dates.month.nunique() > 1, "week": dates.day_of_week.nunique() > 1, "day": daily}
        return {name: cls(period) for name, period in _CYCLES.items() if varies[name] and np.ptp(times) > period}

    def __call__(self, column: pd.Series) -> Array:
        angle = 2 * np.pi * _as_floats(column) / self.seconds
        return np.nan_to_num(np.column_stack([np.cos(angle), np.sin(angle)]))


@dataclass(frozen=True)
class OneHot:
    """A 0/1 feature for each level. Other and unseen levels have none, which puts them equally far from all."""

    levels: list[str]

    @classmethod
    def fit(cls, column: pd.Series) -> Self:
        counts = levels_of(column).value_counts().sort_index().sort_values(ascending=False, kind="stable")
        return cls(sorted(counts.index[:MOST_LEVELS]))

    def __call__(self, column: pd.Series) -> Array:
        codes = pd.Index(self.levels).get_indexer(levels_of(column))
        return (codes[:, None] == np.arange(len(self.levels))).astype(np.float64)


@dataclass(frozen=True)
class TargetMean:
    """Each level's mean of the centred targets. An unseen level gets 0."""

    levels: list[str]
    means: list[list[float]]

    @classmethod
    def fit(cls, column: pd.Series, targets: Array) -> Self:
        codes, levels = pd.factorize(levels_of(column), sort=True)
        encoder = TargetEncoder(target_type="continuous", smooth=_SMOOTHING)
        means = [encoder.fit(codes[:, None], target).encodings_[0] for target in targets.T]
        return cls(levels.tolist(), np.column_stack(means).tolist())

    @classmethod
    def cross_fit(cls, column: pd.Series, targets: Array) -> Array:
        """For the training rows: from other rows alone, or each row's feature would give its target away."""
        features = np.empty_like(targets)
        for train, test in KFold(_FOLDS, shuffle=True, random_state=0).split(targets):
            features[test] = cls.fit(column.iloc[train], targets[train])(column.iloc[test])
        return features

    def __call__(self, column: pd.Series) -> Array:
        table = np.vstack([self.means, np.zeros(len(self.means[0]))])
        return table[pd.Index(self.levels).get_indexer(levels_of(column))]


Encoder = Number | Missing | Cycle | OneHot | TargetMean


def levels_of(column: pd.Series) -> pd.Series:
    """Each cell in the form in which categories are compared. A missing cell is the level ""."""
    codes, values = pd.factorize(column)
    return pd.Series(np.array([*map(key, values.tolist()), ""], dtype=object)[codes], dtype=object)


def _as_floats(column: pd.Series) -> Array:
    """A date is its seconds since 1970."""
    if column.dtype.kind == "M":
        return (column.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return column.to_numpy(np.float64)
