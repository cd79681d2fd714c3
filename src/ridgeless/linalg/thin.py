"""Many tiles, each times a few columns: the inner loop of a pass over a stored matrix."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ridgeless.linalg.matmul import matmul
from ridgeless.linalg.tiles import length, spans

# The compiled loop serves up to this many columns, and pays for its threads from so many tiles of this size.
_MOST_COLUMNS, _FEWEST_TILES, _COMPILED_SIZE = 16, 8, 1024


class Term(NamedTuple):
    """A tile, or its transposed view, and where its first entry lies in the matrix."""

    row: int
    col: int
    tile: Tensor


def add_products(out: Tensor, terms: list[Term], v: Tensor, size: int) -> None:
    """out += M @ v, where M is made of `terms`, whose whole tiles are size × size."""
    suits = v.is_cpu and v.dtype == torch.float32 and v.shape[1] <= _MOST_COLUMNS
    if suits and size == _COMPILED_SIZE and len(terms) >= _FEWEST_TILES:
        _add_compiled(out, [term for term in terms if term.tile.shape == (size, size)], v, size)
        terms = [term for term in terms if term.tile.shape != (size, size)]
    for row, col, tile in terms:
        out[row : row + size].add_(matmul(tile, v[col : col + size]))


def _add_compiled(out: Tensor, terms: list[Term], v: Tensor, size: int) -> None:
    from ridgeless.linalg.microkernel import compile_product  # only large fits load LLVM

    columns = v.shape[1]
    width = 8 if columns <= 8 else 16
    padded = torch.nn.functional.pad(v, (0, width - columns)).contiguous()
    products = [compile_product(size, width, transposed) for transposed in (False, True)]

    threads, row_bytes, start = torch.get_num_threads(), 4 * width, padded.data_ptr()

    def multiply(share: list[Term]) -> NDArray[np.float32]:
        results = np.zeros((len(share), size, width), np.float32)
        for result, (_, col, tile) in zip(results, share, strict=True):
            products[not tile.is_contiguous()](tile.data_ptr(), start + col * row_bytes, result.ctypes.data)
        return results[:, :, :columns]

    # Each term has its own result, so the sum does not depend on the threads. A batch of them fills
    # at most four tiles.
    total = out.numpy()
    with ThreadPoolExecutor(threads) as pool:
        for batch in spans(len(terms), size // 4):
            shares = [terms[part] for part in spans(batch.stop, -(-length(batch) // threads), batch.start)]
            others = pool.map(multiply, shares[1:])
            for share, results in zip(shares, chain([multiply(shares[0])], others), strict=True):
                for term, result in zip(share, results, strict=True):
                    total[term.row : term.row + size] += result
