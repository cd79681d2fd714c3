"""Splits that keep groups whole and the future unseen, and the folds that cross-fit features to match."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, GroupKFold, check_cv

from ridgeless.errors import InputError, checking_input
from ridgeless.tables.cells import Array, as_cells
from ridgeless.tables.folds import INNER_FOLDS, Folds, as_mask
from ridgeless.tables.schema import Table

_GROUP_FOLDS = 3
_MOST_SPLITS = 20
_PAST = 0.75  # About this share of the rows comes before the cut in time.


class HonestSplit(BaseCrossValidator):
    """Score on groups that the fit has not seen, on the latest rows, or on the latest rows of unseen groups.

    Parameters
    ----------
    by : "group", "time" or "both"
        What `groups` holds: each row's group, its time (a date or a number), or those two as columns.
    rotate : bool
        With "group", whether each third of the groups is held out in turn, or one third alone.
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012 (scikit-learn's convention)

    def __init__(self, by: str = "group", rotate: bool = True) -> None:
        self.by = by
        self.rotate = rotate

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of each split's training rows and test rows."""
        for train, test in self._masks(*self._read(groups, None if X is None else np.shape(X)[0])):
            yield np.flatnonzero(train), np.flatnonzero(test)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self._masks(*self._read(groups, None)))

    def folds(self, groups: Any, rows: int) -> Folds:
        """Serve test rows from their training rows, and those from each other, but never from their group or future."""
        group, time = self._read(groups, rows)
        splits = self._masks(group, time)
        if time is None:
            return [splits[-1], *_among(splits[-1][0], group, None)]
        return [*splits, *_among(~np.any([test for _, test in splits], axis=0), group, time)]

    def units(self, groups: Any, scored: Array) -> Array:
        """Number the rows by the sets whose errors are about independent: groups, or stretches of `scored` time."""
        group, time = self._read(groups, len(scored))
        if group is not None:
            return group + 1
        units = np.zeros(len(scored), dtype=np.intp)
        units[scored] = _stretches(np.asarray(time)[scored], INNER_FOLDS) + 1
        return units

    def times(self, groups: Any) -> Array | None:
        """Return each row's time, as a date or a number, unless the split is by group alone."""
        if self.by == "group":
            return None
        (times,) = Table.of(as_cells(groups).iloc[:, -1:]).values()
        if times.type.kind == "category":
            raise InputError("Times must be dates or numbers, so that they have an order.")
        return times.values

    def _read(self, groups: Any, rows: int | None) -> tuple[Array | None, Array | None]:
        """Return each row's group and time as whole numbers."""
        if self.by not in ("group", "time", "both"):
            raise InputError(f"by must be 'group', 'time' or 'both'; got {self.by!r}.")
        wanted = "a group and a time" if self.by == "both" else f"a {self.by}"
        if groups is None:
            raise InputError(f"{self!r} needs groups, with {wanted} for each row. Give groups=, or set cv=None.")
        cells = as_cells(groups)
        if cells.shape != (rows or len(cells), 1 + (self.by == "both")):
            raise InputError(f"groups must have {wanted} for each of the rows; got shape {cells.shape}.")
        group = None if self.by == "time" else _codes(cells.iloc[:, 0], "group")
        times = self.times(groups)
        return group, None if times is None else _codes(times, "time")

    def _masks(self, group: Array | None, time: Array | None) -> Folds:
        if time is None:
            assert group is not None
            count = group.max() + 1
            if count < _GROUP_FOLDS:
                raise InputError(f"Scoring on new groups needs at least {_GROUP_FOLDS} groups, and there are {count}.")
            thirds = _deal(group, _GROUP_FOLDS)
            return [(thirds != third, thirds == third) for third in range(_GROUP_FOLDS if self.rotate else 1)][::-1]
        if not time.any():
            raise InputError("Scoring on the future needs at least 2 different times, and all rows have the same.")
        late = time > np.abs(np.bincount(time).cumsum()[:-1] - _PAST * len(time)).argmin()
        if group is None or not np.isin(group[late], group[~late]).any():
            return [(~late, late)]
        thirds = np.full(len(time), -1)
        thirds[late] = _deal(group[late], _GROUP_FOLDS)
        splits = [
            (~late & ~np.isin(group, group[thirds == third]), thirds == third) for third in np.unique(thirds[late])
        ]
        if not all(train.any() for train, _ in splits):
            raise InputError("The earlier rows have too few groups to score on the later rows of other groups.")
        return splits


@checking_input()
def folds_for(cv: Any, X: Any, y: Any, groups: Any, classes: bool) -> Folds | None:
    """Return the folds that suit any `cv`, or None for independent rows. `groups` alone means `HonestSplit()`."""
    if cv is None and groups is None:
        return None
    rows = len(y)
    cv = HonestSplit() if cv is None else cv
    if isinstance(cv, HonestSplit):
        return cv.folds(groups, rows)
    if isinstance(cv, Iterator):
        raise InputError("cv is used more than once, so it cannot be a generator. Give a list of its splits.")
    group = None if groups is None else _codes(as_cells(groups).iloc[:, 0], "group")
    if group is not None and len(group) != rows:
        raise InputError(f"groups has {len(group):,} rows but y has {rows:,}. They must match.")
    splits = list(islice(check_cv(cv, y, classifier=classes).split(X, y, groups), _MOST_SPLITS + 1))
    forward = all(np.max(train, initial=-1) < np.min(test, initial=rows) for train, test in splits)
    folds = []
    waiting = np.ones(rows, dtype=bool)
    for train, test in splits[::-1] if len(splits) <= _MOST_SPLITS else ():
        folds.append((as_mask(train, rows), as_mask(test, rows) & waiting))
        waiting &= ~folds[-1][1]
    return [*folds, *_among(waiting, group, np.arange(rows) if forward else None)]


def _among(chosen: Array, group: Array | None, time: Array | None) -> Iterable[tuple[Array, Array]]:
    """Serve each of the `chosen` rows from others of them, in other groups and at earlier times."""
    if not chosen.any():
        return
    hand, stretch = np.full((2, len(chosen)), -1)
    count = INNER_FOLDS if group is None or time is None else _GROUP_FOLDS
    if group is None and time is None:
        group = np.random.default_rng(0).permutation(len(chosen))
    hand[chosen] = 0 if group is None else _deal(group[chosen], count)
    stretch[chosen] = 0 if time is None else _stretches(time[chosen], INNER_FOLDS if group is None else 6)
    for own, now in sorted(set(zip(hand[chosen].tolist(), stretch[chosen].tolist(), strict=True))):
        source = chosen & (group is None or hand != own) & (time is None or stretch < now)
        yield source, (hand == own) & (stretch == now)


def _deal(group: Array, count: int) -> Array:
    """Deal whole groups into at most `count` hands, of about equal size."""
    hands = np.zeros(len(group), dtype=np.intp)
    count = min(count, len(np.unique(group)))
    if count > 1:
        for hand, (_, rows) in enumerate(GroupKFold(count).split(group, groups=group)):
            hands[rows] = hand
    return hands


def _stretches(time: Array, count: int) -> Array:
    """Cut the times into at most `count` stretches of about equal size. Equal times stay together."""
    return np.searchsorted(np.sort(time), time) * count // len(time)


def _codes(values: Any, what: str) -> Array:
    with checking_input():
        codes = pd.factorize(values, sort=what == "time")[0]
    if (codes < 0).any():
        raise InputError(f"The row at position {codes.argmin()} has no {what}. Fill it in, or drop the row.")
    return codes
