"""Put a model's steps, function and outputs together, and refuse what ONNX cannot hold."""

import json
import operator
from functools import reduce
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from ridgeless.atomic import atomic_write, check_output
from ridgeless.errors import InputError
from ridgeless.model.average import Average
from ridgeless.model.banded import Banded
from ridgeless.model.expansion import Expansion
from ridgeless.model.function import Function
from ridgeless.model.inputs import Inputs
from ridgeless.model.machine import Machine
from ridgeless.model.model import Model
from ridgeless.model.pairwise import Pairwise
from ridgeless.model.target import Classes, Labels
from ridgeless.model.vecchia.function import Vecchia
from ridgeless.storage.export import columns
from ridgeless.storage.export.average import mixed
from ridgeless.storage.export.function import scores as kernel_scores
from ridgeless.storage.export.graph import Graph, Value, side_by_side
from ridgeless.storage.export.outputs import add_outputs, as_tensor
from ridgeless.storage.export.scalers import SCALERS


def write_onnx(model: Model, path: str | Path, coverage: float | None = None) -> onnx.ModelProto:
    check_output(path)
    x = _features(model.inputs)
    add_outputs(model, x, _scores(model.function, x), coverage)
    built = x.graph.finish(_metadata(model))
    with atomic_write(path) as file:
        file.write(built.SerializeToString())
    return built


def _features(inputs: Inputs) -> Value:
    for scaler in inputs.scalers:
        if type(scaler) not in SCALERS:  # A subclass is refused too, because it may compute something else.
            called = f"{type(scaler).__module__.partition('.')[0]}'s {type(scaler).__name__}"
            names = ", ".join(kind.__name__ for kind in SCALERS)
            raise InputError(
                f"{called} cannot be exported. In its place ONNX files hold {names}. TableFeatures may come before "
                "them. Apply other steps yourself, and export the rest."
            )
    if inputs.encoding is None:
        x = Graph(["X"]).input("X", float, ("rows", inputs.width), "the features, with no gaps")
    else:
        graph = Graph(inputs.encoding.schema)
        x = side_by_side([columns.features(graph, column) for column in inputs.encoding.columns])
    for scaler in inputs.scalers:
        x = SCALERS[type(scaler)](scaler, x)
    return x


def _scores(function: Function, x: Value) -> Value:
    if isinstance(function, Machine):
        return _of_expansion(function.expansion, x)
    if isinstance(function, Average):
        scores = [_of_expansion(member.machine.expansion, x) for member in function.members]
        return mixed(function.mixture, scores, function.main_expansion.coef.shape[1])
    if isinstance(function, Pairwise):
        return _of_pairwise(function, x)
    if isinstance(function, Banded):
        return reduce(operator.add, (_of_expansion(part, x) for part in function.expansions))
    kind = "A fit by neighbours" if isinstance(function, Vecchia) else "A local fit"
    raise InputError(f"{kind} cannot be exported as it is. Use `compress` on it first, and export the result.")


def _of_expansion(expansion: Expansion, x: Value) -> Value:
    scores = kernel_scores(expansion, x)
    return scores if expansion.slopes is None else scores + x @ np.ascontiguousarray(expansion.slopes)


def _of_pairwise(function: Pairwise, x: Value) -> Value:
    metric = function.kernel.metric
    if metric == "linear":
        return x @ np.asarray(function.centres.T @ function.coef.astype(np.float64))
    expansion = function.as_gaussian()
    if expansion is None:
        raise InputError(
            f"A KernelRidge with the kernel {getattr(metric, '__name__', metric)!r} cannot be exported. "
            "Fit 'linear', or 'rbf' with a gamma above 0."
        )
    return kernel_scores(expansion, x)


def _metadata(model: Model) -> dict[str, str]:
    metadata = {"ridgeless_version": version("ridgeless"), "training_rows": _training_rows(model)}
    if isinstance(model.target, Classes | Labels):
        metadata["classes"] = json.dumps(as_tensor(model.target.classes).tolist())
    if isinstance(model.target, Classes) and model.target.threshold is not None:
        metadata["threshold"] = json.dumps(model.target.threshold)
    if model.inputs.encoding is None and model.inputs.column_names is not None:
        metadata["feature_names"] = json.dumps(model.inputs.column_names)
    return metadata


def _training_rows(model: Model) -> str:
    """Say whether the file holds all of them, none, or centres that may be some of them."""
    if isinstance(model.function, Pairwise) and model.function.kernel.metric == "linear":
        return "none"
    return "all" if model.exact else "centres"
