"""What a regression aims at: a mean, a median, a quantile or a rate."""

from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.model.expansion import Array

LOSSES = ("squared", "absolute", "quantile", "poisson")


@dataclass(frozen=True)
class Loss:
    name: str = "squared"
    quantile: float = 0.5

    @classmethod
    def checked(cls, name: object, quantile: object) -> Self:
        if not (isinstance(name, str) and name in LOSSES):
            raise InputError(f"`loss` must be one of {', '.join(map(repr, LOSSES))}; got {name!r}.")
        if not (isinstance(quantile, Real) and 0 < float(quantile) < 1):
            raise InputError(f"`quantile` must be between 0 and 1, such as 0.9; got {quantile!r}.")
        if name != "quantile" and quantile != cls.quantile:
            raise InputError(f"`quantile` is for the quantile loss, and `loss` is {name}. Change one of them.")
        return cls(name, float(quantile))

    @property
    def is_squared(self) -> bool:
        return self.name == "squared"

    @property
    def aims_at_quantile(self) -> bool:
        return self.name in ("absolute", "quantile")

    @property
    def measure(self) -> str:
        """The name of a score's `error`."""
        names = {"squared": "rmse", "absolute": "mean absolute error", "poisson": "Poisson deviance"}
        return names.get(self.name, "pinball loss")

    @property
    def skill(self) -> str:
        """The name of a score's `skill`."""
        return "R²" if self.is_squared else "D²"

    @property
    def aim(self) -> str:
        """The name of the best constant."""
        if not self.aims_at_quantile:
            return "mean"
        return "median" if self.quantile == 0.5 else f"{self.quantile:g} quantile"

    def __call__(self, truth: Tensor, outputs: Tensor) -> Tensor:
        """Return each entry's loss."""
        errors = truth - outputs
        if self.is_squared:
            return errors.square()
        if self.name == "absolute":
            return errors.abs()
        if self.name == "quantile":
            return torch.maximum(self.quantile * errors, (self.quantile - 1) * errors)
        rates = outputs.clamp(min=torch.finfo(outputs.dtype).tiny)
        return 2 * (truth.xlogy(truth) - truth * rates.log() - errors).clamp(min=0)

    def of_rows(self, truth: Array, outputs: Array) -> Array:
        """Return each row's loss, for one target in the last axis."""
        return self(torch.tensor(truth, device="cpu"), torch.tensor(outputs, device="cpu")).numpy()[..., 0]

    def of_baseline(self, truth: Array, weights: Array) -> Array:
        """Return each row's loss if the answer is always the best constant."""
        if self.aims_at_quantile:
            best = np.quantile(truth, self.quantile, axis=0, weights=weights, method="inverted_cdf")
        else:
            best = np.average(truth, axis=0, weights=weights)
        return self.of_rows(truth, best)

    def check_targets(self, truth: Array) -> None:
        if not self.is_squared and truth.shape[1] > 1:
            raise InputError(f"The {self.name} loss takes one target, and y has {truth.shape[1]}. Fit each by itself.")
        if self.name == "poisson" and truth.min() < 0:
            raise InputError(f"The Poisson loss is for counts and rates, and a target is {truth.min():g}. Correct it.")
