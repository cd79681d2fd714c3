"""What a hold-out by time adds: which feature is the clock, and how far ahead each held-out row lies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ridgeless.fitting.rows import Array, Rows
from ridgeless.model.training_rows import Fold, at_most

_CLOCK_CORRELATION = 0.999
_SAMPLE_ROWS = 2000
# The score is also given for the nearest rows, up to these shares of those that were held out.
_NEARER_SHARES = (0.1, 0.4, 1.0)
_FEWEST_NEARER_ROWS = 10
_SECONDS = {"years": 365.25 * 86400, "days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


@dataclass(frozen=True, eq=False)
class Timeline:
    times: Array  # Each example has one. Dates are in seconds.
    are_dates: bool

    @classmethod
    def of(cls, times: Array) -> Self:
        if times.dtype.kind == "M":
            return cls((times - times.min()) / np.timedelta64(1, "s"), True)
        return cls(times.astype(np.float64), False)

    def clock(self, rows: Rows) -> int | None:
        """Return the place of a feature that rises evenly with the time."""
        if sparse.issparse(rows.x):
            return None
        sample = at_most(np.arange(len(self.times)), _SAMPLE_ROWS)
        columns = np.column_stack([self.times[sample], rows.x[rows.group[sample]]])
        columns -= columns.mean(axis=0)
        columns /= np.linalg.norm(columns, axis=0).clip(min=np.finfo(np.float64).tiny)
        correlations = columns[:, 0] @ columns[:, 1:]
        return int(correlations.argmax()) if correlations.max() > _CLOCK_CORRELATION else None

    def nearer(self, folds: list[Fold], tested: Array) -> dict[str, Array]:
        """For a few distances ahead, in words, return which of the `tested` examples lie within each."""
        ahead = self.times[tested] - max(self.times[train].max() for train, _ in folds)
        limits = np.unique(np.quantile(ahead, _NEARER_SHARES, method="higher"))
        enough = min(_FEWEST_NEARER_ROWS, len(ahead))
        return {self._in_words(limit): ahead <= limit for limit in limits if (ahead <= limit).sum() >= enough}

    def _in_words(self, span: float) -> str:
        if not self.are_dates:
            return f"{span:,.4g}"
        unit = next((name for name, seconds in _SECONDS.items() if span >= 3 * seconds), "seconds")
        return f"{span / _SECONDS[unit]:,.3g} {unit}" if unit != "days" else f"{span / _SECONDS[unit]:,.0f} days"
