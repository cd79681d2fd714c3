"""From a table to the rows of numbers that a kernel compares."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ridgeless.errors import InputError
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
from ridgeless.tables.splits import Folds, HonestSplit, folds_for
from ridgeless.tables.targets import centred_targets
from ridgeless.tables.text import MOST_SCORES, Crossed, Text, fit_text

_MOST_MEANS = 8  # Target means are kept for this many targets or classes.
_EMBEDDING = 64  # Up to this many numbered columns can each learn a weight of their own.


class TableFeatures(TransformerMixin, BaseEstimator):
    """Turn a data frame of numbers, categories and dates, with missing cells, into features on one scale.

    X is a frame of shape (n_rows, n_columns) from pandas, polars, pyarrow or a like library, or an array.

    Parameters
    ----------
    classes : bool or "auto"
        Whether y holds classes. "auto" says so of text and booleans.
    keep : list of str
        Columns to use even though they look like row numbers or identifiers.
    text : bool
        Use columns of free text by their words. Otherwise they are dropped, or are categories.

    Attributes
    ----------
    columns_ : list
        The columns in use, each with its `name`, `kind` and `decision`.
    dropped_ : dict
        For each other column, the reason.
    """

    # Under metadata routing, the groups that are meant for a later step are no error here.
    __metadata_request__fit = {"groups": False, "cv": False}  # noqa: RUF012 (scikit-learn's convention)

    def __init__(self, *, classes: bool | str = "auto", keep: Any = (), text: bool = False) -> None:
        self.classes = classes
        self.keep = keep
        self.text = text

    def fit(self, X: Any, y: Any = None, groups: Any = None, cv: Any = None) -> Self:
        """Learn how each column is read and used. The optional y has shape (n_rows,) or (n_rows, n_targets)."""
        self.fit_transform(X, y, groups, cv)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, cv: Any = None) -> Array:
        """Fit, and return features of shape (n_rows, n_features), with each row's target means from the other rows.

        Give the `groups` and the `cv` that will score the model. Those other rows then lie outside the row's own
        group, and before it in time.
        """
        large = isinstance(X, LargeTable)
        whole = X.sample if large else Table.of(X)
        texts = {name for name, column in whole.items() if self.text and holds_text(name, column)}
        table, dropped = self._useful(whole, X.counters() if large else [], texts)
        rows = X.rows if large else len(next(iter(table.values())).values)
        places = X.places if large else np.arange(rows)
        targets = None
        folds = None
        if y is not None:
            targets, classes = centred_targets(y, self.classes, _MOST_MEANS)
            if len(targets) != rows:
                raise InputError(f"X has {rows:,} rows but y has {len(targets):,}. They must match.")
            folds = folds_for(cv, np.empty((rows, 0)) if isinstance(X, Table | LargeTable) else X, y, groups, classes)

        planned = plan_vectors(table)
        crossed = {}
        scored = centred_targets(y, self.classes, MOST_SCORES, alike=True)[0] if texts and y is not None else None
        for name in texts:
            if scored is not None and np.isnan(scored).any():
                raise InputError(f"y has missing values, so {quote(name)} has no scores. Drop those rows.")
            text, crossed[name], used = fit_text(table[name].values, places, scored, folds)
            planned[name] = plan_text(name, table[name], text, used if used < rows else 0)
        columns = self._plan(table, planned, None if targets is None else targets[places])
        if large:
            columns, features = X.encode(columns, targets, folds, crossed)
        else:
            features = np.hstack(list(_training_features(table, columns, targets, folds, crossed)))
        self.columns_ = columns
        self.dropped_ = dropped
        return features

    def transform(self, X: Any) -> Array:
        """Return features of shape (n_rows, n_features). Columns are found by name, and others are passed over."""
        check_is_fitted(self)
        table = Table.of(X, schema_of(self))
        features = []
        for column in self.columns_:
            if isinstance(X, pd.DataFrame) and column.levels:
                _warn_of_lost_levels(column, table[column.name])
            values = column.recognise(table[column.name].values)
            features += [encoder(values) for encoder in column.encoders]
        return np.hstack(features)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return names of shape (n_features,), such as "area", "area:missing" and "town=cork"."""
        check_is_fitted(self)
        return np.array(unique_names([name + suffix for name, suffix in self._features()], []), dtype=object)

    def by_column(self, importances: Array) -> dict[str, float]:
        """Add up values of shape (n_features,), such as `feature_importances_`, for each column, largest first."""
        names = np.array([name for name, _ in self._features()], dtype=object)
        return pd.Series(importances).groupby(names, sort=False).sum().sort_values(ascending=False).to_dict()

    def _useful(self, table: Table, counters: list[str], texts: set[str]) -> tuple[Table, dict[str, str]]:
        """Return the columns to use, and why the others are dropped."""
        reasons = {
            name: reason_to_drop(name, column, name in self.keep or name in texts) for name, column in table.items()
        }
        reasons |= {name: reasons[name] or "row numbers" for name in counters if name not in self.keep}
        if all(reasons.values()):  # A lone counter is a time axis.
            reasons = {name: "" if reason == "row numbers" else reason for name, reason in reasons.items()}
        if all(reasons.values()):
            found = "; ".join(f"{quote(name)} is {reason}" for name, reason in list(reasons.items())[:5])
            raise InputError(f"No column is left to learn from: {found or 'there is none beside the target'}.")
        dropped = {name: reason for name, reason in reasons.items() if reason}
        return Table({name: column for name, column in table.items() if name not in dropped}), dropped

    def _plan(self, table: Table, planned: dict[str, Column], targets: Array | None) -> list[Column]:
        columns = []
        for name, column in table.items():
            if name not in self.keep and name not in planned and names_groups(name, column):
                column = as_groups(column)
            columns.append(planned.get(name) or plan_column(name, column, targets))
        return columns

    def _features(self) -> list[tuple[str, str]]:
        return [(c.name, suffix) for c in self.columns_ for encoder in c.encoders for suffix in encoder.suffixes]


def schema_of(features: TableFeatures) -> Schema:
    """Return the schema that was learned in training, or an empty one before that."""
    return {column.name: column.type for column in getattr(features, "columns_", [])}


def places_of(features: TableFeatures) -> dict[str, list[int]]:
    """Return the places of each column's features in the output."""
    places = count()
    return {c.name: [next(places) for encoder in c.encoders for _ in encoder.suffixes] for c in features.columns_}


def blocks_of(features: TableFeatures) -> list[list[int]]:
    """Return the places of each set of features that keep one common scale, and so deserve a kernel of their own."""
    places = places_of(features)
    families = defaultdict[str, list[int]](list)
    texts = []
    for column in features.columns_:
        if column.family is not None:
            families[column.family] += places[column.name]
        texts += [places[column.name][: text.components] for text in column.encoders if isinstance(text, Text)]
    return [*(family for family in families.values() if len(family) > _EMBEDDING), *texts]


def honest_cv(features: TableFeatures, cv: Any) -> Any:
    """Return the `cv` that scores a model of these fitted features.

    If they use the targets, only one third of the groups can have been kept from all the others' features.
    """
    leaks = isinstance(cv, HonestSplit) and any(column.uses_targets for column in features.columns_)
    return HonestSplit(rotate=False) if leaks and cv.by == "group" else cv


def _training_features(
    table: Table, columns: list[Column], targets: Array | None, folds: Folds | None, texts: dict[str, Crossed]
) -> Iterator[Array]:
    for plan, column in zip(columns, table.values(), strict=True):
        values = plan.recognise((column if column.type == plan.type else as_groups(column)).values)
        for encoder in plan.encoders:
            if isinstance(encoder, TargetMean) and targets is not None:
                yield TargetMean.cross_fit(values, targets, folds)
            else:
                yield texts[plan.name](values, slice(None)) if isinstance(encoder, Text) else encoder(values)


def _warn_of_lost_levels(column: Column, found: TypedColumn) -> None:
    """`pandas.read_csv` reads None as missing, and 01 as 1. Neither can be undone if both are categories."""
    if "none" in column.levels and found.cells.hasnans and "none" not in levels_of(found.values):
        change = "has missing cells, and pandas.read_csv reads its category None as missing"
    elif found.cells.dtype.kind in "biuf" and len(set(map(retyped, column.levels))) < len(column.levels):
        change = "is not text, and pandas.read_csv reads some of its categories, such as 01 and 1, as one value"
    else:
        return
    remedy = "If the table came from there, read it with dtype=str and keep_default_na=False."
    warnings.warn(f"Column {quote(column.name)} {change}. {remedy}", stacklevel=4)
