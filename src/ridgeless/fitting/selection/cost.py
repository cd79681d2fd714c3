"""What a selection adds to the time and the memory of one fit. The counts are typical of automatic grids."""

from dataclasses import replace

from ridgeless.engine.context import Context
from ridgeless.engine.operators.costs import Shape
from ridgeless.engine.report import Plan
from ridgeless.fitting.selection.procedure import HELD_OUT, LEARNING_ROWS
from ridgeless.fitting.selection.study import SQUARES
from ridgeless.fitting.selection.validation import EXACT_ROWS

_BANDWIDTHS = 5
_ROUNDS = 15
_TRIAL_FITS = 3
_TRIALS_OF_CENTRES = 7


def spectrum_plan(shape: Shape, context: Context, ridges: int) -> Plan:
    """Plan one eigendecomposition of all rows that scores so many ridges, and makes the fit."""
    n = shape.rows
    hardware = context.hardware
    flops = (
        n
        * n
        * (hardware.float64_slowdown * (9 * n + 3 * shape.features + 6 * shape.columns) + 2 * ridges * shape.columns)
    )
    memory = min(8 * n * (SQUARES * n + 10 * shape.columns), context.memory)
    reason = "one eigendecomposition serves every target's ridge"
    return Plan("direct", "stored", "float64", str(context.device), memory, flops / hardware.flops, reason)


def with_selection(
    plan: Plan, shape: Shape, context: Context, search_rows: int, learns: bool, ridges: int, exact: bool
) -> Plan:
    """Add the search to a plan. Each of so many distinct `ridges` has its own fits: with 0, the plan covers them."""
    n = shape.rows
    d = shape.features
    hardware = context.hardware
    searched = min(n, search_rows)
    learned = learns * min(int(n * (1 - HELD_OUT[0])), int(LEARNING_ROWS * search_rows))
    left_out = n if exact and 0 < ridges * n**3 <= EXACT_ROWS**3 else 0

    flops: float = (1 + learns) * _BANDWIDTHS * searched**2 * (9 * searched + 2 * d)  # These are eigendecompositions.
    flops += _ROUNDS * learned**2 * (3 * learned + 10 * d) + 2 / 3 * ridges * left_out**3
    fits = ridges * (1 + (n > search_rows) * (_TRIAL_FITS if exact else _TRIALS_OF_CENTRES) * context.group.size) or 1
    memory = 8 * max(SQUARES * max(searched, learned) ** 2, left_out * (left_out // 2 + 4 * hardware.largest_tile))
    return replace(
        plan,
        seconds=fits * plan.seconds + flops * hardware.float64_slowdown / hardware.flops,
        memory=max(plan.memory, min(memory, context.memory)),
        reason=f"{plan.reason}; the time and the memory include tuning",
    )
