"""Minimise a loss of a vector of logarithms. Both methods move in units of `steps`, and not far from the start."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

REACH = 12.0
_MOST_ITERATIONS = 200
# L-BFGS also stops once its last _PATIENCE iterations together have gained less log likelihood than asked.
_PATIENCE = 3
_MIN_GAIN = 1e-3
_MIN_SHARE_OF_LAG = 0.03
_FAILED_LOSS = 1e10
# Adam has few steps, so its running means forget quickly. These are the weights of the latest gradient.
_MEAN_WEIGHT = 0.2
_SQUARE_WEIGHT = 0.05


class Box(NamedTuple):
    """How the logarithms may move."""

    steps: Tensor  # A change of this size matters about as much in each.
    reaches: Tensor  # They go at most this far from a start,
    lows: Tensor  # and keep to the user's bounds.
    highs: Tensor

    def clamp(self, logs: Tensor) -> Tensor:
        return logs.clamp(self.lows, self.highs)

    def moves(self, start: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and the most moves from a start, in steps."""
        least = (self.lows - start).maximum(-self.reaches)
        most = (self.highs - start).minimum(self.reaches)
        return least / self.steps, most / self.steps


def value_and_gradient(loss: Callable[..., Tensor], logs: Tensor, *batch: Any) -> tuple[float, Tensor | None]:
    """The gradient is None if it, or the value, is not finite."""
    logs = logs.detach().requires_grad_()
    with torch.enable_grad():
        value = loss(logs, *batch)
        if not value.isfinite():
            return value.item(), None
        (gradient,) = torch.autograd.grad(value, logs)
    return value.item(), gradient if gradient.isfinite().all() else None


def lbfgs(
    loss: Callable[[Tensor], Tensor], start: Tensor, box: Box, rival: float = math.inf, gain: float = _MIN_GAIN
) -> Tensor:
    """Return a local minimum, within the box, of a loss that is the same at every call.

    It gives up early if it is too slow to get below the `rival` loss.
    """
    # The loss is measured from its first value, in units of its first gradient's norm. The first step is then
    # at most 1 long, and the end does not depend on the loss's units.
    origin: float | None = None
    unit = 1.0
    losses: list[float] = []
    steps = box.steps * (box.lows < box.highs)

    def evaluate(moves: Any) -> tuple[float, Any]:
        nonlocal origin, unit
        value, gradient = value_and_gradient(loss, start + steps * start.new_tensor(moves))
        if gradient is None:
            return _FAILED_LOSS, np.zeros_like(moves)
        by_move = (gradient * steps).cpu().numpy()
        if origin is None:
            origin = value
            unit = max(float(np.linalg.norm(by_move)), 1.0)
        return (value - origin) / unit, by_move / unit

    def watch(intermediate_result: Any) -> None:
        losses.append(intermediate_result.fun * unit + origin)
        needed = max(gain, _MIN_SHARE_OF_LAG * (losses[-1] - rival))
        if len(losses) > _PATIENCE and losses[-1 - _PATIENCE] - losses[-1] < needed:
            raise StopIteration

    options = {"maxiter": _MOST_ITERATIONS, "maxcor": 30, "ftol": 1e-8, "gtol": 1e-7}
    bounds = torch.stack(box.moves(start), dim=1).tolist()
    found = minimize(
        evaluate, np.zeros(len(start)), jac=True, method="L-BFGS-B", bounds=bounds, callback=watch, options=options
    )
    return start + steps * start.new_tensor(found.x)


def adam(
    loss: Callable[[Tensor, Any], Tensor],
    start: Tensor,
    steps: Tensor,
    batches: Iterable[Any],
    count: int = 100,
    rate: float = 0.1,
    precision: Tensor | float = 0.0,
    deadline: float = math.inf,
    limits: tuple[Any, Any] = (-REACH, REACH),
) -> Tensor:
    """Take `count` steps, each on the next batch, or fewer if `time.perf_counter` reaches the deadline.

    A Gaussian prior adds precision·(logs − start)²/2 to each batch's loss. The rate falls to 0 in the second half.
    The moves, in steps, keep to the `limits`.
    `torch.optim.Adam` would import torch's compiler, which takes as long as a small table's whole fit.
    """
    moves = torch.zeros_like(start)
    mean = torch.zeros_like(start)
    mean_square = torch.zeros_like(start)
    began = time.perf_counter()
    for number, batch in zip(range(1, count + 1), batches, strict=False):
        now = time.perf_counter()
        if now >= deadline:
            break
        _, gradient = value_and_gradient(loss, start + steps * moves, batch)
        if gradient is None:
            continue
        by_move = (gradient + precision * steps * moves) * steps
        mean.lerp_(by_move, _MEAN_WEIGHT)
        mean_square.lerp_(by_move.square(), _SQUARE_WEIGHT)

        progress = max((number - 1) / count, (now - began) / (deadline - began))
        scheduled_rate = rate * min(1, 2 * (1 - progress))
        mean_bias = 1 - (1 - _MEAN_WEIGHT) ** number
        square_bias = 1 - (1 - _SQUARE_WEIGHT) ** number
        length = scheduled_rate * math.sqrt(square_bias) / mean_bias
        moves.addcdiv_(mean, mean_square.sqrt().add_(1e-8), value=-length)
        moves.clamp_(*limits)
    return start + steps * moves
