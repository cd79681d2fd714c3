"""The training rows as a likelihood takes them: all at once if they are few, and otherwise in batches."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.engine.backends.points import MOST_DENSE_COLUMNS, evenly_spaced
from ridgeless.errors import InputError
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.learning.optimisers import adam, lbfgs
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training

# Up to this many rows, the likelihood is computed whole.
_WHOLE_ROWS = 5000
# Half of a batch's rows are neighbours within the pool.
_BATCH_ROWS = 512
_POOL_ROWS = 20_000
_ADAM_STEPS = 150
_ESTIMATE_BATCHES = 20
_MATRICES_FOR_VALUE = 6
_MATRICES_FOR_GRADIENT = 32


class LikelihoodRows:
    def __init__(self, training: Training, most_rows_in_a_step: int) -> None:
        if training.problem.points.stays_sparse:
            raise InputError(
                f"A Gaussian process takes dense rows, and sparse rows of more than {MOST_DENSE_COLUMNS} columns "
                "are never made dense. Pass X.toarray(), or use KernelRegressorCV or KernelClassifierCV."
            )
        self._rows = training.rows
        self._context = training.settings.context
        self.order = canonical_order(self._rows.x)  # What is learned then does not depend on the rows' own order.
        n = len(self.order)
        room = math.isqrt(self._context.memory // (8 * _MATRICES_FOR_GRADIENT))
        self.learns_exactly = n <= min(most_rows_in_a_step, room)
        self.is_whole = n <= min(_WHOLE_ROWS, math.isqrt(self._context.memory // (8 * _MATRICES_FOR_VALUE)))
        self._size = min(_BATCH_ROWS, max(room, 32), n)
        self.sample = self.x(evenly_spaced(self.order, self._size))

    def tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self._context.device)

    def x(self, index: Array) -> Tensor:
        rows = self._rows.x[index]
        return self.tensor(sparse.csr_array(rows).toarray() if sparse.issparse(rows) else rows)

    def spreads(self) -> Tensor:
        """Return each column's standard deviation, or 1 where it has none."""
        x = self.x(evenly_spaced(self.order, _POOL_ROWS))
        spreads = (x - x[0]).std(0, correction=0)
        return spreads.where(spreads > 0, 1)

    def minimise(self, loss: Callable[[Tensor, Array], Tensor], start: Tensor, steps: Tensor) -> Tensor:
        if self.learns_exactly:
            return lbfgs(lambda logs: loss(logs, self.order), start, steps)
        return adam(loss, start, steps, self._batches(), _ADAM_STEPS, rate=0.15)

    def total(self, loss: Callable[[Array], Tensor]) -> float:
        """Return the loss of all rows, or scale up that of some batches."""
        if self.is_whole:
            return float(loss(self.order))
        batches = itertools.islice(self._batches(), _ESTIMATE_BATCHES)
        return len(self.order) * float(np.mean([float(loss(batch)) / len(batch) for batch in batches]))

    def _batches(self) -> Iterator[Array]:
        """Neighbours tell the noise from fine detail, and rows from everywhere show the broad shape."""
        rng = self._context.rng
        spreads = self.spreads()
        n = len(self.order)
        pool = np.sort(self.order[rng.choice(n, min(n, _POOL_ROWS), replace=False)])
        points = self.x(pool).div_(spreads)
        points = points.sub_(points.mean(0)).float()
        norms = points.square().sum(1)
        while True:
            distances = norms - 2 * (points @ points[int(rng.integers(len(pool)))])
            near = pool[distances.topk(self._size // 2, largest=False).indices.cpu().numpy()]
            yield np.union1d(near, self.order[rng.choice(n, self._size - len(near), replace=False)])
