"""Learn a regression's kernel, and each target's amplitude and noise."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.gp.common import learning_status
from ridgeless.fitting.gp.loss import Covariance, RegressionLoss
from ridgeless.fitting.gp.rows import Batch
from ridgeless.fitting.gp.search import Restarts
from ridgeless.fitting.learning.optimisers import REACH, Box, lbfgs
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.fitting.learning.starts import Start, Starts
from ridgeless.kernels import Kernel

# A learned noise is at least this share of K's diagonal, so that the fit can be solved in float64.
_LEAST_NOISE = 1e-11
# Below this share of the variance the targets are as good as exact, and their likelihood may rise without end.
_NEGLIGIBLE_NOISE = 1e-4
# Each ratio of noise to amplitude costs a solve, so with more targets the ratios are rounded to powers of 2.
_MOST_OWN_RIDGES = 8
_FOLDS = 5
# A fold's own maximum need only be found to about this much log likelihood.
_FOLD_GAIN = 0.1
_ENOUGH_HELD_OUT_ROWS = 100


class Learner:
    """Its vector of logarithms has the kernel's parameters, the noises, and the amplitudes of all targets but one."""

    def __init__(self, loss: RegressionLoss, kernel: Kernel, n_replicates: float, show: Callable[[str], None]) -> None:
        variances = loss.variances
        count = len(variances)
        self.loss = loss
        self._rows = loss.rows
        self._n_replicates = n_replicates
        self._show = show
        self._parameters = Parameters(kernel, loss.rows.sample, float(variances[0]), loss.fit_intercept)
        self._sizes = [len(self._parameters.start), count, count - 1]
        self._floor = _LEAST_NOISE * loss.mean_weight
        ones = torch.ones_like(variances)
        # The noise of exact targets may fall to its floor.
        of_noises = Box(ones, 2 * REACH * ones, *loss.noise_bounds.clamp(min=1e-300).log())
        of_amplitudes = Box(*(value * ones[1:] for value in (1, REACH, -math.inf, math.inf)))
        box = Box(*map(torch.cat, zip(self._parameters.box, of_noises, of_amplitudes, strict=True)))
        # A start far below the noise would explain it by the kernel's fine detail, and stay there.
        noises = loss.first_noises.maximum(1e6 * self._floor * variances)
        start = torch.cat([self._parameters.start, noises.log(), (variances[1:] / variances[0]).log()])
        self._start = box.clamp(start)
        self._search = Restarts(self._step, self._kernel, loss.rows, box, None if n_replicates else self._error)
        self._trial = loss.rows.trial()

    @property
    def n_parameters(self) -> int:
        return len(self._start)

    def challenge(self, rival: float) -> Covariance:
        """Learn from the start alone, and give up if it seems that the `rival` loss will not be reached."""
        return self._covariance(self._search.nearest(self._start, rival).logs)

    def learn(self, n_restarts: int | None) -> Covariance:
        loss = self.loss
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
        _, claimed = self.loss.left_out(covariance, order)
        ratios = []
        for fold in range(_FOLDS):
            rest = np.delete(order, slice(fold, None, _FOLDS))
            logs = lbfgs(partial(self._step, batch=Batch.whole(rest)), self._start, search.box, gain=_FOLD_GAIN)
            errors, _ = self.loss.left_out(self._covariance(logs), order)
            ratios.append((errors / claimed)[fold::_FOLDS])
            if sum(map(len, ratios)) >= _ENOUGH_HELD_OUT_ROWS:
                break
        # A tenth of normal errors are beyond 1.645 deviations.
        tails = torch.cat(ratios).abs().nanquantile(0.9, dim=0) / 1.645
        return tails.nan_to_num(1, 1).clamp(min=1).square()

    def _error(self, logs: Tensor) -> float:
        errors, _ = self.loss.left_out(self._covariance(logs), self._trial)
        return float((errors.abs() / self.loss.variances.sqrt()).mean())

    def _kernel(self, logs: Tensor) -> Kernel:
        return self._parameters.kernel(logs[: self._sizes[0]])

    def _covariance(self, logs: Tensor) -> Covariance:
        kernel = self._kernel(logs)
        level = kernel.diagonal(kernel.to_coordinates(self._rows.sample)).mean()
        _, log_noises, log_amplitudes = logs.split(self._sizes)
        amplitudes, noises = self._amplitudes_and_noises(log_noises, log_amplitudes, level)
        noises = noises.clamp(*self.loss.noise_bounds)
        ridges = noises / amplitudes
        if len(ridges) > _MOST_OWN_RIDGES and ridges.all():
            ridges = ridges[0] * (ridges / ridges[0]).log2().round().exp2()
            amplitudes[1:] = (noises / ridges)[1:]
        return Covariance(kernel, amplitudes, ridges)

    def _step(self, logs: Tensor, batch: Batch) -> Tensor:
        of_kernel, log_noises, log_amplitudes = logs.split(self._sizes)
        gram = self._parameters.matrix(of_kernel, self._rows.x(batch.places))
        amplitudes, noises = self._amplitudes_and_noises(log_noises, log_amplitudes, gram.diagonal().mean())
        value = batch.total(partial(self.loss, amplitudes, noises, self._n_replicates), gram)
        self._show(learning_status(value, len(batch.places)))
        return value

    def _amplitudes_and_noises(
        self, log_noises: Tensor, log_amplitudes: Tensor, level: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The `level` is the mean of K's diagonal."""
        amplitudes = level.new_ones(1)
        if len(log_amplitudes):
            amplitudes = torch.cat([amplitudes, log_amplitudes.exp()])
        return amplitudes, log_noises.exp().addcmul(level, amplitudes, value=self._floor)

    def _logs_of(self, start: Start) -> Tensor:
        logs = start.logs.clone()
        logs[self._parameters.amplitudes] += start.amplitudes[0].log()
        return torch.cat([logs, start.noises.log(), (start.amplitudes[1:] / start.amplitudes[0]).log()])
