"""What every fitted function offers, from one machine to a blend of thousands."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import nn

from ridgeless.engine.context import Context
from ridgeless.engine.solvers.terms import Sloped
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.resources import Resources

Reduction = Callable[[Array], Array]  # It turns a batch of scores into what is kept of them.


@dataclass(frozen=True, eq=False)
class Equations:
    """The one kernel ridge problem, on a function's rows, that stands for the function in explanations."""

    kernel: ScaledKernel
    ridges: Array  # There is one for each column of scores.
    weights: Array
    fit_intercept: bool
    linear: Sloped
    neighbourhood: int | None = None  # A local fit sees only this many rows around a new one.


class Function(ABC):
    """It maps features to scores."""

    @property
    @abstractmethod
    def rows(self) -> Array:
        """The distinct training rows, or the centres."""

    @property
    @abstractmethod
    def equations(self) -> Equations: ...

    def equations_of(self, column: int) -> Equations:
        """Return the equations that stand best for one column of scores."""
        return self.equations

    @abstractmethod
    def scores(self, x: Array, resources: Resources, then: Reduction = np.asarray) -> Array: ...

    @abstractmethod
    def std(self, x: Array, resources: Resources) -> Array:
        """Return the scores' posterior standard deviation, without the noise."""

    def scores_and_std(self, x: Array, resources: Resources) -> tuple[Array, Array]:
        return self.scores(x, resources), self.std(x, resources)

    @abstractmethod
    def to_module(self) -> nn.Sequential: ...

    @property
    def main_expansion(self) -> Expansion | None:
        """The expansion that has the most say, if one stands out."""
        return None

    @property
    def trend(self) -> tuple[Array, Array | None] | None:
        """The intercept and any slopes, if the function has one set of them."""
        expansion = self.main_expansion
        return None if expansion is None else (expansion.intercept, expansion.slopes)

    @property
    def metric(self) -> ScaledKernel:
        """The kernel whose coordinates measure the distances between rows."""
        return self.equations.kernel

    @property
    def has_distances(self) -> bool:
        return True

    def require_distances(self) -> None:  # noqa: B027 (most functions have them)
        """Refuse, with the reason, unless the function `has_distances`."""

    def context(self, resources: Resources) -> Context:
        """Return the context that is left beside what the function keeps in memory."""
        return resources.context()

    def free_memory(self) -> None:  # noqa: B027 (most functions keep nothing)
        """Let go of any factor that `std` has kept."""


class Process(Function):
    """The mean of one Gaussian process for each column, whose covariance is a multiple of one kernel's."""

    @property
    @abstractmethod
    def multiples(self) -> Array: ...

    @abstractmethod
    def terms(self, x: Array, resources: Resources) -> Array:
        """Return the part of the scores from each term of the kernel's sum, with shape (len(x), n_terms, n_columns)."""

    @abstractmethod
    def covariances(self, x: Array, resources: Resources) -> Array:
        """Return the posterior covariance of each column at x, with shape (len(x), len(x), n_columns)."""

    @abstractmethod
    def errors(self, x: Array, resources: Resources, count: int, rng: np.random.RandomState) -> Array:
        """Draw from the posterior less its mean, with shape (len(x), n_columns, count)."""

    @abstractmethod
    def std_module(self) -> nn.Module:
        """Return `std` as a float64 network, which autograd can differentiate in its input."""
