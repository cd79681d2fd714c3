"""The kernel as the engine sees it: the user's, with a bandwidth and a metric."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ridgeless.kernels.base import Kernel
from ridgeless.kernels.tracing import Program, trace


@dataclass(frozen=True, eq=False)
class ScaledKernel(Kernel):
    """k(x, z) = formula((x/bandwidth)·root, (z/bandwidth)·root)"""

    formula: Kernel
    bandwidth: float = 1.0
    root: Tensor | None = None  # This is the square root of a metric, as a matrix or its diagonal.

    @cached_property
    def program(self) -> Program | None:
        """The profile as steps that the compiled loops can run, if there are such."""
        return trace(self.formula)

    @cached_property
    def inner(self) -> Kernel:
        """The formula for rows that were divided by the bandwidth."""
        return self.formula.at_bandwidth(self.bandwidth)

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return self.inner.tile(x, z)

    def diagonal(self, x: Tensor) -> Tensor:
        return self.inner.diagonal(x)

    def to_coordinates(self, x: Tensor) -> Tensor:
        return self.formula.to_coordinates(apply_root(x / self.bandwidth, self.root))

    def common_scale(self) -> float | None:
        scale = self.formula.common_scale()
        return scale * self.bandwidth if scale and self.root is None else None

    def is_stationary(self) -> bool:
        return self.formula.is_stationary()

    def matern_order(self) -> float:
        return self.formula.matern_order()


def apply_root(rows: Tensor, root: Tensor | None) -> Tensor:
    if root is None:
        return rows
    root = root.to(rows.device, rows.dtype)
    return rows * root if root.ndim == 1 else rows @ root
