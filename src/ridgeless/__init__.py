"""Exact kernel machines behind scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ridgeless.errors import InputError

if TYPE_CHECKING:
    from ridgeless.estimators import (
        GPClassifier,
        GPRegressor,
        KernelClassifier,
        KernelClassifierCV,
        KernelRegressor,
        KernelRegressorCV,
        KernelRidge,
        LocalClassifier,
        LocalRegressor,
        TableClassifier,
        TableFeatures,
        TableRegressor,
        compress,
        load,
        save,
        to_onnx,
    )

__all__ = [
    "GPClassifier",
    "GPRegressor",
    "InputError",
    "KernelClassifier",
    "KernelClassifierCV",
    "KernelRegressor",
    "KernelRegressorCV",
    "KernelRidge",
    "LocalClassifier",
    "LocalRegressor",
    "TableClassifier",
    "TableFeatures",
    "TableRegressor",
    "compress",
    "load",
    "save",
    "to_onnx",
]


def __getattr__(name: str) -> Any:
    # Names are imported on first use, so that `ridgeless --help` waits for neither torch nor scikit-learn.
    if name in __all__:
        return getattr(import_module("ridgeless.estimators"), name)
    if name in ("datasets", "kernels", "lab", "solvers"):
        return import_module(f"ridgeless.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("ridgeless")
    raise AttributeError(f"module 'ridgeless' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
