"""A kernel of piecewise-linear codes of the columns (Gorishniy et al., arXiv:2203.05556)."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.kernels.base import Kernel


@dataclass(frozen=True)
class Ramps:
    """Ramp j rises by 1 as column `columns[j]` goes from `lows[j]` to `highs[j]`. It is level elsewhere, and 0 at 0."""

    columns: tuple[int, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]

    def __post_init__(self) -> None:
        for place, low, high in zip(self.columns, self.lows, self.highs, strict=True):
            if not (place >= 0 and low < high):
                raise InputError("Each ramp needs a column, and must end above its start.")

    def __call__(self, x: Tensor) -> Tensor:
        lows, highs = self._ends.to(x)
        origins = torch.zeros_like(lows).clamp_(lows, highs)
        heights = x.index_select(1, self._places.to(x.device)).clamp(lows, highs) - origins
        return heights / (highs - lows)

    @cached_property
    def _places(self) -> Tensor:
        return torch.tensor(self.columns, dtype=torch.int64, device="cpu")

    @cached_property
    def _ends(self) -> Tensor:
        return torch.tensor([self.lows, self.highs], dtype=torch.float64, device="cpu")


@dataclass(frozen=True)
class OnRamps(Kernel):
    """k(x, z) = kernel(ramps(x), ramps(z)). A scale for each ramp can follow a step in one place of a column."""

    kernel: Kernel
    ramps: Ramps

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return self.kernel.tile(self._inputs(x), self._inputs(z))

    def diagonal(self, x: Tensor) -> Tensor:
        return self.kernel.diagonal(self._inputs(x))

    def has_own_scale(self) -> bool:
        return True

    def matern_order(self) -> float:
        return 0.5  # The ramps have kinks.

    def __repr__(self) -> str:
        return f"OnRamps({len(self.ramps.columns)} ramps)"

    def _inputs(self, x: Tensor) -> Tensor:
        return self.kernel.to_coordinates(self.ramps(x))
