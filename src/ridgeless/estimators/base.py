"""What every estimator does with its `model_`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted

from ridgeless.errors import InputError, checking_input
from ridgeless.estimators.views import Views
from ridgeless.fitting.rows import Array, check_weights, plain_targets
from ridgeless.inspection.explanation import Explanation, explain_rows
from ridgeless.inspection.importances import Importances, known_truth, on_given_rows, on_left_out_rows
from ridgeless.inspection.novelty import Territory
from ridgeless.inspection.suspects import find_suspects
from ridgeless.model.model import Model
from ridgeless.model.resources import Resources
from ridgeless.model.target import Numbers, Target, classes_or_labels


class Estimator(Views, BaseEstimator):
    """A fit sets `model_` once, at its end, so one that fails or is interrupted leaves the last one whole."""

    model_: Model
    device: str
    memory: int | str

    def novelty(self, X: Any) -> Array:
        """Return for each row, from 0 to 1, the share of training rows that lie nearer to the rest than it does."""
        return Territory(self._model()).novelty(self._features(X))

    def explain(self, X: Any = None, y: Any = None, *, target: int = 0, top: int = 5) -> Explanation | Importances:
        """Explain the predictions for X, or without X the whole model.

        Parameters
        ----------
        X : rows as `predict` takes them, optional
        y : array of shape (n_rows,) or (n_rows, n_targets), optional
            With it, the importances are measured on X, which the model should not have seen.
        target : int
            Which of several targets or labels to explain.
        top : int
            The number of training rows to name for each row.

        Returns
        -------
        Explanation or Importances
            The first is for X alone.
        """
        model = self._model()
        if X is None:
            if y is not None:
                raise InputError("y needs its rows, X. Give both, or neither.")
            return on_left_out_rows(model)
        x = self._features(X)
        if y is None:
            return explain_rows(model, x, target, top)
        return on_given_rows(model, x, known_truth(model, np.asarray(plain_targets(y)), x.shape[0]))

    def suspects(self) -> pd.DataFrame:
        """Return every training row, the most doubtful label first.

        Returns
        -------
        DataFrame
            `row` is the place in X, from 0. `label` is its target, and `suggested` what the other rows predict. For
            classes, `score` is from 0 to 1, and above ½ if the label has under half the probability that is usual for
            its class. For numbers, it is the error as a multiple of the usual one. With several targets, `target`
            says which is meant.
        """
        return find_suspects(self._model())

    def to_module(self) -> torch.nn.Sequential:
        """Return the fitted scores as a float64 network of the features, differentiable in its input.

        It maps (..., n_features) to (..., n_columns). One machine is two layers, of which the first has a kernel unit
        for each row of `X_fit_`, and with a linear trend the inputs too. A local fit has no network.
        """
        return self._model().to_module()

    def wrap(self, model: Model) -> Self:
        """Take a fitted model as this estimator's own."""
        self.model_ = model
        return self

    def get_metadata_routing(self) -> Any:
        """Ask for `groups` as the splitter does, unless the user has said otherwise."""
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups", False) is None:
            splitter = get_routing_for_object(getattr(self, "cv", None))
            request.fit.add_request(param="groups", alias=splitter.split.requests.get("groups", False))
        return request

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def _model(self) -> Model:
        """Return the model with the device and the memory that the estimator has now."""
        check_is_fitted(self)
        resources = Resources(self.device, self.memory)
        return self.model_ if self.model_.resources == resources else replace(self.model_, resources=resources)

    def _features(self, X: Any) -> Array:
        raise NotImplementedError

    def _make_room(self) -> None:
        """A factor that `return_std` has kept must give way to the next fit."""
        if self.__sklearn_is_fitted__():
            self.model_.function.free_memory()


class Regressor(RegressorMixin):
    """The methods of an `Estimator` of numbers."""

    def predict(self: Any, X: Any, return_std: bool = False) -> Any:
        """Predict the rows of X.

        Parameters
        ----------
        X : rows as `fit` takes them
        return_std : bool
            Also return the standard deviation of the Gaussian process whose mean this is, without the noise and
            in y's units. The first call factors K, and later calls use that factor again.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets), or with `return_std` two of them
        """
        model = self._model()
        x = self._features(X)
        if return_std:
            return model.predict(x), model.target.shaped(model.std(x))
        return model.predict(x)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the coefficient of determination, for arguments as `fit` takes them."""
        predicted = self.predict(X)
        with checking_input():
            weights = check_weights(sample_weight, len(predicted))
            return float(r2_score(plain_targets(y), predicted, sample_weight=weights))

    def _target_of(self, y: Array) -> Target:
        return Numbers.of(y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin):
    """The methods of an `Estimator` of classes or labels."""

    def predict(self: Any, X: Any) -> Array:
        """Return each row's class of the highest score, or for a multilabel y each label whose score is above 0."""
        return self._model().predict(self._features(X))

    def decision_function(self: Any, X: Any) -> Array:
        """Return the scores, of shape (n_rows, n_classes), or (n_rows,) for two classes."""
        model = self._model()
        return model.target.shaped(model.decision_scores(self._features(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, for arguments as `fit` takes them."""
        predicted = self.predict(X)
        with checking_input():
            weights = check_weights(sample_weight, len(predicted))
            return float(accuracy_score(plain_targets(y), predicted, sample_weight=weights))

    def _target_of(self, y: Array) -> Target:
        return classes_or_labels(y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def predict_interval(self: Any, X: Any, coverage: float = 0.9) -> Array:
    """Return bounds that hold about `coverage` of new targets. Their width comes from the left-out errors.

    Parameters
    ----------
    X : rows as `fit` takes them
    coverage : float between 0 and 1

    Returns
    -------
    ndarray of shape (n_rows, 2) or (n_rows, n_targets, 2)
        The lower and the upper bounds. They lie further apart where the noise is larger, and away from the data. They
        are lopsided if the errors are, and keep to the target's own bounds.
    """
    model = self._model()
    bounds = model.intervals(self._features(X), coverage)
    return bounds if model.target.score_shape else bounds[:, 0]


def predict_proba(self: Any, X: Any) -> Array:
    """Return each class's probability, or each label's, with shape (n_rows, n_classes). They rank as scores do."""
    return self._model().outputs(self._features(X))
