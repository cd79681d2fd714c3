"""The function of a `KernelRidge`, whose kernels are scikit-learn's."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.kernels import Gaussian, Kernel
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.function import Function, Reduction
from ridgeless.model.resources import Resources

TILE = 1024


@dataclass(frozen=True, eq=False)
class PairwiseKernel:
    """The arguments of scikit-learn's `pairwise_kernels`."""

    metric: Any
    gamma: float | None
    degree: float
    coef0: float
    parameters: dict[str, Any] | None

    def __call__(self, x: Any, z: Any) -> Array:
        from sklearn.metrics import pairwise_kernels

        if callable(self.metric):
            parameters = self.parameters or {}
        else:
            parameters = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        return pairwise_kernels(x, z, metric=self.metric, filter_params=True, **parameters)

    def precision(self, x: Any, z: Any) -> np.dtype[Any]:
        """Return the precision of scikit-learn's kernel matrix."""
        entry = x if self.metric == "precomputed" else self(x[:1], z[:1])
        return np.dtype(np.float32 if entry.dtype == np.float32 else np.float64)

    def in_torch(self, *rows: Any) -> ScaledKernel | None:
        """Return the same kernel as the engine computes it, if it can for these rows. NumPy's threads slow torch's."""
        gamma = 1 / rows[0].shape[1] if self.gamma is None else self.gamma
        if self.metric == "rbf" and gamma > 0:
            return ScaledKernel(Gaussian(), math.sqrt(0.5 / gamma))
        if any(map(sparse.issparse, rows)):
            return None
        if self.metric == "linear":
            return ScaledKernel(_PairwisePolynomial())
        if self.metric in ("poly", "polynomial"):
            return ScaledKernel(_PairwisePolynomial(gamma, self.coef0, self.degree))
        return None


@dataclass(frozen=True, eq=False)
class Pairwise(Function):
    """The function f(x) = Σⱼ coefⱼ·kernel(x, centreⱼ), in the precision that scikit-learn would give it."""

    kernel: PairwiseKernel
    centres: Any
    coef: Array
    ridges: Array

    @property
    def rows(self) -> Array:
        return self.centres

    @property
    def has_distances(self) -> bool:
        return False

    def as_gaussian(self) -> Expansion | None:
        """Return the same function as an expansion, if the kernel is this library's Gaussian."""
        kernel = self.kernel.in_torch(self.centres)
        if kernel is None or not isinstance(kernel.formula, Gaussian):
            return None
        return self._expansion(kernel)

    def scores(self, x: Array, resources: Resources, then: Reduction = np.asarray) -> Array:
        if self.kernel.metric == "precomputed":
            return then(x @ self.coef)
        x = by_rows(x)
        centres = by_rows(self.centres)
        kernel = self.kernel.in_torch(x, centres)
        if self.kernel.metric == "linear":
            scores = x @ (centres.T @ self.coef.astype(np.float64))
        elif kernel is not None:
            scores = self._expansion(kernel).predict(x, resources.context())
        else:
            scores = np.zeros((x.shape[0], self.coef.shape[1]))
            for rows in spans(x.shape[0], TILE):
                for part in spans(centres.shape[0], TILE):
                    scores[rows] += self.kernel(x[rows], centres[part]) @ self.coef[part]
        dtype = np.result_type(self.kernel.precision(x, centres), self.coef)
        return then(scores.astype(dtype))

    @property
    def equations(self) -> NoReturn:
        self.require_distances()

    def require_distances(self) -> NoReturn:
        _refuse("novelty, explanations or suspects")

    def std(self, x: Array, resources: Resources) -> NoReturn:
        _refuse("standard deviation")

    def to_module(self) -> NoReturn:
        _refuse("network")

    def _expansion(self, kernel: ScaledKernel) -> Expansion:
        coef = self.coef.astype(np.float64)
        return Expansion(kernel, as_floats(self.centres), coef, np.zeros(coef.shape[1]))


@dataclass(frozen=True)
class _PairwisePolynomial(Kernel):
    """(gamma·x·z + coef0)^degree, which by default is the linear kernel."""

    gamma: float = 1.0
    coef0: float = 0.0
    degree: float = 1

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        block = matmul(x * self.gamma, z.T).add_(self.coef0).pow_(self.degree)
        if x.dtype == torch.float64:  # A fit that overflows float32 goes on in float64.
            require_finite(block)
        return block


def require_finite(block: Tensor) -> None:
    if not block.sum().isfinite():
        raise InputError("The kernel matrix contains NaN or infinity. Check the kernel's parameters, or scale X.")


def by_rows(x: Any) -> Any:
    return x.tocsr() if sparse.issparse(x) else x


def as_floats(x: Any) -> Any:
    if sparse.issparse(x):
        return sparse.csr_array(x.astype(np.float64))
    return np.ascontiguousarray(x, np.float32 if x.dtype == np.float32 else np.float64)


def _refuse(what: str) -> NoReturn:
    raise InputError(f"A KernelRidge has no {what}. Fit a KernelRegressor instead.")
