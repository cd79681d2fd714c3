"""A constructor's parameters, by name. Objects are looked up in the tables here, and never imported by name."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn import model_selection as splits

from ridgeless.engine.solvers.cg import CG
from ridgeless.engine.solvers.direct import Direct
from ridgeless.engine.solvers.eigenpro import EigenPro
from ridgeless.errors import InputError
from ridgeless.estimators import KernelClassifier, KernelClassifierCV, KernelRegressor, KernelRegressorCV
from ridgeless.kernels import (
    NTK,
    Cauchy,
    Constant,
    Gaussian,
    Laplace,
    Linear,
    Matern32,
    Matern52,
    Periodic,
    Polynomial,
    Tanimoto,
)
from ridgeless.kernels.columns import ColumnKernel
from ridgeless.kernels.combination import Combination, combine
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.kernels.ramps import OnRamps, Ramps
from ridgeless.storage.container import Tree
from ridgeless.tables.splits import HonestSplit

_OBJECTS: dict[str, Callable[..., Any]] = {
    "laplace": Laplace,
    "gaussian": Gaussian,
    "matern32": Matern32,
    "matern52": Matern52,
    "cauchy": Cauchy,
    "ntk": NTK,
    "linear": Linear,
    "polynomial": Polynomial,
    "periodic": Periodic,
    "constant": Constant,
    "tanimoto": Tanimoto,
    "precomputed": Precomputed,
    "combination": combine,
    "ramps": Ramps,
    "on_ramps": OnRamps,
    "direct": Direct,
    "cg": CG,
    "eigenpro": EigenPro,
    "regressor": KernelRegressor,
    "classifier": KernelClassifier,
    "regressor_cv": KernelRegressorCV,
    "classifier_cv": KernelClassifierCV,
    "honest_split": HonestSplit,
    "k_fold": splits.KFold,
    "stratified_k_fold": splits.StratifiedKFold,
    "group_k_fold": splits.GroupKFold,
    "stratified_group_k_fold": splits.StratifiedGroupKFold,
    "repeated_k_fold": splits.RepeatedKFold,
    "repeated_stratified_k_fold": splits.RepeatedStratifiedKFold,
    "shuffle_split": splits.ShuffleSplit,
    "stratified_shuffle_split": splits.StratifiedShuffleSplit,
    "group_shuffle_split": splits.GroupShuffleSplit,
    "time_series_split": splits.TimeSeriesSplit,
    "predefined_split": splits.PredefinedSplit,
    "leave_one_out": splits.LeaveOneOut,
    "leave_p_out": splits.LeavePOut,
    "leave_one_group_out": splits.LeaveOneGroupOut,
    "leave_p_groups_out": splits.LeavePGroupsOut,
}
_NAMES = {kind: name for name, kind in _OBJECTS.items()}
# These belong to one run on one machine.
_NOT_SAVED = ("checkpoint", "distributed")


def write_parameters(source: object, owner: str = "") -> Tree:
    held = getattr(source, "cvargs", {}) | vars(source)  # A repeated splitter keeps n_splits apart.
    return {name: write_value(held[name], owner or name) for name in _parameters(type(source))}


def build(kind: Callable[..., Any], parameters: Tree) -> Any:
    """A parameter that the file lacks takes its default, and one that this release lacks is passed over."""
    return kind(**{name: read_value(parameters[name]) for name in _parameters(kind) if name in parameters})


def write_value(value: Any, name: str) -> Any:
    if value is None or isinstance(value, str | int | float | np.generic | np.ndarray):
        return value
    if sparse.issparse(value):
        return sparse.csr_array(value)
    if isinstance(value, Combination):
        return {"object": "combination", "parameters": write_parameters(value, name)}
    if type(value) in _NAMES and isinstance(value, ColumnKernel):
        # A release that knew no scales would pass them over. Under another name, it refuses the file.
        given = {key: write_value(part, name) for key, part in value.arguments().items() if part is not None}
        return {"object": "scaled " * bool(given) + _NAMES[type(value)], "parameters": given}
    if type(value) in _NAMES:
        return {"object": _NAMES[type(value)], "parameters": write_parameters(value)}
    if isinstance(value, tuple):
        return {"tuple": [write_value(item, name) for item in value]}
    if isinstance(value, list | range | set):
        return [write_value(item, name) for item in value]
    if isinstance(value, dict):  # It becomes pairs, because JSON's keys can only be text.
        return {"pairs": [[write_value(part, name) for part in pair] for pair in value.items()]}
    if isinstance(value, np.random.RandomState):
        return {"random_state": list(value.get_state())}
    if isinstance(value, torch.dtype | torch.device):
        return str(value).removeprefix("torch.")
    if name == "dtype":
        return np.dtype(value).name
    if hasattr(value, "__array__"):
        return np.asarray(value)
    called = getattr(value, "__name__", type(value).__name__)
    remedy = "Fit a built-in kernel" if name == "kernel" else f"Reset {name} with set_params, which keeps the fit"
    raise InputError(f"The {name} {called} cannot be saved, because a model file holds no code. {remedy}.")


def read_value(value: Any) -> Any:
    match value:
        case {"object": str(name), "parameters": parameters}:
            return build(_OBJECTS[name.removeprefix("scaled ")], parameters)
        case {"tuple": items}:
            return tuple(map(read_value, items))
        case {"pairs": pairs}:
            return {read_value(key): read_value(item) for key, item in pairs}
        case {"random_state": state}:
            generator = np.random.RandomState()
            generator.set_state(tuple(state))
            return generator
        case list():
            return [read_value(item) for item in value]
    return value


def _parameters(kind: Callable[..., Any]) -> list[str]:
    return [name for name in inspect.signature(kind).parameters if name not in _NOT_SAVED]
