"""The paper's data sets, prepared as it did, and its label noise."""

from ridgeless.datasets.catalogue import load
from ridgeless.datasets.noise import noisy_risk, with_label_noise
from ridgeless.files.dataset import Dataset

__all__ = ["Dataset", "load", "noisy_risk", "with_label_noise"]
