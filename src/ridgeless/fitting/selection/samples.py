"""Rows to fit on, rows to score on, and the loss that compares two fits."""

from dataclasses import dataclass, replace

from torch import Tensor

# A gain under this share of the loss never counts, however significant it is.
_MIN_RELATIVE_GAIN = 1e-3


@dataclass(frozen=True)
class Sample:
    """Some of the points, in random order, with their targets and weights."""

    index: Tensor  # It indexes the points, and is on the CPU.
    ids: Tensor  # These are the caller's numbers for the rows, also on the CPU.
    targets: Tensor  # They have shape (n, c), and variance 1.
    weights: Tensor
    score_weights: Tensor  # They are 0 for a row that a learned metric has seen.

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | Tensor) -> "Sample":
        return Sample(
            self.index[rows], self.ids[rows], self.targets[rows], self.weights[rows], self.score_weights[rows]
        )

    def unseen_first(self, hidden: Tensor) -> "Sample":
        """Stop scoring the rows that the mask `hidden` marks, and move them to the end."""
        score_weights = self.score_weights * ~hidden.to(self.score_weights.device)
        order = hidden.argsort(stable=True)
        return replace(self, score_weights=score_weights)[order]


@dataclass(frozen=True)
class Split:
    train: Sample  # Its points are distinct, unless they are replicates that are left out in turn.
    test: Sample | None = None  # None leaves out each training row in turn.

    @property
    def scored(self) -> Sample:
        return self.train if self.test is None else self.test

    def at_most(self, rows: int) -> "Split":
        test = None if self.test is None else self.test[:rows]
        return Split(self.train[:rows], test)

    def held_out(self, share: float, max_rows: int) -> "Split":
        """Give the split a test part: its first rows, if it had none."""
        if self.test is not None:
            return self
        count = max(round(share * len(self.train)), 1)
        count = min(count, max_rows)
        return Split(self.train[count:], self.train[:count])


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
        """Make a paired test on the same rows."""
        shares = self.weights / self.weights.sum()
        gains = (other.residuals.square() - self.residuals.square()).mean(1)
        gain = shares @ gains
        standard_error = (shares * (gains - gain)).norm()
        return bool(gain > max(standard_errors * standard_error, _MIN_RELATIVE_GAIN * other.loss))
