"""What the regressor and the classifier share: all but the meaning of y."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from ridgeless.engine import mapped
from ridgeless.engine.context import Context, Seed
from ridgeless.engine.hardware import resolve_device
from ridgeless.engine.report import FitReport, Plan
from ridgeless.engine.solvers.base import Solver
from ridgeless.errors import InputError, checking_input
from ridgeless.estimators.inspection import Inspection, record_of, recovered_record
from ridgeless.estimators.nested import nested_parameters, with_parameters
from ridgeless.fitting.batches import Batches, fit_batch
from ridgeless.fitting.progress import FitState
from ridgeless.fitting.rows import Array, Examples, check_weights, plain_array, plain_targets
from ridgeless.fitting.settings import Settings, is_precomputed, resolve_budget
from ridgeless.fitting.training import Training
from ridgeless.inspection.geometry import Geometry
from ridgeless.inspection.machine import Machine
from ridgeless.inspection.methods import Inspectable
from ridgeless.inspection.novelty import SAMPLE
from ridgeless.inspection.record import at_most
from ridgeless.inspection.subject import Subject
from ridgeless.kernels import Kernel
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.model.expansion import Expansion
from ridgeless.model.posterior import Posterior

SHARED_DOCS = """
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
        None is the exact fit, in which every row is a centre. Otherwise f is made of so many centres, placed by
        k-means, or of these, and is fitted to all the rows in time linear in their number. "auto" is exact if that
        takes a few minutes at most, and otherwise has as many centres as do.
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


with_centres_only: Callable[[Callable[..., Any]], Any] = available_if(lambda self: self._takes_batches())


class KernelMachine(Inspectable, BaseEstimator, ABC):
    """A fitted machine is three values: `expansion_`, `report_` and `posterior_`.

    The first two are kept as the plain attributes that scikit-learn's users read and set, and are made from those.
    """

    posterior_: Posterior
    trend: str | None = None  # Only the regressors take it as a parameter.
    _batches: Batches | None = None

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

    @abstractmethod
    def _encode(self, y: Array, classes: Array | None) -> Array:
        """Turn y into float64 targets, of shape (n,) or (n, n_columns). The `classes` may be known already."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the rows. If the fit fails or is interrupted, the last one stays whole.

        Parameters
        ----------
        X : array, sparse matrix, data frame or tensor of shape (n_rows, n_features)
        y : array of shape (n_rows,) or (n_rows, n_columns)
        sample_weight : float or array of shape (n_rows,), optional
        """
        with self._all_or_nothing():
            training = self._training(X, y, sample_weight).determined().affordable(Training.plan).joined()
            training.warn_if_long(Training.plan)
            given = self.bandwidth != "auto" or training.settings.kernel.has_own_scale()
            training.warn_of_doubts(interpolates=self.ridge == 0, bandwidth_given=given)
            self._solve(training)
        return self

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` with which `fit` would begin on these arguments, without fitting."""
        unfitted: Self = clone(self)
        return unfitted._training(X, y, sample_weight).determined().affordable(Training.plan).plan()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, and if `deep` the kernel's too, under names such as `kernel__scale`."""
        parameters = super().get_params(deep)
        return parameters | nested_parameters(parameters.get("kernel")) if deep else parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters. Those of the kernel give the estimator a new one, and leave the old one as it was."""
        nested = [name for name in parameters if name.startswith("kernel__")]
        if inner := {name.removeprefix("kernel__"): parameters.pop(name) for name in nested}:
            parameters["kernel"] = with_parameters(parameters.get("kernel", self.kernel), inner)
        return super().set_params(**parameters)

    def to_module(self) -> torch.nn.Sequential:
        """Return the fitted scores as a two-layer float64 network, differentiable in its input.

        It maps (..., n_features) to (..., n_columns). The first layer has one kernel unit for each row of `X_fit_`,
        and with a linear trend the inputs too.
        """
        check_is_fitted(self)
        return self.expansion_.to_module()

    @property
    def expansion_(self) -> Expansion:
        kernel = self._kernel
        if kernel.bandwidth != self.bandwidth_:
            kernel = replace(kernel, bandwidth=self.bandwidth_)
        slopes = self.coef_.T if hasattr(self, "coef_") else None
        return Expansion(kernel, self.X_fit_, self.dual_coef_, self.intercept_, self._precision, slopes)

    @expansion_.setter
    def expansion_(self, function: Expansion) -> None:
        for stale in ("_batches", "compression_", "coef_", "record_", "error_scale_", "centre_distances_"):
            self.__dict__.pop(stale, None)  # These belonged to the last function.
        self.X_fit_ = function.centres
        self.dual_coef_ = function.coef
        self.intercept_ = function.intercept
        self._kernel = function.kernel
        self.bandwidth_ = function.kernel.bandwidth
        self._precision = function.dtype
        if function.slopes is not None:
            self.coef_: Array = function.slopes.T

    @property
    def n_centers_(self) -> int:
        return self.X_fit_.shape[0]

    @property
    def report_(self) -> FitReport:
        return FitReport(
            self._status,
            self.residual_,
            self.n_iter_,
            self.jitter_,
            self.rkhs_norm_,
            self.plan_,
            self.n_merged_,
            self.exact_,
        )

    @report_.setter
    def report_(self, report: FitReport) -> None:
        self._status = report.status
        self.converged_ = report.converged
        self.residual_ = report.residual
        self.plan_ = report.plan
        self.solver_ = report.plan.solver
        self.n_iter_ = report.passes
        self.jitter_ = report.jitter
        self.rkhs_norm_ = report.rkhs_norm
        self.n_merged_ = report.merged_rows
        self.exact_ = report.exact

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.pairwise = True, is_precomputed(self)
        return tags

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _training(self, X: Any, y: Any, sample_weight: Any, classes: Any = None, reset: bool = True) -> Training:
        if self.__sklearn_is_fitted__():  # A factor that `return_std` kept must make room for the next fit.
            self.posterior_ = replace(self.posterior_)
        settings = Settings.of(self)
        with settings.context.group.together():
            examples = self._examples(X, y, sample_weight, classes, reset)
            names = getattr(self, "feature_names_in_", None)
            given = getattr(self.centers, "columns", None)
            if not (names is None or given is None or list(names) == list(given)):
                raise InputError("centers must have the columns of X, with the same names in the same order.")
            return Training.of(examples, replace(settings, kernel=self._placed(settings.kernel)))

    def _placed(self, kernel: Kernel) -> Kernel:
        names = getattr(self, "feature_names_in_", None)
        return kernel.with_names(None if names is None else list(names))

    def _solve(self, training: Training) -> None:
        last = getattr(self, "expansion_", None) if self.warm_start else None
        self.expansion_, self.report_, self.posterior_ = training.solve(last, self._queries)
        self._remember(training)
        self.report_.warn_of_shortfalls(self.tol)

    def _remember(self, training: Training) -> None:
        """Keep what `novelty`, `explain` and `suspects` need of the training rows."""
        if training.count:
            geometry = self._geometry()
            sample = at_most(np.arange(len(training.rows.weights)), SAMPLE)
            self.centre_distances_ = np.sort(geometry.distances_to_others(training.rows.x[sample], geometry.places()))
        else:
            self.record_ = record_of(self, training.rows)

    def _geometry(self) -> Geometry:
        function = self.expansion_
        weights = 1 / self.posterior_.inverse_weights
        context = self.posterior_.remaining(function, self._context())
        return Geometry(function.kernel, function.centres, weights, context, getattr(self, "centre_distances_", None))

    def _inspection(self) -> Inspection:
        geometry = self._geometry()
        process = self.posterior_
        record = getattr(self, "record_", None)
        machine = Machine(geometry.kernel, process.ridges, process.fit_intercept, process.linear, geometry.context)
        if record is None or record.rows.max() + 1 != self.n_centers_:
            record = recovered_record(self, geometry.context)
        return Inspection(self, geometry, machine, record)

    def _subject(self) -> Subject:
        check_is_fitted(self)
        if is_precomputed(self):
            Precomputed().refuse("give novelty, explanations or suspects")
        return self._inspection().subject(self._queries, self._scores_of_features, self._outputs)

    def _outputs(self, scores: Array) -> Array:
        """Turn scores of shape (n_rows, n_columns) into values, or into each class's share."""
        return scores

    def _takes_batches(self) -> bool:
        return not (self.centers is None or isinstance(self.centers, str))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        fitted = self.__sklearn_is_fitted__()
        if fitted and sample_weight is not None and not np.any(plain_array(sample_weight)):
            return self  # A batch of no weight adds nothing.
        with self._all_or_nothing():
            training = self._training(X, y, sample_weight, classes, reset=not fitted)
            if fitted and self._batches is None:
                warnings.warn(
                    "This model's rows did not come through partial_fit, so its sums over them were not kept. It keeps "
                    "its centres, and begins again from this batch.",
                    stacklevel=3,
                )
            batches, values = fit_batch(training, self.expansion_ if fitted else None, self._batches)
            self.expansion_, self.report_, self.posterior_ = values
            self._batches = batches
            self.report_.warn_of_shortfalls(self.tol)
        return self

    @checking_input()
    def _examples(self, X: Any, y: Any, sample_weight: Any, classes: Any, reset: bool) -> Examples:
        dtypes = mapped.DTYPES if mapped.is_mapped(X) else [np.float64, np.float32]
        X, y = validate_data(
            self, plain_array(X), plain_targets(y), accept_sparse="csr", dtype=dtypes, multi_output=True, reset=reset
        )
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        weights = check_weights(sample_weight, len(y))
        if not (kept := weights > 0).all():
            X = mapped.take(X, np.flatnonzero(kept))
            y = y[kept]
            weights = weights[kept]
        targets = self._encode(y, classes)
        return Examples(X, targets.reshape(len(y), -1), weights, kept, targets.shape[1:])

    @checking_input()
    def _queries(self, X: Any) -> Array:
        return validate_data(self, plain_array(X), accept_sparse="csr", dtype="numeric", reset=False)

    def _context(self) -> Context:
        """A model that was fitted on a GPU still predicts on a computer without that GPU."""
        return Context.detect(resolve_device(self.device, fall_back=True), resolve_budget(self.memory))

    def _scores(self, X: Any, then: Callable[[Array], Array] = np.asarray) -> Array:
        check_is_fitted(self)
        return self._scores_of_features(self._queries(X), then)

    def _scores_of_features(self, x: Array, then: Callable[[Array], Array] = np.asarray) -> Array:
        function = self.expansion_
        if function.is_quick_for(x):
            return then(function.predict_few(x))
        return function.predict(x, self.posterior_.remaining(function, self._context()), then)

    def _score(self, metric: Callable[..., Any], predicted: Array, y: Any, sample_weight: Any) -> float:
        with checking_input():
            return float(
                metric(plain_targets(y), predicted, sample_weight=check_weights(sample_weight, len(predicted)))
            )
