"""The estimators whose settings are given."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.engine.solvers.base import Solver
from ridgeless.errors import InputError, checking_input, warn
from ridgeless.estimators.arrays import OnArrays
from ridgeless.estimators.base import Classifier, Regressor
from ridgeless.fitting.batches import Batches, fit_batch
from ridgeless.fitting.machine import fit_machine, plan_machine
from ridgeless.fitting.progress import FitState
from ridgeless.fitting.rows import Array, plain_array
from ridgeless.kernels import Kernel
from ridgeless.model.expansion import Expansion
from ridgeless.model.target import Target, classes_or_labels

_SHARED_DOCS = """
    Parameters
    ----------
    kernel : str or Kernel
        "laplace", "gaussian", "matern32", "matern52", "cauchy", "ntk", "linear", "polynomial" or "tanimoto".
        With "precomputed", X holds each row's kernel values with all the training rows.
    bandwidth : float or "auto"
        The distance σ by which X is divided. "auto" is the median distance between rows, or half of it for the
        Gaussian kernel.
    ridge : float
        The fit minimises Σ wᵢ (f(xᵢ) + b − yᵢ)² + ridge·‖f‖². A ridge of 0 gives the interpolant of least norm.
    centers : None, int, "auto" or array of shape (n_centers, n_features)
        None is the exact fit, in which every row is a centre. Otherwise f is made of this number of centres,
        placed by k-means, or of these, and is fitted to all the rows in time linear in their number. "auto" is exact
        if that is planned to take ten minutes at most, and otherwise has as many centres as take five.
    fit_intercept : bool
        Whether to fit b, which is not penalised.
    solver : {"auto", "direct", "cg", "eigenpro"} or Solver
    tol : float
        The bound on `residual_`.
    max_iter, max_time : optional
        Stop after this many passes over K, or at the end of the first pass after this many seconds.
    callback : callable, optional
        It is called after each pass, with one argument that has `n_iter`, `residual`, `seconds`, `dual_coef`,
        `intercept`, `train_scores` and `scores(X)`. Return True to stop.
    warm_start : bool
        Start from the last fit's coefficients, on the rows that it shares with this one.
    dtype : {"auto", "float32", "float64"}
        The working precision. "auto" is the cheapest that delivers `tol`.
    device : str
        "auto" is the GPU if there is one. Others are "cpu", "cuda:1" and so on.
    memory : int, str or "auto"
        The working memory beyond the inputs and the model, in bytes or as "2GB".
    checkpoint : path, optional
        Save the coefficients here after each pass, and go on from them if the file exists.
    distributed : bool
        Share the fit among the processes of `torch.distributed`'s default group. All must give the same data.
    random_state : int, RandomState or None
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    X_fit_ : ndarray or CSR array of shape (n_rows, n_features)
        The centres. In an exact fit they are the distinct training rows of positive weight.
    n_centers_, exact_
        Their number, and whether the fit is exact.
    dual_coef_ : ndarray of shape (n_rows,) or (n_rows, n_columns)
    intercept_ : float or ndarray of shape (n_columns,)
    bandwidth_ : float
    rkhs_norm_ : float
        √(αᵀKα), summed over the columns under the root.
    residual_ : float
        The largest true relative residual over the columns. With centres it is that of the normal equations.
    solver_, n_iter_, converged_, jitter_
        What ran, its passes, whether it met `tol`, and any ridge that it had to add.
    n_merged_ : int
        The number of repeated rows that were folded into an earlier copy.
    plan_ : Plan
        The solver, storage and precision that ran, and why.
    report_ : FitReport
        All that is known of how the fit went, with its `status` and the status's `remedy`.
"""
TREND_DOCS = """trend : None or "linear"
        "linear" adds x·β, which is not penalised. Its slopes are `coef_`, of shape (n_features,) or
        (n_targets, n_features).
    """
_REGRESSOR_DOCS = _SHARED_DOCS.replace("solver : ", TREND_DOCS + "solver : ")

_with_centres_only: Callable[[Callable[..., Any]], Any] = available_if(
    lambda self: not (self.centers is None or isinstance(self.centers, str))
)


class _Plain(OnArrays):
    warm_start: bool
    _batches: Batches | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the rows. If the fit fails or is interrupted, the last one stays whole.

        Parameters
        ----------
        X : array, sparse matrix, data frame or tensor of shape (n_rows, n_features)
        y : array of shape (n_rows,) or (n_rows, n_columns)
        sample_weight : float or array of shape (n_rows,), optional
        """
        training = self._training(X, y, sample_weight)
        self.model_ = fit_machine(training, self._last_function() if self.warm_start else None)
        self.__dict__.pop("_batches", None)
        return self

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` with which `fit` would begin on these arguments, without fitting."""
        return plan_machine(self._training(X, y, sample_weight))

    def _last_function(self) -> Expansion | None:
        return self.model_.function.main_expansion if self.__sklearn_is_fitted__() else None

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, target_of: Callable[[Array], Target]) -> Self:
        last = self._last_function()
        if last is not None:
            if sample_weight is not None and not np.any(plain_array(sample_weight)):
                return self  # A batch of no weight adds nothing.
            with checking_input():
                validate_data(self, plain_array(X), reset=False, skip_check_array=True)
        training = self._training(X, y, sample_weight, target_of)
        if last is not None and self._batches is None:
            warn(
                "This model's rows did not come through partial_fit, so its sums over them were not kept. It keeps "
                "its centres, and begins again from this batch."
            )
        if last is not None and training.rows.examples.target.score_shape != self.model_.target.score_shape:
            raise InputError("y must have the same columns in every batch.")
        self.model_, self._batches = fit_batch(training, last, self._batches)
        return self


class KernelRegressor(Regressor, _Plain):
    __doc__ = f"""Kernel interpolation or kernel ridge regression, for one target or many.
    {_REGRESSOR_DOCS}"""

    def __init__(
        self,
        kernel: str | Kernel = "laplace",
        *,
        bandwidth: float | str = "auto",
        ridge: float = 0.0,
        centers: Any = None,
        fit_intercept: bool = True,
        trend: str | None = None,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        max_time: float | None = None,
        callback: Callable[[FitState], bool | None] | None = None,
        warm_start: bool = False,
        dtype: str = "auto",
        device: str = "auto",
        memory: int | str = "auto",
        checkpoint: str | Path | None = None,
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.ridge = ridge
        self.centers = centers
        self.fit_intercept = fit_intercept
        self.trend = trend
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.callback = callback
        self.warm_start = warm_start
        self.dtype = dtype
        self.device = device
        self.memory = memory
        self.checkpoint = checkpoint
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    @_with_centres_only
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of rows, given as to `fit`. The result is one fit of all the batches with the same centres.

        It needs `centers` to be a number or an array. The first batch places the centres and sets the bandwidth.
        """
        return self._partial_fit(X, y, sample_weight, self._target_of)


class KernelClassifier(Classifier, _Plain):
    __doc__ = f"""Kernel interpolation or kernel ridge on class labels: binary, multiclass or multilabel.

    Two classes are one ±1 column, more are one 0/1 column each, and a multilabel y is one ±1
    column for each label. `classes_` holds the labels.
    {_SHARED_DOCS}"""

    def __init__(
        self,
        kernel: str | Kernel = "laplace",
        *,
        bandwidth: float | str = "auto",
        ridge: float = 0.0,
        centers: Any = None,
        fit_intercept: bool = True,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        max_time: float | None = None,
        callback: Callable[[FitState], bool | None] | None = None,
        warm_start: bool = False,
        dtype: str = "auto",
        device: str = "auto",
        memory: int | str = "auto",
        checkpoint: str | Path | None = None,
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.ridge = ridge
        self.centers = centers
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.callback = callback
        self.warm_start = warm_start
        self.dtype = dtype
        self.device = device
        self.memory = memory
        self.checkpoint = checkpoint
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    @_with_centres_only
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows, as `KernelRegressor.partial_fit` does. Give all `classes` if the first lacks some."""
        if self.__sklearn_is_fitted__():
            if classes is not None and not np.array_equal(self.classes_, np.unique(classes)):
                raise InputError(f"classes must stay as they were in the first batch: {self.classes_.tolist()}.")
            classes = self.classes_
        return self._partial_fit(X, y, sample_weight, partial(classes_or_labels, classes=classes))
