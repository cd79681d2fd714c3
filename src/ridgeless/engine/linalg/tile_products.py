"""Many tiles, each times a few columns: the inner loop of a pass over a stored matrix.

BLAS libraries repack a transposed operand before they multiply. With few columns that costs more
than the product, and half of a pass over a triangle is transposed. The compiled loops read a tile
in place, in memory order, either way round. Their vectors run along its rows, so no lane is idle
however few the columns are.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.linalg import jit
from ridgeless.engine.linalg.fixed_point import FixedTile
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
_CACHE_LINE = 64
_SINGLE = jit.FLOATS[torch.float32]
_DOUBLE = jit.FLOATS[torch.float64]

Tile = Tensor | FixedTile


class PlacedTile(NamedTuple):
    """A tile, or its transposed view, and where its first entry lies in the matrix."""

    row: int
    col: int
    tile: Tile

    def transposed(self) -> "PlacedTile":
        return PlacedTile(self.col, self.row, self.tile.T)


def is_compiled(size: int, columns: int) -> bool:
    """Say whether there is a loop for float32 products of tiles of this size."""
    return columns <= _MOST_COMPILED_COLUMNS and size >= _SMALLEST_COMPILED_TILE and size % (2 * _LANES) == 0


def add_products(out: Tensor, tiles: list[PlacedTile], v: Tensor, size: int | None, offset: float = 0.0) -> None:
    """Add M @ v to the float64 `out`, where M is made of `tiles`, with `offset` added to each of their entries.

    If a `size` is given, the tiles begin at its multiples, and compiled loops take those that are held as size × size.
    """
    if size and v.is_cpu and v.dtype == torch.float32 and is_compiled(size, v.shape[1]):
        whole = [placed for placed in tiles if _is_whole(placed.tile, size)]
        for batch in spans(len(whole), size // _MOST_COMPILED_COLUMNS):  # A batch's results fill one tile.
            _add_compiled(out, whole[batch], v, size, offset)
        tiles = [placed for placed in tiles if not _is_whole(placed.tile, size)]
    for row, col, tile in tiles:
        part = v[col : col + tile.shape[1]]
        values = tile.values() if isinstance(tile, FixedTile) else tile
        target = out[row : row + len(values)].add_(matmul(values, part))
        if offset:
            target.add_(part.sum(0, dtype=torch.float64), alpha=offset)


def _is_whole(tile: Tile, size: int) -> bool:
    return isinstance(tile, FixedTile) or (tile.shape == (size, size) and tile.stride() in ((size, 1), (1, size)))


def _add_compiled(out: Tensor, tiles: list[PlacedTile], v: Tensor, size: int, offset: float) -> None:
    columns = v.shape[1]
    cols, source_of = np.unique([placed.col for placed in tiles], return_inverse=True)
    rows, target_of = np.unique([placed.row for placed in tiles], return_inverse=True)
    blocks = v.new_empty(len(cols), columns, size + _COLUMN_GAP)
    sums = out.new_empty(len(cols), columns)
    # Each tile has its own result, so the sum does not depend on the threads.
    results = v.new_empty(len(tiles), columns, size + _COLUMN_GAP)
    v = v.contiguous()
    gather = _gathering_loop(size, columns)
    jit.run_each(
        gather.address,
        jit.row_addresses(v, cols),
        np.minimum(len(v) - cols, size),
        jit.row_addresses(blocks),
        jit.row_addresses(sums),
    )

    loops = [_loop_for(placed.tile, size, columns) for placed in tiles]
    entries, grids = np.array([_addresses(placed.tile) for placed in tiles]).T
    jit.run_each(
        np.array([loop.address for loop in loops]),
        entries,
        grids,
        jit.row_addresses(blocks, source_of),
        jit.row_addresses(results),
    )

    # A job adds up the results for one tile of rows, whose addresses lie together in a list.
    constants = out.new_zeros(len(rows), columns)
    constants.index_add_(0, torch.from_numpy(target_of), sums[source_of], alpha=offset)
    counts = np.bincount(target_of)
    listed = torch.from_numpy(jit.row_addresses(results, target_of.argsort(kind="stable")))
    scatter = _scattering_loop(size, columns)
    jit.run_each(
        scatter.address,
        jit.row_addresses(listed, counts.cumsum() - counts),
        counts,
        jit.row_addresses(constants),
        jit.row_addresses(out, rows),
        np.minimum(len(out) - rows, size),
        *out.stride(),
    )


def _addresses(tile: Tile) -> tuple[int, int]:
    if isinstance(tile, FixedTile):
        return tile.whole.data_ptr(), tile.grid.data_ptr()
    return tile.data_ptr(), 0


def _loop_for(tile: Tile, size: int, columns: int) -> jit.Loop:
    fixed = isinstance(tile, FixedTile)
    is_transposed = tile.is_transposed if isinstance(tile, FixedTile) else not tile.is_contiguous()
    return _transposed_product(size, columns, fixed) if is_transposed else _product(size, columns, fixed)


def _in_groups(columns: int, most: int) -> list[list[int]]:
    """Share the columns evenly among as few groups as can be. A group's sums stay in registers."""
    groups = np.array_split(np.arange(columns), math.ceil(columns / most))
    return [group.tolist() for group in groups]


def _entries(address: jit.Register, lanes: int) -> jit.Register:
    entries = address.load(lanes)
    return entries.to("sitofp", _SINGLE) if entries.type.element == jit.INT16 else entries


def _dot(code: jit.Code, size: int, term: Callable[[jit.Register], jit.Register]) -> jit.Register:
    """Add up the vectors term(k) along a row of a tile."""
    total = code.variable(_SINGLE, _LANES)
    with code.loop(size, _LANES) as k:
        total.add(term(k))
    return total.get().sum()


@lru_cache(jit.KEPT_LOOPS)
def _product(size: int, columns: int, fixed: bool) -> jit.Loop:
    """Compile a loop (a, grid, v, out) that writes A @ V to `out`. Each entry is a dot product with a row of A."""
    code = jit.Code()
    rows = 4
    a, grid, v, out = code.arguments(jit.INT16 if fixed else _SINGLE, _SINGLE, _SINGLE, _SINGLE)
    step = size + _COLUMN_GAP
    groups = _in_groups(columns, 6 if jit.HAS_AVX512 else 3)
    with code.loop(size, rows) as first:
        strip = a + first * size
        for position, group in enumerate(groups):
            sums = {(i, column): code.variable(_SINGLE, _LANES) for i in range(rows) for column in group}
            with code.loop(size, _LANES) as k:
                for i in range(position, rows, len(groups)):
                    code.prefetch(strip + (rows + i) * size + k)
                entries = [_entries(strip + i * size + k, _LANES) for i in range(rows)]
                for column in group:
                    weights = (v + column * step + k).load(_LANES)
                    for i in range(rows):
                        sums[i, column].add(entries[i] * weights)
            for (i, column), total in sums.items():
                (out + column * step + first + i).store(total.get().sum())
    if fixed:  # (A v)ᵢ = stepᵢ·(whole v)ᵢ + originᵢ·Σv
        with code.loop(columns * step, step) as start:
            v_sum = _dot(code, size, lambda k: (v + start + k).load(_LANES)).broadcast(_LANES)
            with code.loop(size, _LANES) as k:
                origins = (grid + k).load(_LANES)
                steps = (grid + size + k).load(_LANES)
                target = out + start + k
                target.store(steps * target.load(_LANES) + origins * v_sum)
    return code.compile()


@lru_cache(jit.KEPT_LOOPS)
def _transposed_product(size: int, columns: int, fixed: bool) -> jit.Loop:
    """Compile a loop (a, grid, v, out) that writes Aᵀ @ V to `out`. Each column gains multiples of the rows of A."""
    code = jit.Code()
    width = 2 * _LANES
    height = 2 * _STRIP_ROWS if fixed else _STRIP_ROWS
    a, grid, v, out = code.arguments(jit.INT16 if fixed else _SINGLE, _SINGLE, _SINGLE, _SINGLE)
    step = size + _COLUMN_GAP
    with code.loop(columns * step, step) as start:
        constant = jit.Register(code, _SINGLE(0))
        if fixed:  # Aᵀ v = wholeᵀ (steps·v) + origins·v
            constant = _dot(code, size, lambda k: (grid + k).load(_LANES) * (v + start + k).load(_LANES))
        with code.loop(size, _LANES) as k:
            (out + start + k).store(constant.broadcast(_LANES))

    weights = code.array(_SINGLE, columns * height)
    entries_each_line = _CACHE_LINE // (2 if fixed else 4)
    with code.loop(size, height) as first:
        strip = a + first * size
        for column in range(columns):
            own = (v + column * step + first).load(height)
            (weights + column * height).store(own * (grid + size + first).load(height) if fixed else own)
        with code.loop(size, width) as j:
            for line in range(0, height * width, entries_each_line):
                code.prefetch(strip + height * size + j * height + line)
            for group in _in_groups(columns, 12 if jit.HAS_AVX512 else 6):
                sums = {column: code.variable(_SINGLE, width) for column in group}
                with code.loop(height) as k:
                    row = _entries(strip + k * size + j, width)
                    for column, total in sums.items():
                        total.add(row * (weights + column * height + k).load().broadcast(width))
                for column, total in sums.items():
                    target = out + column * step + j
                    target.store(target.load(width) + total.get())
    return code.compile()


@lru_cache(jit.KEPT_LOOPS)
def _gathering_loop(size: int, columns: int) -> jit.Loop:
    """Compile a loop (v, m, block, sums) that holds m rows of V by columns, padded with zeros, and sums each."""
    code = jit.Code()
    v, m, block, sums = code.arguments(_SINGLE, None, _SINGLE, _DOUBLE)
    with code.loop(columns) as column:
        target = block + column * (size + _COLUMN_GAP)
        total = code.variable(_DOUBLE, _LANES)
        with code.loop(size, _LANES) as k:
            (target + k).store(code.variable(_SINGLE, _LANES).get())
        with code.loop(m) as i:
            (target + i).store((v + i * columns + column).load())
        with code.loop(size, _LANES) as k:
            total.add((target + k).load(_LANES).to("fpext", _DOUBLE))
        (sums + column).store(total.get().sum())
    return code.compile()


@lru_cache(jit.KEPT_LOOPS)
def _scattering_loop(size: int, columns: int) -> jit.Loop:
    """Compile a loop that adds the `count` listed results, and a constant for each column, to m rows of `out`."""
    code = jit.Code()
    listed, count, constants, out, m, row_stride, column_stride = code.arguments(
        jit.INDEX, None, _DOUBLE, _DOUBLE, None, None, None
    )
    totals = code.array(_DOUBLE, size)
    with code.loop(columns) as column:
        with code.loop(size, _LANES) as k:
            (totals + k).store((constants + column).load().broadcast(_LANES))
        with code.loop(count) as position:
            result = code.emit("inttoptr", (listed + position).load().raw, _SINGLE.as_pointer())
            with code.loop(size, _LANES) as k:
                terms = (result + column * (size + _COLUMN_GAP) + k).load(_LANES).to("fpext", _DOUBLE)
                (totals + k).store((totals + k).load(_LANES) + terms)
        with code.loop(m) as i:
            target = out + i * row_stride + column * column_stride
            target.store(target.load() + (totals + i).load())
    return code.compile()
