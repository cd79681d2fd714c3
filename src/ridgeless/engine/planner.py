"""Choose the solver, the storage and the precision, as a pure function of a problem's shape and its context."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import torch

from ridgeless.engine.backends import low_dimensional
from ridgeless.engine.context import Context
from ridgeless.engine.linalg import jit
from ridgeless.engine.linalg.tile_products import is_compiled
from ridgeless.engine.linalg.tiles import SMALLEST_TILE
from ridgeless.engine.operators.costs import Layout, Shape, Workload, scratch_bytes
from ridgeless.engine.report import Plan
from ridgeless.engine.sizes import format_bytes
from ridgeless.engine.solvers.base import Cost, Solver
from ridgeless.engine.solvers.cg import CG
from ridgeless.engine.solvers.direct import Direct
from ridgeless.engine.solvers.iteration import PATIENCE
from ridgeless.engine.solvers.system import LOOSE_TOL
from ridgeless.errors import InputError

# solver="auto" chooses among these. The last needs the least memory.
AUTOMATIC: list[Solver] = [Direct(), CG()]
# A problem is small when a float64 Cholesky factorisation needs fewer operations than this, or at a loose
# tolerance a hundredth as many.
SMALL_FLOPS = 3e10
# Stored columns fill the budget only this far, which leaves room for the allocator's own waste.
FILL = 0.9
# With fewer features the distances are a small part of a GPU's pass, and rounding the rows could join near ones.
_FEWEST_FEATURES_TO_ROUND = 64
# Above this, refining would take more passes than 16 bits save.
_MOST_FIXED_POINT_RESIDUAL = 4e-3
# A larger direct solve keeps no K beside its factor, because factoring takes nearly all the time.
_MOST_BYTES_WITH_K_BESIDE_FACTOR = 5e8
_STRIPS_BESIDE_FACTOR = 4
_MOST_TILES_PREDICTED_AT_ONCE = 8


@dataclass(frozen=True)
class Attempt:
    """One way to run a fit. An iteration hands over when it has more than `patience` passes to go."""

    solver: Solver
    work: Workload
    reason: str = ""
    patience: float = PATIENCE

    @cached_property
    def cost(self) -> Cost:
        """The solver's and the operator's together."""
        size, seconds, pass_seconds = self.solver.cost(self.work)
        return Cost(int(size) + self.work.bytes, seconds + self.work.seconds, pass_seconds)

    @property
    def fits(self) -> bool:
        return self.cost.bytes <= self.work.context.memory

    @property
    def is_precise(self) -> bool:
        return self.work.layout.dtype == torch.float64

    @property
    def plan(self) -> Plan:
        layout = self.work.layout
        if self.solver.direct or layout.stored == self.work.shape.rows:
            storage = "stored"
        elif layout.stored:
            storage = "partly stored"
        else:
            storage = "streamed"
        dtype = str(layout.dtype).removeprefix("torch.")
        device = str(self.work.context.device)
        return Plan(self.solver.name, storage, dtype, device, self.cost.bytes, self.cost.seconds, self.reason)

    def with_layout(self, **changes: Any) -> "Attempt":
        layout = replace(self.work.layout, **changes)
        return replace(self, work=replace(self.work, layout=layout))


def plan_fit(shape: Shape, context: Context, solver: Solver | None, dtype: torch.dtype | None) -> list[Attempt]:
    """List the quickest attempt, and then those that take over if it stalls or crawls. None means any."""
    solvers = [solver] if solver else AUTOMATIC
    dtypes = [dtype] if dtype else [torch.float32, torch.float64]
    quickest = [_quickest(shape, context, *choice) for choice in product(solvers, dtypes)]
    options = [option for option in quickest if option]
    if not options:
        raise InputError(_refusal(shape, context, solvers[-1], dtypes[0]))

    most_precise = [option for option in options if option.work.layout.dtype == dtypes[-1]]
    if most_precise and _is_small(shape):
        chain = most_precise[:1]
        reason = "the problem is small"
    else:
        chain = _fallbacks(sorted(options, key=lambda option: option.cost.seconds))
        reason = "the quickest that fits"
    if chain[0].work.layout.rounded:  # Where 16 bits are too few, 32 take over.
        unrounded = _quickest(shape, context, solvers[-1], torch.float32, may_round=False)
        chain[1:1] = [unrounded] if unrounded else []
    reason += f", with {format_bytes(context.memory)} to use"
    if context.group.size > 1:
        reason += f" in each of {context.group.size} processes"
    return _with_hand_overs(chain, reason)


def plan_last_resort(failed: Attempt, dtype: torch.dtype | None) -> list[Attempt]:
    """List the direct solver, if it fits, to follow an iteration. On a singular K only its jitter finds an answer."""
    if failed.solver.direct:
        return []
    attempt = _quickest(failed.work.shape, failed.work.context, Direct(), dtype or torch.float64)
    return _with_hand_overs([failed, attempt], failed.reason)[1:] if attempt else []


def plan_factor(shape: Shape, context: Context) -> Attempt | None:
    """Find the largest tile at which a float64 Cholesky factor fits, with a few strips of columns beside it."""
    for (attempt,) in _bare_attempts(shape, context, Direct(), torch.float64):
        strips = 8 * _STRIPS_BESIDE_FACTOR * shape.rows * attempt.work.tile
        if attempt.cost.bytes + strips <= context.memory:
            return attempt
    return None


def plan_prediction(features: int, columns: int, context: Context) -> tuple[int, int]:
    """Return the tile, and the rows to predict at a time."""
    for tile in _tiles(context, smallest=1):  # Any budget that served the fit must serve here.
        scratch = scratch_bytes(tile, features, context.device)
        per_tile = 8 * tile * (2 * features + 12 * columns)
        if scratch + per_tile <= context.memory:
            tiles_at_once = min((context.memory - scratch) // per_tile, _MOST_TILES_PREDICTED_AT_ONCE)
            return tile, tile * tiles_at_once
    raise InputError(
        f"Prediction needs {format_bytes(scratch + per_tile)} of memory, but only "
        f"{format_bytes(context.memory)} is allowed or free. Raise memory."
    )


def may_store_fixed_point(shape: Shape, context: Context) -> bool:
    """The entries of a stationary kernel are bounded, so no few rows can hide most of the rounding from an audit."""
    has_loops = context.device.type == "cpu" and shape.rows >= jit.FEWEST_ROWS
    is_fused = low_dimensional.suits(shape.kernel, shape.rows, shape.features, shape.columns, context.device)
    return has_loops and shape.kernel.is_stationary() and not is_fused


def _is_small(shape: Shape) -> bool:
    flops = shape.rows**2 * (shape.rows / 3 + 2 * shape.features)
    limit = SMALL_FLOPS / 100 if shape.tol >= LOOSE_TOL else SMALL_FLOPS
    return flops < limit


def _with_hand_overs(chain: list[Attempt], reason: str) -> list[Attempt]:
    """Give each attempt its reason and its patience, and allow jitter to the last alone."""
    attempts = []
    for position, attempt in enumerate(chain, 1):
        successors = chain[position:]
        patience = attempt.patience
        rival = next((other for other in successors[: 1 + attempt.work.layout.rounded] if other.solver.direct), None)
        if rival and attempt.cost.pass_seconds:
            patience = rival.cost.seconds / attempt.cost.pass_seconds
        linked = attempt.with_layout(allow_jitter=not successors)
        is_in_16_bits = attempt.work.layout.rounded
        noted = f"{reason}; passes in 16 bits" if is_in_16_bits else reason
        attempts.append(replace(linked, reason=noted, patience=patience))
        reason = f"{attempt.plan.solver} in {'16 bits' if is_in_16_bits else attempt.plan.dtype} fell short"
    return attempts


def _fallbacks(ranked: list[Attempt]) -> list[Attempt]:
    """Keep each attempt that is sturdier than all before it: direct over iterative, then by precision.

    Float64 iterations still follow a float32 factorisation, which can break down where they do not.
    """
    chain = ranked[:1]
    has_surest = any(option.solver.direct and option.is_precise for option in ranked)
    for option in ranked[1:]:
        if chain[-1].solver.direct and chain[-1].is_precise:
            break
        if option.solver.direct or (option.is_precise and option.solver.restarts and not has_surest):
            chain.append(option)
    return chain


def _quickest(
    shape: Shape, context: Context, solver: Solver, dtype: torch.dtype, may_round: bool = True
) -> Attempt | None:
    """Return the quickest attempt. In a tight budget a smaller tile may leave room for what saves more time."""
    best = None
    for attempts in _bare_attempts(shape, context, solver, dtype):
        if may_round:
            attempts += [_rounded(bare) for bare in attempts if _suits_rounding(bare)]
        options = [option for bare in attempts if bare.fits for option in _spend(bare)]
        if not options:
            continue
        quickest = min(options, key=lambda option: option.cost.seconds)
        if best and best.cost.seconds <= quickest.cost.seconds:
            break
        best = quickest
        if solver.direct or best.cost.bytes < context.memory / 2:
            break
    return best


def _suits_rounding(attempt: Attempt) -> bool:
    """Say whether passes may see 16 bits. The solver must be able to go on with more, if those are too few."""
    shape = attempt.work.shape
    layout = attempt.work.layout
    if attempt.solver.direct or not attempt.solver.restarts or layout.dtype != torch.float32:
        return False
    if attempt.work.context.device.type == "cuda":
        return layout.fused_on_gpu and shape.features >= _FEWEST_FEATURES_TO_ROUND
    has_loops = may_store_fixed_point(shape, attempt.work.context) and is_compiled(layout.tile, columns=1)
    return has_loops and shape.fixed_point_residual <= _MOST_FIXED_POINT_RESIDUAL


def _rounded(bare: Attempt) -> Attempt:
    """Where rounding matters, passes that went far below the residual that it leaves would be wasted."""
    if bare.work.rounding_is_harmless:
        return bare.with_layout(rounded=True)
    drift = max(bare.work.layout.drift, 3 * bare.work.shape.fixed_point_residual)
    return bare.with_layout(rounded=True, drift=drift)


def _spend(bare: Attempt) -> list[Attempt]:
    """List ways to use the rest of the budget. Holding the points is worth most, then a strip, then storing K."""
    n = bare.work.shape.rows
    memory = bare.work.context.memory
    with_points = bare.with_layout(hold_points=True)
    options = [with_points if with_points.fits else bare]

    if bare.solver.direct:  # It reads K once more, for the residual.
        with_matrix = options[0].with_layout(stored=n)
        if with_matrix.cost.bytes <= min(memory, _MOST_BYTES_WITH_K_BESIDE_FACTOR):
            options.append(with_matrix)
        return options

    if bare.solver.reads_strips and not bare.work.is_fused:
        with_strip = options[0].with_layout(keep_strip=True)
        if with_strip.fits:
            options.append(with_strip)
    last = options[-1]
    widths = [*range(0, n, bare.work.layout.tile), n]
    fitting = bisect_right(widths, FILL * memory, lo=1, key=lambda width: last.with_layout(stored=width).cost.bytes)
    options.append(last.with_layout(stored=widths[fitting - 1]))
    return options


def _bare_attempts(shape: Shape, context: Context, solver: Solver, dtype: torch.dtype) -> Iterator[list[Attempt]]:
    """Yield for each size of tile, largest first, the attempts with nothing held or stored."""
    fused = shape.fuses_on_gpu and dtype == torch.float32
    for size in _tiles(context):
        attempts = []
        for variant, tile in solver.variants(shape.rows, size):
            layout = Layout(dtype, tile, fused_on_gpu=fused)
            attempts.append(Attempt(variant, Workload(shape, layout, context)))
        yield attempts


def _tiles(context: Context, smallest: int = SMALLEST_TILE) -> list[int]:
    largest = context.hardware.largest_tile
    return [largest >> halvings for halvings in range((largest // smallest).bit_length())]


def _refusal(shape: Shape, context: Context, solver: Solver, dtype: torch.dtype) -> str:
    needed = min(bare.cost.bytes for attempts in _bare_attempts(shape, context, solver, dtype) for bare in attempts)
    advice = "" if solver.name == AUTOMATIC[-1].name else ", or use solver 'cg' or 'auto', which need not store K"
    return (
        f"The {solver.name} solver needs {format_bytes(needed)} of memory for {shape.rows:,} rows, but only "
        f"{format_bytes(context.memory)} is allowed or free. Raise memory{advice}."
    )
