"""How the error grows where the model knows less: with the posterior deviation, and with the time ahead."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ridgeless.model.expansion import Array

# The error should be in proportion to the deviation, so its power has a normal prior of this width around 1.
_POWER_DEVIATION = 0.3
# Beyond the left-out rows, the factor rises with this power until it is in proportion to the deviation.
CATCHING_UP = 3
# No left-out row could test that proportion, so it gets this margin.
MARGIN = 1.25
_RATES = (0.0, *np.geomspace(0.5, 64, 15).tolist())
# A forecast's error grows only if that beats a constant by this many standard errors.
_STANDARD_ERRORS = 1.0


@dataclass(frozen=True, eq=False)
class Whereabouts:
    """Rows, and how far each lies from what a fit has seen."""

    x: Array
    distances: Array  # These are from `Geometry.isolation`.
    deviations: Array  # These are the posterior's, with the noise, in any units.
    horizons: Array  # In a forecast, the clock has gone on by this much since the last training row.

    def __getitem__(self, rows: Array) -> "Whereabouts":
        return Whereabouts(self.x[rows], self.distances[rows], self.deviations[rows], self.horizons[rows])


@dataclass(frozen=True)
class Spread:
    """A factor on the error's size. The default is 1 everywhere."""

    # Between these deviations, which the left-out rows had, it follows their `power`. Above, it follows them wholly.
    least: float = 0.0
    most: float = np.inf
    power: float = 0.0
    rate: float = 0.0  # It also grows as √(1 + (rate·horizon)²).

    @classmethod
    def fit(cls, where: Whereabouts, errors: Array, weights: Array, units: Array) -> Self:
        """Take the left-out errors' sizes, of shape (n, n_targets), in like units."""
        least, most = np.quantile(where.deviations, (0.01, 0.99)).tolist()
        spread = cls(max(least, 1e-6 * most), most) if most > 0 else cls()
        reach = where.horizons.max()
        if reach == 0:
            return replace(spread, power=spread.likeliest_power(where, errors, weights)) if most > 0 else spread
        candidates = [replace(spread, rate=rate / reach) for rate in _RATES]
        losses = np.array([interval_losses(errors, one(where), weights) for one in candidates])
        best = int((losses @ weights).argmin())
        return candidates[best if beats(losses[0] - losses[best], weights, units, _STANDARD_ERRORS) else 0]

    def likeliest_power(self, where: Whereabouts, errors: Array, shares: Array) -> float:
        """Regress the errors' relative sizes on the deviations' logarithms."""
        logs = np.log(where.deviations.clip(self.least, self.most))
        logs -= shares @ logs
        sizes = errors.mean(axis=1)
        sizes = sizes.clip(max=np.quantile(sizes, 0.99))
        if not np.ptp(sizes):
            return 1.0
        sizes = sizes / (shares @ sizes) - 1
        precision = 1 / ((shares @ shares) * (shares @ sizes**2))
        prior = _POWER_DEVIATION**-2
        power = (prior + precision * shares @ (logs * sizes)) / (prior + precision * shares @ logs**2)
        return float(np.clip(power, 0, 1))

    @property
    def follows_deviations(self) -> bool:
        return bool(np.isfinite(self.most))

    def __call__(self, where: Whereabouts) -> Array:
        growth = np.hypot(1, self.rate * where.horizons)
        if not self.follows_deviations:
            return growth
        usual = np.sqrt(self.least * self.most)
        within = (where.deviations.clip(self.least, self.most) / usual) ** self.power
        beyond = (where.deviations / self.most).clip(1, 1e50) ** CATCHING_UP
        return growth * np.minimum(within * beyond, np.maximum(within, MARGIN * where.deviations / usual))


def interval_losses(errors: Array, scales: Array, weights: Array) -> Array:
    """Return each row's interval score at 90%: the half-width, and ten times the distance by which it misses."""
    errors = errors.reshape(len(scales), -1)
    half = scales[:, None] * np.quantile(errors / scales[:, None], 0.9, 0, weights=weights, method="inverted_cdf")
    return (half + 10 * (errors - half).clip(0)).mean(axis=1)


def beats(gains: Array, weights: Array, units: Array, standard_errors: float) -> bool:
    """Say whether the rows' total gain is clear, where only rows of different `units` are independent."""
    deviations = np.bincount(units, weights * (gains - np.average(gains, weights=weights)))
    return bool(gains @ weights > standard_errors * np.linalg.norm(deviations))
