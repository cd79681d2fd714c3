"""A fitted kernel machine as a two-layer neural network."""

import numpy as np
import torch
from torch import Tensor, nn

from ridgeless.backends.points import Points, apply_root
from ridgeless.estimators.rows import Array
from ridgeless.kernels import Kernel
from ridgeless.kernels.base import copies_for_autograd


class KernelUnits(nn.Module):
    """The hidden layer: unit j gives k(x, xⱼ). A batch of m rows takes m × n of memory."""

    rows: Tensor
    centre: Tensor
    root: Tensor | None

    def __init__(self, kernel: Kernel, points: Points) -> None:
        super().__init__()
        self.kernel = kernel
        self.bandwidth = points.bandwidth
        self.register_buffer("rows", points.load())
        self.register_buffer("centre", points.centre)
        self.register_buffer("root", points.root)

    def forward(self, x: Tensor) -> Tensor:
        scaled = (x.to(self.rows.dtype).reshape(-1, x.shape[-1]) - self.centre) / self.bandwidth
        with copies_for_autograd():
            return self.kernel.tile(apply_root(scaled, self.root), self.rows).reshape(*x.shape[:-1], len(self.rows))


def two_layers(kernel: Kernel, points: Points, coef: Array, intercept: Array | float) -> nn.Sequential:
    weight = torch.tensor(coef.reshape(len(coef), -1).T.copy())
    output = nn.Linear(len(coef), len(weight), device="meta")  # on "meta", it draws no random numbers
    output.weight = nn.Parameter(weight, requires_grad=False)
    output.bias = nn.Parameter(torch.tensor(np.atleast_1d(intercept)), requires_grad=False)
    return nn.Sequential(KernelUnits(kernel, points), output)
