"""Numbers as a reader wants them, and axes that place them in percent, so that a figure fits any screen."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_MOST_TICKS = 5
_SUFFIXES = {4: "T", 3: "B", 2: "M", 1: "k"}


def number(value: float, digits: int = 3) -> str:
    """Write a value with so many significant digits, and with all those before the point."""
    if not np.isfinite(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}".replace("-", "−")
    decimals = max(digits - 1 - int(np.floor(np.log10(abs(value) or 1))), 0)
    text = f"{value + 0.0:,.{decimals}f}"
    return (text.rstrip("0").rstrip(".") if decimals else text).replace("-", "−")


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
        margin = 0.04 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1)
        return cls(low - margin, high + margin, kind)

    def __call__(self, value: float) -> float:
        return round(100 * (float(value) - self.low) / (self.high - self.low), 2)

    def down(self, value: float) -> float:
        return round(100 - self(value), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Round values, with their labels."""
        if self.kind == "date":
            span = self.high - self.low
            unit: Any = "M" if span > 2e7 else "D" if span > 5e5 else "m"
            times = self.low + span * np.array([0.2, 0.8] if unit == "m" else [0.15, 0.5, 0.85])
            dates = times.astype("datetime64[s]").astype(f"datetime64[{unit}]")
            return [(date.astype("datetime64[s]").astype(float), str(date).replace("T", " ")) for date in dates]
        power = 10 ** np.floor(np.log10((self.high - self.low) / _MOST_TICKS))
        for step in power * np.array([1, 2, 2.5, 5, 10, 20]):
            values = step * np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1)
            labels = [self._label(value, step) for value in values]
            if len(values) <= _MOST_TICKS and sum(map(len, labels)) <= 26:
                break
        return list(zip(values.tolist(), labels, strict=True))

    def _label(self, value: float, step: float) -> str:
        if self.kind == "share":
            return number(100 * value, 6) + "%"
        for thousands, suffix in _SUFFIXES.items():
            if value and 1000**thousands / (2 if thousands > 1 else 1) <= step < 1e14:
                return number(value / 1000**thousands, 10) + suffix
        return number(value, 10).replace(",", "")  # A comma would spoil a year.


SHARES = Axis(-0.04, 1.04, "share")
