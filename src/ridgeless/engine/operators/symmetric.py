"""The matrix of a fit's equations."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ridgeless.engine.backends import dispatch
from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.linalg import jit
from ridgeless.engine.linalg.fixed_point import FixedTile
from ridgeless.engine.linalg.tile_products import PlacedTile, Tile, add_products
from ridgeless.engine.linalg.tiles import allocate, allocate_fixed_triangle, allocate_triangle
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.operators.costs import Layout
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import length, spans

_SAMPLE_ROWS = 32


class SymmetricOperator(Operator):
    """The matrix A = K(x, x) + diag(ridges), stored, streamed or shared as its layout and its context say.

    The first `layout.stored` columns of the lower triangle are kept. The rest, a trailing square, is computed again
    at each use. A group's processes own the tiles in turn, along each row and each column. Tiles hold K less a
    typical entry, the `offset`, which keeps float32 sums accurate. The ridges are 0 until `plus_ridge` adds some.
    """

    def __init__(self, kernel: ScaledKernel, points: Points, layout: Layout, context: Context) -> None:
        tile = layout.tile
        working = replace(points, dtype=layout.dtype, rounded=layout.rounded and layout.fused_on_gpu)
        held = dispatch.hold(kernel, working, tile, layout.rounded) if layout.hold_points else working
        super().__init__(kernel, held, held, tile)
        self.layout = layout
        self.context = context
        self.group = context.group
        self.ridges = torch.zeros(1, dtype=torch.float64, device=self.device).expand(len(self))
        self._points = points
        self.offset = self.group.agree(_typical_entry(kernel, working))
        self._tiles = self._store_fixed() if layout.fixed_point else self._store()
        self._stores_all = layout.stored == len(self) and self.group.size == 1
        if self._stores_all:  # No pass needs the held points again.
            self.x = self.z = working

    def plus_ridge(self, ridge: Tensor) -> "SymmetricOperator":
        """Return A + diag(ridge), for a ridge of shape (n,). The two share their tiles."""
        shifted = copy.copy(self)
        shifted.ridges = self.ridges + ridge
        return shifted

    def in_float64(self) -> "SymmetricOperator":
        """Return A in full precision, from the user's own rows."""
        return self if self.dtype == torch.float64 else self._streamed(Layout(torch.float64, self.tile))

    def unrounded(self) -> "SymmetricOperator":
        """Return A in the working precision, with all the digits of its rows and its entries."""
        if not self.layout.rounded:
            return self
        has_room = self.layout.hold_points and self._stores_all
        streamed = self._streamed(Layout(self.dtype, self.tile, has_room, fused_on_gpu=self.layout.fused_on_gpu))
        if not (has_room or self.x.is_rounded):
            streamed.x = streamed.z = self.x
        return streamed

    def matmul(self, v: Tensor, rows: slice | None = None, cols: slice | None = None) -> Tensor:
        """Return A @ v in float64, or A[rows, cols] @ v for slices that begin and end on the borders of tiles."""
        whole = slice(0, len(self))
        return self.group.sum(self.own_matmul(v, rows or whole, cols or whole))

    def block(self, rows: slice, cols: slice) -> Tensor:
        rows = _clipped(rows, len(self))
        cols = _clipped(cols, len(self))
        stored = self.stored_tile(rows, cols)
        if stored is not None and stored.shape == (length(rows), length(cols)):
            block = stored.values().add_(self.offset) if isinstance(stored, FixedTile) else stored + self.offset
        else:
            block = super().block(rows, cols)
        diagonal = _overlap(rows, cols)
        if length(diagonal):
            block.diagonal(rows.start - cols.start).add_(self.ridges[diagonal].to(self.dtype))
        return block

    def diagonal(self) -> Tensor:
        return self.kernel_diagonal() + self.ridges.to(self.dtype)

    def kernel_diagonal(self) -> Tensor:
        """Return K's diagonal, of shape (n,), without the ridges."""
        if self._stores_all:
            return torch.cat([self._tiles[i, i].diagonal() for i in range(0, len(self), self.tile)]) + self.offset
        return super().diagonal()

    def dense(self) -> Tensor:
        out = super().dense()
        out.diagonal().add_(self.ridges)
        return out

    def sampled_matmul(self, v: Tensor, index: Tensor) -> Tensor:
        """Return A[index, :] @ v in float64, for any rows."""
        own = self.group.own_span(slice(0, len(self)))
        share = dispatch.product(self.kernel, self.x[index], self.x[own], v[own], self.tile)
        return self.group.sum(share) + self.ridges[index, None] * v[index]

    def own_matmul(self, v: Tensor, rows: slice, cols: slice) -> Tensor:
        """Return this process's share of `matmul`."""
        out = v.new_zeros(length(rows), v.shape[1], dtype=torch.float64)
        working = v.to(self.dtype)
        fused = self.layout.fused_on_gpu or dispatch.fuses_on_cpu(self.kernel, self.x, len(self), v.shape[1])
        for tiles in self._own_tiles(rows, cols, streamed_too=not fused):
            self.add_products(out, tiles, working)

        streamed = slice(self.layout.stored, len(self))
        i = self.group.own_span(_overlap(rows, streamed))
        j = _overlap(cols, streamed)
        if fused and length(i) and length(j):
            part = working[_within(j, cols)]
            out[_within(i, rows)] += dispatch.product(self.kernel, self.x[i], self.x[j], part, self.tile)
            out[_within(i, rows)] -= self.offset * part.sum(0, dtype=torch.float64)

        if self.group.leads:
            out += self.offset * working.sum(0, dtype=torch.float64)
            diagonal = _overlap(rows, cols)
            if length(diagonal):
                out[_within(diagonal, rows)] += self.ridges[diagonal, None] * v[_within(diagonal, cols)]
        return out

    def add_products(self, out: Tensor, tiles: list[PlacedTile], v: Tensor, offset: float = 0.0) -> None:
        """Add the product of some tiles, each plus `offset`, with v to `out`."""
        compiled_size = self.tile if len(self) >= jit.FEWEST_ROWS else None
        add_products(out, tiles, v, compiled_size, offset)

    def is_stored(self, rows: slice, cols: slice) -> bool:
        """Say whether any process of the group stores this tile."""
        return min(rows.start, cols.start) < self.layout.stored

    def stored_tile(self, rows: slice, cols: slice) -> Tile | None:
        """Return a tile less the offset, if this process stores it."""
        if rows.start >= cols.start:
            return self._tiles.get((rows.start, cols.start))
        mirror = self._tiles.get((cols.start, rows.start))
        return None if mirror is None else mirror.T

    def compute(self, x: Points, cols: slice, out: Tensor | None = None) -> Tensor:
        """Compute a tile less the offset, for the rows `x`."""
        return dispatch.tile(self.kernel, x, self.x[cols], self.offset, out)

    def _store(self) -> Mapping[tuple[int, int], Tile]:
        tile = self.tile
        tiles = allocate_triangle(len(self), tile, self.layout.stored, self.dtype, self.device, self._owns)
        for (row, col), storage in tiles.items():
            self.compute(self.x[row : row + tile], slice(col, col + tile), storage)
        return tiles

    def _store_fixed(self) -> Mapping[tuple[int, int], Tile]:
        tile = self.tile
        tiles = allocate_fixed_triangle(len(self), tile, self.layout.stored, self._owns)
        room = allocate(tile * tile, self.dtype, self.device)
        for (row, col), storage in tiles.items():
            out = room[: math.prod(storage.shape)].view(storage.shape)
            storage.store(self.compute(self.x[row : row + tile], slice(col, col + tile), out))
        return tiles

    def _streamed(self, layout: Layout) -> "SymmetricOperator":
        return SymmetricOperator(self.kernel, self._points, layout, self.context).plus_ridge(self.ridges)

    def _owns(self, row: int, col: int) -> bool:
        return self.group.owns((row + col) // self.tile)

    def _own_tiles(self, rows: slice, cols: slice, streamed_too: bool) -> Iterator[list[PlacedTile]]:
        """Yield this process's tiles of K[rows, cols]: each streamed one by itself, and then all the stored ones."""
        symmetric = rows == cols
        stored = []
        for i in spans(rows.stop, self.tile, rows.start):
            x = None
            for j in spans(i.stop if symmetric else cols.stop, self.tile, cols.start):
                if not (streamed_too or self.is_stored(i, j)):
                    break
                if not self._owns(i.start, j.start):
                    continue
                tile = self.stored_tile(i, j)
                if tile is None:
                    if x is None:
                        x = self.x[i].held(self.kernel, self.tile)
                    tile = self.compute(x, j)
                tiles = [PlacedTile(i.start - rows.start, j.start - cols.start, tile)]
                if symmetric and i != j:  # The mirror image comes next, while the tile is still in cache.
                    tiles.append(tiles[0].transposed())
                if self.is_stored(i, j):
                    stored += tiles
                else:
                    yield tiles
        yield stored


def _typical_entry(kernel: ScaledKernel, points: Points) -> float:
    """Average a few entries off the diagonal."""
    count = min(math.ceil(len(points) / 2), _SAMPLE_ROWS)
    first = points[:count].load(kernel)
    last = points[len(points) - count :].load(kernel)
    return float(kernel.tile(first, last).nanmean().nan_to_num())


def _clipped(part: slice, size: int) -> slice:
    start, stop, _ = part.indices(size)
    return slice(start, stop)


def _overlap(a: slice, b: slice) -> slice:
    start = max(a.start, b.start)
    stop = min(a.stop, b.stop)
    return slice(start, max(start, stop))


def _within(part: slice, whole: slice) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
