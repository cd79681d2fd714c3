"""What a fit tells its user: the plan before it, and the report after it."""

from dataclasses import dataclass
from enum import Enum

from ridgeless.engine.sizes import format_bytes, format_seconds
from ridgeless.errors import InputError, warn

# With this residual, a fit has explained three quarters of its targets' variance.
_MOST_USABLE_RESIDUAL = 0.5


class Status(Enum):
    """How a solve ended. Each status has a `cause` and a `remedy`."""

    CONVERGED = "it met the tolerance", ""
    CALLBACK = "the callback stopped it", ""
    MAX_ITER = "it reached max_iter", "Raise max_iter or tol."
    MAX_TIME = "it reached max_time", "Raise max_time or tol."
    STALLED = "round-off stalled it", "Raise tol, or add a ridge if rows nearly repeat or the kernel is smooth."
    SLOW = (
        "it was converging too slowly to get there",
        "Raise ridge or tol, allow the memory for the direct solver, or set max_iter to go on regardless.",
    )
    UNKNOWN = "of a cause that its model file does not record", "Fit it again to learn the cause."

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause = cause
        self.remedy = remedy


@dataclass(frozen=True)
class Plan:
    """How a fit runs, and what it takes.

    Attributes
    ----------
    solver : str
        "direct", "cg", "eigenpro", or the name of your own.
    storage : {"stored", "partly stored", "streamed"}
        How much of K's triangle is kept between passes.
    dtype : {"float32", "float64"}
    device : str
    memory : int
        Bytes of working memory in each process, at most.
    seconds : float
        An estimate from nominal speeds.
    reason : str
    """

    solver: str
    storage: str
    dtype: str
    device: str
    memory: int
    seconds: float
    reason: str

    def __str__(self) -> str:
        return (
            f"{self.solver} in {self.dtype} on {self.device}, K {self.storage}, "
            f"{format_bytes(self.memory)}, roughly {format_seconds(self.seconds)}: {self.reason}"
        )


@dataclass(frozen=True)
class FitReport:
    """How well a fit solved its equations, and every way in which it departs from the exact one.

    Attributes
    ----------
    status : Status
        Its `name` says how the fit ended, and its `remedy` what to do if that was short of the tolerance.
    residual, passes, jitter, rkhs_norm, plan, merged_rows, exact
        The estimator's `residual_`, `n_iter_`, `jitter_`, `rkhs_norm_`, `plan_`, `n_merged_` and `exact_`.
    """

    status: Status
    residual: float
    passes: int
    jitter: float
    rkhs_norm: float
    plan: Plan
    merged_rows: int = 0
    exact: bool = True

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    def require_usable(self) -> None:
        """Refuse the fit of an iteration that gave up near its start. What a jitter leaves is noise, and may stay."""
        gave_up = self.status in (Status.SLOW, Status.STALLED) and self.exact and not self.jitter
        if gave_up and self.residual > _MOST_USABLE_RESIDUAL:
            raise InputError(
                f"The {self.plan.solver} solver got no further than residual {self.residual:.1e}, since the kernel "
                "matrix is singular or nearly so. Add a ridge, use a rougher kernel such as 'laplace', or allow the "
                "memory for the direct solver."
            )

    def warn_of_shortfalls(self, tol: float) -> None:
        advice = ""
        if self.plan.dtype == "float32":
            advice = " Float64 would go further: set dtype='float64', with the memory for it."
        if self.jitter and self.exact:  # Among centres it is as small as round-off, and no cause for alarm.
            warn(
                f"The kernel matrix is singular in {self.plan.dtype}, so it was factored with a jitter of "
                f"{self.jitter:.1e}; the residual without it is {self.residual:.1e}. Nearly repeated rows "
                f"or a wide, smooth kernel cause this, and a ridge avoids it.{advice}"
            )
        if self.status.remedy:
            from sklearn.exceptions import ConvergenceWarning

            remedy = self.status.remedy
            if self.status is Status.STALLED:
                remedy += advice
            outcome = (
                "The best iterate is kept." if self.residual < 0.9 else "The model is little better than a constant."
            )
            warn(
                f"The {self.plan.solver} solver stopped at residual {self.residual:.1e}, above tol={tol:g}, because "
                f"{self.status.cause}. {remedy} {outcome}",
                ConvergenceWarning,
            )
