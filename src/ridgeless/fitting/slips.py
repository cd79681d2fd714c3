"""Targets that are far out of line with all others, and with what their rows suggest, such as a price in cents."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from ridgeless.engine.mapped import take
from ridgeless.errors import warn
from ridgeless.fitting.rows import Array, Examples, plain_array
from ridgeless.model.target import Target
from ridgeless.model.training_rows import at_most
from ridgeless.model.transform import standardised

_FEWEST_ROWS = 50
_MANY_ROWS = 200
_MOST_SHARE = 0.02
_SAMPLE_ROWS = 2000
_TREES = 40
_MOST_FEATURES_TRIED = 20
# A slip lies this many deviations from its prediction, and is this many times as far from the median.
_DEVIATIONS = 8
_LEAST_FACTOR = 12
_SURE_FACTOR = 30
_GAP = 2
_MOST_NAMED = 5
# The scale turns logarithmic this many median deviations from the median.
_KNEE = 3
# A row with under this share of the usual weight can do no harm.
_NEGLIGIBLE_WEIGHT = 1e-6
_MOST_TARGETS = 8
_TELLING_CORRELATION = 0.3


@dataclass(frozen=True, eq=False)
class Slips:
    rows: Array  # These are the places among the caller's rows.
    columns: Array  # These say which of the targets each is.
    values: Array
    expected: Array  # The other rows suggest these values.
    factors: Array  # With its weight multiplied by this, a slip's squared error counts as an ordinary row's does.

    @classmethod
    def find(cls, x: Any, y: Array, rows: Array) -> "Slips | None":
        """Search the targets at the places `rows`, whose features are x."""
        targets = y.reshape(len(y), -1)[rows].astype(np.float64)
        found = [
            (rows[place], column, targets[place, column], expected, factor)
            for column in range(targets.shape[1])
            for place, expected, factor in _slips_among(x, targets[:, column])
        ]
        return cls(*map(np.array, zip(*found, strict=True))) if found else None

    def corrected(self, y: Array) -> Array:
        columns = y.astype(np.float64).reshape(len(y), -1)
        columns[self.rows, self.columns] = self.expected
        return columns.reshape(y.shape)

    def discounted(self, examples: Examples) -> Examples:
        """Take away nearly all their weight, and say so. They stay among the rows, where `suspects` finds them."""
        factors = np.ones(len(examples.kept))
        np.minimum.at(factors, self.rows, self.factors)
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
    is_few_numbers = not target.classifies and target.n_columns <= _MOST_TARGETS
    return is_few_numbers and (given_weights is None or bool(np.ptp(np.asarray(plain_array(given_weights)))))


def without_slips(examples: Examples, given_weights: Any = None) -> Examples:
    if not may_have_slips(examples.target, given_weights):
        return examples
    y = np.zeros((len(examples.kept), examples.targets.shape[1]))
    y[examples.kept] = examples.targets
    has_say = examples.weights > _NEGLIGIBLE_WEIGHT * np.median(examples.weights)
    x = examples.x if has_say.all() else take(examples.x, np.flatnonzero(has_say))
    slips = Slips.find(x, y, np.flatnonzero(examples.kept)[has_say])
    return examples if slips is None else slips.discounted(examples)


def _slips_among(x: Any, y: Array) -> Iterator[tuple[int, float, float]]:
    """Yield each slip's place, expected value and factor. Trees judge y on a scale that is logarithmic far out."""
    if len(y) < _FEWEST_ROWS:
        return
    suspects = np.flatnonzero(_far_out(y))
    if not len(suspects):
        return
    median = np.median(y)
    spread = _KNEE * np.median(np.abs(y - median)[y != median])
    sample = np.union1d(at_most(np.arange(len(y)), _SAMPLE_ROWS), suspects)
    sizes = np.arcsinh((y[sample] - median) / spread)
    predicted = _from_other_rows(x[sample], sizes)
    errors = np.abs(sizes - predicted)
    telling = errors[sizes != 0]  # Among claims, the many zeros say nothing of how far off an amount can be.
    deviation = np.quantile(telling, 0.95 if len(telling) > _MANY_ROWS else 0.9) / 2
    is_slip = np.isin(sample, suspects) & (errors > max(_DEVIATIONS * deviation, np.log(_LEAST_FACTOR)))
    # Real spikes shade off into the other targets. One that does so must be still further from its prediction.
    stands_apart = np.abs(sizes) > np.abs(sizes[~is_slip]).max() + np.log(_GAP)
    is_slip &= stands_apart | (errors > np.log(_SURE_FACTOR))
    if is_slip.any() and isinstance(x, np.ndarray):
        is_slip &= ~_follow_a_far_feature(x[sample], sizes)
    for place in np.flatnonzero(is_slip):
        expected = median + spread * np.sinh(predicted[place])
        factor = (deviation * spread / (y[sample[place]] - expected)) ** 2
        yield sample[place], expected, np.clip(factor, 1e-12, 1)


def _far_out(values: Array) -> Array:
    """Return 1 or −1 for the few values of each column that lie beyond the others by as much again, and else 0."""
    share = max(_MOST_SHARE, 4 / len(values))
    low, median, high = np.quantile(values, (share, 0.5, 1 - share), axis=0)
    reach = 2 * np.maximum(high - median, median - low)
    return np.sign(values - median) * (np.abs(values - median) > reach) * (reach > 0)


def _follow_a_far_feature(x: Array, y: Array) -> Array:
    """Trees cannot carry a trend on, so a mansion's price is excused by its area."""
    ranks = standardised(rankdata(np.column_stack([y, x]), axis=0), np.ones(len(y)))
    correlations = ranks[:, 0] @ ranks[:, 1:] / len(y)
    return (np.sign(y)[:, None] * _far_out(x) * correlations > _TELLING_CORRELATION).any(axis=1)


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
