"""Learn a regression's kernel, and each target's amplitude and noise."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.gp.common import learning_status
from ridgeless.fitting.gp.loss import Covariance, RegressionLoss
from ridgeless.fitting.gp.search import Restarts
from ridgeless.fitting.learning.optimisers import REACH, lbfgs
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.fitting.learning.starts import Start, Starts
from ridgeless.fitting.rows import Array
from ridgeless.kernels import Kernel

# A learned noise is at least this share of K's diagonal, so that the fit can be solved in float64.
_LEAST_NOISE = 1e-11
# Below this share of the variance the targets are as good as exact, and their likelihood may rise without end.
_NEGLIGIBLE_NOISE = 1e-4
# Each ratio of noise to amplitude costs a solve, so with more targets the ratios are rounded to powers of 2.
_MOST_OWN_RIDGES = 8
_FOLDS = 5
_ENOUGH_HELD_OUT_ROWS = 100


class Learner:
    """Its vector of logarithms has the kernel's parameters, the noises, and the amplitudes of all targets but one."""

    def __init__(
        self, loss: RegressionLoss, kernel: Kernel, noises: Tensor, n_replicates: float, show: Callable[[str], None]
    ) -> None:
        variances = loss.variances
        self._loss = loss
        self._rows = loss.rows
        self._n_replicates = n_replicates
        self._show = show
        self._parameters = Parameters(kernel, loss.rows.sample, float(variances[0]), loss.fit_intercept)
        self._sizes = [len(self._parameters.start), len(noises), len(noises) - 1]
        self._floor = _LEAST_NOISE * loss.mean_weight
        # A start far below the noise would explain it by the kernel's fine detail, and stay there.
        noises = noises.maximum(1e6 * self._floor * variances)
        self._start = torch.cat([self._parameters.start, noises.log(), (variances[1:] / variances[0]).log()])
        steps = torch.cat([self._parameters.steps, noises.new_ones(2 * len(noises) - 1)])
        reaches = torch.full_like(steps, REACH)
        reaches.split(self._sizes)[1].mul_(2)  # This lets the noise of exact targets fall to its floor.
        self._search = Restarts(self._step, loss.rows, steps, reaches, None if n_replicates else self._error)
        self._trial = loss.rows.trial()

    def learn(self, n_restarts: int | None) -> Covariance:
        loss = self._loss
        rows = self._rows
        parameters = self._parameters
        starts = Starts(parameters, rows.x(self._trial), *loss.at(self._trial), rows.rng)
        best = self._search.best(self._start, starts, self._logs_of, n_restarts)
        covariance = self._covariance(best.logs)
        if (loss.noise_shares(covariance) > _NEGLIGIBLE_NOISE).all():
            names = parameters.names + ["the noise"] * self._sizes[1] + ["an amplitude"] * self._sizes[2]
            self._search.warn_of_bounds(best, names)
        return covariance

    def overconfidence(self, covariance: Covariance) -> Tensor:
        """Return the factor, from 1 up, by which each target's variance falls short on rows that learning never saw."""
        order = self._rows.order
        search = self._search
        _, claimed = self._loss.left_out(covariance, order)
        ratios = []
        for fold in range(_FOLDS):
            rest = np.delete(order, slice(fold, None, _FOLDS))
            logs = lbfgs(partial(self._step, index=rest), self._start, search.steps, search.reaches)
            errors, _ = self._loss.left_out(self._covariance(logs), order)
            ratios.append((errors / claimed)[fold::_FOLDS])
            if sum(map(len, ratios)) >= _ENOUGH_HELD_OUT_ROWS:
                break
        # A tenth of normal errors are beyond 1.645 deviations.
        tails = torch.cat(ratios).abs().nanquantile(0.9, dim=0) / 1.645
        return tails.nan_to_num(1, 1).clamp(min=1).square()

    def _error(self, logs: Tensor) -> float:
        errors, _ = self._loss.left_out(self._covariance(logs), self._trial)
        return float((errors.abs() / self._loss.variances.sqrt()).mean())

    def _covariance(self, logs: Tensor) -> Covariance:
        kernel = self._parameters.kernel(logs[: self._sizes[0]])
        level = kernel.diagonal(kernel.to_coordinates(self._rows.sample)).mean()
        amplitudes, noises = self._amplitudes_and_noises(logs, level)
        ridges = noises / amplitudes
        if len(ridges) > _MOST_OWN_RIDGES:
            ridges = ridges[0] * (ridges / ridges[0]).log2().round().exp2()
            amplitudes[1:] = (noises / ridges)[1:]
        return Covariance(kernel, amplitudes, ridges)

    def _step(self, logs: Tensor, index: Array) -> Tensor:
        gram = self._parameters.matrix(logs[: self._sizes[0]], self._rows.x(index))
        amplitudes, noises = self._amplitudes_and_noises(logs, gram.diagonal().mean())
        value = self._loss(gram, amplitudes, noises, index, self._n_replicates)
        self._show(learning_status(value, len(index)))
        return value

    def _amplitudes_and_noises(self, logs: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """The `level` is the mean of K's diagonal."""
        _, log_noises, log_amplitudes = logs.split(self._sizes)
        amplitudes = torch.cat([logs.new_ones(1), log_amplitudes.exp()])
        return amplitudes, log_noises.exp() + self._floor * level * amplitudes

    def _logs_of(self, start: Start) -> Tensor:
        logs = start.logs.clone()
        logs[self._parameters.amplitudes] += start.amplitudes[0].log()
        return torch.cat([logs, start.noises.log(), (start.amplitudes[1:] / start.amplitudes[0]).log()])
