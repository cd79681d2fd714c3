"""A table's encoding as a scikit-learn transformer."""

from itertools import starmap
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ridgeless.errors import InputError, warn
from ridgeless.fitting.kinship.tables import as_numbers, kinship_of_cells, telling_cells
from ridgeless.fitting.rows import plain_targets
from ridgeless.model.target import Classes, Numbers, Target
from ridgeless.tables.cells import Array
from ridgeless.tables.columns import Column, may_use_targets
from ridgeless.tables.encoding import Encoding, fit_encoding
from ridgeless.tables.folds import folds_of_units
from ridgeless.tables.reading import ReadOptions, read_training_frame, training_notes, with_gap_codes
from ridgeless.tables.schema import Table
from ridgeless.tables.splits import folds_for
from ridgeless.tables.targets import looks_like_classes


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
    text_model : str or Path, optional
        Use free text, and embed it with this pretrained model too, as in `TableRegressor`.
    missing : list, optional
        Further cells that mean a gap, such as -999. By default, a number that recurs far outside its column is one.

    Attributes
    ----------
    columns_ : list
        The columns in use, each with its `name`, `kind` and `decision`.
    dropped_ : dict
        For each other column, the reason.
    """

    # Under metadata routing, the groups that are meant for a later step are no error here.
    __metadata_request__fit = {"groups": False, "cv": False}  # noqa: RUF012 (scikit-learn's convention)

    encoding_: Encoding

    def __init__(
        self,
        *,
        classes: bool | str = "auto",
        keep: Any = (),
        text: bool = False,
        text_model: str | Path | None = None,
        missing: Any = None,
    ) -> None:
        self.classes = classes
        self.keep = keep
        self.text = text
        self.text_model = text_model
        self.missing = missing

    def fit(self, X: Any, y: Any = None, groups: Any = None, cv: Any = None) -> Self:
        """Learn how each column is read and used. The optional y has shape (n_rows,) or (n_rows, n_targets)."""
        self.fit_transform(X, y, groups, cv)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, cv: Any = None) -> Array:
        """Fit, and return features of shape (n_rows, n_features), with each row's target means from the other rows.

        Give the `groups` and the `cv` that will score the model. Those other rows then lie outside the row's own
        group, and before it in time.
        """
        reading = ReadOptions(missing=self.missing)
        table = with_gap_codes(read_training_frame(X, reading), reading)
        for note in training_notes(table, reading):
            warn(note)
        classes = False
        folds = None
        if y is not None and table:
            n_targets = len(np.asanyarray(y))
            if n_targets != table.rows:
                raise InputError(f"X has {table.rows:,} rows but y has {n_targets:,}. They must match.")
            classes = looks_like_classes(y) if self.classes == "auto" else bool(self.classes)
            folds = folds_for(cv, X, y, groups, classes)
        units = None
        if folds is None and y is not None and table and _may_use_targets(table, y):
            units = _units_of_kin(table, np.asarray(plain_targets(y)), classes)
            folds = folds_of_units(units)
        text = self.text or self.text_model is not None
        encoding, features = fit_encoding(
            table, y, folds, classes=classes, keep=self.keep, text=text, text_model=self.text_model
        )
        self.encoding_ = encoding.summarised(table, units)
        return features

    def transform(self, X: Any) -> Array:
        """Return features of shape (n_rows, n_features). Columns are found by name, and others are passed over."""
        check_is_fitted(self)
        return self.encoding_.transform(X)

    def drift(self, X: Any) -> pd.DataFrame:
        """Compare the rows of X with the training rows, as `TableRegressor.drift` does."""
        check_is_fitted(self)
        return self.encoding_.drift(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return names of shape (n_features,), such as "area", "area:missing" and "town=cork"."""
        check_is_fitted(self)
        return np.array(self.encoding_.feature_names, dtype=object)

    def by_column(self, importances: Array) -> dict[str, float]:
        """Add up values of shape (n_features,), such as `feature_importances_`, for each column, largest first."""
        check_is_fitted(self)
        return self.encoding_.by_column(importances)

    def wrap(self, encoding: Encoding) -> Self:
        """Take a fitted encoding as this transformer's own."""
        self.encoding_ = encoding
        return self

    @property
    def columns_(self) -> list[Column]:
        return self.encoding_.columns

    @property
    def dropped_(self) -> dict[str, str]:
        return self.encoding_.dropped


def _may_use_targets(table: Table, y: Any) -> bool:
    """Only then is it worth seeking relatives. With a missing target the encoding itself says what is wrong."""
    return any(starmap(may_use_targets, table.items())) and not pd.DataFrame(np.asanyarray(y)).isna().any(axis=None)


def _units_of_kin(table: Table, y: Array, classes: bool) -> Array:
    """Give copies and relatives one number. The first target stands for all."""
    y = y.reshape(len(y), -1)[:, 0]
    target: Target = Classes(np.unique(y)) if classes else Numbers.of(y)
    cells = telling_cells(table, as_numbers(table))
    return kinship_of_cells(cells, y, np.ones(len(y)), target).units
