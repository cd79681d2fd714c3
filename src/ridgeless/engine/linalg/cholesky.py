"""Blocked Cholesky factorisation that never holds more than the factor's triangle."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ridgeless.engine.linalg.tiles import allocate_triangle
from ridgeless.errors import InputError
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.spans import length, spans

Result = TypeVar("Result")


class NotPositiveDefiniteError(InputError):
    """A pivot was negative, or lost in round-off."""


class TiledMatrix(Protocol):
    tile: int
    dtype: torch.dtype
    device: torch.device

    def block(self, rows: slice, cols: slice) -> Tensor:
        """Return one tile, which the caller may overwrite."""


class Cholesky:
    """L Lᵀ = A[:size, :size] + jitter·I.

    Each tile of A is asked for once, when its turn comes, so a breakdown wastes no work on later
    rows, and LAPACK never sees more than a tile.
    """

    def __init__(self, matrix: TiledMatrix, size: int, jitter: float = 0.0) -> None:
        self.jitter = jitter
        self._matrix = matrix
        self._tiles = allocate_triangle(size, matrix.tile, size, matrix.dtype, matrix.device)
        self._done: list[slice] = []
        for rows in spans(size, matrix.tile):
            left = [self._tiles[rows.start, cols.start] for cols in self._done]
            pivot = factor_tile(self.schur_complement(rows, left), jitter)
            self._tiles[rows.start, rows.start].copy_(pivot)
            self._done.append(rows)

    def schur_complement(self, rows: slice, left: list[Tensor] | None = None) -> Tensor:
        """Return A[rows, rows] − F Fᵀ, valid in its lower triangle, where F = A[rows, :size] L⁻ᵀ.

        The tiles of F go into `left`.
        """
        schur = self._matrix.block(rows, rows)
        solved: list[Tensor] = []
        for position, cols in enumerate(self._done):
            block = self._matrix.block(rows, cols)
            for earlier, factor in zip(self._done, solved, strict=False):
                block -= matmul(factor, self._tiles[cols.start, earlier.start].T)
            block = block.contiguous() if left is None else left[position].copy_(block)
            # The transpose is in LAPACK's order, so it is solved in place.
            solve_triangular(self._tiles[cols.start, cols.start], block.T, upper=False, out=block.T)
            solved.append(block)
            for band in spans(len(block), self._matrix.tile // 2):
                schur[band, : band.stop] -= matmul(block[band], block[: band.stop].T)
        return schur

    def solve(self, rhs: Tensor) -> Tensor:
        """Return (L Lᵀ)⁻¹ rhs, in the factor's precision."""
        x = self._forward(rhs)
        for position, rows in reversed(list(enumerate(self._done))):
            x[rows] = solve_triangular(self._tiles[rows.start, rows.start].T, x[rows], upper=True)
            for cols in self._done[:position]:
                x[cols] -= matmul(self._tiles[rows.start, cols.start].T, x[rows])
        return x

    def quadratic_form(self, rhs: Tensor) -> Tensor:
        """Return rᵀ(L Lᵀ)⁻¹r = ‖L⁻¹r‖² for each column r."""
        return self._forward(rhs).square_().sum(0)

    def diagonal(self, first: int = 0) -> Tensor:
        """Return the diagonal of (L Lᵀ)⁻¹ from row `first` on: the squared norms of L⁻¹'s columns, by strips."""
        norms = []
        like = self._tiles[0, 0]
        skipped = first // self._matrix.tile
        for position, strip in enumerate(self._done[skipped:], skipped):
            identity = like.new_zeros(self._done[-1].stop, length(strip))
            identity[strip].fill_diagonal_(1)
            norms.append(self._forward(identity, position)[strip.start :].square_().sum(0))
        return torch.cat(norms)[first % self._matrix.tile :]

    def logdet(self) -> float:
        """Return log det(L Lᵀ)."""
        pivots = (self._tiles[rows.start, rows.start].diagonal() for rows in self._done)
        return 2 * sum(float(pivot.log().sum()) for pivot in pivots)

    def _forward(self, rhs: Tensor, first: int = 0) -> Tensor:
        """Return L⁻¹ rhs, where rhs is zero above its tile number `first`."""
        x = rhs.to(self._matrix.dtype, copy=True)
        for position, rows in enumerate(self._done[first:], first):
            for cols in self._done[first:position]:
                x[rows] -= matmul(self._tiles[rows.start, cols.start], x[cols])
            x[rows] = solve_triangular(self._tiles[rows.start, rows.start], x[rows], upper=False)
        return x


def factor_tile(matrix: Tensor, jitter: float) -> Tensor:
    """Return the lower Cholesky factor of matrix + jitter·I."""
    shifted = matrix
    if jitter:
        shifted = matrix.clone()
        shifted.diagonal().add_(jitter)
    factor, failed = torch.linalg.cholesky_ex(shifted)
    round_off = 8 * torch.finfo(matrix.dtype).eps * shifted.diagonal()
    if failed or not (factor.diagonal().square() > round_off).all():
        refuse_overflow(matrix, matrix.dtype)
        raise NotPositiveDefiniteError
    return factor


def refuse_overflow(values: Tensor, dtype: torch.dtype) -> None:
    """Check values that came from K in this precision."""
    if values.isfinite().all():
        return
    advice = ", or set dtype='float64'" if dtype == torch.float32 else ""
    raise NotPositiveDefiniteError(
        f"The kernel matrix overflows {str(dtype).removeprefix('torch.')}: X has a value that is huge beside the "
        f"bandwidth. Check its units and its outliers{advice}."
    )


def solve_tile(factor: Tensor, rhs: Tensor) -> Tensor:
    """Return (L Lᵀ)⁻¹ rhs. `torch.cholesky_solve` would copy L first."""
    forward = solve_triangular(factor, rhs.to(factor), upper=False)
    return solve_triangular(factor.T, forward, upper=True)


def jitters(diagonal: Tensor, decades: int) -> list[float]:
    """List no jitter, and then tenfold steps from eps·trace, the most that rounding can move an eigenvalue."""
    round_off = torch.finfo(diagonal.dtype).eps * (float(diagonal.sum()) or 1.0)
    return [0.0, *(round_off * 10**decade for decade in range(decades))]


def with_least_jitter(factorise: Callable[[float], Result], candidates: Iterable[float]) -> Result:
    for jitter in candidates:
        try:
            return factorise(jitter)
        except NotPositiveDefiniteError as error:
            if error.args:  # It names a cause that no jitter can cure.
                raise
    raise NotPositiveDefiniteError(
        "The kernel matrix is not positive definite, even with jitter. Use a positive definite kernel, "
        "dtype='float64', or a larger ridge."
    )
