"""Targets that are far out of line with all others, and with what their rows suggest, such as a price in cents."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgeless.errors import warn
from ridgeless.fitting.rows import Array, Examples, plain_array
from ridgeless.model.target import Target
from ridgeless.model.training_rows import at_most

_FEWEST_ROWS = 50
_MANY_ROWS = 200
_MOST_SHARE = 0.02
_SAMPLE_ROWS = 2000
_TREES = 40
_MOST_FEATURES_TRIED = 20
# A slip lies this many deviations from its prediction, and is this many times as far from the median.
_DEVIATIONS = 8
_LEAST_FACTOR = 12
_MOST_NAMED = 5


@dataclass(frozen=True, eq=False)
class Slips:
    places: Array  # These are among the caller's rows.
    values: Array
    expected: Array  # The other rows suggest these values.
    factors: Array  # With its weight multiplied by this, a slip's squared error counts as an ordinary row's does.

    @classmethod
    def find(cls, x: Any, y: Array, rows: Array) -> "Slips | None":
        """Search the targets at the places `rows`, whose features are x.

        Trees predict them, each without its own row, on a scale that is logarithmic far from the median.
        """
        y = y.ravel()[rows].astype(np.float64)
        suspects = _far_out(y)
        if not len(suspects):
            return None
        median = np.median(y)
        spread = np.median(np.abs(y - median)[y != median])
        sample = np.union1d(at_most(np.arange(len(y)), _SAMPLE_ROWS), suspects)
        sizes = np.arcsinh((y[sample] - median) / spread)
        predicted = _from_other_rows(x[sample], sizes)
        errors = np.abs(sizes - predicted)
        telling = errors[sizes != 0]  # Among claims, the many zeros say nothing of how far off an amount can be.
        deviation = np.quantile(telling, 0.95 if len(telling) > _MANY_ROWS else 0.9) / 2
        is_slip = np.isin(sample, suspects) & (errors > max(_DEVIATIONS * deviation, np.log(_LEAST_FACTOR)))
        if not is_slip.any():
            return None
        values = y[sample[is_slip]]
        expected = median + spread * np.sinh(predicted[is_slip])
        factors = (deviation * spread / (values - expected)) ** 2
        return cls(rows[sample[is_slip]], values, expected, factors.clip(1e-12, 1))

    def corrected(self, y: Array) -> Array:
        y = y.astype(np.float64)
        y.flat[self.places] = self.expected
        return y

    def discounted(self, examples: Examples) -> Examples:
        """Take away nearly all their weight, and say so. They stay among the rows, where `suspects` finds them."""
        factors = np.ones(len(examples.kept))
        factors[self.places] = self.factors
        named = ", ".join(f"{value:,.10g}" for value in self.values[:_MOST_NAMED])
        more = ", …" if len(self.values) > _MOST_NAMED else ""
        count = f"{len(self.values):,} target(s) look like slips, and count for almost nothing"
        warn(
            f"{count}: {named}{more}. They are far from all other targets, and from what their rows suggest. If they "
            "are right, give sample_weight=1, or on the command line --keep with the target's name."
        )
        return replace(examples, weights=examples.weights * factors[examples.kept], slips=count)


def may_have_slips(target: Target, given_weights: Any) -> bool:
    """Weights that are given, and all alike, say that every row is to count in full."""
    is_one_number = not target.classifies and target.n_columns == 1
    return is_one_number and (given_weights is None or bool(np.ptp(np.asarray(plain_array(given_weights)))))


def without_slips(examples: Examples, given_weights: Any = None) -> Examples:
    if not may_have_slips(examples.target, given_weights):
        return examples
    y = np.zeros(len(examples.kept))
    y[examples.kept] = examples.targets[:, 0]
    slips = Slips.find(examples.x, y, np.flatnonzero(examples.kept))
    return examples if slips is None else slips.discounted(examples)


def _far_out(y: Array) -> Array:
    """Return the places of the few targets that lie beyond the others by as much again."""
    if len(y) < _FEWEST_ROWS:
        return np.arange(0)
    share = max(_MOST_SHARE, 4 / len(y))
    low, median, high = np.quantile(y, (share, 0.5, 1 - share))
    reach = 2 * max(high - median, median - low)
    return np.flatnonzero((np.abs(y - median) > reach) & (reach > 0))


def _from_other_rows(x: Any, values: Array) -> Array:
    """Return for each row the median of the trees that have not seen it, which a slip nearby cannot sway."""
    from sklearn.ensemble import ExtraTreesRegressor  # It is slow to import, and seldom needed.

    x = x.clip(-1e30, 1e30) if isinstance(x, np.ndarray) else x  # Trees compare values in float32.
    n_tried = min(x.shape[1], _MOST_FEATURES_TRIED)
    forest = ExtraTreesRegressor(_TREES, max_features=n_tried, bootstrap=True, random_state=0).fit(x, values)
    predictions = np.array([tree.predict(x) for tree in forest.estimators_])
    for own, seen in zip(predictions, forest.estimators_samples_, strict=True):
        own[seen] = np.nan
    return np.nanmedian(predictions, axis=0)
