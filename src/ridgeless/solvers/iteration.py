"""The loop that the iterative solvers share: step, verify, keep the best, and know when to stop."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ridgeless.solvers.base import Monitor, Solution, Status
from ridgeless.solvers.system import Iterate, System

# From a residual to a change of the coefficients, and A times that change.
Step = Callable[[Tensor], tuple[Tensor, Tensor]]

# Aim this far under `tol`, so that one verification is usually enough.
_MARGIN = 0.9
# A verified residual must be this far under the last one, or round-off has the upper hand.
_PROGRESS = 0.8


def iterate(system: System, step: Step, start: Iterate, monitor: Monitor, smooth: bool = False) -> Solution:
    """Take steps until the true residual meets the tolerance.

    Between verifications the residual follows a recurrence. Each verification replaces it with the
    true one, which makes the loop an iterative refinement. With `smooth`, the iterate that counts is
    the blend of all so far that has the least residual.
    """
    drift = 100 * torch.finfo(system.matrix.dtype).eps
    current = best = verified = start
    errors: list[float] = []
    status = None
    while status is None and verified.error > system.tol:
        current = system.advance(current, *step(current.residual))
        stalled = math.isinf(current.error)
        latest = system.blend(best, current) if smooth and not stalled else current
        if latest.error <= max(_MARGIN * system.tol, drift * verified.error):
            current = latest = system.verify(latest)
            stalled = latest.error > _PROGRESS * verified.error
            best = verified = min(verified, latest)
        best = min(best, latest)
        errors.append(latest.error)

        status = monitor.record(latest)
        if status is None and stalled:
            status = Status.STALLED
        elif status is None and _too_slow(errors, system.tol, monitor.patience):
            status = Status.SLOW

    if best is not verified:
        verified = min(verified, system.verify(best))
    return Solution(verified, status if status and verified.error > system.tol else Status.CONVERGED)


def _too_slow(errors: list[float], tol: float, patience: float) -> bool:
    """Whether the rate of the later half of the passes needs more than `patience` passes to reach `tol`."""
    if math.isinf(patience) or len(errors) < min(max(patience / 4, 6), 30):
        return False
    half = len(errors) // 2
    now, before = min(errors), min(errors[:half])
    return now > tol and math.log(now / tol) > patience * math.log(before / now) / (len(errors) - half)
