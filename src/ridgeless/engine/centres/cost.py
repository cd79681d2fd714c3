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

# These are alive at once, in float64: matrices of centres × centres, and strips of a tile of rows.
_LIVE_SQUARES = 4
_LIVE_STRIPS = 4
# Each pass divides the residual by about the root of the number that is chosen.
_SKETCH_ROWS_PER_DIRECTION = (4, 8, 16)
# With fewer operations in K than this, everything is in float64.
_SMALL_FLOPS = 2e9
# Up to this many columns, a smooth kernel's centres are nearly dependent.
_FEW_COLUMNS = 16
# A fused product takes this many tiles of rows at a time.
BATCH_TILES = 64


@dataclass(frozen=True)
class Scheme:
    """How a fit with centres runs."""

    dtype: torch.dtype
    tile: int
    fold: int  # Each row of the sketch is a sum of `fold` rows. With 1, the normal matrix is exact.
    stored: bool
    plan: Plan


def is_small(shape: Shape, centres: int) -> bool:
    return shape.rows * centres * entry_flops(shape.features, fused=False) < _SMALL_FLOPS


def plan_centres(shape: Shape, centres: int, context: Context, dtype: torch.dtype | None = None) -> Scheme:
    """Return the quickest scheme that fits. Without a `dtype`, guess the one that the centres will allow."""
    own_rows = math.ceil(shape.rows / context.group.size)
    hardware = context.hardware
    small = is_small(shape, centres)
    # Where the centres are nearly dependent, a ridge leaves fewer directions to find.
    independent = is_rough(shape.kernel.matern_order()) or shape.features > _FEW_COLUMNS
    rank = centres if independent or shape.interpolates else centres / 2
    if dtype is None:
        dtype = torch.float32 if independent and not small else torch.float64
    tile = _largest_tile(shape, centres, context)

    working_bytes = _bytes(shape, centres, tile, context)
    matrix_bytes = own_rows * centres * dtype.itemsize
    fused = shape.fuses_on_gpu or low_dimensional.suits(
        shape.kernel, own_rows, shape.features, shape.columns, context.device
    )
    can_store = not fused and working_bytes + matrix_bytes <= FILL * context.memory
    float64_rate = hardware.flops / hardware.float64_slowdown
    rate = float64_rate if dtype == torch.float64 else hardware.flops
    build_flops = own_rows * centres * entry_flops(shape.features, fused)
    pass_flops = 2 * build_flops if shape.fuses_on_gpu else build_flops  # A GPU computes K once each way.
    reason = f"least squares with {centres:,} centres, with {format_bytes(context.memory)} to use"

    def scheme(fold: int) -> Scheme:
        iterates = fold > 1
        stored = iterates and can_store
        passes = 1 + shape.digits / math.log10(shape.rows / fold / rank) * 2 if iterates else 0
        pass_seconds = matrix_bytes / hardware.bandwidth if stored else pass_flops / rate
        pass_seconds += 4 * own_rows * centres * shape.columns / rate
        sketch_seconds = 2.5 * centres * centres * own_rows / fold / (rate if iterates else float64_rate)
        float64_seconds = (pass_flops + 1.5 * centres**3) / float64_rate
        plan = Plan(
            solver="cg" if iterates else "direct",
            storage="stored" if stored else "streamed",
            dtype=str(dtype).removeprefix("torch."),
            device=str(context.device),
            memory=working_bytes + matrix_bytes if stored else working_bytes,
            seconds=build_flops / rate + sketch_seconds + passes * pass_seconds + float64_seconds,
            reason=reason,
        )
        return Scheme(dtype, tile, fold, stored, plan)

    folds = [1] if small else _folds(shape.rows, rank)
    return min(map(scheme, folds), key=lambda option: option.plan.seconds)


def _largest_tile(shape: Shape, centres: int, context: Context) -> int:
    tile = context.hardware.largest_tile
    while _bytes(shape, centres, tile, context) > context.memory:
        if tile <= SMALLEST_TILE:
            raise InputError(_refusal(shape, centres, context))
        tile //= 2
    return tile


def _folds(rows: int, rank: float) -> list[int]:
    return [1, *(max(int(rows / (size * rank)), 1) for size in _SKETCH_ROWS_PER_DIRECTION)]


def _bytes(shape: Shape, centres: int, tile: int, context: Context) -> int:
    rows = min(tile, shape.rows)
    width = shape.features + shape.columns
    entries = centres * (_LIVE_SQUARES * centres + _LIVE_STRIPS * rows + 3 * width + 10 * shape.columns)
    entries += shape.rows * (2 * shape.columns + 1)
    if shape.features <= low_dimensional.MOST_FEATURES or shape.fuses_on_gpu:
        batch_rows = min(BATCH_TILES * tile, shape.rows)
        entries += 4 * batch_rows * width
    largest_side = min(tile, max(rows, centres))
    return 8 * entries + scratch_bytes(largest_side, shape.features, context.device)


def _refusal(shape: Shape, centres: int, context: Context) -> str:
    most = centres
    while most and _bytes(shape, most, SMALLEST_TILE, context) > context.memory:
        most = most * 19 // 20
    needed = _bytes(shape, centres, SMALLEST_TILE, context)
    advice = f", or use {most:,} centres" if most else ""
    return (
        f"{centres:,} centres need {format_bytes(needed)} of memory, but only "
        f"{format_bytes(context.memory)} is allowed or free. Raise memory{advice}."
    )
