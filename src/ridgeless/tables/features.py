"""From a table to the rows of numbers that a kernel compares."""

import warnings
from collections import defaultdict
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ridgeless.errors import InputError, checking_input
from ridgeless.tables.cells import Array, quote
from ridgeless.tables.columns import Column, as_groups, names_groups, plan_column, plan_vectors, reason_to_drop
from ridgeless.tables.encoders import TargetMean, levels_of
from ridgeless.tables.labels import retyped
from ridgeless.tables.large import LargeTable
from ridgeless.tables.names import unique_names
from ridgeless.tables.schema import Schema, Table, TypedColumn

_MOST_MEANS = 8  # Target means are kept for this many targets or classes.


class TableFeatures(TransformerMixin, BaseEstimator):
    """Turn a data frame of numbers, categories and dates, with missing cells, into features on one scale.

    X is a frame of shape (n_rows, n_columns) from pandas, polars, pyarrow or a like library, or an array.

    Parameters
    ----------
    classes : bool or "auto"
        Whether y holds classes. "auto" says so of text and booleans.
    keep : list of str
        Columns to use even though they look like row numbers or identifiers.

    Attributes
    ----------
    columns_ : list
        The columns in use, each with its `name`, `kind` and `decision`.
    dropped_ : dict
        For each other column, the reason.
    """

    def __init__(self, *, classes: bool | str = "auto", keep: Any = ()) -> None:
        self.classes = classes
        self.keep = keep

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how each column is read and used. The optional y has shape (n_rows,) or (n_rows, n_targets)."""
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return features of shape (n_rows, n_features), with each row's target means from the other rows."""
        if isinstance(X, LargeTable):
            (table, dropped), targets = self._useful(X.sample, X.counters()), self._targets(y)
            columns, mapped = X.encode(self._plan(table, None if targets is None else targets[X.places]), targets)
            self.columns_, self.dropped_ = columns, dropped
            return mapped
        (table, dropped), targets = self._useful(Table.of(X), []), self._targets(y)
        columns, features = self._plan(table, targets), []
        for plan, column in zip(columns, table.values(), strict=True):
            values = plan.recognise((column if column.type == plan.type else as_groups(column)).values)
            for encoder in plan.encoders:
                by_target = isinstance(encoder, TargetMean) and targets is not None
                features.append(TargetMean.cross_fit(values, np.asarray(targets)) if by_target else encoder(values))
        self.columns_, self.dropped_ = columns, dropped
        return np.hstack(features)

    def transform(self, X: Any) -> Array:
        """Return features of shape (n_rows, n_features). Columns are found by name, and others are passed over."""
        check_is_fitted(self)
        table, features = Table.of(X, schema_of(self)), []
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

    def _useful(self, table: Table, counters: list[str]) -> tuple[Table, dict[str, str]]:
        """Return the columns to use, and why the others are dropped."""
        reasons = {name: reason_to_drop(name, column, name in self.keep) for name, column in table.items()}
        reasons |= {name: reasons[name] or "row numbers" for name in counters if name not in self.keep}
        if all(reasons.values()):  # A lone counter is a time axis.
            reasons = {name: "" if reason == "row numbers" else reason for name, reason in reasons.items()}
        if all(reasons.values()):
            found = "; ".join(f"{quote(name)} is {reason}" for name, reason in list(reasons.items())[:5])
            raise InputError(f"No column is left to learn from: {found or 'there is none beside the target'}.")
        dropped = {name: reason for name, reason in reasons.items() if reason}
        return Table({name: column for name, column in table.items() if name not in dropped}), dropped

    def _plan(self, table: Table, targets: Array | None) -> list[Column]:
        columns, vectors = [], plan_vectors(table)
        for name, column in table.items():
            if targets is not None and len(targets) != len(column.values):
                raise InputError(f"X has {len(column.values):,} rows but y has {len(targets):,}. They must match.")
            if name not in self.keep and name not in vectors and names_groups(name, column):
                column = as_groups(column)
            columns.append(vectors.get(name) or plan_column(name, column, targets))
        return columns

    def _features(self) -> list[tuple[str, str]]:
        return [(c.name, suffix) for c in self.columns_ for encoder in c.encoders for suffix in encoder.suffixes]

    def _targets(self, y: Any) -> Array | None:
        """Centre the targets, and scale them so that a level that settles them weighs as a few numeric columns."""
        if y is None:
            return None
        frame = pd.DataFrame(np.asanyarray(y)).infer_objects()
        classes = frame.dtypes.iloc[0].kind not in "iuf" if self.classes == "auto" else self.classes
        if classes and frame.shape[1] == 1:
            commonest = frame[0].value_counts().index
            commonest = commonest[: 1 if len(commonest) == 2 else _MOST_MEANS]
            frame = pd.get_dummies(frame[0]).reindex(columns=commonest)
        with checking_input():
            targets = frame.iloc[:, :_MOST_MEANS].to_numpy(np.float64)
        targets = targets / np.abs(targets).max(axis=0).clip(min=1e-300)
        spread = targets.std(axis=0) * np.sqrt(targets.shape[1])
        return 2 * (targets - targets.mean(axis=0)) / np.where(spread > 0, spread, 1)


def schema_of(features: TableFeatures) -> Schema:
    """Return the schema that was learned in training, or an empty one before that."""
    return {column.name: column.type for column in getattr(features, "columns_", [])}


def places_of(features: TableFeatures) -> dict[str, list[int]]:
    """Return the places of each column's features in the output."""
    places = count()
    return {c.name: [next(places) for encoder in c.encoders for _ in encoder.suffixes] for c in features.columns_}


def blocks_of(features: TableFeatures) -> list[list[int]]:
    """Return the places of each set of features that keep one common scale, and so deserve a kernel of their own."""
    places, families = places_of(features), defaultdict(list)
    for column in features.columns_:
        if column.family is not None:
            families[column.family] += places[column.name]
    return list(families.values())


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
