"""The fitted function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.planner import plan_prediction
from ridgeless.errors import InputError
from ridgeless.kernels.base import Kernel, copies_for_autograd, is_profile_only
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans

Array = NDArray[Any]

# These are the limits of `predict_few`.
_FEW_ROWS = 4
_FEW_CENTRE_ENTRIES = 10**8
_PIECE_ENTRIES = 2**18


@dataclass(frozen=True, eq=False)
class Expansion:
    """The function f(x) = Σⱼ coefⱼ·k(x, centreⱼ) + x·slopes + intercept.

    Attributes
    ----------
    kernel : ScaledKernel
        The `formula`, with its `bandwidth` and the `root` of its metric.
    centres : ndarray or CSR array of shape (n_centres, n_features)
    coef : ndarray of shape (n_centres, n_columns)
    intercept : ndarray of shape (n_columns,)
    dtype : {"float32", "float64"}
        The precision in which the function is known to evaluate accurately.
    slopes : ndarray of shape (n_features, n_columns), optional
    """

    kernel: ScaledKernel
    centres: Array
    coef: Array
    intercept: Array
    dtype: str = "float64"
    slopes: Array | None = None

    def column(self, place: int) -> "Expansion":
        """Return the function of one column of scores."""
        return self.columns([place])

    def columns(self, places: Any) -> "Expansion":
        slopes = None if self.slopes is None else self.slopes[:, places]
        return replace(self, coef=self.coef[:, places], intercept=self.intercept[places], slopes=slopes)

    def with_formula(self, formula: Kernel) -> "Expansion":
        """Return the sum over the same centres with another kernel, and without the trend."""
        kernel = replace(self.kernel, formula=formula)
        return Expansion(kernel, self.centres, self.coef, np.zeros_like(self.intercept))

    def trend(self, x: Array) -> Any:
        """Return x·slopes + intercept, or the intercept alone if there are no slopes."""
        return self.intercept if self.slopes is None else require_finite(x @ self.slopes + self.intercept)

    def predict(self, x: Array, context: Context, then: Callable[[Array], Array] = np.asarray) -> Array:
        """Return f(x) within the context's memory. `then` turns each batch of scores into what is kept of it."""
        if isinstance(self.kernel.formula, Precomputed):
            return then(self._predict_given(x))
        if self.is_quick_for(x):
            return then(self.predict_few(x))
        centres = replace(Points.of(self.centres, self.kernel, context.device), dtype=getattr(torch, self.dtype))
        peak = np.abs(self.coef).max(axis=0).clip(min=np.finfo(np.float64).tiny)  # Dividing keeps float32 in range.
        tile, batch = plan_prediction(centres.width, self.coef.shape[1], context)
        with context.computing():
            weights = torch.from_numpy(self.coef / peak).to(context.device, centres.dtype)
            for rows in spans(x.shape[0], batch):
                queries = centres.with_rows(x[rows]).held(self.kernel, tile)
                scores = require_finite(Operator(self.kernel, queries, centres, tile).matmul(weights).cpu().numpy())
                kept = then(scores * peak + self.trend(x[rows]))
                if rows.start == 0:
                    out = np.empty((x.shape[0], *kept.shape[1:]), kept.dtype)
                out[rows] = kept
        return out

    def _predict_given(self, values: Array) -> Array:
        """Return f from the new rows' kernel `values`. Only a piece of them at a time is widened to float64."""
        coef = self.centres.T @ self.coef
        pieces = spans(values.shape[0], max(_PIECE_ENTRIES // values.shape[1], 1))
        return require_finite(np.concatenate([values[rows] @ coef for rows in pieces]) + self.intercept)

    def is_quick_for(self, x: Array) -> bool:
        """Say whether x is small enough that `predict_few` is over before `predict` has prepared the centres."""
        dense = isinstance(x, np.ndarray) and isinstance(self.centres, np.ndarray)
        small = dense and len(x) <= _FEW_ROWS and self.centres.size <= _FEW_CENTRE_ENTRIES
        # Differences are taken in the user's units, where their squares must stay within range.
        scale = self.kernel.common_scale() or 0
        return small and is_profile_only(self.kernel.formula) and 1e-100 < scale < 1e100

    def predict_few(self, x: Array) -> Array:
        """Return f(x) in float64 from the centres as they lie, with no plan, device or copy of them all."""
        from scipy.spatial.distance import cdist

        formula: Any = self.kernel.formula
        scores = self.trend(x)
        scale = self.kernel.common_scale() or 1.0
        for part in spans(len(self.centres), max(_PIECE_ENTRIES // max(x.shape), 1)):
            squared = torch.from_numpy(cdist(x, self.centres[part], "sqeuclidean") / scale**2)
            scores = scores + np.einsum("ij,jc->ic", formula.profile(squared).numpy(force=True), self.coef[part])
        return require_finite(np.asarray(scores))

    def to_module(self) -> nn.Sequential:
        """Return f as a two-layer float64 network, which autograd can differentiate in its input."""
        if isinstance(self.kernel.formula, Precomputed):
            self.kernel.formula.refuse("become a network")
        points = Points.of(self.centres, self.kernel, torch.device("cpu"))
        if points.stays_sparse:
            raise InputError("A network's layers are dense, and this model's rows are sparse. Fit X.toarray().")
        weight = torch.from_numpy(self.coef.T.copy())
        if self.slopes is not None:
            weight = torch.cat([weight, torch.tensor(self.slopes.T, device="cpu")], dim=1)
        output = nn.Linear(weight.shape[1], len(weight), device="meta")  # On "meta" it draws no random numbers.
        output.weight = nn.Parameter(weight, requires_grad=False)
        output.bias = nn.Parameter(weight.new_tensor(self.intercept), requires_grad=False)
        hidden = KernelUnits if self.slopes is None else KernelUnitsAndInputs
        return nn.Sequential(hidden(self.kernel, points), output)


def as_dense(x: Any) -> Array:
    return x if isinstance(x, np.ndarray) else x.toarray()


def require_finite(scores: Array) -> Array:
    if not np.isfinite(scores).all():
        raise InputError("X has values too large for the kernel at the model's bandwidth. Check its units.")
    return scores


class KernelUnits(nn.Module):
    """The hidden layer, in which unit j gives k(x, centreⱼ). A batch of m rows takes m × n of memory."""

    rows: Tensor
    centre: Tensor
    root: Tensor | None

    def __init__(self, kernel: ScaledKernel, points: Points) -> None:
        super().__init__()
        self.kernel = kernel.formula
        self.bandwidth = kernel.bandwidth
        self.register_buffer("rows", points.load(kernel))
        self.register_buffer("centre", points.centre)
        self.register_buffer("root", None if kernel.root is None else kernel.root.clone())

    def forward(self, x: Tensor) -> Tensor:
        kernel = ScaledKernel(self.kernel, self.bandwidth, self.root)
        queries = kernel.to_coordinates(x.to(self.rows.dtype).reshape(-1, x.shape[-1]) - self.centre)
        with copies_for_autograd():
            return kernel.tile(queries, self.rows).reshape(*x.shape[:-1], len(self.rows))


class KernelUnitsAndInputs(KernelUnits):
    """The hidden layer of a fit with a linear trend, which also passes its inputs on."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([super().forward(x), x.to(self.rows.dtype)], dim=-1)
