from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from ridgeless.backends.dispatch import product
from ridgeless.operators.matrix import KernelMatrix
from ridgeless.solvers.base import Monitor, Solution, Solver, require_count
from ridgeless.solvers.iteration import iterate
from ridgeless.solvers.system import Iterate, System


@dataclass(frozen=True, kw_only=True)
class EigenPro(Solver):
    """Stochastic gradient descent with the top of K's spectrum damped (Ma and Belkin, 2017).

    The defaults are those of Belkin, Ma and Mandal (2018). An iteration is one epoch.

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
    batch_size: int = 256
    n_components: int = 160
    n_subsamples: int = 5000
    damping: float = 0.5

    def __post_init__(self) -> None:
        for name in ("batch_size", "n_components", "n_subsamples"):
            require_count(name, getattr(self, name))
        if not (isinstance(self.damping, Real) and 0 <= self.damping <= 1):
            raise ValueError(f"damping must be between 0 and 1; got {self.damping!r}.")

    def sizes(self, n: int) -> tuple[int, int]:
        """The rows of the subsample and the eigenvectors to damp, on n rows."""
        rows = min(self.n_subsamples, n)
        return rows, min(self.n_components, rows // 10)

    def solve(self, system: System, start: Iterate, monitor: Monitor) -> Solution:
        matrix = system.matrix
        n = len(matrix)
        s, q = self.sizes(n)
        subsample = matrix.points[:s]  # the rows arrive shuffled
        corner = KernelMatrix(matrix.kernel, subsample, matrix.ridges[:s], matrix.tile)
        values, vectors = _top_eigenpairs(corner, q + 1, system)
        kept = (values[q] / values) ** self.damping
        correction = vectors[:, :q] * ((1 - kept) / values)[:q]
        # A[:, :s] @ vectors, once, instead of a part of it for each batch
        features = product(matrix.kernel, matrix.points, subsample, vectors, matrix.tile)[:, :q]
        features[:s].addcmul_(matrix.ridges[:s, None], vectors[:, :q])

        # SGD is stable for steps below 2/(β + (m − 1)λ), and 1/β fits a lone row exactly.
        beta = float((matrix.kernel_diagonal() + matrix.ridges).max())
        top = float(values[0] * kept[0]) / s
        rate = 1 / max(beta, (beta + (min(self.batch_size, n) - 1) * top) / 1.5)

        def epoch(residual: Tensor) -> tuple[Tensor, Tensor]:
            step = torch.zeros_like(residual)
            for batch in torch.from_numpy(system.rng.permutation(n)).split(self.batch_size):
                change = rate * (residual[batch] - matrix.sampled_product(step, batch))
                step[batch] += change
                step[:s] -= correction @ (features[batch].T @ change)
            return step, matrix.product(step)

        return iterate(system, epoch, start, monitor)


def _top_eigenpairs(matrix: KernelMatrix, count: int, system: System) -> tuple[Tensor, Tensor]:
    """Subspace iteration. Eigenvalues come largest first, and none is below the round-off of the first."""
    n = len(matrix)
    image = torch.from_numpy(system.rng.standard_normal((n, min(n, 2 * count)))).to(matrix.device)
    for _ in range(5):
        basis = torch.linalg.qr(image).Q
        image = matrix.product(basis)
    values, rotation = torch.linalg.eigh(basis.T @ image)
    values = values.flip(0)[:count]
    floor = 1000 * torch.finfo(matrix.dtype).eps * values[0]
    return values.clamp(min=floor), basis @ rotation.flip(1)[:, :count]
