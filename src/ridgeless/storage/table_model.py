"""What `ridgeless fit` makes of a table."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from ridgeless.errors import InputError
from ridgeless.storage.origin import Origin
from ridgeless.tables.cells import Array, as_cells, as_label
from ridgeless.tables.features import TableFeatures, blocks_of, schema_of
from ridgeless.tables.labels import spell
from ridgeless.tables.model import OnTable
from ridgeless.tables.names import find_name, name_key
from ridgeless.tables.schema import Table, agreed_style, observe, settle


def _offers(method: str) -> Callable[[Any], Any]:
    return available_if(lambda self: hasattr(self.estimator, method))


class TableModel(OnTable):
    """An estimator that takes any data frame of shape (n_rows, n_columns), and finds its columns by name."""

    def __init__(self, features: TableFeatures, estimator: Any, origin: Origin) -> None:
        self.features = features
        self.estimator = estimator
        self.origin = origin

    @property
    def target_(self) -> str | None:
        return self.origin.target

    def fit(self, X: Any, y: Any, **parameters: Any) -> Self:
        """Fit again. The target's column, if X still has it, is left out."""
        cells = as_cells(X)
        style = self.origin.reading.style
        with suppress(InputError):
            cells = cells.drop(columns=find_name(self.target_ or "", cells.columns, "X"))
        trained = schema_of(self.features)
        alike = {name_key(name): own for name, own in trained.items()}
        known = {name: own for name in cells if (own := trained.get(name) or alike.get(name_key(name)))}
        schema = observe(cells, {name: replace(own, convention=own.unprovable) for name, own in known.items()})
        table = Table.read(cells, settle(schema, {**style, **agreed_style(schema)}), binding=True)
        cv = None if (groups := parameters.get("groups")) is None else getattr(self.estimator, "cv", None)
        x = np.asarray(self.features.fit_transform(table, y, groups, cv))
        if hasattr(self.estimator, "blocks"):
            self.estimator.set_params(blocks=blocks_of(self.features))
        self.estimator.fit(x, y, **parameters)
        return self

    @_offers("decision_function")
    def decision_function(self, X: Any) -> Array:
        """Return scores of shape (n_rows,) or (n_rows, n_classes)."""
        return self.estimator.decision_function(self._encode(X))

    @_offers("predict_proba")
    def predict_proba(self, X: Any) -> Array:
        """Return probabilities of shape (n_rows, n_classes)."""
        return self.estimator.predict_proba(self._encode(X))

    @_offers("predict_interval")
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return lower and upper bounds, of shape (n_rows, 2)."""
        return self.estimator.predict_interval(self._encode(X), coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy or R², on the rows that have a target. Labels match however they are spelled."""
        cells = as_cells(y).iloc[:, 0].rename(self.target_)
        truth = self.origin.target_type(is_classifier(self)).read(cells)
        known = ~truth.missing
        x = self._encode(X)[known]
        weights = np.asarray(sample_weight)[known] if np.ndim(sample_weight) else None
        if not is_classifier(self):
            return self.estimator.score(x, truth.values[known], weights)
        names = [as_label(label) for label in self.estimator.classes_]
        guesses = spell(self.estimator.predict(x), names)
        return float(accuracy_score(spell(truth.values[known], names), guesses, sample_weight=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self.estimator, "X_fit_")

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def _parts(self) -> tuple[TableFeatures, Any]:
        return self.features, self.estimator
