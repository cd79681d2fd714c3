"""Numbers as a reader wants them, and axes that place them in percent, so that a figure fits any screen."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_MOST_TICKS = 5
_MOST_LABEL_CHARACTERS = 26
_LABEL_MONTHS_FROM_SECONDS = 2e7
_LABEL_DAYS_FROM_SECONDS = 5e5
_SUFFIXES = {4: "T", 3: "B", 2: "M", 1: "k"}


def number(value: float, digits: int = 3) -> str:
    """Write a value with `digits` significant digits, and with all those before the point."""
    if not np.isfinite(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}".replace("-", "−")
    exponent = int(np.floor(np.log10(abs(value) or 1)))
    decimals = max(digits - 1 - exponent, 0)
    text = f"{value + 0.0:,.{decimals}f}"  # Adding 0 turns −0 into 0.
    if decimals:
        text = text.rstrip("0").rstrip(".")
    return text.replace("-", "−")


def roughly(value: float) -> str:
    return number(float(f"{value:.2g}"))


def percent(share: float, decimals: int = 0) -> str:
    return f"{share:.{decimals}%}".replace("-", "−") if np.isfinite(share) else "–"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    kind: str = "number"  # The others are "share", and "date" for seconds since 1970.

    @classmethod
    def around(cls, values: Any, kind: str = "number") -> Self:
        low = float(np.min(values))
        high = float(np.max(values))
        span = high - low
        if not span > 1e-9 * abs(high):
            span = abs(high) or 1
        margin = 0.04 * span
        return cls(low - margin, high + margin, kind)

    def __call__(self, value: float) -> float:
        return round(100 * (float(value) - self.low) / (self.high - self.low), 2)

    def down(self, value: float) -> float:
        return round(100 - self(value), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Round values, with their labels."""
        if self.kind == "date":
            return self._date_ticks()
        power = 10 ** np.floor(np.log10((self.high - self.low) / _MOST_TICKS))
        for step in power * np.array([1, 2, 2.5, 5, 10, 20]):
            values = step * np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1)
            labels = [self._label(value, step) for value in values]
            if len(values) <= _MOST_TICKS and sum(map(len, labels)) <= _MOST_LABEL_CHARACTERS:
                break
        return list(zip(values.tolist(), labels, strict=True))

    def _date_ticks(self) -> list[tuple[float, str]]:
        span = self.high - self.low
        shares = [0.15, 0.5, 0.85]
        if span > _LABEL_MONTHS_FROM_SECONDS:
            unit = "M"
        elif span > _LABEL_DAYS_FROM_SECONDS:
            unit = "D"
        else:
            unit = "m"
            shares = [0.2, 0.8]  # Labels with the time of day are long.
        seconds = self.low + span * np.array(shares)
        dates = seconds.astype("datetime64[s]").astype(f"datetime64[{unit}]")
        places = dates.astype("datetime64[s]").astype(float)
        labels = [str(date).replace("T", " ") for date in dates]
        return list(zip(places, labels, strict=True))

    def _label(self, value: float, step: float) -> str:
        if self.kind == "share":
            return number(100 * value, 6) + "%"
        for thousands, suffix in _SUFFIXES.items():
            unit = 1000**thousands
            least_step = unit if suffix == "k" else unit / 2
            if value and least_step <= step < 1e14:
                return number(value / unit, 10) + suffix
        return number(value, 10).replace(",", "")  # A comma would spoil a year.


SHARES = Axis(-0.04, 1.04, "share")
