"""scikit-learn's interface: the one place where NumPy meets torch."""

from ridgeless.estimators.classifier import KernelClassifier
from ridgeless.estimators.cv import KernelClassifierCV, KernelRegressorCV
from ridgeless.estimators.gp.classifier import GPClassifier
from ridgeless.estimators.gp.regressor import GPRegressor
from ridgeless.estimators.kernel_ridge import KernelRidge
from ridgeless.estimators.regressor import KernelRegressor
from ridgeless.fitting.local.machines import LocalClassifier, LocalRegressor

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
]
