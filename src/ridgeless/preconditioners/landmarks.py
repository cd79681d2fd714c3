"""Eliminate a set of landmarks exactly, then invert the diagonal blocks of what is left.

The landmarks take the smooth, global part of the kernel. Their Schur complement is local, so its
blocks on clusters approximate it well (Zhao et al., arXiv:2304.05460).
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ridgeless.linalg.cholesky import Cholesky, factor_tile, jitters, solve_tile, with_least_jitter
from ridgeless.linalg.tiles import spans
from ridgeless.operators.matrix import KernelMatrix

# Jitter here can slow convergence but cannot move the answer, so there may be plenty.
_JITTER_DECADES = 8


class LandmarkBlocks:
    """The first `landmarks` rows of A are the landmarks, and each later tile of rows is a block.

    Both methods return z ≈ A⁻¹r together with A z, for one pass over A.
    """

    def __init__(self, matrix: KernelMatrix, landmarks: int) -> None:
        self._matrix = matrix
        self._landmarks = slice(0, landmarks)
        self._blocks = spans(len(matrix), matrix.tile, landmarks)
        diagonal = matrix.kernel_diagonal()
        self._coarse = with_least_jitter(
            partial(Cholesky, matrix, landmarks), jitters(diagonal[:landmarks], _JITTER_DECADES)
        )
        self._factors = [
            with_least_jitter(
                partial(factor_tile, self._coarse.schur_complement(rows)),
                jitters(diagonal[rows], _JITTER_DECADES),
            )
            for rows in self._blocks
        ]

    def jacobi(self, r: Tensor) -> tuple[Tensor, Tensor]:
        """Solve all blocks from the same residual. The pass can use A's symmetry."""
        matrix, landmarks = self._matrix, self._landmarks
        rest = slice(landmarks.stop, len(matrix))
        z = torch.zeros_like(r, dtype=matrix.dtype)
        left = r - matrix.product(self._coarse.solve(r[landmarks]), cols=landmarks)
        for rows, factor in zip(self._blocks, self._factors, strict=True):
            z[rows] = solve_tile(factor, left[rows])
        z[landmarks] = self._coarse.solve(r[landmarks] - matrix.product(z[rest], landmarks, rest))
        return z.double(), matrix.product(z)

    def sweep(self, r: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Gauss–Seidel: each block sees the updates of those before it. A fixed order would lose the gain."""
        matrix, landmarks = self._matrix, self._landmarks
        z = torch.zeros_like(r, dtype=matrix.dtype)
        az = r.new_zeros(r.shape)  # the landmarks' part keeps changing, so it joins at the end
        z[landmarks] = self._coarse.solve(r[landmarks])
        for position in rng.permutation(len(self._blocks)):
            rows = self._blocks[position]
            left = r[rows] - az[rows] - matrix.product(z[landmarks], rows, landmarks)
            z[rows] = solve_tile(self._factors[position], left)
            matrix.product(z[rows], cols=rows, add_to=az)
            z[landmarks] = self._coarse.solve(r[landmarks] - az[landmarks])
        return z.double(), matrix.product(z[landmarks], cols=landmarks, add_to=az)
