"""Gaussian process classification, by Laplace's approximation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ridgeless.engine.report import Plan
from ridgeless.errors import warn
from ridgeless.fitting.gp.common import Learning, learning_status, solve_process, with_covariance
from ridgeless.fitting.gp.copies import class_observations, with_weights_times
from ridgeless.fitting.gp.priors import prior_of
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.gp.search import Restarts
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.learning.laplace import Outcomes, find_mode, laplace_loss
from ridgeless.fitting.learning.optimisers import REACH
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.fitting.learning.starts import Starts
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.link import Link
from ridgeless.model.machine import Machine
from ridgeless.model.model import Model

# Up to this many rows, each step of learning sees them all.
MOST_ROWS_IN_A_STEP = 1000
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
        rows = LikelihoodRows(training, MOST_ROWS_IN_A_STEP)
        total = class_observations(distinct, Holdout.found(training) if learning.optimize else None)
        training = with_weights_times(training, total / distinct.weights.sum())
        weights = training.rows.weights[:, None]

        def outcomes(index: Array | slice) -> Outcomes:
            return Outcomes(rows.tensor(shares[index]), rows.tensor(weights[index]))

        kernel = learning.first_kernel(training, rows)
        if learning.optimize:
            kernel = _learn(kernel, constant, rows, outcomes, learning, show)

        def loss(index: Array) -> Tensor:
            value, _ = laplace_loss(rows.gram(kernel, index) + constant, outcomes(index))
            return value

        show("finding the mode")
        likelihood = learning.likelihood(-rows.total(loss), rows.is_whole and n_columns == 1, rows)
        training = replace(training, problem=replace(training.problem, fit_intercept=False))
        training = with_covariance(training, kernel + constant, torch.ones_like(training.ridges), _plan).placed()
        training = _at_mode(training, rows, outcomes(slice(None)))

    machine, report = solve_process(training, rows, np.ones(n_columns))
    intercept = constant * machine.expansion.coef.sum(0)
    machine = Machine(
        replace(machine.expansion, kernel=ScaledKernel(kernel), intercept=intercept),
        replace(machine.posterior, fit_intercept=settings.fit_intercept),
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

    def step(logs: Tensor, index: Array) -> Tensor:
        nonlocal coef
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
    search = Restarts(step, rows, parameters.steps, torch.full_like(parameters.steps, REACH))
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


def _at_mode(training: Training, rows: LikelihoodRows, outcomes: Outcomes) -> Training:
    """At the posterior's mode, Newton's next step is a weighted ridge fit that gives the same function. Return it."""
    coef, scores, converged = find_mode(prior_of(training, rows), outcomes)
    if not converged:
        message = "Newton's method stopped short of the posterior's mode. Give the kernel a smaller amplitude."
        warn(message, ConvergenceWarning)
    weights = outcomes.ridge_weights(scores)
    return replace(
        training.with_settings(dtype=torch.float64),
        problem=replace(training.problem, targets=scores + coef / weights, ridges=weights[:, 0].reciprocal()),
        rows=replace(training.rows, weights=weights[:, 0].cpu().numpy()),
    )


def _plan(training: Training) -> Plan:
    """Each of Newton's steps is a ridge fit in float64, and with centres it forms the whole normal matrix."""
    plan = training.with_settings(dtype=torch.float64).plan()
    hardware = training.settings.context.hardware
    flops = 3 * len(training.rows.weights) * (training.count or 0) ** 2
    normal_matrix_seconds = flops * hardware.float64_slowdown / hardware.flops
    return replace(plan, seconds=_USUAL_NEWTON_STEPS * max(plan.seconds, normal_matrix_seconds))
