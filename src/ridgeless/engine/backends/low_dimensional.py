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
from ridgeless.engine.linalg.jit import Register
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
_FOLDED_SUM = 4
# A launch must be long enough to hide its cost, and soon over if the user interrupts.
_LAUNCH_TILES = 16
_DOUBLE = jit.FLOATS[torch.float64]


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


def there_and_back(
    kernel: ScaledKernel, x: Points, z: Points, v: Tensor, base: Tensor, weights: Tensor, tile: int
) -> tuple[Tensor, Tensor]:
    """Return e = base + K(x, z) @ v and K(z, x) @ (weights·e) in float64, from one evaluation of each entry."""
    c = v.shape[1]
    others = _padded(torch.cat([z.load(kernel), v.to(z.dtype)], dim=1), _SHORT_SUM)
    groups = _in_lanes(x.load(kernel))
    errors = _in_lanes(base).clone()
    lane_weights = _in_lanes(weights)
    n_jobs = min(len(groups), 2 * torch.get_num_threads(), tile // _LANES)  # Their room is a strip's at most.
    borders = np.arange(n_jobs + 1) * len(groups) // n_jobs
    room = others.new_empty(n_jobs, len(others), _LANES)
    images = errors.new_zeros(n_jobs, len(others), c)
    loop = _returning_loop(kernel.program, groups.shape[1], c, x.dtype)
    jit.run_each(
        loop.address,
        *(jit.row_addresses(array, borders[:-1]) for array in (groups, errors, lane_weights)),
        np.diff(borders),
        others.data_ptr(),
        len(others),
        jit.row_addresses(room),
        jit.row_addresses(images),
    )
    return errors.mT.reshape(-1, c)[: len(x)], images.sum(0)[: len(z)]


def folded(kernel: ScaledKernel, strips: list[tuple[Points, Tensor]], z: Points) -> Tensor:
    """Return the sum of weights·K(rows, z) over the strips, in float64. Each has its rows and a column of weights."""
    columns = z.load(kernel)
    d = columns.shape[1]
    height = max(len(rows) for rows, _ in strips)
    # The rows that are added together lie side by side, as those of z do in `product`.
    others = columns.new_zeros(height, len(strips) + -len(strips) % _FOLDED_SUM, d + 1)
    for position, (rows, weights) in enumerate(strips):
        others[: len(rows), position, :d] = rows.load(kernel)
        others[: len(rows), position, d:] = weights
    groups = _in_lanes(columns)
    out = columns.new_empty(height, len(groups) * _LANES, dtype=torch.float64)
    # There is a job for each row of the result and each group of its columns.
    loop = _loop(kernel.program, d, 1, z.dtype, _FOLDED_SUM)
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
def _loop(program: Program, d: int, c: int, dtype: torch.dtype, short_sum: int = _SHORT_SUM) -> jit.Loop:
    """Compile a loop (x, out, z, n) that writes (K(xᵀ, z) @ v)ᵀ, for x (d × lanes) and n rows of z beside v."""
    code = jit.Code()
    number = jit.FLOATS[dtype]
    x, out, z, n = code.arguments(number, _DOUBLE, number, None)
    for column, total in enumerate(_sums(program, x, z, n, d, c, short_sum)):
        (out + column * _LANES).store(total)
    return code.compile()


@lru_cache(jit.KEPT_LOOPS)
def _returning_loop(program: Program, d: int, c: int, dtype: torch.dtype) -> jit.Loop:
    """Compile the loop of `there_and_back` for m groups of rows. A group's entries wait in the cache, in `room`."""
    code = jit.Code()
    number = jit.FLOATS[dtype]
    x, errors, weights, m, z, n, room, image = code.arguments(
        number, _DOUBLE, _DOUBLE, None, number, None, number, _DOUBLE
    )
    with code.loop(m) as group:
        weighted = []
        for column, total in enumerate(_sums(program, x + group * (d * _LANES), z, n, d, c, _SHORT_SUM, room)):
            target = errors + (group * c + column) * _LANES
            error = target.load(_LANES) + total
            target.store(error)
            weighted.append((error * (weights + group * _LANES).load(_LANES)).to("fptrunc", number))
        with code.loop(n) as j:
            entries = (room + j * _LANES).load(_LANES)
            for column, factors in enumerate(weighted):
                target = image + j * c + column
                term = (entries * factors).sum()
                target.store(target.load() + code.emit("fpext", term.raw, _DOUBLE))
    return code.compile()


def _sums(
    program: Program,
    x: Register,
    z: Register,
    n: Register,
    d: int,
    c: int,
    short_sum: int,
    room: Register | None = None,
) -> list[Register]:
    """Emit the c columns of K(xᵀ, z) @ v for one group of rows. The entries of K go into `room`, if it is given."""
    code = x.code
    number = x.type.pointee
    totals = [code.variable(_DOUBLE, _LANES) for _ in range(c)]
    with code.loop(n, short_sum) as first:
        sums = [code.variable(number, _LANES) for _ in range(c)]
        with code.loop(short_sum) as offset:
            row = z + (first + offset) * (d + c)
            squared = code.variable(number, _LANES)
            for k in range(d):
                difference = (x + k * _LANES).load(_LANES) - (row + k).load().broadcast(_LANES)
                squared.add(difference * difference)
            entries = profile(program, squared.get())
            if room:
                (room + (first + offset) * _LANES).store(entries)
            for column, total in enumerate(sums):
                weight = (row + (d + column)).load()
                total.add(entries * weight.broadcast(_LANES))
        for total, short in zip(totals, sums, strict=True):
            total.add(short.get().to("fpext", _DOUBLE))
    return [total.get() for total in totals]
