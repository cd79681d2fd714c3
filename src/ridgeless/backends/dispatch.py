"""Choose between the fused and the tiled product."""

import warnings
from functools import cache

import torch
from torch import Tensor

from ridgeless.backends import tiled
from ridgeless.backends.points import Points
from ridgeless.kernels import Cauchy, Gaussian, Kernel, Laplace, Matern32, Matern52

FUSED_KERNELS = (Laplace, Gaussian, Matern32, Matern52, Cauchy)


def product(kernel: Kernel, x: Points, z: Points, v: Tensor, tile: int) -> Tensor:
    """Return K(x, z) @ v in float64, computed in the points' precision."""
    v = v.to(x.dtype)
    # The exact type: a subclass may have another profile.
    fusable = x.device.type == "cuda" and x.dtype == torch.float32 and type(kernel) in FUSED_KERNELS
    fusable &= not x.stays_sparse
    if fusable and torch.cuda.get_device_capability(x.device) >= (8, 0) and fused_works(kernel, x.device):
        from ridgeless.backends import fused

        return fused.product(kernel, x, z, v, tile)
    return tiled.product(kernel, x, z, v, tile)


@cache
def fused_works(kernel: Kernel, device: torch.device) -> bool:
    """Try the fused product once against the tiled one.

    Triton is missing on some platforms, and on others needs a C compiler for its launcher.
    """
    values = torch.arange(320 * 48, dtype=torch.float32, device=device).square().sin().view(320, 48) / 8
    points = Points(values, None, 1.0, values.dtype, device)
    arguments = (kernel, points[:192], points[128:], values[128:, :3], 128)
    try:
        from ridgeless.backends import fused

        torch.testing.assert_close(fused.product(*arguments), tiled.product(*arguments), rtol=1e-4, atol=1e-4)
    except Exception as error:
        warnings.warn(f"The fused GPU product is unusable, so tiled torch runs instead: {error}", stacklevel=2)
        return False
    return True
