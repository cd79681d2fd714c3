"""The one way from scores to probabilities."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ridgeless.model.expansion import Array

# A least-squares score s estimates a probability, so a logit should follow log s until s is lost in noise.
# The link mixes s itself with logarithms that level off at these values.
KNEES = (0.03, 0.15)
# This keeps the link rising, so that the highest score gives the likeliest class.
_LEAST_SLOPE = 1e-3


@dataclass(frozen=True, eq=False)
class Link:
    """It gives each class a logit: slopes·(s, asinh(s/knee), ...) of the class's share s.

    Without slopes, each score is the log odds of its class against the rest.
    """

    slopes: Array | None
    averaged: bool = False  # The scores are first averaged over their posterior, with `averaged_logits`.

    @classmethod
    def softmax(cls, averaged: bool = False) -> "Link":
        """Return the link for scores that are logits already."""
        return cls(np.array([1.0, 0, 0]), averaged)

    @classmethod
    def fit(cls, shares: Array, truth: Array, weights: Array, n_distinct: int) -> "Link":
        """Minimise the log loss of left-out `shares` against the 0/1 `truth`, both of shape (n_rows, n_classes)."""
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        basis = _basis(torch.tensor(shares, device="cpu")).numpy()
        weights = weights / weights.sum()
        # Half an imagined row that is spread over the classes keeps the slopes finite when no row is wrong.
        smoothing = 0.5 / (n_distinct + 1)
        truth = (1 - smoothing) * truth + smoothing / truth.shape[1]

        def log_loss(slopes: Array) -> tuple[float, Array]:
            logs = log_softmax(basis @ slopes, axis=1)
            value = -weights @ (truth * logs).sum(1)
            gradient = np.einsum("i,ic,ick->k", weights, np.exp(logs) - truth, basis)
            return value, gradient

        bounds = [(_LEAST_SLOPE, None)] + [(0, None)] * len(KNEES)
        options = {"ftol": 0, "gtol": 1e-12, "maxiter": 200}
        found = minimize(log_loss, np.ones(len(bounds)), jac=True, bounds=bounds, method="L-BFGS-B", options=options)
        return cls(found.x)

    def logits(self, scores: Tensor) -> Tensor:
        """Turn scores of shape (..., n_columns) into logits of shape (..., n_classes)."""
        if self.slopes is not None:
            return _basis(class_shares(scores)) @ scores.new_tensor(self.slopes)
        if scores.shape[-1] == 1:
            scores = torch.cat([-scores, scores], dim=-1)
        return logsigmoid(scores)


def class_shares(scores: Tensor) -> Tensor:
    """Give each class a column that aims at 0 and 1. A single column, which aims at ±1, speaks for two classes."""
    if scores.shape[-1] > 1:
        return scores
    return (1 + torch.cat([-scores, scores], dim=-1)) / 2


def class_scores(shares: Tensor) -> Tensor:
    """Undo `class_shares`."""
    if shares.shape[-1] > 2:
        return shares
    return shares[..., 1:] - shares[..., :1]


def averaged_logits(mean: Array, variance: Array) -> Array:
    """Return the log odds of E[σ(f)] for one normal score f, or for several, logits that give about E[softmax(f)]."""
    from scipy.special import log_ndtr
    from scipy.stats import kstwobign

    if mean.shape[1] > 1:
        return mean / np.sqrt(1 + np.pi / 8 * variance)  # This is MacKay's approximation.
    # A logistic variable is 2·k·z, for a normal z and a k of Kolmogorov's law.
    # So E[σ(f)] = E[Φ(mean/√(variance + 4k²))].
    nodes = np.geomspace(0.25, 5, 32)
    log_weights = kstwobign.logpdf(nodes) + np.log(nodes)
    both = np.stack([mean, -mean])
    log_chances = np.full(both.shape, -np.inf)
    for node, log_weight in zip(nodes, log_weights, strict=True):
        log_chances = np.logaddexp(log_chances, log_weight + log_ndtr(both / np.sqrt(variance + 4 * node**2)))
    return log_chances[0] - log_chances[1]


def _basis(shares: Tensor) -> Tensor:
    bends = [(shares / knee).asinh() for knee in KNEES]
    return torch.stack([shares, *bends], dim=-1)
