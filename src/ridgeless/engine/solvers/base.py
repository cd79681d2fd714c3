"""What the planner and the engine ask of every solver."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.operators.costs import Workload
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.solvers.inverse import Inverse
from ridgeless.errors import InputError
from ridgeless.kernels import Kernel


class Cost(NamedTuple):
    """The `bytes` and the `seconds` that a solver adds to its operator's. One that iterates also times a pass."""

    bytes: int
    seconds: float
    pass_seconds: float = 0.0


class Solver(ABC):
    """A way to invert K + ridge. A subclass sets `name`, and writes `cost` and `prepare`."""

    name: ClassVar[str] = "custom"
    # A direct solver reads K once, so the planner stores none of it, and no starting guess helps.
    direct: ClassVar[bool] = True
    # Its sweeps use a row of tiles twice, so the planner leaves room to keep one.
    reads_strips: ClassVar[bool] = False
    # If it falls short in float32, it may go on in float64.
    restarts: ClassVar[bool] = True

    @abstractmethod
    def cost(self, work: Workload) -> Cost:
        """State the memory, at most, and estimate the time. The planner asks for each layout that it considers.

        Parameters
        ----------
        work : Workload
            It has `shape.rows`, `shape.columns`, `layout.dtype`, the `rate` of floating-point operations,
            and the `build_seconds` for K's triangle.
        """

    @abstractmethod
    def prepare(self, operator: SymmetricOperator, ridge: Tensor) -> Inverse:
        """Do the work that all right-hand sides share, and return the inverse of K + diag(ridge).

        Parameters
        ----------
        operator : SymmetricOperator
            K, of shape (n, n). It offers `matmul(v)`, `block(rows, cols)`, `diagonal()`, `dense()` and
            `plus_ridge(ridge)`.
        ridge : Tensor of shape (n,)
        """

    def variants(self, rows: int, tile: int) -> list[tuple["Solver", int]]:
        """List the settings among which the planner may choose, each with the tile that it needs, near `tile`."""
        return [(self, tile)]

    def row_order(self, kernel: Kernel, points: Points, tile: int, rng: np.random.Generator) -> Tensor:
        """Order the rows of the operator. They are shuffled, so that the first ones are a fair sample."""
        return torch.from_numpy(rng.permutation(len(points)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def require_count(name: str, value: object) -> None:
    if not (isinstance(value, Integral) and int(value) > 0):
        raise InputError(f"{name} must be a whole number from 1 up; got {value!r}.")
