"""What an average costs, and how many centres its members can afford."""

from contextlib import suppress
from dataclasses import replace

from ridgeless.engine.report import Plan
from ridgeless.errors import InputError
from ridgeless.fitting.average.evidence import BATCH, STEPS
from ridgeless.fitting.average.procedure import NAMES
from ridgeless.fitting.training import AUTOMATIC_COUNTS, LONG_FIT, Training
from ridgeless.kernels import Laplace
from ridgeless.kernels.ramps import OnRamps, Ramps
from ridgeless.kernels.scaled import ScaledKernel

# A member's kernel is a sum, and is not compiled. This one is planned in its place.
_STAND_IN = ScaledKernel(OnRamps(Laplace(), Ramps((0,), (0.0,), (1.0,))))
# A member's two fits take so many times the stand-in's one.
_FITS = 2.5
# A step of learning takes the time of so many operations for each cubed row of its batch.
_STEP_FLOPS = 25


def plan_average(training: Training) -> Plan:
    """Return the plan of one member's last fit, with the time of the whole average."""
    plan = _plan_member(training)
    rows = min(len(training.rows.weights), BATCH)
    learning = STEPS * _STEP_FLOPS * rows**3 / training.settings.context.hardware.flops
    reason = f"{plan.reason}; the time includes learning and fitting {len(NAMES)} members"
    return replace(plan, seconds=len(NAMES) * (learning + plan.seconds), reason=reason)


def affordable(training: Training, time_limit: float | None) -> Training:
    """Settle centers="auto". Members are dropped before the first has to give up being exact."""
    if not isinstance(training.settings.centres, str):
        return training
    exact = time_limit / 2 if time_limit else LONG_FIT / len(NAMES)
    counts = [count for count in AUTOMATIC_COUNTS if count < len(training.rows.weights)]
    for count in [None, *counts]:
        with suppress(InputError):  # It does not fit in memory.
            if _plan_member(option := replace(training, centres=count)).seconds <= (exact / 3 if count else exact):
                return option
    return replace(training, centres=min(counts, default=None))


def _plan_member(training: Training) -> Plan:
    plan = replace(training.with_kernel(_STAND_IN), ridges=training.ridges + 0.1).plan()
    return replace(plan, seconds=_FITS * plan.seconds)
