"""Kernels. Each sees x/σ: the bandwidth σ belongs to the estimator."""

from ridgeless.kernels.base import Kernel, RadialKernel
from ridgeless.kernels.ntk import NTK
from ridgeless.kernels.radial import Cauchy, Gaussian, Laplace, Matern32, Matern52

__all__ = ["NTK", "Cauchy", "Gaussian", "Kernel", "Laplace", "Matern32", "Matern52", "RadialKernel"]
