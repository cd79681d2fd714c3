"""What a solver prepares, and a fit or a posterior then uses."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ridgeless.engine.report import Status
from ridgeless.engine.solvers.monitor import Monitor
from ridgeless.engine.solvers.system import LOOSE_TOL, Iterate, System


class Inverse(ABC):
    """The inverse of A = K + diag(ridge), built once and used many times. A subclass writes `solve`."""

    jitter: float = 0.0  # This was added to the diagonal in order to factor A.
    shortfall: float = 0.0  # This is the residual of the last `solve`, if it missed its own tolerance.

    @abstractmethod
    def solve(self, rhs: Tensor) -> Tensor:
        """Return A⁻¹ rhs, for a float64 rhs of shape (n, n_columns). A fit refines a rough answer."""

    def quadratic_form(self, rhs: Tensor) -> Tensor:
        """Return rᵀA⁻¹r for each column r of rhs, with shape (n_columns,)."""
        return (rhs * self.solve(rhs)).sum(0)

    def diagonal(self, first: int = 0) -> Tensor:
        """Return the diagonal of A⁻¹ from row `first` on, of shape (n − first,), if this inverse can."""
        raise NotImplementedError

    def logdet(self) -> float:
        """Return log det A, if this inverse can."""
        raise NotImplementedError

    def converge(self, system: System, start: Iterate, monitor: Monitor) -> tuple[Iterate, Status]:
        """Solve a fit's equations: correct the solution by its true residual, for as long as that halves."""

        def refine(iterate: Iterate) -> Iterate:
            step = self.solve(iterate.residual).to(torch.float64)
            corrected = system.advance(iterate, step, iterate.residual)
            return system.verify(corrected, exactly=system.tol < LOOSE_TOL)

        previous = start
        best = refine(start)
        while system.tol < best.error < previous.error / 2:
            previous = best
            best = refine(best)
        best = min(best, previous)

        stop = monitor.record(best, system.matrix.group)
        if best.error <= system.tol:
            return best, Status.CONVERGED
        if stop in (Status.CALLBACK, Status.MAX_TIME):
            return best, stop
        return best, Status.STALLED
