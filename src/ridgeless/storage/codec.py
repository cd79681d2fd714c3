"""Values as trees of plain data and arrays. Classes are looked up in the schema, and never imported by name."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ridgeless.engine.report import Status
from ridgeless.errors import InputError
from ridgeless.kernels.columns import ColumnKernel
from ridgeless.kernels.combination import Combination
from ridgeless.kernels.constraints import Bounded
from ridgeless.model.training_rows import TrainingRows
from ridgeless.storage.container import Tree
from ridgeless.storage.saved import Recipe
from ridgeless.storage.schema import SETTINGS, VALUES, kind_of, scalers, splitters

# These parameters belong to one run on one computer.
_NOT_SAVED = ("checkpoint", "distributed")


def encode(value: Any, name: str) -> Any:
    """`name` is that of the field or the parameter, for an error's message."""
    if isinstance(value, Bounded):  # It is a float too.
        return _encode_object(value, name)
    if value is None or isinstance(value, str | int | float | np.generic | np.ndarray):
        return value
    if sparse.issparse(value):
        return value if value.format == "csc" else sparse.csr_array(value)
    if isinstance(value, tuple):
        return {"tuple": [encode(item, name) for item in value]}
    if isinstance(value, list | range | set):
        return [encode(item, name) for item in value]
    if isinstance(value, dict):  # It becomes pairs, because JSON's keys can only be text.
        return {"pairs": [[encode(key, name), encode(item, name)] for key, item in value.items()]}
    if isinstance(value, Status):
        return {"status": value.name}
    if isinstance(value, np.random.RandomState):
        return {"random_state": list(value.get_state())}
    if isinstance(value, torch.Tensor):
        return {"torch": value.numpy(force=True)}
    if isinstance(value, torch.dtype | torch.device):
        return str(value).removeprefix("torch.")
    if name == "dtype":
        return np.dtype(value).name
    return _encode_object(value, name)


def decode(tree: Any) -> Any:
    match tree:
        case {"value": "recipe", "kind": kind, "parameters": parameters}:
            return Recipe(kind, _decode_each(parameters))
        case {"value": str(name), "parameters": parameters, "state": state} if name in scalers():
            return build_scaler(name, parameters, state)
        case {"value": str(name)}:
            kind, fields = VALUES[name]
            return kind(**{field: decode(tree[field]) for field in fields})
        case {"object": str(name), "parameters": parameters}:
            return build(SETTINGS.get(name) or splitters()[name], parameters)
        case {"tuple": items}:
            return tuple(map(decode, items))
        case {"pairs": pairs}:
            return {decode(key): decode(item) for key, item in pairs}
        case {"status": name}:
            return Status[name]
        case {"torch": array}:
            return torch.tensor(array, device="cpu")
        case {"random_state": state}:
            generator = np.random.RandomState()
            generator.set_state(tuple(state))
            return generator
        case list():
            return [decode(item) for item in tree]
    return tree


def build(kind: Callable[..., Any], parameters: Tree) -> Any:
    """A parameter that the file lacks takes its default, and one that this release lacks is passed over."""
    known = inspect.signature(kind).parameters
    return kind(**{name: decode(value) for name, value in parameters.items() if name in known})


def build_scaler(name: str, parameters: Tree, state: Tree) -> Any:
    kind, fields = scalers()[name]
    scaler = build(kind, parameters)
    vars(scaler).update({field: state[field] for field in fields if field in state})
    return scaler


def _encode_object(value: Any, name: str) -> Any:
    if isinstance(value, Recipe):
        parameters = {key: item for key, item in value.parameters.items() if key not in _NOT_SAVED}
        return {"value": "recipe", "kind": value.kind, "parameters": _encode_each(parameters)}
    if isinstance(value, Combination):
        return {"object": "combination", "parameters": _encode_parameters(value, name)}
    # A loader may give the training rows a class of its own.
    known = ("training_rows", VALUES["training_rows"][1]) if isinstance(value, TrainingRows) else kind_of(value)
    if known is not None:
        kind, fields = known
        state = _encode_each({field: getattr(value, field) for field in fields if hasattr(value, field)})
        if kind not in VALUES:
            return {"value": kind, "parameters": _encode_parameters(value, name), "state": state}
        return {"value": kind} | state
    for kind, maker in (SETTINGS | splitters()).items():
        if type(value) is maker:
            return {"object": kind, "parameters": _encode_parameters(value, name)}
    if hasattr(value, "__array__"):
        return np.asarray(value)
    raise _refusal(value, name)


def _encode_parameters(value: Any, name: str) -> Tree:
    if isinstance(value, ColumnKernel | Bounded):
        given = {key: item for key, item in value.arguments().items() if item is not None}
    else:
        held = getattr(value, "cvargs", {}) | vars(value)  # A repeated splitter keeps n_splits apart.
        given = {key: held[key] for key in inspect.signature(type(value)).parameters}
    return {key: encode(item, name) for key, item in given.items()}


def _encode_each(values: dict[str, Any]) -> Tree:
    return {name: encode(value, name) for name, value in values.items()}


def _decode_each(tree: Tree) -> dict[str, Any]:
    return {name: decode(value) for name, value in tree.items()}


def _refusal(value: Any, name: str) -> InputError:
    called = getattr(value, "__name__", type(value).__name__)
    if name == "steps":
        names = ", ".join(kind.__name__ for kind, _ in scalers().values())
        return InputError(
            f"A pipeline's {called} cannot be saved. A model file holds TableFeatures and {names}. "
            "Apply other steps yourself, and save the rest."
        )
    if name in ("kernel", "formula", "metric"):
        return InputError(
            f"The kernel {called} cannot be saved, because a model file holds no code. Fit a built-in kernel."
        )
    return InputError(
        f"The {name} {called} cannot be saved, because a model file holds no code. "
        f"Reset {name} with set_params, which keeps the fit."
    )
