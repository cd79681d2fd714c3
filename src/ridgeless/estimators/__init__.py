"""scikit-learn's interface: the one place where NumPy meets torch."""

from ridgeless.estimators.classifier import KernelClassifier
from ridgeless.estimators.regressor import KernelRegressor

__all__ = ["KernelClassifier", "KernelRegressor"]
