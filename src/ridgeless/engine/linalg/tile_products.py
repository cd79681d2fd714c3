"""Many tiles, each times a few columns: the inner loop of a pass over a stored matrix.

BLAS libraries repack a transposed operand before they multiply. With few columns that costs more
than the product, and half of a pass over a triangle is transposed. The compiled loops read a tile
in place, in memory order, either way round. Their vectors run along its rows, so no lane is idle
however few the columns are.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.linalg import jit
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.spans import spans

# The compiled loops serve up to this many columns, and tiles from this size.
_MOST_COLUMNS = 16
_COMPILED_FROM = 256
_LANES = 16 if jit.WIDE else 8
# So many rows of a transposed tile are read side by side.
_STRIP = 8
# The loops hold V and the result by columns. With this gap after each, they fall in different sets of the cache.
_GAP = 64


class Term(NamedTuple):
    """A tile, or its transposed view, and where its first entry lies in the matrix."""

    row: int
    col: int
    tile: Tensor

    def transposed(self) -> "Term":
        return Term(self.col, self.row, self.tile.T)


def add_products(out: Tensor, terms: list[Term], v: Tensor, size: int | None, offset: float = 0.0) -> None:
    """Add M @ v to the float64 `out`, where M is made of `terms`, with `offset` added to each of their entries.

    If a `size` is given, the terms begin at its multiples, and compiled loops take those that are size × size.
    """
    suits = v.is_cpu and v.dtype == torch.float32 and v.shape[1] <= _MOST_COLUMNS
    if suits and size and size >= _COMPILED_FROM and size % (2 * _LANES) == 0:
        whole = [term for term in terms if _is_whole(term.tile, size)]
        for batch in spans(len(whole), size // _MOST_COLUMNS):  # A batch's results fill one tile.
            _add_compiled(out, whole[batch], v, size, offset)
        terms = [term for term in terms if not _is_whole(term.tile, size)]
    for row, col, tile in terms:
        part = v[col : col + tile.shape[1]]
        target = out[row : row + len(tile)].add_(matmul(tile, part))
        if offset:
            target.add_(part.sum(0, dtype=torch.float64), alpha=offset)


def _is_whole(tile: Tensor, size: int) -> bool:
    return tile.shape == (size, size) and tile.stride() in ((size, 1), (1, size))


def _add_compiled(out: Tensor, terms: list[Term], v: Tensor, size: int, offset: float) -> None:
    columns = v.shape[1]
    (used, block_of) = np.unique([term.col // size for term in terms], return_inverse=True)
    blocks = v.new_empty(len(used), columns, size + _GAP)
    blocks[:, :, :size] = v.unfold(0, size, size).index_select(0, torch.from_numpy(used))
    # Each term has its own result, so the sum does not depend on the threads.
    results = v.new_zeros(len(terms), columns, size + _GAP)
    loops = [(_product if term.tile.is_contiguous() else _transposed_product)(size, columns) for term in terms]
    tiles = np.array([(loop.address, term.tile.data_ptr()) for loop, term in zip(loops, terms, strict=True)])
    jit.run_each(*tiles.T, jit.row_addresses(blocks)[block_of], jit.row_addresses(results))

    common = offset * blocks[:, :, :size].numpy().sum(2, dtype=np.float64)[block_of]
    total = out.numpy()
    for term, result, constant in zip(terms, results.numpy(), common, strict=True):
        total[term.row : term.row + size] += (result[:, :size] + constant[:, None]).T


def _in_groups(columns: int, most: int) -> list[list[int]]:
    """Share the columns evenly among as few groups as can be. A group's sums stay in registers."""
    return [group.tolist() for group in np.array_split(np.arange(columns), -(-columns // most))]


@lru_cache(jit.KEPT_LOOPS)
def _product(size: int, columns: int) -> jit.Loop:
    """Compile a loop (a, v, out) that writes A @ V to `out`. Each entry is a dot product with a row of A."""
    code = jit.Code()
    number = jit.FLOATS[torch.float32]
    rows = 4
    (a, v, out) = code.arguments(number, number, number)
    step = size + _GAP
    groups = _in_groups(columns, 6 if jit.WIDE else 3)
    with code.loop(size, rows) as first:
        strip = a + first * size
        for position, group in enumerate(groups):
            sums = {(i, column): code.variable(number, _LANES) for i in range(rows) for column in group}
            with code.loop(size, _LANES) as k:
                for i in range(position, rows, len(groups)):
                    code.prefetch(strip + (rows + i) * size + k)
                for (i, column), total in sums.items():
                    total.add((strip + i * size + k).load(_LANES) * (v + column * step + k).load(_LANES))
            for (i, column), total in sums.items():
                (out + column * step + first + i).store(total.get().sum())
    return code.compile()


@lru_cache(jit.KEPT_LOOPS)
def _transposed_product(size: int, columns: int) -> jit.Loop:
    """Compile a loop (a, v, out) that adds Aᵀ @ V to `out`. Each column gains multiples of the rows of A."""
    code = jit.Code()
    number = jit.FLOATS[torch.float32]
    width = 2 * _LANES
    (a, v, out) = code.arguments(number, number, number)
    step = size + _GAP
    with code.loop(size, _STRIP) as first, code.loop(size, width) as j:
        strip = a + first * size
        for line in range(0, _STRIP * width, 16):
            code.prefetch(strip + _STRIP * size + j * _STRIP + line)
        for group in _in_groups(columns, 12 if jit.WIDE else 6):
            sums = {column: code.variable(number, width) for column in group}
            with code.loop(_STRIP) as k:
                row = (strip + k * size + j).load(width)
                for column, total in sums.items():
                    total.add(row * (v + column * step + first + k).load().broadcast(width))
            for column, total in sums.items():
                target = out + column * step + j
                target.store(target.load(width) + total.get())
    return code.compile()
