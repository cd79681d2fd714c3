"""The matrix of one kernel on one set of rows, with a reverse step that takes one matrix product."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ridgeless.kernels import Cauchy, Gaussian, Laplace, Matern32, Matern52, RadialKernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.matmul import matmul

# Beyond this squared distance the Gaussian is 1e-30, and subnormal numbers are slow.
_GAUSSIAN_MAX_SQUARED = 138
# Up to this many differences, one call takes them sooner than a matrix product is checked for near pairs.
_FEW_DIFFERENCES = 2**18


def _gaussian(squared: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    return values * weights


def _laplace(squared: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    t = squared.rsqrt().nan_to_num_(posinf=0)
    return t.mul_(values).mul_(weights)


def _cauchy(squared: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    return values.square().mul_(weights)


def _matern52(squared: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    t = squared.mul(5).sqrt_().add_(1)
    t.div_(t.add(squared, alpha=5 / 3))
    return t.mul_(values).mul_(weights)


def _matern32(squared: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    t = squared.sqrt().add_(3**-0.5)
    return torch.div(values, t, out=t).mul_(weights)


# A profile's derivative comes from the squared distances and its own values, with no second exponential.
# Each entry is a constant factor, and the rest times the weights.
_SLOPES: dict[type, tuple[float, Callable[[Tensor, Tensor, Tensor], Tensor]]] = {
    Gaussian: (-0.5, _gaussian),
    Laplace: (-0.5, _laplace),
    Matern32: (-(3**0.5) / 2, _matern32),
    Matern52: (-5 / 6, _matern52),
    Cauchy: (-1, _cauchy),
}


class RadialGram(torch.autograd.Function):
    """K = profile(‖zᵢ − zⱼ‖²). For a symmetric G, and S = G∘slope, Σ G∘K has the gradient 4·Σⱼ Sᵢⱼ(zᵢ − zⱼ).

    With `first` it is the strip K[first:], whose rows and columns each give half of that.
    """

    @staticmethod
    def forward(ctx: Any, z: Tensor, kernel: RadialKernel, first: int = 0) -> Tensor:
        z = z - z.mean(0)
        if (len(z) - first) * z.numel() <= _FEW_DIFFERENCES:
            squared = torch.cdist(z[first:], z, compute_mode="donot_use_mm_for_euclid_dist").square_()
        else:
            squared = squared_distances(z[first:], z)
        if type(kernel) is Gaussian:  # Its slope needs no distances, so they may be overwritten.
            values = kernel.profile(squared.clamp_(max=_GAUSSIAN_MAX_SQUARED))
        else:
            values = kernel.profile(squared.clone())
        ctx.kernel = kernel
        ctx.first = first
        ctx.save_for_backward(z, squared, values)
        return values

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None, None]:
        z, squared, values = ctx.saved_tensors
        first = ctx.first
        if type(ctx.kernel) in _SLOPES:
            constant, weighted_slope = _SLOPES[type(ctx.kernel)]
            pairs = weighted_slope(squared, values, weights)
        else:
            constant = 1
            pairs = ctx.kernel.slope(squared).mul_(weights)
        pairs.diagonal(first).zero_()
        by_row = pairs.sum(1, keepdim=True) * z[first:]
        by_row -= matmul(pairs, z)
        if not first:
            return by_row.mul_(4 * constant), None, None
        gradient = pairs.sum(0)[:, None] * z
        gradient -= matmul(z[first:].T, pairs).T
        gradient[first:] += by_row
        return gradient.mul_(2 * constant), None, None


class Mirrored(torch.autograd.Function):
    """A symmetric K from its strips K[first:stop, :stop], for a symmetric G."""

    @staticmethod
    def forward(ctx: Any, *strips: Tensor) -> Tensor:
        ctx.rows = [slice(strip.shape[1] - len(strip), strip.shape[1]) for strip in strips]
        n = ctx.rows[-1].stop
        whole = strips[0].new_empty(n, n)
        for rows, strip in zip(ctx.rows, strips, strict=True):
            whole[rows, : rows.stop] = strip
            whole[: rows.start, rows] = strip[:, : rows.start].T
        return whole

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, ...]:
        strips = tuple(weights[rows, : rows.stop] * 2 for rows in ctx.rows)
        for rows, strip in zip(ctx.rows, strips, strict=True):
            strip[:, rows] /= 2  # A block on the diagonal has no mirror image.
        return strips


class LinearGram(torch.autograd.Function):
    """K = Z Zᵀ. For a symmetric G, Σ G∘K has the gradient 2·G Z."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        ctx.save_for_backward(z)
        return matmul(z, z.T)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> Tensor:
        (z,) = ctx.saved_tensors
        return matmul(weights.contiguous(), z).mul_(2)


class WeightedSum(torch.autograd.Function):
    """K = Σ aₜKₜ, with no copy of any term."""

    @staticmethod
    def forward(ctx: Any, amplitudes: Tensor, *terms: Tensor) -> Tensor:
        ctx.save_for_backward(amplitudes, *terms)
        total = terms[0] * amplitudes[0]
        for term, amplitude in zip(terms[1:], amplitudes[1:].tolist(), strict=True):
            total.add_(term, alpha=amplitude)
        return total

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        amplitudes, *terms = ctx.saved_tensors
        flat = weights.flatten()
        by_amplitude = torch.stack([flat @ term.flatten() for term in terms])
        by_term = [
            weights * amplitude if needed else None
            for amplitude, needed in zip(amplitudes, ctx.needs_input_grad[1:], strict=True)
        ]
        return by_amplitude, *by_term
