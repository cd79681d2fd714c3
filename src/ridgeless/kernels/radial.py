"""The built-in radial kernels, with r = ‖x − z‖₂/σ."""

import math
from dataclasses import dataclass

from torch import Tensor

from ridgeless.kernels.base import RadialKernel


def _decay_(t: Tensor, rate: float = 1.0) -> Tensor:
    """exp(−rate·t) in place. torch's exp2 is twice as fast as its exp."""
    return t.mul_(-rate / math.log(2)).exp2_()


@dataclass(frozen=True)
class Laplace(RadialKernel):
    """exp(−r)"""

    def profile(self, squared_distance: Tensor) -> Tensor:
        return _decay_(squared_distance.sqrt_())


@dataclass(frozen=True)
class Gaussian(RadialKernel):
    """exp(−r²/2)"""

    def profile(self, squared_distance: Tensor) -> Tensor:
        return _decay_(squared_distance, 0.5)


@dataclass(frozen=True)
class Matern32(RadialKernel):
    """(1 + t)·exp(−t), with t = √3·r"""

    def profile(self, squared_distance: Tensor) -> Tensor:
        t = squared_distance.mul_(3).sqrt_()
        return (1 + t).mul_(_decay_(t))


@dataclass(frozen=True)
class Matern52(RadialKernel):
    """(1 + t + t²/3)·exp(−t), with t = √5·r"""

    def profile(self, squared_distance: Tensor) -> Tensor:
        t = squared_distance.mul_(5).sqrt_()
        return (1 + t).addcmul_(t, t, value=1 / 3).mul_(_decay_(t))


@dataclass(frozen=True)
class Cauchy(RadialKernel):
    """1/(1 + r²)"""

    def profile(self, squared_distance: Tensor) -> Tensor:
        return squared_distance.add_(1).reciprocal_()
