"""Class labels, counts and quantiles as Gaussian observations, so that a weighted ridge fit can stand for their loss.

Each class has a logit against the rest. A row's classes share one precision, so they also share one factorisation.
It is the largest of theirs, because with any less the updates overshoot.
"""

import math
from statistics import NormalDist

import torch
from torch import Tensor

# Φ(f/SLOPE) is within 0.01 of the logistic function of f.
SLOPE = 1.7
_MIN_PRECISION = 1e-4
# A Newton step moves a row's own logit by this much at most.
_MAX_LOGIT_STEP = 4
_MAX_LOG_RATE_STEP = 2
# The kink of a quantile's loss is rounded off over this share of the errors' usual size.
_KINK_WIDTH = 0.25
# In learning, an error of more deviations than these counts as if it had just so many.
_MOST_DEVIATIONS = 3


def propagated(means: Tensor, variances: Tensor, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return expectation propagation's targets and precisions, in probits, from each row's left-out prediction.

    The means and the ±1 signs have shape (n, c), and the variances (n, 1). See Rasmussen and Williams, section 3.6.
    The third result is the number of classes that a row tells of: their total curvature over the largest.
    """
    spread = (1 + variances).sqrt()
    margins = signs * means / spread
    ratios = math.sqrt(2 / math.pi) / torch.special.erfcx(-margins / math.sqrt(2))  # This is φ/Φ.
    curvatures = (ratios * (margins + ratios)).clamp(1e-12, 1) / spread.square()
    largest = curvatures.amax(1, keepdim=True)
    variance_ratios = (1 - variances * largest).clamp(min=1e-6)
    precisions = (largest / variance_ratios).clamp(min=_MIN_PRECISION)
    targets = means + signs * ratios / spread * (variances + 1 / precisions)
    counts = curvatures.sum(1, keepdim=True) / largest
    return targets, precisions, counts


def linearised(logits: Tensor, signs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the targets and the precisions of a Newton step on the log loss from these logits."""
    chances = logits.sigmoid()
    slopes = (signs + 1) / 2 - chances
    curvatures = torch.maximum(chances * (1 - chances), slopes.abs() / _MAX_LOGIT_STEP)
    precisions = curvatures.amax(1, keepdim=True).clamp(min=_MIN_PRECISION)
    return logits + slopes / precisions, precisions


def linearised_rates(logs: Tensor, counts: Tensor, weights: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Return the same for the Poisson loss, from the rates' logarithms. A row of the mean rate has the precision 1.

    The `ridge`, as a share of k(x, x), already holds each row's step back, so only the rest is added to its curvature.
    """
    mean = weights @ counts / weights.sum()
    rates = (logs - logs.max()).exp()
    rates *= weights @ counts / (weights @ rates)  # The best intercept has a closed form, and saves several steps.
    rates = rates.maximum(_MIN_PRECISION * mean)
    curvatures = torch.maximum(rates, (counts - rates) / _MAX_LOG_RATE_STEP - ridge * mean / weights[:, None])
    return rates.log() + (counts - rates) / curvatures, curvatures / mean


def linearised_quantile(scores: Tensor, values: Tensor, quantile: float, error_size: float) -> tuple[Tensor, Tensor]:
    """Return the same for the pinball loss, with its kink rounded off as in Fasiolo et al. (arXiv:1707.03307).

    Its slope is then σ((score − value)/width) − quantile. The curvature vanishes far from the kink, so the secant to
    the slope's zero takes its place. The mean precision is the quantile's efficiency under normal errors.
    """
    width = _KINK_WIDTH * error_size
    zero = math.log(quantile / (1 - quantile))
    beyond = (scores - values) / width - zero
    beyond = beyond.where(beyond.abs() > 1e-4, 1e-4)
    secants = ((zero + beyond).sigmoid() - quantile) / beyond
    density = NormalDist().pdf(NormalDist().inv_cdf(quantile))
    return values + width * zero, secants * density / (_KINK_WIDTH * quantile * (1 - quantile))


def robust_precisions(errors: Tensor, variances: Tensor) -> Tensor:
    """Return precisions that keep wild values from steering a kernel, from their left-out errors."""
    return (_MOST_DEVIATIONS**2 * variances / errors.square()).clamp(1e-8, 1)
