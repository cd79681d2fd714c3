"""Gaussian process regression. Several targets share the kernel's shape, and each has its own amplitude and noise."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.report import Plan
from ridgeless.errors import InputError
from ridgeless.fitting.gp.common import Learning, solve_process, with_covariance
from ridgeless.fitting.gp.copies import n_records, neighbourhood, with_each_record_once, without_relatives
from ridgeless.fitting.gp.learner import Learner
from ridgeless.fitting.gp.loss import Covariance, RegressionLoss
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.fitting.tuning import with_left_out_scores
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


def fit_gp_regression(training: Training, learning: Learning, noise: Array | None, holdout: Holdout) -> Model:
    """The `noise` is the variance at a row of weight 1, for all targets or for each, or where its learning starts."""
    training.require_determined_trend()
    n_targets = len(training.ridges)
    if noise is not None and noise.size not in (1, n_targets):
        raise InputError(f"noise must be one number, or one for each of the {n_targets} target(s); got {noise.size}.")
    with training.settings.context.computing(), status_line(training.settings.verbose) as show:
        kinship = holdout if holdout.by == "row" else Holdout.found(training)
        training = with_each_record_once(training, kinship) if learning.optimize else training
        loss = _loss(training, learning)
        rows = loss.rows
        noises = loss.first_noises
        if noise is not None:
            noises = rows.tensor(np.broadcast_to(noise, n_targets)[loss.columns])
        covariance = Covariance(learning.first_kernel(training, rows), torch.ones_like(noises), noises)
        factors = torch.ones_like(noises)
        if learning.optimize and kinship.relatives:  # Otherwise the kernel would learn to look them up.
            apart = _loss(without_relatives(training, kinship), learning)
            covariance, factors = _learned(apart, covariance, learning, 0, len(apart.rows.order), show)
        elif learning.optimize:
            n_replicates = n_records(training.rows, kinship) - len(rows.order)
            covariance, factors = _learned(loss, covariance, learning, n_replicates, len(training.rows.group), show)
        likelihood = learning.likelihood(loss.log_marginal(covariance), loss.rows.is_whole, loss.rows)
        # A constant among other targets has no variance at all, and any ridge fits it.
        amplitudes = np.zeros(n_targets)
        amplitudes[loss.columns] = (factors * covariance.amplitudes).cpu().numpy()
        own_ridges = covariance.ridges.cpu()
        ridges = own_ridges[0].repeat(n_targets)
        ridges[loss.columns] = own_ridges
        training = with_covariance(training, covariance.kernel, ridges, _plan)
    machine, report = solve_process(training, loss.rows, amplitudes)
    model = replace(model_of(training, machine, report), likelihood=likelihood)
    model = with_left_out_scores(model, training, holdout)
    # A process that was given in full keeps its exact mean, wherever that goes.
    return model if learning.optimize else replace(model, target=training.rows.examples.target)


def _loss(training: Training, learning: Learning) -> RegressionLoss:
    return RegressionLoss(training, LikelihoodRows(training, MOST_ROWS_IN_A_STEP), skips_constants=learning.optimize)


def _plan(training: Training) -> Plan:
    plan = training.plan()
    return replace(plan, seconds=plan.seconds * len(training.ridges.unique()))


def _learned(
    loss: RegressionLoss,
    first: Covariance,
    learning: Learning,
    n_replicates: float,
    n_examples: int,
    show: Callable[[str], None],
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
    if distance and seems_exact and (has_near_copies or len(loss.rows.order) < n_examples):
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
