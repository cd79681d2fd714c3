"""Kernels: functions k(x, z) that say how alike two rows are. `+` and `*` make new ones.

An estimator divides X by its bandwidth σ before its kernel sees it.
"""

from ridgeless.kernels.base import Kernel, RadialKernel
from ridgeless.kernels.combination import Constant
from ridgeless.kernels.constraints import Bounded, Fixed
from ridgeless.kernels.inner import Linear, Polynomial, Tanimoto
from ridgeless.kernels.ntk import NTK
from ridgeless.kernels.periodic import Periodic
from ridgeless.kernels.radial import Cauchy, Gaussian, Laplace, Matern32, Matern52
from ridgeless.kernels.sphere import OnSphere
from ridgeless.kernels.tracing import is_compilable

__all__ = [
    "NTK",
    "Bounded",
    "Cauchy",
    "Constant",
    "Fixed",
    "Gaussian",
    "Kernel",
    "Laplace",
    "Linear",
    "Matern32",
    "Matern52",
    "OnSphere",
    "Periodic",
    "Polynomial",
    "RadialKernel",
    "Tanimoto",
    "is_compilable",
]
