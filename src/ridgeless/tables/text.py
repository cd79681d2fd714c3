"""Free text as a few dense features: the leading components of its TF-IDF, and a linear machine's scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgeless.kernels.spans import spans
from ridgeless.tables.cells import Array
from ridgeless.tables.folds import Folds, shuffled_folds
from ridgeless.tables.words import Vocabulary

MOST_SCORES = 128  # There is one for each target or class.
_COMPONENTS = 48
_FOLDS = 5
_LEARNING_ROWS = 50_000
_BATCH_ROWS = 5000
_RIDGES = (64.0, 16.0, 4.0, 2.0, 1.0, 0.5, 0.25)
_TOLERANCE = 0.02  # The scores are features, and a closer solution makes them no better.
_MOST_PASSES = 50

# It takes the values of some training rows and their positions, and gives their features.
Crossed = Callable[[Array, slice], Array]


@dataclass(frozen=True, eq=False)
class Text:
    """Give tfidf·weights − offsets. The features are principal `components`, and then scores."""

    vocabulary: Vocabulary
    weights: Array  # They have shape (n_terms, n_features), in float16 to keep a model's file small.
    offsets: Array
    components: int

    @property
    def scores(self) -> int:
        return len(self.offsets) - self.components

    @property
    def suffixes(self) -> list[str]:
        components = [f":component_{i}" for i in range(self.components)]
        scores = [f":score_{i}" for i in range(self.scores)]
        return components + scores

    def __call__(self, values: Array) -> Array:
        weights = self.weights.astype(np.float32)
        parts = spans(len(values), _BATCH_ROWS)
        features = [self.vocabulary(values[part]) @ weights - self.offsets for part in parts]
        no_rows = np.empty((0, len(self.offsets)))
        return np.vstack([no_rows, *features])


def fit_text(values: Array, places: Array, targets: Array | None, folds: Folds | None) -> tuple[Text, Crossed, int]:
    """Learn from the `values` at these `places` among the training rows, all of which `targets` and `folds` cover.

    Return the encoder, its form for training rows, whose scores come from other rows, and the count of rows used.
    """
    if len(values) > _LEARNING_ROWS:
        lots = np.random.default_rng(0).random(len(values))
        lots += np.equal(values, np.array(None))  # Gaps come last.
        chosen = np.sort(lots.argsort()[:_LEARNING_ROWS])
        values = values[chosen]
        places = places[chosen]
    vocabulary, x = Vocabulary.fit(values)
    axes, centre = _components(x)
    if targets is None:
        text = Text(vocabulary, axes, centre, len(centre))
        return text, lambda values, _: text(values), len(values)

    y = targets[places].astype(np.float32)
    if folds is None:
        folds = list(shuffled_folds(len(targets), _FOLDS))
    within = [(source[places], served[places]) for source, served in folds]
    tuning_source, tuning_served = max(within, key=_fold_size)
    ridge = _choose_ridge(x, y, tuning_source, tuning_served)
    machines = [_ridge(x[source], y[source], ridge) for source, _ in within]
    known = x if len(values) == len(targets) else None

    def crossed(values: Array, rows: slice) -> Array:
        vectors = vocabulary(values) if known is None else known[rows]
        scores = np.zeros((len(values), y.shape[1]))
        for (_, served), (weights, offsets) in zip(folds, machines, strict=True):
            here = served[rows]
            scores[here] = _project(vectors[here], weights) - offsets
        components = _project(vectors, axes) - centre
        return np.hstack([components, scores])

    weights, offsets = _ridge(x, y, ridge)
    text = Text(vocabulary, np.hstack([axes, weights]), np.append(centre, offsets), len(centre))
    return text, crossed, len(values)


def _project(x: Any, weights: Array) -> Array:
    """Multiply by weights that are kept in float16, which sparse matrices do not take."""
    return x @ weights.astype(np.float32)


def _components(x: Any) -> tuple[Array, Array]:
    """Return the leading axes and the mean along them. One factor gives them a total variance of 1."""
    from sklearn.utils.extmath import randomized_svd

    step = 1 + x.shape[0] // _BATCH_ROWS
    x = x[::step]
    count = min(_COMPONENTS, *x.shape)
    _, _, right_vectors = randomized_svd(x, count, n_iter=2, random_state=0)
    axes = right_vectors.T
    spread = np.sqrt((x @ axes).var(axis=0).sum())
    spread = max(spread, 0.01)  # The floor keeps rounding errors small where all the vectors are alike.
    axes = np.ascontiguousarray(axes / spread, np.float16)
    return axes, _project(x, axes).mean(axis=0, dtype=np.float64)


def _fold_size(fold: tuple[Array, Array]) -> int:
    """A fold that is to choose the ridge needs rows on both sides, at best four to one."""
    source, served = fold
    return min(source.sum(), 4 * served.sum())


def _choose_ridge(x: Any, y: Array, source: Array, served: Array) -> float:
    """Lower the ridge for as long as the error on the `served` rows falls."""
    best = _RIDGES[0]
    if not source.any():
        return best
    least_error = np.inf
    train = x[source]
    test = x[served]
    for ridge in _RIDGES:
        weights, offsets = _ridge(train, y[source], ridge)
        predicted = _project(test, weights) - offsets + y[source].mean(axis=0)
        error = np.square(predicted - y[served]).sum()
        if error >= least_error:
            break
        best = ridge
        least_error = error
    return best


def _ridge(x: Any, y: Array, ridge: float) -> tuple[Array, Array]:
    """Solve (CXXᵀC + ridge) α = Cy by conjugate gradients, where C centres. Return Xᵀα and its mean score."""
    if not len(y):
        return np.zeros((x.shape[1], y.shape[1]), np.float16), np.zeros(y.shape[1])
    residual = y - y.mean(axis=0)
    alpha = np.zeros_like(y)
    direction = residual.copy()
    squares = np.square(residual).sum(axis=0)
    enough = _TOLERANCE**2 * squares.sum() + 1e-10
    for _ in range(_MOST_PASSES):
        if squares.sum() <= enough:
            break
        image = x @ (x.T @ direction) + ridge * direction
        image -= image.mean(axis=0)
        curvature = (direction * image).sum(axis=0)
        step = squares / curvature.clip(min=1e-10)
        alpha += step * direction
        residual -= step * image
        previous = squares
        squares = np.square(residual).sum(axis=0)
        direction = residual + squares / previous.clip(min=1e-10) * direction
    weights = (x.T @ alpha).astype(np.float16)
    return weights, _project(x, weights).mean(axis=0, dtype=np.float64)
