"""The CUDA path: distances on tensor cores, the profile in registers, and no entry of K in memory.

Tensor cores take float16, so each row is scaled and split into a high and a low half. Three
products of halves then carry 22 of float32's 24 bits. Rows that were rounded have no low half, and take one.
"""

import linecache
from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ridgeless.engine.backends.points import Points, float16_scale
from ridgeless.engine.linalg.jit import KEPT_LOOPS
from ridgeless.kernels.distance import NEAR
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.kernels.tracing import Program

# These are small enough for the 99 KB of shared memory on consumer cards.
BLOCKS = {"ROWS": 128, "COLS": 64, "DEPTH": 32, "TARGETS": 16}
LAUNCH = {"num_warps": 8, "num_stages": 3, "enable_fp_fusion": True}
# One launch covers this many tiles each way.
LAUNCH_TILES = 8
# Up to this many columns, plain differences cost about as much as the profile.
FEW_COLUMNS = 8
# These are a program's operations in Triton's language.
_SOURCE = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "sqrt": "tl.sqrt({})",
    "exp2": "tl.exp2({})",
    "log2": "tl.log2({})",
    "less": "tl.where({} < {}, 1.0, 0.0)",
    "where": "tl.where({} != 0, {}, {})",
}


def product(kernel: ScaledKernel, x: Points, z: Points, v: Tensor, tile: int) -> Tensor:
    """Return K(x, z) @ v in float64, for float32 points and a kernel that has a program."""
    out = v.new_zeros(len(x), v.shape[1], dtype=torch.float64)
    for cols in spans(len(z), LAUNCH_TILES * tile):
        z_parts = _split(z[cols].load(kernel))
        for rows in spans(len(x), LAUNCH_TILES * tile):
            x_parts = _split(x[rows].load(kernel))
            for targets in spans(v.shape[1], BLOCKS["TARGETS"]):
                weights = v[cols, targets].contiguous()
                m, d = x_parts[0].shape
                n, c = weights.shape
                # A partial sum for each tile of columns gives more programs, and short float32 sums.
                partial = v.new_empty(triton.cdiv(n, tile), m, c)
                grid = (triton.cdiv(m, BLOCKS["ROWS"]), len(partial))
                options = constants(kernel, d, x.rounded and z.rounded) | LAUNCH
                with torch.cuda.device(v.get_device()):
                    product_kernel[grid](*x_parts, *z_parts, weights, partial, m, n, d, c, tile, **options)
                out[rows, targets] += partial.sum(0, dtype=torch.float64)
    return out


def constants(kernel: ScaledKernel, d: int, rounded: bool = False) -> dict[str, object]:
    """Return the compile-time arguments of `product_kernel`."""
    return {
        "PROFILE": _profile(kernel.program),
        "FEW": d <= FEW_COLUMNS,
        "ROUNDED": rounded,
        "NEAR": NEAR[torch.float32],
        **BLOCKS,
    }


def _split(x: Tensor) -> tuple[Tensor, ...]:
    """Return x, high, low, scale and ‖x‖², where x = scale·(high + low) and scale is a power of two."""
    x = x.contiguous()
    scale = float16_scale(x)
    scaled = x / scale
    high = scaled.half()
    low = scaled.sub_(high).half()
    return x, high, low, scale[:, 0], x.square().sum(1)


@lru_cache(KEPT_LOOPS)
def _profile(program: Program) -> Any:
    """Write a program out as a Triton function. Triton compiles from source, which it looks up in `linecache`."""
    steps = [f"    v{n} = {_SOURCE[name].format(*operands)}\n" for n, (name, operands) in enumerate(program, 1)]
    lines = ["def profile(v0):\n", *steps, f"    return v{len(program)}\n"]
    file = f"<profile {hash(program)}>"
    names = {"tl": tl, "__name__": __name__}
    linecache.cache[file] = (0, None, lines, file)
    exec(compile("".join(lines), file, "exec"), names)
    return triton.jit(names["profile"])


@triton.jit
def _by_differences(x, z, rows, cols, d, ROWS: tl.constexpr, COLS: tl.constexpr):
    squared = tl.zeros((ROWS, COLS), tl.float32)
    for k in range(d):
        difference = tl.load(x + rows * d + k)[:, None] - tl.load(z + cols * d + k)[None, :]
        squared += difference * difference
    return squared


@triton.jit
def _mend(squared, near, x, z, rows, start, d, ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr):
    """Compute the near entries from differences. Each round takes the last one that is left in every row."""
    places = tl.where(near, tl.arange(0, COLS)[None, :], -1)
    while tl.max(places) >= 0:
        place = tl.max(places, axis=1)[:, None]
        exact = tl.zeros((ROWS,), tl.float32)
        for offset in range(0, d, DEPTH):
            k = offset + tl.arange(0, DEPTH)[None, :]
            wanted = (place >= 0) & (k < d)
            difference = tl.load(x + rows[:, None] * d + k, wanted, 0.0)
            difference -= tl.load(z + (start + place).to(tl.int64) * d + k, wanted, 0.0)
            exact += tl.sum(difference * difference, axis=1)
        mended = (places == place) & (place >= 0)
        squared = tl.where(mended, exact[:, None], squared)
        places = tl.where(mended, -1, places)
    return squared


@triton.jit
def product_kernel(
    x, x_high, x_low, x_scale, x_norm,
    z, z_high, z_low, z_scale, z_norm,
    v, partial, m, n, d, c, tile,
    PROFILE: tl.constexpr, FEW: tl.constexpr, ROUNDED: tl.constexpr, NEAR: tl.constexpr,
    ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr, TARGETS: tl.constexpr,
):  # fmt: skip
    # Offsets are 64-bit. Past an edge, loads repeat the last row, and only v and the store are masked.
    all_rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(all_rows, m - 1)
    targets = tl.arange(0, TARGETS)
    first = tl.program_id(1) * tile
    last = tl.minimum(first + tile, n)

    total = tl.zeros((ROWS, TARGETS), tl.float32)
    for start in range(first, last, COLS):
        all_cols = start + tl.arange(0, COLS).to(tl.int64)
        cols = tl.minimum(all_cols, last - 1)
        if FEW:
            squared = _by_differences(x, z, rows, cols, d, ROWS, COLS)
        else:
            minus_inner = tl.zeros((ROWS, COLS), tl.float32)
            for offset in range(0, d, DEPTH):
                k = offset + tl.arange(0, DEPTH)
                at_x = rows[:, None] * d + k[None, :]
                in_x = k[None, :] < d
                at_z = cols[None, :] * d + k[:, None]
                in_z = k[:, None] < d
                left = tl.load(x_high + at_x, in_x, 0.0)
                right = tl.load(z_high + at_z, in_z, 0.0)
                # Tensor cores truncate as they add, so a long sum would drift. Each step's sum starts from zero.
                # It is subtracted, because Triton would fold an addition back into the tensor cores' own sum.
                if ROUNDED:
                    minus_inner -= tl.dot(left, right)
                else:
                    step = tl.dot(tl.load(x_low + at_x, in_x, 0.0), right)
                    step = tl.dot(left, tl.load(z_low + at_z, in_z, 0.0), step)
                    minus_inner -= tl.dot(left, right, step)
            minus_inner *= tl.load(x_scale + rows)[:, None] * tl.load(z_scale + cols)[None, :]
            norms = tl.load(x_norm + rows)[:, None]
            squared = tl.maximum(norms + tl.load(z_norm + cols)[None, :] + 2 * minus_inner, 0.0)
            near = (squared < NEAR * norms) & (all_cols[None, :] < last)
            squared = _mend(squared, near, x, z, rows, start, d, ROWS, COLS, DEPTH)
        inside = (all_cols[:, None] < last) & (targets[None, :] < c)
        weights = tl.load(v + cols[:, None] * c + targets[None, :], inside, 0.0)
        total += tl.dot(PROFILE(squared), weights, input_precision="tf32x3")

    at = (tl.program_id(1).to(tl.int64) * m + all_rows[:, None]) * c + targets[None, :]
    tl.store(partial + at, total, (all_rows[:, None] < m) & (targets[None, :] < c))
