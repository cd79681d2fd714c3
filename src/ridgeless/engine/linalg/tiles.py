"""The lower triangle of a square matrix, as tiles in one allocation."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.linalg.fixed_point import FixedTile
from ridgeless.kernels.spans import length, spans

SMALLEST_TILE = 32
_HUGE_PAGE = 2**21
_SHORTS_EACH_PAGE = 2048
_CACHE_LINE = 64


def triangle_entries(n: int, tile: int, columns: int) -> int:
    """Count the entries that `allocate_triangle` holds, if all are wanted."""
    whole, rest = divmod(columns, tile)
    rows_in_whole_tiles = whole * n - tile * whole * (whole - 1) // 2
    return tile * rows_in_whole_tiles + rest * (n - whole * tile)


def allocate_triangle(
    n: int,
    tile: int,
    columns: int,
    dtype: torch.dtype,
    device: torch.device,
    wanted: Callable[[int, int], bool] = lambda row, col: True,
) -> dict[tuple[int, int], Tensor]:
    """Allocate the `wanted` tiles on and below the diagonal in the first `columns` columns of an n × n matrix.

    Each tile is contiguous, and is keyed by its first row and its first column.
    """
    shapes = _shapes(n, tile, columns, wanted)
    sizes = [height * width for height, width in shapes.values()]
    parts = allocate(sum(sizes), dtype, device).split(sizes)
    return {corner: part.view(shape) for (corner, shape), part in zip(shapes.items(), parts, strict=True)}


def allocate_fixed_triangle(
    n: int, tile: int, columns: int, wanted: Callable[[int, int], bool]
) -> dict[tuple[int, int], FixedTile]:
    """Allocate the same tiles in 16 bits, on the CPU."""
    shapes = _shapes(n, tile, columns, wanted)
    wholes = allocate(len(shapes) * tile * tile, torch.int16, torch.device("cpu")).view(len(shapes), tile, tile)
    # A tile is a single huge page, and the threads that fill it would all wait for its fault. Here each has its own.
    wholes.view(-1)[::_SHORTS_EACH_PAGE] = 0
    grids = wholes.new_empty(len(shapes), 2, tile, dtype=torch.float32)
    return {
        corner: FixedTile(whole, grid, shape)
        for (corner, shape), whole, grid in zip(shapes.items(), wholes, grids, strict=True)
    }


def _shapes(
    n: int, tile: int, columns: int, wanted: Callable[[int, int], bool]
) -> dict[tuple[int, int], tuple[int, int]]:
    return {
        (rows.start, cols.start): (length(rows), length(cols))
        for rows in spans(n, tile)
        for cols in spans(min(rows.stop, columns), tile)
        if wanted(rows.start, cols.start)
    }


def allocate(entries: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(entries, dtype=dtype, device=device)
    # NumPy asks Linux for huge pages, which are quicker both to fault in and to read.
    # Starting on a page border gives each thread that fills a tile its own pages to fault.
    size = entries * dtype.itemsize
    alignment = _HUGE_PAGE if size > 100 * _HUGE_PAGE else _CACHE_LINE
    raw = torch.from_numpy(np.empty(size + alignment, np.uint8))
    start = -raw.data_ptr() % alignment
    return raw[start : start + size].view(dtype)
