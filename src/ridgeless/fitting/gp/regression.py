"""Gaussian process regression. Several targets share the kernel's shape, and each has its own amplitude and noise."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.report import Plan
from ridgeless.errors import InputError, warn
from ridgeless.fitting.gp.common import Learning, solve_process, with_covariance
from ridgeless.fitting.gp.copies import neighbourhood, observations, with_weights_times
from ridgeless.fitting.gp.learner import Learner
from ridgeless.fitting.gp.loss import Covariance, RegressionLoss
from ridgeless.fitting.gp.outliers import are_beyond, are_unforeseen, far_rows, without
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.kernels import Gaussian
from ridgeless.model.model import Model

# Up to this many rows, each step of learning sees them all.
MOST_ROWS_IN_A_STEP = 2000
# A noise below this share of the variance may only be that between a row's copies.
_SUSPECT_NOISE = 0.03
_NUGGET_SHARE_OF_NEIGHBOURHOOD = 0.05
_LEAST_NUGGET_GAIN = 5.0
# With fewer rows for each column, the scales fit some of the noise.
_ROWS_EACH_SCALE = 10
_FEWEST_ROWS_TO_HOLD_OUT = 10


class _Process(NamedTuple):
    """On new rows, each target's covariance must be multiplied by its entry of `factors`."""

    training: Training
    loss: RegressionLoss
    covariance: Covariance
    factors: Tensor


def fit_gp_regression(training: Training, learning: Learning, noise: Array | None) -> Model:
    """The `noise` is the variance at a row of weight 1, for all targets or for each, or where its learning starts."""
    training.require_determined_trend()
    n_targets = len(training.ridges)
    if noise is not None and noise.size not in (1, n_targets):
        raise InputError(f"noise must be one number, or one for each of the {n_targets} target(s); got {noise.size}.")
    with training.settings.context.computing(), status_line(training.settings.verbose) as show:
        process = _process(training, learning, noise, show)
        if learning.optimize and learning.seeks_outliers:
            process = _without_outliers(process, lambda far: _process(without(training, far), learning, noise, show))
        training, loss, covariance, factors = process
        likelihood = learning.likelihood(loss.log_marginal(covariance), loss.rows.is_whole, loss.rows)
        # A constant among other targets has no variance at all, and any ridge fits it.
        amplitudes = np.zeros(n_targets)
        amplitudes[loss.columns] = (factors * covariance.amplitudes).cpu().numpy()
        own_ridges = covariance.ridges.cpu()
        ridges = own_ridges[0].repeat(n_targets)
        ridges[loss.columns] = own_ridges
        training = with_covariance(training, covariance.kernel, ridges, _plan)
    machine, report = solve_process(training, loss.rows, amplitudes)
    return replace(model_of(training, machine, report), likelihood=likelihood)


def _process(training: Training, learning: Learning, noise: Array | None, show: Callable[[str], None]) -> _Process:
    rows = LikelihoodRows(training, MOST_ROWS_IN_A_STEP)
    counts = np.bincount(training.rows.group)
    n_observations = observations(training.rows, counts, rows.sample) if learning.optimize else counts.sum()
    training = with_weights_times(training, n_observations / counts.sum())
    loss = RegressionLoss(training, rows, skips_constants=learning.optimize)
    noises = loss.first_noises
    if noise is not None:
        noises = rows.tensor(np.broadcast_to(noise, len(training.ridges))[loss.columns])
    first = Covariance(learning.first_kernel(training, rows), torch.ones_like(noises), noises)
    if not learning.optimize:
        return _Process(training, loss, first, torch.ones_like(noises))
    return _Process(training, loss, *_learned(loss, first, learning, n_observations - len(counts), show))


def _without_outliers(process: _Process, learn_without: Callable[[Array], _Process]) -> _Process:
    rows = process.training.rows
    far = far_rows(rows)
    if not len(far) or not are_unforeseen(far, process.loss, process.covariance):
        return process
    rest = learn_without(far)
    if not are_beyond(far, process.loss, rest.loss, rest.covariance):
        return process
    places = np.flatnonzero(rows.examples.kept & ~rest.training.rows.examples.kept)
    warn(
        f"{len(far):,} row(s) were left out, the first at {places[:5].tolist()}, since their targets are far from all "
        "others and nothing in X explains that. If they are right, give sample_weight=1."
    )
    return rest


def _plan(training: Training) -> Plan:
    plan = training.plan()
    return replace(plan, seconds=plan.seconds * len(training.ridges.unique()))


def _learned(
    loss: RegressionLoss, first: Covariance, learning: Learning, n_replicates: float, show: Callable[[str], None]
) -> tuple[Covariance, Tensor]:
    """Return the likeliest covariance, and the factor by which each target's must grow to hold on new rows."""
    rows = loss.rows
    learner = Learner(loss, first.kernel, first.ridges, n_replicates, show)
    best = learner.learn(learning.n_restarts)
    factors = torch.ones_like(best.ridges)
    if not learning.scale_each_column:  # The caller has said what the kernel is.
        return best, factors

    # Copies or near copies that share their noise make it look like detail of the function. A second term takes it.
    distance, has_near_copies = neighbourhood(rows.x(rows.trial()) / rows.tensor(rows.scales))
    seems_exact = (loss.noise_shares(best) < _SUSPECT_NOISE).any()
    if distance and seems_exact and (has_near_copies or n_replicates):
        nugget = Gaussian(scale=(_NUGGET_SHARE_OF_NEIGHBOURHOOD * distance * rows.scales).tolist())
        second = Learner(loss, first.kernel + nugget, first.ridges, n_replicates, show)
        other = second.learn(n_restarts=0)
        if loss.log_marginal(other) > loss.log_marginal(best) + _LEAST_NUGGET_GAIN:
            learner = second
            best = other

    n = len(rows.order)
    d = len(rows.scales)
    if rows.learns_exactly and _FEWEST_ROWS_TO_HOLD_OUT <= n < _ROWS_EACH_SCALE * d and not n_replicates:
        factors = learner.overconfidence(best)
    return best, factors
