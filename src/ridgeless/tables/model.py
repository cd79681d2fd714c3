"""What every model of a table does: it makes features, and hands them to an estimator."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ridgeless.inspection.methods import Inspectable, subject_of
from ridgeless.inspection.subject import Subject
from ridgeless.tables.cells import Array
from ridgeless.tables.features import TableFeatures, places_of, schema_of


class OnTable(Inspectable, BaseEstimator):
    """It has its estimator's fitted attributes. Those about features, such as `X_fit_`, are of the features' output."""

    @property
    def column_importances_(self) -> dict[str, float]:
        """Each column's share of the importance, largest first."""
        features, estimator = self._parts()
        return features.by_column(estimator.feature_importances_)

    def predict(self, X: Any, **options: Any) -> Any:
        """Return predictions of shape (n_rows,). `options`, such as `return_std`, go to the estimator."""
        return self._parts()[1].predict(self._encode(X), **options)

    def to_module(self) -> Any:
        """Return a network that takes the features of the rows."""
        return self._parts()[1].to_module()

    def __getattr__(self, name: str) -> Any:
        own = ("n_features_in_", "feature_names_in_", "features_", "estimator_")
        if name.endswith("_") and not name.startswith("_") and name not in own:
            return getattr(self._parts()[1], name)
        raise AttributeError(f"This {type(self).__name__} has no {name!r}.")

    def _parts(self) -> tuple[TableFeatures, Any]:
        raise NotImplementedError

    def _subject(self) -> Subject:
        features, estimator = self._parts()
        return subject_of(estimator).behind(self._encode, places_of(features))

    def _encode(self, X: Any) -> Array:
        features, _ = self._parts()
        if isinstance(X, np.ndarray) and X.shape[1:] == (len(features.columns_),):
            X = pd.DataFrame(X, columns=list(schema_of(features)))
        return np.asarray(features.transform(X))  # scikit-learn's global settings may ask for a frame.
