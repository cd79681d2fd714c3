"""What an average costs."""

import math
from dataclasses import replace

from ridgeless.engine.report import Plan
from ridgeless.fitting.average.evidence import BATCH, STEPS
from ridgeless.fitting.budget import affordable
from ridgeless.fitting.training import Training
from ridgeless.kernels import Laplace
from ridgeless.kernels.ramps import OnRamps, Ramps
from ridgeless.kernels.scaled import ScaledKernel

MEMBER_NAMES = ("smooth", "steep", "tuned")

# A member's kernel is a sum, and is not compiled. This one is planned in its place.
_STAND_IN = ScaledKernel(OnRamps(Laplace(), Ramps((0,), (0.0,), (1.0,))))
_MEMBER_COST_IN_STAND_INS = 2.5
_LEARNING_FLOPS_PER_CUBED_ROW = 25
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
    batch = min(len(training.rows.weights), BATCH)
    learning = STEPS * _LEARNING_FLOPS_PER_CUBED_ROW * batch**3 / training.settings.context.hardware.flops
    reason = f"{plan.reason}; the time includes learning and fitting {len(MEMBER_NAMES)} members"
    return replace(plan, seconds=len(MEMBER_NAMES) * (learning + plan.seconds), reason=reason)


def _plan_least_work(training: Training) -> Plan:
    """Learning stops when its time is up, so only the fits count."""
    plan = _plan_member(training)
    n_members = len(MEMBER_NAMES) if training.count else _EXACT_COST_IN_MEMBERS
    return replace(plan, seconds=n_members * plan.seconds)


def _plan_member(training: Training) -> Plan:
    plan = replace(training.with_kernel(_STAND_IN), ridges=training.ridges + 0.1).plan()
    return replace(plan, seconds=_MEMBER_COST_IN_STAND_INS * plan.seconds)
