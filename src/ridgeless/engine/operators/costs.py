"""The bytes and the seconds that an operator needs. Bytes are upper bounds, and seconds are estimates."""

import math
from dataclasses import dataclass, replace

import torch

from ridgeless.engine.backends import low_dimensional
from ridgeless.engine.context import Context
from ridgeless.engine.linalg import jit
from ridgeless.engine.linalg.tiles import triangle_entries
from ridgeless.kernels.scaled import ScaledKernel

# These are the float64 arrays of the targets' shape that are alive at once: iterates, residuals and directions.
VECTORS = 26
# An entry of K, beside its inner product, takes as long as this many operations of a matrix product.
_TILED_ENTRY_FLOPS = 150
_FUSED_ENTRY_FLOPS = 35
# This compares three float16 products on tensor cores with one in float32.
_TENSOR_CORE_SPEEDUP = 5
# Rounding the rows too raises the residual that K in 16 bits leaves by this factor.
_ROUNDED_ROWS_FACTOR = 1.5
# What 16 bits hide from a pass may be this share of the tolerance.
UNSEEN_SHARE_OF_TOL = 0.8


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
    # If the rows can be held as whole numbers, as they are or rounded, their products take this share of the time.
    exact_integer_cost: float | None = None
    rounded_integer_cost: float | None = None
    fixed_point_residual: float = 0.0  # K in 16 bits is expected to leave this.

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
    stored: int = 0  # This counts the leading columns of K's triangle that are kept.
    fused_on_gpu: bool = False  # Products with what is not stored form no tiles.
    rounded: bool = False  # Passes see the rows in 16 bits, and on a CPU what is stored. A verification sees all.
    drift: float = 5e-4  # Rounded passes are trusted to lower the residual by this factor.
    allow_jitter: bool = True  # Jitter is the last resort, once no layout of higher precision is left.

    @property
    def fixed_point(self) -> bool:
        """Whether stored tiles have 16 bits."""
        return self.rounded and not self.fused_on_gpu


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
        if self.layout.dtype == torch.float64:
            return hardware.flops / hardware.float64_slowdown
        return hardware.flops

    @property
    def bytes(self) -> int:
        """What each process needs for the operator and the vectors, whichever the solver."""
        n = self.shape.rows
        tile = self.tile
        layout = self.layout
        entries = 0
        if layout.hold_points:  # As whole numbers they are held twice, with lists of their words.
            features = self.shape.features
            entries += n * (features + features // 16 + 8)
        if layout.keep_strip:
            strip_width = n - layout.stored + -n % tile
            entries += self.share(strip_width * tile, 1)
        vectors = 8 * n * (VECTORS * self.shape.columns + 8)
        scratch = scratch_bytes(max(tile, 2), self.shape.features, self.context.device)
        return self._stored_bytes + layout.dtype.itemsize * entries + vectors + scratch

    @property
    def seconds(self) -> float:
        """The time to store K, and to refine. Each float64 residual lets a float32 solve gain about four digits."""
        refinements = math.ceil(self.shape.digits / 4) - 1 if self.layout.dtype == torch.float32 else 0
        seconds = refinements * self.check_seconds
        if self.layout.fixed_point and not refinements and not self.rounding_is_harmless:
            seconds += replace(self, layout=replace(self.layout, rounded=False, stored=0)).pass_seconds()
        seconds += self._stored_share * self.build_seconds / self.context.group.size
        return seconds + self._stored_bytes / self.context.hardware.touch_rate

    @property
    def build_seconds(self) -> float:
        """The time to compute one triangle of K."""
        n = self.shape.rows
        integer_cost = self.shape.rounded_integer_cost if self.layout.rounded else self.shape.exact_integer_cost
        flops = self.shape.features + _TILED_ENTRY_FLOPS / 2
        if integer_cost and self.layout.hold_points and self.layout.dtype == torch.float32:
            flops = integer_cost * self.shape.features + _TILED_ENTRY_FLOPS / 2
        arithmetic = n * n * flops / self.rate
        calls = 5 * (n / self.layout.tile) ** 2 * self.context.hardware.call_seconds
        return arithmetic + calls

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
        read = self.read_seconds(self.shape.rows, self._stored_itemsize)
        if self.is_fused:
            distance_flops = 2.0 * shape.features
            if self.context.device.type == "cuda":
                distance_flops /= _TENSOR_CORE_SPEEDUP
            if self.layout.rounded:  # It takes one product of halves, and not three.
                distance_flops /= 3
            streamed = shape.rows**2 * (_FUSED_ENTRY_FLOPS + distance_flops + 2 * shape.columns) / self.rate
        else:
            streamed = read + builds * self.build_seconds
        return (self._stored_share * read + (1 - self._stored_share) * streamed) / self.context.group.size

    def read_seconds(self, size: int, itemsize: int | None = None) -> float:
        """Estimate the time to multiply by a stored matrix of size × size, by default in the working precision."""
        hardware = self.context.hardware
        itemsize = itemsize or self.layout.dtype.itemsize
        per_entry = max(itemsize / hardware.bandwidth, 4 * self.shape.columns / self.rate)
        calls = (size / self.layout.tile) ** 2 * hardware.call_seconds
        if self.shape.rows < jit.FEWEST_ROWS:  # Without the compiled loops a tile's product takes several calls.
            calls *= 3
        return size * size * per_entry + calls

    def share(self, entries: int, rows_of_tiles: int) -> int:
        """Count one process's share of the entries. Dealing out a row of tiles can leave it with one tile more."""
        processes = self.context.group.size
        if processes == 1:
            return entries
        return entries // processes + rows_of_tiles * self.tile**2

    @property
    def rounding_is_harmless(self) -> bool:
        """Guess whether what 16 bits leave is within the tolerance, so that no pass needs all the digits."""
        shape = self.shape
        rounds_rows = shape.rounded_integer_cost and not shape.exact_integer_cost
        residual = shape.fixed_point_residual * (_ROUNDED_ROWS_FACTOR if rounds_rows else 1)
        return residual < UNSEEN_SHARE_OF_TOL * shape.tol

    @property
    def _stored_itemsize(self) -> int:
        return 2 if self.layout.fixed_point else self.layout.dtype.itemsize

    @property
    def _stored_bytes(self) -> int:
        n = self.shape.rows
        tile = self.tile
        columns = self.layout.stored
        if self.layout.fixed_point:  # Each tile is a full square, and each of its rows has two floats more.
            entries = triangle_entries(n + -n % tile, tile, columns + -columns % tile) // tile * (tile + 4)
        else:
            entries = triangle_entries(n, tile, columns)
        return self._stored_itemsize * self.share(entries, math.ceil(columns / tile))

    @property
    def _stored_share(self) -> float:
        n = self.shape.rows
        tile = self.layout.tile
        return triangle_entries(n, tile, self.layout.stored) / triangle_entries(n, tile, n)


def entry_flops(features: int, fused: bool) -> int:
    """Count the operations of a product that take as long as one entry of K."""
    return 2 * features + (_FUSED_ENTRY_FLOPS if fused else _TILED_ENTRY_FLOPS)


def scratch_bytes(tile: int, features: int, device: torch.device) -> int:
    """Count a kernel's temporaries for one float64 tile, and the rows that it is made from."""
    row_tiles = 40 if device.type == "cuda" else 8  # A fused launch covers many tiles.
    return 8 * tile * (10 * tile + row_tiles * features)
