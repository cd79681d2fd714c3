from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ridgeless.kernels.distance import squared_distances


class Kernel(ABC):
    """A positive definite function of two points. Subclass it and write `tile`."""

    @abstractmethod
    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        """Return k(xᵢ, zⱼ) as a new (m, n) tensor, for x (m, d) and z (n, d), in their dtype and device."""

    def diagonal(self, x: Tensor) -> Tensor:
        """Return k(xᵢ, xᵢ), of shape (m,)."""
        return torch.cat([self.tile(part, part).diagonal() for part in x.split(64)])


class RadialKernel(Kernel):
    """A kernel that depends on ‖x − z‖₂ alone. Subclass it and write `profile`."""

    @abstractmethod
    def profile(self, squared_distance: Tensor) -> Tensor:
        """Return the kernel's value at each squared distance. May overwrite its argument."""

    def slope(self, squared_distance: Tensor) -> Tensor:
        """Return the profile's derivative, and 0 at distance 0, where there may be a kink."""
        with torch.enable_grad(), copies_for_autograd():
            at = squared_distance.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.profile(at.clone()).sum(), at)
        return slope.masked_fill_(squared_distance == 0, 0)

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return self.profile(squared_distances(x, z))

    def diagonal(self, x: Tensor) -> Tensor:
        return self.profile(x.new_zeros(len(x)))


def copies_for_autograd() -> torch.autograd.graph.saved_tensors_hooks:
    """Kernels work in place, so autograd must keep copies of what it needs."""
    return torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved)
