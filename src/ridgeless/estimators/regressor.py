from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array

from ridgeless.engine.context import Seed
from ridgeless.engine.solvers.base import Solver
from ridgeless.errors import InputError
from ridgeless.estimators.base import SHARED_DOCS, KernelMachine, with_centres_only
from ridgeless.fitting.progress import FitState
from ridgeless.fitting.rows import Array
from ridgeless.kernels import Kernel

TREND_DOCS = """trend : None or "linear"
        "linear" adds x·β, which is not penalised. Its slopes are `coef_`, of shape (n_features,) or
        (n_targets, n_features).
    """
_DOCS = SHARED_DOCS.replace("solver : ", TREND_DOCS + "solver : ")


class KernelRegressor(RegressorMixin, KernelMachine):
    __doc__ = f"""Kernel interpolation or kernel ridge regression, for one target or many.
    {_DOCS}"""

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
        super().__init__(
            kernel,
            bandwidth=bandwidth,
            ridge=ridge,
            centers=centers,
            fit_intercept=fit_intercept,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            max_time=max_time,
            callback=callback,
            warm_start=warm_start,
            dtype=dtype,
            device=device,
            memory=memory,
            checkpoint=checkpoint,
            distributed=distributed,
            random_state=random_state,
            verbose=verbose,
        )
        self.trend = trend

    @with_centres_only
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of rows, given as to `fit`. The result is one fit of all the batches with the same centres.

        It needs `centers` to be a number or an array. The first batch places the centres and sets the bandwidth.
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return K(X, X_fit_) @ dual_coef_ + intercept_, and with a linear trend + X @ coef_.T.

        Parameters
        ----------
        X : array, sparse matrix, data frame or tensor of shape (n_rows, n_features)
        return_std : bool
            Also return the standard deviation of the Gaussian process whose mean this is, without the noise and
            in y's units. The first call factors K, and later calls use that factor again.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets), or with `return_std` two of them
        """
        scores = self._scores(X)
        if not return_std:
            return scores
        std = self.posterior_.predictive_std(self.expansion_, self._queries(X), self._context())
        return scores, std.reshape(scores.shape)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the coefficient of determination, for arguments as `fit` takes them."""
        return self._score(r2_score, self.predict(X), y, sample_weight)

    def _encode(self, y: Array, classes: Array | None) -> Array:
        try:
            return check_array(y, dtype=np.float64, order="C", ensure_2d=False, copy=True, input_name="y")
        except ValueError as error:
            raise InputError(f"y must hold finite numbers; for classes, use KernelClassifier. {error}") from None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
