"""Exact kernel machines behind scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ridgeless.errors import InputError

if TYPE_CHECKING:
    from ridgeless.compression import compress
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
    )
    from ridgeless.storage import load, save
    from ridgeless.storage.export import to_onnx
    from ridgeless.tables.estimators import TableClassifier, TableRegressor
    from ridgeless.tables.features import TableFeatures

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
# The other names are estimators.
_HOMES = {
    "TableClassifier": "tables.estimators",
    "TableFeatures": "tables.features",
    "TableRegressor": "tables.estimators",
    "compress": "compression",
    "load": "storage",
    "save": "storage",
    "to_onnx": "storage.export",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `ridgeless --help` waits for neither torch nor scikit-learn.
    if name in __all__:
        return getattr(import_module(f"ridgeless.{_HOMES.get(name, 'estimators')}"), name)
    if name in ("datasets", "kernels", "lab", "solvers"):
        return import_module(f"ridgeless.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("ridgeless")
    raise AttributeError(f"module 'ridgeless' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
