"""The best of several maxima of a likelihood."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ridgeless.errors import warn
from ridgeless.fitting.gp.rows import LikelihoodRows, Loss
from ridgeless.fitting.learning.optimisers import Box, value_and_gradient
from ridgeless.fitting.learning.starts import Start, Starts
from ridgeless.kernels import Kernel

# Up to each share of the rows that a step may have, this many further starts are cheap.
_CHEAP_RESTARTS = ((1 / 8, 5), (1 / 4, 3), (1 / 2, 1))
_MOST_STARTS_JUDGED = 8
# A later maximum must be better by more than the optimiser's own precision.
_LEAST_GAIN = 0.01
_MOST_ERROR_RATIO = 1.1
# A bound holds a parameter back if the log likelihood still has this slope in its logarithm.
_LEAST_PULL = 0.25


class Maximum(NamedTuple):
    loss: float
    logs: Tensor
    start: Tensor


@dataclass(frozen=True)
class Restarts:
    loss: Loss
    kernel_of: Callable[[Tensor], Kernel]
    rows: LikelihoodRows
    box: Box
    error: Callable[[Tensor], float] | None = None  # It gives the size of the left-out errors.

    def best(self, first: Tensor, starts: Starts, logs_of: Callable[[Start], Tensor], count: int | None) -> Maximum:
        """Learn from `first` and from `count` further starts.

        Without a count, those are as many as are cheap, and then any that begins above the best maximum so far.
        """
        best = self.nearest(first)
        if count == 0:
            return best
        promising = starts.promising()
        n_sure = count or next((number for load, number in _CHEAP_RESTARTS if self.rows.load <= load), 0)
        if count is None and len(starts.parameters.scales) < 2:  # The ladder has seen all there is.
            n_sure = min(n_sure, len(promising))
        n_drawn = max(n_sure - len(promising), 0)
        drawn = itertools.islice(starts.drawn(promising[0].logs), n_drawn)
        for number, start in enumerate([*promising[: count or _MOST_STARTS_JUDGED], *drawn]):
            logs = self.box.clamp(logs_of(start))
            if number < n_sure or self._judged(logs) < best.loss:
                found = self.nearest(logs, best.loss - _LEAST_GAIN)
                if found.loss < best.loss - _LEAST_GAIN and (count or self._predicts_as_well(found, best)):
                    best = found
        return best

    def warn_of_bounds(self, maximum: Maximum, names: list[str]) -> None:
        """A parameter that has ceased to matter, such as the scale of a useless column, may rest at its bound."""
        moves = maximum.logs - maximum.start
        at_bound = moves.abs() >= 0.999 * self.box.reaches
        if not at_bound.any():
            return
        _, gradient = value_and_gradient(lambda logs: self.rows.judge(self.loss, logs), maximum.logs)
        if gradient is None:
            return
        held = at_bound & (-gradient * moves.sign() > _LEAST_PULL)
        for place in held.nonzero()[:, 0].tolist():
            warn(
                f"Learning stopped with {names[place]} at its bound, {float(moves[place].exp()):.2g} times its start, "
                "where the likelihood was still rising. Start it nearer, or leave n_restarts at 'auto'.",
                ConvergenceWarning,
            )

    def _predicts_as_well(self, found: Maximum, best: Maximum) -> bool:
        """Noise with long tails is likeliest as a spike at each outlier, which predicts badly."""
        return self.error is None or not self.error(found.logs) > _MOST_ERROR_RATIO * self.error(best.logs)

    def nearest(self, start: Tensor, rival: float = math.inf) -> Maximum:
        """Go uphill from the start, and give up if it seems that the `rival` loss will not be reached."""
        logs = self.rows.minimise(self.loss, self.kernel_of, start, self.box, rival)
        return Maximum(self._judged(logs), logs, start)

    def _judged(self, logs: Tensor) -> float:
        with torch.no_grad():
            loss = float(self.rows.judge(self.loss, logs))
        return loss if math.isfinite(loss) else math.inf
