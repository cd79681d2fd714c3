"""The quantities in the paper's theory. Where a constant is unknown, a function gives the shape alone."""

import numpy as np
from numpy.typing import ArrayLike

from ridgeless.estimators.rows import Array


def margins(scores: Array, labels: Array) -> Array:
    """y·f(x) for ±1 scores and 0/1 labels; for one score a class, the true class's lead over the best other."""
    if scores.shape == labels.shape:
        return (2 * labels - 1) * scores
    own = np.arange(scores.shape[1]) == labels[:, None]
    return scores[own] - np.where(own, -np.inf, scores).max(axis=1)


def overfitting_margin(margins: Array, share: float = 0.5) -> float:
    """The largest t for which the fit t-overfits: no training error, and a margin of t on `share` of the rows.

    It is 0 while a row is misclassified.
    """
    ranked = np.sort(margins, axis=None)[::-1]
    return float(ranked[int(np.ceil(share * len(ranked))) - 1]) if ranked[-1] > 0 else 0.0


def rademacher_bound(norm: ArrayLike, n: ArrayLike, margin: float = 1.0) -> Array:
    """√(c/n) with c = (2‖f‖/γ)², for k(x, x) = 1: twice the Rademacher complexity of the ball of f, over γ.

    It bounds the test error less the training loss at margin γ, up to a confidence term.
    """
    return 2 * np.asarray(norm) / (margin * np.sqrt(n))


def norm_bound(norm: ArrayLike, n: ArrayLike, a: float = 2, b: float = 1, c1: float = 0, c2: float = 1) -> Array:
    """C₁ + C₂‖f‖ᵃ/nᵇ, the form that most bounds for kernel machines take. The defaults are a shape."""
    return c1 + c2 * np.power(norm, a, dtype=float) / np.power(n, b, dtype=float)


def fat_shattering_bound(norm: ArrayLike, n: ArrayLike, d: ArrayLike, margin: float = 0.5) -> Array:
    """The shape √(fat/n) with fat = logᵈ(‖f‖/γ), for smooth kernels on ℝᵈ. Its constant is unknown.

    It is infinite where it passes the range of a float.
    """
    with np.errstate(over="ignore"):
        return np.log(np.maximum(np.divide(norm, margin), 1)) ** np.divide(d, 2) / np.sqrt(n)


def norm_growth(n: ArrayLike, d: int, a: float, b: float) -> Array:
    """A·exp(B·n^(1/d)): by the paper's theorem, the least norm that t-overfits noisy data with a smooth kernel."""
    return a * np.exp(b * np.power(n, 1 / d))


def fit_norm_growth(n: ArrayLike, norm: ArrayLike, d: int) -> tuple[float, float]:
    """The theorem leaves A and B unknown. Fit them by least squares on log ‖f‖."""
    b, log_a = np.polyfit(np.power(n, 1 / d), np.log(norm), 1)
    return float(np.exp(log_a)), float(b)


def cover_hart_bound(bayes_risk: ArrayLike, classes: int = 2) -> Array:
    """R(2 − R·k/(k − 1)), which is 2R(1 − R) for two classes: the most that 1-NN errs as n → ∞."""
    risk = np.asarray(bayes_risk)
    return risk * (2 - risk * classes / (classes - 1))
