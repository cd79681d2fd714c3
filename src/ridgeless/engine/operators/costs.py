"""The bytes and the seconds that an operator needs. Bytes are upper bounds, and seconds are estimates."""

import math
from dataclasses import dataclass, replace

import torch

from ridgeless.engine.backends import low_dimensional
from ridgeless.engine.context import Context
from ridgeless.engine.linalg.tiles import triangle_entries
from ridgeless.kernels.scaled import ScaledKernel

# So many float64 arrays of the targets' shape are alive at once: iterates, residuals and directions.
VECTORS = 26
# The profile and the norms of one entry of K take about as long as this many operations of a product.
_ENTRY_FLOPS = 150
# The profile alone takes this many, where an entry stays in registers.
_FUSED_FLOPS = 50
# Three float16 products on tensor cores are so much quicker than one in float32.
_TENSOR_CORES = 5


@dataclass(frozen=True)
class Shape:
    """All that the planner knows of a problem. `columns` counts the right-hand sides, the intercept's included."""

    rows: int
    features: int
    columns: int
    kernel: ScaledKernel
    interpolates: bool
    tol: float
    fuses_on_gpu: bool = False

    @property
    def digits(self) -> float:
        """The digits that a solve must gain."""
        return min(max(-math.log10(self.tol), 1), 16)


@dataclass(frozen=True)
class Layout:
    """One way to hold K."""

    dtype: torch.dtype
    tile: int
    hold_points: bool = False  # The rows are kept in the kernel's coordinates, and not converted at each use.
    keep_strip: bool = False  # A sweep keeps one row of unstored tiles, and does not compute each twice.
    stored: int = 0  # So many leading columns of K's triangle are kept.
    fused_on_gpu: bool = False  # Products with what is not stored form no tiles.
    rounded: bool = False  # Passes see the rows rounded to float16, and only a verification sees them whole.
    allow_jitter: bool = True  # Jitter is the last resort, once no layout of higher precision is left.


@dataclass(frozen=True)
class Workload:
    """A problem's `shape`, in one `layout`, in one `context`. A solver works out its cost from this."""

    shape: Shape
    layout: Layout
    context: Context

    @property
    def tile(self) -> int:
        return min(self.layout.tile, self.shape.rows)

    @property
    def rate(self) -> float:
        """The floating-point operations a second, in the layout's precision."""
        hardware = self.context.hardware
        return hardware.flops / (hardware.float64_slowdown if self.layout.dtype == torch.float64 else 1)

    @property
    def bytes(self) -> int:
        """What each process needs for the operator and the vectors, whichever the solver."""
        n = self.shape.rows
        tile = self.tile
        layout = self.layout
        entries = self.share(triangle_entries(n, tile, layout.stored), -(-layout.stored // tile))
        entries += layout.hold_points * n * self.shape.features
        entries += layout.keep_strip * self.share((n - layout.stored + -n % tile) * tile, 1)
        scratch = scratch_bytes(max(tile, 2), self.shape.features, self.context.device)
        return layout.dtype.itemsize * entries + 8 * n * (VECTORS * self.shape.columns + 8) + scratch

    @property
    def seconds(self) -> float:
        """The time to store K, and to refine. Each float64 residual lets a float32 solve gain about four digits."""
        refinements = math.ceil(self.shape.digits / 4) - 1 if self.layout.dtype == torch.float32 else 0
        return refinements * self.check_seconds + self._stored_share * self.build_seconds / self.context.group.size

    @property
    def build_seconds(self) -> float:
        """The time to compute one triangle of K."""
        n = self.shape.rows
        call = self.context.hardware.call_seconds
        return n * n * (self.shape.features + _ENTRY_FLOPS / 2) / self.rate + 5 * (n / self.layout.tile) ** 2 * call

    @property
    def check_seconds(self) -> float:
        """The time for one residual in float64."""
        return replace(self, layout=Layout(torch.float64, self.layout.tile)).pass_seconds(builds=1)

    @property
    def is_fused(self) -> bool:
        """Whether products never form tiles of K."""
        shape = self.shape
        device = self.context.device
        if device.type == "cuda":
            return self.layout.fused_on_gpu
        return low_dimensional.suits(shape.kernel, shape.rows, shape.features, shape.columns, device)

    def pass_seconds(self, builds: int = 1) -> float:
        """Estimate the time for one pass over K, which computes each tile that is not stored `builds` times."""
        shape = self.shape
        read = self.read_seconds(self.shape.rows)
        streamed = read + builds * self.build_seconds
        if self.is_fused:
            distance = 2 * shape.features / (_TENSOR_CORES if self.context.device.type == "cuda" else 1)
            distance /= 3 if self.layout.rounded else 1
            streamed = shape.rows**2 * (_FUSED_FLOPS + distance + 2 * shape.columns) / self.rate
        return (self._stored_share * read + (1 - self._stored_share) * streamed) / self.context.group.size

    def read_seconds(self, size: int) -> float:
        """Estimate the time to multiply by a stored matrix of size × size."""
        hardware = self.context.hardware
        each = max(self.layout.dtype.itemsize / hardware.bandwidth, 4 * self.shape.columns / self.rate)
        return size * size * each + (size / self.layout.tile) ** 2 * hardware.call_seconds

    def share(self, entries: int, rows_of_tiles: int) -> int:
        """Count one process's share of the entries. Dealing out a row of tiles can leave it with one tile more."""
        processes = self.context.group.size
        return entries // processes + (processes > 1) * rows_of_tiles * self.tile**2

    @property
    def _stored_share(self) -> float:
        n = self.shape.rows
        tile = self.layout.tile
        return triangle_entries(n, tile, self.layout.stored) / triangle_entries(n, tile, n)


def entry_flops(features: int, fused: bool) -> int:
    """Count the operations of a product that take as long as one entry of K."""
    return 2 * features + (_FUSED_FLOPS if fused else _ENTRY_FLOPS)


def scratch_bytes(tile: int, features: int, device: torch.device) -> int:
    """Count a kernel's temporaries for one float64 tile, and the rows that it is made from."""
    row_tiles = 40 if device.type == "cuda" else 8  # A fused launch covers many tiles.
    return 8 * tile * (10 * tile + row_tiles * features)
