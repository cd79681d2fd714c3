"""Gaussian process regression. Several targets share the kernel's shape, and each has its own amplitude and noise."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.fitting.gp.common import Learning
from ridgeless.fitting.gp.conditioning import Neighbours, condition
from ridgeless.fitting.gp.copies import n_records, with_each_record_once, without_relatives
from ridgeless.fitting.gp.learner import Learner
from ridgeless.fitting.gp.loss import Covariance, RegressionLoss
from ridgeless.fitting.gp.rows import Effort, LikelihoodRows
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.training import Training
from ridgeless.kernels import Bounded, Gaussian, Kernel, Laplace, Matern32
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.model import Model

EFFORT = Effort(most_rows=2000, n_batches=250)
MAP_COLUMNS = 3
# Fewer rows cannot tell several scales apart. With more than the effort's, three terms are slow to learn exactly.
_FEWEST_ROWS_FOR_SCALES = 250
_EFFORT_FOR_SCALES = Effort(most_rows=800, n_batches=300)
# The shortest scale starts at this many times the rows' spacing.
_SPACINGS = 3
# A larger kernel must add this much to the log likelihood, and at least 1 for each further parameter.
_LEAST_GAIN = 5.0
# A noise below this share of the variance may only be that between a row's copies.
_SUSPECT_NOISE = 0.03
# The term that takes such noise starts at this share of the usual distance to a row's eighth neighbour.
_NUGGET_SHARE = 0.05
_NUGGET_NEIGHBOUR = 8
# With fewer rows for each column, the scales fit some of the noise.
_ROWS_EACH_SCALE = 10
_FEWEST_ROWS_TO_HOLD_OUT = 10


def fit_gp_regression(
    training: Training, learning: Learning, noises: list[float] | None, neighbours: Neighbours, holdout: Holdout
) -> Model:
    """A noise is the variance at a row of weight 1, for all targets or for each, or where its learning starts."""
    training.require_determined_trend()
    n_targets = len(training.ridges)
    if noises is not None and len(noises) not in (1, n_targets):
        raise InputError(f"noise must be one number, or one for each of the {n_targets} target(s); got {len(noises)}.")
    noises = noises and noises * (n_targets // len(noises))
    with training.settings.context.computing(), status_line(training.settings.verbose) as show:
        kinship = holdout if holdout.by == "row" else Holdout.found(training)
        if learning.optimize and not _is_constrained(noises):
            training = with_each_record_once(training, kinship)
        loss = RegressionLoss(training, LikelihoodRows(training, EFFORT), noises, learning.optimize)
        factors = torch.ones_like(loss.first_noises)
        covariance = Covariance(training.settings.kernel, factors, loss.first_noises)
        rows = loss.rows
        if learning.optimize and kinship.relatives:  # Otherwise the kernel would learn to look them up.
            covariance, factors, rows = _learned(without_relatives(training, kinship), learning, noises, 0, show)
        elif learning.optimize:
            n_replicates = n_records(training.rows, kinship) - len(rows.order)
            covariance, factors, rows = _learned(training, learning, noises, n_replicates, show)

        # A constant among other targets has no variance at all, and any ridge fits it.
        amplitudes, widening = np.zeros((2, n_targets))
        amplitudes[loss.columns] = covariance.amplitudes.cpu().numpy()
        widening[loss.columns] = factors.cpu().numpy()
        ridges = covariance.ridges[0].cpu().repeat(n_targets)
        ridges[loss.columns] = covariance.ridges.cpu()
        training = replace(training.with_kernel(ScaledKernel(covariance.kernel)), ridges=ridges)
        show("fitting all rows")
        model, evidence = condition(training, widening * amplitudes, neighbours, holdout, loss.rows.is_whole)
    log_marginal = evidence.log_marginal(training.rows, len(training.problem.terms), amplitudes, ridges.numpy())
    model = replace(model, likelihood=learning.likelihood(log_marginal, evidence.is_exact, rows))
    # A process that was given in full keeps its exact mean, wherever that goes.
    return model if learning.optimize else replace(model, target=training.rows.examples.target)


def _is_constrained(noises: list[float] | None) -> bool:
    """A noise that is fixed or bounded means what it says, so nothing may scale it or the weights."""
    return any(isinstance(noise, Bounded) for noise in noises or ())


def _learned(
    training: Training, learning: Learning, noises: list[float] | None, n_replicates: float, show: Callable[[str], None]
) -> tuple[Covariance, Tensor, LikelihoodRows]:
    """Return the likeliest covariance, how much each target's must grow to hold on new rows, and what learned it."""

    def learner_of(kernel: Kernel, rows: LikelihoodRows) -> Learner:
        return Learner(RegressionLoss(training, rows, noises, skips_constants=True), kernel, n_replicates, show)

    rows = LikelihoodRows(training, EFFORT)
    n, d = training.rows.x.shape
    kernel = learning.first_kernel(training, rows)
    learner = learner_of(kernel, rows)
    loss = learner.loss
    best = learner.learn(learning.n_restarts)
    factors = torch.ones_like(best.ridges)
    if not learning.scale_each_column:  # The caller has said what the kernel is.
        return best, factors, rows

    challengers = []
    # Copies that share their noise make it look like detail of the function. A second term takes it.
    if training.rows.merged and (loss.noise_shares(best) < _SUSPECT_NOISE).any() and n > 1:
        challengers.append(learner_of(kernel + _nugget(rows), rows))
    if learning.may_add_scales and d <= MAP_COLUMNS and n >= _FEWEST_ROWS_FOR_SCALES:
        challengers.append(learner_of(_several_scales(rows), LikelihoodRows(training, _EFFORT_FOR_SCALES)))
    for challenger in challengers:
        gain = max(_LEAST_GAIN, challenger.n_parameters - learner.n_parameters)
        rival = loss.judged(best, n_replicates) - gain
        other = challenger.challenge(rival)
        if loss.judged(other, n_replicates) < rival:
            learner = challenger
            best = other

    has_few_rows = rows.learns_exactly and _FEWEST_ROWS_TO_HOLD_OUT <= n < _ROWS_EACH_SCALE * d
    if has_few_rows and not n_replicates and not _is_constrained(noises):
        factors = learner.overconfidence(best)
    return best, factors, learner.loss.rows


def _nugget(rows: LikelihoodRows) -> Kernel:
    z = rows.x(rows.trial()) / rows.tensor(rows.scales)
    squared = squared_distances(z, z).sort(1).values[:, min(_NUGGET_NEIGHBOUR, len(z) - 1)]
    return Gaussian(scale=_NUGGET_SHARE * (float(squared.median().sqrt()) or 1.0) * rows.scales)


def _several_scales(rows: LikelihoodRows) -> Kernel:
    """Return fine texture, patches, and a drift across the whole map, each along its own directions."""
    d = len(rows.scales)
    fine = _SPACINGS * len(rows.order) ** (-1 / d)
    parts = [(Matern32, fine), (Matern32, fine**0.6), (Laplace, 1.0)]
    texture, patches, drift = (kind(scale=share * rows.scales, rotate=d > 1) for kind, share in parts)
    return texture + patches + drift
