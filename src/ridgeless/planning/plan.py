"""What the planner is asked, and what it answers."""

from dataclasses import dataclass

import torch

from ridgeless.kernels import Kernel
from ridgeless.linalg.tiles import triangle_entries
from ridgeless.planning.sizes import format_bytes
from ridgeless.solvers.base import Solver


@dataclass(frozen=True)
class Shape:
    """All that the planner knows of a problem."""

    rows: int
    features: int
    columns: int  # right-hand sides, the intercept's included
    kernel: Kernel
    interpolates: bool
    tol: float


@dataclass(frozen=True)
class Layout:
    """One way to run a fit."""

    solver: Solver
    dtype: torch.dtype
    tile: int
    hold_points: bool = False  # keep the rows in the kernel's coordinates, or convert them at each use
    keep_strip: bool = False  # a sweep keeps one row of unstored tiles, or computes each twice
    stored: int = 0  # leading columns of K's triangle

    def stored_share(self, rows: int) -> float:
        return triangle_entries(rows, self.tile, self.stored) / triangle_entries(rows, self.tile, rows)


@dataclass(frozen=True)
class Plan:
    """How a fit runs, for the user to read.

    Attributes
    ----------
    solver : {"direct", "cg", "eigenpro"}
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
            f"{format_bytes(self.memory)}, roughly {max(self.seconds, 1):,.0f} s: {self.reason}"
        )
