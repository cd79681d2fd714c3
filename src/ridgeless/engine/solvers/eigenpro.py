"""The solver of the paper."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.linalg.cholesky import refuse_overflow
from ridgeless.engine.operators.costs import Workload
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.solvers.base import Cost, Solver, require_count
from ridgeless.engine.solvers.inverse import Inverse
from ridgeless.engine.solvers.iteration import IterativeInverse, expected_passes, last_check_seconds
from ridgeless.errors import InputError
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.spans import spans


@dataclass(frozen=True, kw_only=True)
class EigenPro(Solver):
    """Stochastic gradient descent with the top of K's spectrum damped (Ma and Belkin, 2017).

    The defaults are those of Belkin, Ma and Mandal (2018). An iteration is one epoch. It visits
    random tiles of rows in a new order, and draws new batches inside each, so that it can read a stored K.

    Parameters
    ----------
    batch_size : int
    n_components : int
        Eigenvectors to damp; at most a tenth of the subsample.
    n_subsamples : int
        Random rows from which they are estimated.
    damping : float in [0, 1]
        Each top eigenvalue λ becomes λ·(λ_next/λ)^damping. 0 is plain SGD, 0.5 the authors' first
        code, 0.95 EigenPro 2.
    """

    name = "eigenpro"
    direct = False
    restarts = False
    batch_size: int = 256
    n_components: int = 160
    n_subsamples: int = 5000
    damping: float = 0.5

    def __post_init__(self) -> None:
        for name in ("batch_size", "n_components", "n_subsamples"):
            require_count(name, getattr(self, name))
        if not (isinstance(self.damping, Real) and 0 <= self.damping <= 1):
            raise InputError(f"damping must be between 0 and 1; got {self.damping!r}.")

    def sizes(self, n: int) -> tuple[int, int]:
        """Count the rows of the subsample and the eigenvectors to damp, on n rows."""
        rows = min(self.n_subsamples, n)
        return rows, min(self.n_components, rows // 10)

    def variants(self, rows: int, tile: int) -> list[tuple[Solver, int]]:
        return [(self, max(tile // self.batch_size, 1) * self.batch_size)]  # A tile holds whole batches.

    def cost(self, work: Workload) -> Cost:
        s, q = self.sizes(work.shape.rows)
        epoch = work.pass_seconds(builds=2)
        seconds = 3 * expected_passes(work.shape) * epoch + last_check_seconds(work)
        size = 8 * (2 * work.shape.rows + 10 * s) * (q + 1)
        return Cost(size, seconds, epoch)

    def prepare(self, operator: SymmetricOperator, ridge: Tensor) -> Inverse:
        matrix = operator.plus_ridge(ridge)
        rng = operator.context.rng
        n = len(matrix)
        values, vectors = self._eigenpairs(matrix, rng)
        s = len(vectors)
        q = len(values) - 1
        kept = (values[q] / values) ** self.damping
        gains = ((1 - kept) / values)[:q, None]
        features = _times_first_columns(matrix, vectors, n)[:, :q]

        beta = float((matrix.kernel_diagonal() + matrix.ridges).max())
        rate = self._rate(beta, float(values[0] * kept[0]) / s, min(self.batch_size, n))
        groups = spans(n, matrix.tile)

        def epoch(residual: Tensor) -> tuple[Tensor, Tensor]:
            step, image = residual.new_zeros(2, *residual.shape)
            damped = residual.new_zeros(q, residual.shape[1])  # This is the correction, in the eigenbasis.
            for position in rng.permutation(len(groups)):
                rows = groups[position]
                block = matrix.block(rows, rows)
                remainder = residual[rows] - image[rows]
                change = torch.zeros_like(remainder, dtype=matrix.dtype)
                for batch in torch.from_numpy(rng.permutation(len(block))).split(self.batch_size):
                    basis = features[rows][batch]
                    move = rate * (remainder[batch] - matmul(block[batch], change) + basis @ damped)
                    change[batch] = move.to(matrix.dtype)
                    damped += gains * (basis.T @ move)
                step[rows] = change
                image += matrix.matmul(change, cols=rows)
            step[:s] -= vectors[:, :q] @ damped
            return step, image - features @ damped

        return IterativeInverse(matrix, lambda: epoch)

    def _eigenpairs(self, matrix: SymmetricOperator, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        s, q = self.sizes(len(matrix))  # The rows arrive shuffled, so the first s are the subsample.
        return _top_eigenpairs(matrix, s, q + 1, rng)

    def _rate(self, beta: float, top: float, batch: int) -> float:
        # SGD is stable for steps below 2/(β + (m − 1)λ), and 1/β fits a lone row exactly.
        return 1 / max(beta, (beta + (batch - 1) * top) / 1.5)


@dataclass(frozen=True, kw_only=True)
class AuthorsEigenPro(EigenPro):
    """EigenPro with the eigenvectors and the step of its authors' first code. It can diverge, so it is for the lab."""

    def _eigenpairs(self, matrix: SymmetricOperator, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Take a randomised SVD of the subsample's rows against all columns, with no power iteration."""
        n = len(matrix)
        s, q = self.sizes(len(matrix))
        rows = slice(0, _tile_border(matrix, s))
        probes = _normal_draws(n, min(2 * (q + 1), s), rng, matrix.device)
        basis = torch.linalg.qr(matrix.matmul(probes, rows)[:s]).Q
        vectors, values, _ = torch.linalg.svd(_times_first_columns(matrix, basis, n), full_matrices=False)
        floor = _round_off(values, matrix.dtype)
        return values[: q + 1].clamp(min=floor) * (n / s) ** 0.5, vectors[:, : q + 1]

    def _rate(self, beta: float, top: float, batch: int) -> float:
        # Their step has no term for the diagonal, so it is held to the one that fits a lone row exactly.
        return 1 / max(beta, batch * top / 1.5)


def _top_eigenpairs(
    matrix: SymmetricOperator, size: int, count: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Run subspace iteration on A[:size, :size]. Eigenvalues come largest first, and none is below round-off."""
    image = _normal_draws(size, min(size, count * 3 // 2), rng, matrix.device)
    for _ in range(4):
        basis = torch.linalg.qr(image).Q
        image = _times_first_columns(matrix, basis, size)
    values, rotation = torch.linalg.eigh(basis.T @ image)
    values = values.flip(0)[:count]
    floor = _round_off(values, matrix.dtype)
    return values.clamp(min=floor), basis @ rotation.flip(1)[:, :count]


def _normal_draws(rows: int, columns: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    return torch.from_numpy(rng.standard_normal((rows, columns))).to(device)


def _round_off(eigenvalues: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the least eigenvalue that can be trusted, given them largest first."""
    return 1000 * torch.finfo(dtype).eps * eigenvalues[0]


def _tile_border(matrix: SymmetricOperator, size: int) -> int:
    """Round up to the end of a tile."""
    return min(size + -size % matrix.tile, len(matrix))


def _times_first_columns(matrix: SymmetricOperator, v: Tensor, rows: int) -> Tensor:
    """Return A[:rows, :len(v)] @ v, for sizes that need not end on a tile border."""
    height = _tile_border(matrix, rows)
    width = _tile_border(matrix, len(v))
    padded = torch.nn.functional.pad(v, (0, 0, 0, width - len(v)))
    image = matrix.matmul(padded, slice(0, height), slice(0, width))[:rows]
    refuse_overflow(image, matrix.dtype)
    return image
