"""Powers that make a skewed target nearly symmetric."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ridgeless.model.expansion import Array

# Each transform has its function and its inverse.
POWERS: dict[str, tuple[Callable[[Any], Any], Callable[[Tensor], Tensor]]] = {
    "none": (np.asarray, torch.clone),
    "square root": (np.sqrt, torch.square),
    "logarithm": (np.log, torch.exp),
}
# A target is skewed from this standardised third moment.
_SKEWED = 0.75
# A prediction stays within this factor of the targets' range, since a power of a stray score could be anything.
_REACH = 2
# A count of 0 is taken as this share of the mean, so that it has a logarithm.
_LEAST_RATE = 1e-4


@dataclass(frozen=True)
class Transform:
    """The members fit t(y + shift), where t is one of the `POWERS`."""

    name: str = "none"
    shift: float = 0.0
    low: float = -math.inf  # A value of t is held between these two.
    high: float = math.inf
    factor: float = 1.0  # The inverse of a mean of t falls short of the mean of y + shift by this factor.
    offset: float = 0.0  # A fit's own rows draw it towards them, so its quantile of t falls short by this much.

    @classmethod
    def candidates(cls, targets: Array, weights: Array) -> list[Self]:
        """Return no transform, and for a single skewed target the others too."""
        if targets.shape[1] > 1 or np.average(standardised(targets, weights) ** 3, 0, weights) < _SKEWED:
            return [cls()]
        least = float(targets.min())
        mean = float(np.average(targets[:, 0], weights=weights))
        shift = 0.0 if least > 0 else (mean - least) / 10 - least
        ends = np.array([(least + shift) / _REACH, (targets.max() + shift) * _REACH])
        candidates = [cls()]
        for name in ("square root", "logarithm"):
            power, _ = POWERS[name]
            low, high = power(ends).tolist()
            candidates.append(cls(name, shift, low, high))
        return candidates

    @classmethod
    def for_rates(cls, targets: Array, weights: Array, shift_in_means: float = 0.0) -> Self:
        """Return the logarithm of targets from 0 up."""
        mean = float(np.average(targets[:, 0], weights=weights))
        low, high = np.log([_LEAST_RATE * mean, _REACH * (targets.max() + shift_in_means * mean)]).tolist()
        return cls("logarithm", shift_in_means * mean, low, high)

    def __call__(self, targets: Array) -> Array:
        """The range is that of each row's mean target. The mean of only some of its copies may lie below it."""
        function, inverse = POWERS[self.name]
        least = inverse(torch.tensor(self.low, dtype=torch.float64, device="cpu")).item()
        return function((targets + self.shift).clip(min=least))

    def inverse(self, scores: Tensor) -> Tensor:
        _, inverse = POWERS[self.name]
        return inverse((scores + self.offset).clamp(self.low, self.high)) * self.factor - self.shift

    def slope(self, values: Array) -> Array:
        """Return the inverse's derivative where it gives these values."""
        function, inverse = POWERS[self.name]
        with torch.enable_grad():
            scores = torch.from_numpy(function((values + self.shift) / self.factor)).requires_grad_()
            (gradient,) = torch.autograd.grad(inverse(scores).sum(), scores)
        return gradient.numpy() * self.factor

    def totalling(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Self:
        """Set the factor so that these scores give exactly their targets' total. Transforms are compared so."""
        if self.name == "none":
            return self
        found = replace(self, factor=1.0).inverse(scores) + self.shift
        return replace(self, factor=(weights @ (targets + self.shift) / (weights @ found)).item())

    def unbiased(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Self:
        """Set the factor from these left-out scores, so that the model predicts the right total.

        Only the inverse's curvature counts. The errors' own sum is chance, which the fit of all rows will not share.
        """
        if self.name == "none":
            return self
        plain = replace(self, factor=1.0)
        transformed = torch.from_numpy(self(targets.numpy()))
        scores = (scores + weights @ (transformed - scores) / weights.sum()).clamp(self.low, self.high)
        found = plain.inverse(scores)
        tangents = found + torch.from_numpy(plain.slope(found.numpy())) * (transformed - scores)
        shortfall = (weights @ (targets - tangents) / (weights @ (found + self.shift))).item()
        return replace(self, factor=1 + shortfall if shortfall > 0 else 1.0)

    def covering(self, scores: Tensor, targets: Tensor, weights: Tensor, quantile: float) -> Self:
        """Set the offset from these left-out scores, so that the share `quantile` of targets lie below."""
        errors = self(targets.numpy()) - scores.numpy()
        shares = (weights / weights.sum()).numpy()
        margin = math.sqrt(quantile * (1 - quantile) * (shares @ shares))
        levels = np.clip([quantile - margin, quantile, quantile + margin], 0, 1)
        low, offset, high = np.quantile(errors[:, 0], levels, weights=shares, method="inverted_cdf").tolist()
        standard_error = (high - low) / 2
        if abs(offset) <= standard_error:
            return replace(self, offset=0.0)
        return replace(self, offset=offset * (1 - (standard_error / offset) ** 2))  # This is James and Stein's rule.


def standardised(values: Array, weights: Array) -> Array:
    centred = values - np.average(values, 0, weights)
    centred /= np.abs(centred).max(0).clip(min=np.finfo(np.float64).tiny)  # This keeps the squares in range.
    return centred / np.sqrt(np.average(centred**2, 0, weights)).clip(min=1e-100)
