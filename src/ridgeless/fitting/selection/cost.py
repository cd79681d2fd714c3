"""What a selection adds to the time and the memory of one fit. The counts are typical of automatic grids."""

from dataclasses import replace

from ridgeless.engine.context import Context
from ridgeless.engine.operators.costs import Shape
from ridgeless.engine.report import Plan
from ridgeless.fitting.selection.procedure import HELD_OUT_SHARE, LEARNING_ROWS_FACTOR
from ridgeless.fitting.selection.study import DENSE_MATRICES
from ridgeless.fitting.selection.validation import EXACT_ROWS

_BANDWIDTHS_TRIED = 5
_LEARNING_ROUNDS = 15
_EXACT_TRIAL_FITS = 3
_TRIAL_FITS_WITH_CENTRES = 7


def spectrum_plan(shape: Shape, context: Context, ridges: int) -> Plan:
    """Plan one eigendecomposition of all rows that scores this number of `ridges`, and makes the fit."""
    n = shape.rows
    hardware = context.hardware
    float64_work = 9 * n + 3 * shape.features + 6 * shape.columns
    float32_work = 2 * ridges * shape.columns
    flops = n * n * (hardware.float64_slowdown * float64_work + float32_work)
    memory = min(8 * n * (DENSE_MATRICES * n + 10 * shape.columns), context.memory)
    reason = "one eigendecomposition serves every target's ridge"
    return Plan("direct", "stored", "float64", str(context.device), memory, flops / hardware.flops, reason)


def with_selection(
    plan: Plan, shape: Shape, context: Context, search_rows: int, learns: bool, ridges: int, exact: bool
) -> Plan:
    """Add the search to a plan. Each of the distinct `ridges` has its own fits: with 0, the plan covers them."""
    n = shape.rows
    d = shape.features
    hardware = context.hardware
    searched = min(n, search_rows)
    learned = 0
    if learns:
        learned = min(int(n * (1 - HELD_OUT_SHARE)), int(LEARNING_ROWS_FACTOR * search_rows))
    left_out = n if exact and 0 < ridges * n**3 <= EXACT_ROWS**3 else 0

    searches = 2 if learns else 1
    search_flops = searches * _BANDWIDTHS_TRIED * searched**2 * (9 * searched + 2 * d)
    learning_flops = _LEARNING_ROUNDS * learned**2 * (3 * learned + 10 * d)
    left_out_flops = 2 / 3 * ridges * left_out**3
    flops = search_flops + (learning_flops + left_out_flops)

    trial_fits = 0
    if n > search_rows:
        trial_fits = _EXACT_TRIAL_FITS if exact else _TRIAL_FITS_WITH_CENTRES
    fits = max(ridges * (1 + trial_fits * context.group.size), 1)

    dense_entries = DENSE_MATRICES * max(searched, learned) ** 2
    factor_entries = left_out * (left_out // 2 + 4 * hardware.largest_tile)
    memory = 8 * max(dense_entries, factor_entries)
    return replace(
        plan,
        seconds=fits * plan.seconds + flops * hardware.float64_slowdown / hardware.flops,
        memory=max(plan.memory, min(memory, context.memory)),
        reason=f"{plan.reason}; the time and the memory include tuning",
    )
