"""Gaussian process classification, by Laplace's approximation."""

import math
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
from ridgeless.fitting.learning.gaussian import factor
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
_STRETCHES = np.geomspace(1, 3, 45).tolist()
# The kernel was learned from the rows that are left out, so a factor of e must gain this much log likelihood.
_STRETCH_PENALTY = 2.0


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
        holdout = Holdout.found(training) if learning.optimize else None
        total = class_observations(distinct, holdout)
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
        stretch = 1.0
        if holdout and not holdout.relatives and learning.scale_each_column and rows.is_whole and not training.count:
            stretch = _stretch(training, rows, outcomes(slice(None)))

    # Laplace's approximation has the factor det(I + WK) = det(K + W⁻¹)·det W for each degree of freedom.
    logdet = evidence.logdets[0] + np.log(training.rows.weights).sum()
    log_marginal = -at_mode - max(n_columns - 1, 1) * float(logdet) / 2
    likelihood = learning.likelihood(log_marginal, evidence.is_exact and n_columns == 1, rows)
    machine, report = as_machine(training, np.ones(n_columns), vecchia, rows.is_whole)
    coef = stretch * machine.expansion.coef
    machine = replace(
        machine,
        expansion=replace(machine.expansion, kernel=ScaledKernel(kernel), coef=coef, intercept=constant * coef.sum(0)),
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
        index = batch.places  # Near rows mostly share their class, so they get no more weight than the others.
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


def _stretch(at_mode: Training, rows: LikelihoodRows, outcomes: Outcomes) -> float:
    """Return the multiple of the mode that gives left-out rows the least loss, as a stand-in for the posterior's mean.

    Where classes do not overlap the posterior is skewed away from 0. Rows are left out of Newton's last ridge fit.
    """
    problem = at_mode.problem
    gram = rows.gram(problem.kernel.formula, np.arange(len(problem.ridges)))
    gram.diagonal().add_(problem.ridges)
    inverse = torch.cholesky_inverse(factor(gram))
    pivots = inverse.diagonal()[:, None]
    means = problem.targets - inverse @ problem.targets / pivots
    variances = (1 / pivots - problem.ridges[:, None]).clamp(min=0)
    logits = means / (1 + math.pi / 8 * variances).sqrt()
    # An imagined row that is spread over the classes keeps the factor down when no row is wrong.
    smoothing = 1 / (float(outcomes.weights.sum()) + 1)
    smoothed = Outcomes((1 - smoothing) * outcomes.shares + smoothing / (outcomes.freedom + 1), outcomes.weights)
    return min(_STRETCHES, key=lambda one: float(smoothed.loss(one * logits)) + _STRETCH_PENALTY * math.log(one))


def _plan(training: Training) -> Plan:
    """Each of Newton's steps is a ridge fit in float64, and with centres it forms the whole normal matrix."""
    plan = training.with_settings(dtype=torch.float64).plan()
    hardware = training.settings.context.hardware
    flops = 3 * len(training.rows.weights) * (training.count or 0) ** 2
    normal_matrix_seconds = flops * hardware.float64_slowdown / hardware.flops
    return replace(plan, seconds=_USUAL_NEWTON_STEPS * max(plan.seconds, normal_matrix_seconds))
