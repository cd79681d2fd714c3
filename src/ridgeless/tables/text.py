"""Free text as a few dense features: the leading components of its TF-IDF, and a linear machine's scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.kernels.spans import spans
from ridgeless.tables.cells import Array
from ridgeless.tables.embedding import Embedding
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
# As features, embeddings have this norm, and so weigh as a few numeric columns.
_EMBEDDING_NORM = 2.0

# It takes the values of some training rows and their positions, and gives their features.
Crossed = Callable[[Array, slice], Array]


@dataclass(frozen=True, eq=False)
class Text:
    """Give terms·weights − offsets, which are principal `components` and then scores, and last any embedding.

    The terms are the TF-IDF's, and then the embedding's entries, so that the scores know a word by its meaning too.
    """

    vocabulary: Vocabulary
    weights: Array  # They have shape (n_terms, components + scores), in float16 to keep a model's file small.
    offsets: Array
    components: int
    embedding: Embedding | None = None

    @property
    def scores(self) -> int:
        return len(self.offsets) - self.components

    @property
    def embedding_width(self) -> int:
        return 0 if self.embedding is None else self.embedding.width

    @property
    def suffixes(self) -> list[str]:
        counts = {"component": self.components, "score": self.scores, "embedding": self.embedding_width}
        return [f":{word}_{place}" for word, count in counts.items() for place in range(count)]

    @property
    def blocks(self) -> list[slice]:
        """The runs of features that keep one common scale."""
        embedded = slice(len(self.offsets), len(self.offsets) + self.embedding_width)
        return [slice(self.components)] + [embedded] * bool(self.embedding)

    def __call__(self, values: Array) -> Array:
        weights = self.weights.astype(np.float32)
        embedded = _embedded(self.embedding, values)
        parts = spans(len(values), _BATCH_ROWS)
        features = [_terms(self.vocabulary(values[part]), embedded[part]) @ weights - self.offsets for part in parts]
        no_rows = np.empty((0, len(self.offsets)))
        return np.hstack([np.vstack([no_rows, *features]), _EMBEDDING_NORM * embedded])


def fit_text(
    values: Array, places: Array, targets: Array | None, folds: Folds | None, embedding: Embedding | None = None
) -> tuple[Text, Crossed, int]:
    """Learn from the `values` at these `places` among the training rows, all of which `targets` and `folds` cover.

    Return the encoder, its form for training rows, whose scores come from other rows, and the count of rows used.
    """
    if len(values) > _LEARNING_ROWS:
        lots = np.random.default_rng(0).random(len(values))
        lots += np.equal(values, np.array(None))  # Gaps come last.
        chosen = np.sort(lots.argsort()[:_LEARNING_ROWS])
        values = values[chosen]
        places = places[chosen]
    vocabulary, tfidf = Vocabulary.fit(values)
    axes, centre = _components(tfidf)
    axes = np.pad(axes, ((0, 0 if embedding is None else embedding.width), (0, 0)))
    if targets is None:
        text = Text(vocabulary, axes, centre, len(centre), embedding)
        return text, lambda values, _: text(values), len(values)

    embeddings = _embedded(embedding, values)
    x = _terms(tfidf, embeddings)
    y = targets[places].astype(np.float32)
    if folds is None:
        folds = list(shuffled_folds(len(targets), _FOLDS))
    within = [(source[places], served[places]) for source, served in folds]
    tuning_source, tuning_served = max(within, key=_fold_size)
    ridge = _choose_ridge(x, y, tuning_source, tuning_served)
    machines = [_ridge(x[source], y[source], ridge) for source, _ in within]
    has_all_rows = len(values) == len(targets)

    def crossed(values: Array, rows: slice) -> Array:
        embedded = embeddings[rows] if has_all_rows else _embedded(embedding, values)
        vectors = x[rows] if has_all_rows else _terms(vocabulary(values), embedded)
        scores = np.zeros((len(values), y.shape[1]))
        for (_, served), (weights, offsets) in zip(folds, machines, strict=True):
            here = served[rows]
            scores[here] = _project(vectors[here], weights) - offsets
        components = _project(vectors, axes) - centre
        return np.hstack([components, scores, _EMBEDDING_NORM * embedded])

    weights, offsets = _ridge(x, y, ridge)
    text = Text(vocabulary, np.hstack([axes, weights]), np.append(centre, offsets), len(centre), embedding)
    return text, crossed, len(values)


def _embedded(embedding: Embedding | None, values: Array) -> Array:
    return np.empty((len(values), 0), np.float32) if embedding is None else embedding(values)


def _terms(tfidf: Any, embedded: Array) -> Any:
    """The embedding counts for more than the words, since it carries over to words that training never had."""
    if not embedded.shape[1]:
        return tfidf
    return sparse.hstack([tfidf, sparse.csr_array(_EMBEDDING_NORM * embedded)], format="csr")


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
