"""Warnings for each way in which a fit can differ from the exact one that was asked for."""

import warnings

from sklearn.exceptions import ConvergenceWarning

from ridgeless.engine import Fit
from ridgeless.solvers.base import Status


def warn_of_conflicts(conflicts: int) -> None:
    warnings.warn(
        f"{conflicts:,} repeated row(s) of X have conflicting targets, so no function fits them all. "
        "Each is fitted to the weighted mean of its targets.",
        stacklevel=3,
    )


def warn_of_shortfalls(fit: Fit, tol: float) -> None:
    precision = " Float64 would go further: set dtype='float64', with the memory for it."
    advice = precision if fit.plan.dtype == "float32" else ""
    if fit.jitter:
        warnings.warn(
            f"The kernel matrix is singular in {fit.plan.dtype}, so it was factored with a jitter of "
            f"{fit.jitter:.1e}; the residual without it is {fit.residual:.1e}. Nearly repeated rows "
            f"or a wide, smooth kernel cause this, and a ridge avoids it.{advice}",
            stacklevel=4,
        )
    if fit.status not in (Status.CONVERGED, Status.CALLBACK):
        warnings.warn(
            f"The {fit.plan.solver} solver stopped at residual {fit.residual:.1e}, above tol={tol:g}, "
            f"because {fit.status.value}.{advice if fit.status is Status.STALLED else ''} "
            + ("The best iterate is kept." if fit.residual < 0.9 else "The model is little better than a constant."),
            ConvergenceWarning,
            stacklevel=4,
        )
