"""Figures with their standard errors, read from a table and carried through arithmetic to first order.

A measured column may have a companion. `NAME_folds` lists its value on each tenth of the test rows, so that two fits
are compared on the same rows, and what they share cancels. `NAME_se` is a standard error that it shares with nothing.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.fitting.rows import Array

FOLDS = 10


@dataclass(frozen=True, eq=False)
class Estimate:
    """`deviations` has the effect of each independent source of error. It is NaN if the error is unknown."""

    value: float
    deviations: Mapping[Hashable, float] = field(default_factory=dict)

    @classmethod
    def independent(cls, value: float, standard_error: float = math.nan) -> "Estimate":
        return cls(float(value), {object(): standard_error})

    @property
    def standard_error(self) -> float:
        return math.hypot(*self.deviations.values())

    def log(self) -> "Estimate":
        positive = max(self.value, np.finfo(float).tiny)
        return _propagate(math.log(positive), (1 / positive, self))

    def __add__(self, other: "Estimate | float") -> "Estimate":
        return _propagate(self.value + float(other), (1, self), (1, other))

    def __sub__(self, other: "Estimate | float") -> "Estimate":
        return _propagate(self.value - float(other), (1, self), (-1, other))

    def __mul__(self, factor: float) -> "Estimate":
        return _propagate(self.value * factor, (factor, self))

    def __truediv__(self, other: "Estimate | float") -> "Estimate":
        ratio = self.value / float(other)
        return _propagate(ratio, (1 / float(other), self), (-ratio / float(other), other))

    def __abs__(self) -> "Estimate":
        return self * math.copysign(1, self.value)

    def __lt__(self, other: "Estimate | float") -> bool:
        return self.value < float(other)

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        exploded = spec.endswith("%") and abs(self.value) >= 100
        return f"{100 * self.value:.2g}%" if exploded else format(self.value, spec)


def _propagate(value: float, *terms: tuple[float, Estimate | float]) -> Estimate:
    """Each term is the result's derivative in an operand, and that operand."""
    deviations: dict[Hashable, float] = defaultdict(float)
    for slope, operand in terms:
        if isinstance(operand, Estimate):
            for source, deviation in operand.deviations.items():
                deviations[source] += slope * deviation
    return Estimate(float(value), deviations)


def total(terms: Iterable[Estimate]) -> Estimate:
    return sum(terms, Estimate(0.0))


def with_folds(column: str, by_row: Array) -> dict[str, Any]:
    """Return a table's entries for the mean of a loss over the test rows."""
    folds = np.array_split(by_row, min(FOLDS, len(by_row)))
    return {column: float(by_row.mean()), f"{column}_folds": " ".join(f"{fold.mean():.5g}" for fold in folds)}


def estimate(rows: pd.DataFrame, column: str = "test_error") -> Estimate:
    """Average a column over the rows."""
    mean = float(rows[column].mean())
    if _has(rows, f"{column}_se"):
        return Estimate.independent(mean, math.hypot(*rows[f"{column}_se"]) / len(rows))
    if not _has(rows, f"{column}_folds"):
        counted = column.endswith("error") and 0 <= mean <= 1
        variance = max(mean * (1 - mean), 1 / rows["n_test"].min()) if counted else math.nan
        return Estimate.independent(mean, math.sqrt(variance / rows["n_test"].min()))

    folds = np.mean([np.array(text.split(), float) for text in rows[f"{column}_folds"]], axis=0)
    spread = (folds - folds.mean()) / math.sqrt(len(folds) * (len(folds) - 1))
    dataset = rows["dataset"].iloc[0]
    shared = Estimate(mean, {(dataset, fold): deviation for fold, deviation in enumerate(spread)})
    # Fits that agree on every test row may still differ on the next one.
    one_row = (max(mean, 1) if column.endswith("error") else mean) / rows["n_test"].min()
    return shared + Estimate.independent(0, one_row)


def estimates(rows: pd.DataFrame, key: str | list[str], column: str = "test_error") -> dict[Any, Estimate]:
    """Average a column for each value of `key`, in their order."""
    needed = rows.filter([column, f"{column}_se", f"{column}_folds", "dataset", "n_test"])
    keys = rows[key] if isinstance(key, str) else [rows[name] for name in key]
    return {value: estimate(part, column) for value, part in needed.groupby(keys)}


def growth_exponent(rows: pd.DataFrame, column: str) -> Estimate:
    """Fit p in column ∝ nᵖ, by least squares on the logarithms of the means."""
    means = estimates(rows, "n", column)
    log_n = np.log(list(means))
    weights = (log_n - log_n.mean()) / (len(log_n) * log_n.var())
    return total(mean.log() * weight for mean, weight in zip(means.values(), weights, strict=True))


def _has(rows: pd.DataFrame, column: str) -> bool:
    # A lone fold gives no spread, and a CSV file returns it as a number.
    return column in rows and rows[column].notna().all() and rows["n_test"].min() > 1
