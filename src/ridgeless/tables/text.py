"""Free text as a few dense features: the leading components of its TF-IDF, and a linear machine's scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ridgeless.kernels.spans import spans
from ridgeless.tables.cells import Array
from ridgeless.tables.splits import Folds, shuffled_folds
from ridgeless.tables.words import Vocabulary

MOST_SCORES = 128  # Scores are kept for this many targets or classes.
_COMPONENTS = 48
_FOLDS = 5
_LEARNING_ROWS = 50_000
_BATCH_ROWS = 5000
_RIDGES = (64.0, 16.0, 4.0, 2.0, 1.0, 0.5, 0.25)
_TOL, _MOST_PASSES = 0.02, 50  # The scores are features, and a closer solution makes them no better.

# It takes the values of some training rows and their positions, and gives their features.
Crossed = Callable[[Array, slice], Array]


@dataclass(frozen=True, eq=False)
class Text:
    """Give tfidf·weights − offsets. The first so many `components` are principal ones, and the others are scores."""

    vocabulary: Vocabulary
    weights: Array  # They have shape (n_terms, n_features), in float16 to keep a model's file small.
    offsets: Array
    components: int

    @property
    def scores(self) -> int:
        return len(self.offsets) - self.components

    @property
    def suffixes(self) -> list[str]:
        return [f":component_{i}" for i in range(self.components)] + [f":score_{i}" for i in range(self.scores)]

    def __call__(self, values: Array) -> Array:
        weights = self.weights.astype(np.float32)
        parts = spans(len(values), _BATCH_ROWS)
        features = [self.vocabulary(values[part]) @ weights - self.offsets for part in parts]
        return np.vstack([np.empty((0, len(self.offsets))), *features])


def fit_text(values: Array, places: Array, targets: Array | None, folds: Folds | None) -> tuple[Text, Crossed, int]:
    """Learn from the `values` at these `places` among the training rows, all of which `targets` and `folds` cover.

    Return the encoder, its form for training rows, whose scores come from other rows, and the count of rows used.
    """
    if len(values) > _LEARNING_ROWS:
        lots = np.random.default_rng(0).random(len(values)) + np.equal(values, np.array(None))  # Gaps come last.
        chosen = np.sort(lots.argsort()[:_LEARNING_ROWS])
        values = values[chosen]
        places = places[chosen]
    vocabulary, x = Vocabulary.fit(values)
    axes, centre = _components(x)
    if targets is None:
        text = Text(vocabulary, axes, centre, len(centre))
        return text, lambda values, _: text(values), len(values)

    y = targets[places].astype(np.float32)
    folds = list(shuffled_folds(len(targets), _FOLDS)) if folds is None else folds
    within = [(source[places], served[places]) for source, served in folds]
    ridge = _choose_ridge(x, y, *max(within, key=lambda fold: min(fold[0].sum(), 4 * fold[1].sum())))
    machines = [_ridge(x[source], y[source], ridge) for source, _ in within]
    weights, offsets = _ridge(x, y, ridge)
    known = x if len(values) == len(targets) else None

    def crossed(values: Array, rows: slice) -> Array:
        vectors = vocabulary(values) if known is None else known[rows]
        scores = np.zeros((len(values), y.shape[1]))
        for (_, served), (weights, offsets) in zip(folds, machines, strict=True):
            scores[served[rows]] = vectors[served[rows]] @ weights.astype(np.float32) - offsets
        return np.hstack([vectors @ axes.astype(np.float32) - centre, scores])

    return Text(vocabulary, np.hstack([axes, weights]), np.append(centre, offsets), len(centre)), crossed, len(values)


def _components(x: Any) -> tuple[Array, Array]:
    """Return the leading axes and the mean along them. One factor gives them a total variance of 1."""
    x = x[:: 1 + x.shape[0] // _BATCH_ROWS]
    axes = randomized_svd(x, min(_COMPONENTS, *x.shape), n_iter=2, random_state=0)[2].T
    # The floor keeps rounding errors small where all the vectors are alike.
    axes = np.ascontiguousarray(axes / max(np.sqrt((x @ axes).var(axis=0).sum()), 0.01), np.float16)
    return axes, (x @ axes.astype(np.float32)).mean(axis=0, dtype=np.float64)


def _choose_ridge(x: Any, y: Array, source: Array, served: Array) -> float:
    """Lower the ridge for as long as the error on the `served` rows falls."""
    best = _RIDGES[0]
    least = np.inf
    train = x[source]
    test = x[served]
    for ridge in _RIDGES if source.any() else ():
        weights, offsets = _ridge(train, y[source], ridge)
        error = np.square(test @ weights.astype(np.float32) - offsets + y[source].mean(axis=0) - y[served]).sum()
        if error >= least:
            break
        best = ridge
        least = error
    return best


def _ridge(x: Any, y: Array, ridge: float) -> tuple[Array, Array]:
    """Solve (CXXᵀC + ridge) α = Cy by conjugate gradients, where C centres. Return Xᵀα and its mean score."""
    if not len(y):
        return np.zeros((x.shape[1], y.shape[1]), np.float16), np.zeros(y.shape[1])
    residual = y - y.mean(axis=0)
    alpha = np.zeros_like(y)
    direction = residual.copy()
    squares = np.square(residual).sum(axis=0)
    enough = _TOL**2 * squares.sum() + 1e-10
    for _ in range(_MOST_PASSES):
        if squares.sum() <= enough:
            break
        image = x @ (x.T @ direction) + ridge * direction
        image -= image.mean(axis=0)
        step = squares / (direction * image).sum(axis=0).clip(min=1e-10)
        alpha += step * direction
        residual -= step * image
        squares, previous = np.square(residual).sum(axis=0), squares
        direction = residual + squares / previous.clip(min=1e-10) * direction
    weights = (x.T @ alpha).astype(np.float16)
    return weights, (x @ weights.astype(np.float32)).mean(axis=0, dtype=np.float64)
