"""Split-conformal intervals whose width follows the local noise and the distance from the data.

The logarithm of the expected |error| is linear in a few smooth terms of the prediction, the distance and the features.
Each left-out error is divided by a scale that was fitted without it, and a quantile of those ratios sets the width.
"""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from scipy import sparse

from ridgeless.errors import InputError, warn
from ridgeless.model.expansion import Array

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
    ratios: Array  # These are the left-out errors over their scales, with shape (n_rows, n_targets).
    weights: Array
    quarters: Array  # Each ratio's prediction lay in this quartile, from 0 to 3.
    edges: Array  # The quartiles part at these predictions, of shape (3, n_targets).

    @classmethod
    def constant(cls, errors: Array, weights: Array) -> "ErrorScale":
        """Return the scale that is the same everywhere, for the sizes of left-out errors, of shape (n, n_targets)."""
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
        cls, x: Array, predictions: Array, targets: Array, weights: Array, distances: Array, radius: float
    ) -> "ErrorScale":
        """Take left-out `predictions`, of shape (n, n_targets), with `Geometry`'s `isolation` and `radius`."""
        errors = np.abs(targets - predictions)
        weights = weights / weights.max()
        shares = weights / weights.sum()
        tiny = np.finfo(np.float64).tiny
        units = shares @ errors
        relative = errors / units.clip(min=tiny)
        features = _telling_features(x)
        edges = np.quantile(predictions, (0.25, 0.5, 0.75), axis=0)
        scale = cls(
            features=features,
            feature_knots=np.quantile(_columns(x, features), (0.02, 0.5, 0.98), axis=0).reshape(3, -1),
            prediction_knots=np.quantile(predictions, _KNOTS, axis=0),
            distance_knots=np.quantile(distances, _KNOTS),
            slopes=np.zeros((2 * len(_KNOTS) - 1 + 2 * len(features), len(units))),
            units=units,
            steepness=shares @ np.abs(targets - shares @ targets) / radius,
            ratios=errors,
            weights=weights,
            quarters=(predictions > edges[:, None]).sum(axis=0, dtype=np.int8),
            edges=edges,
        )
        logs = np.zeros_like(errors)
        slopes = scale.slopes.copy()
        # Copies of a row have one prediction. They count as one row, and share a fold.
        distinct = np.unique(predictions, axis=0, return_inverse=True)[1].ravel()
        if (np.bincount(distinct, shares) ** 2).sum() * _FEWEST_ROWS <= 1 and len(units) <= _MOST_TARGETS:
            for target in np.flatnonzero(units > 0).tolist():
                terms = scale._terms(x, predictions, distances, target)
                slopes[:, target], logs[:, target] = _fit_noise(
                    terms, relative[:, target], shares * len(shares), distinct
                )
        return replace(scale, slopes=slopes, ratios=errors / scale._widened(logs, distances).clip(min=tiny))

    @property
    def is_constant(self) -> bool:
        return not (self.slopes.any() or self.steepness.any())

    def __call__(self, x: Array, predictions: Array, distances: Array) -> Array:
        """Return the scales, in the shape of the predictions, (n_rows, n_targets)."""
        logs = np.zeros_like(predictions)
        for target in np.flatnonzero(self.slopes.any(0)).tolist():
            logs[:, target] = self._terms(x, predictions, distances, target) @ self.slopes[:, target]
        return self._widened(logs, distances)

    def half_widths(self, x: Array, predictions: Array, distances: Array, coverage: float) -> Array:
        """Take the ratios' quantile, and correct it in any quartile of the prediction that it clearly does not suit."""
        factors = np.tile(conformal_quantile(self.ratios, self.weights, coverage), (4, 1))
        for target in np.flatnonzero(self.slopes.any(0)).tolist():
            for quarter in np.unique(self.quarters[:, target]):
                own = self.quarters[:, target] == quarter
                margin = np.sqrt(coverage * (1 - coverage) / own.sum())  # This is one standard error.
                levels = np.clip([coverage - margin, coverage + margin], 0, 1)
                ends = np.quantile(self.ratios[own, target], levels, weights=self.weights[own], method="inverted_cdf")
                factors[quarter, target] = np.clip(factors[quarter, target], *ends)
        quarters = (predictions > self.edges[:, None]).sum(axis=0)
        return self(x, predictions, distances) * np.take_along_axis(factors, quarters, axis=0)

    def _terms(self, x: Array, predictions: Array, distances: Array, target: int) -> Array:
        ramps = [
            _ramps(predictions[:, [target]], self.prediction_knots[:, [target]]),
            _ramps(distances[:, None], self.distance_knots[:, None]),
            _ramps(_columns(x, self.features), self.feature_knots),
        ]
        return np.hstack([np.ones((len(distances), 1)), *ramps])

    def _widened(self, logs: Array, distances: Array) -> Array:
        """No left-out row lay much farther out than the last knot, so there the target's own spread is the guide."""
        beyond = (distances - self.distance_knots[-1]).clip(0)
        return np.hypot(self.units * np.exp(logs), beyond[:, None] * self.steepness)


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


def _fit_noise(terms: Array, errors: Array, weights: Array, distinct: Array) -> tuple[Array, Array]:
    """Return the slopes, and each row's log scale from the other folds. All are 0 if a constant does about as well."""
    # A few wild errors must not steer the scale, nor errors of exactly 0 take it to nothing.
    bounded = errors.clip(0.02, max(np.quantile(errors, 0.99), 1))
    main = 2 * len(_KNOTS) - 2
    logs = np.zeros((len(_PENALTIES), len(errors)))
    penalties = np.array([[0, *[first] * main, *[rest] * (terms.shape[1] - 1 - main)] for first, rest in _PENALTIES])
    for fold in range(_FOLDS):
        out = distinct % _FOLDS == fold
        logs[:, out] = _gamma_slopes(terms[~out], bounded[~out], weights[~out], penalties) @ terms[out].T
    losses = np.array([_interval_losses(errors, np.exp(_POWER * one), weights) for one in logs])
    best = int((losses @ weights).argmin())
    gains = _interval_losses(errors, np.ones(len(errors)), weights) - losses[best]
    deviations = np.bincount(distinct, weights * (gains - np.average(gains, weights=weights)))
    if gains @ weights <= _STANDARD_ERRORS * np.linalg.norm(deviations):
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


def _interval_losses(errors: Array, scales: Array, weights: Array) -> Array:
    """Return each row's interval score at 90%: the half-width, and ten times the distance by which it misses."""
    half = scales * np.quantile(errors / scales, 0.9, weights=weights, method="inverted_cdf")
    return half + 10 * (errors - half).clip(0)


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
