"""Move the centres downhill on the squared error, together with their coefficients."""

import numpy as np
import torch

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.engine.context import Context
from ridgeless.kernels.base import copies_for_autograd
from ridgeless.model.expansion import Array, Expansion

# Adam takes at most so many steps and epochs on batches of this size. Its rate is in standard deviations of a column.
_STEPS = 1200
_EPOCHS = 20
_BATCH = 256
_RATE = 0.15
# A coefficient moves by this share of that rate, in their typical size.
_COEF_SHARE = 0.05


def move_centres(function: Expansion, x: Array, targets: Array, context: Context) -> Array:
    """Return new centres for dense rows x. Whether they are better shows only once their coefficients are refitted."""
    sample = evenly_spaced(x, 2000).astype(np.float64)
    kernel = function.kernel
    origin = sample.mean(0) * kernel.is_stationary()

    def tensor(array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=getattr(torch, function.dtype), device=context.device)

    start = tensor(function.centres - origin)
    spread = tensor(sample.std(0))
    unit = np.abs(targets - function.intercept).max() or 1.0
    coef = tensor(function.coef / unit)
    steps = min(_STEPS, _EPOCHS * -(-len(x) // _BATCH))
    with context.computing(), torch.enable_grad(), copies_for_autograd():
        moves, changes = (torch.zeros_like(part, requires_grad=True) for part in (start, coef))
        adam = torch.optim.Adam([moves, changes], eps=1e-12)
        coef_spread = _COEF_SHARE * coef.square().mean().sqrt()
        for step in range(steps):
            rows = np.sort(context.rng.integers(len(x), size=_BATCH))
            queries, centres = (
                kernel.to_coordinates(part) for part in (tensor(x[rows] - origin), start + moves * spread)
            )
            errors = kernel.tile(queries, centres) @ (coef + changes * coef_spread) - tensor(
                (targets[rows] - function.intercept) / unit
            )
            errors = errors - errors.mean(0)  # The intercept follows.
            moves.grad, changes.grad = torch.autograd.grad(errors.square().mean(), [moves, changes])
            adam.param_groups[0]["lr"] = _RATE * min(step / 10, 1 - step / steps)
            adam.step()
    moved = function.centres + (moves.detach() * spread).nan_to_num(0, 0, 0).cpu().numpy()
    return moved.astype(function.centres.dtype)
