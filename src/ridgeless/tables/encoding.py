"""From a table to the rows of numbers that a kernel compares."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import InputError, warn
from ridgeless.tables.cells import Array, quote
from ridgeless.tables.columns import (
    Column,
    as_groups,
    holds_text,
    names_groups,
    plan_column,
    plan_text,
    plan_vectors,
    reason_to_drop,
)
from ridgeless.tables.encoders import TargetMean, levels_of
from ridgeless.tables.labels import retyped
from ridgeless.tables.large import LargeTable
from ridgeless.tables.names import unique_names
from ridgeless.tables.schema import Schema, Table, TypedColumn
from ridgeless.tables.splits import Folds
from ridgeless.tables.targets import centred_targets
from ridgeless.tables.text import MOST_SCORES, Crossed, Text, fit_text

_MOST_TARGET_MEANS = 8
# Up to this many numbered columns can each learn a weight of their own.
_MOST_COLUMNS_APART = 64


@dataclass(frozen=True, eq=False)
class Encoding:
    """The columns that a model uses, and the reasons why it drops the others."""

    columns: list[Column]
    dropped: dict[str, str]

    def transform(self, X: Any) -> Array:
        """Return the features of a table or a data frame. Columns are found by name, and others are passed over."""
        table = Table.of(X, self.schema)
        features = []
        for column in self.columns:
            if isinstance(X, pd.DataFrame) and column.levels:
                _warn_of_lost_levels(column, table[column.name])
            values = column.recognise(table[column.name].values)
            features += [encoder(values) for encoder in column.encoders]
        return np.hstack(features)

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
            if column.family is not None:
                families[column.family] += places[column.name]
            texts += [places[column.name][: text.components] for text in column.encoders if isinstance(text, Text)]
        embeddings = [family for family in families.values() if len(family) > _MOST_COLUMNS_APART]
        return embeddings + texts

    def by_column(self, values: Array) -> dict[str, float]:
        """Add up the features' values for each column, largest first."""
        names = np.array([name for name, _ in self.features], dtype=object)
        return pd.Series(values).groupby(names, sort=False).sum().sort_values(ascending=False).to_dict()


def fit_encoding(
    table: Table | LargeTable, y: Any, folds: Folds | None, *, classes: bool, keep: Collection[str], text: bool
) -> tuple[Encoding, Array]:
    """Return the encoding and the table's features. Those that use y come from other rows, by the `folds` if any."""
    if isinstance(table, LargeTable):
        sample = table.sample
        sampled = table.places
        counters = table.counters()
    else:
        sample = table
        sampled = np.arange(table.rows)
        counters = []
    texts = [name for name, column in sample.items() if text and holds_text(name, column)]
    dropped = _reasons_to_drop(sample, counters, keep, texts)
    sample = Table({name: column for name, column in sample.items() if name not in dropped})

    planned = plan_vectors(sample)
    crossed = {}
    for name in texts:
        scored = None if y is None else centred_targets(y, classes, MOST_SCORES, alike=True)
        if scored is not None and np.isnan(scored).any():
            raise InputError(f"y has missing values, so {quote(name)} has no scores. Drop those rows.")
        encoder, crossed[name], n_used = fit_text(sample[name].values, sampled, scored, folds)
        planned[name] = plan_text(name, sample[name], encoder, n_used if n_used < table.rows else 0)

    targets = None if y is None else centred_targets(y, classes, _MOST_TARGET_MEANS)
    columns = _plan_columns(sample, planned, keep, None if targets is None else targets[sampled])
    if isinstance(table, LargeTable):
        columns, features = table.encode(columns, targets, folds, crossed)
    else:
        features = np.hstack(list(_training_features(sample, columns, targets, folds, crossed)))
    return Encoding(columns, dropped), features


def _reasons_to_drop(table: Table, counters: list[str], keep: Collection[str], texts: list[str]) -> dict[str, str]:
    reasons = {name: reason_to_drop(name, column, name in keep or name in texts) for name, column in table.items()}
    reasons |= {name: reasons[name] or "row numbers" for name in counters if name not in keep}
    if all(reasons.values()):  # A lone counter is a time axis.
        reasons = {name: "" if reason == "row numbers" else reason for name, reason in reasons.items()}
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


def _training_features(
    table: Table, columns: list[Column], targets: Array | None, folds: Folds | None, texts: dict[str, Crossed]
) -> Iterator[Array]:
    for column in columns:
        typed = table[column.name]
        if typed.type != column.type:
            typed = as_groups(typed)
        values = column.recognise(typed.values)
        for encoder in column.encoders:
            if isinstance(encoder, TargetMean) and targets is not None:
                yield TargetMean.cross_fit(values, targets, folds)
            elif isinstance(encoder, Text):
                yield texts[column.name](values, slice(None))
            else:
                yield encoder(values)


def _warn_of_lost_levels(column: Column, found: TypedColumn) -> None:
    """`pandas.read_csv` reads None as missing, and 01 as 1. Neither can be undone if both are categories."""
    if "none" in column.levels and found.cells.hasnans and "none" not in levels_of(found.values):
        change = "has missing cells, and pandas.read_csv reads its category None as missing"
    elif found.cells.dtype.kind in "biuf" and len(set(map(retyped, column.levels))) < len(column.levels):
        change = "is not text, and pandas.read_csv reads some of its categories, such as 01 and 1, as one value"
    else:
        return
    remedy = "If the table came from there, read it with dtype=str and keep_default_na=False."
    warn(f"Column {quote(column.name)} {change}. {remedy}")
