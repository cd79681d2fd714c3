"""The estimators that tune themselves."""

from pathlib import Path
from typing import Any, Self

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.engine.solvers.base import Solver
from ridgeless.estimators import base
from ridgeless.estimators.arrays import OnArrays
from ridgeless.estimators.plain import TREND_DOCS
from ridgeless.estimators.views import View
from ridgeless.fitting.banded.procedure import fit_banded, plan_banded
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.settings import Search
from ridgeless.fitting.tuning import fit_tuned, plan_tuned
from ridgeless.kernels import Kernel
from ridgeless.model.banded import Banded

_SHARED_DOCS = """bandwidths, ridges : "auto", float or list of float
        The candidates. "auto" follows the data's scale, widens itself, and includes a ridge of 0.
    cv : int, splitter or iterable of (train, test) indices, optional
        It takes the place of leave-one-out, for grouped or time-ordered rows.
    learn_features : bool, "diagonal" or "full"
        Also learn a metric, and keep it if it clearly helps on rows that it has not seen. True tries both forms.
    search_rows : int
        The search runs on a sample of this many rows. Its time grows with the cube.
    centers : None, int, "auto" or array
        As in `KernelRegressor`. Trial fits of all rows with the centres then settle the choice.
    kernel, fit_intercept, solver, tol, max_iter, max_time, dtype, device, memory, random_state, verbose
        These are as in `KernelRegressor`. The limits bind the last fit alone.
    checkpoint, distributed
        These are as in `KernelRegressor`, for the last fit. Each run and each process repeats the search.

    Attributes
    ----------
    bandwidth_, ridge_
        The choice. The other attributes of `KernelRegressor` describe the fit of all rows.
    cv_results_ : dict of ndarray of shape (n_candidates,)
        It has `stage`, `metric`, `param_bandwidth`, `param_ridge`, `n_train`, and `mean_test_score`, which is
        the left-out R² of the scores.
    left_out_predictions_ : ndarray of shape (n_rows,) or (n_rows, n_columns)
        Each training row's scores from a fit without it or its copies, and NaN where there is no such fit.
    left_out_score_ : float
        What `score` gives on those.
    metric_ : ndarray of shape (n_features,) or (n_features, n_features)
        With `learn_features`, this is M, or its diagonal, in the squared distance (x − z)ᵀM(x − z).
    feature_importances_ : ndarray of shape (n_features,)
        With `learn_features`, a column's variance times the fit's mean squared slope along it. They sum to 1.
"""


class _Tuned(OnArrays):
    cv: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose, and then fit all rows as `KernelRegressor` does. `groups`, of shape (n_rows,), goes to `cv`."""
        training = self._training(X, y, sample_weight)
        holdout = self._holdout(training, X, y, groups)
        fit = fit_banded if self._is_banded() else fit_tuned
        return self.wrap(fit(training, Search.of(self._parameters()), holdout))

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` of the last fit, with the time and the memory of the search added."""
        holdout = Holdout("row" if self.cv is None else "splitter")
        plan = plan_banded if self._is_banded() else plan_tuned
        return plan(self._training(X, y, sample_weight), Search.of(self._parameters()), holdout)

    def _is_banded(self) -> bool:
        return bool(vars(self).get("weights_per_target"))


class KernelRegressorCV(base.Regressor, _Tuned):
    __doc__ = f"""Kernel regression that chooses its bandwidth and its ridge by leave-one-out.

    Parameters
    ----------
    ridge_per_target : bool
        Choose a ridge for each target. On up to 8,000 rows, 8 or more targets share one eigendecomposition.
        Otherwise each distinct ridge costs a fit.
    weights_per_target : bool
        Banded ridge: choose for each target a weight for each term of the kernel's sum, and a ridge. The weights add
        up to 1, and `term_weights_` has them, with shape (n_terms, n_targets).
    {TREND_DOCS}{_SHARED_DOCS}"""

    term_weights_ = View(lambda model: model.function.term_weights if isinstance(model.function, Banded) else None)

    def __init__(
        self,
        kernel: str | Kernel = "laplace",
        *,
        bandwidths: Any = "auto",
        ridges: Any = "auto",
        centers: Any = None,
        ridge_per_target: bool = False,
        weights_per_target: bool = False,
        cv: Any = None,
        learn_features: bool | str = False,
        search_rows: int = 2000,
        fit_intercept: bool = True,
        trend: str | None = None,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        max_time: float | None = None,
        dtype: str = "auto",
        device: str = "auto",
        memory: int | str = "auto",
        checkpoint: str | Path | None = None,
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidths = bandwidths
        self.ridges = ridges
        self.centers = centers
        self.ridge_per_target = ridge_per_target
        self.weights_per_target = weights_per_target
        self.cv = cv
        self.learn_features = learn_features
        self.search_rows = search_rows
        self.fit_intercept = fit_intercept
        self.trend = trend
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.dtype = dtype
        self.device = device
        self.memory = memory
        self.checkpoint = checkpoint
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    predict_interval = base.predict_interval


class KernelClassifierCV(base.Classifier, _Tuned):
    __doc__ = f"""Kernel classification that chooses its bandwidth and its ridge by leave-one-out, with probabilities.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        It multiplies each row's weight. Probabilities and scores then refer to the weighted classes.
    {_SHARED_DOCS}"""

    def __init__(
        self,
        kernel: str | Kernel = "laplace",
        *,
        bandwidths: Any = "auto",
        ridges: Any = "auto",
        centers: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        cv: Any = None,
        learn_features: bool | str = False,
        search_rows: int = 2000,
        fit_intercept: bool = True,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        max_time: float | None = None,
        dtype: str = "auto",
        device: str = "auto",
        memory: int | str = "auto",
        checkpoint: str | Path | None = None,
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidths = bandwidths
        self.ridges = ridges
        self.centers = centers
        self.class_weight = class_weight
        self.cv = cv
        self.learn_features = learn_features
        self.search_rows = search_rows
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.dtype = dtype
        self.device = device
        self.memory = memory
        self.checkpoint = checkpoint
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    predict_proba = base.predict_proba
