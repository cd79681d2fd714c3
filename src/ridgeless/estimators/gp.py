"""Gaussian processes: kernel machines whose kernel and noise are learned by marginal likelihood."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_random_state, column_or_1d
from torch import Tensor, nn

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.engine.solvers.base import Solver
from ridgeless.errors import InputError, checking_input
from ridgeless.estimators import base
from ridgeless.estimators.arrays import OnArrays
from ridgeless.estimators.views import View
from ridgeless.fitting.gp.classification import fit_gp_classification
from ridgeless.fitting.gp.common import Learning
from ridgeless.fitting.gp.conditioning import Neighbours, plan_process
from ridgeless.fitting.gp.regression import fit_gp_regression
from ridgeless.fitting.gp.sequential import with_more_rows
from ridgeless.fitting.rows import Array
from ridgeless.fitting.settings import Parameters, Settings, is_auto, is_precomputed, refuse_precomputed
from ridgeless.kernels import Kernel
from ridgeless.kernels.constraints import plain_or_bounded
from ridgeless.model.function import Process
from ridgeless.model.machine import Machine
from ridgeless.model.model import Model
from ridgeless.model.target import Target, classes_or_labels
from ridgeless.model.vecchia.function import Vecchia

_SHARED_DOCS = """kernel : str or Kernel
        Its scales, periods and amplitudes are where learning starts, and those that it lacks start from the data's.
        `Fixed` and `Bounded` hold them back. A kernel given by name gets a scale for each column. A regression's "auto"
        is "matern52", or on up to three columns a sum of three scales, if that is clearly likelier.
    optimize : bool
        Whether to learn them. If not, the kernel is taken as it is, and a scale that was not given is 1.
    n_restarts : int or "auto"
        Further starts, at other scales and periods, of which the best maximum is kept. "auto" takes as many as are
        cheap, and then any that begins above the best maximum so far. With 0, learning finds a nearby maximum.
    centers : None, int, "auto" or array
        As for `KernelRegressor`, but the default is "auto".
    fit_intercept, solver, tol, device, memory, random_state, verbose
        As for `KernelRegressor`, whose attributes it has too.

    Attributes
    ----------
    kernel_ : Kernel
        The covariance, with its amplitudes.
    log_marginal_likelihood_ : float
    likelihood_is_exact_ : bool
        False if it is that of an approximation, by neighbours or centres, or for more than two classes.
    n_neighbors_ : int
        The neighbours behind the deviations, or 0 if none were used. `exact_` and `plan_` describe the mean.
    learned_by_ : {"all rows", "batches", "nothing"}
"""


def _process(model: Model) -> Process:
    assert isinstance(model.function, Process)
    return model.function


def _noise(model: Model) -> Array | float:
    noises = model.function.equations.ridges * _process(model).multiples
    return float(noises[0]) if len(noises) == 1 else noises


def _n_neighbours(model: Model) -> int:
    function = model.function.vecchia if isinstance(model.function, Machine) else model.function
    return function.n_neighbours if isinstance(function, Vecchia) else 0


class _MeanAndStd(nn.Module):
    def __init__(self, mean: nn.Module, std: nn.Module) -> None:
        super().__init__()
        self.mean = mean
        self.std = std

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.mean(x), self.std(x)


class _GaussianProcess(OnArrays):
    kernel: str | Kernel
    optimize: bool
    n_restarts: int | str

    n_neighbors_ = View(_n_neighbours)

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` of one fit with the kernel as it is given, without the time to learn it."""
        training = self._training(X, y, sample_weight)
        training.require_determined_trend()
        return plan_process(training, self._neighbours())

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Seed = 0) -> Array:
        """Draw functions from the posterior, as an array (n_rows, n_samples) or (n_rows, n_columns, n_samples).

        A classifier's are its latent scores, whose logistic function or softmax gives probabilities.
        """
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise InputError(f"n_samples must be a whole number from 1 up; got {n_samples!r}.")
        model = self._model()
        x = self._features(X)
        with checking_input():
            rng = check_random_state(random_state)
        draws = model.scores(x)[..., None] + _process(model).errors(x, model.resources, int(n_samples), rng)
        return draws if model.target.score_shape else draws[:, 0]

    def _parameters(self) -> Parameters:
        if is_precomputed(self.kernel):
            refuse_precomputed()
        kernel = "matern52" if is_auto(self.kernel) else self.kernel
        return {**super()._parameters(), "kernel": kernel, "bandwidth": 1.0}  # The kernel has its own scales.

    def _neighbours(self) -> Neighbours:
        given = vars(self).get("neighbors", "auto")
        return int(given) if isinstance(given, Integral) else given

    def _learning(self) -> Learning:
        n_restarts = None if isinstance(self.n_restarts, str) else int(self.n_restarts)
        return Learning(bool(self.optimize), isinstance(self.kernel, str), n_restarts, is_auto(self.kernel))


class GPRegressor(base.Regressor, _GaussianProcess):
    __doc__ = f"""Gaussian process regression. Several targets share the kernel's shape.

    Parameters
    ----------
    noise : float, array of shape (n_targets,) or "auto"
        The noise's variance at a row of weight 1, or where its learning starts. It may be `Fixed` or `Bounded`.
    neighbors : None, int or "auto"
        The number of neighbours in Vecchia's approximation, which takes linear time. None never uses it. Beyond 8,000
        rows "auto" uses it for the deviations and the likelihood, and also for the mean if that loses next to nothing.
    cv : int, splitter or iterable of (train, test) indices, optional
        It takes the place of leave-one-out for `left_out_score_` and the intervals. The likelihood sees all rows.
    trend : None or "linear"
        The slopes have a flat prior, as the intercept has.
    {_SHARED_DOCS}    noise_ : float, or ndarray of shape (n_targets,) for several
    amplitudes_ : ndarray of shape (n_targets,)
        Each target's covariance as a multiple of `kernel_`. The first is 1, unless that target is a constant, or
        held-out rows have shown that a wider covariance is needed.
    """

    noise_ = View(_noise)
    amplitudes_ = View(lambda model: _process(model).multiples)

    def __init__(
        self,
        kernel: str | Kernel = "auto",
        *,
        noise: Any = "auto",
        optimize: bool = True,
        n_restarts: int | str = "auto",
        neighbors: int | str | None = "auto",
        centers: Any = "auto",
        cv: Any = None,
        fit_intercept: bool = True,
        trend: str | None = None,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        device: str = "auto",
        memory: int | str = "auto",
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.optimize = optimize
        self.n_restarts = n_restarts
        self.neighbors = neighbors
        self.centers = centers
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.trend = trend
        self.solver = solver
        self.tol = tol
        self.device = device
        self.memory = memory
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the kernel's parameters, and then fit all rows. The arguments are as for `KernelRegressorCV.fit`."""
        training = self._training(X, y, sample_weight)
        holdout = self._holdout(training, X, y, groups)
        noises = None
        if not isinstance(self.noise, str):
            noises = [plain_or_bounded(noise) for noise in np.asarray(self.noise, dtype=object).ravel()]
        return self.wrap(fit_gp_regression(training, self._learning(), noises, self._neighbours(), holdout))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Condition on more rows, with `kernel_` and `noise_` as they are. Before any fit, it is `fit`.

        An exact model takes n² for each new row, after one factorisation. One with neighbours makes its pass again.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        model = self._model()
        x = self._features(X)
        equations = model.function.equations
        equations.kernel.formula.check_rows(x)
        settings = Settings.of(self._parameters())
        settings = replace(
            settings, kernel=equations.kernel.formula, fit_intercept=equations.fit_intercept, linear=equations.linear
        )
        examples = self._examples(x, y, sample_weight, self._target_of)
        return self.wrap(with_more_rows(model, examples, settings, self._neighbours()))

    def predict_terms(self, X: Any) -> Array:
        """Return the mean's part from each term of `kernel_`, as (n_rows, n_terms) or (n_rows, n_terms, n_targets).

        With `intercept_`, and any linear trend, they add up to the mean.
        """
        model = self._model()
        return model.target.shaped(_process(model).terms(self._features(X), model.resources))

    def to_module(self, return_std: bool = False) -> Any:
        """Return the mean as a float64 network from (..., n_features) to (..., n_targets), differentiable in its input.

        With `return_std` it gives a pair: the mean, and the function's standard deviation.
        """
        mean = super().to_module()
        return _MeanAndStd(mean, _process(self._model()).std_module()) if return_std else mean

    predict_interval = base.predict_interval

    def _tunes_itself(self) -> bool:
        return bool(self.optimize)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """Return the posterior mean, of shape (n_rows,) or (n_rows, n_targets).

        Parameters
        ----------
        X : array, sparse matrix, data frame or tensor of shape (n_rows, n_features)
        return_std, return_cov : bool
            Also return the function's standard deviation, or its covariance, of shape (n_rows, n_rows) or
            (n_rows, n_rows, n_targets). Neither includes the noise.
        """
        if return_std and return_cov:
            raise InputError("Ask for return_std or return_cov, not both. The covariance's diagonal is std².")
        model = self._model()
        x = self._features(X)
        if return_std:
            scores, std = model.function.scores_and_std(x, model.resources)
            return model.target.decode(scores), model.target.shaped(std)
        if return_cov:
            return model.predict(x), model.target.shaped(_process(model).covariances(x, model.resources))
        return model.predict(x)


class GPClassifier(base.Classifier, _GaussianProcess):
    __doc__ = f"""Gaussian process classification, by Laplace's approximation.

    The likelihood is logistic for two classes, and softmax for more. An intercept has a normal prior of variance 100.
    `predict_proba` is averaged over the posterior, and `decision_function` gives its logits.

    Parameters
    ----------
    {_SHARED_DOCS}"""

    def __init__(
        self,
        kernel: str | Kernel = "matern52",
        *,
        optimize: bool = True,
        n_restarts: int | str = "auto",
        centers: Any = "auto",
        fit_intercept: bool = True,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        device: str = "auto",
        memory: int | str = "auto",
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.optimize = optimize
        self.n_restarts = n_restarts
        self.centers = centers
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.device = device
        self.memory = memory
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the kernel's parameters, and then fit all rows. The arguments are as for `KernelClassifier.fit`."""
        return self.wrap(fit_gp_classification(self._training(X, y, sample_weight), self._learning()))

    predict_proba = base.predict_proba

    def latent_mean_and_variance(self, X: Any) -> tuple[Array, Array]:
        """Return the latent scores' posterior mean and variance, each (n_rows, n_classes), or (n_rows,) for two.

        The first call factors K, and later calls use that factor again. `predict` needs only the mean.
        """
        model = self._model()
        x = self._features(X)
        return model.target.shaped(model.scores(x)), model.target.shaped(model.std(x) ** 2)

    def _target_of(self, y: Array) -> Target:
        return classes_or_labels(y if y.shape[1:] == (1,) else column_or_1d(y))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags
