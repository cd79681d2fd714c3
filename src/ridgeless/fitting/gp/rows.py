"""The training rows as a likelihood takes them: all at once if they are few, and otherwise in batches."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import MOST_DENSE_COLUMNS, evenly_spaced
from ridgeless.errors import InputError
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.learning.optimisers import Box, adam, lbfgs
from ridgeless.fitting.learning.parameters import usual_scales
from ridgeless.fitting.rows import Array
from ridgeless.fitting.spreads import middles_and_deviations, reined_in, tamed
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel, Laplace
from ridgeless.model.expansion import as_dense
from ridgeless.model.vecchia.finder import Finder

# Up to this many rows, K is held whole.
_WHOLE_ROWS = 5000
_MEASURED_ROWS = 20_000
_BATCH_ROWS = 512
# A batch has these shares of its rows from everywhere, and then from ever nearer to a few random rows.
_LEVEL_SHARES = (0.25, 0.15, 0.2, 0.4)
_ANCHORS = 4
# In Vecchia's likelihood a level counts as the rows that it stands for. Raised to this power, the weights give the
# few rows that tell of long scales a little more say.
_WEIGHT_POWER = 0.75
# Adam takes these shares of its steps, at these rates. Each round finds neighbours by the kernel so far.
_ROUNDS = ((0.4, 0.15), (0.6, 0.1))
_JUDGING_BATCHES = 6
_MATRICES_FOR_VALUE = 6
_MATRICES_FOR_GRADIENT = 32


class Batch(NamedTuple):
    """Some rows, in levels from coarse to fine. Each level's likelihood is conditional on those before it."""

    places: Array
    stops: Array
    weights: Array

    @classmethod
    def whole(cls, index: Array) -> "Batch":
        return cls(index, np.array([len(index)]), np.ones(1))

    def total(self, loss: Callable[[Tensor, Array], Tensor], gram: Tensor) -> Tensor:
        """Weigh the levels' losses, each of which is the difference between those of two leading parts."""
        if len(self.stops) == 1:
            return loss(gram, self.places)
        factors = -np.diff(self.weights, append=0)
        parts = zip(self.stops.tolist(), factors.tolist(), strict=True)
        return torch.stack([factor * loss(gram[:stop, :stop], self.places[:stop]) for stop, factor in parts]).sum()


Loss = Callable[[Tensor, Batch], Tensor]  # It takes the parameters' logarithms.


class Effort(NamedTuple):
    most_rows: int  # Up to this many rows, each step of learning sees them all.
    n_batches: int


class LikelihoodRows:
    def __init__(self, training: Training, effort: Effort) -> None:
        if training.problem.points.stays_sparse:
            raise InputError(
                f"A Gaussian process takes dense rows, and sparse rows of more than {MOST_DENSE_COLUMNS} columns "
                "are never made dense. Pass X.toarray(), or use KernelRegressorCV or KernelClassifierCV."
            )
        self._rows = training.rows
        self._n_batches = effort.n_batches
        self._context = training.settings.context
        self.rng = self._context.rng
        self.order = canonical_order(self._rows.x)  # What is learned then does not depend on the rows' own order.
        n = len(self.order)
        room = math.isqrt(self._context.memory // (8 * _MATRICES_FOR_GRADIENT))
        self.learns_exactly = n <= min(effort.most_rows, room)
        self.is_whole = n <= min(_WHOLE_ROWS, math.isqrt(self._context.memory // (8 * _MATRICES_FOR_VALUE)))
        self._size = min(_BATCH_ROWS, max(room, 32), n)
        self.load = n / effort.most_rows if self.learns_exactly else 1.0  # It says how costly learning is.
        self._is_stationary = training.settings.kernel.is_stationary()
        self._middles, self._deviations = middles_and_deviations(self._dense(evenly_spaced(self.order, _MEASURED_ROWS)))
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
        return usual_scales(self._dense(evenly_spaced(self.order, _MEASURED_ROWS)))

    def trial(self) -> Array:
        """Return the few rows on which starts are tried."""
        return self.order if len(self.order) <= self._size else self._first_batches[0].places

    def minimise(
        self, loss: Loss, kernel_of: Callable[[Tensor], Kernel], start: Tensor, box: Box, rival: float
    ) -> Tensor:
        if self.learns_exactly:
            return lbfgs(lambda logs: loss(logs, self.judges[0]), start, box, rival)
        least, most = box.moves(start)
        logs = start
        for share, rate in _ROUNDS:
            moved = (logs - start) / box.steps
            count = math.ceil(share * self._n_batches)
            batches = self._batches(kernel_of(logs))
            logs = adam(loss, logs, box.steps, batches, count, rate, limits=(least - moved, most - moved))
        return logs

    def judge(self, loss: Loss, logs: Tensor) -> Tensor:
        return torch.stack([loss(logs, batch) for batch in self.judges]).mean()

    @cached_property
    def judges(self) -> list[Batch]:
        """Rows that are the same at every call."""
        return [Batch.whole(self.order)] if self.learns_exactly else self._first_batches

    def _dense(self, index: Array) -> Array:
        return as_dense(self._rows.x[index])

    @cached_property
    def _first_batches(self) -> list[Batch]:
        return list(itertools.islice(self._batches(Laplace(scale=self.scales)), _JUDGING_BATCHES))

    def _batches(self, kernel: Kernel) -> Iterator[Batch]:
        """Neighbours tell the noise from fine detail, and rows from everywhere show the broad shape."""
        n = len(self.order)
        finder = Finder(kernel, self._dense(self.order))
        counts = np.ceil(np.array(_LEVEL_SHARES) * self._size).astype(int)
        populations = np.geomspace(counts[0], n, len(counts))  # A level's rows are taken from among this many.
        strides = (n / populations).round().astype(int).tolist()
        stood_for = np.diff(populations, prepend=0) / counts
        weights = (stood_for / stood_for[-1]).clip(max=1) ** _WEIGHT_POWER
        while True:
            anchors = finder.coordinates[self.rng.integers(n, size=_ANCHORS)]
            levels = [self.rng.choice(n, counts[0], replace=False)]
            for count, stride in zip(counts[1:].tolist(), strides[1:], strict=True):
                levels.append(finder.nearest(anchors, math.ceil(count / _ANCHORS), stride).ravel())
            places = np.concatenate(levels)
            first = np.sort(np.unique(places, return_index=True)[1])
            stops = np.searchsorted(first, np.cumsum([len(level) for level in levels]))
            yield Batch(self.order[places[first]], stops, weights)
