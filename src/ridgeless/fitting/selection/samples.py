"""Rows to fit on, rows to score on, and the loss that compares two fits."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sample:
    """Some of the points, in random order, with their targets and weights."""

    index: Tensor  # It indexes the points, and is on the CPU.
    ids: Tensor  # These are the caller's numbers for the rows, also on the CPU.
    targets: Tensor  # They have shape (n, c), and variance 1.
    weights: Tensor
    scored: Tensor  # A score uses these weights, which are 0 for a row that a learned metric has seen.

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | Tensor) -> "Sample":
        return Sample(self.index[rows], self.ids[rows], self.targets[rows], self.weights[rows], self.scored[rows])

    def unseen_first(self, seen: Tensor) -> "Sample":
        """Stop scoring the points `seen`, and move them to the end."""
        hidden = torch.isin(self.index, seen)
        return replace(self, scored=self.scored * ~hidden.to(self.scored.device))[hidden.argsort(stable=True)]


@dataclass(frozen=True)
class Split:
    train: Sample  # Its points are distinct.
    test: Sample | None = None  # None leaves out each training row in turn.

    @property
    def scored(self) -> Sample:
        return self.train if self.test is None else self.test

    def at_most(self, rows: int) -> "Split":
        return Split(self.train[:rows], None if self.test is None else self.test[:rows])

    def held_out(self, share: float, most: int) -> "Split":
        """Give the split a test part: its first rows, if it had none."""
        count = min(max(round(share * len(self.train)), 1), most)
        return self if self.test is not None else Split(self.train[count:], self.train[:count])


@dataclass(frozen=True)
class Errors:
    """Target less left-out prediction, for some rows."""

    residuals: Tensor
    weights: Tensor

    @property
    def loss(self) -> float:
        """The mean squared error, which is 1 − R²."""
        return float(self.weights @ self.residuals.square().mean(1) / self.weights.sum())

    def beats(self, other: "Errors", standard_errors: float) -> bool:
        """Make a paired test on the same rows. Gains under a thousandth of the loss never count."""
        shares = self.weights / self.weights.sum()
        gains = (other.residuals.square() - self.residuals.square()).mean(1)
        gain = shares @ gains
        return bool(gain > max(standard_errors * (shares * (gains - gain)).norm(), 1e-3 * other.loss))
