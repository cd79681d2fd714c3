"""An exact posterior as plain matrices: quick for a few new rows, differentiable, and easy to give more rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.linalg import solve_triangular

from ridgeless.engine.backends.points import Points
from ridgeless.engine.solvers.terms import Terms
from ridgeless.kernels.base import copies_for_autograd
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import by_spans, spans
from ridgeless.model.expansion import Array, Expansion, KernelUnits, as_dense
from ridgeless.model.posterior import Posterior
from ridgeless.model.vecchia.prior import deviation, robust_factor

_CPU = torch.device("cpu")
_ROWS_AT_ONCE = 256
# While a factor is made or grows, this many matrices of its size are alive.
_COPIES = 4
_ROUND_OFF = 1e-12


def dense_bytes(n_rows: int, ridges: Array) -> int:
    return 8 * n_rows * (_COPIES * n_rows * len(set(ridges.tolist())) + 8 * _ROWS_AT_ONCE)


@dataclass(frozen=True, eq=False)
class DensePosterior:
    """For each distinct ridge it holds, on the CPU, a whitener L⁻¹ and log det A, with L Lᵀ = A = K + ridge·W⁻¹."""

    kernel: ScaledKernel
    posterior: Posterior
    points: Points
    whiteners: list[Tensor]
    logdets: list[float]

    @classmethod
    def of(cls, expansion: Expansion, posterior: Posterior) -> "DensePosterior":
        x = as_dense(expansion.centres)
        points = Points.of(x, expansion.kernel, _CPU)
        nothing = torch.empty(0, 0, dtype=torch.float64, device=_CPU)
        count = len(np.unique(posterior.ridges))
        return cls(expansion.kernel, posterior, points[:0], [nothing] * count, [0.0] * count).extended(x, posterior)

    def extended(self, x: Array, posterior: Posterior) -> "DensePosterior":
        """Take all the rows, of which the first are the present ones. Each that is new, or heavier, costs n²."""
        n = len(self.points)
        points = self.points.with_rows(x)
        z = points.load(self.kernel)
        gram = z.new_empty(0, n)
        if len(z) > n:
            gram = by_spans(lambda rows: self.kernel.tile(z[n:][rows], z), len(z) - n, _ROWS_AT_ONCE)
        inverse_weights = torch.tensor(posterior.inverse_weights[n:], device=_CPU)
        drops = self.posterior.inverse_weights[:n] - posterior.inverse_weights[:n]
        whiteners = []
        logdets = []
        for ridge, old, logdet in zip(np.unique(posterior.ridges).tolist(), self.whiteners, self.logdets, strict=True):
            whitener = _bordered(old, gram, (ridge * inverse_weights).nan_to_num(0).clamp(max=1e300))
            logdet -= 2 * float(whitener.diagonal()[n:].log().sum())
            for row in np.flatnonzero(drops > _ROUND_OFF * posterior.inverse_weights[:n]).tolist():
                logdet += _lower_noise(whitener, row, ridge * drops[row])
            whiteners.append(whitener)
            logdets.append(logdet)
        return DensePosterior(self.kernel, posterior, points, whiteners, logdets)

    @cached_property
    def terms(self) -> Terms:
        return Terms.on(self.points, self.posterior.fit_intercept, self.posterior.linear)

    @cached_property
    def trends(self) -> list[tuple[Tensor, Tensor]]:
        """For each ridge, the Q and the R of L⁻¹H."""
        basis = self.terms.at(self.points)
        return [tuple(torch.linalg.qr(whitener @ basis)) for whitener in self.whiteners]

    @cached_property
    def matrices(self) -> "_Matrices":
        return _Matrices(self)

    def scores_and_std(self, expansion: Expansion, x: Array) -> tuple[Array, Array]:
        if len(x) > _ROWS_AT_ONCE:
            parts = [self.scores_and_std(expansion, x[rows]) for rows in spans(len(x), _ROWS_AT_ONCE)]
            scores, std = map(np.concatenate, zip(*parts, strict=True))
            return scores, std
        x = np.array(x, dtype=np.float64)
        matrices = self.matrices
        z = self.kernel.to_coordinates(torch.from_numpy(x - matrices.middle))
        k = self.kernel.tile(z, matrices.coordinates).numpy(force=True)
        prior = self.kernel.diagonal(z).numpy(force=True) if matrices.level is None else matrices.level
        variances = np.array(_variances(x, k, prior, *matrices.arrays))[matrices.places].T
        return k @ expansion.coef + expansion.trend(x), np.sqrt(np.maximum(variances, 0)) * self.posterior.amplitudes


def _bordered(old: Tensor, gram: Tensor, noises: Tensor) -> Tensor:
    """With V = L⁻¹K₁₂ and C Cᵀ = A₂₂ − VᵀV, the whitener gains the rows C⁻¹[−VᵀL⁻¹, I]. `gram` is [K₂₁, K₂₂]."""
    n = len(old)
    half = gram[:, :n] @ old.T
    schur = torch.addmm(gram[:, n:], half, half.T, alpha=-1)
    schur.diagonal().add_(noises)
    whitener = gram.new_zeros(gram.shape[1], gram.shape[1])
    whitener[:n, :n] = old
    whitener[n:, :n] = -half @ old
    whitener[n:, n:].diagonal().fill_(1)
    whitener[n:] = solve_triangular(robust_factor(schur, gram[:, n:].diagonal()), whitener[n:], upper=False)
    return whitener


def _lower_noise(whitener: Tensor, row: int, drop: float) -> float:
    """Take `drop` off one entry of A's diagonal, by stretching the whitener along that row's column of it.

    Return the change in log det A.
    """
    column = whitener[:, row].clone()
    squared_norm = float(column @ column)
    left = 1 - drop * squared_norm
    whitener.addr_(column, column @ whitener, alpha=(left**-0.5 - 1) / squared_norm)
    return math.log(left)


class _Matrices:
    """What `_variances` takes, as tensors and as arrays. For one row, arrays take a third of the time."""

    def __init__(self, dense: DensePosterior) -> None:
        assert dense.points.centre is not None
        self.middle = dense.points.centre.numpy()
        self.coordinates = dense.points.load(dense.kernel)
        # A stationary kernel has the same k(x, x) everywhere.
        self.level = float(dense.kernel.diagonal(self.coordinates[:1])) if dense.kernel.is_stationary() else None
        self.places = np.unique(dense.posterior.ridges, return_inverse=True)[1]
        mixings = [solve_triangular(r, dense.terms.mixing, upper=True, left=False) for _, r in dense.trends]
        self.tensors = [dense.terms.origin]
        for whitener, (q, _), mixing in zip(dense.whiteners, dense.trends, mixings, strict=True):
            self.tensors += [whitener, q, mixing]
        self.arrays = [tensor.numpy() for tensor in self.tensors]


def _variances(x: Any, k: Any, prior: Any, origin: Any, *matrices: Any) -> list[Any]:
    """Return k(x, x) − ‖v‖² + ‖hR⁻¹ − vQ‖² for each ridge, with v = L⁻¹k. It takes arrays, or tensors."""
    shifted = x[:, : len(origin)] - origin
    found = []
    for first in range(0, len(matrices), 3):
        whitener, q, mixing = matrices[first : first + 3]
        v = k @ whitener.T
        unexplained = shifted @ mixing[1:] + mixing[0] - v @ q
        found.append(prior - (v * v).sum(1) + (unexplained * unexplained).sum(1))
    return found


class Deviation(KernelUnits):
    """The posterior's standard deviation, of shape (..., n_columns). A batch of m rows takes m × n of memory."""

    amplitudes: Tensor

    def __init__(self, dense: DensePosterior) -> None:
        super().__init__(dense.kernel, dense.points)
        self.places = dense.matrices.places.tolist()
        self.matrices = nn.ParameterList(nn.Parameter(one, requires_grad=False) for one in dense.matrices.tensors)
        self.register_buffer("amplitudes", torch.tensor(dense.posterior.amplitudes, device=_CPU))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.to(self.rows.dtype).reshape(-1, x.shape[-1])
        kernel = ScaledKernel(self.kernel, self.bandwidth, self.root)
        with copies_for_autograd():
            prior = kernel.diagonal(kernel.to_coordinates(rows - self.centre))
        found = torch.stack(_variances(rows, super().forward(rows), prior, *self.matrices), dim=-1)
        return (deviation(found)[:, self.places] * self.amplitudes).reshape(*x.shape[:-1], -1)
