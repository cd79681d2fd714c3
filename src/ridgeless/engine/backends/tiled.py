"""The general path: any kernel, precision and device, one tile of K at a time.

A tile is small enough to stay in cache from its matrix product, through the profile, to its use.
"""

import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.kernels import Kernel
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.spans import spans


def product(kernel: Kernel, x: Points, z: Points, v: Tensor, tile: int) -> Tensor:
    """Return K(x, z) @ v, summed over the tiles in float64."""
    out = v.new_zeros(len(x), v.shape[1], dtype=torch.float64)
    only_rows = x.load(kernel) if len(x) <= tile else None
    for cols in spans(len(z), tile):
        z_tile = z[cols].load(kernel)
        for rows in spans(len(x), tile):
            x_tile = x[rows].load(kernel) if only_rows is None else only_rows
            block = kernel.tile(x_tile, z_tile)
            offset = typical_entry(block)
            block -= offset
            out[rows] += matmul(block, v[cols]) + offset * v[cols].sum(0, dtype=torch.float64)
    return out


def typical_entry(block: Tensor) -> Tensor:
    """Return for each row a constant to take out of a tile before a product, and to put back in float64.

    A wide kernel's entries are nearly equal, and summing their common part is most of the round-off.
    Each row has its own, so that a row of huge entries costs the others no digits.
    """
    return block[:, 1::16].nanmean(1, keepdim=True).nan_to_num()
