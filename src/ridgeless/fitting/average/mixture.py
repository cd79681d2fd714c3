"""How the members' scores become one prediction, and how their weights are found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import logsigmoid

from ridgeless.fitting.average.transform import Transform, standardised
from ridgeless.fitting.rows import Array
from ridgeless.fitting.selection.calibration import KNEES

# The weights have a normal prior of this deviation around equal shares.
_DEVIATION = 0.2
# A member with less than this share of the weight is not worth its fit.
_LEAST_SHARE = 0.05
_LEAST_CHANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Mixture:
    """Numbers are averaged under the `transform`. With no transform there are classes, whose logits are added."""

    weights: Array
    links: list[Array | None]  # A member's scores of classes are logits, or least-squares scores with this link.
    transform: Transform | None

    def __call__(self, scores: Sequence[Tensor]) -> Tensor:
        """Turn each member's scores, of shape (..., n_columns), into values or probabilities."""
        total = self._total(scores, scores[0].new_tensor(self.weights))
        return total.softmax(-1) if self.transform is None else self.transform.inverse(total)

    def loss(self, scores: Sequence[Tensor], targets: Tensor, weights: Tensor, shares: Tensor | None = None) -> Tensor:
        """Return the mean negative log likelihood, up to a constant. For classes the `targets` are probabilities."""
        total = self._total(scores, shares)
        weights = weights / weights.sum()
        if self.transform is None:
            return -weights @ (targets * total.log_softmax(-1)).sum(1)
        spread = (targets - targets.mean(0)).abs().amax(0)
        errors = (self.transform.inverse(total) - targets) / spread.where(spread > 0, 1)
        return (weights @ errors.square() + 1e-30).log().mean() / 2

    def unbiased(self, scores: Sequence[Tensor], targets: Tensor, weights: Tensor) -> Self:
        transform = self.transform and self.transform.unbiased(self._total(scores), targets, weights)
        return replace(self, transform=transform)

    def fitted(self, scores: Sequence[Tensor], targets: Tensor, weights: Tensor) -> Self:
        """Find the weights from left-out scores. A member that is not worth keeping gets 0."""
        start = self.unbiased(scores, targets, weights)
        rows = float(weights.sum() ** 2 / (weights @ weights))

        if start.transform is not None:  # A few large errors hold most of the loss, and then the rows count for less.
            squares = torch.from_numpy(standardised((start(scores) - targets).numpy(), weights.numpy())).square()
            rows *= 2 / max(float(weights @ (squares - 1).square().mean(1) / weights.sum()), 2)

        def objective(values: Array) -> tuple[float, Array]:
            with torch.enable_grad():
                shares = targets.new_tensor(values).requires_grad_()
                prior = ((shares - shares.mean()).square().sum() + (shares.sum() - 1).square() / 4) / (
                    2 * _DEVIATION**2
                )
                value = start.loss(scores, targets, weights, shares) + prior / rows
                return value.item(), torch.autograd.grad(value, shares)[0].numpy()

        found = minimize(objective, self.weights, jac=True, bounds=[(1e-3, None)] * len(scores), method="L-BFGS-B").x
        kept = found * (found >= _LEAST_SHARE * found.sum())
        kept *= (1 if self.transform else found.sum()) / kept.sum()
        return replace(self, weights=kept).unbiased(scores, targets, weights)

    def of_members(self, places: list[int]) -> Self:
        return replace(self, weights=self.weights[places], links=[self.links[place] for place in places])

    def alone(self, link: Array | None = None) -> Self:
        return replace(self, weights=np.ones(1), links=[link])

    def joint(self, scores: Sequence[Tensor]) -> Tensor:
        """Return the scores from which a member `alone` would give the same outputs."""
        if self.transform is not None:
            return self._total(scores)
        return self(scores)[:, -scores[0].shape[1] :].logit(_LEAST_CHANCE)

    def _total(self, scores: Sequence[Tensor], shares: Tensor | None = None) -> Tensor:
        shares = scores[0].new_tensor(self.weights) if shares is None else shares
        if self.transform is not None:
            return torch.stack(list(scores), dim=-1) @ (shares / shares.sum())
        return torch.stack([*map(_logits, scores, self.links)], dim=-1) @ shares


def _logits(scores: Tensor, link: Array | None) -> Tensor:
    """Return a logit for each class. A single column speaks for the second of two."""
    both = torch.cat([-scores, scores], dim=-1) if scores.shape[-1] == 1 else scores
    if link is None:
        return logsigmoid(both)
    shares = (1 + both) / 2 if scores.shape[-1] == 1 else both
    return torch.stack([shares, *((shares / knee).asinh() for knee in KNEES)], dim=-1) @ scores.new_tensor(link)
