"""The one hold-out: which examples judge a fit, for every family of models."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from ridgeless.errors import InputError, checking_input
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.near_copies import first_near_copies
from ridgeless.fitting.rows import Array, plain_array, plain_targets
from ridgeless.fitting.training import Training
from ridgeless.model.training_rows import Fold, TrainingRows
from ridgeless.model.transform import standardised
from ridgeless.tables.splits import HonestSplit

_ROWS_FOR_EACH_HELD_OUT = 5
_MOST_HELD_OUT = 4000
# The test rows of the caller's last folds are joined until they make up this share.
_ENOUGH_HELD_OUT = 0.15
# More rows than these get centres, which have nothing to gain from a near copy.
_NEAR_COPIES_UP_TO = 100_000


@dataclass(frozen=True, eq=False)
class Holdout:
    """The caller's folds, as places among the examples. With none, rows are independent but for their copies."""

    by: str = "row"  # The others are "group", "time", "both" and "splitter".
    folds: list[Fold] = field(default_factory=list)
    groups: Array | None = None  # The errors of examples with one number here are not independent.

    @classmethod
    def of(cls, cv: Any, X: Any, y: Any, groups: Any, kept: Array, classifies: bool) -> "Holdout":
        """Take `cv` and its arguments as the caller gave them. `kept` says which of those rows are examples."""
        splits = splits_of(cv, X, y, groups, classifies)
        if splits is None:
            return cls()
        places = np.where(kept, kept.cumsum() - 1, -1)
        pairs = [(places[train], places[test]) for train, test in splits]
        folds = [(train[train >= 0], test[test >= 0]) for train, test in pairs if (test >= 0).any()]
        if not folds or not all(len(train) for train, _ in folds):
            raise InputError("cv must give at least one split, with training and test rows of positive weight in each.")
        groups = plain_array(groups)
        if isinstance(cv, HonestSplit):
            tested = np.isin(np.arange(len(kept)), np.concatenate([test for _, test in splits]))
            return cls(cv.by, folds, cv.units(groups, tested)[kept])
        if np.shape(groups) == kept.shape:
            return cls("splitter", folds, pd.factorize(np.asarray(groups)[kept])[0] + 1)
        return cls("splitter", folds)

    def single(self, training: Training, rank: Array) -> Fold:
        """Return one fold, for a fit that can afford no more. `rank` is from `random_rank`."""
        if self.folds:
            return self.joined(len(training.rows.group))
        return _stratified(training, rank)

    def joined(self, n_examples: int) -> Fold:
        """Make one fold of the last few. Rows that all train on share no group with their test rows, and lie before."""
        enough = min(_ENOUGH_HELD_OUT * n_examples, _MOST_HELD_OUT)
        train, test = self.folds[-1]
        for other_train, other_test in self.folds[-2::-1]:
            shared = np.intersect1d(train, other_train)
            if len(test) >= enough or len(shared) < n_examples / 2:
                break
            train = shared
            test = np.union1d(test, other_test)
        return train, test


@checking_input()
def splits_of(cv: Any, X: Any, y: Any, groups: Any, classifies: bool) -> list[Fold] | None:
    """Run the caller's `cv`, and return places among the caller's rows."""
    if groups is not None and not hasattr(cv, "split"):
        raise InputError("groups needs a splitter that uses them, such as cv=GroupKFold().")
    if cv is None:
        return None
    y = np.asarray(plain_targets(y))
    if hasattr(cv, "split") or not isinstance(cv, Iterable):
        # The splitter gets the caller's own X, since it may read its dates or its columns.
        cv = list(check_cv(cv, y, classifier=classifies).split(plain_array(X), y, plain_array(groups)))
    places = np.arange(len(y))
    try:
        return [(places[train], places[test]) for train, test in cv]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"cv must give (train, test) pairs of row indices, below {len(y)}: {error}") from None


def random_rank(x: Array, rng: np.random.Generator | np.random.RandomState) -> Array:
    """Rank distinct rows at random, yet in the same way for any order of the rows."""
    rank = np.empty(x.shape[0], dtype=np.int64)
    rank[canonical_order(x)] = rng.permutation(len(rank))
    return rank


def first_relatives(training: Training, targets: Array) -> Array:
    """Give each distinct row the first of those that are held out with it. The `targets` have variance 1."""
    n_classes = targets.shape[1] if training.rows.examples.target.classifies else 0
    return first_near_copies(training.problem, targets, n_classes)


def random_folds(data: TrainingRows, among: Array, count: int) -> list[Fold]:
    """Share out the examples that the mask `among` marks, with all copies of a row in one fold."""
    distinct = np.random.default_rng(0).permutation(np.unique(data.rows[among]))
    hidden = (np.isin(data.rows, distinct[start::count]) for start in range(min(count, len(distinct))))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask & among)) for mask in hidden]


def _stratified(training: Training, rank: Array) -> Fold:
    """Hold out rows at even steps in the order of their targets. Copies and near copies stay together."""
    rows = training.rows
    first = np.arange(len(rank))
    if len(rank) <= _NEAR_COPIES_UP_TO:
        first = first_relatives(training, standardised(rows.targets, rows.weights))
    has_many_classes = rows.examples.target.classifies and rows.targets.shape[1] > 1
    level = rows.targets.argmax(1) if has_many_classes else rows.targets[:, 0]
    units = np.unique(first)
    ordered = units[np.lexsort([rank[units], level[units]])]
    step = max(_ROWS_FOR_EACH_HELD_OUT, len(units) // _MOST_HELD_OUT)
    start = min(step // 2, len(units) - 1)
    held = np.isin(first, ordered[start::step])[rows.group]
    return np.flatnonzero(~held), np.flatnonzero(held)
