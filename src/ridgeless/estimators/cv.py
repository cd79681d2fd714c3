"""The estimators that tune themselves. Each is a plain estimator that has a `Search` before its fit."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.engine.solvers.base import Solver
from ridgeless.errors import InputError, checking_input
from ridgeless.estimators.classifier import KernelClassifier
from ridgeless.estimators.inspection import error_scale
from ridgeless.estimators.regressor import TREND_DOCS, KernelRegressor
from ridgeless.fitting.folds import route_groups
from ridgeless.fitting.rows import Array, Examples
from ridgeless.fitting.selection.calibration import fit_link, half_widths, probabilities
from ridgeless.fitting.tuning import Search, Tuned
from ridgeless.inspection.intervals import check_coverage
from ridgeless.kernels import Kernel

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


class KernelRegressorCV(KernelRegressor):
    __doc__ = f"""Kernel regression that chooses its bandwidth and its ridge by leave-one-out.

    Parameters
    ----------
    ridge_per_target : bool
        Choose a ridge for each target. On up to 8,000 rows, 8 or more targets share one eigendecomposition.
        Otherwise each distinct ridge costs a fit.
    {TREND_DOCS}{_SHARED_DOCS}"""

    def __init__(
        self,
        kernel: str | Kernel = "laplace",
        *,
        bandwidths: Any = "auto",
        ridges: Any = "auto",
        centers: Any = None,
        ridge_per_target: bool = False,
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
        super().__init__(kernel, fit_intercept=fit_intercept, solver=solver, tol=tol, dtype=dtype, verbose=verbose)
        self.max_iter = max_iter
        self.max_time = max_time
        self.checkpoint = checkpoint
        self.device = device
        self.memory = memory
        self.distributed = distributed
        self.random_state = random_state
        self.bandwidths = bandwidths
        self.ridges = ridges
        self.ridge_per_target = ridge_per_target
        self.trend = trend
        self.centers = centers
        self.cv = cv
        self.learn_features = learn_features
        self.search_rows = search_rows

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose, and then fit all rows as `KernelRegressor` does. `groups`, of shape (n_rows,), goes to `cv`."""
        with self._all_or_nothing():
            tuned = Search.of(self).run(self._training(X, y, sample_weight), X, y, groups)
            self._solve(tuned.training)
            self._calibrate(tuned)
        return self

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return bounds that hold about `coverage` of new targets. Their width comes from the left-out errors.

        Parameters
        ----------
        X : array, sparse matrix, data frame or tensor of shape (n_rows, n_features)
        coverage : float between 0 and 1

        Returns
        -------
        ndarray of shape (n_rows, 2) or (n_rows, n_targets, 2)
            The lower and the upper bounds. They lie further apart where the noise is larger, and away from the data.
        """
        check_coverage(coverage)
        check_is_fitted(self)
        scores = self._scores_of_features(x := self._queries(X))
        if hasattr(self, "error_scale_"):
            columns = scores.reshape(len(scores), -1)
            distances = self._geometry().isolation(x)
            half = self.error_scale_.half_widths(x, columns, distances, coverage).reshape(scores.shape)
        else:  # The model is compressed, has a given K, or is from an earlier release.
            half = half_widths(self.left_out_errors_, self.left_out_weights_, coverage).reshape(scores.shape[1:])
        return np.stack([scores - half, scores + half], axis=-1)

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` of the last fit, with the time and the memory of the search added."""
        unfitted: Self = clone(self)
        return Search.of(self).plan(unfitted._training(X, y, sample_weight))

    def get_metadata_routing(self) -> Any:
        return route_groups(super().get_metadata_routing(), self.cv)

    def _takes_batches(self) -> bool:
        return False  # A choice needs all the rows.

    def _calibrate(self, tuned: Tuned) -> None:
        """Learn the score and the intervals from the left-out predictions."""
        scores, targets, weights, distinct = tuned.describe(self)
        self.left_out_errors_ = np.abs(targets - scores)
        self.left_out_weights_ = weights
        self.left_out_score_ = np.nan
        self.__dict__.pop("error_scale_", None)
        if distinct and not tuned.training.gram:  # A given K has no distances.
            rows = tuned.training.rows
            geometry = self._geometry()
            self.error_scale_ = error_scale(geometry, rows, tuned.scores, tuned.folds, not tuned.training.count)
        if len(scores) > 1:
            unit = np.abs([targets, scores]).max(axis=(0, 1)).clip(min=np.finfo(np.float64).tiny)  # It avoids overflow.
            self.left_out_score_ = r2_score(targets / unit, scores / unit, sample_weight=weights)


class KernelClassifierCV(KernelClassifier):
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
        super().__init__(kernel, fit_intercept=fit_intercept, solver=solver, tol=tol, dtype=dtype, verbose=verbose)
        self.max_iter = max_iter
        self.max_time = max_time
        self.checkpoint = checkpoint
        self.device = device
        self.memory = memory
        self.distributed = distributed
        self.random_state = random_state
        self.bandwidths = bandwidths
        self.ridges = ridges
        self.class_weight = class_weight
        self.centers = centers
        self.cv = cv
        self.learn_features = learn_features
        self.search_rows = search_rows

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose, and then fit all rows as `KernelClassifier` does. `groups`, of shape (n_rows,), goes to `cv`."""
        with self._all_or_nothing():
            tuned = Search.of(self).run(self._training(X, y, sample_weight), X, y, groups)
            self._solve(tuned.training)
            self._calibrate(tuned)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, or each label's, with shape (n_rows, n_classes). They rank as scores do."""
        return self._scores(X, lambda scores: self._outputs(scores.reshape(len(scores), -1)))

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` of the last fit, with the time and the memory of the search added."""
        unfitted: Self = clone(self)
        return Search.of(self).plan(unfitted._training(X, y, sample_weight))

    def get_metadata_routing(self) -> Any:
        return route_groups(super().get_metadata_routing(), self.cv)

    def _takes_batches(self) -> bool:
        return False  # A choice needs all the rows.

    def _calibrate(self, tuned: Tuned) -> None:
        """Learn the score and the link from the left-out predictions."""
        scores, targets, weights, distinct = tuned.describe(self)
        self.link_ = np.array([1.0, 0, 0])
        self.left_out_score_ = np.nan
        if distinct:
            by_class = self._by_class(scores)
            each = weights.repeat(len(by_class) // len(weights))
            self.link_ = fit_link(by_class, self._by_class(targets), each, distinct)
            truth, guess = (self._labels(part[:, 0] if part.shape[1] == 1 else part) for part in (targets, scores))
            self.left_out_score_ = float(accuracy_score(truth, guess, sample_weight=weights))

    def _outputs(self, scores: Array) -> Array:
        by_class = probabilities(self._by_class(scores), self.link_)
        return by_class if self.multilabel_values_ is None else by_class[:, 1].reshape(scores.shape)

    @checking_input()
    def _examples(self, X: Any, y: Any, sample_weight: Any, classes: Any, reset: bool) -> Examples:
        examples = super()._examples(X, y, sample_weight, classes, reset)
        if self.class_weight is None:
            return examples
        if self.multilabel_values_ is not None:
            raise InputError("class_weight needs one label for each row. For a multilabel y, give sample_weight.")
        index = self._by_class(examples.targets).argmax(axis=1)
        if self.class_weight == "balanced":
            totals = np.bincount(index, examples.weights)
            factors = totals.mean() / totals
        else:
            factors = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not factors.any():
            raise InputError("Every class_weight is zero. Give at least one class a weight above zero.")
        return replace(examples, weights=examples.weights * factors[index]).without_zero_weights()
