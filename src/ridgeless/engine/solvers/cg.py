"""The iterative solver that the planner chooses."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.linalg.tiles import SMALLEST_TILE, triangle_entries
from ridgeless.engine.operators.costs import Workload
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.preconditioners import ordering
from ridgeless.engine.preconditioners.landmarks import LandmarkBlocks
from ridgeless.engine.solvers.base import Cost, Solver, require_count
from ridgeless.engine.solvers.inverse import Inverse
from ridgeless.engine.solvers.iteration import IterativeInverse, Step, expected_passes, is_rough, last_check_seconds
from ridgeless.kernels import Kernel

# Above this intrinsic dimension a cluster holds few of its rows' neighbours, and with a rough kernel
# random blocks take fewer sweeps.
_MOST_DIMENSIONS_TO_CLUSTER = 7
_MOST_LANDMARK_TILES = 8
# The work on vectors takes as long as this many calls on a tile.
_CALLS_EACH_PASS = 100
_CALLS_EACH_BLOCK = 20
# A small collective, with the wait for the slowest process, takes as long as this many calls on a tile.
_COLLECTIVE_CALLS = 50


@dataclass(frozen=True, kw_only=True)
class CG(Solver):
    """Flexible block conjugate gradients, preconditioned by landmarks and a Gauss–Seidel sweep over blocks.

    Parameters
    ----------
    landmarks : int, optional
        Rows that are eliminated exactly, rounded to whole tiles. More cost more set-up and save passes.
    """

    name = "cg"
    direct = False
    reads_strips = True
    landmarks: int | None = None

    def __post_init__(self) -> None:
        if self.landmarks is not None:
            require_count("landmarks", self.landmarks)

    def variants(self, rows: int, tile: int) -> list[tuple[Solver, int]]:
        # With fewer than eight blocks, or more landmarks, the set-up would cost as much as a direct solve.
        if tile > max(rows // 8, SMALLEST_TILE):
            return []
        if self.landmarks:
            counts = [max(round(self.landmarks / tile), 1)]
        else:
            most = min(max(rows // (8 * tile), 1), _MOST_LANDMARK_TILES)
            counts = list(range(1, most + 1))
        return [(replace(self, landmarks=min(count * tile, rows)), tile) for count in counts]

    def cost(self, work: Workload) -> Cost:
        n = work.shape.rows
        m = self.landmarks or work.tile
        columns = work.shape.columns
        tile = work.tile
        entries = triangle_entries(m, tile, m)  # This is the landmarks' factor.
        entries += work.share(n * tile, 1)  # These are the blocks' factors.
        entries += n * max(6 * ordering.SKETCH_COLUMNS - tile, 0)  # Ordering the rows may need more than those.
        entries += n * m // tile * columns  # A sweep keeps the landmarks' solution as each block saw it.
        size = work.layout.dtype.itemsize * entries + 48 * columns**2

        processes = work.context.group.size
        blocks = n / tile
        set_up = (m**3 / 2 + n * (1.5 * m * m + 4 * m * tile + tile**2) / processes) / work.rate
        builds = 1 if work.layout.keep_strip else 2
        # Every process solves with the landmarks after each block, and their columns are used once more.
        sweep = (1 + m / n) * work.pass_seconds(builds) + blocks * work.read_seconds(m)
        sweep += (_CALLS_EACH_PASS + _CALLS_EACH_BLOCK * blocks) * work.context.hardware.call_seconds
        if processes > 1:
            sweep += 4 * blocks * _COLLECTIVE_CALLS * work.context.hardware.call_seconds
        seconds = set_up + (expected_passes(work.shape, m) + 1) * sweep + last_check_seconds(work)
        return Cost(size, seconds, sweep)

    def row_order(self, kernel: Kernel, points: Points, tile: int, rng: np.random.Generator) -> Tensor:
        order = super().row_order(kernel, points, tile, rng)
        landmarks = self.landmarks or tile
        if len(order) <= landmarks + tile:
            return order
        shuffled = points[order]
        arrange = ordering.clustered_order
        if is_rough(kernel.matern_order()):
            dimension = ordering.intrinsic_dimension(shuffled[:tile].load_dense(kernel))
            if dimension > _MOST_DIMENSIONS_TO_CLUSTER:
                arrange = ordering.scattered_order
        sketch = ordering.sketch_rows(kernel, shuffled, tile, rng)
        return order[arrange(sketch, landmarks, tile, rng)]

    def prepare(self, operator: SymmetricOperator, ridge: Tensor) -> Inverse:
        matrix = operator.plus_ridge(ridge)
        blocks = LandmarkBlocks(matrix, self.landmarks or min(matrix.tile, len(matrix)))
        return IterativeInverse(matrix, lambda: _ConjugateStep(blocks.sweep, matrix), smooth=True)


class _ConjugateStep:
    """Minimise the energy over new directions, which all targets share.

    The sweep differs from pass to pass, so the directions are made conjugate to the last ones
    explicitly. A longer memory saves next to no passes.
    """

    def __init__(self, precondition: Step, matrix: SymmetricOperator) -> None:
        self._precondition = precondition
        self._group = matrix.group
        self._round_off = 10 * torch.finfo(matrix.dtype).eps
        self._last: tuple[Tensor, Tensor] | None = None

    def __call__(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        # A basis comes first, because columns can be dependent, as centred one-hot targets are.
        basis = self._whitening(residual.T @ residual, 1e-12)
        p, ap = self._precondition(residual @ basis)
        if self._last is not None:
            last_p, last_ap = self._last
            overlap = last_ap.T @ p
            p.addmm_(last_p, overlap, alpha=-1)
            ap.addmm_(last_ap, overlap, alpha=-1)
        whitening = self._whitening(p.T @ ap, self._round_off)
        p = p @ whitening
        ap = ap @ whitening
        self._last = (p, ap)
        lengths = p.T @ residual
        return p @ lengths, ap @ lengths

    def _whitening(self, gram: Tensor, cutoff: float) -> Tensor:
        return self._group.agree(_whiten(gram.cpu(), cutoff)).to(gram.device)


def _whiten(gram: Tensor, cutoff: float) -> Tensor:
    """Return T with Tᵀ·gram·T = I, dropping the directions below `cutoff` once the diagonal is 1."""
    scale = gram.diagonal().rsqrt().nan_to_num(nan=0, posinf=0)
    symmetric = (gram + gram.T) / 2
    unit = (symmetric * scale * scale[:, None]).nan_to_num(nan=0, posinf=0, neginf=0)
    values, vectors = torch.linalg.eigh(unit)
    keep = values > cutoff
    return scale[:, None] * vectors[:, keep] * values[keep].rsqrt()
