"""The members' weights, from their scores of held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from scipy.optimize import minimize
from torch import Tensor

from ridgeless.fitting.rows import Array
from ridgeless.model.average import Mixture
from ridgeless.model.transform import standardised

# The weights have a normal prior around equal shares.
_PRIOR_DEVIATION = 0.35
# A member with less than this share of the weight is not worth its fit.
_LEAST_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Judge:
    """The held-out rows' truth, which for classes is each one's share, and their weights."""

    truth: Tensor
    weights: Tensor

    def loss(self, mixture: Mixture, scores: Sequence[Tensor], shares: Tensor | None = None) -> Tensor:
        """Return the mean negative log likelihood, up to a constant."""
        truth = self.truth
        total = mixture.total(scores, shares)
        weights = self.weights / self.weights.sum()
        if mixture.transform is None:
            return -weights @ (truth * total.log_softmax(-1)).sum(1)
        spread = (truth - truth.mean(0)).abs().amax(0)
        errors = (mixture.transform.inverse(total) - truth) / spread.where(spread > 0, 1)
        return (weights @ errors.square() + 1e-30).log().mean() / 2

    def unbiased(self, mixture: Mixture, scores: Sequence[Tensor]) -> Mixture:
        if mixture.transform is None:
            return mixture
        transform = mixture.transform.unbiased(mixture.total(scores), self.truth, self.weights)
        return replace(mixture, transform=transform)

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
        errors = (mixture.outputs(scores) - self.truth).numpy()
        squares = torch.from_numpy(standardised(errors, weights.numpy())).square()
        variance = float(weights @ (squares - 1).square().mean(1) / weights.sum())
        return n_rows * (2 / max(variance, 2))
