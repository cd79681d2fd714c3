"""The periodic kernel."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ridgeless.kernels.columns import ColumnKernel, Factors
from ridgeless.kernels.radial import Gaussian


@dataclass(frozen=True, init=False, repr=False)
class Periodic(ColumnKernel):
    """The periodic kernel, exp(−2 Σⱼ sin²(π(xⱼ − zⱼ)/periodⱼ)/scaleⱼ²).

    In one column it is scikit-learn's `ExpSineSquared`. In several it is the product of one such for each.

    Parameters
    ----------
    period : float or sequence of float, default=1
        One for all columns, or one for each, after the estimator's bandwidth.
    scale : float or sequence of float, optional
        The smoothness within a period. It has no unit, and the default is 1.
    columns : sequence of int or of str, optional
    """

    period: Factors = field(default=1.0, init=False)
    _REQUIRED_ARGUMENTS = ("period",)

    def __init__(self, period: Any = 1.0, *, scale: Any = None, columns: Any = None) -> None:
        self._set_arguments(period=period, scale=scale, columns=columns)

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return Gaussian().tile(self.on_circles(x), self.on_circles(z))

    def on_circles(self, turns: Tensor) -> Tensor:
        """Wind each column round a circle of radius 1/scale. On those the kernel is the Gaussian one."""
        angles = turns.frac() * (2 * math.pi)
        sines = self._divided(angles.sin(), self.scale, "scale")
        cosines = self._divided(angles.cos(), self.scale, "scale")
        return torch.cat([sines, cosines], dim=1)

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_ones(len(x))

    def to_coordinates(self, x: Tensor) -> Tensor:
        return self._divided(self._picked(x), self.period, "period")

    def embedding(self, x: Tensor) -> Tensor:
        return self.on_circles(self.to_coordinates(x))

    def common_scale(self) -> float | None:
        return None if self.columns or isinstance(self.period, tuple) else self.period

    def has_own_scale(self) -> bool:
        return True

    def is_stationary(self) -> bool:
        return True
