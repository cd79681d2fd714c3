"""What `ridgeless fit` makes of a table."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from ridgeless.io.labels import label_keys
from ridgeless.io.models.origin import Origin
from ridgeless.tables.cell_conventions import Conventions
from ridgeless.tables.cells import Style
from ridgeless.tables.encoders import Array
from ridgeless.tables.features import TableFeatures
from ridgeless.tables.names import find_name, name_key


def _offers(method: str) -> Callable[[Any], Any]:
    return available_if(lambda self: hasattr(self.estimator, method))


class TableModel(BaseEstimator):
    """An estimator that takes data frames as `pandas.read_csv` gives them, and finds its columns by name.

    It has the methods and the fitted attributes of `estimator`. Those that are about features, such as `X_fit_`,
    refer to the output of `features`.
    """

    def __init__(self, features: TableFeatures, estimator: Any, origin: Origin) -> None:
        self.features = features
        self.estimator = estimator
        self.origin = origin

    @property
    def target_(self) -> str | None:
        return self.origin.target

    @property
    def column_importances_(self) -> dict[str, float]:
        """Each column's share, largest first."""
        return self.features.by_column(self.estimator.feature_importances_)

    def fit(self, X: Any, y: Any, **parameters: Any) -> Self:
        """Fit again. The target's column, if X still has it, is left out."""
        frame = pd.DataFrame(X).rename(columns=str)
        with suppress(ValueError):
            frame = frame.drop(columns=find_name(self.target_ or "", frame.columns, "X"))
        self.estimator.fit(self.features.fit_transform(self._interpret(frame), y), y, **parameters)
        return self

    def predict(self, X: Any, **options: Any) -> Any:
        return self.estimator.predict(self._encode(X), **options)

    @_offers("decision_function")
    def decision_function(self, X: Any) -> Array:
        return self.estimator.decision_function(self._encode(X))

    @_offers("predict_proba")
    def predict_proba(self, X: Any) -> Array:
        return self.estimator.predict_proba(self._encode(X))

    @_offers("predict_interval")
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        return self.estimator.predict_interval(self._encode(X), coverage)

    @_offers("to_module")
    def to_module(self) -> Any:
        """The network takes the output of `features.transform`."""
        return self.estimator.to_module()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy or R², on the rows that have a target. Labels match whatever their spaces or letter case."""
        classes, column = is_classifier(self), pd.Series(y if np.ndim(y) == 1 else np.ravel(y), name=self.target_)
        truth = self._conventions(column.to_frame()).interpret(column, "category" if classes else "number")
        known = truth.notna().to_numpy()
        weights = np.asarray(sample_weight)[known] if np.ndim(sample_weight) else None
        x = self._encode(X)[known]
        if classes:
            guesses = label_keys(self.estimator.predict(x))
            return float(accuracy_score(label_keys(truth[known]), guesses, sample_weight=weights))
        return self.estimator.score(x, truth[known], weights)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and name != "n_features_in_":
            return getattr(self.estimator, name)
        raise AttributeError(f"This model of a {type(vars(self).get('estimator')).__name__} has no {name!r}.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self.estimator, "dual_coef_")

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def _encode(self, X: Any) -> Array:
        frame = pd.DataFrame(X)
        if isinstance(X, np.ndarray) and frame.shape[1] == len(self.features.columns_):
            frame.columns = [column.name for column in self.features.columns_]
        return self.features.transform(self._interpret(frame))

    def _interpret(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Text that pandas left alone, such as 03/04/2025, means what it meant in the training file."""
        kinds = {column.name: column.kind for column in getattr(self.features, "columns_", [])}
        alike = {name_key(name): kind for name, kind in kinds.items() if name not in frame.columns}
        conventions, frame = self._conventions(frame), frame.copy(deep=False)
        for place, (name, column) in enumerate(list(frame.items())):
            if kind := kinds.get(name) or alike.get(name_key(name)):
                values = conventions.interpret(column, kind)
                frame.isetitem(place, values.astype("category") if kind == "category" else values)
        return frame

    def _conventions(self, frame: pd.DataFrame) -> Conventions:
        return Conventions(lambda: [frame], Style(), self.origin.reading.style)
