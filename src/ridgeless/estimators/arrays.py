"""What the estimators of arrays share: how they read X and y."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import Tags, check_X_y
from sklearn.utils.validation import validate_data

from ridgeless.engine import mapped
from ridgeless.errors import InputError, checking_input
from ridgeless.estimators.base import Estimator
from ridgeless.estimators.nested import nested_parameters, with_parameters
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.rows import Array, Examples, check_weights, plain_rows, plain_targets, refuse_times
from ridgeless.fitting.settings import Parameters, Settings, is_precomputed
from ridgeless.fitting.slips import without_slips
from ridgeless.fitting.training import Training
from ridgeless.model.inputs import Inputs
from ridgeless.model.target import Target

_FEW_CELLS = 10_000


class OnArrays(Estimator):
    _target_of: Callable[[Array], Target]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, and if `deep` the kernel's too, under names such as `kernel__scale`."""
        parameters = super().get_params(deep)
        return parameters | nested_parameters(parameters.get("kernel")) if deep else parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters. Those of the kernel give the estimator a new one, and leave the old one as it was."""
        nested = [name for name in parameters if name.startswith("kernel__")]
        if nested:
            inner = {name.removeprefix("kernel__"): parameters.pop(name) for name in nested}
            kernel = parameters.get("kernel", self._parameters().get("kernel"))
            parameters["kernel"] = with_parameters(kernel, inner)
        return super().set_params(**parameters)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = is_precomputed(vars(self).get("kernel"))
        return tags

    def _parameters(self) -> Parameters:
        """Return the parameters of the fit. A subclass may have fixed some that `get_params` no longer lists."""
        return dict(vars(self))

    def _tunes_itself(self) -> bool:
        return "cv" in vars(self)

    def _training(
        self, X: Any, y: Any, sample_weight: Any, target_of: Callable[[Array], Target] | None = None
    ) -> Training:
        self._make_room()
        parameters = self._parameters()
        settings = Settings.of(parameters)
        with settings.context.group.together():
            examples = self._examples(X, y, sample_weight, target_of or self._target_of)
            examples = examples.weighted_by_class(parameters.get("class_weight"))
            if self._tunes_itself() and not is_precomputed(parameters.get("kernel")):
                examples = without_slips(examples, sample_weight)
            names = None if examples.inputs.names is None else list(examples.inputs.names)
            if names is not None and list(getattr(parameters.get("centers"), "columns", names)) != names:
                raise InputError("centers must have the columns of X, with the same names in the same order.")
            kernel = settings.kernel.with_names(names)
            kernel.check_rows(examples.x)
            return Training.of(examples, replace(settings, kernel=kernel))

    def _holdout(self, training: Training, X: Any, y: Any, groups: Any) -> Holdout:
        examples = training.rows.examples
        with training.settings.context.group.together():
            given = Holdout.given(self._parameters().get("cv"), X, y, groups, examples.kept, examples.target.classifies)
            holdout = given or Holdout.found(training)
        holdout.warn_of_relatives()
        return holdout

    @checking_input()
    def _examples(self, X: Any, y: Any, sample_weight: Any, target_of: Callable[[Array], Target]) -> Examples:
        X = plain_rows(X)
        if is_regressor(self):
            refuse_times(y, "y")
        dtypes = mapped.DTYPES if mapped.is_mapped(X) else [np.float64, np.float32]
        x, y = check_X_y(X, plain_targets(y), accept_sparse="csr", dtype=dtypes, multi_output=True, estimator=self)
        x = sparse.csr_array(x) if sparse.issparse(x) else x
        inputs = Inputs(x.shape[1], feature_names(X))
        return Examples.of(x, y, check_weights(sample_weight, len(y)), inputs, target_of)

    def _features(self, X: Any) -> Array:
        """For a few rows, scikit-learn's checks take longer than the prediction. A plain array needs few of them."""
        inputs = self.model_.inputs
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.shape[1:] == (inputs.width,)
        if is_plain and inputs.names is None and 0 < X.size <= _FEW_CELLS and np.isfinite(X).all():
            return X
        return self._checked_features(X)

    @checking_input()
    def _checked_features(self, X: Any) -> Array:
        return validate_data(self, plain_rows(X), accept_sparse="csr", dtype="numeric", reset=False)


def feature_names(X: Any) -> Array | None:
    """Return a data frame's names as scikit-learn would note them."""
    notes = BaseEstimator()
    validate_data(notes, X, skip_check_array=True)
    return getattr(notes, "feature_names_in_", None)
