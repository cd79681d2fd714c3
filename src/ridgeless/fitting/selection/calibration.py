"""From left-out scores to probabilities, and from left-out residuals to intervals."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

Array = NDArray[Any]

# A least-squares score s estimates a probability, so a logit should follow log s until s is lost in
# noise. The link mixes s itself with logarithms that level off at these values.
KNEES = (0.03, 0.15)
_LEAST_SLOPE = 1e-3  # This keeps the link rising, so that the highest score gives the likeliest class.


def fit_link(scores: Array, targets: Array, weights: Array, rows: int) -> Array:
    """Find the slopes that minimise the log loss of 0/1 `targets`, both (n, classes), from so many distinct `rows`."""
    basis = _basis(scores)
    shares = weights / weights.sum()
    # Half an imagined row that is spread over the classes keeps the slopes finite when no row is wrong.
    doubt = 0.5 / (rows + 1)
    targets = (1 - doubt) * targets + doubt / targets.shape[1]

    def log_loss(slopes: Array) -> tuple[float, Array]:
        logs = log_softmax(basis @ slopes, axis=1)
        return -shares @ (targets * logs).sum(1), np.einsum("i,ic,ick->k", shares, np.exp(logs) - targets, basis)

    bounds = [(_LEAST_SLOPE, None)] + [(0, None)] * len(KNEES)
    options = {"ftol": 0, "gtol": 1e-12, "maxiter": 200}
    return minimize(log_loss, np.ones(len(bounds)), jac=True, bounds=bounds, method="L-BFGS-B", options=options).x


def probabilities(scores: Array, slopes: Array) -> Array:
    return softmax(_basis(scores) @ slopes, axis=-1)


def _basis(scores: Array) -> Array:
    return np.stack([scores, *(np.arcsinh(scores / knee) for knee in KNEES)], axis=-1)


def half_widths(errors: Array, weights: Array, coverage: float) -> Array:
    """Return each column's conformal quantile: rank ⌈coverage·(n + 1)⌉ for equal weights."""
    n = len(errors)
    level = coverage * (n + 1) / n
    if level > 1:
        warnings.warn(
            f"{n} left-out rows can promise a coverage of {n / (n + 1):.1%} at most. The intervals span their "
            "largest error. Give more rows, or ask for less.",
            stacklevel=3,
        )
    return np.quantile(errors, min(level, 1), axis=0, weights=weights, method="inverted_cdf")
