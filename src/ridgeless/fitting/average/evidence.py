"""Learn a table's kernel by its marginal likelihood on small batches of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.average.sites import propagated
from ridgeless.fitting.average.table_kernel import TableKernel
from ridgeless.fitting.learning.gaussian import WithGradient, factor, inverse_of
from ridgeless.fitting.learning.optimisers import adam
from ridgeless.fitting.rows import Array
from ridgeless.kernels import Kernel

STEPS = 60
BATCH = 512
_RATE = 0.15
# The noise's variance begins at this share of the target's, and its logarithm has a prior of this deviation.
_FIRST_NOISE = 0.1
_NOISE_DEVIATION = 3.0
# A batch of neighbours gathers around so many rows, in a metric that is taken anew after so many steps.
_NEIGHBOURHOODS = 4
_METRIC_STEPS = 15
# The noise is at least this share of k(x, x), so that float32 can factor the matrix.
_LEAST_NOISE = 2e-5
# A site keeps this share of its last value.
_DAMPING = 0.2


@dataclass
class Observations:
    """Gaussian observations of the function: numbers as they are, or the sites that stand for class labels."""

    values: Tensor  # They have shape (n, c).
    precisions: Tensor  # They have shape (n, 1), for a row of weight 1.
    weights: Tensor  # They have shape (n, 1).
    signs: Tensor | None = None  # These are the labels, as ±1.

    @classmethod
    def of(cls, targets: Tensor, weights: Tensor, classes: bool) -> "Observations":
        if classes:
            return cls(2 * targets, torch.full_like(weights, 0.4), weights, targets)
        return cls(targets, torch.ones_like(weights), weights)

    def chances(self) -> Array:
        """Return each row's relative chance of joining a batch. Rare classes come more often, as they tell more."""
        if self.signs is None:
            return np.ones(len(self.values))
        labels = torch.cat([-self.signs.amax(1, keepdim=True), self.signs], dim=1).argmax(1).cpu().numpy()
        return np.bincount(labels)[labels] ** -0.5

    def loss(self, gram: Tensor, noise: Tensor, rows: Tensor) -> Tensor:
        """Return a value with the gradient of these rows' negative log likelihood. Their sites are refreshed."""
        # A constant in K gives the intercept a wide prior. Labels have no noise beyond that of their sites.
        gram, noise = (gram + 1, noise) if self.signs is None else (gram + 4, noise**0)
        floor = _LEAST_NOISE * gram.diagonal().mean().item()
        counts = torch.full_like(self.weights[rows], self.values.shape[1])
        for _ in range(1 if self.signs is None else 2):
            spreads = 1 / (self.precisions[rows] * self.weights[rows])
            matrix = gram.clone()
            matrix.diagonal().add_(noise * spreads[:, 0] + floor)
            inverse = inverse_of(factor(matrix.detach()))
            coef = inverse @ self.values[rows]
            pivots = inverse.diagonal()[:, None]
            if self.signs is not None and coef.isfinite().all():
                means = self.values[rows] - coef / pivots
                variances = (1 / pivots - spreads).clamp(min=1e-4)
                values, precisions, counts = propagated(means, variances, self.signs[rows])
                self._refresh(rows, values, precisions)
        # The gradient in the matrix is (c·A⁻¹ − ααᵀ)/2 for c targets. Here each row has a count of its own.
        gradient = inverse.mul_(counts.sqrt()).mul_(counts.sqrt().T).addmm_(coef, coef.T, beta=0.5, alpha=-0.5)
        return WithGradient.apply(matrix, gradient.trace(), gradient)

    def _refresh(self, rows: Tensor, values: Tensor, precisions: Tensor) -> None:
        old = _DAMPING * self.precisions[rows]
        new = (1 - _DAMPING) * precisions
        self.values[rows] = (old * self.values[rows] + new * values) / (old + new)
        self.precisions[rows] = old + new


def learn(
    kernel: TableKernel,
    x: Tensor,
    observed: Observations,
    neighbours: bool,
    rng: np.random.Generator,
    deadline: float,
    show: Callable[[float], None],
) -> tuple[Kernel, float]:
    """Return the learned kernel, and the noise's variance. It stops early at the `deadline`."""
    chances = observed.chances()
    deviations = torch.cat([kernel.deviations, x.new_tensor([_NOISE_DEVIATION])])

    gathered: list[Array] = []

    def loss(logs: Tensor, step: int) -> Tensor:
        show(step / STEPS)
        drawn = np.argsort(rng.exponential(size=len(x)) / chances)[:BATCH]
        if neighbours and step >= _METRIC_STEPS and len(x) > 1.5 * BATCH:
            if not gathered:
                gathered.extend(_neighbours(kernel, logs[:-1].detach(), x, drawn[: _METRIC_STEPS * _NEIGHBOURHOODS]))
            near = np.unique(gathered.pop())
            drawn = np.concatenate([near, drawn[~np.isin(drawn, near)]])[:BATCH]
        rows = torch.from_numpy(drawn).to(x.device)
        return observed.loss(kernel.matrix(logs[:-1], x[rows]), _FIRST_NOISE * logs[-1].exp(), rows)

    start = torch.zeros_like(deviations)
    steps = torch.ones_like(deviations)
    logs = adam(loss, start, steps, count(), STEPS, _RATE, deviations**-2, deadline)
    learned = kernel.frozen(logs[:-1])
    level = learned.diagonal(learned.to_coordinates(x[:BATCH])).mean() + 1
    return learned, float(_FIRST_NOISE * logs[-1].exp() + _LEAST_NOISE * level)


def _neighbours(kernel: TableKernel, logs: Tensor, x: Tensor, seeds: Array) -> Array:
    """Return batches of the rows around the `seeds`. They show the short distances that all the rows will have."""
    z = torch.cat([z * term.amplitude.sqrt() for term, z in islice(kernel.inputs(logs, x), 2)], dim=1)
    closeness = z[seeds.tolist()] @ z.T - z.square().sum(1) / 2
    return closeness.topk(BATCH // _NEIGHBOURHOODS).indices.cpu().numpy().reshape(-1, BATCH)
