"""What an average costs."""

import math
from dataclasses import replace

import numpy as np

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.engine.report import Plan
from ridgeless.fitting.average import evidence, members
from ridgeless.fitting.average.knots import likely_ramps
from ridgeless.fitting.budget import affordable
from ridgeless.fitting.training import Training
from ridgeless.kernels import Laplace
from ridgeless.kernels.ramps import OnRamps, Ramps
from ridgeless.kernels.scaled import ScaledKernel

MEMBER_NAMES = ("smooth", "steep", "tuned")

# A member's kernel is a sum, and is not compiled. This one is planned in its place.
_STAND_IN = ScaledKernel(OnRamps(Laplace(), Ramps((0,), (0.0,), (1.0,))))
# A member is fitted to most rows and then to all. Two of the three have ramps, and a sum's further terms.
_FITS_EACH_MEMBER = 2.0
_SHARE_WITH_RAMPS = 2 / 3
_TERMS_COST_IN_RAMPS = 200
_SAMPLED_ROWS = 200
# These count the operations of a matrix product that take as long, in a step of learning.
_INVERSE_FLOPS_PER_CUBED_ROW = 3
_STEP_FLOPS_PER_PAIR = 1500
_STEP_FLOPS_PER_PAIR_AND_COLUMN = 8
_CALLS_EACH_STEP = 130
# The tuned member's search takes this much on a full sample, and so do all first Newton steps for another loss.
_SEARCH_FLOPS_PER_PAIR = 20_000
_SEARCH_FLOPS_PER_PAIR_AND_COLUMN = 40
_SEARCH_CALLS = 8000
# Under a time limit, members are dropped before the first gives up being exact. It must leave as much time again.
_EXACT_COST_IN_MEMBERS = 2


def plan_average(training: Training, time_limit: float | None) -> Plan:
    plan = plan_members(affordable_average(training, time_limit))
    return replace(plan, seconds=min(plan.seconds, time_limit or math.inf))


def affordable_average(training: Training, time_limit: float | None) -> Training:
    return affordable(training, plan_members if time_limit is None else _plan_least_work, time_limit)


def plan_members(training: Training) -> Plan:
    """Return the plan of one member's last fit, with the time of the whole average."""
    plan = _plan_member(training)
    reason = f"{plan.reason}; the time includes learning and fitting {len(MEMBER_NAMES)} members"
    return replace(plan, seconds=_choosing_seconds(training) + len(MEMBER_NAMES) * plan.seconds, reason=reason)


def _choosing_seconds(training: Training) -> float:
    """Return the time to learn two kernels and to tune a third, which hardly grows with the rows."""
    rows = training.rows
    target = rows.examples.target
    hardware = training.settings.context.hardware
    n_rows, width = rows.x.shape
    n_columns = width + rows.targets.shape[1]

    batch = min(n_rows, evidence.BATCH)
    inverses = 2 if target.classifies or target.loss.aims_at_quantile else 1
    by_pair = _STEP_FLOPS_PER_PAIR + _STEP_FLOPS_PER_PAIR_AND_COLUMN * (n_columns + _n_ramps(training))
    step_flops = batch**2 * (inverses * _INVERSE_FLOPS_PER_CUBED_ROW * batch + by_pair)
    step = step_flops / hardware.flops + _CALLS_EACH_STEP * hardware.call_seconds

    pairs = min(n_rows, members.SAMPLE_ROWS) * np.clip(n_rows, members.SEARCH_ROWS, members.SAMPLE_ROWS)
    search_flops = pairs * (_SEARCH_FLOPS_PER_PAIR + _SEARCH_FLOPS_PER_PAIR_AND_COLUMN * n_columns)
    search = search_flops / hardware.flops + _SEARCH_CALLS * hardware.call_seconds
    return float(2 * evidence.STEPS * step + (1 if target.loss.is_squared else 3) * search)


def _n_ramps(training: Training) -> int:
    return likely_ramps(evenly_spaced(training.rows.x, _SAMPLED_ROWS))


def _plan_least_work(training: Training) -> Plan:
    """Learning stops when its time is up, so only the fits count."""
    plan = _plan_member(training)
    n_members = len(MEMBER_NAMES) if training.count else _EXACT_COST_IN_MEMBERS
    return replace(plan, seconds=n_members * plan.seconds)


def _plan_member(training: Training) -> Plan:
    plan = replace(training.with_kernel(_STAND_IN), ridges=training.ridges + 0.1).plan()
    n_rows = len(training.rows.weights)
    entries = n_rows * (training.count or n_rows / 2)
    ramp_flops = 4 * entries * (_n_ramps(training) + _TERMS_COST_IN_RAMPS)  # Two terms each take a product.
    seconds = plan.seconds + _SHARE_WITH_RAMPS * ramp_flops / training.settings.context.hardware.flops
    return replace(plan, seconds=_FITS_EACH_MEMBER * seconds)
