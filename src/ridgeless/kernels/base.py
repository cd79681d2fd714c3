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

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return self.profile(squared_distances(x, z))

    def diagonal(self, x: Tensor) -> Tensor:
        return self.profile(x.new_zeros(len(x)))
