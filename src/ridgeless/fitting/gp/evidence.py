"""What a marginal likelihood needs of all the rows."""

import math
from typing import NamedTuple

import numpy as np
import torch

from ridgeless.engine.planner import plan_factor
from ridgeless.engine.problem import split_by_ridge, standardise
from ridgeless.engine.solvers.trend import Trend
from ridgeless.fitting.rows import Array, Rows
from ridgeless.fitting.training import Training


class Evidence(NamedTuple):
    """With A = K + ridge·W⁻¹, and P its inverse less the trend's part: each target's yᵀPy and log(|A|·|HᵀA⁻¹H|)."""

    energies: Array
    logdets: Array
    is_exact: bool = False

    def log_marginal(self, rows: Rows, n_terms: int, amplitudes: Array, ridges: Array) -> float:
        """Return the examples' log likelihood. A target with no amplitude is a constant, and does not count."""
        varies = amplitudes > 0
        amplitudes = amplitudes[varies]
        noises = amplitudes * ridges[varies]
        freedom = len(rows.weights) - n_terms
        twice = self.energies[varies] / amplitudes + self.logdets[varies] + freedom * np.log(2 * math.pi * amplitudes)
        twice += np.log(rows.weights).sum() - np.log(rows.examples.weights).sum()
        if rows.merged and noises.all():  # The copies of a row scatter about their mean.
            twice += rows.scatter[varies] ** 2 / noises + rows.merged * np.log(2 * math.pi * noises)
        return float(-twice.sum() / 2)


def can_factor(training: Training) -> bool:
    return plan_factor(training.problem.shape, training.settings.context) is not None


def exact_evidence(training: Training) -> Evidence:
    """Factor A once for each distinct ridge."""
    problem = training.problem
    attempt = plan_factor(problem.shape, training.settings.context)
    assert attempt is not None
    basis = problem.terms.at(problem.points)
    offsets, _ = standardise(problem.targets, problem.fit_intercept)
    evidence = Evidence(np.empty(len(offsets)), np.empty(len(offsets)), is_exact=True)
    for columns, part in split_by_ridge(problem, training.ridges):
        targets = part.targets - offsets[columns]
        inverse = part.invert(attempt)
        solved, free = inverse.solve(torch.cat([basis, targets], dim=1)).tensor_split([basis.shape[1]], dim=1)
        coef, _ = Trend(basis, solved).eliminate(free)
        evidence.energies[columns.numpy()] = (coef * targets).sum(0).cpu().numpy()
        evidence.logdets[columns.numpy()] = inverse.logdet() + float(torch.logdet(basis.T @ solved))
        del inverse  # One factor must go before the next comes.
    return evidence
