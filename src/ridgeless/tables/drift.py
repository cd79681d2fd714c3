"""Compare a batch of rows with the summaries of the training rows, column by column.

Each comparison is of two shares of rows: those with a gap, with a level, or up to an edge. It counts if the shares
differ by enough to matter, and by more than chance explains in any of a table's comparisons. A gap, a new level or a
far value also counts by itself, where the training rows show that ordinary batches would seldom have one.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from ridgeless.errors import InputError, ranges, some
from ridgeless.tables.cells import Array, quote
from ridgeless.tables.columns import Column
from ridgeless.tables.encoders import MOST_LEVELS, Missing, OneHot
from ridgeless.tables.schema import Table, TypedColumn
from ridgeless.tables.summaries import FEWEST_TELLING_ROWS, Summary
from ridgeless.tables.vectors import vector_name

# Each of the two rules raises a false alarm in at most about this share of ordinary batches.
_FALSE_ALARMS = 0.02
# Two shares must differ by this much in Cohen's h, as 50% and 60% do, or 0 and 1%.
_LEAST_EFFECT = 0.2
# So few rows are often the head of a sorted table, and no sample of anything.
_MOST_ROWS_OF_A_GLANCE = 20
# A change of units is sought among this many of a column's first values, and is by at least this factor.
_KEPT_VALUES = 1000
_LEAST_FACTOR = 1.5
_ROUGHNESS = 0.1
_MOST_EXAMPLES = 5
_MOST_NOTES = 8


class Finding(NamedTuple):
    column: str
    drifted: bool
    size: float  # This is the largest difference between two shares of rows.
    change: str


class Drift:
    """It looks at any number of batches, and judges them as one."""

    def __init__(self, columns: list[Column]) -> None:
        self._tallies = [_Tally(column, column.summary or _assumed(column)) for column in columns]

    def look(self, table: Table) -> None:
        for tally in self._tallies:
            tally.add(table[tally.column.name])

    @property
    def has_summaries(self) -> bool:
        return any(tally.summary.n_rows for tally in self._tallies)

    def frame(self) -> pd.DataFrame:
        if not self.has_summaries:
            raise InputError(
                "This model's file is from an earlier release, and has no summaries of its columns. Refit."
            )
        findings = [
            Finding(tally.column.name, bool(changes), tally.size, "; ".join(changes) or tally.ordinary_change())
            for tally, changes in self._changes()
        ]
        return pd.DataFrame(findings)

    def notes(self) -> Iterator[str]:
        """Give a note for each change, and one for all the entries of a vector."""
        by_name: dict[str | None, list[str]] = {}
        for tally, changes in self._changes():
            column = tally.column
            if changes:
                by_name.setdefault(vector_name(column.name) if column.type.vector_length else column.name, changes)
        names = list(by_name)
        for name in names[:_MOST_NOTES]:
            yield from (f"Column {quote(name)} {change}." for change in by_name[name])
        if names[_MOST_NOTES:]:
            yield f"The column(s) {some([*map(quote, names[_MOST_NOTES:])])} have changed too."

    def _changes(self) -> list[tuple["_Tally", list[str]]]:
        if not self._tallies:  # A model of an array has no columns of its own.
            return []
        n_comparisons = sum(len(tally.summary.counts) + 2 for tally in self._tallies)
        bar = np.log(2 * n_comparisons / _FALSE_ALARMS)
        seldom = self._seldom()
        return [(tally, list(tally.changes(bar, seldom)) if tally.n_rows else []) for tally in self._tallies]

    def _seldom(self) -> float:
        """Return the count of gaps or odd rows in training below which a column's next one is worth a note.

        A training row, if it were left out, would get such a note if its column has no more than that count.
        """
        if self._tallies[0].summary.n_rows < FEWEST_TELLING_ROWS:
            return 1
        summaries = [tally.summary for tally in self._tallies]
        counts = np.sort([count for summary in summaries for count in (summary.n_gaps, summary.n_odd)])
        false_alarms = counts.cumsum() * self._tallies[0].n_rows / summaries[0].n_rows
        return min(counts[false_alarms > _FALSE_ALARMS], default=np.inf) - 1


class _Shares(NamedTuple):
    """Some counts among the training rows and among the new ones."""

    old: Array
    n_old: int
    new: Array
    n_new: int

    @property
    def before(self) -> Array:
        return self.old / max(self.n_old, 1)

    @property
    def now(self) -> Array:
        return self.new / max(self.n_new, 1)

    @property
    def effects(self) -> Array:
        return 2 * (np.arcsin(np.sqrt(self.now)) - np.arcsin(np.sqrt(self.before)))

    def differ(self, bar: float) -> Array:
        """By Chernoff's bound, chance passes the `bar` with a probability of 2·exp(−bar) at most."""
        pooled = (self.old + self.new) / max(self.n_old + self.n_new, 1)

        def divergence(shares: Array) -> Array:
            return rel_entr(shares, pooled) + rel_entr(1 - shares, 1 - pooled)

        if not (self.n_old and self.n_new):
            return np.zeros(np.shape(self.old), dtype=bool)
        evidence = self.n_old * divergence(self.before) + self.n_new * divergence(self.now)
        return (evidence > bar) & (np.abs(self.effects) > _LEAST_EFFECT)

    def rose(self, bar: float, seldom: float) -> bool:
        is_news = self.old < seldom and self.effects > 0 and self.now > np.sin(_LEAST_EFFECT / 2) ** 2
        return bool(is_news or (self.differ(bar) and self.effects > 0))


@dataclass
class _Tally:
    """One column of the new rows, counted as its summary counts the training rows."""

    column: Column
    summary: Summary
    n_rows: int = 0
    n_gaps: int = 0
    n_odd: int = 0
    counts: Array | int = 0
    first_gap: object = None
    examples: list[Any] = field(default_factory=list)  # These are unknown levels, or the rows of far values.
    values: Array = field(default_factory=lambda: np.empty(0))

    def add(self, found: TypedColumn) -> None:
        column = self.column
        summary = self.summary
        if column.kind == "category":
            levels = column.recognise(found.values)
            gaps = (levels == "") & ("none" not in column.levels or "" in column.levels)  # pandas reads None as a gap.
            by_level = Counter(levels.tolist())
            unknown = by_level.keys() - {"", *column.levels}
            self.n_odd += sum(by_level[level] for level in unknown)
            self.examples = sorted({*self.examples, *unknown}, key=str)[:_MOST_EXAMPLES]
            self.counts += np.array([by_level[level] for level in summary.levels], dtype=np.intp)
        else:
            numbers = column.measured(found.values)
            gaps = np.isnan(numbers)
            self.counts += np.sort(numbers[~gaps]).searchsorted(summary.edges, "right")
            self.values = np.append(self.values, numbers[~gaps][: _KEPT_VALUES - len(self.values)])
            if column.number is not None:
                features = column.number(numbers)[:, 0]
                far = np.flatnonzero((features < summary.low) | (features > summary.high))
                self.n_odd += len(far)
                self.examples += _row_numbers(found)[far[: _MOST_EXAMPLES - len(self.examples)]].tolist()
        if gaps.any() and not self.n_gaps:
            self.first_gap = found.cells.index[gaps.argmax()]
        self.n_gaps += int(gaps.sum())
        self.n_rows += len(gaps)

    @property
    def gaps(self) -> _Shares:
        return _Shares(np.array(self.summary.n_gaps), self.summary.n_rows, np.array(self.n_gaps), self.n_rows)

    @property
    def odd(self) -> _Shares:
        return _Shares(np.array(self.summary.n_odd), self.summary.n_rows, np.array(self.n_odd), self.n_rows)

    @property
    def present(self) -> _Shares:
        summary = self.summary
        old = np.array(summary.counts, dtype=np.intp)
        return _Shares(old, summary.n_rows - summary.n_gaps, self.counts + 0 * old, self.n_rows - self.n_gaps)

    @property
    def size(self) -> float:
        compared = [shares for shares in (self.gaps, self.odd, self.present) if shares.n_new]
        return max((float(np.abs(shares.now - shares.before).max(initial=0)) for shares in compared), default=0.0)

    def changes(self, bar: float, seldom: float) -> Iterator[str]:
        bar *= self.summary.clustering
        gaps = self.gaps
        if gaps.rose(bar, seldom) or gaps.differ(bar):
            yield self._change_of_gaps()
        present = self.present
        is_comparable = present.n_new > _MOST_ROWS_OF_A_GLANCE and not self.summary.is_clock
        differ = present.differ(bar) & is_comparable
        has_odd_rows = self.odd.rose(bar, seldom)
        if self.column.kind == "category":
            if has_odd_rows:
                yield self._new_levels()
            elif differ.any():
                yield self._change_of_levels(differ)
        elif differ.any():
            yield self._change_of_numbers(bar)
        elif has_odd_rows or (self.n_odd and not self.summary.n_odd):
            rows = ranges(sorted(self.examples)) + (" and more" if self.n_odd > len(self.examples) else "")
            yield f"lies far outside what the model saw in {self.n_odd:,} row(s), whose predictions are guesses: {rows}"

    def ordinary_change(self) -> str:
        is_later = self.summary.is_clock and (self.present.effects < -_LEAST_EFFECT).any()
        return "is later, as new rows are" if is_later and self.n_rows > self.n_gaps else ""

    def _change_of_gaps(self) -> str:
        gaps = self.gaps
        if gaps.old:
            return f"has gaps in {_percent(gaps.now)} of the rows, and in training in {_percent(gaps.before)}"
        meaning = {"category": "a new category", "text": "empty text"}.get(self.column.kind, "its median")
        return f"has gaps, first in row {self.first_gap}. They count as {meaning}"

    def _new_levels(self) -> str:
        encoder = self.column.encoders[-1]
        knows_all = not isinstance(encoder, OneHot) or (len(encoder.levels) < MOST_LEVELS and not encoder.blanks)
        seen = "never saw" if knows_all else "seldom or never saw"
        examples = ", ".join(map(quote, self.examples))
        return f"has categories that the model {seen}, such as {examples}, in {_percent(self.odd.now)} of the rows"

    def _change_of_levels(self, differ: Array) -> str:
        shares = self.present
        place = int((np.abs(shares.now - shares.before) * differ).argmax())
        now = _percent(shares.now[place])
        before = _percent(shares.before[place])
        return f"is {quote(self.summary.levels[place])} in {now} of the rows, and in training in {before}"

    def _change_of_numbers(self, bar: float) -> str:
        shares = self.present
        edges = np.array(self.summary.edges)
        factor = self._factor(bar) if self.column.kind == "number" else None
        if factor is not None:
            return f"is about {float(f'{factor:.2g}'):g} times what it was in training. Check its units"
        differences = shares.now - shares.before
        place = int((np.abs(differences) * shares.differ(bar)).argmax())
        words = ("shorter", "longer") if self.column.kind == "text" else ("lower", "higher")
        direction = words[int(differences[place] < 0)]
        if (differences[shares.differ(bar)] * differences[place] < 0).any():
            direction = "spread in another way"
        now = _percent(1 - shares.now[place])
        before = _percent(1 - shares.before[place])
        return f"is {direction}: {now} of the rows are above {self._spelled(edges[place])}, and in training {before}"

    def _factor(self, bar: float) -> float | None:
        """Return the factor by which the values have changed, if one alone explains the change."""
        shares = self.present
        edges = np.array(self.summary.edges)
        now = np.quantile(self.values, shares.before, method="nearest")
        usable = (np.sign(now) == np.sign(edges)) & (np.abs(edges) > np.finfo(np.float64).tiny)
        if not usable.any():
            return None
        factor = float(np.median(now[usable] / edges[usable]))
        if 1 / _LEAST_FACTOR < factor < _LEAST_FACTOR:
            return None
        restored = np.sort(self.values / factor)
        # The factor is rough, so each count may be that of any edge nearby.
        reach = _ROUGHNESS * np.abs(edges)
        least, most = (restored.searchsorted(edges + shift, "right") for shift in (-reach, reach))
        nearest = (shares.before * len(restored)).clip(least, most)
        return None if shares._replace(new=nearest, n_new=len(restored)).differ(bar).any() else factor

    def _spelled(self, edge: float) -> str:
        if self.column.kind == "text":
            return f"{edge:,.0f} characters"
        return f"{edge if abs(edge) > np.finfo(np.float64).tiny else 0:,.5g}"


def _assumed(column: Column) -> Summary:
    """Without a summary, the encoders still show whether gaps and new levels are usual."""
    has_gaps = Missing() in column.encoders or "" in column.levels
    return Summary(0, int(has_gaps), [], n_odd=int(len(column.levels) >= MOST_LEVELS))


def _row_numbers(found: TypedColumn) -> Array:
    index = found.cells.index
    return index.to_numpy() if index.dtype.kind in "iu" else np.arange(len(index))


def _percent(share: Array) -> str:
    return f"{float(share):.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{float(share):.0%}"
