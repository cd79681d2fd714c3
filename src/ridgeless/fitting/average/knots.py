"""Where the ramps go: between each column's quantiles, and around the thresholds that a few shallow trees choose."""

from itertools import pairwise

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from ridgeless.fitting.rows import Array
from ridgeless.kernels.ramps import Ramps

# A column has so many ramps, and all columns together about so many at most.
_EACH = 10
_MOST_RAMPS = 500
# So many thresholds get a steep ramp of their own.
_THRESHOLDS = 24
_TREES = 12
_LEAVES = 64
_TREE_ROWS = 4000
_TREE_TARGETS = 8
# Float32 could not follow a narrower ramp in a column of unit scale.
_NARROWEST = 1e-4
# A ramp that no tree uses keeps this share of the mean gain.
_LEAST_GAIN = 0.01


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
        if count := round(_THRESHOLDS * gains[own].sum() / gains.sum()):
            levels = (np.arange(count) + 0.5) / count
            chosen = np.quantile(thresholds[own], levels, weights=gains[own], method="inverted_cdf")
            above = np.searchsorted(values, chosen).clip(1, len(values) - 1)
            knots[place] = np.union1d(knots[place], values[[above - 1, above]])
    ramps = _between(knots)
    ends = zip(ramps.columns, ramps.lows, ramps.highs, strict=True)
    shares = np.array([gains @ ((places == at) & (low <= thresholds) & (thresholds < high)) for at, low, high in ends])
    return ramps, (shares * len(shares) / (shares.sum() or 1) + _LEAST_GAIN) ** 0.25


def _most_telling(x: Array, targets: Array, columns: Array) -> Array:
    """In a very wide table, only the columns that are most correlated with the targets get ramps."""
    if len(columns) <= _MOST_RAMPS:
        return columns
    centred = x[:, columns] - x[:, columns].mean(0)
    strength = np.linalg.norm(targets.T @ centred, axis=0) / centred.std(0).clip(min=_NARROWEST)
    return np.sort(columns[np.argsort(-strength, kind="stable")[:_MOST_RAMPS]])


def _quantiles(column: Array, columns: int) -> Array:
    values = np.unique(column)
    count = int(np.clip(2 * _MOST_RAMPS // columns, 1, _EACH))
    if len(values) <= count + 1:
        return values
    knots = np.unique(np.quantile(column, np.linspace(0, 1, count + 1), method="nearest"))
    if len(knots) <= count // 2:  # One value fills most of the column, and would hide the others.
        knots = np.union1d(knots, np.quantile(values, np.linspace(0, 1, count // 2 + 1), method="nearest"))
    return knots


def _between(knots: dict[int, Array]) -> Ramps:
    found = [
        (int(place), float(low), float(high))
        for place, values in knots.items()
        for low, high in pairwise(values)
        if high - low > _NARROWEST
    ]
    return Ramps(*zip(*found, strict=True)) if found else Ramps((), (), ())


def _splits(x: Array, targets: Array, rng: np.random.Generator) -> Array:
    """Return the column, the threshold and the gain of each split that helps, with shape (3, n_splits)."""
    if targets.shape[1] > _TREE_TARGETS:  # Random mixtures of many classes keep their distances.
        targets = targets @ rng.standard_normal((targets.shape[1], _TREE_TARGETS))
    found = []
    for _ in range(_TREES):
        rows = rng.integers(len(x), size=min(len(x), _TREE_ROWS))
        seed = rng.integers(2**31)
        grower = DecisionTreeRegressor(max_leaf_nodes=_LEAVES, min_samples_leaf=4, max_features=0.5, random_state=seed)
        tree = grower.fit(x[rows], targets[rows]).tree_
        error = tree.impurity * tree.n_node_samples
        gains = error - error[tree.children_left] - error[tree.children_right]
        found.append(np.array([tree.feature, tree.threshold, gains])[:, (tree.feature >= 0) & (gains > 0)])
    return np.hstack(found)
