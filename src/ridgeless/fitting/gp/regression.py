"""Gaussian process regression. Several targets share the kernel and the noise."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.gp.common import Learning, learning_status, solve_process, with_covariance
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.learning.gaussian import gaussian_loss
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel
from ridgeless.model.model import Model

# Up to this many rows, each step of learning sees them all.
MOST_ROWS_IN_A_STEP = 2000
_FIRST_NOISE_SHARE_OF_VARIANCE = 0.1
# A learned noise is at least this share of K's diagonal, so that the fit can be solved in float64.
_LEAST_NOISE = 1e-11


def fit_gp_regression(training: Training, learning: Learning, noise: float | None) -> Model:
    """The `noise` is the variance at a row of weight 1, or where its learning starts."""
    training.require_determined_trend()
    with training.settings.context.computing(), status_line(training.settings.verbose) as show:
        rows = LikelihoodRows(training, MOST_ROWS_IN_A_STEP)
        loss = _Loss(training, rows)
        kernel = learning.first_kernel(training, rows)
        if noise is None:
            noise = _FIRST_NOISE_SHARE_OF_VARIANCE * loss.variance / loss.mean_inverse_weight
        if learning.optimize:
            kernel, noise = loss.minimise(kernel, noise, show)
        likelihood = learning.likelihood(loss.log_marginal(kernel, noise), rows.is_whole, rows)
        training = with_covariance(training, kernel, noise, Training.plan)
    machine, report = solve_process(training, rows)
    return replace(model_of(training, machine, report), likelihood=likelihood)


class _Loss:
    """The negative log marginal likelihood of some of the distinct rows, with their copies."""

    def __init__(self, training: Training, rows: LikelihoodRows) -> None:
        distinct = training.rows
        problem = training.problem
        self._distinct = distinct
        self._rows = rows
        self._fit_intercept = problem.fit_intercept
        self._targets = distinct.targets - distinct.targets[rows.order].mean(0) * problem.fit_intercept
        self._basis = problem.terms.at(problem.points)
        self._inverse_weights = 1 / distinct.weights
        self._scatter = float(np.sum(distinct.scatter**2))
        self.variance = float(np.mean(self._targets[rows.order] ** 2)) or 1.0
        self.mean_inverse_weight = float(self._inverse_weights[rows.order].mean())

    def __call__(self, gram: Tensor, noise: Tensor, index: Array, n_copies: int) -> Tensor:
        n, n_targets = self._targets.shape
        terms = self._basis[torch.from_numpy(index)]
        if len(index) < n and terms.shape[1] > 1:  # A batch may not tell all the trend's terms apart.
            vectors, sizes, _ = torch.linalg.svd(terms, full_matrices=False)
            terms = vectors[:, sizes > 1e-8 * sizes[0]]
        noises = noise * self._rows.tensor(self._inverse_weights[index])
        value = gaussian_loss(gram, noises, self._rows.tensor(self._targets[index]), terms)
        if n_copies and noise > 0:  # The copies of a row have their own say on the noise, by their scatter.
            of_copies = self._scatter / noise + n_targets * n_copies * (2 * math.pi * noise).log()
            value = value + len(index) / n * of_copies / 2
        return value

    def minimise(self, kernel: Kernel, noise: float, show: Callable[[str], None]) -> tuple[Kernel, float]:
        rows = self._rows
        parameters = Parameters(kernel, rows.sample, self.variance, self._fit_intercept)
        floor = _LEAST_NOISE / self.mean_inverse_weight
        # Copies that all agree are the same record again, and no sign that the noise is 0.
        n_copies = self._distinct.merged if self._scatter > 0 else 0

        def step(logs: Tensor, index: Array) -> Tensor:
            gram = parameters.matrix(logs[:-1], rows.x(index))
            value = self(gram, logs[-1].exp() + floor * gram.detach().diagonal().mean(), index, n_copies)
            show(learning_status(value, len(index)))
            return value

        # A start far below the noise would explain it by the kernel's fine detail, and stay there.
        log_noise = rows.tensor(np.log([max(noise, 1e6 * floor * self.variance)]))
        start = torch.cat([parameters.start, log_noise])
        steps = torch.cat([parameters.steps, torch.ones_like(log_noise)])
        logs = rows.minimise(step, start, steps)
        kernel = parameters.kernel(logs[:-1])
        level = kernel.diagonal(kernel.to_coordinates(rows.sample)).mean()
        return kernel, float(logs[-1].exp() + floor * level)

    def log_marginal(self, kernel: Kernel, noise: float) -> float:
        distinct = self._distinct

        def of_rows(index: Array) -> Tensor:
            x = self._rows.x(index)
            x = x - x.mean(0) * kernel.is_stationary()
            return self(kernel(x, x), x.new_tensor(noise), index, distinct.merged)

        merging = np.log(distinct.examples.weights).sum() - np.log(distinct.weights).sum()
        return float(self._targets.shape[1] / 2 * merging - self._rows.total(of_rows))
