"""The CPU path for few columns: differences, the profile and the product in one compiled loop.

An entry of K never leaves the registers, and costs less than reading a stored one from memory.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.backends.vector_math import profile
from ridgeless.engine.linalg import jit
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import length, spans
from ridgeless.kernels.tracing import Program

MOST_FEATURES = 16
_MOST_COLUMNS = 8
# With fewer rows, compiling the loop takes longer than it saves.
_FEWEST_ROWS = 1000
# Rows of x in the vector lanes.
_LANES = 32
# Terms that are summed in the working precision before they join a float64 total.
_SHORT_SUM = 32
# Tiles of z in one launch: enough to hide its cost, and soon over if the user interrupts.
_LAUNCH_TILES = 16


def suits(kernel: ScaledKernel, rows: int, features: int, columns: int, device: torch.device) -> bool:
    fits = rows >= _FEWEST_ROWS and features <= MOST_FEATURES and columns <= _MOST_COLUMNS
    return fits and device.type == "cpu" and kernel.program is not None


def product(kernel: ScaledKernel, x: Points, z: Points, v: Tensor, tile: int) -> Tensor:
    """Return K(x, z) @ v in float64."""
    c = v.shape[1]
    lanes = _LANES
    out = v.new_zeros(len(x), c, dtype=torch.float64)
    for cols in spans(len(z), _LAUNCH_TILES * tile):
        # A row of z lies beside its weights. Rows of padding have weight 0.
        others = _padded(torch.cat([z[cols].load(kernel), v[cols]], dim=1), _SHORT_SUM)
        d = others.shape[1] - c
        loop = _loop(kernel.program, d, c, x.dtype)
        for rows in spans(len(x), 4 * tile):
            groups = _padded(x[rows].load(kernel), lanes).view(-1, lanes, d).mT.contiguous()
            sums = out.new_empty(len(groups), c, lanes)
            jit.run_each(loop.address, *map(jit.row_addresses, (groups, sums)), others.data_ptr(), len(others))
            out[rows] += sums.mT.reshape(-1, c)[: length(rows)]
    return out


def folded(kernel: ScaledKernel, strips: list[tuple[Points, Tensor]], z: Points) -> Tensor:
    """Return the sum of weights·K(rows, z) over the strips, in float64. Each has its rows and a column of weights."""
    columns = z.load(kernel)
    d = columns.shape[1]
    height = max(len(rows) for rows, _ in strips)
    # The rows that are added together lie side by side, as those of z do in `product`.
    others = columns.new_zeros(height, len(strips) + -len(strips) % _SHORT_SUM, d + 1)
    for position, (rows, weights) in enumerate(strips):
        others[: len(rows), position, :d] = rows.load(kernel)
        others[: len(rows), position, d:] = weights
    groups = _padded(columns, _LANES).view(-1, _LANES, d).mT.contiguous()
    out = columns.new_empty(height, len(groups) * _LANES, dtype=torch.float64)
    places = jit.row_addresses(groups), jit.row_addresses(out.view(-1, _LANES)).reshape(height, -1)
    jobs = np.broadcast_arrays(*places, jit.row_addresses(others)[:, None])
    jit.run_each(_loop(kernel.program, d, 1, z.dtype).address, *map(np.ravel, jobs), others.shape[1])
    return out[:, : len(z)]


def _padded(rows: Tensor, multiple: int) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 0, 0, -len(rows) % multiple)).contiguous()


@lru_cache(jit.KEPT_LOOPS)
def _loop(program: Program, d: int, c: int, dtype: torch.dtype) -> jit.Loop:
    """Compile a loop (x, out, z, n) that writes (K(xᵀ, z) @ v)ᵀ, for x (d × lanes) and n rows of z beside v."""
    code = jit.Code()
    number = jit.FLOATS[dtype]
    double = jit.FLOATS[torch.float64]
    lanes = _LANES
    x, out, z, n = code.arguments(number, double, number, None)
    totals = [code.variable(double, lanes) for _ in range(c)]
    with code.loop(n, _SHORT_SUM) as first:
        sums = [code.variable(number, lanes) for _ in range(c)]
        with code.loop(_SHORT_SUM) as offset:
            row = z + (first + offset) * (d + c)
            squared = code.variable(number, lanes)
            for k in range(d):
                difference = (x + k * lanes).load(lanes) - (row + k).load().broadcast(lanes)
                squared.add(difference * difference)
            entries = profile(program, squared.get())
            for column, total in enumerate(sums):
                total.add(entries * (row + (d + column)).load().broadcast(lanes))
        for total, short in zip(totals, sums, strict=True):
            total.add(short.get().to("fpext", double))
    for column, total in enumerate(totals):
        (out + column * lanes).store(total.get())
    return code.compile()
