"""Gaussian process regression. Several targets share the kernel's shape, and each has its own amplitude and noise."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.problem import standardise
from ridgeless.engine.report import Plan
from ridgeless.errors import InputError
from ridgeless.fitting.gp.common import Learning, learning_status, solve_process, with_covariance
from ridgeless.fitting.gp.copies import replicates
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.gp.search import Search
from ridgeless.fitting.learning.gaussian import gaussian_loss, separate_gaussian_loss
from ridgeless.fitting.learning.optimisers import REACH
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.fitting.learning.starts import Start, Starts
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
# Below this share of the variance the targets are as good as exact, and their likelihood may rise without end.
_NEGLIGIBLE_NOISE = 1e-4
# Each ratio of noise to amplitude costs a solve, so with more targets the ratios are rounded to powers of 2.
_MOST_OWN_RIDGES = 8
# The solvers square coefficients that are as large as the variance is small.
_LARGEST_DEVIATION = 1e60


class _Covariance(NamedTuple):
    """Target t has the covariance amplitudes[t]·(K + ridges[t]·W⁻¹). The first target's amplitude is 1."""

    kernel: Kernel
    amplitudes: Tensor
    ridges: Tensor


def fit_gp_regression(training: Training, learning: Learning, noise: Array | None) -> Model:
    """The `noise` is the variance at a row of weight 1, for all targets or for each, or where its learning starts."""
    training.require_determined_trend()
    n_targets = len(training.ridges)
    if noise is not None and noise.size not in (1, n_targets):
        raise InputError(f"noise must be one number, or one for each of the {n_targets} target(s); got {noise.size}.")
    with training.settings.context.computing(), status_line(training.settings.verbose) as show:
        rows = LikelihoodRows(training, MOST_ROWS_IN_A_STEP)
        loss = _Loss(training, rows, skips_constants=learning.optimize)
        noises = loss.first_noises if noise is None else rows.tensor(np.broadcast_to(noise, n_targets)[loss.columns])
        covariance = _Covariance(learning.first_kernel(training, rows), torch.ones_like(noises), noises)
        if learning.optimize:
            covariance = loss.minimise(covariance, learning.n_restarts, show)
        likelihood = learning.likelihood(loss.log_marginal(covariance), rows.is_whole, rows)
        # A constant among other targets has no variance at all, and any ridge fits it.
        amplitudes = np.zeros(n_targets)
        amplitudes[loss.columns] = covariance.amplitudes.cpu().numpy()
        own_ridges = covariance.ridges.cpu()
        ridges = own_ridges[0].repeat(n_targets)
        ridges[loss.columns] = own_ridges
        training = with_covariance(training, covariance.kernel, ridges, _plan)
    machine, report = solve_process(training, rows, amplitudes)
    return replace(model_of(training, machine, report), likelihood=likelihood)


def _plan(training: Training) -> Plan:
    plan = training.plan()
    return replace(plan, seconds=plan.seconds * len(training.ridges.unique()))


class _Loss:
    """The negative log marginal likelihood of some of the distinct rows, with their copies, for the `columns` of y."""

    def __init__(self, training: Training, rows: LikelihoodRows, skips_constants: bool) -> None:
        distinct = training.rows
        problem = training.problem
        offsets, norms = standardise(problem.targets, problem.fit_intercept)
        scatters = rows.tensor(distinct.scatter)
        self._inverse_weights = rows.tensor(1 / distinct.weights)
        self._mean_inverse_weight = float(self._inverse_weights.mean())
        deviations = torch.hypot(norms, scatters * self._mean_inverse_weight**0.5) / math.sqrt(len(rows.order))
        varies = deviations > 0
        if (deviations[varies].log().abs() > math.log(_LARGEST_DEVIATION)).any():
            raise InputError("y must have a standard deviation between 1e-60 and 1e60. Rescale it.")
        kept = varies if skips_constants and varies.any() else torch.ones_like(varies)
        self.columns: list[int] = kept.nonzero()[:, 0].tolist()
        self._distinct = distinct
        self._rows = rows
        self._fit_intercept = problem.fit_intercept
        self._targets = (problem.targets - offsets)[:, self.columns]
        self._scatters = scatters[self.columns].square()
        self._variances = deviations.where(varies, 1)[self.columns].square()
        self._basis = problem.terms.at(problem.points)
        self.first_noises = _FIRST_NOISE_SHARE_OF_VARIANCE * self._variances / self._mean_inverse_weight

    def __call__(self, gram: Tensor, amplitudes: Tensor, noises: Tensor, index: Array, n_copies: float) -> Tensor:
        targets, inverse_weights, basis = self._at(index)
        is_shared = not noises.requires_grad and (amplitudes == 1).all() and (noises == noises[0]).all()
        if is_shared or len(noises) == 1:
            value = gaussian_loss(gram, noises[0] * inverse_weights, targets, basis)
        else:
            value = separate_gaussian_loss(gram, inverse_weights, amplitudes, noises, targets, basis)
        if n_copies and (noises > 0).all():  # The copies of a row have their own say on the noise, by their scatter.
            of_copies = (self._scatters / noises + n_copies * (2 * math.pi * noises).log()).sum()
            value = value + len(index) / len(self._targets) * of_copies / 2
        return value

    def minimise(self, first: _Covariance, n_restarts: int | None, show: Callable[[str], None]) -> _Covariance:
        """After the kernel's parameters come the noises, and the amplitudes of all targets but the first."""
        rows = self._rows
        parameters = Parameters(first.kernel, rows.sample, float(self._variances[0]), self._fit_intercept)
        n_targets = len(self._variances)
        sizes = [len(parameters.start), n_targets, n_targets - 1]
        floor = _LEAST_NOISE / self._mean_inverse_weight
        n_copies = replicates(self._distinct)

        def amplitudes_and_noises(logs: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
            _, log_noises, log_amplitudes = logs.split(sizes)
            amplitudes = torch.cat([logs.new_ones(1), log_amplitudes.exp()])
            return amplitudes, log_noises.exp() + floor * level * amplitudes

        def step(logs: Tensor, index: Array) -> Tensor:
            gram = parameters.matrix(logs[: sizes[0]], rows.x(index))
            value = self(gram, *amplitudes_and_noises(logs, gram.diagonal().mean()), index, n_copies)
            show(learning_status(value, len(index)))
            return value

        def logs_of(start: Start) -> Tensor:
            logs = start.logs.clone()
            logs[parameters.amplitudes] += start.amplitudes[0].log()
            return torch.cat([logs, start.noises.log(), (start.amplitudes[1:] / start.amplitudes[0]).log()])

        # A start far below the noise would explain it by the kernel's fine detail, and stay there.
        noises = first.ridges.maximum(1e6 * floor * self._variances)
        start = torch.cat([parameters.start, noises.log(), (self._variances[1:] / self._variances[0]).log()])
        steps = torch.cat([parameters.steps, start.new_ones(2 * n_targets - 1)])
        reaches = torch.full_like(start, REACH)
        reaches[sizes[0] : sizes[0] + n_targets] *= 2  # This lets the noise of exact targets fall to its floor.
        search = Search(step, rows, steps, reaches)
        index = rows.trial()
        best = search.best(start, Starts(parameters, rows.x(index), *self._at(index), rows.rng), logs_of, n_restarts)

        kernel = parameters.kernel(best.logs[: sizes[0]])
        level = kernel.diagonal(kernel.to_coordinates(rows.sample)).mean()
        amplitudes, noises = amplitudes_and_noises(best.logs, level)
        if (noises * self._mean_inverse_weight > _NEGLIGIBLE_NOISE * self._variances).all():
            search.warn_of_bounds(best, parameters.names + ["the noise"] * n_targets + ["an amplitude"] * sizes[2])
        ridges = noises / amplitudes
        if n_targets > _MOST_OWN_RIDGES:
            ridges = ridges[0] * (ridges / ridges[0]).log2().round().exp2()
            amplitudes[1:] = (noises / ridges)[1:]
        return _Covariance(kernel, amplitudes, ridges)

    def log_marginal(self, covariance: _Covariance) -> float:
        distinct = self._distinct
        kernel, amplitudes, ridges = covariance
        noises = amplitudes * ridges

        def of_rows(index: Array) -> Tensor:
            return self(self._rows.gram(kernel, index), amplitudes, noises, index, distinct.merged)

        merging = np.log(distinct.examples.weights).sum() - np.log(distinct.weights).sum()
        return float(len(noises) / 2 * merging - self._rows.total(of_rows))

    def _at(self, index: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rows' targets, the reciprocals of their weights, and the trend's basis."""
        places = torch.from_numpy(index)
        basis = self._basis[places]
        if len(index) < len(self._basis) and basis.shape[1] > 1:  # A batch may not tell all the trend's terms apart.
            vectors, sizes, _ = torch.linalg.svd(basis, full_matrices=False)
            basis = vectors[:, sizes > 1e-8 * sizes[0]]
        return self._targets[places], self._inverse_weights[places], basis
