"""What the iterative solvers share: step, verify, keep the best, and know when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ridgeless.engine.operators.costs import UNSEEN_SHARE_OF_TOL, Shape, Workload
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.report import Status
from ridgeless.engine.solvers.inverse import Inverse
from ridgeless.engine.solvers.monitor import Monitor
from ridgeless.engine.solvers.system import Iterate, System, verifies_in_float32

# A step goes from a residual to a change of the coefficients, and A times that change.
Step = Callable[[Tensor], tuple[Tensor, Tensor]]

# An iteration gives up with this many passes still to go, unless a direct solver can take over sooner.
PATIENCE = 1000
# `solve` goes this far, because a variance is a small difference of terms near 1.
SOLVE_TOL = 1e-7
# The loop aims under `tol`, so that one verification is usually enough.
_AIMED_SHARE_OF_TOL = 0.9
# If a verified residual is more than this share of the last one, round-off has the upper hand.
_STALLED_RATIO = 0.8
# If passes in 16 bits make less than this gain, and need more, 32 bits are quicker.
_ROUNDED_STALLED_RATIO = 0.1


@dataclass
class IterativeInverse(Inverse):
    """Applies A⁻¹ by repeating a step, whose preconditioner is kept from one solve to the next."""

    matrix: SymmetricOperator
    new_step: Callable[[], Step]
    smooth: bool = False  # The iterate that counts is then the blend of all so far that has the least residual.

    def solve(self, rhs: Tensor) -> Tensor:
        norms = rhs.norm(dim=0)
        no_trend = rhs[:, :0]
        system = System(self.matrix, rhs / norms.where(norms > 0, 1), no_trend, SOLVE_TOL)
        best, status = self.converge(system, system.start(), Monitor(patience=PATIENCE))
        self.shortfall = 0.0 if status is Status.CONVERGED else best.error
        return best.coef * norms

    def converge(self, system: System, start: Iterate, monitor: Monitor) -> tuple[Iterate, Status]:
        """Take steps until the true residual meets the tolerance.

        Between verifications the residual follows a recurrence. Each verification replaces it with the
        true one, which makes the loop an iterative refinement.
        """
        step = self.new_step()
        aim = _AIMED_SHARE_OF_TOL * system.tol
        drift = 100 * torch.finfo(self.matrix.dtype).eps
        rounded = self.matrix.layout.rounded
        if rounded:
            aim = math.sqrt(1 - UNSEEN_SHARE_OF_TOL**2) * system.tol
            drift = self.matrix.layout.drift
        current = start  # The next step goes on from this.
        best = start  # This has the least residual, by recurrence or verified.
        verified = start  # This has the least verified residual.
        errors: list[float] = []
        status = None
        while status is None and verified.error > system.tol:
            current = system.advance(current, *step(current.residual))
            stalled = math.isinf(current.error)
            latest = system.blend(best, current) if self.smooth and not stalled else current
            if latest.error <= max(aim, drift * verified.error):
                latest = system.verify(latest, since=verified)
                current = latest
                is_far = rounded and _ROUNDED_STALLED_RATIO * latest.error > system.tol
                stalled = latest.error > (_ROUNDED_STALLED_RATIO if is_far else _STALLED_RATIO) * verified.error
                aim = _AIMED_SHARE_OF_TOL * system.tol  # Rounding hides little of a small correction.
                verified = min(verified, latest)
                best = verified
            best = min(best, latest)
            errors.append(latest.error)

            status = monitor.record(latest, self.matrix.group)
            if status is None and stalled:
                status = Status.STALLED
            elif status is None and _too_slow(errors, system.tol, monitor.patience):
                status = Status.SLOW

        if best is not verified:
            verified = min(verified, system.verify(best, since=verified))
        if status is not None and verified.error > system.tol:
            return verified, status
        return verified, Status.CONVERGED


def is_rough(order: float) -> bool:
    """Say whether a kernel of this Matérn order has a kink, so that its matrix is well conditioned."""
    return order < 1


def expected_passes(shape: Shape, landmarks: float | None = None) -> float:
    """Guess the sweeps of CG to the tolerance. A wrong guess is put right when a slow solver hands over."""
    order = shape.kernel.matern_order()
    if is_rough(order):
        per_digit = 3 + 10 / shape.features
    elif shape.interpolates and shape.features <= 10:  # The matrix is nearly singular.
        per_digit = 100
    else:
        per_digit = 5 if order < 2 else 7
    # The passes were counted with the usual number of landmarks.
    usual = (9 if is_rough(order) else 20) * math.sqrt(shape.rows)
    shortage = usual / landmarks if landmarks else 1.0
    # A smooth kernel has more of its spectrum in the global part, so too few landmarks cost it more.
    slowdown = shortage ** (0.7 if shortage > 1 and not is_rough(order) else 0.4)
    return per_digit * shape.digits * slowdown


def last_check_seconds(work: Workload) -> float:
    shape = work.shape
    return 0.0 if verifies_in_float32(shape.rows, shape.features, shape.tol) else work.check_seconds


def _too_slow(errors: list[float], tol: float, patience: float) -> bool:
    """Say whether the rate of the later half of the passes needs more than `patience` passes to reach `tol`."""
    fewest_passes = min(max(patience / 4, 6), 30)
    if math.isinf(patience) or len(errors) < fewest_passes:
        return False
    half = len(errors) // 2
    now = min(errors)
    before = min(errors[:half])
    if now <= tol:
        return False
    reachable_gain = patience * math.log(before / now) / (len(errors) - half)
    return math.log(now / tol) > reachable_gain
