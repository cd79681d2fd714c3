"""The built-in radial kernels, with r = ‖x − z‖₂ in the kernel's coordinates."""

import math
from typing import Any

from torch import Tensor

from ridgeless.kernels.base import RadialKernel
from ridgeless.kernels.columns import ColumnKernel

# A Matérn kernel is 0 well before this squared distance. At one that has overflowed it would be ∞·0.
_FAR_SQUARED = 1e6


class ScalableKernel(ColumnKernel, RadialKernel):
    """A radial kernel with a `scale` and `columns` of its own, as all the built-in ones have.

    Parameters
    ----------
    scale, columns : optional
        As for any kernel.
    rotate : bool or array of shape (n_columns, n_columns)
        With True, a Gaussian process learns directions for the scales too. A matrix has those directions in its rows.
    """

    _OPTIONAL_ARGUMENTS = ("scale", "columns", "rotate")

    def __init__(self, *, scale: Any = None, columns: Any = None, rotate: Any = False) -> None:
        self._set_arguments(scale=scale, columns=columns, rotate=rotate)


def _decay_(t: Tensor, rate: float = 1.0) -> Tensor:
    """Compute exp(−rate·t) in place. torch's exp2 is twice as fast as its exp."""
    return t.mul_(-rate / math.log(2)).exp2_()


class Laplace(ScalableKernel):
    """The Laplace kernel, exp(−r). It has a kink at r = 0."""

    def profile(self, squared_distance: Tensor) -> Tensor:
        return _decay_(squared_distance.sqrt_())

    def matern_order(self) -> float:
        return 0.5


class Gaussian(ScalableKernel):
    """The Gaussian kernel, exp(−r²/2)."""

    def profile(self, squared_distance: Tensor) -> Tensor:
        return _decay_(squared_distance, 0.5)


class Matern32(ScalableKernel):
    """The Matérn kernel of order 3/2, (1 + t)·exp(−t), with t = √3·r."""

    def profile(self, squared_distance: Tensor) -> Tensor:
        t = squared_distance.clamp_(max=_FAR_SQUARED).mul_(3).sqrt_()
        return (1 + t).mul_(_decay_(t))

    def matern_order(self) -> float:
        return 1.5


class Matern52(ScalableKernel):
    """The Matérn kernel of order 5/2, (1 + t + t²/3)·exp(−t), with t = √5·r."""

    def profile(self, squared_distance: Tensor) -> Tensor:
        t = squared_distance.clamp_(max=_FAR_SQUARED).mul_(5).sqrt_()
        return (1 + t).addcmul_(t, t, value=1 / 3).mul_(_decay_(t))


class Cauchy(ScalableKernel):
    """The Cauchy kernel, 1/(1 + r²)."""

    def profile(self, squared_distance: Tensor) -> Tensor:
        return squared_distance.add_(1).reciprocal_()
