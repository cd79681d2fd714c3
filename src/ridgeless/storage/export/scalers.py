"""scikit-learn's scalers as a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

from ridgeless.storage.export.graph import Value

_NORMS = {"l1": "ReduceSum", "l2": "ReduceSumSquare", "max": "ReduceMax"}


def _standardised(x: Value, centre: Any, scale: Any) -> Value:
    if centre is not None:
        x = x - centre.astype(np.float64)
    if scale is not None:
        x = x / scale.astype(np.float64)
    return x


def _clipped(step: Any, x: Value, bounds: tuple[float, float]) -> Value:
    if not getattr(step, "clip", False):  # MaxAbsScaler has it only in later releases of scikit-learn.
        return x
    low, high = bounds
    return x.then("Clip", float(low), float(high))


def _standard(step: StandardScaler, x: Value) -> Value:
    centre = step.mean_ if step.with_mean else None
    return _standardised(x, centre, step.scale_)


def _robust(step: RobustScaler, x: Value) -> Value:
    return _standardised(x, step.center_, step.scale_)


def _min_max(step: MinMaxScaler, x: Value) -> Value:
    scaled = x * step.scale_.astype(np.float64) + step.min_.astype(np.float64)
    return _clipped(step, scaled, step.feature_range)


def _max_abs(step: MaxAbsScaler, x: Value) -> Value:
    scaled = _standardised(x, None, step.scale_)
    return _clipped(step, scaled, (-1, 1))


def _normalised(step: Normalizer, x: Value) -> Value:
    norms = x.then("Abs").then(_NORMS[step.norm], [1])
    if step.norm == "l2":  # onnxruntime 1.19 has no ReduceL2 in float64.
        norms = norms.then("Sqrt")
    is_tiny = norms.then("Less", 10 * np.finfo(np.float64).eps)  # scikit-learn leaves such rows as they are.
    return x / is_tiny.where(1.0, norms)


SCALERS: dict[type, Callable[[Any, Value], Value]] = {
    StandardScaler: _standard,
    RobustScaler: _robust,
    MinMaxScaler: _min_max,
    MaxAbsScaler: _max_abs,
    Normalizer: _normalised,
}
