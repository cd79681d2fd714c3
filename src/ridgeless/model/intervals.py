"""The one interval. It is split-conformal, and its width follows what the model knows and the local noise.

The error's size is a `Spread` times a noise, whose logarithm is linear in a few smooth terms of the prediction, the
distance and the features. Each left-out error is divided by a size that was fitted without it, and quantiles of those
ratios set the two bounds.
"""

from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np
from scipy import sparse

from ridgeless.errors import InputError, warn
from ridgeless.model.expansion import Array
from ridgeless.model.spread import Spread, Whereabouts, beats, interval_losses

MOST_ROWS = 5000
# With fewer rows or more targets than these, the noise is taken as constant.
_FEWEST_ROWS = 30
_MOST_TARGETS = 16

_MOST_FEATURES = 32
_FOLDS = 5
_STEPS = 12
# The terms of the prediction and of the distance bend at these quantiles, and level off beyond the outer ones.
_KNOTS = (0.01, 0.15, 0.35, 0.65, 0.85, 0.99)
# A candidate has these penalties, in rows, on the terms of the prediction and the distance, and on the features'.
_PENALTIES = ((30.0, 1e9), (30.0, 1000.0), (30.0, 100.0))
# Scales that vary as much as the noise give intervals that are wide on average, so they are raised to this power.
_POWER = 0.8
# The best candidate must beat a constant by this many standard errors.
_STANDARD_ERRORS = 2.0
# The logarithm of the upper tail's reach over the lower's has about this standard error, times √n.
_LEAN_DEVIATION = 2.0
_LEAN_STEPS = (0.2, 0.4, 0.6, 0.8, 1.0)
_MOST_WIDENING = 1.03


@dataclass(frozen=True, eq=False)
class ErrorScale:
    """The usual size of the error at a row. It holds quantiles and slopes, and no row."""

    features: Array  # The noise may depend on the features at these places.
    feature_knots: Array  # They have shape (3, len(features)).
    prediction_knots: Array  # They have shape (len(_KNOTS), n_targets).
    distance_knots: Array
    slopes: Array  # They have shape (1 + n_terms, n_targets).
    units: Array  # Each target's mean left-out error.
    steepness: Array  # Beyond the last knot, the error grows by this much for each unit of distance.
    ratios: Array  # These are the left-out errors, with their signs, over their scales: (n_rows, n_targets).
    weights: Array
    quarters: Array  # Each ratio's prediction lay in this quartile, from 0 to 3.
    edges: Array  # The quartiles part at these predictions, of shape (3, n_targets).
    spread: Spread = field(default_factory=Spread)

    @classmethod
    def constant(cls, errors: Array, weights: Array) -> "ErrorScale":
        """Return the scale that is the same everywhere, for left-out errors, of shape (n, n_targets)."""
        n_targets = errors.shape[1]
        return cls(
            features=np.arange(0),
            feature_knots=np.zeros((3, 0)),
            prediction_knots=np.zeros((len(_KNOTS), n_targets)),
            distance_knots=np.zeros(len(_KNOTS)),
            slopes=np.zeros((2 * len(_KNOTS) - 1, n_targets)),
            units=np.ones(n_targets),
            steepness=np.zeros(n_targets),
            ratios=errors,
            weights=weights,
            quarters=np.zeros(errors.shape, dtype=np.int8),
            edges=np.zeros((3, n_targets)),
        )

    @classmethod
    def fit(
        cls, where: Whereabouts, predictions: Array, targets: Array, weights: Array, units: Array, radius: float
    ) -> "ErrorScale":
        """Take left-out `predictions`, of shape (n, n_targets), with their rows' `units`, and `Geometry.radius`."""
        errors = targets - predictions
        weights = weights / weights.max()
        shares = weights / weights.sum()
        tiny = np.finfo(np.float64).tiny
        _, units = np.unique(units, return_inverse=True)
        sizes = np.abs(errors)
        spread = Spread.fit(where, sizes / (shares @ sizes).clip(min=tiny), shares, units)
        sizes /= spread(where)[:, None]
        mean_sizes = shares @ sizes
        features = _telling_features(where.x)
        edges = np.quantile(predictions, (0.25, 0.5, 0.75), axis=0)
        scale = cls(
            features=features,
            feature_knots=np.quantile(_columns(where.x, features), (0.02, 0.5, 0.98), axis=0).reshape(3, -1),
            prediction_knots=np.quantile(predictions, _KNOTS, axis=0),
            distance_knots=np.quantile(where.distances, _KNOTS),
            slopes=np.zeros((2 * len(_KNOTS) - 1 + 2 * len(features), len(mean_sizes))),
            units=mean_sizes,
            steepness=shares @ np.abs(targets - shares @ targets) / radius,
            ratios=errors,
            weights=weights,
            quarters=(predictions > edges[:, None]).sum(axis=0, dtype=np.int8),
            edges=edges,
            spread=spread,
        )
        logs = np.zeros_like(errors)
        slopes = scale.slopes.copy()
        # Copies of a row have one prediction, and count as one row.
        distinct = np.unique(predictions, axis=0, return_inverse=True)[1].ravel()
        has_enough_rows = (np.bincount(distinct, shares) ** 2).sum() * _FEWEST_ROWS <= 1 and units.max() >= _FOLDS
        if has_enough_rows and len(mean_sizes) <= _MOST_TARGETS:
            for target in np.flatnonzero(mean_sizes > 0).tolist():
                terms = scale._terms(where, predictions, target)
                relative = sizes[:, target] / mean_sizes[target]
                slopes[:, target], logs[:, target] = _fit_noise(terms, relative, shares * len(shares), units)
        return replace(scale, slopes=slopes, ratios=errors / scale._widened(logs, where).clip(min=tiny))

    @property
    def is_constant(self) -> bool:
        return not (self.slopes.any() or self.steepness.any())

    def __call__(self, where: Whereabouts, predictions: Array) -> Array:
        """Return the scales, in the shape of the predictions, (n_rows, n_targets)."""
        logs = np.zeros_like(predictions)
        for target in np.flatnonzero(self.slopes.any(0)).tolist():
            logs[:, target] = self._terms(where, predictions, target) @ self.slopes[:, target]
        return self._widened(logs, where)

    def bounds(self, where: Whereabouts, predictions: Array, coverage: float) -> Array:
        lean, factors = self.factors(coverage)
        quarters = (predictions > self.edges[:, None]).sum(axis=0)
        reach = self(where, predictions) * np.take_along_axis(factors, quarters, axis=0)
        return np.stack([predictions - reach / lean, predictions + reach * lean], axis=-1)

    def factors(self, coverage: float) -> tuple[Array, Array]:
        """Return each target's lean, and its reach in scales for each quartile of the prediction, (4, n_targets).

        The reach is the ratios' quantile, corrected in any quartile that it clearly does not suit.
        """
        lean = self._lean(coverage)
        sizes = self._sizes(lean)
        factors = np.tile(conformal_quantile(sizes, self.weights, coverage), (4, 1))
        for target in np.flatnonzero(self.slopes.any(0)).tolist():
            for quarter in np.unique(self.quarters[:, target]):
                own = self.quarters[:, target] == quarter
                margin = np.sqrt(coverage * (1 - coverage) / own.sum())  # This is one standard error.
                levels = np.clip([coverage - margin, coverage + margin], 0, 1)
                ends = np.quantile(sizes[own, target], levels, weights=self.weights[own], method="inverted_cdf")
                factors[quarter, target] = np.clip(factors[quarter, target], *ends)
        return lean, factors

    def _lean(self, coverage: float) -> Array:
        """Return the factor that lengthens the upper side and shortens the lower.

        It goes towards the one at which each side is missed as often, while the interval hardly widens.
        """
        tail = (1 - coverage) / 2
        low, high = np.quantile(self.ratios, (tail, 1 - tail), axis=0, weights=self.weights, method="inverted_cdf")
        has_both_sides = (low < 0) & (high > 0)
        logs = np.log(np.where(has_both_sides, high, 1) / np.where(has_both_sides, -low, 1))
        # What chance could explain, at two standard errors, is taken off.
        chance = (2 * _LEAN_DEVIATION) ** 2 * (self.weights @ self.weights) / self.weights.sum() ** 2
        full = np.exp(logs * (1 - chance / np.maximum(logs**2, chance)) / 2)

        def widths(lean: Array) -> Array:
            reach = np.quantile(self._sizes(lean), coverage, axis=0, weights=self.weights, method="inverted_cdf")
            return reach * (lean + 1 / lean)

        chosen = np.ones_like(full)
        allowed = _MOST_WIDENING * widths(chosen)
        for step in _LEAN_STEPS if (full != 1).any() else ():
            chosen = np.where(widths(full**step) <= allowed, full**step, chosen)
        return chosen

    def _sizes(self, lean: Array) -> Array:
        return np.maximum(self.ratios / lean, -self.ratios * lean)

    def _terms(self, where: Whereabouts, predictions: Array, target: int) -> Array:
        ramps = [
            _ramps(predictions[:, [target]], self.prediction_knots[:, [target]]),
            _ramps(where.distances[:, None], self.distance_knots[:, None]),
            _ramps(_columns(where.x, self.features), self.feature_knots),
        ]
        return np.hstack([np.ones((len(predictions), 1)), *ramps])

    def _widened(self, logs: Array, where: Whereabouts) -> Array:
        """No left-out row lay much farther out than the last knot, so there the target's own spread is the guide."""
        beyond = (where.distances - self.distance_knots[-1]).clip(0)
        return np.hypot(self.units * np.exp(logs) * self.spread(where)[:, None], beyond[:, None] * self.steepness)


def conformal_quantile(errors: Array, weights: Array, coverage: float) -> Array:
    """Return each column's value of rank ⌈coverage·(n + 1)⌉, or its like for unequal weights."""
    n = len(errors)
    level = coverage * (n + 1) / n
    if level > 1:
        warn(
            f"{n} left-out rows can promise a coverage of {n / (n + 1):.1%} at most. The intervals span their "
            "largest error. Give more rows, or ask for less."
        )
    return np.quantile(errors, min(level, 1), axis=0, weights=weights, method="inverted_cdf")


def check_coverage(coverage: object) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise InputError(f"coverage must be between 0 and 1, such as 0.9; got {coverage!r}.")


def _fit_noise(terms: Array, errors: Array, weights: Array, units: Array) -> tuple[Array, Array]:
    """Return the slopes, and each row's log scale from the other folds. All are 0 if a constant does about as well."""
    # A few wild errors must not steer the scale, nor errors of exactly 0 take it to nothing.
    bounded = errors.clip(0.02, max(np.quantile(errors, 0.99), 1))
    main = 2 * len(_KNOTS) - 2
    logs = np.zeros((len(_PENALTIES), len(errors)))
    penalties = np.array([[0, *[first] * main, *[rest] * (terms.shape[1] - 1 - main)] for first, rest in _PENALTIES])
    for fold in range(_FOLDS):
        out = units % _FOLDS == fold
        logs[:, out] = _gamma_slopes(terms[~out], bounded[~out], weights[~out], penalties) @ terms[out].T
    losses = np.array([interval_losses(errors, np.exp(_POWER * one), weights) for one in logs])
    best = int((losses @ weights).argmin())
    gains = interval_losses(errors, np.ones(len(errors)), weights) - losses[best]
    if not beats(gains, weights, units, _STANDARD_ERRORS):
        return np.zeros(terms.shape[1]), np.zeros(len(errors))
    return _POWER * _gamma_slopes(terms, bounded, weights, penalties[[best]])[0], _POWER * logs[best]


def _gamma_slopes(terms: Array, errors: Array, weights: Array, penalties: Array) -> Array:
    """Fit a gamma regression with a log link for each row of penalties. Its Fisher matrix is the same at each step."""
    weighted = terms * weights[:, None]
    ridges = penalties / 10
    identity = np.eye(terms.shape[1])
    inverses = np.linalg.inv(weighted.T @ terms + ridges[:, :, None] * identity + 1e-9 * identity)
    slopes = np.zeros_like(penalties)
    for _ in range(_STEPS):
        excess = (errors * np.exp(-slopes @ terms.T) - 1).clip(max=10)
        slopes += 0.7 * np.einsum("pij,pj->pi", inverses, excess @ weighted - ridges * slopes)
    return slopes


def _ramps(values: Array, knots: Array) -> Array:
    """For each column and each gap between its knots, give a term that rises from 0 to 1 across the gap."""
    low = knots[:-1]
    gaps = np.diff(knots, axis=0)
    ramps = (values[:, None].clip(low, knots[1:]) - low) / np.where(gaps > 0, gaps, 1)
    return ramps.reshape(len(values), -1)


def _telling_features(x: Array) -> Array:
    """Return the places of the features of most variance. Choosing them by the errors would spoil the cross-fit."""
    if sparse.issparse(x):
        return np.arange(0)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.sort((-x.std(axis=0, dtype=np.float64)).argsort(kind="stable")[:_MOST_FEATURES])


def _columns(x: Array, places: Array) -> Array:
    chosen = x[:, places]
    return np.asarray(chosen.toarray() if sparse.issparse(x) else chosen, dtype=np.float64)  # type: ignore[attr-defined]
