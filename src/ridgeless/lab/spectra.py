"""What the eigenvalues of K/N on a sample of N rows say about a fit to n ≤ N rows.

A fit learns the share Lᵢ = λᵢ/(λᵢ + κ) of the target along eigenvector i, and n rows pay for n such shares. Its test
mse is what it leaves unlearned times E₀ = n/(n − ΣLᵢ²) (Simon et al., arXiv:2110.03922). That is for the spectrum of
the whole population. The formulas here are for a sample's, whose rows are both the training and the test rows, and
they become Simon's as N grows. They are written in rᵢ = 1/(λᵢ + κ), so that they hold at n = N, where κ is 0.

They give every row the same leverage, which real rows lack: one handwritten 1 is much like another. `Spectrum` also has
the eigenvectors, which give each row its own, as in leave-one-out. That is exact at n = N, and overstates how the rows
differ in a smaller fit, so the correction is raised to the power n/N.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from ridgeless.errors import InputError
from ridgeless.fitting.rows import Array

_EPSILON = np.finfo(float).eps


def effective_dimension(eigenvalues: ArrayLike, n: int, ridge: float = 1.0) -> float:
    """Return Σ λ/(λ + ridge/n), the number of directions that n rows fix against this ridge.

    Parameters
    ----------
    eigenvalues : array of shape (n_sample_rows,)
        All eigenvalues of K/N on a sample of N rows, as `lab.spectrum` gives them.
    n : int
    ridge : float
        It is added to the diagonal of K, as the estimators' is.
    """
    values = _positive(eigenvalues)
    return float(np.sum(values / (values + ridge / n)))


def interpolation_cost(eigenvalues: ArrayLike, n: int, ridge: float = 0.0) -> float:
    """Return E₀, the test mse of a fit to n rows of pure noise of variance 1. The least possible is 1.

    Parameters
    ----------
    eigenvalues : array of shape (n_sample_rows,)
    n : int
        At most the number of eigenvalues.
    ridge : float
    """
    values = _positive(eigenvalues)
    r = _resolvent(values, n, ridge)
    return float(n / (ridge * r.mean() + (values @ r**2) * r.sum() / (r @ r)))


def predicted_mse(eigenvalues: ArrayLike, target_power: ArrayLike, n: int, ridge: float = 0.0) -> float:
    """Return the expected test mse of a fit to n rows: E₀ times the target's power that is left unlearned.

    Parameters
    ----------
    eigenvalues, target_power : array of shape (n_sample_rows,)
        The powers sum to the targets' mean square, noise included.
    n : int
        At most the number of eigenvalues.
    ridge : float
    """
    r = _resolvent(_positive(eigenvalues), n, ridge)
    unlearned = len(r) * np.average(np.asarray(target_power, float), weights=r**2)
    return interpolation_cost(eigenvalues, n, ridge) * float(unlearned)


def _positive(eigenvalues: ArrayLike) -> Array:
    """Raise the eigenvalues that round-off has made zero or negative."""
    values = np.asarray(eigenvalues, float)
    return np.where(values > 0, values, _EPSILON * values.max())


def _resolvent(values: Array, n: int, ridge: float) -> Array:
    """Return 1/(λ + κ) at the κ for which the learned shares and the ridge use up n rows."""
    if not (0 < n <= len(values) and ridge >= 0):
        raise InputError(f"n must be from 1 to the {len(values):,} eigenvalues, and the ridge 0 or more.")

    def surplus(log_kappa: float) -> float:
        r = 1 / (values + math.exp(log_kappa))
        return float(values @ r + ridge * r.mean() - n)

    low = math.log(1e-9 * values.min())
    high = math.log(2 * (values.sum() + ridge) / n)
    log_kappa = brentq(surplus, low, high) if surplus(low) > 0 else low
    return 1 / (values + math.exp(log_kappa))


class Prediction(NamedTuple):
    mse: float
    relative_error: float  # the standard error as a share of the mse
    correction: float  # the factor that the rows' own leverages contribute


@dataclass(frozen=True, eq=False)
class Spectrum:
    values: Array  # of K/N, largest first
    vectors: Array  # as columns

    @classmethod
    def of(cls, matrix: Array) -> "Spectrum":
        values, vectors = np.linalg.eigh(matrix)
        return cls(_positive(values[::-1] / len(matrix)), np.ascontiguousarray(vectors[:, ::-1]))

    def power(self, targets: Array) -> Array:
        """Return the mean square of targets of shape (N, columns) along each eigenvector, summed over the columns."""
        return np.square(self.vectors.T @ targets).sum(axis=1) / len(targets)

    def is_resolved(self, n: int, ridge: float = 0.0) -> bool:
        """Say whether the eigenvalues on which a fit to n rows turns are well above round-off."""
        return bool(1 / _resolvent(self.values, n, ridge).max() > 100 * _EPSILON * self.values[0])

    def cost(self, n: int) -> float:
        """Return the interpolant's E₀, with each row's own leverage."""
        r = _resolvent(self.values, n, 0.0)
        left_out = self._squared_vectors @ r**2 / (self._squared_vectors @ r) ** 2
        return interpolation_cost(self.values, n) * _correction(left_out, np.mean(r**2) / r.mean() ** 2, n)

    def predict(self, targets: Sequence[Array], n: int, ridge: float) -> list[Prediction]:
        """Predict the test mse of a fit to n rows, for each of several targets of shape (N, columns)."""
        r = _resolvent(self.values, n, ridge)
        diagonal = self._squared_vectors @ r
        along = self.vectors.T @ np.hstack(targets)
        coefs = self.vectors @ (r[:, None] * along)
        found = []
        for part, coef in zip(np.hsplit(along, len(targets)), np.hsplit(coefs, len(targets)), strict=True):
            squares = np.square(coef).sum(axis=1)
            left_out = squares / diagonal**2
            correction = _correction(left_out, squares.mean() / r.mean() ** 2, n)
            mse = correction * predicted_mse(self.values, np.square(part).sum(axis=1) / len(r), n, ridge)
            found.append(Prediction(mse, float(left_out.std() / left_out.mean() / math.sqrt(len(r))), correction))
        return found

    @cached_property
    def _squared_vectors(self) -> Array:
        return np.square(self.vectors)


def _correction(left_out: Array, with_equal_leverage: float, n: int) -> float:
    """Set the rows' squared errors when left out against what their mean would be if all had one leverage."""
    return float((left_out.mean() / with_equal_leverage) ** (n / len(left_out)))
