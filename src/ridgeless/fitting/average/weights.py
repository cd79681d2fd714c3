"""The members' weights, from their scores of held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ridgeless.fitting.rows import Array
from ridgeless.model.average import Mixture
from ridgeless.model.loss import Loss
from ridgeless.model.transform import Transform

# The weights have a normal prior around equal shares.
_PRIOR_DEVIATION = 0.35
# A member with less than this share of the weight is not worth its fit.
_LEAST_SHARE = 0.05
_WITHIN_ONE_DEVIATION = 0.68


@dataclass(frozen=True, eq=False)
class Judge:
    """The held-out rows' truth, which for classes is each one's share, and their weights."""

    truth: Tensor
    weights: Tensor
    aim: Loss = field(default_factory=Loss)

    def loss(self, mixture: Mixture, scores: Sequence[Tensor], shares: Tensor | None = None) -> Tensor:
        """Return the mean negative log likelihood, up to a constant."""
        total = mixture.total(scores, shares)
        weights = self.weights / self.weights.sum()
        if mixture.transform is None:
            return -weights @ (self.truth * total.log_softmax(-1)).sum(1)
        return (weights @ self._losses(mixture.transform.inverse(total)) + 1e-30).log().mean() / 2

    def best_transform(self, transforms: list[Transform], scores: Tensor) -> int:
        """Return the place of the transform whose column of scores gives the least loss, in the target's own units."""
        losses = []
        for transform, own in zip(transforms, scores.split(1, 1), strict=True):
            alone = Mixture(np.ones(1), [], transform)
            if self.aim.is_squared:
                alone = replace(alone, transform=transform.totalling(own, self.truth, self.weights))
            else:
                alone = self.unbiased(alone, [own])
            losses.append(float(self.loss(alone, [own])))
        return int(np.argmin(losses))

    def error_size(self, transform: Transform, scores: Tensor) -> float:
        """Return the errors' standard deviation under the transform, by a measure that ignores wild ones."""
        errors = (transform(self.truth.numpy()) - scores.numpy())[:, 0]
        quantile = partial(np.quantile, weights=self.weights.numpy(), method="inverted_cdf")
        sizes = np.abs(errors - quantile(errors, 0.5))
        return float(quantile(sizes, _WITHIN_ONE_DEVIATION) or sizes.mean())

    def unbiased(self, mixture: Mixture, scores: Sequence[Tensor]) -> Mixture:
        """The total of rates is set later, by all rows, since a few held-out counts are too noisy."""
        if mixture.transform is None or self.aim.name == "poisson":
            return mixture
        held_out = mixture.total(scores), self.truth, self.weights
        if self.aim.aims_at_quantile:
            return replace(mixture, transform=mixture.transform.covering(*held_out, self.aim.quantile))
        return replace(mixture, transform=mixture.transform.unbiased(*held_out))

    def weighed(self, mixture: Mixture, scores: Sequence[Tensor]) -> Mixture:
        """Find the weights. A member that is not worth keeping gets 0."""
        start = self.unbiased(mixture, scores)
        n_rows = self._effective_rows(start, scores)

        def objective(values: Array) -> tuple[float, Array]:
            with torch.enable_grad():
                shares = self.truth.new_tensor(values).requires_grad_()
                unequal = (shares - shares.mean()).square().sum()
                prior = (unequal + (shares.sum() - 1).square() / 4) / (2 * _PRIOR_DEVIATION**2)
                value = self.loss(start, scores, shares) + prior / n_rows
                (gradient,) = torch.autograd.grad(value, shares)
            return value.item(), gradient.numpy()

        bounds = [(1e-3, None)] * len(scores)
        found = minimize(objective, mixture.weights, jac=True, bounds=bounds, method="L-BFGS-B").x
        kept = found * (found >= _LEAST_SHARE * found.sum())
        # For classes, the sum of the weights sets how sure the average is.
        total = found.sum() if mixture.transform is None else 1
        return self.unbiased(replace(mixture, weights=kept * (total / kept.sum())), scores)

    def _effective_rows(self, mixture: Mixture, scores: Sequence[Tensor]) -> float:
        weights = self.weights
        n_rows = float(weights.sum() ** 2 / (weights @ weights))
        if mixture.transform is None:
            return n_rows
        # A few large errors hold most of the loss, and then the rows count for less.
        losses = self._losses(mixture.outputs(scores))
        shares = weights / weights.sum()
        variance = float(shares @ (losses / (shares @ losses + 1e-30) - 1).square().mean(1))
        return n_rows * (2 / max(variance, 2))

    def _losses(self, outputs: Tensor) -> Tensor:
        """Return each entry's loss, in units that keep it from overflowing."""
        spread = (self.truth - self.truth.mean(0)).abs().amax(0)
        unit = spread.where(spread > 0, 1)
        return self.aim(self.truth / unit, outputs / unit)
