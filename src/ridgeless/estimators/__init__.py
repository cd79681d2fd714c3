"""scikit-learn's interface, and nothing else. An estimator holds its parameters and a `model_`."""

from ridgeless.estimators.features import TableFeatures
from ridgeless.estimators.gp import GPClassifier, GPRegressor
from ridgeless.estimators.kernel_ridge import KernelRidge
from ridgeless.estimators.local import LocalClassifier, LocalRegressor
from ridgeless.estimators.plain import KernelClassifier, KernelRegressor
from ridgeless.estimators.saving import compress, load, save, to_onnx
from ridgeless.estimators.table import TableClassifier, TableRegressor
from ridgeless.estimators.tuned import KernelClassifierCV, KernelRegressorCV

__all__ = [
    "GPClassifier",
    "GPRegressor",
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
