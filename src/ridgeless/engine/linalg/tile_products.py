"""Many tiles, each times a few columns: the inner loop of a pass over a stored matrix.

BLAS libraries repack a transposed operand before they multiply. With few columns that costs more
than the product, and half of a pass over a triangle is transposed. The compiled loops read a tile
in place, in memory order, either way round. Their vectors run along its rows, so no lane is idle
however few the columns are.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.linalg import jit
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.spans import spans

# Outside these limits a BLAS product takes the place of the compiled loops.
_MOST_COMPILED_COLUMNS = 16
_SMALLEST_COMPILED_TILE = 256
_LANES = 16 if jit.HAS_AVX512 else 8
# The rows of a strip of a transposed tile are read side by side.
_STRIP_ROWS = 8
# The loops hold V and the result by columns. With this gap after each, they fall in different sets of the cache.
_COLUMN_GAP = 64
_FLOATS_PER_CACHE_LINE = 16


class PlacedTile(NamedTuple):
    """A tile, or its transposed view, and where its first entry lies in the matrix."""

    row: int
    col: int
    tile: Tensor

    def transposed(self) -> "PlacedTile":
        return PlacedTile(self.col, self.row, self.tile.T)


def add_products(out: Tensor, tiles: list[PlacedTile], v: Tensor, size: int | None, offset: float = 0.0) -> None:
    """Add M @ v to the float64 `out`, where M is made of `tiles`, with `offset` added to each of their entries.

    If a `size` is given, the tiles begin at its multiples, and compiled loops take those that are size × size.
    """
    suits = v.is_cpu and v.dtype == torch.float32 and v.shape[1] <= _MOST_COMPILED_COLUMNS
    if suits and size and size >= _SMALLEST_COMPILED_TILE and size % (2 * _LANES) == 0:
        whole = [placed for placed in tiles if _is_whole(placed.tile, size)]
        for batch in spans(len(whole), size // _MOST_COMPILED_COLUMNS):  # A batch's results fill one tile.
            _add_compiled(out, whole[batch], v, size, offset)
        tiles = [placed for placed in tiles if not _is_whole(placed.tile, size)]
    for row, col, tile in tiles:
        part = v[col : col + tile.shape[1]]
        target = out[row : row + len(tile)].add_(matmul(tile, part))
        if offset:
            target.add_(part.sum(0, dtype=torch.float64), alpha=offset)


def _is_whole(tile: Tensor, size: int) -> bool:
    return tile.shape == (size, size) and tile.stride() in ((size, 1), (1, size))


def _add_compiled(out: Tensor, tiles: list[PlacedTile], v: Tensor, size: int, offset: float) -> None:
    columns = v.shape[1]
    used, block_of = np.unique([placed.col // size for placed in tiles], return_inverse=True)
    blocks = v.new_empty(len(used), columns, size + _COLUMN_GAP)
    blocks[:, :, :size] = v.unfold(0, size, size).index_select(0, torch.from_numpy(used))
    # Each tile has its own result, so the sum does not depend on the threads.
    results = v.new_zeros(len(tiles), columns, size + _COLUMN_GAP)
    loops = [_loop_for(placed.tile, size, columns) for placed in tiles]
    jit.run_each(
        np.array([loop.address for loop in loops]),
        np.array([placed.tile.data_ptr() for placed in tiles]),
        jit.row_addresses(blocks)[block_of],
        jit.row_addresses(results),
    )

    block_sums = blocks[:, :, :size].numpy().sum(2, dtype=np.float64)
    constants = offset * block_sums[block_of]
    total = out.numpy()
    for placed, result, constant in zip(tiles, results.numpy(), constants, strict=True):
        total[placed.row : placed.row + size] += (result[:, :size] + constant[:, None]).T


def _loop_for(tile: Tensor, size: int, columns: int) -> jit.Loop:
    return _product(size, columns) if tile.is_contiguous() else _transposed_product(size, columns)


def _in_groups(columns: int, most: int) -> list[list[int]]:
    """Share the columns evenly among as few groups as can be. A group's sums stay in registers."""
    groups = np.array_split(np.arange(columns), math.ceil(columns / most))
    return [group.tolist() for group in groups]


@lru_cache(jit.KEPT_LOOPS)
def _product(size: int, columns: int) -> jit.Loop:
    """Compile a loop (a, v, out) that writes A @ V to `out`. Each entry is a dot product with a row of A."""
    code = jit.Code()
    number = jit.FLOATS[torch.float32]
    rows = 4
    a, v, out = code.arguments(number, number, number)
    step = size + _COLUMN_GAP
    groups = _in_groups(columns, 6 if jit.HAS_AVX512 else 3)
    with code.loop(size, rows) as first:
        strip = a + first * size
        for position, group in enumerate(groups):
            sums = {(i, column): code.variable(number, _LANES) for i in range(rows) for column in group}
            with code.loop(size, _LANES) as k:
                for i in range(position, rows, len(groups)):
                    code.prefetch(strip + (rows + i) * size + k)
                for (i, column), total in sums.items():
                    entries = (strip + i * size + k).load(_LANES)
                    weights = (v + column * step + k).load(_LANES)
                    total.add(entries * weights)
            for (i, column), total in sums.items():
                (out + column * step + first + i).store(total.get().sum())
    return code.compile()


@lru_cache(jit.KEPT_LOOPS)
def _transposed_product(size: int, columns: int) -> jit.Loop:
    """Compile a loop (a, v, out) that adds Aᵀ @ V to `out`. Each column gains multiples of the rows of A."""
    code = jit.Code()
    number = jit.FLOATS[torch.float32]
    width = 2 * _LANES
    a, v, out = code.arguments(number, number, number)
    step = size + _COLUMN_GAP
    with code.loop(size, _STRIP_ROWS) as first, code.loop(size, width) as j:
        strip = a + first * size
        for line in range(0, _STRIP_ROWS * width, _FLOATS_PER_CACHE_LINE):
            code.prefetch(strip + _STRIP_ROWS * size + j * _STRIP_ROWS + line)
        for group in _in_groups(columns, 12 if jit.HAS_AVX512 else 6):
            sums = {column: code.variable(number, width) for column in group}
            with code.loop(_STRIP_ROWS) as k:
                row = (strip + k * size + j).load(width)
                for column, total in sums.items():
                    weight = (v + column * step + first + k).load()
                    total.add(row * weight.broadcast(width))
            for column, total in sums.items():
                target = out + column * step + j
                target.store(target.load(width) + total.get())
    return code.compile()
