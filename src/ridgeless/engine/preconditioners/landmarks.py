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
        spaces = allocate(len(own) * matrix.tile**2, matrix.dtype, matrix.device).view(len(own), matrix.tile**2)
        self._factors = {
            rows.start: space[: length(rows) ** 2].view(length(rows), length(rows)).T  # This is LAPACK's order.
            for rows, space in zip(own, spaces, strict=True)
        }
        with matrix.group.together(NotPositiveDefiniteError):
            self._coarse = with_least_jitter(
                partial(Cholesky, matrix, landmarks), jitters(diagonal[:landmarks], _JITTER_DECADES)
            )
            for rows in own:
                factor = partial(factor_tile, self._coarse.schur_complement(rows))
                self._factors[rows.start].copy_(with_least_jitter(factor, jitters(diagonal[rows], _JITTER_DECADES)))
        tiles = matrix.layout.keep_strip * len(
            matrix.group.own_items(spans(len(matrix), matrix.tile, matrix.layout.stored))
        )
        self._room = allocate(tiles * matrix.tile**2, matrix.dtype, matrix.device).view(tiles, matrix.tile**2)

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
            z[landmarks] = self._coarse.solve(r[landmarks] - group.sum(az[landmarks].clone()))
            group.broadcast(z[landmarks])

        solve_landmarks()
        for position in matrix.context.rng.permutation(len(self._blocks)).tolist():
            rows = self._blocks[position]
            visited.append(rows)  # Its own z is still 0 on the way there, and is known on the way back.
            strip = Strip(matrix, rows, visited, self._room)
            az[rows] = strip.times(z)
            left = r[rows] - group.sum(az[rows].clone())
            if group.owns(position):
                z[rows] = solve_tile(self._factors[rows.start], left)
            strip.add_transposed(az, group.broadcast(z[rows], position))
            seen.append((rows, z[landmarks].clone()))
            solve_landmarks()

        # The landmarks' part of z has changed since each block saw it.
        az[landmarks] += matrix.own_matmul(z[landmarks], landmarks, landmarks)
        for rows, then in seen:
            az[rows] += matrix.own_matmul(z[landmarks] - then, rows, landmarks)
        rest = slice(landmarks.stop, len(matrix))
        group.sum(az)[rest] += matrix.ridges[rest, None] * z[rest]
        return z.double(), az
