"""The matrix of one kernel on one set of rows, with a reverse step that takes one matrix product."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ridgeless.kernels import Cauchy, Gaussian, Laplace, Matern32, Matern52, RadialKernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.linalg.matmul import matmul


def _matern52(squared: Tensor, values: Tensor) -> Tensor:
    t = squared.mul(5).sqrt_().add_(1)
    return t.div_(t.add(squared, alpha=5 / 3)).mul_(values).mul_(-5 / 6)


# A profile's derivative comes from the squared distances and its own values, with no second exponential.
_SLOPES: dict[type, Callable[[Tensor, Tensor], Tensor]] = {
    Gaussian: lambda squared, values: values * -0.5,
    Laplace: lambda squared, values: squared.rsqrt().nan_to_num_(posinf=0).mul_(values).mul_(-0.5),
    Matern32: lambda squared, values: values / squared.sqrt().mul_(-2 / 3**0.5).sub_(2 / 3),
    Matern52: _matern52,
    Cauchy: lambda squared, values: values.square().neg_(),
}


class RadialGram(torch.autograd.Function):
    """K = profile(‖zᵢ − zⱼ‖²). For a symmetric G, and S = G∘slope, Σ G∘K has the gradient 4·Σⱼ Sᵢⱼ(zᵢ − zⱼ)."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, kernel: RadialKernel) -> Tensor:
        z = z - z.mean(0)
        squared = squared_distances(z, z)
        # The Gaussian's slope needs no distances. Beyond the limit it is 1e-30, and subnormal numbers are slow.
        values = kernel.profile(squared.clamp_(max=138) if type(kernel) is Gaussian else squared.clone())
        ctx.kernel = kernel
        ctx.save_for_backward(z, squared, values)
        return values

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        (z, squared, values), slope = ctx.saved_tensors, _SLOPES.get(type(ctx.kernel))
        pairs = (slope(squared, values) if slope else ctx.kernel.slope(squared)).mul_(weights).fill_diagonal_(0)
        return (pairs.sum(1, keepdim=True) * z).sub_(matmul(pairs, z)).mul_(4), None


class LinearGram(torch.autograd.Function):
    """K = Z Zᵀ. For a symmetric G, Σ G∘K has the gradient 2·G Z."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        ctx.save_for_backward(z)
        return matmul(z, z.T)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> Tensor:
        return matmul(weights.contiguous(), *ctx.saved_tensors).mul_(2)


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
        (amplitudes, *terms), flat = ctx.saved_tensors, weights.flatten()
        needs = zip(amplitudes, ctx.needs_input_grad[1:], strict=True)
        by_amplitude = torch.stack([flat @ term.flatten() for term in terms])
        return by_amplitude, *(weights * amplitude if needed else None for amplitude, needed in needs)
