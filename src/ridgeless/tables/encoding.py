"""From a table to the rows of numbers that a kernel compares."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import InputError, warn
from ridgeless.tables.cells import Array, quote
from ridgeless.tables.columns import (
    IDENTIFIER_OR_TEXT,
    ROW_NUMBERS,
    Column,
    as_groups,
    holds_text,
    names_groups,
    plan_column,
    plan_text,
    reason_to_drop,
)
from ridgeless.tables.dependence import counter_matters, with_letter_case
from ridgeless.tables.drift import Drift
from ridgeless.tables.embedding import Embedding
from ridgeless.tables.encoders import TargetMean
from ridgeless.tables.families import MOST_COLUMNS_APART, plan_families
from ridgeless.tables.folds import Folds
from ridgeless.tables.large import LargeTable
from ridgeless.tables.names import unique_names
from ridgeless.tables.one_row import OneRowReader
from ridgeless.tables.reading import read_later_frame
from ridgeless.tables.schema import Schema, Table
from ridgeless.tables.surprises import Surprises, lost_levels
from ridgeless.tables.targets import centred_targets
from ridgeless.tables.text import MOST_SCORES, Crossed, Text, fit_text

_MOST_TARGET_MEANS = 8


@dataclass(frozen=True, eq=False)
class Encoding:
    """The columns that a model uses, and the reasons why it drops the others."""

    columns: list[Column]
    dropped: dict[str, str]

    def transform(self, X: Any) -> Array:
        """Return the features of a table or a data frame. Columns are found by name, and others are passed over."""
        quick = self._one_row(X)
        if quick is not None:
            return quick
        table = X if isinstance(X, Table) else self._read(X)
        features = []
        for column in self.columns:
            values = column.recognise(table[column.name].values)
            features += [encoder(values) for encoder in column.encoders]
        return np.hstack(features)

    def drift(self, X: Any) -> pd.DataFrame:
        drift = Drift(self.columns)
        drift.look(read_later_frame(X, self.schema))
        return drift.frame()

    @property
    def schema(self) -> Schema:
        return {column.name: column.type for column in self.columns}

    @property
    def uses_targets(self) -> bool:
        return any(column.uses_targets for column in self.columns)

    @property
    def features(self) -> list[tuple[str, str]]:
        """Each feature's column, and the suffix that tells it from the column's others."""
        return [
            (column.name, suffix)
            for column in self.columns
            for encoder in column.encoders
            for suffix in encoder.suffixes
        ]

    @property
    def feature_names(self) -> list[str]:
        return unique_names([name + suffix for name, suffix in self.features], [])

    @property
    def places(self) -> dict[str, list[int]]:
        """The places of each column's features."""
        places = count()
        return {
            column.name: [next(places) for encoder in column.encoders for _ in encoder.suffixes]
            for column in self.columns
        }

    @property
    def blocks(self) -> list[list[int]]:
        """The places of each set of features that keep one common scale, and so deserve a kernel of their own."""
        places = self.places
        families = defaultdict[str, list[int]](list)
        texts = []
        for column in self.columns:
            own = places[column.name]
            if column.family is not None:
                families[column.family] += own
            first = column.encoders[0]
            if isinstance(first, Text):
                texts += [own[block] for block in first.blocks]
        embeddings = [family for family in families.values() if len(family) > MOST_COLUMNS_APART]
        return embeddings + texts

    def by_column(self, values: Array) -> dict[str, float]:
        """Add up the features' values for each column, largest first."""
        names = np.array([name for name, _ in self.features], dtype=object)
        return pd.Series(values).groupby(names, sort=False).sum().sort_values(ascending=False).to_dict()

    def counted(self, table: Table) -> "Encoding":
        """Judge by these rows which levels are rare, where it was fitted on only the distinct ones."""
        return Encoding(_counted(self.columns, table), self.dropped)

    def summarised(self, table: Table, units: Array | None = None, clock: str | None = None) -> "Encoding":
        """Give each column its summary of these rows. Those that share one of the `units` are not independent."""
        if units is not None:
            codes, distinct = pd.factorize(units, use_na_sentinel=False)
            units = codes if len(distinct) < len(codes) else None
        columns = [column.summarised(table[column.name], units, column.name == clock) for column in self.columns]
        return replace(self, columns=columns)

    @cached_property
    def _one_row(self) -> OneRowReader:
        return OneRowReader(self.columns)

    def _read(self, X: Any) -> Table:
        table = read_later_frame(X, self.schema)
        surprises = Surprises(self.columns)
        surprises.look(table)
        lost = lost_levels(self.columns, table) if isinstance(X, pd.DataFrame) else ()
        for note in [*lost, *surprises.notes()]:
            warn(note)
        return table


def fit_encoding(
    table: Table | LargeTable,
    y: Any,
    folds: Folds | None,
    *,
    classes: bool,
    keep: Collection[str],
    text: bool,
    text_model: object = None,
) -> tuple[Encoding, Array]:
    """Return the encoding and the table's features. Those that use y come from other rows, by the `folds` if any."""
    if isinstance(table, LargeTable):
        sample = table.sample
        sampled = table.places
    else:
        sample = table
        sampled = np.arange(table.rows)
    texts = [name for name, column in sample.items() if text and holds_text(name, column)]
    if text_model is not None and not texts:
        warn("No column is free text, so `text_model` is not used.")
    embedding = Embedding.of(text_model) if text_model is not None and texts else None
    targets = None if y is None else centred_targets(y, classes, _MOST_TARGET_MEANS)
    sampled_targets = None if targets is None else targets[sampled]
    known_targets = None if sampled_targets is None or np.isnan(sampled_targets).any() else sampled_targets
    if known_targets is not None:
        sample = Table(sample | {name: with_letter_case(sample[name], known_targets) for name in sample.keys() - texts})

    dropped = _dropped(_reasons_to_drop(table, sample, [*keep, *texts], known_targets, classes))
    sample = Table({name: column for name, column in sample.items() if name not in dropped})

    planned = plan_families(sample)
    crossed = {}
    for name in texts:
        scored = None if y is None else centred_targets(y, classes, MOST_SCORES, alike=True)
        if scored is not None and np.isnan(scored).any():
            raise InputError(f"y has missing values, so {quote(name)} has no scores. Drop those rows.")
        encoder, crossed[name], n_used = fit_text(sample[name].values, sampled, scored, folds, embedding)
        planned[name] = plan_text(name, sample[name], encoder, n_used if n_used < table.rows else 0)

    columns = _counted(_plan_columns(sample, planned, keep, sampled_targets), sample)
    if isinstance(table, LargeTable):
        columns, features = table.encode(columns, targets, folds, crossed)
    else:
        features = np.hstack(list(_training_features(sample, columns, targets, folds, crossed)))
    return Encoding(columns, dropped), features


def _reasons_to_drop(
    table: Table | LargeTable, sample: Table, keep: Collection[str], targets: Array | None, classes: bool
) -> dict[str, str]:
    """Give each column its reason, or "". The `targets` are those of the sample."""
    reasons = {name: reason_to_drop(name, column, name in keep) for name, column in sample.items()}
    if isinstance(table, LargeTable):
        reasons |= {name: reasons[name] or ROW_NUMBERS for name in table.counters() if name not in keep}
        seem_unique = [name for name, reason in reasons.items() if reason == IDENTIFIER_OR_TEXT]
        reasons |= dict.fromkeys(table.repeating(seem_unique), "")
    for name, reason in reasons.items():
        if reason == ROW_NUMBERS and counter_matters(name, sample, targets, classes):
            reasons[name] = ""
    return reasons


def _dropped(reasons: dict[str, str]) -> dict[str, str]:
    if all(reasons.values()):  # A lone counter is a time axis.
        reasons = {name: "" if reason == ROW_NUMBERS else reason for name, reason in reasons.items()}
    if all(reasons.values()):
        found = "; ".join(f"{quote(name)} is {reason}" for name, reason in list(reasons.items())[:5])
        raise InputError(f"No column is left to learn from: {found or 'there is none beside the target'}.")
    return {name: reason for name, reason in reasons.items() if reason}


def _plan_columns(
    table: Table, planned: dict[str, Column], keep: Collection[str], targets: Array | None
) -> list[Column]:
    columns = []
    for name, column in table.items():
        if name in planned:
            columns.append(planned[name])
        elif name not in keep and names_groups(name, column):
            columns.append(plan_column(name, as_groups(column), targets))
        else:
            columns.append(plan_column(name, column, targets))
    return columns


def _counted(columns: list[Column], table: Table) -> list[Column]:
    return [column.counted(column.values_of(table[column.name])) if column.named else column for column in columns]


def _training_features(
    table: Table, columns: list[Column], targets: Array | None, folds: Folds | None, texts: dict[str, Crossed]
) -> Iterator[Array]:
    for column in columns:
        values = column.values_of(table[column.name])
        for encoder in column.encoders:
            if isinstance(encoder, TargetMean) and targets is not None:
                yield TargetMean.cross_fit(values, targets, folds)
            elif isinstance(encoder, Text):
                yield texts[column.name](values, slice(None))
            else:
                yield encoder(values)
