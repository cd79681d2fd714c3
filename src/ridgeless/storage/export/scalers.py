"""scikit-learn's scalers as a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

from ridgeless.storage.export.graph import Value

_NORMS = {"l1": "ReduceL1", "l2": "ReduceL2", "max": "ReduceMax"}


def _standardised(x: Value, centre: Any, scale: Any) -> Value:
    x = x if centre is None else x - centre.astype(np.float64)
    return x if scale is None else x / scale.astype(np.float64)


def _clipped(step: Any, x: Value, bounds: tuple[float, float]) -> Value:
    return x.then("Clip", *map(float, bounds)) if getattr(step, "clip", False) else x


def _min_max(step: MinMaxScaler, x: Value) -> Value:
    return _clipped(step, x * step.scale_.astype(np.float64) + step.min_.astype(np.float64), step.feature_range)


def _normalised(step: Normalizer, x: Value) -> Value:
    norms = x.then("Abs").then(_NORMS[step.norm], [1])
    return x / norms.then("Less", 10 * np.finfo(np.float64).eps).where(1.0, norms)  # scikit-learn leaves such rows.


SCALERS: dict[type, Callable[[Any, Value], Value]] = {
    StandardScaler: lambda step, x: _standardised(x, step.mean_ if step.with_mean else None, step.scale_),
    RobustScaler: lambda step, x: _standardised(x, step.center_, step.scale_),
    MinMaxScaler: _min_max,
    MaxAbsScaler: lambda step, x: _clipped(step, _standardised(x, None, step.scale_), (-1, 1)),
    Normalizer: _normalised,
}
