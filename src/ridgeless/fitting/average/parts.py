"""The rows that the members learn from, and those that are held out to judge them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.rows import Array, Rows, pool
from ridgeless.model.training_rows import Fold
from ridgeless.model.transform import Transform


@dataclass(frozen=True, eq=False)
class Part:
    """Some distinct rows, each with the mean target and the total weight of its copies among certain examples.

    A quantile cannot be found from means, so for one the copies stay apart, and a row may come several times.
    """

    index: Array
    targets: Array
    weights: Array

    @classmethod
    def whole(cls, rows: Rows, apart: bool) -> "Part":
        if apart:
            return cls(rows.group, rows.examples.targets, rows.examples.weights)
        return cls(np.arange(len(rows.weights)), rows.targets, rows.weights)

    @classmethod
    def among(cls, rows: Rows, places: Array, stand_ins: Array, rank: Array, apart: bool) -> "Part":
        """Take the examples at these places, at the rows that stand in for them, in the order of those rows' rank."""
        copies = stand_ins[places], rows.examples.targets[places], rows.examples.weights[places]
        part = cls(*(copies if apart else pool(*copies)))
        return part[rank[part.index].argsort(kind="stable")]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, places: Array | slice) -> "Part":
        return Part(self.index[places], self.targets[places], self.weights[places])

    def pooled(self) -> "Part":
        """Merge any copies, and keep the order."""
        _, first = np.unique(self.index, return_index=True)
        return Part(*pool(self.index, self.targets, self.weights))[first.argsort()]

    def sample(self, count: int) -> "Part":
        """Take about `count` distinct rows, at even steps."""
        distinct = pd.unique(self.index)
        return self[np.isin(self.index, distinct[:: math.ceil(len(distinct) / count)])]

    def followed_by(self, other: "Part") -> "Part":
        return Part(
            np.concatenate([self.index, other.index]),
            np.concatenate([self.targets, other.targets]),
            np.concatenate([self.weights, other.weights]),
        )

    def under(self, transform: Transform) -> "Part":
        return replace(self, targets=transform(self.targets))


@dataclass(frozen=True, eq=False)
class Parts:
    """The two sides of a fold, each in random order."""

    train: Part
    test: Part
    given: bool  # Leaving out the training part's rows in turn would not ask what the fold does.

    @classmethod
    def of(cls, rows: Rows, holdout: Holdout, fold: Fold, rank: Array) -> "Parts":
        """One row stands for its relatives in learning, or else the kernel would learn to look them up."""
        train, test = fold
        given = bool(holdout.folds) or holdout.has_many_replicates(rows)
        apart = rows.examples.target.loss.aims_at_quantile
        learned_from = Part.among(rows, train, holdout.stand_ins(rows), rank, apart)
        return cls(learned_from, Part.among(rows, test, rows.group, rank, apart), given)

    def for_learning(self, transform: Transform) -> "Parts":
        return replace(self, train=self.train.under(transform).pooled(), test=self.test.under(transform).pooled())
