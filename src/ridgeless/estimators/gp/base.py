"""What the two Gaussian processes share."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.engine.solvers.direct import Direct
from ridgeless.errors import InputError, checking_input
from ridgeless.estimators.base import KernelMachine
from ridgeless.estimators.gp.evidence import Evidence
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel, Linear
from ridgeless.kernels.radial import ScalableKernel
from ridgeless.kernels.scaled import ScaledKernel

SHARED_DOCS = """kernel : str or Kernel
        Its scales, periods and amplitudes are where learning starts, and those that it lacks start from the data's.
        A kernel given by name gets a scale for each column.
    optimize : bool
        Whether to learn them. If not, the kernel is taken as it is, and a scale that was not given is 1.
    centers : None, int, "auto" or array
        As for `KernelRegressor`. The default, "auto", is exact where that takes a few minutes at most.
    fit_intercept, solver, tol, device, memory, random_state, verbose
        As for `KernelRegressor`, whose attributes it has too.

    Attributes
    ----------
    kernel_ : Kernel
        The covariance, with its amplitudes.
    log_marginal_likelihood_ : float
    likelihood_is_exact_ : bool
        False if that is an estimate: beyond 5,000 rows, or for more than two classes.
    learned_by_ : {"all rows", "batches", "nothing"}
"""


class GaussianProcess(KernelMachine):
    optimize: bool
    log_marginal_likelihood_: float
    _MOST_EXACT: int  # Up to so many rows, each step of learning sees them all.

    @abstractmethod
    def _learned(self, training: Training, evidence: Evidence, show: Callable[[str], None]) -> Training:
        """Set the likelihood, and return the ridge fit whose function is the posterior's mode."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the kernel's parameters, and then fit all rows. The arguments are as for `KernelRegressor.fit`."""
        if not isinstance(self.optimize, bool | np.bool_):
            raise InputError(f"optimize must be True or False; got {self.optimize!r}.")
        with self._all_or_nothing():
            training = self._training(X, y, sample_weight).determined()
            with training.settings.context.computing(), status_line(self.verbose) as show:
                evidence = Evidence(training, self._MOST_EXACT)
                self.likelihood_is_exact_ = evidence.is_whole
                self.learned_by_ = (
                    ("all rows" if evidence.learns_exactly else "batches") if self.optimize else "nothing"
                )
                training = self._learned(training, evidence, show)
            if not math.isfinite(self.log_marginal_likelihood_):
                raise InputError("The likelihood is not finite. Rescale X and y, or use a positive definite kernel.")
            if evidence.is_whole and not training.count and training.settings.solver is None:
                training = replace(training, settings=replace(training.settings, solver=Direct(), dtype=torch.float64))
            self._solve(training)
            self.posterior_ = replace(self.posterior_, amplitudes=np.ones_like(self.posterior_.amplitudes))
        return self

    @property
    def kernel_(self) -> Kernel:
        return self._kernel.formula

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Seed = 0) -> Array:
        """Draw functions from the posterior, as an array (n_rows, n_samples) or (n_rows, n_columns, n_samples).

        A classifier's are its latent scores, whose logistic function or softmax gives probabilities.
        """
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise InputError(f"n_samples must be a whole number from 1 up; got {n_samples!r}.")
        mean = self._scores(X)
        with checking_input():
            draws = check_random_state(random_state).standard_normal((*mean.shape, n_samples))
        values, vectors = np.linalg.eigh(self._covariance(X))
        return mean[..., None] + np.tensordot(vectors * np.sqrt(values.clip(min=0)), draws, 1)

    def _covariance(self, X: Any) -> Array:
        ridge = float(self.posterior_.ridges[0])
        return self.posterior_.predictive_cov(self.expansion_, self._queries(X), ridge, self._context())

    def _plan(self, training: Training) -> Plan:
        return training.plan()

    def _takes_batches(self) -> bool:
        return False

    def _start(self, training: Training, evidence: Evidence) -> Kernel:
        kernel = training.settings.kernel
        if self.optimize and isinstance(self.kernel, str) and isinstance(kernel, ScalableKernel | Linear):
            spreads = evidence.spreads()
            return kernel.with_arguments(scale=(spreads * math.sqrt(len(spreads))).tolist())
        return kernel

    def _with(self, training: Training, kernel: Kernel, ridge: float) -> Training:
        """Return the fit with this kernel and ridge, and with as many centres as it can afford."""
        training = replace(training.with_kernel(ScaledKernel(kernel)), ridges=torch.full_like(training.ridges, ridge))
        training = training.affordable(self._plan)
        training.warn_if_long(self._plan)
        return training
