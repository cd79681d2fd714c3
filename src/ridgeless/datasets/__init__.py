"""Named data sets."""

from ridgeless.datasets.catalogue import load
from ridgeless.io.dataset import Dataset

__all__ = ["Dataset", "load"]
