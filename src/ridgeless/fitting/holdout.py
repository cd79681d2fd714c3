"""The one hold-out: which examples judge a fit, for every family of models."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from ridgeless.errors import InputError, checking_input, warn
from ridgeless.fitting.forecast import Timeline
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.kinship.units import CHANCE_SHARE, Kinship, find_kinship
from ridgeless.fitting.rows import Array, Rows, plain_array, plain_targets, pool
from ridgeless.fitting.training import Training
from ridgeless.model.training_rows import Fold, TrainingRows
from ridgeless.tables.splits import HonestSplit

_UNITS_FOR_EACH_HELD_OUT = 5
_MOST_HELD_OUT = 4000
# The test rows of the caller's last folds are joined until they make up this share.
_ENOUGH_HELD_OUT = 0.15
# An example that counts more observations is left out in this many parts.
_MOST_PARTS = 50


@dataclass(frozen=True, eq=False)
class Holdout:
    """Folds, as places among the examples. With none, each unit is left out in turn, or a fifth of them at once."""

    by: str = "row"  # The others are "group", "time", "both" and "splitter".
    folds: list[Fold] = field(default_factory=list)
    # The errors of examples with one number here are not independent. By default each distinct row is a unit.
    units: Array | None = None
    relatives: str = ""  # This describes any that were found.
    timeline: Timeline | None = None

    @classmethod
    def given(cls, cv: Any, X: Any, y: Any, groups: Any, kept: Array, classifies: bool) -> "Holdout | None":
        """Take `cv` and its arguments as the caller gave them. `kept` says which of those rows are examples."""
        splits = splits_of(cv, X, y, groups, classifies)
        if splits is None:
            return None
        places = np.where(kept, kept.cumsum() - 1, -1)
        pairs = [(places[train], places[test]) for train, test in splits]
        folds = [(train[train >= 0], test[test >= 0]) for train, test in pairs if (test >= 0).any()]
        if not folds or not all(len(train) for train, _ in folds):
            raise InputError("cv must give at least one split, with training and test rows of positive weight in each.")
        groups = plain_array(groups)
        if isinstance(cv, HonestSplit):
            tested = np.isin(np.arange(len(kept)), np.concatenate([test for _, test in splits]))
            times = cv.times(groups)
            timeline = None if times is None else Timeline.of(times[kept])
            return cls(cv.by, folds, cv.units(groups, tested)[kept], timeline=timeline)
        if np.shape(groups) == kept.shape:
            return cls("splitter", folds, pd.factorize(np.asarray(groups)[kept])[0] + 1)
        return cls("splitter", folds)

    @classmethod
    def found(cls, training: Training) -> "Holdout":
        """Find out from the rows themselves which of them belong together."""
        if training.gram:
            return cls()
        rows = training.rows
        problem = training.problem
        with training.settings.context.computing():
            return cls.of_kinship(find_kinship(rows, problem.points, problem.kernel, rows.examples.inputs.names))

    @classmethod
    def of_kinship(cls, kinship: Kinship) -> "Holdout":
        folds = []
        if not kinship.is_tight:
            folds = list(HonestSplit().split(groups=kinship.units))
        return cls("row", folds, kinship.units, kinship.relatives)

    def warn_of_relatives(self) -> None:
        if self.relatives:
            warn(
                f"{self.relatives}. They are held out together, so the score speaks for rows that have no near copy "
                "here. If new rows will have one, cv=5 in Python scores the rows as they are."
            )

    def units_of(self, rows: Rows) -> Array:
        return rows.group if self.units is None else self.units

    def stand_ins(self, rows: Rows) -> Array:
        """Give each example the distinct row that stands for it. In a tight unit, one row stands for all."""
        if self.folds or self.units is None:
            return rows.group
        _, first = np.unique(self.units, return_index=True)
        return rows.group[first[self.units]]

    def replicates(self, rows: Rows) -> Array:
        """Say which examples share their row with another unit."""
        if self.by != "row" or self.units is None:
            return np.zeros(len(rows.group), dtype=bool)
        _, first = np.unique(rows.group, return_index=True)
        is_shared = np.bincount(rows.group, self.units != self.units[first[rows.group]]) > 0
        return is_shared[rows.group]

    def has_many_replicates(self, rows: Rows) -> bool:
        return bool(self.replicates(rows).mean() > CHANCE_SHARE)

    def counts(self, rows: Rows) -> Array:
        """Return the number of observations in each example. Among replicates, whole weights are such counts."""
        weights = rows.examples.weights
        are_counts = self.replicates(rows) & ~(weights % 1).any()
        return np.where(are_counts, weights, 1)

    def observations(self, rows: Rows) -> tuple[Array, Array, Array, Array]:
        """Return what is left out in turn: the number, the distinct row, the mean targets and the weight of each."""
        units = self.units_of(rows)
        numbers, targets, weights = pool(units, rows.examples.targets, rows.examples.weights)
        _, first = np.unique(units, return_index=True)
        n_parts = self.counts(rows)[first].clip(max=_MOST_PARTS).astype(np.intp)
        parts = np.arange(len(numbers)).repeat(n_parts)
        return numbers[parts], self.stand_ins(rows)[first[parts]], targets[parts], (weights / n_parts)[parts]

    def observation_of(self, rows: Rows) -> Array:
        """Number the examples by observation. The copies and the relatives in a unit make one, and a group has many."""
        return self.units_of(rows) if self.by == "row" else rows.group

    def n_observations(self, rows: Rows, places: Array) -> int:
        _, first = np.unique(self.observation_of(rows)[places], return_index=True)
        return int(self.counts(rows)[places[first]].sum())

    def notes(self, rows: Rows) -> list[str]:
        """Say which new rows the score speaks for, if that is not plain."""
        notes = []
        if self.relatives:
            notes.append(f"rows with no near copy here: {self.relatives}, and were held out with them")
        if self.has_many_replicates(rows):
            notes.append("new observations like these: rows with equal features are replicates, left out singly")
        elif self.by == "row" and rows.merged > CHANCE_SHARE * len(rows.group):
            notes.append("rows with no copy here: repeated rows were held out together")
        if rows.examples.slips:
            notes.append(f"ordinary targets: {rows.examples.slips}")
        return notes

    def single(self, rows: Rows, rank: Array) -> Fold:
        """Return one fold, for a fit that can afford no more. `rank` is from `random_rank`."""
        if self.folds:
            return self.joined(len(rows.group))
        return _stratified(rows, self.units_of(rows), rank[self.stand_ins(rows)])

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


def random_order(rank: Array, targets: Array) -> Array:
    """Order units by the `rank` of their rows. Replicates share a rank, so they are shuffled anew."""
    order = np.lexsort([*targets.T[:1], rank])
    if np.diff(rank[order]).all():
        return order
    return np.random.default_rng(rank[order[-8:]]).permutation(order)


def random_folds(data: TrainingRows, among: Array, count: int) -> list[Fold]:
    """Share out the examples that the mask `among` marks, with each unit in one fold."""
    units = data.units if data.fold is None else data.rows
    distinct = np.random.default_rng(0).permutation(np.unique(units[among]))
    hidden = (np.isin(units, distinct[start::count]) for start in range(min(count, len(distinct))))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask & among)) for mask in hidden]


def _stratified(rows: Rows, units: Array, rank: Array) -> Fold:
    """Hold out units at even steps in the order of their targets. Each example has its stand-in's `rank`."""
    examples = rows.examples
    numbers, targets, _ = pool(units, examples.targets, examples.weights)
    has_many_classes = examples.target.classifies and targets.shape[1] > 1
    level = targets.argmax(1) if has_many_classes else targets[:, 0]
    _, first = np.unique(units, return_index=True)
    shuffled = random_order(rank[first], targets)
    ordered = numbers[shuffled[level[shuffled].argsort(kind="stable")]]
    step = max(_UNITS_FOR_EACH_HELD_OUT, len(numbers) // _MOST_HELD_OUT)
    start = min(step // 2, len(numbers) - 1)
    held = np.isin(units, ordered[start::step])
    return np.flatnonzero(~held), np.flatnonzero(held)
