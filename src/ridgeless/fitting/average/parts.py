"""The rows that the members learn from, and those that are held out to judge them."""

from dataclasses import dataclass, replace

import numpy as np

from ridgeless.fitting import geometry
from ridgeless.fitting.average.transform import Transform, standardised
from ridgeless.fitting.folds import Folds
from ridgeless.fitting.near_copies import first_near_copies
from ridgeless.fitting.rows import Array, Rows, pool
from ridgeless.fitting.training import Training

# One row in so many is held out, and so many rows at most.
_EVERY = 5
_MOST_HELD_OUT = 4000
# The test rows of the caller's last folds are joined until they make up this share.
_ENOUGH = 0.15
# More rows than these get centres, which have nothing to gain from a near copy.
_NEAR_COPIES_UP_TO = 100_000


@dataclass(frozen=True, eq=False)
class Part:
    """Some distinct rows, each with the mean target and the total weight of its copies among certain examples."""

    index: Array
    targets: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, places: Array | slice) -> "Part":
        return Part(self.index[places], self.targets[places], self.weights[places])


@dataclass(frozen=True, eq=False)
class Holdout:
    train: Part  # The two parts are in random order.
    test: Part
    examples: tuple[Array, Array]  # These are the places of the examples in each.
    given: bool  # The caller's splitter made it.

    @classmethod
    def of(cls, training: Training, folds: Folds, classes: bool, rng: np.random.Generator) -> "Holdout":
        rows = training.rows
        rank = np.empty(len(rows.weights), dtype=np.int64)  # It is random, yet the same for any order of the rows.
        rank[geometry.canonical_order(rows.x)] = rng.permutation(len(rank))
        examples = _joined(folds, len(rows.group)) if folds else _stratified(training, rank, classes)
        train, test = (part[rank[part.index].argsort()] for part in (_pooled(rows, places) for places in examples))
        return cls(train, test, examples, bool(folds))

    def under(self, transform: Transform) -> "Holdout":
        train, test = (replace(part, targets=transform(part.targets)) for part in (self.train, self.test))
        return replace(self, train=train, test=test)


def _pooled(rows: Rows, places: Array) -> Part:
    return Part(*pool(rows.group[places], rows.examples.targets[places], rows.examples.weights[places]))


def _joined(folds: Folds, count: int) -> tuple[Array, Array]:
    """Rows that every one of the joined folds trains on share no group with their test rows, and lie before them."""
    train, test = folds[-1]
    for other_train, other_test in folds[-2::-1]:
        shared = np.intersect1d(train, other_train)
        if len(test) >= min(_ENOUGH * count, _MOST_HELD_OUT) or len(shared) < count / 2:
            break
        train = shared
        test = np.union1d(test, other_test)
    return train, test


def _stratified(training: Training, rank: Array, classes: bool) -> tuple[Array, Array]:
    """Hold out rows at even steps in the order of their targets. Copies and near copies stay together."""
    rows = training.rows
    targets = standardised(rows.targets, rows.weights)
    first = np.arange(len(rank))
    if len(rank) <= _NEAR_COPIES_UP_TO:
        first = first_near_copies(training.problem, targets, classes * targets.shape[1])
    units = np.unique(first)
    level = rows.targets.argmax(1) if classes and targets.shape[1] > 1 else rows.targets[:, 0]
    ordered = units[np.lexsort([rank[units], level[units]])]
    step = max(_EVERY, len(units) // _MOST_HELD_OUT)
    held = np.isin(first, ordered[min(step // 2, len(units) - 1) :: step])[rows.group]
    return np.flatnonzero(~held), np.flatnonzero(held)
