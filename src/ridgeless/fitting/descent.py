"""Move the centres downhill on the squared error, together with their coefficients."""

import math

import numpy as np
import torch

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.engine.context import Context
from ridgeless.fitting.spreads import tamed
from ridgeless.kernels.base import copies_for_autograd
from ridgeless.model.expansion import Array, Expansion

# Adam stops at whichever of these limits comes first.
_STEPS = 1200
_EPOCHS = 20
_WARM_UP_STEPS = 10
_BATCH_ROWS = 256
# The rate is in standard deviations of a column. A coefficient moves by a share of it, in their typical size.
_LEARNING_RATE = 0.15
_COEF_RATE_SHARE = 0.05


def move_centres(function: Expansion, x: Array, targets: Array, context: Context) -> Array:
    """Return new centres for dense rows x. Whether they are better shows only once their coefficients are refitted."""
    sample = tamed(evenly_spaced(x, 2000))
    kernel = function.kernel
    origin = sample.mean(0) * kernel.is_stationary()

    def tensor(array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=getattr(torch, function.dtype), device=context.device)

    start = tensor(function.centres - origin)
    spread = tensor(sample.std(0))
    unit = np.abs(targets - function.intercept).max() or 1.0
    coef = tensor(function.coef / unit)
    steps = min(_STEPS, _EPOCHS * math.ceil(len(x) / _BATCH_ROWS))
    with context.computing(), torch.enable_grad(), copies_for_autograd():
        moves = torch.zeros_like(start, requires_grad=True)
        changes = torch.zeros_like(coef, requires_grad=True)
        adam = torch.optim.Adam([moves, changes], eps=1e-12)
        coef_spread = _COEF_RATE_SHARE * coef.square().mean().sqrt()
        for step in range(steps):
            rows = np.sort(context.rng.integers(len(x), size=_BATCH_ROWS))
            queries = kernel.to_coordinates(tensor(x[rows] - origin))
            centres = kernel.to_coordinates(start + moves * spread)
            scores = kernel.tile(queries, centres) @ (coef + changes * coef_spread)
            errors = scores - tensor((targets[rows] - function.intercept) / unit)
            errors = errors - errors.mean(0)  # The intercept follows.
            loss = errors.square().mean()
            moves.grad, changes.grad = torch.autograd.grad(loss, [moves, changes])
            adam.param_groups[0]["lr"] = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1 - step / steps)
            adam.step()
    shifts = (moves.detach() * spread).nan_to_num(0, 0, 0)
    moved = function.centres + shifts.cpu().numpy()
    return moved.astype(function.centres.dtype)
