"""scikit-learn's KernelRidge, with K computed a tile at a time."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.utils import check_X_y
from sklearn.utils.validation import check_is_fitted, validate_data

from ridgeless.errors import InputError, checking_input
from ridgeless.estimators.arrays import feature_names
from ridgeless.estimators.views import View, Views
from ridgeless.fitting.pairwise import solve_pairwise
from ridgeless.fitting.rows import Array, check_weights, plain_array, plain_rows, refuse_times
from ridgeless.model.inputs import Inputs
from ridgeless.model.model import Model
from ridgeless.model.pairwise import Pairwise, PairwiseKernel
from ridgeless.model.target import Numbers


def _dual_coef(model: Model) -> Array:
    assert isinstance(model.function, Pairwise)
    return model.target.shaped(model.function.coef)


class KernelRidge(kernel_ridge.KernelRidge):
    """`sklearn.kernel_ridge.KernelRidge`, with its parameters, attributes and answers, in less memory.

    It factors K in the space of one triangle, and iterates where even that does not fit.
    """

    model_: Model
    n_features_in_ = Views.n_features_in_
    feature_names_in_ = Views.feature_names_in_
    X_fit_ = Views.X_fit_
    dual_coef_ = View(_dual_coef)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of shape (n_rows, n_features) to y of shape (n_rows,) or (n_rows, n_targets)."""
        self._validate_params()
        X = plain_rows(X)
        refuse_times(y, "y")
        with checking_input():
            formats = ("csr", "csc")
            x, y = check_X_y(X, plain_array(y), formats, multi_output=True, y_numeric=True, estimator=self)
            inputs = Inputs(x.shape[1], feature_names(X))
        y = y.toarray() if sparse.issparse(y) else y
        if self.kernel == "precomputed" and x.shape[0] != x.shape[1]:
            raise InputError(f"A precomputed kernel matrix must be square; got shape {x.shape}.")
        weights = check_weights(sample_weight, len(y))
        targets = y.reshape(len(y), -1).astype(np.float64)
        alphas = np.atleast_1d(np.asarray(self.alpha, dtype=np.float64))
        if alphas.shape not in ((1,), targets.shape[1:]) or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise InputError(f"alpha must be one number from 0 up, or one for each target; got {self.alpha!r}.")

        kernel = PairwiseKernel(self.kernel, self.gamma, self.degree, self.coef0, self.kernel_params)
        ridges = np.broadcast_to(alphas, targets.shape[1]).copy()
        coef = solve_pairwise(kernel, x, targets, weights, ridges)
        # As in scikit-learn, y and the weights widen the type only where the targets share an alpha.
        dtype = kernel.precision(x, x)
        if len(set(alphas)) == 1:
            has_narrow_weights = sample_weight is None or np.asarray(sample_weight).dtype == np.float32
            dtype = np.result_type(dtype, y.dtype, np.float32 if has_narrow_weights else np.float64)
        function = Pairwise(kernel, x, coef.astype(dtype, copy=False), ridges)
        return self.wrap(Model(inputs, function, Numbers.of(y), report=None))

    def predict(self, X: Any) -> Array:
        """Predict X of shape (n_rows, n_features). The result has shape (n_rows,) or (n_rows, n_targets)."""
        check_is_fitted(self)
        with checking_input():
            x = validate_data(self, plain_rows(X), accept_sparse=("csr", "csc"), reset=False)
        return self.model_.predict(x)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the coefficient of determination, for arguments as `fit` takes them."""
        return super().score(X, plain_array(y), plain_array(sample_weight))

    def wrap(self, model: Model) -> Self:
        """Take a fitted model as this estimator's own."""
        self.model_ = model
        return self
