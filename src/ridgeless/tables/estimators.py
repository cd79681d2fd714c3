"""From any data frame to a model: `TableFeatures`, and then an average of kernel machines."""

import time
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ridgeless.engine.context import Seed
from ridgeless.errors import InputError, checking_input
from ridgeless.fitting.folds import make_folds, route_groups
from ridgeless.fitting.rows import check_weights, plain_array, plain_targets
from ridgeless.fitting.settings import check_parameters
from ridgeless.tables.cells import Array, Values, as_cells
from ridgeless.tables.features import TableFeatures, honest_cv
from ridgeless.tables.model import OnTable
from ridgeless.tables.preset import machine_for
from ridgeless.tables.splits import HonestSplit

_DOCS = """X is a frame from pandas, polars, pyarrow or a like library, as it is: numbers, categories, dates, free text
    and gaps. An array serves too. Once fitted, it finds its columns by name.

    Parameters
    ----------
    time_limit : float, optional
        Seconds. To keep to it, the fit learns for fewer steps, makes fewer members, and then uses centres.
    centers : "auto", int or None
        "auto" is exact if that takes a few minutes at most, or fits the `time_limit`. None is always exact.
    cv : int, splitter or iterable of (train, test) indices, optional
        Its last splits hold out the rows that weigh the members and give the score. By default a fifth of the rows
        are held out, or with `groups` a third of the groups.
    device, memory, random_state
        These are as in `KernelRegressor`.
    verbose : bool
        Show what the fit is doing.

    Attributes
    ----------
    features_ : TableFeatures
    estimator_ : estimator
        It takes the features. Its fitted attributes, such as `left_out_score_` and `exact_`, can be read here too.
    members_, weights_
        The machines of the average, heaviest first, and their shares. Under 150 distinct rows these attributes are
        absent, and `estimator_` is one tuned machine.
"""


class TableMachine(OnTable):
    def __init__(
        self,
        *,
        time_limit: float | None = None,
        centers: Any = "auto",
        cv: Any = None,
        device: str = "auto",
        memory: int | str = "auto",
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.time_limit = time_limit
        self.centers = centers
        self.cv = cv
        self.device = device
        self.memory = memory
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a table. If the fit fails or is interrupted, the last one stays whole.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        y : array of shape (n_rows,), or for a regressor (n_rows, n_targets)
        sample_weight : array of shape (n_rows,), optional
        groups : array of shape (n_rows,), optional
            Rows of one group are held out together, and give each other no mean targets.
        """
        started = time.perf_counter()
        classes = is_classifier(self)
        check_parameters(self)
        if not (self.centers is None or isinstance(self.centers, str | Integral)):
            raise InputError("centers must be None, 'auto' or a whole number here, since the features are yet unknown.")
        cells, y, weights = self._checked(X, y, sample_weight)
        cv = HonestSplit() if self.cv is None and groups is not None else self.cv
        if not (cv is None or isinstance(cv, HonestSplit)):  # The splitter runs once, on the caller's own X.
            cv = make_folds(cv, X, y, groups, np.ones(len(y), dtype=bool), classes)
        features = TableFeatures(classes=classes, text=True)
        x = _encoded(features, cells, y, weights > 0, groups, cv)

        parameters = self.get_params(deep=False) | {"cv": honest_cv(features, cv)}
        if self.time_limit is not None:
            parameters["time_limit"] = max(self.time_limit - (time.perf_counter() - started), 1e-3)
        machine = machine_for(features, x[weights > 0], classes, parameters)
        machine.fit(x, y, weights, groups if isinstance(cv, HonestSplit) else None)
        self.features_ = features
        self.estimator_ = machine
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = cells.columns.to_numpy(dtype=object)
        self.n_features_in_ = cells.shape[1]
        return self

    def get_metadata_routing(self) -> Any:
        return route_groups(super().get_metadata_routing(), self.cv)

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _parts(self) -> tuple[TableFeatures, Any]:
        check_is_fitted(self)
        # A model may predict on another computer than the one that fitted it.
        self.estimator_.device = self.device
        self.estimator_.memory = self.memory
        return self.features_, self.estimator_

    @checking_input()
    def _checked(self, X: Any, y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Array, Array]:
        cells = as_cells(_as_table(self, X, reset=True))
        unfitted = type(self)()
        y = validate_data(unfitted, y=plain_targets(y), multi_output=not is_classifier(self))
        check_consistent_length(cells, y)
        if is_classifier(self):
            check_classification_targets(y)
        elif y.dtype.kind not in "biuf":
            raise InputError("y must hold numbers. For classes, use TableClassifier.")
        if len(y) < 2:
            raise InputError("A table needs at least 2 rows, and X has 1 sample.")
        return cells, y, check_weights(sample_weight, len(y))

    def _encode(self, X: Any) -> Array:
        check_is_fitted(self)
        table = _as_table(self, X, reset=False)
        if isinstance(table, np.ndarray) and not table.dtype.names and hasattr(self, "feature_names_in_"):
            table = pd.DataFrame(table, columns=self.feature_names_in_)
        return np.asarray(self.features_.transform(table))


class TableRegressor(RegressorMixin, TableMachine):
    __doc__ = f"""Regression on a table, with no tuning. A skewed target gets a transform if that predicts better.

    {_DOCS}"""

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return bounds that hold about `coverage` of new targets, of shape (n_rows, 2)."""
        return self._parts()[1].predict_interval(self._encode(X), coverage)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class TableClassifier(ClassifierMixin, TableMachine):
    __doc__ = f"""Classification on a table, with probabilities and no tuning.

    {_DOCS}"""

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities of `classes_`, of shape (n_rows, n_classes)."""
        return self._parts()[1].predict_proba(self._encode(X))

    def decision_function(self, X: Any) -> Array:
        """Return scores that rank as the probabilities do, of shape (n_rows, n_classes), or (n_rows,) for two."""
        return self._parts()[1].decision_function(self._encode(X))


@checking_input()
def _as_table(model: TableMachine, X: Any, reset: bool) -> Any:
    """Leave a frame as it is, and check anything else as an array."""
    if sparse.issparse(X := plain_array(X)):
        raise InputError(
            "X is sparse, and a table is not. For sparse rows use KernelRegressorCV or KernelClassifierCV."
        )
    if hasattr(X, "columns") or hasattr(X, "__arrow_c_stream__") or getattr(getattr(X, "dtype", None), "names", None):
        return X
    X = check_array(
        np.array(X, dtype=object) if isinstance(X, list | tuple) else X, dtype=None, ensure_all_finite=False
    )
    if not reset and X.shape[1] != model.n_features_in_:
        expected = f"{type(model).__name__} is expecting {model.n_features_in_} features as input"
        raise InputError(f"X has {X.shape[1]} features, but {expected}.")
    return X


def _encoded(features: TableFeatures, cells: pd.DataFrame, y: Array, kept: Array, groups: Any, cv: Any) -> Array:
    """Fit the features to the first copy of each `kept` row, so that a weight of 2 is the same as two copies."""
    for _, column in cells.items():
        if column.dtype.kind == "O":
            Values.of(column, frozenset())  # This refuses a column of lists by name, before its hash would fail.
    keys = [cells, pd.DataFrame(y), *([] if groups is None else [as_cells(groups)])]
    with checking_input():
        check_consistent_length(*keys)
        digests = sum(
            pd.util.hash_pandas_object(part, index=False).to_numpy() * (2 * n + 1) for n, part in enumerate(keys)
        )
    codes = pd.factorize(np.asarray(digests)[kept])[0]
    first = np.flatnonzero(kept)[np.unique(codes, return_index=True)[1]]
    if len(first) == len(y):
        return np.asarray(features.fit_transform(cells, y, groups, cv))
    if isinstance(cv, list):
        cv = [tuple(np.flatnonzero(np.isin(first, side)) for side in split) for split in cv]
    groups = None if groups is None else keys[-1].iloc[first]
    distinct = np.asarray(features.fit_transform(cells.iloc[first], y[first], groups, cv))
    x = np.zeros((len(y), distinct.shape[1]))
    x[kept] = distinct[codes]
    return x
