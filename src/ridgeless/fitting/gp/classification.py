"""Gaussian process classification, by Laplace's approximation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ridgeless.engine.report import Plan
from ridgeless.errors import warn
from ridgeless.fitting.gp.common import Learning, learning_status
from ridgeless.fitting.gp.conditioning import as_machine, evidence_of, with_centres_settled
from ridgeless.fitting.gp.copies import class_observations, with_weights_times
from ridgeless.fitting.gp.priors import prior_of
from ridgeless.fitting.gp.rows import Batch, Effort, LikelihoodRows
from ridgeless.fitting.gp.search import Restarts
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.learning.laplace import Outcomes, find_mode, laplace_loss
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.fitting.learning.starts import Starts
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.link import Link
from ridgeless.model.model import Model

EFFORT = Effort(most_rows=1000, n_batches=150)
_INTERCEPT_VARIANCE = 100.0
_FIRST_SCORE_VARIANCE = 4.0
_MOST_SCORE_VARIANCE = 15.0
_USUAL_NEWTON_STEPS = 10


def fit_gp_classification(training: Training, learning: Learning) -> Model:
    """The intercept's prior is a constant term of the kernel until the fit is made."""
    settings = training.settings
    distinct = training.rows
    target = distinct.examples.target
    constant = _INTERCEPT_VARIANCE * settings.fit_intercept
    n_columns = distinct.targets.shape[1]
    shares = target.truth(distinct.targets)[:, -n_columns:]

    with settings.context.computing(), status_line(settings.verbose) as show:
        rows = LikelihoodRows(training, EFFORT)
        total = class_observations(distinct, Holdout.found(training) if learning.optimize else None)
        training = with_weights_times(training, total / distinct.weights.sum())
        weights = training.rows.weights[:, None]

        def outcomes(index: Array | slice) -> Outcomes:
            return Outcomes(rows.tensor(shares[index]), rows.tensor(weights[index]))

        kernel = learning.first_kernel(training, rows)
        if learning.optimize:
            kernel = _learn(kernel, constant, rows, outcomes, learning, show)

        show("finding the mode")
        training = replace(training, problem=replace(training.problem, fit_intercept=False))
        training = training.with_kernel(ScaledKernel(kernel + constant))
        training = with_centres_settled(replace(training, ridges=torch.ones_like(training.ridges)), _plan)
        training, at_mode = _at_mode(training, rows, outcomes(slice(None)))
        evidence, vecchia = evidence_of(training, np.ones(n_columns), "auto")

    # Laplace's approximation has the factor det(I + WK) = det(K + W⁻¹)·det W for each degree of freedom.
    logdet = evidence.logdets[0] + np.log(training.rows.weights).sum()
    log_marginal = -at_mode - max(n_columns - 1, 1) * float(logdet) / 2
    likelihood = learning.likelihood(log_marginal, evidence.is_exact and n_columns == 1, rows)
    machine, report = as_machine(training, np.ones(n_columns), vecchia, rows.is_whole)
    intercept = constant * machine.expansion.coef.sum(0)
    machine = replace(
        machine,
        expansion=replace(machine.expansion, kernel=ScaledKernel(kernel), intercept=intercept),
        posterior=replace(machine.posterior, fit_intercept=settings.fit_intercept),
    )
    target = replace(target, link=Link.softmax(averaged=True), calibrated=True)
    return replace(model_of(training, machine, report), target=target, likelihood=likelihood)


def _learn(
    kernel: Kernel,
    constant: float,
    rows: LikelihoodRows,
    outcomes: Callable[[Array], Outcomes],
    learning: Learning,
    show: Callable[[str], None],
) -> Kernel:
    parameters = Parameters(kernel, rows.sample, _FIRST_SCORE_VARIANCE, constant > 0)
    coef = None

    def step(logs: Tensor, batch: Batch) -> Tensor:
        nonlocal coef
        index = batch.index  # Near rows mostly share their class, so they get no more weight than the others.
        gram = parameters.matrix(logs, rows.x(index)) + constant
        value, coef = laplace_loss(gram, outcomes(index), coef if rows.learns_exactly else None)
        show(learning_status(value, len(index)))
        return value + _excess_variance(gram) if learning.scale_each_column else value

    # A regression on the classes' shares is far quicker than Newton's method, and tells good scales as well.
    index = rows.trial()
    trial = outcomes(index)
    basis = trial.weights.new_ones(len(index), int(constant > 0))
    shares = trial.shares - trial.shares.mean(0) if constant else trial.shares - 1 / (trial.freedom + 1)
    starts = Starts(parameters, rows.x(index), shares, trial.weights[:, 0].reciprocal(), basis, rows.rng)
    search = Restarts(step, parameters.kernel, rows, parameters.box)
    best = search.best(parameters.start, starts, lambda start: start.logs, learning.n_restarts)
    search.warn_of_bounds(best, parameters.names)
    return parameters.kernel(best.logs)


def _excess_variance(gram: Tensor) -> Tensor:
    """Return the loss of a prior on the scores' variance among the rows.

    Where classes do not overlap the likelihood favours a vast amplitude. The posterior is then far from normal, and
    Laplace's approximation gives the wrong class much of its mass.
    """
    variance = gram.diagonal().mean() - gram.mean()
    return (variance / _MOST_SCORE_VARIANCE).clamp(min=1).log().square()


def _at_mode(training: Training, rows: LikelihoodRows, outcomes: Outcomes) -> tuple[Training, float]:
    """At the posterior's mode, Newton's next step is a weighted ridge fit that gives the same function.

    Return that fit, and the loss with its penalty there.
    """
    coef, scores, converged = find_mode(prior_of(training, rows), outcomes)
    if not converged:
        message = "Newton's method stopped short of the posterior's mode. Give the kernel a smaller amplitude."
        warn(message, ConvergenceWarning)
    weights = outcomes.ridge_weights(scores)
    step = replace(
        training.with_settings(dtype=torch.float64),
        problem=replace(training.problem, targets=scores + coef / weights, ridges=weights[:, 0].reciprocal()),
        rows=replace(training.rows, weights=weights[:, 0].cpu().numpy()),
    )
    return step, float(outcomes.loss(scores) + (coef * scores).sum() / 2)


def _plan(training: Training) -> Plan:
    """Each of Newton's steps is a ridge fit in float64, and with centres it forms the whole normal matrix."""
    plan = training.with_settings(dtype=torch.float64).plan()
    hardware = training.settings.context.hardware
    flops = 3 * len(training.rows.weights) * (training.count or 0) ** 2
    normal_matrix_seconds = flops * hardware.float64_slowdown / hardware.flops
    return replace(plan, seconds=_USUAL_NEWTON_STEPS * max(plan.seconds, normal_matrix_seconds))
