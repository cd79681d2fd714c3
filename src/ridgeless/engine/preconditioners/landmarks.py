"""Eliminate a set of landmarks exactly, then invert the diagonal blocks of what is left.

The landmarks take the smooth, global part of the kernel. Their Schur complement is local, so its
blocks on clusters approximate it well (Zhao et al., arXiv:2304.05460).
"""

from functools import partial

from torch import Tensor

from ridgeless.engine.linalg.cholesky import (
    Cholesky,
    NotPositiveDefiniteError,
    factor_tile,
    jitters,
    solve_tile,
    with_least_jitter,
)
from ridgeless.engine.linalg.tiles import allocate
from ridgeless.engine.operators.strip import Strip
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.kernels.spans import length, spans

# Jitter here can slow convergence but cannot move the answer, so there may be plenty.
_JITTER_DECADES = 8


class LandmarkBlocks:
    """The first `landmarks` rows of A are the landmarks, and each later tile of rows is a block.

    A group deals out the blocks. With the layout's `keep_strip`, a sweep computes no tile between blocks twice.
    """

    def __init__(self, matrix: SymmetricOperator, landmarks: int) -> None:
        self._matrix = matrix
        self._landmarks = slice(0, landmarks)
        self._blocks = spans(len(matrix), matrix.tile, landmarks)
        diagonal = matrix.kernel_diagonal()
        own = matrix.group.own_items(self._blocks)
        # The factors share one allocation, because among their temporaries they would fragment the heap.
        spaces = _allocate_tiles(len(own), matrix)
        self._factors = {
            rows.start: space[: length(rows) ** 2].view(length(rows), length(rows)).T  # This is LAPACK's order.
            for rows, space in zip(own, spaces, strict=True)
        }
        with matrix.group.together(NotPositiveDefiniteError):
            candidates = jitters(diagonal[:landmarks], _JITTER_DECADES)
            self._coarse = with_least_jitter(partial(Cholesky, matrix, landmarks), candidates)
            for rows in own:
                factorise = partial(factor_tile, self._coarse.schur_complement(rows))
                candidates = jitters(diagonal[rows], _JITTER_DECADES)
                self._factors[rows.start].copy_(with_least_jitter(factorise, candidates))
        unstored = spans(len(matrix), matrix.tile, matrix.layout.stored)
        kept = len(matrix.group.own_items(unstored)) if matrix.layout.keep_strip else 0
        self._room = _allocate_tiles(kept, matrix)

    def sweep(self, r: Tensor) -> tuple[Tensor, Tensor]:
        """Return z ≈ A⁻¹r together with A z, for one pass over A.

        Gauss–Seidel: each block sees the updates of those before it. A fixed order would lose the gain.
        """
        matrix = self._matrix
        group = self._matrix.group
        landmarks = self._landmarks
        z = r.new_zeros(r.shape, dtype=matrix.dtype)
        az = r.new_zeros(r.shape)  # This is the process's own share, without the ridges.
        visited = spans(landmarks.stop, matrix.tile)
        seen = []

        def solve_landmarks() -> None:
            remainder = r[landmarks] - group.sum(az[landmarks].clone())
            z[landmarks] = self._coarse.solve(remainder)
            group.broadcast(z[landmarks])

        solve_landmarks()
        for position in matrix.context.rng.permutation(len(self._blocks)).tolist():
            rows = self._blocks[position]
            visited.append(rows)  # Its own z is still 0 on the way there, and is known on the way back.
            strip = Strip(matrix, rows, visited, self._room)
            az[rows] = strip.times(z)
            remainder = r[rows] - group.sum(az[rows].clone())
            if group.owns(position):
                z[rows] = solve_tile(self._factors[rows.start], remainder)
            group.broadcast(z[rows], position)
            strip.add_transposed(az, z[rows])
            seen.append((rows, z[landmarks].clone()))
            solve_landmarks()

        # The landmarks' part of z has changed since each block saw it.
        az[landmarks] += matrix.own_matmul(z[landmarks], landmarks, landmarks)
        for rows, as_seen in seen:
            az[rows] += matrix.own_matmul(z[landmarks] - as_seen, rows, landmarks)
        rest = slice(landmarks.stop, len(matrix))
        group.sum(az)
        az[rest] += matrix.ridges[rest, None] * z[rest]
        return z.double(), az


def _allocate_tiles(count: int, matrix: SymmetricOperator) -> Tensor:
    """Return a row of space for each tile."""
    return allocate(count * matrix.tile**2, matrix.dtype, matrix.device).view(count, matrix.tile**2)
