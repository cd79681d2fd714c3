"""Where the ramps go: between each column's quantiles, and around the thresholds that a few shallow trees choose."""

from itertools import pairwise

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from ridgeless.fitting.rows import Array
from ridgeless.kernels.ramps import Ramps

_RAMPS_PER_COLUMN = 10
_MAX_RAMPS = 500
_STEEP_RAMPS = 24
_TREES = 12
_TREE_LEAVES = 64
_TREE_ROWS = 4000
_TREE_TARGETS = 8
# Float32 could not follow a narrower ramp in a column of unit scale.
_MIN_RAMP_WIDTH = 1e-4
# A ramp that no tree uses keeps this share of the mean gain.
_MIN_GAIN = 0.01


def most_ramps(n_columns: int) -> int:
    return min(_RAMPS_PER_COLUMN * n_columns, _MAX_RAMPS) + 2 * _STEEP_RAMPS


def likely_ramps(sample: Array) -> int:
    """Guess the number of ramps from a sample of the rows."""
    steps = np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    return min(int(steps.clip(max=_RAMPS_PER_COLUMN).sum()), _MAX_RAMPS) + _STEEP_RAMPS


def even_ramps(x: Array, targets: Array, columns: Array) -> tuple[Ramps, Array]:
    """Return ramps in these columns, and their first weights, which give each column the same reach."""
    columns = _most_telling(x, targets, columns)
    ramps = _between({place: _quantiles(x[:, place], len(columns)) for place in columns})
    places = np.array(ramps.columns, dtype=int)
    return ramps, np.bincount(places)[places] ** -0.5


def steep_ramps(x: Array, targets: Array, columns: Array, rng: np.random.Generator) -> tuple[Ramps, Array]:
    """Return ramps that also follow the trees' thresholds, and first weights that follow the trees' gains."""
    columns = _most_telling(x, targets, columns)
    places, thresholds, gains = _splits(x[:, columns], targets, rng) if len(columns) else np.empty((3, 0))
    places = columns[places.astype(int)]
    knots = {place: _quantiles(x[:, place], len(columns)) for place in columns}
    for place in np.unique(places):
        own = places == place
        values = np.unique(x[:, place])
        count = round(_STEEP_RAMPS * gains[own].sum() / gains.sum())
        if count:
            levels = (np.arange(count) + 0.5) / count
            chosen = np.quantile(thresholds[own], levels, weights=gains[own], method="inverted_cdf")
            above = np.searchsorted(values, chosen).clip(1, len(values) - 1)
            knots[place] = np.union1d(knots[place], values[[above - 1, above]])
    ramps = _between(knots)

    ramp_gains = np.zeros(len(ramps.columns))
    for ramp, (place, low, high) in enumerate(zip(ramps.columns, ramps.lows, ramps.highs, strict=True)):
        inside = (places == place) & (low <= thresholds) & (thresholds < high)
        ramp_gains[ramp] = gains @ inside
    relative_gains = ramp_gains * len(ramp_gains) / (ramp_gains.sum() or 1)
    return ramps, (relative_gains + _MIN_GAIN) ** 0.25


def _most_telling(x: Array, targets: Array, columns: Array) -> Array:
    """In a very wide table, only the columns that are most correlated with the targets get ramps."""
    if len(columns) <= _MAX_RAMPS:
        return columns
    centred = x[:, columns] - x[:, columns].mean(0)
    strength = np.linalg.norm(targets.T @ centred, axis=0) / centred.std(0).clip(min=_MIN_RAMP_WIDTH)
    strongest = np.argsort(-strength, kind="stable")[:_MAX_RAMPS]
    return np.sort(columns[strongest])


def _evenly_ranked(values: Array, intervals: int) -> Array:
    return np.quantile(values, np.linspace(0, 1, intervals + 1), method="nearest")


def _quantiles(column: Array, n_columns: int) -> Array:
    values = np.unique(column)
    count = int(np.clip(2 * _MAX_RAMPS // n_columns, 1, _RAMPS_PER_COLUMN))
    if len(values) <= count + 1:
        return values
    knots = np.unique(_evenly_ranked(column, count))
    if len(knots) <= count // 2:  # One value fills most of the column, and would hide the others.
        knots = np.union1d(knots, _evenly_ranked(values, count // 2))
    return knots


def _between(knots: dict[int, Array]) -> Ramps:
    columns = []
    lows = []
    highs = []
    for place, values in knots.items():
        for low, high in pairwise(values):
            if high - low > _MIN_RAMP_WIDTH:
                columns.append(int(place))
                lows.append(float(low))
                highs.append(float(high))
    return Ramps(tuple(columns), tuple(lows), tuple(highs))


def _splits(x: Array, targets: Array, rng: np.random.Generator) -> Array:
    """Return the column, the threshold and the gain of each split that helps, with shape (3, n_splits)."""
    if targets.shape[1] > _TREE_TARGETS:  # Random mixtures of many classes keep their distances.
        targets = targets @ rng.standard_normal((targets.shape[1], _TREE_TARGETS))
    found = []
    for _ in range(_TREES):
        rows = rng.integers(len(x), size=min(len(x), _TREE_ROWS))
        seed = rng.integers(2**31)
        grower = DecisionTreeRegressor(
            max_leaf_nodes=_TREE_LEAVES, min_samples_leaf=4, max_features=0.5, random_state=seed
        )
        tree = grower.fit(x[rows], targets[rows]).tree_
        error = tree.impurity * tree.n_node_samples
        gains = error - error[tree.children_left] - error[tree.children_right]
        nodes = np.array([tree.feature, tree.threshold, gains])
        helps = (tree.feature >= 0) & (gains > 0)  # A leaf has a negative feature.
        found.append(nodes[:, helps])
    return np.hstack(found)
