"""The direct solver."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ridgeless.engine.linalg.cholesky import Cholesky, NotPositiveDefiniteError, jitters, with_least_jitter
from ridgeless.engine.linalg.tiles import triangle_entries
from ridgeless.engine.operators.costs import Workload
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.solvers.base import Cost, Solver
from ridgeless.engine.solvers.inverse import Inverse
from ridgeless.engine.solvers.system import LOOSE_TOL


class _Factor(Cholesky, Inverse):
    """A Cholesky factor has every method of an inverse."""


@dataclass(frozen=True)
class Direct(Solver):
    """Blocked Cholesky factorisation in the space of one triangle, refined against the float64 residual."""

    name = "direct"

    def cost(self, work: Workload) -> Cost:
        n = work.shape.rows
        tile = work.layout.tile
        factoring = n * n * (n / 3 + 2 * tile + 4 * work.shape.columns) / work.rate
        calls = (n / tile) ** 3 / 3 * work.context.hardware.call_seconds
        size = work.layout.dtype.itemsize * triangle_entries(n, work.tile, n)
        building = work.build_seconds if work.layout.stored < n else 0.0
        checks_in_own_precision = work.layout.dtype == torch.float64 or work.shape.tol >= LOOSE_TOL
        check = work.pass_seconds() if checks_in_own_precision else work.check_seconds
        return Cost(size, building + factoring + calls + check)

    def variants(self, rows: int, tile: int) -> list[tuple[Solver, int]]:
        # The tiles on the diagonal are computed whole and are slow to divide by, so a small matrix has smaller ones.
        while max(256, rows // 4) < tile <= 1024:
            tile //= 2
        return [(self, tile)]

    def prepare(self, operator: SymmetricOperator, ridge: Tensor) -> Inverse:
        # With the least jitter that factors, α is so large that predictions are noisy. Float64 can spare a digit.
        margin = 10 if operator.dtype == torch.float64 else 1
        candidates = jitters(margin * operator.diagonal(), decades=4) if operator.layout.allow_jitter else [0.0]
        with operator.group.together(NotPositiveDefiniteError):  # Each process factors all of A.
            factorise = partial(_Factor, operator.plus_ridge(ridge), len(operator))
            return with_least_jitter(factorise, candidates)
