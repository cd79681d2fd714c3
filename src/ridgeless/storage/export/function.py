"""The fitted function as a graph. A radial kernel's formula comes from its traced program."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.engine.backends.points import Points, evenly_spaced
from ridgeless.engine.context import Context
from ridgeless.errors import InputError, warn
from ridgeless.kernels import Constant, Gaussian, Kernel, Linear, OnSphere, Periodic, Polynomial, Tanimoto
from ridgeless.kernels.combination import Combination
from ridgeless.kernels.distance import NEAR
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.kernels.ramps import OnRamps, Ramps
from ridgeless.kernels.scaled import ScaledKernel, apply_root
from ridgeless.kernels.tracing import run, trace
from ridgeless.model.expansion import Array, Expansion
from ridgeless.storage.export.graph import Graph, Value, check_size, side_by_side

_BATCH_KERNEL_VALUES = 2**18
# With fewer rows a matrix product does not pay.
_MIN_BATCH_ROWS = 8
# Sums were measured to differ by up to half this share of the sum of their terms' sizes.
_ROUNDING = 2e-15
# A file should agree to this share of the predictions' spread, which is measured on a sample of the centres.
_AGREEMENT = 1e-4
_SAMPLE_ROWS = 64


@dataclass(frozen=True, eq=False)
class Centres:
    """A kernel and its centres. Its methods take rows that are `scaled`."""

    kernel: ScaledKernel
    middle: Array
    z: Tensor  # These are the centres, scaled.

    @classmethod
    def of(cls, kernel: ScaledKernel, rows: Any) -> Self:
        if isinstance(kernel.formula, Precomputed):
            kernel.formula.refuse("be exported")
        n, width = rows.shape
        check_size(8 * n * (width + 1))
        rows = _dense(rows)
        # Centring comes first, so that an offset in the data costs no digits.
        middle = np.asarray(Points.of(rows, kernel, torch.device("cpu")).centre)
        return cls(kernel, middle, apply_root(torch.from_numpy((rows - middle) / kernel.bandwidth), kernel.root))

    def scaled(self, x: Value) -> Value:
        x = (x - self.middle) / float(self.kernel.bandwidth)
        if self.kernel.root is None:
            return x
        root = self.kernel.root.double().numpy(force=True)
        return x * root if root.ndim == 1 else x @ root

    def matrix(self, x: Value) -> Value:
        return _matrix(self.kernel.inner, x, self.z)

    def diagonal(self, x: Value) -> Value:
        """Return k(x, x), of shape (n_rows, 1)."""
        return _diagonal(self.kernel.inner, x, self.z)

    def squared_distances(self, x: Value) -> Value:
        formula = self.kernel.formula
        return _squared_distances(_coordinates(formula, x, self.z.shape[1]), formula.to_coordinates(self.z))

    def in_batches(self, function: Callable[[Value], Value], x: Value, matrix_rows_each: int = 1) -> Value:
        rows = max(_BATCH_KERNEL_VALUES // len(self.z), _MIN_BATCH_ROWS)
        return _in_batches(function, x, math.ceil(rows / matrix_rows_each))


def scores(function: Expansion, x: Value) -> Value:
    """Return f(x), of shape (n_rows, n_columns)."""
    centres = Centres.of(function.kernel, function.centres)
    coef = np.asarray(function.coef, np.float64).reshape(len(centres.z), -1)
    sums = centres.in_batches(lambda batch: centres.matrix(batch) @ coef, centres.scaled(x))
    _warn_of_rounding(replace(function, centres=_dense(function.centres), coef=coef, dtype="float64"))
    return sums + np.asarray(function.intercept, np.float64)


def _dense(rows: Any) -> Array:
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64, order="C")


def _warn_of_rounding(function: Expansion) -> None:
    """Huge coefficients cancel, and then no two ways of adding them up agree."""
    sample = evenly_spaced(function.centres, _SAMPLE_ROWS)
    predictions = function.predict(sample, Context.detect(torch.device("cpu")))
    spread = np.sqrt(predictions.var(axis=0).mean())
    row = torch.tensor(sample[:1], device="cpu")
    peak = float(function.kernel(row, row))
    rounding = _ROUNDING * peak * np.abs(function.coef).sum(axis=0).max()
    if 0 < _AGREEMENT * spread < rounding:
        warn(
            f"The coefficients are so large that rounding may move predictions by {rounding / spread:.0e} of their "
            "spread, here and in the ONNX file alike, so the two may differ by that much. Fit with a larger ridge."
        )


def _in_batches(function: Callable[[Value], Value], x: Value, max_rows: int) -> Value:
    """Apply a function to `max_rows` at a time, so that memory does not grow with rows × centres."""
    rows = x.then("Shape", end=1)
    width = x.then("Shape", start=1)
    size = rows.then("Clip", 1, max_rows)
    batches = ((rows + size - 1) / size).then("Max", 1)
    padding = x.graph.apply("Concat", [0, 0], batches * size - rows, [0], axis=0)
    padded = x.then("Pad", padding)
    stack = padded.then("Reshape", batches.then("Concat", size, width, axis=0))
    results = x.graph.scan(function, stack).then("Flatten", axis=2)
    return results.then("Slice", [0], rows)


def _matrix(kernel: Kernel, x: Value, z: Tensor) -> Value:
    """Return k(xᵢ, zⱼ), for rows that are not yet in the kernel's own coordinates."""
    program = trace(kernel)
    if program:
        coordinates = _coordinates(kernel, x, z.shape[1])
        squared = _squared_distances(coordinates, kernel.to_coordinates(z))
        return run(program, squared, _operations(x.graph), float)
    if isinstance(kernel, Combination):
        left = _matrix(kernel.left, x, z)
        right = _matrix(kernel.right, x, z) if isinstance(kernel.right, Kernel) else kernel.right
        return left + right if kernel.operator == "+" else left * right
    if isinstance(kernel, OnRamps):
        return _matrix(kernel.kernel, _ramps(kernel.ramps, x), kernel.ramps(z))
    if type(kernel) in _FORMULAS:
        formula = _FORMULAS[type(kernel)]
        coordinates = _coordinates(kernel, x, z.shape[1])
        return formula(kernel, coordinates, kernel.to_coordinates(z))
    raise InputError(
        f"The kernel {type(kernel).__name__} cannot be exported. ONNX files hold the built-in kernels but the NTK, "
        "those of which is_compilable() is true, and their sums and products. Fit one of those, such as 'laplace'."
    )


def _diagonal(kernel: Kernel, x: Value, z: Tensor) -> Value:
    """Return k(xᵢ, xᵢ) as a column, for a kernel that `_matrix` takes."""
    if isinstance(kernel, Combination):
        left = _diagonal(kernel.left, x, z)
        right = _diagonal(kernel.right, x, z) if isinstance(kernel.right, Kernel) else kernel.right
        return left + right if kernel.operator == "+" else left * right
    if isinstance(kernel, OnRamps):
        return _diagonal(kernel.kernel, _ramps(kernel.ramps, x), kernel.ramps(z[:1]))
    if isinstance(kernel, OnSphere):
        places = _cartesian(kernel, _coordinates(kernel, x, z.shape[1]))
        return _diagonal(kernel.kernel, places, kernel.cartesian(kernel.to_coordinates(z[:1])))
    if isinstance(kernel, Linear | Polynomial):
        norms = _coordinates(kernel, x, z.shape[1]).then("ReduceSumSquare", [1])
        return (norms + kernel.coef0).then("Pow", float(kernel.degree)) if isinstance(kernel, Polynomial) else norms
    return x @ np.zeros((z.shape[1], 1)) + kernel(z[:1], z[:1]).item()


def _ramps(ramps: Ramps, x: Value) -> Value:
    lows, highs = np.array([ramps.lows, ramps.highs])
    columns = x.then("Gather", list(ramps.columns), axis=1)
    clipped = columns.clip(lows, highs)
    return (clipped - np.clip(0, lows, highs)) / (highs - lows)


def _tanimoto(kernel: Tanimoto, x: Value, z: Tensor) -> Value:
    shared = x @ z.T.numpy()
    union = x.then("ReduceSumSquare", [1]) + z.square().sum(1).numpy() - shared
    empty = union.then("Equal", 0.0).cast(float)
    return (shared + empty) / (union + empty)


def _periodic(kernel: Periodic, turns: Value, z: Tensor) -> Value:
    sines, cosines = _sines_and_cosines(turns)
    scale = np.asarray(kernel.scale or 1.0, np.float64)
    circles = side_by_side([sines / scale, cosines / scale])
    return _matrix(Gaussian(), circles, kernel.on_circles(z))


def _on_sphere(kernel: OnSphere, arcs: Value, z: Tensor) -> Value:
    return _matrix(kernel.kernel, _cartesian(kernel, arcs), kernel.cartesian(z))


def _cartesian(kernel: OnSphere, arcs: Value) -> Value:
    turns = arcs / (2 * math.pi * kernel.radius)
    east_sine, east_cosine = _sines_and_cosines(turns.then("Gather", [0], axis=1))
    north_sine, north_cosine = _sines_and_cosines(turns.then("Gather", [1], axis=1))
    return side_by_side([north_cosine * east_cosine, north_cosine * east_sine, north_sine]) * kernel.radius


def _sines_and_cosines(turns: Value) -> tuple[Value, Value]:
    phases = turns - turns.then("Floor")
    sines = (phases * (2 * math.pi)).then("Sin")
    cosines = ((phases + 0.25) * (2 * math.pi)).then("Sin")  # onnxruntime's Cos is for float32 alone.
    return sines, cosines


# These kernels have no profile to trace. Each formula takes rows in the kernel's coordinates.
_FORMULAS: dict[type, Callable[[Any, Value, Tensor], Value]] = {
    Constant: lambda kernel, x, z: x @ np.zeros(z.T.shape) + kernel.value,
    Linear: lambda kernel, x, z: x @ z.T.numpy(),
    Polynomial: lambda kernel, x, z: (x @ z.T.numpy() + kernel.coef0).then("Pow", float(kernel.degree)),
    Tanimoto: _tanimoto,
    Periodic: _periodic,
    OnSphere: _on_sphere,
}


def _coordinates(kernel: Kernel, x: Value, width: int) -> Value:
    """Find the kernel's linear map by trying it. Most only pick and scale columns, which needs no matrix."""
    random_row = np.random.default_rng(0).random(width)
    trial = torch.from_numpy(np.vstack([np.ones(width), random_row]))
    places = list(kernel.seen_columns() or range(width))
    factors, mapped = kernel.to_coordinates(trial.clone())
    only_scales = len(factors) == len(places) and torch.allclose(mapped, trial[1, places] * factors, rtol=1e-14, atol=0)
    if not only_scales:
        identity = torch.eye(width, dtype=torch.float64, device="cpu")
        return x @ kernel.to_coordinates(identity).numpy()
    if kernel.seen_columns():
        x = x.then("Gather", places, axis=1)
    return x * factors.numpy()


def _squared_distances(x: Value, z: Tensor) -> Value:
    """Use a matrix product, and differences for near pairs, where a kink would magnify the product's error."""
    centres = x.graph.constant(z.numpy())
    norms = x.then("ReduceSumSquare", [1])
    squared = x.then("Gemm", centres, alpha=-2.0, transB=1) + norms + z.square().sum(1).numpy()
    near = squared.then("Less", norms * NEAR[torch.float64]).then("NonZero")
    near_rows = near.then("Gather", 0).look_up(x)
    near_centres = near.then("Gather", 1).look_up(centres)
    differences = near_rows - near_centres
    pairs = near.then("Transpose")
    exact = differences.then("ReduceSumSquare", [1], keepdims=0)
    return squared.then("ScatterND", pairs, exact)


def _operations(graph: Graph) -> dict[str, Callable[..., Any]]:
    """Return the operations of a traced program."""
    return {
        "add": partial(graph.apply, "Add"),
        "sub": partial(graph.apply, "Sub"),
        "div": partial(graph.apply, "Div"),
        "sqrt": partial(graph.apply, "Sqrt"),
        "mul": lambda a, b: a * b if isinstance(a, Value) else b * a,
        "exp2": lambda a: (a * math.log(2)).then("Exp"),
        "log2": lambda a: a.then("Log") / math.log(2),
        "less": lambda a, b: graph.apply("Less", a, b).cast(float),
        "where": lambda condition, a, b: graph.apply("Equal", condition, 0.0).where(b, a),
    }
