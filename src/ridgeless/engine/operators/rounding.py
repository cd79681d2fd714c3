"""Foresee the residual that K in 16 bits would leave, from a small fit."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points, evenly_spaced
from ridgeless.engine.linalg.cholesky import solve_tile
from ridgeless.kernels.scaled import ScaledKernel

_MOST_SAMPLE_ROWS = 1024
_ROWS_PER_SAMPLE_ROW = 20
# The smaller fit has one in this many of the sample's rows.
_THINNING = 4
# An entry's error is uniform over a step, and its row's range has 2¹⁶ steps.
_ERROR_PER_RANGE = 2**-16 / math.sqrt(12)


def fixed_point_residual(
    kernel: ScaledKernel, points: Points, targets: Tensor, ridges: Tensor, most_rows: int
) -> float:
    """Return an entry's error times √n·‖α‖/‖y‖. That ratio is taken for a power of n, through fits of two sizes."""
    n = len(points)
    count = min(_MOST_SAMPLE_ROWS, most_rows, math.ceil(n / _ROWS_PER_SAMPLE_ROW))
    index = evenly_spaced(torch.arange(n, device="cpu"), count)
    rows = replace(points[index], dtype=torch.float32).load(kernel)
    gram = kernel.tile(rows, rows)
    diagonal = gram.diagonal() + ridges[index].float()
    gram.diagonal().copy_(gram.amin(1))
    ranges = gram.amax(1) - gram.amin(1)
    gram.diagonal().copy_(diagonal)

    thin = slice(None, None, _THINNING)
    large = _gain(gram, targets[index])
    small = _gain(gram[thin, thin], targets[index][thin])
    gain = large * (large / small) ** math.log(n / len(index), _THINNING)
    residual = float(_ERROR_PER_RANGE * ranges.square().mean().sqrt() * math.sqrt(n) * gain)
    return math.inf if math.isnan(residual) else residual


def _gain(gram: Tensor, targets: Tensor) -> Tensor:
    """Return ‖α‖/‖y‖ for the worst target, or NaN if float32 cannot find it."""
    factor, failed = torch.linalg.cholesky_ex(gram)
    unit = (targets / targets.abs().amax(0)).nan_to_num_(0)
    gains = (solve_tile(factor, unit).norm(dim=0) / unit.norm(dim=0)).nan_to_num_(0)
    return gains.max().where(failed == 0, math.nan)
