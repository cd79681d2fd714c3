"""Put a model's steps, function and outputs together, and refuse what ONNX cannot hold."""

import json
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ridgeless.atomic import atomic_write, check_output
from ridgeless.errors import InputError
from ridgeless.estimators import (
    GPClassifier,
    GPRegressor,
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    KernelRidge,
)
from ridgeless.fitting.average.machines import EnsembleClassifier, EnsembleMachine, EnsembleRegressor
from ridgeless.kernels import Gaussian
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Expansion
from ridgeless.storage.export import columns, function
from ridgeless.storage.export.average import mixed
from ridgeless.storage.export.graph import Graph, Value, side_by_side
from ridgeless.storage.export.outputs import add_outputs, as_tensor
from ridgeless.storage.export.scalers import SCALERS
from ridgeless.storage.files import Parts
from ridgeless.tables.features import TableFeatures

_ESTIMATORS = (
    KernelRegressor,
    KernelClassifier,
    KernelRegressorCV,
    KernelClassifierCV,
    KernelRidge,
    GPRegressor,
    GPClassifier,
    EnsembleRegressor,
    EnsembleClassifier,
)


def write_onnx(model: Any, path: str | Path) -> onnx.ModelProto:
    check_output(path)
    built = _build(Parts.of(model))
    with atomic_write(path) as file:
        file.write(built.SerializeToString())
    return built


def _build(parts: Parts) -> onnx.ModelProto:
    model = parts.estimator
    table = parts.features
    scalers = parts.transformers[table is not None :]
    _check(model, _ESTIMATORS, "If `compress` takes this model, do that first and export the result.")
    for step in scalers:
        _check(step, SCALERS, "TableFeatures may come before them. Apply other steps yourself, and export the rest.")
    metadata = {"ridgeless_version": version("ridgeless"), "training_rows": _training_rows(model)}
    if hasattr(model, "classes_"):
        metadata["classes"] = json.dumps(as_tensor(model.classes_).tolist())

    if table is None:
        graph = Graph(["X"])
        first = [*scalers, model][0]
        x = graph.input("X", float, ("rows", model.n_features_in_), "the features, with no gaps")
        if hasattr(first, "feature_names_in_"):
            metadata["feature_names"] = json.dumps(first.feature_names_in_.tolist())
    else:
        _check(table, [TableFeatures], "")
        graph = Graph(column.name for column in table.columns_)
        x = side_by_side([columns.features(graph, column) for column in table.columns_])
    for step in scalers:
        x = SCALERS[type(step)](step, x)
    if isinstance(model, EnsembleMachine):
        scores = [_scores(member.expansion, x) for member in model.members_]
        add_outputs(model, mixed(model.mixture_, scores, model.dual_coef_[0].size))
    else:
        add_outputs(model, _ridge_scores(model, x) if type(model) is KernelRidge else _scores(model.expansion_, x))
    return graph.finish(metadata)


def _check(part: Any, known: Collection[type], remedy: str) -> None:
    """A subclass is refused too, because it may compute something else."""
    kind = type(part)
    if kind not in known:
        called = f"{kind.__module__.partition('.')[0]}'s {kind.__name__}"
        names = ", ".join(other.__name__ for other in known).replace("Ensemble", "Table")
        raise InputError(f"{called} cannot be exported. In its place ONNX files hold {names}. {remedy}".rstrip())
    try:
        check_is_fitted(part)
    except NotFittedError:
        raise InputError(f"This {kind.__name__} is not fitted, so it cannot be exported. Call fit first.") from None


def _training_rows(model: Any) -> str:
    """Say whether the file holds all of them, none, or centres that may be some of them."""
    if type(model) is KernelRidge:
        return "none" if model.kernel == "linear" else "all"
    return "all" if model.exact_ else "centres"


def _scores(expansion: Expansion, x: Value) -> Value:
    scores = function.scores(expansion, x)
    slopes = expansion.slopes
    return scores if slopes is None else scores + x @ np.ascontiguousarray(slopes.reshape(len(slopes), -1))


def _ridge_scores(model: KernelRidge, x: Value) -> Value:
    coef = model.dual_coef_.astype(np.float64)
    gamma = 1 / model.n_features_in_ if model.gamma is None else model.gamma
    if model.kernel == "linear":
        return x @ np.asarray(model.X_fit_.T @ coef.reshape(len(coef), -1))
    if model.kernel == "rbf" and gamma > 0:
        return function.scores(Expansion(ScaledKernel(Gaussian(), (0.5 / gamma) ** 0.5), model.X_fit_, coef), x)
    raise InputError(
        f"A KernelRidge with the kernel {getattr(model.kernel, '__name__', model.kernel)!r} cannot be exported. "
        "Fit 'linear', or 'rbf' with a gamma above 0."
    )
