"""The theory of the paper and of later work. Where a constant is unknown, a function gives the shape alone."""

import numpy as np
from numpy.typing import ArrayLike

from ridgeless.fitting.rows import Array
from ridgeless.lab.spectra import effective_dimension, interpolation_cost, predicted_mse

__all__ = [
    "cover_hart_bound", "effective_dimension", "fat_shattering_bound", "fit_norm_growth", "interpolation_cost",
    "margins", "norm_bound", "norm_growth", "overfitting_margin", "predicted_mse", "rademacher_bound",
]  # fmt: skip


def margins(scores: Array, labels: Array) -> Array:
    """Return each row's margin: y·f(x) for two classes, or else the true class's lead over the best other.

    Parameters
    ----------
    scores : ndarray of shape (n_rows,) or (n_rows, n_classes)
    labels : ndarray of shape (n_rows,)
        Class numbers from 0. With scores of the same shape they are 0 or 1, and stand for y = ±1.
    """
    if scores.shape == labels.shape:
        return (2 * labels - 1) * scores
    own = np.arange(scores.shape[1]) == labels[:, None]
    return scores[own] - np.where(own, -np.inf, scores).max(axis=1)


def overfitting_margin(margins: Array, share: float = 0.5) -> float:
    """Return the largest t for which the fit t-overfits, or 0 while a row is misclassified.

    Parameters
    ----------
    margins : ndarray of shape (n_rows,)
    share : float in (0, 1]
        The share of the rows that must have a margin of t.
    """
    ranked = np.sort(margins, axis=None)[::-1]
    return float(ranked[int(np.ceil(share * len(ranked))) - 1]) if ranked[-1] > 0 else 0.0


def rademacher_bound(norm: ArrayLike, n: ArrayLike, margin: float = 1.0) -> Array:
    """Return 2‖f‖/γ√n, which bounds the test error less the training loss, up to a confidence term.

    Parameters
    ----------
    norm, n : float or array of shape (n_fits,)
        The RKHS norm ‖f‖, for a kernel with k(x, x) = 1, and the number of training rows.
    margin : float
        The margin γ at which the training loss is counted.
    """
    return 2 * np.asarray(norm) / (margin * np.sqrt(n))


def norm_bound(norm: ArrayLike, n: ArrayLike, a: float = 2, b: float = 1, c1: float = 0, c2: float = 1) -> Array:
    """Return C₁ + C₂‖f‖ᵃ/nᵇ, the form that most bounds for kernel machines take.

    Parameters
    ----------
    norm, n : float or array of shape (n_fits,)
    a, b, c1, c2 : float
        The constants are unknown, so the defaults give only a shape.
    """
    return c1 + c2 * np.power(norm, a, dtype=float) / np.power(n, b, dtype=float)


def fat_shattering_bound(norm: ArrayLike, n: ArrayLike, d: ArrayLike, margin: float = 0.5) -> Array:
    """Return the shape √(logᵈ(‖f‖/γ)/n) for smooth kernels on ℝᵈ, or infinity where it overflows.

    Parameters
    ----------
    norm, n, d : float or array of shape (n_fits,)
    margin : float
    """
    with np.errstate(over="ignore"):
        return np.log(np.maximum(np.divide(norm, margin), 1)) ** np.divide(d, 2) / np.sqrt(n)


def norm_growth(n: ArrayLike, d: int, a: float, b: float) -> Array:
    """Return A·exp(B·n^(1/d)), the theorem's least norm that t-overfits noisy data with a smooth kernel.

    Parameters
    ----------
    n : float or array of shape (n_sizes,)
    d, a, b : float
        The number of features, and the constants that `fit_norm_growth` gives.
    """
    return a * np.exp(b * np.power(n, 1 / d))


def fit_norm_growth(n: ArrayLike, norm: ArrayLike, d: int) -> tuple[float, float]:
    """Return the theorem's unknown A and B, fitted by least squares on log ‖f‖.

    Parameters
    ----------
    n, norm : array of shape (n_fits,)
    d : int
    """
    b, log_a = np.polyfit(np.power(n, 1 / d), np.log(norm), 1)
    return float(np.exp(log_a)), float(b)


def cover_hart_bound(bayes_risk: ArrayLike, classes: int = 2) -> Array:
    """Return the most that 1-NN errs as n → ∞: R(2 − R·k/(k − 1)), which is 2R(1 − R) for two classes.

    Parameters
    ----------
    bayes_risk : float or array of shape (n_levels,)
    classes : int
    """
    risk = np.asarray(bayes_risk)
    return risk * (2 - risk * classes / (classes - 1))
