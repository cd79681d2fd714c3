"""Class probabilities, averaged over normal latent scores."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr
from scipy.stats import kstwobign

Array = NDArray[np.float64]


def averaged_logits(mean: Array, variance: Array) -> Array:
    """Return the log odds of E[σ(f)] for one score f in a row, or logits whose softmax is about E[softmax(f)]."""
    if mean.ndim == 2:
        return mean / np.sqrt(1 + np.pi / 8 * variance)  # This is MacKay's approximation.
    # A logistic variable is 2·k·z, for a normal z and a k of Kolmogorov's law.
    # So E[σ(f)] = E[Φ(mean/√(variance + 4k²))].
    nodes = np.geomspace(0.25, 5, 32)
    odds = np.full((2, len(mean)), -np.inf)
    for node, weight in zip(nodes, kstwobign.logpdf(nodes) + np.log(nodes), strict=True):
        odds = np.logaddexp(odds, weight + log_ndtr(np.stack([mean, -mean]) / np.sqrt(variance + 4 * node**2)))
    return odds[0] - odds[1]
