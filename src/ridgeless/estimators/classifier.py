from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from ridgeless.errors import InputError
from ridgeless.estimators.base import SHARED_DOCS, KernelMachine, with_centres_only
from ridgeless.fitting.rows import Array


class KernelClassifier(ClassifierMixin, KernelMachine):
    __doc__ = f"""Kernel interpolation or kernel ridge on class labels: binary, multiclass or multilabel.

    Two classes are one ±1 column, more are one 0/1 column each, and a multilabel y is one ±1
    column for each label. `classes_` holds the labels.
    {SHARED_DOCS}"""

    @with_centres_only
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows, as `KernelRegressor.partial_fit` does. Give all `classes` if the first lacks some."""
        known = getattr(self, "classes_", None)
        if not (known is None or classes is None or np.array_equal(known, np.unique(classes))):
            raise InputError(f"classes must stay as they were in the first batch: {known.tolist()}.")
        return self._partial_fit(X, y, sample_weight, known if classes is None else np.unique(classes))

    def decision_function(self, X: Any) -> Array:
        """Return K(X, X_fit_) @ dual_coef_ + intercept_, of shape (n_rows, n_classes), or (n_rows,) for two classes."""
        return self._scores(X)

    def predict(self, X: Any) -> Array:
        """Return each row's class of the highest score, or for a multilabel y each label whose score is above 0.

        X has shape (n_rows, n_features), and the result (n_rows,) or (n_rows, n_labels).
        """
        return self._scores(X, self._labels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, for arguments as `fit` takes them."""
        return self._score(accuracy_score, self.predict(X), y, sample_weight)

    def _outputs(self, scores: Array) -> Array:
        by_class = self._by_class(scores)
        return by_class if self.multilabel_values_ is None else by_class[:, 1].reshape(scores.shape)

    def _by_class(self, scores: Array) -> Array:
        """Put scores on the scale of 0/1 columns: a ±1 column becomes two, and each label a row of its own."""
        if self.multilabel_values_ is None and scores.shape[1] > 1:
            return scores
        return (1 + scores.reshape(-1, 1) * [-1, 1]) / 2

    def _labels(self, scores: Array) -> Array:
        if self.multilabel_values_ is not None:
            return self.multilabel_values_[(scores > 0).astype(int)]
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _encode(self, y: Array, classes: Array | None) -> Array:
        if y.dtype == object and len({isinstance(label, str) for label in y.flat}) > 1:
            raise InputError("y mixes text with numbers or missing labels. Drop those rows, or make all text.")
        check_classification_targets(y)
        self.multilabel_values_ = None  # A multilabel y has two: for "absent" and for "present".
        if y.ndim == 2 and y.shape[1] > 1:
            values = set(np.unique(y).tolist())
            if type_of_target(y) != "multilabel-indicator" or not (values <= {0, 1} or values <= {-1, 1}):
                raise InputError(
                    "A y of several columns must hold only 0 and 1, one column for each label. For "
                    "several multiclass outputs, use scikit-learn's MultiOutputClassifier."
                )
            self.multilabel_values_ = np.array([min(*values, 0), 1], dtype=y.dtype)
            self.classes_ = np.arange(y.shape[1])
            return np.where(y == 1, 1.0, -1.0)

        y = column_or_1d(y, warn=True)
        self.classes_ = np.unique(y) if classes is None else classes
        if classes is not None and len(unknown := y[~np.isin(y, classes)]):
            raise InputError(f"y has the new class {unknown.tolist()[0]!r}. Name all classes in the first partial_fit.")
        index = np.searchsorted(self.classes_, y)
        if len(self.classes_) == 1:
            raise InputError(f"y holds only one class, {self.classes_.tolist()[0]!r}. Give rows of at least two.")
        if len(self.classes_) == 2:
            return 2.0 * index - 1
        return (index[:, None] == np.arange(len(self.classes_))).astype(np.float64)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
