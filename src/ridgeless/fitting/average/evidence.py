"""Learn a table's kernel by its marginal likelihood on small batches of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.average.sites import propagated, robust_precisions
from ridgeless.fitting.average.table_kernel import TableKernel
from ridgeless.fitting.learning.gaussian import WithGradient, factor, inverse_of
from ridgeless.fitting.learning.optimisers import adam
from ridgeless.fitting.rows import Array
from ridgeless.kernels import Kernel

STEPS = 48
BATCH = 512
_LEARNING_RATE = 0.2
# A batch bears its share of the prior, as one of the table's batches, but at least this much.
_LEAST_PRIOR_SHARE = 0.3
# The noise's variance begins at this share of the target's, and its logarithm has a prior of this deviation.
_FIRST_NOISE = 0.1
_NOISE_DEVIATION = 3.0
# A batch of neighbours gathers around a few rows, in a metric that is taken anew from time to time.
_NEIGHBOURHOODS_PER_BATCH = 4
_STEPS_PER_METRIC = 12
# The noise is at least this share of k(x, x), so that float32 can factor the matrix.
_MIN_NOISE = 2e-5
# A site keeps this share of its last value.
_DAMPING = 0.2


@dataclass
class Observations:
    """Gaussian observations of the function: numbers as they are, or the sites that stand for class labels."""

    values: Tensor  # They have shape (n, c).
    precisions: Tensor  # They have shape (n, 1), for a row of weight 1.
    weights: Tensor  # They have shape (n, 1).
    signs: Tensor | None = None  # These are the labels, as ±1.
    robust: bool = False  # Numbers that lie far from their predictions lose precision.

    @classmethod
    def of(cls, targets: Tensor, weights: Tensor, classes: bool, robust: bool = False) -> "Observations":
        if classes:
            return cls(2 * targets, torch.full_like(weights, 0.4), weights, targets)
        return cls(targets, torch.ones_like(weights), weights, robust=robust)

    def chances(self) -> Array:
        """Return each row's relative chance of joining a batch. Rare classes come more often, as they tell more."""
        if self.signs is None:
            return np.ones(len(self.values))
        no_column = -self.signs.amax(1, keepdim=True)  # The first of two classes has no column of its own.
        labels = torch.cat([no_column, self.signs], dim=1).argmax(1).cpu().numpy()
        return np.bincount(labels)[labels] ** -0.5

    def loss(self, gram: Tensor, noise: Tensor, rows: Tensor) -> Tensor:
        """Return a value with the gradient of these rows' negative log likelihood. Their sites are refreshed."""
        # A constant in K gives the intercept a wide prior. Labels have no noise beyond that of their sites.
        if self.signs is None:
            gram = gram + 1
            passes = 2 if self.robust else 1
        else:
            gram = gram + 4
            noise = torch.ones_like(noise)
            passes = 2
        floor = _MIN_NOISE * gram.diagonal().mean().item()
        counts = torch.full_like(self.weights[rows], self.values.shape[1])
        for _ in range(passes):
            site_variances = 1 / (self.precisions[rows] * self.weights[rows])
            matrix = gram.clone()
            matrix.diagonal().add_(noise * site_variances[:, 0] + floor)
            inverse = inverse_of(factor(matrix.detach()))
            coef = inverse @ self.values[rows]
            pivots = inverse.diagonal()[:, None]
            if self.signs is not None and coef.isfinite().all():
                means = self.values[rows] - coef / pivots
                variances = (1 / pivots - site_variances).clamp(min=1e-4)
                values, precisions, counts = propagated(means, variances, self.signs[rows])
                self._refresh(rows, values, precisions)
            elif self.robust and coef.isfinite().all():
                own_noise = noise.detach() * site_variances
                variances = (1 / pivots - own_noise).clamp(min=0) + own_noise * self.precisions[rows]
                self.precisions[rows] = robust_precisions(coef / pivots, variances)
        # The gradient in the matrix is (c·A⁻¹ − ααᵀ)/2 for c targets. Here each row has a count of its own.
        root_counts = counts.sqrt()
        gradient = inverse.mul_(root_counts).mul_(root_counts.T)
        gradient.addmm_(coef, coef.T, beta=0.5, alpha=-0.5)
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
    by_neighbours = neighbours and len(x) > 1.5 * BATCH
    neighbour_batches: list[Array] = []

    def draw_batch(kernel_logs: Tensor, step: int) -> Array:
        # The first arrivals of exponential clocks are a weighted sample without replacement.
        arrivals = rng.exponential(size=len(x)) / chances
        drawn = np.argsort(arrivals)[:BATCH]
        if not by_neighbours or step < _STEPS_PER_METRIC:
            return drawn
        if not neighbour_batches:
            seeds = drawn[: _STEPS_PER_METRIC * _NEIGHBOURHOODS_PER_BATCH]
            neighbour_batches.extend(_neighbours(kernel, kernel_logs, x, seeds))
        near = np.unique(neighbour_batches.pop())
        others = drawn[~np.isin(drawn, near)]
        return np.concatenate([near, others])[:BATCH]

    def loss(logs: Tensor, step: int) -> Tensor:
        show(step / STEPS)
        batch = draw_batch(logs[:-1].detach(), step)
        rows = torch.from_numpy(batch).to(x.device)
        gram = kernel.matrix(logs[:-1], x[rows])
        noise = _FIRST_NOISE * logs[-1].exp()
        return observed.loss(gram, noise, rows)

    start = torch.zeros_like(deviations)
    steps = torch.ones_like(deviations)
    prior_share = float(np.clip(BATCH / len(x), _LEAST_PRIOR_SHARE, 1))
    logs = adam(loss, start, steps, count(), STEPS, _LEARNING_RATE, prior_share / deviations**2, deadline)
    learned = kernel.frozen(logs[:-1])
    level = learned.diagonal(learned.to_coordinates(x[:BATCH])).mean() + 1
    return learned, float(_FIRST_NOISE * logs[-1].exp() + _MIN_NOISE * level)


def _neighbours(kernel: TableKernel, logs: Tensor, x: Tensor, seeds: Array) -> Array:
    """Return batches of the rows around the `seeds`. They show the short distances that all the rows will have."""
    first_terms = islice(kernel.inputs(logs, x), 2)
    z = torch.cat([inputs * term.amplitude.sqrt() for term, inputs in first_terms], dim=1)
    closeness = z[seeds.tolist()] @ z.T - z.square().sum(1) / 2
    nearest = closeness.topk(BATCH // _NEIGHBOURHOODS_PER_BATCH).indices
    return nearest.cpu().numpy().reshape(-1, BATCH)
