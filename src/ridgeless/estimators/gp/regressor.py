import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.context import Seed
from ridgeless.engine.solvers.base import Solver
from ridgeless.errors import InputError
from ridgeless.estimators.gp.base import SHARED_DOCS, GaussianProcess
from ridgeless.estimators.gp.evidence import Evidence
from ridgeless.estimators.regressor import KernelRegressor
from ridgeless.fitting.learning.gaussian import gaussian_loss
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel

# An automatic noise starts at this share of the targets' variance.
_FIRST_NOISE = 0.1
# A learned noise is at least this share of K's diagonal, so that the fit can be solved in float64.
_LEAST_NOISE = 1e-11


class GPRegressor(GaussianProcess, KernelRegressor):
    __doc__ = f"""Gaussian process regression. Several targets share the kernel and the noise.

    Parameters
    ----------
    noise : float or "auto"
        The noise's variance at a row of weight 1, or where its learning starts. The fitted value is `noise_`.
    trend : None or "linear"
        The slopes have a flat prior, as the intercept has.
    {SHARED_DOCS}"""

    _MOST_EXACT = 2000

    def __init__(
        self,
        kernel: str | Kernel = "matern52",
        *,
        noise: float | str = "auto",
        optimize: bool = True,
        centers: Any = "auto",
        fit_intercept: bool = True,
        trend: str | None = None,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        device: str = "auto",
        memory: int | str = "auto",
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(kernel, bandwidth=1.0, centers=centers, fit_intercept=fit_intercept, solver=solver, tol=tol)
        self.noise = noise
        self.optimize = optimize
        self.trend = trend
        self.device = device
        self.memory = memory
        self.random_state = random_state
        self.verbose = verbose

    @property
    def noise_(self) -> float:
        return float(self.posterior_.ridges[0])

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
        if not return_cov:
            return super().predict(X, return_std)
        mean = self._scores(X)
        covariance = self._covariance(X)
        return mean, covariance if mean.ndim == 1 else np.repeat(covariance[..., None], mean.shape[1], axis=2)

    def _learned(self, training: Training, evidence: Evidence, show: Callable[[str], None]) -> Training:
        automatic = isinstance(self.noise, str) and self.noise == "auto"
        if not (automatic or (isinstance(self.noise, Real) and 0 <= float(self.noise) < math.inf)):
            raise InputError(f"noise must be 'auto' or a variance: a finite number from 0 up; got {self.noise!r}.")
        rows = training.rows
        kernel = self._start(training, evidence)
        problem = training.problem
        n, c = rows.targets.shape
        targets = rows.targets - rows.targets[evidence.order].mean(0) * self.fit_intercept
        basis = problem.terms.at(problem.points)
        inverse_weights = 1 / rows.weights
        variance = float(np.mean(targets[evidence.order] ** 2)) or 1.0
        noise = _FIRST_NOISE * variance / inverse_weights[evidence.order].mean() if automatic else float(self.noise)
        scatter = float(np.sum(rows.scatter**2))

        def loss(gram: Tensor, noise: Tensor, index: Array, copies: int) -> Tensor:
            """The copies of a row have their own say on the noise, by their scatter about its mean."""
            noises = noise * evidence.tensor(inverse_weights[index])
            share = len(index) / n
            terms = basis[torch.from_numpy(index)]
            if len(index) < n and terms.shape[1] > 1:  # A batch may not tell all the trend's terms apart.
                vectors, sizes, _ = torch.linalg.svd(terms, full_matrices=False)
                terms = vectors[:, sizes > 1e-8 * sizes[0]]
            value = gaussian_loss(gram, noises, evidence.tensor(targets[index]), terms)
            if copies and noise > 0:
                value = value + share * (scatter / noise + c * copies * (2 * math.pi * noise).log()) / 2
            return value

        if self.optimize:
            parameters = Parameters(kernel, evidence.sample, variance, self.fit_intercept)
            floor = _LEAST_NOISE / float(inverse_weights[evidence.order].mean())

            def step(logs: Tensor, index: Array) -> Tensor:
                gram = parameters.matrix(logs[:-1], evidence.x(index))
                # Copies that all agree are the same record again, and no sign that the noise is 0.
                value = loss(
                    gram, logs[-1].exp() + floor * gram.detach().diagonal().mean(), index, rows.merged * (scatter > 0)
                )
                show(f"learning the kernel: log likelihood {-float(value.detach()):.6g} on {len(index):,} rows")
                return value

            # A start far below the noise would explain it by the kernel's fine detail, and stay there.
            first = evidence.tensor(np.log([max(noise, 1e6 * floor * variance)]))
            start = torch.cat([parameters.start, first])
            steps = torch.cat([parameters.steps, torch.ones_like(first)])
            logs = evidence.minimise(step, start, steps)
            kernel = parameters.kernel(logs[:-1])
            noise = float(logs[-1].exp() + floor * kernel.diagonal(kernel.to_coordinates(evidence.sample)).mean())

        def whole(index: Array) -> Tensor:
            x = evidence.x(index)
            x = x - x.mean(0) * kernel.is_stationary()
            return loss(kernel(x, x), x.new_tensor(noise), index, rows.merged)

        merging = c / 2 * (np.log(rows.examples.weights).sum() - np.log(rows.weights).sum())
        self.log_marginal_likelihood_ = float(merging - evidence.total(whole))
        return self._with(training, kernel, noise)
