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
# Each vector lane holds a row of x.
_LANES = 32
# A short sum is taken in the working precision, and then joins a float64 total.
_SHORT_SUM = 32
# A launch must be long enough to hide its cost, and soon over if the user interrupts.
_LAUNCH_TILES = 16


def suits(kernel: ScaledKernel, rows: int, features: int, columns: int, device: torch.device) -> bool:
    fits = rows >= _FEWEST_ROWS and features <= MOST_FEATURES and columns <= _MOST_COLUMNS
    return fits and device.type == "cpu" and kernel.program is not None


def product(kernel: ScaledKernel, x: Points, z: Points, v: Tensor, tile: int) -> Tensor:
    """Return K(x, z) @ v in float64."""
    c = v.shape[1]
    out = v.new_zeros(len(x), c, dtype=torch.float64)
    for cols in spans(len(z), _LAUNCH_TILES * tile):
        # A row of z lies beside its weights. Rows of padding have weight 0.
        others = _padded(torch.cat([z[cols].load(kernel), v[cols]], dim=1), _SHORT_SUM)
        d = others.shape[1] - c
        loop = _loop(kernel.program, d, c, x.dtype)
        for rows in spans(len(x), 4 * tile):
            groups = _in_lanes(x[rows].load(kernel))
            sums = out.new_empty(len(groups), c, _LANES)
            jit.run_each(
                loop.address, jit.row_addresses(groups), jit.row_addresses(sums), others.data_ptr(), len(others)
            )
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
    groups = _in_lanes(columns)
    out = columns.new_empty(height, len(groups) * _LANES, dtype=torch.float64)
    # There is a job for each row of the result and each group of its columns.
    loop = _loop(kernel.program, d, 1, z.dtype)
    jit.run_each(
        loop.address,
        np.tile(jit.row_addresses(groups), height),
        jit.row_addresses(out.view(-1, _LANES)),
        np.repeat(jit.row_addresses(others), len(groups)),
        others.shape[1],
    )
    return out[:, : len(z)]


def _in_lanes(rows: Tensor) -> Tensor:
    """Regroup rows of shape (n, d) as (n/_LANES, d, _LANES), so that one load reads a column of a group."""
    return _padded(rows, _LANES).view(-1, _LANES, rows.shape[1]).mT.contiguous()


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
                weight = (row + (d + column)).load()
                total.add(entries * weight.broadcast(lanes))
        for total, short in zip(totals, sums, strict=True):
            total.add(short.get().to("fpext", double))
    for column, total in enumerate(totals):
        (out + column * lanes).store(total.get())
    return code.compile()
