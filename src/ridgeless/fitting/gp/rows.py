"""The training rows as a likelihood takes them: all at once if they are few, and otherwise in batches."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.engine.backends.points import MOST_DENSE_COLUMNS, evenly_spaced
from ridgeless.errors import InputError
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.learning.optimisers import adam, lbfgs
from ridgeless.fitting.learning.parameters import usual_scales
from ridgeless.fitting.rows import Array
from ridgeless.fitting.spreads import middles_and_deviations, reined_in, tamed
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel

# Up to this many rows, the likelihood is computed whole.
_WHOLE_ROWS = 5000
# Half of a batch's rows are neighbours within the pool.
_BATCH_ROWS = 512
_POOL_ROWS = 20_000
_ADAM_STEPS = 150
_ESTIMATE_BATCHES = 20
_JUDGING_BATCHES = 4
_MATRICES_FOR_VALUE = 6
_MATRICES_FOR_GRADIENT = 32

Loss = Callable[[Tensor, Array], Tensor]  # It takes the parameters' logarithms, and the places of some rows.


class LikelihoodRows:
    def __init__(self, training: Training, most_rows_in_a_step: int) -> None:
        if training.problem.points.stays_sparse:
            raise InputError(
                f"A Gaussian process takes dense rows, and sparse rows of more than {MOST_DENSE_COLUMNS} columns "
                "are never made dense. Pass X.toarray(), or use KernelRegressorCV or KernelClassifierCV."
            )
        self._rows = training.rows
        self._context = training.settings.context
        self.rng = self._context.rng
        self.order = canonical_order(self._rows.x)  # What is learned then does not depend on the rows' own order.
        n = len(self.order)
        room = math.isqrt(self._context.memory // (8 * _MATRICES_FOR_GRADIENT))
        self.learns_exactly = n <= min(most_rows_in_a_step, room)
        self.is_whole = n <= min(_WHOLE_ROWS, math.isqrt(self._context.memory // (8 * _MATRICES_FOR_VALUE)))
        self._size = min(_BATCH_ROWS, max(room, 32), n)
        self.load = n / most_rows_in_a_step if self.learns_exactly else 1.0  # It says how costly learning is.
        self._is_stationary = training.settings.kernel.is_stationary()
        self._middles, self._deviations = middles_and_deviations(self._dense(evenly_spaced(self.order, _POOL_ROWS)))
        self.sample = self.tensor(tamed(self._dense(evenly_spaced(self.order, self._size))))

    def tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self._context.device)

    def x(self, index: Array) -> Tensor:
        """Return rows for learning."""
        x = self._dense(index)
        return self.tensor(reined_in(x, self._middles, self._deviations) if self._is_stationary else x)

    def gram(self, kernel: Kernel, index: Array) -> Tensor:
        x = self.tensor(self._dense(index) - self._middles * self._is_stationary)
        return kernel(x, x)

    @cached_property
    def scales(self) -> Array:
        return usual_scales(self._dense(evenly_spaced(self.order, _POOL_ROWS)))

    def trial(self) -> Array:
        """Return the few rows on which starts are tried."""
        return self.order if len(self.order) <= self._size else next(self._batches())

    def minimise(self, loss: Loss, start: Tensor, steps: Tensor, reaches: Tensor, rival: float) -> Tensor:
        if self.learns_exactly:
            return lbfgs(lambda logs: loss(logs, self.order), start, steps, reaches, rival)
        return adam(loss, start, steps, self._batches(), _ADAM_STEPS, rate=0.15)

    def judge(self, loss: Loss, logs: Tensor) -> Tensor:
        """Return the loss on rows that are the same at every call."""
        return torch.stack([loss(logs, index) for index in self._judges]).mean()

    def total(self, loss: Callable[[Array], Tensor]) -> float:
        """Return the loss of all rows, or scale up that of some batches."""
        if self.is_whole:
            return float(loss(self.order))
        batches = itertools.islice(self._batches(), _ESTIMATE_BATCHES)
        return len(self.order) * float(np.mean([float(loss(batch)) / len(batch) for batch in batches]))

    def _dense(self, index: Array) -> Array:
        rows = self._rows.x[index]
        return sparse.csr_array(rows).toarray() if sparse.issparse(rows) else rows

    @cached_property
    def _judges(self) -> list[Array]:
        return [self.order] if self.learns_exactly else list(itertools.islice(self._batches(), _JUDGING_BATCHES))

    def _batches(self) -> Iterator[Array]:
        """Neighbours tell the noise from fine detail, and rows from everywhere show the broad shape."""
        rng = self.rng
        n = len(self.order)
        pool = np.sort(self.order[rng.choice(n, min(n, _POOL_ROWS), replace=False)])
        points = self.tensor(tamed(self._dense(pool)) / self.scales)
        points = points.sub_(points.mean(0)).float()
        norms = points.square().sum(1)
        while True:
            distances = norms - 2 * (points @ points[int(rng.integers(len(pool)))])
            near = pool[distances.topk(self._size // 2, largest=False).indices.cpu().numpy()]
            yield np.union1d(near, self.order[rng.choice(n, self._size - len(near), replace=False)])
