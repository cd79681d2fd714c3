"""Squared Euclidean distances at the speed of a matrix product, without losing near pairs."""

import torch
from torch import Tensor

from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.spans import spans
from ridgeless.kernels.sparse import SparseRows

# ‖x‖² + ‖z‖² − 2x·z carries an error of a few eps·‖x‖². A pair is near when its squared distance is
# below this share of ‖x‖².
NEAR = {torch.float32: 2.0**-6, torch.float64: 2.0**-13}
# Up to this many columns, differences cost no more than the product and its repair.
FEW_COLUMNS = 4
# Nor do they from one row to this many entries.
_FEW_ENTRIES = 2**14


def squared_distances(x: Tensor, z: Tensor) -> Tensor:
    """Return ‖xᵢ − zⱼ‖² for x (m, d) and z (n, d). Equal rows give exactly 0."""
    if isinstance(x, SparseRows):
        return x.squared_distances(z, NEAR[torch.float64])
    if torch.is_grad_enabled() and (x.requires_grad or z.requires_grad):
        return _differentiable(x, z)
    if len(x) == 1 and z.numel() <= _FEW_ENTRIES:
        return (z - x).square_().sum(1)[None]
    if x.shape[1] <= FEW_COLUMNS:
        return _by_differences(x, z)

    x_norms = x.norm(dim=1, keepdim=True).square_()
    squared = matmul(x, z.T)
    torch.add(x_norms, squared, alpha=-2, out=squared).add_(z.norm(dim=1).square_())

    limit = NEAR[x.dtype] * x_norms
    # A pair whose products overflow is NaN, which is not at or above any limit. So it too comes from its differences.
    suspects = (squared.amin(1, keepdim=True) >= limit).logical_not_().nonzero()[:, 0]
    if len(suspects) == 0:
        return squared
    near = (squared[suspects] >= limit[suspects]).logical_not_()
    if x.dtype == torch.float32 and near.count_nonzero() > max(len(x), near.numel() // 64):
        # In tight clusters, one float64 product is cheaper than all the differences.
        squared[suspects] = squared_distances(x[suspects].double(), z.double()).float()
        return squared

    rows, cols = near.nonzero(as_tuple=True)
    pairs_at_once = max(len(x), squared.numel() // (4 * x.shape[1]))
    for part in spans(len(rows), pairs_at_once):
        i = suspects[rows[part]]
        j = cols[part]
        squared[i, j] = x[i].sub_(z[j]).square_().sum(1)
    return squared


def _differentiable(x: Tensor, z: Tensor) -> Tensor:
    """Return the accurate values with the expansion's gradients. Equal rows get no gradient: a kink has none."""
    accurate = squared_distances(x.detach(), z.detach())
    expansion = x.square().sum(1, keepdim=True) + z.square().sum(1) - 2 * x @ z.T
    return torch.where(accurate > 0, accurate + (expansion - expansion.detach()), accurate)


def _by_differences(x: Tensor, z: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return (x - z.T).square_()
    squared = x.new_zeros(len(x), len(z))
    difference = torch.empty_like(squared)
    for x_column, z_column in zip(x.T, z.T.contiguous(), strict=True):
        torch.sub(x_column[:, None], z_column, out=difference)
        squared.addcmul_(difference, difference)
    return squared
