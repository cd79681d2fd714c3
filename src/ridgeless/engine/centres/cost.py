"""Plan a fit with centres: its tile, the size of its sketch, and whether K is kept."""

import math
from dataclasses import dataclass

import torch

from ridgeless.engine.backends import low_dimensional
from ridgeless.engine.context import Context
from ridgeless.engine.linalg.tiles import SMALLEST_TILE
from ridgeless.engine.operators.costs import Shape, entry_flops, scratch_bytes
from ridgeless.engine.planner import FILL
from ridgeless.engine.report import Plan
from ridgeless.engine.sizes import format_bytes
from ridgeless.engine.solvers.iteration import is_rough
from ridgeless.errors import InputError

# So many float64 matrices of centres × centres are alive at once, and so many strips of a tile of rows.
_SQUARES = 4
_STRIPS = 4
# A sketch has one of these numbers of rows for each direction. Each pass then divides the residual by about its root.
_SKETCH_SIZES = (4, 8, 16)
# With fewer operations in K than this, everything is in float64.
_SMALL_FLOPS = 2e9
# Up to this many columns, a smooth kernel's centres are nearly dependent.
_FEW_COLUMNS = 16
# Tiles of rows in one batch of a fused product.
BATCH_TILES = 64


@dataclass(frozen=True)
class Scheme:
    """How a fit with centres runs."""

    dtype: torch.dtype
    tile: int
    fold: int  # So many rows are added into each row of the sketch. With 1, the normal matrix is exact.
    stored: bool
    plan: Plan


def is_small(shape: Shape, centres: int) -> bool:
    return shape.rows * centres * entry_flops(shape.features, fused=False) < _SMALL_FLOPS


def plan_centres(shape: Shape, centres: int, context: Context, dtype: torch.dtype | None = None) -> Scheme:
    """Return the quickest scheme that fits. Without a `dtype`, guess the one that the centres will allow."""
    n = -(-shape.rows // context.group.size)
    d = shape.features
    hardware = context.hardware
    # Where the centres are nearly dependent, a ridge leaves fewer directions to find.
    benign = is_rough(shape.kernel.matern_order()) or d > _FEW_COLUMNS
    rank = centres if benign or shape.interpolates else centres / 2
    dtype = dtype or (torch.float32 if benign and not is_small(shape, centres) else torch.float64)
    tile = hardware.largest_tile
    while _bytes(shape, centres, tile, context) > context.memory:
        if tile <= SMALLEST_TILE:
            raise InputError(_refusal(shape, centres, context))
        tile //= 2

    size = _bytes(shape, centres, tile, context)
    matrix = n * centres * dtype.itemsize
    fused = shape.fuses_on_gpu or low_dimensional.suits(shape.kernel, n, d, shape.columns, context.device)
    double = hardware.flops / hardware.float64_slowdown
    rate = double if dtype == torch.float64 else hardware.flops
    build = n * centres * entry_flops(d, fused)

    def scheme(fold: int) -> Scheme:
        stored = fold > 1 and not fused and size + matrix <= FILL * context.memory
        passes = fold > 1 and 1 + shape.digits / math.log10(shape.rows / fold / rank) * 2
        each = matrix / hardware.bandwidth if stored else (1 + fused) * build / rate
        each += 4 * n * centres * shape.columns / rate
        dense = centres * centres * (2.5 * n / fold + 1.5 * centres)
        seconds = build / rate + passes * each + ((1 + fused) * build + dense) / double
        names = "cg" if fold > 1 else "direct", "stored" if stored else "streamed", str(dtype).removeprefix("torch.")
        reason = f"least squares with {centres:,} centres, with {format_bytes(context.memory)} to use"
        return Scheme(
            dtype, tile, fold, stored, Plan(*names, str(context.device), size + stored * matrix, seconds, reason)
        )

    return min(map(scheme, [1] if is_small(shape, centres) else _folds(shape.rows, rank)), key=lambda s: s.plan.seconds)


def _folds(rows: int, rank: float) -> list[int]:
    return [1, *(max(int(rows / (size * rank)), 1) for size in _SKETCH_SIZES)]


def _bytes(shape: Shape, centres: int, tile: int, context: Context) -> int:
    rows = min(tile, shape.rows)
    width = shape.features + shape.columns
    batch = (
        4
        * min(BATCH_TILES * tile, shape.rows)
        * width
        * (shape.features <= low_dimensional.MOST_FEATURES or shape.fuses_on_gpu)
    )
    entries = centres * (_SQUARES * centres + _STRIPS * rows + 3 * width + 10 * shape.columns) + batch
    entries += shape.rows * (2 * shape.columns + 1)
    return 8 * entries + scratch_bytes(min(tile, max(rows, centres)), shape.features, context.device)


def _refusal(shape: Shape, centres: int, context: Context) -> str:
    most = centres
    while most and _bytes(shape, most, SMALLEST_TILE, context) > context.memory:
        most = most * 19 // 20
    return (
        f"{centres:,} centres need {format_bytes(_bytes(shape, centres, SMALLEST_TILE, context))} of memory, but only "
        f"{format_bytes(context.memory)} is allowed or free. Raise memory"
        + f", or use {most:,} centres" * (most > 0)
        + "."
    )
