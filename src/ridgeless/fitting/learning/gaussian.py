"""The marginal likelihood under Gaussian noise. Its gradient is that of Σ G∘A with G held fixed."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ridgeless.engine.linalg.cholesky import solve_tile
from ridgeless.kernels.matmul import matmul


class WithGradient(torch.autograd.Function):
    """A value whose gradient in a matrix is known, so that no reverse step goes through a factor.

    A `noise` that was added to the matrix's diagonal has that diagonal of the gradient.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, value: Tensor, gradient: Tensor, *noise: Tensor) -> Tensor:
        ctx.gradient = gradient
        return value.clone()

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        gradient = ctx.gradient if weight == 1 else ctx.gradient * weight
        return gradient, None, None, *[gradient.diagonal() for _ in ctx.needs_input_grad[3:]]


def factor(matrix: Tensor) -> Tensor:
    """Return the Cholesky factor. If round-off makes that fail, the diagonal grows until it does not."""
    root, failed = torch.linalg.cholesky_ex(matrix)
    share = 10 * torch.finfo(matrix.dtype).eps
    while failed and share < 1:
        jitter = share * matrix.diagonal()
        root, failed = torch.linalg.cholesky_ex(matrix + jitter.diag())
        share *= 10
    return root.fill_(math.nan) if failed else root


def inverse_of(root: Tensor) -> Tensor:
    """Return (L Lᵀ)⁻¹, with its rows contiguous. In float32, products of halves are quicker than LAPACK."""
    n = len(root)
    if n <= 128 or root.dtype == torch.float64:
        return torch.cholesky_inverse(root).T
    # With L = [A 0; B C], W = B A⁻¹ and S = (C Cᵀ)⁻¹, the inverse is [(A Aᵀ)⁻¹ + WᵀSW, −WᵀS; −SW, S].
    inverse = root.new_empty(n, n)
    half = n // 2
    a = root[:half, :half]
    b = root[half:, :half]
    s = inverse_of(root[half:, half:])
    w = torch.linalg.solve_triangular(a, b, upper=False, left=False)
    cross = matmul(s, w).neg_()
    inverse[:half, :half] = inverse_of(a).sub_(matmul(w.T, cross))
    inverse[half:, :half] = cross
    inverse[:half, half:] = cross.T
    inverse[half:, half:] = s
    return inverse


class Solved(NamedTuple):
    """With A = root·rootᵀ and P = A⁻¹ − trend·trendᵀ, which leaves out the basis's part, coef is P y."""

    root: Tensor
    trend: Tensor
    coef: Tensor
    half_logdet: Tensor


def solve_gaussian(gram: Tensor, noise: Tensor, targets: Tensor, basis: Tensor) -> Solved:
    p = basis.shape[1]
    # One copy becomes the factor and then the gradient, since fresh memory costs as much as the arithmetic.
    root = gram.clone().T  # It is symmetric, and LAPACK reads by columns.
    failed = torch.zeros((), dtype=torch.int32, device=gram.device)
    root.diagonal().add_(noise)
    torch.linalg.cholesky_ex(root, out=(root, failed))
    if failed:
        root = factor(gram + noise.diag())
    solved = solve_tile(root, torch.cat([basis, targets], dim=1))
    trend_root = factor(basis.T @ solved[:, :p])
    trend = torch.linalg.solve_triangular(trend_root, solved[:, :p].T, upper=False).T
    coef = solved[:, p:] - trend @ (trend.T @ targets)
    return Solved(root, trend, coef, root.diagonal().log().sum() + trend_root.diagonal().log().sum())


def gaussian_loss(gram: Tensor, noise: Tensor, targets: Tensor, basis: Tensor) -> Tensor:
    """Return −log p(targets), differentiable in `gram` (n, n) and in each row's `noise` (n,).

    The c columns of `targets` share A = gram + diag(noise). The columns of `basis` (n, p), such as one of ones,
    have weights with a flat prior. With P the inverse of A without their part, and α = P y, G = (c·P − ααᵀ)/2.
    """
    n, p = basis.shape
    c = targets.shape[1]
    with torch.no_grad():
        root, trend, coef, half_logdet = solve_gaussian(gram, noise, targets, basis)
        value = (coef * targets).sum() / 2 + c * (half_logdet + (n - p) / 2 * math.log(2 * math.pi))
        needs_gradient = gram.requires_grad or noise.requires_grad
        if not needs_gradient or not value.isfinite():
            return value
        low_rank = torch.cat([trend * math.sqrt(c), coef], dim=1)
        gradient = torch.cholesky_inverse(root, out=root).T
        gradient.addmm_(low_rank, low_rank.T, beta=c / 2, alpha=-0.5)
    return WithGradient.apply(gram, value, gradient, noise)


def separate_gaussian_loss(
    gram: Tensor, inverse_weights: Tensor, amplitudes: Tensor, noises: Tensor, targets: Tensor, basis: Tensor
) -> Tensor:
    """Return `gaussian_loss` where target t has the covariance amplitudes[t]·gram + noises[t]·diag(inverse_weights).

    One eigendecomposition of the weighted matrix, without the part that the `basis` spans, serves all targets.
    """
    n, p = basis.shape
    c = targets.shape[1]
    roots = inverse_weights.rsqrt()[:, None]
    trend, triangle = torch.linalg.qr(basis * roots)
    matrix = (gram * roots).mul_(roots.T)
    along = matrix @ trend
    along = along - trend @ (trend.T @ along) / 2
    matrix = matrix - along @ trend.T
    matrix = matrix.addmm_(trend, along.T, alpha=-1)
    if not matrix.isfinite().all():
        return gram.new_tensor(math.nan)
    with torch.no_grad():
        values, vectors = torch.linalg.eigh(matrix)
        weighted = targets * roots
        rotated = vectors.T @ (weighted - trend @ (trend.T @ weighted))
    variances = values.clamp(min=0)[:, None] * amplitudes + noises
    # The trend's p directions have the eigenvalue 0, and are not counted.
    logdet = variances.log().sum() - p * noises.log().sum()
    constant = inverse_weights.log().sum() + 2 * triangle.diagonal().abs().log().sum() + (n - p) * math.log(2 * math.pi)
    loss = ((rotated.square() / variances).sum() + logdet + c * constant) / 2
    if not matrix.requires_grad:
        return loss
    with torch.no_grad():
        coef = vectors @ (rotated / variances * amplitudes.sqrt())
        gradient = (vectors * (amplitudes / variances).sum(1)) @ vectors.T
        gradient.addmm_(coef, coef.T, beta=0.5, alpha=-0.5)
    return loss + WithGradient.apply(matrix, torch.zeros_like(loss), gradient)
