"""Class labels as Gaussian observations of logits, so that a weighted ridge fit can stand for a logistic one.

Each class has a logit against the rest. A row's classes share one precision, so they also share one factorisation.
It is the largest of theirs, because with any less the updates overshoot.
"""

import math

import torch
from torch import Tensor

# Φ(f/SLOPE) is within 0.01 of the logistic function of f.
SLOPE = 1.7
_MIN_PRECISION = 1e-4
# A Newton step moves a row's own logit by this much at most.
_MAX_LOGIT_STEP = 4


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
