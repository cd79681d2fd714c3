"""Derivatives of a radial kernel machine with respect to its columns.

All are products with a graph Laplacian: for weights Wᵢⱼ, (L z)ᵢ = Σⱼ Wᵢⱼ (zᵢ − zⱼ).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ridgeless.kernels.spans import spans
from ridgeless.kernels.sparse import SparseRows

_TILE = 512


@dataclass(frozen=True)
class Gradients:
    """For f(z) = Σⱼ αⱼ k(‖z − zⱼ‖²), at the rows z themselves. `slopes` holds k′ for each pair."""

    z: Tensor | SparseRows
    slopes: Tensor

    def outer_product(self, coef: Tensor, weights: Tensor) -> Tensor:
        """Return Σᵢ wᵢ ∇f(zᵢ) ∇f(zᵢ)ᵀ, summed over the targets, up to a factor."""
        assert isinstance(self.z, Tensor)
        total = self.z.new_zeros(self.z.shape[1], self.z.shape[1])
        for laplacian in self._laplacians(coef, weights):
            for rows in laplacian.split(_TILE):
                gradients = rows @ self.z
                total.addmm_(gradients.T, gradients)
        return total

    def squares(self, coef: Tensor, weights: Tensor) -> Tensor:
        """Return the diagonal of `outer_product`."""
        total = self.slopes.new_zeros(self.z.shape[1])
        for laplacian in self._laplacians(coef, weights):
            for columns, _, product in self._products(laplacian):
                total[columns] += product.square().sum(0)
        return total

    def pair_sums(self, pairs: Tensor) -> Tensor:
        """Return Σᵢⱼ pairsᵢⱼ (zᵢ − zⱼ)² for each column, for symmetric `pairs`, which are overwritten."""
        total = self.slopes.new_zeros(self.z.shape[1])
        for columns, z, product in self._products(_laplacian_(pairs)):
            total[columns] = 2 * (z * product).sum(0)
        return total

    def _laplacians(self, coef: Tensor, weights: Tensor) -> Iterator[Tensor]:
        for column in coef.T:
            yield _laplacian_(self.slopes * column).mul_(weights.sqrt()[:, None])

    def _products(self, laplacian: Tensor) -> Iterator[tuple[slice | Tensor, Tensor, Tensor]]:
        """Yield some columns, z there, and L z there. Sparse rows give only the columns in use."""
        if isinstance(self.z, Tensor):
            for columns in spans(self.z.shape[1], _TILE):
                yield columns, self.z[:, columns], laplacian @ self.z[:, columns]
            return
        used = np.unique(self.z.matrix.indices)
        transposed = laplacian.T.contiguous().cpu().numpy()
        by_column = self.z.matrix[:, used].T.tocsr()
        for part in spans(len(used), _TILE):
            columns_used = torch.from_numpy(used[part]).long()
            z = torch.from_numpy(by_column[part].toarray())
            product = torch.from_numpy(by_column[part] @ transposed)
            yield columns_used, z.T.to(laplacian), product.T.to(laplacian)


def _laplacian_(weights: Tensor) -> Tensor:
    """Turn a graph's weights into its Laplacian, in place."""
    weights.fill_diagonal_(0)
    degrees = weights.sum(1)
    weights.neg_()
    weights.diagonal().copy_(degrees)
    return weights
