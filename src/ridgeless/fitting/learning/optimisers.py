"""Minimise a loss of a vector of logarithms. Both methods move in units of `steps`, at most `REACH` from the start."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

REACH = 12.0
_MOST_ITERATIONS = 200
_SETTLED = 1e-8
# L-BFGS also stops once so many iterations together have gained less log likelihood than this.
_PATIENCE = 3
_LEAST_GAIN = 1e-3


def _slope(loss: Callable[..., Tensor], logs: Tensor, *batch: Any) -> tuple[float, Tensor | None]:
    with torch.enable_grad():
        value = loss(logs := logs.detach().requires_grad_(), *batch)
        slope = torch.autograd.grad(value, logs)[0] if value.isfinite() else None
    return float(value.detach()), slope if slope is not None and slope.isfinite().all() else None


def lbfgs(loss: Callable[[Tensor], Tensor], start: Tensor, steps: Tensor) -> Tensor:
    """Return a local minimum of a loss that is the same at every call."""
    first: list[float] = []
    losses: list[float] = []

    def evaluate(moves: Any) -> tuple[float, Any]:
        value, slope = _slope(loss, start + steps * start.new_tensor(moves))
        if slope is None:
            return 1e10, np.zeros_like(moves)
        gradient = (slope * steps).cpu().numpy()
        if not first:
            first.extend([value, max(float(np.linalg.norm(gradient)), 1.0)])
        # The first step is then at most 1 long, and the end does not depend on the loss's units.
        return (value - first[0]) / first[1], gradient / first[1]

    def watch(intermediate_result: Any) -> None:
        losses.append(intermediate_result.fun * first[1])
        if len(losses) > _PATIENCE and losses[-1 - _PATIENCE] - losses[-1] < _LEAST_GAIN:
            raise StopIteration

    options = {"maxiter": _MOST_ITERATIONS, "maxcor": 30, "ftol": _SETTLED, "gtol": 1e-7}
    bounds = [(-REACH, REACH)] * len(start)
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
) -> Tensor:
    """Take `count` steps, each on the next batch, or fewer if `time.perf_counter` reaches the deadline.

    A Gaussian prior adds precision·(logs − start)²/2 to each batch's loss. The rate falls to 0 in the second half.
    """
    moves, mean, square = (torch.zeros_like(start) for _ in range(3))
    began = time.perf_counter()
    for number, batch in zip(range(1, count + 1), batches, strict=False):
        if (now := time.perf_counter()) >= deadline:
            break
        _, slope = _slope(loss, start + steps * moves, batch)
        if slope is None:
            continue
        slope = (slope + precision * steps * moves) * steps
        mean.lerp_(slope, 0.2)
        square.lerp_(slope.square(), 0.05)
        done = max((number - 1) / count, (now - began) / (deadline - began))
        length = rate * min(1, 2 * (1 - done)) * math.sqrt(1 - 0.95**number) / (1 - 0.8**number)
        moves.addcdiv_(mean, square.sqrt().add_(1e-8), value=-length).clamp_(-REACH, REACH)
    return start + steps * moves
