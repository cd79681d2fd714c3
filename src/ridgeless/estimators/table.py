"""From any data frame to a model, as `ridgeless fit` makes it of a file."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.engine.solvers.base import Solver
from ridgeless.errors import InputError, checking_input, ranges, some, warn
from ridgeless.estimators import base
from ridgeless.estimators.features import TableFeatures
from ridgeless.estimators.local import global_estimator
from ridgeless.estimators.views import View
from ridgeless.estimators.wrapping import array_estimator
from ridgeless.fitting.automatic import Job, Options
from ridgeless.fitting.rows import Array, check_weights, plain_array, plain_targets
from ridgeless.fitting.table import table_cv, table_job
from ridgeless.inspection import summary
from ridgeless.inspection.decisions import with_threshold
from ridgeless.inspection.novelty import Territory
from ridgeless.kernels import Kernel
from ridgeless.model.inputs import Inputs
from ridgeless.model.model import Model
from ridgeless.model.resources import Resources
from ridgeless.model.target import Classes, Target
from ridgeless.tables.cells import are_records, as_cells, blanked, quote
from ridgeless.tables.encoding import Encoding
from ridgeless.tables.names import find_name, unique_names
from ridgeless.tables.reading import ReadOptions, read_later_frame, read_training_frame, training_notes, with_gap_codes
from ridgeless.tables.roles import Roles
from ridgeless.tables.schema import ColumnType, Table, TypedColumn

_DOCS = """X is a frame from pandas, polars, pyarrow or a like library, as it is: numbers, categories, dates, free text
    and gaps. An array serves too, as do records: a list of dicts, or one dict. Once fitted, it finds its columns by
    name. The parameters are the options of `ridgeless fit`, and give the same model.

    Parameters
    ----------
    time_limit : float, optional
        Seconds. To keep to it, the fit learns for fewer steps, makes fewer members, and then uses centres.
    centers : "auto", int or None
        "auto" is exact if that is planned to fit the `time_limit`, or ten minutes. None is always exact.
    local : "auto" or bool
        Whether to fit overlapping cells of rows. "auto" tries them beside centres where the fit cannot be exact.
    cv : int, splitter or iterable of (train, test) indices, optional
        Its last splits hold out the rows that weigh the members and give the score. By default a fifth of the rows
        are held out, or with `groups` a third of the groups.
    group, time : str, optional
        Hold out unseen values of this column of X, or its latest rows. If `fit` gets `groups`, those stand for
        the columns.
    target : str, optional
        The name of the target, which is left out of X if it is there.
    ignore, keep, categorical : list of str
        Columns to leave out, to use although they look like identifiers, and to read as categories.
    missing : list, optional
        Further cells that mean a gap, in X and in y, such as -999. By default, a number that recurs far outside its
        column is one. An empty list keeps all numbers.
    decimal, date_order : str, optional
        "." or ",", and "dmy", "mdy" or "ymd", for numbers and dates that come as text.
    text_model : str or Path, optional
        A sentence-transformers model that also embeds each column of free text: its name on a model hub, from which
        `fit` downloads it, or a folder. It needs the extra `text`.
    kernel, bandwidth, ridge, learn_features, fit_intercept, solver, max_iter, dtype, checkpoint, distributed
        Giving any of these makes one machine in place of the average. With both `bandwidth` and `ridge` it is not
        tuned, and gives no probabilities or intervals.
    tol : float, optional
        The bound on `residual_`. The default is 1e-3 for an average, and 1e-4 for one machine.
    device, memory, random_state, verbose
        These are as in `KernelRegressor`.

    Attributes
    ----------
    features_ : TableFeatures
    estimator_ : estimator
        It takes the features. Its fitted attributes, such as `left_out_score_` and `exact_`, can be read here too.
    members_, weights_
        The machines of the average, heaviest first, and their shares. One machine, as under 150 distinct rows, and a
        local fit have neither.
    target_ : str or None
    column_importances_ : dict
        Each column's `share` in `explain()`, largest first. It is measured when it is read.
"""


def _encoding(model: Model) -> Encoding:
    assert model.inputs.encoding is not None
    return model.inputs.encoding


def _threshold(model: Model) -> float | None:
    target = model.target
    assert isinstance(target, Classes)
    return (target.threshold or 0.5) if len(target.classes) == 2 else None


class _OnTable(base.Estimator):
    _target_of: Callable[[Array], Target]
    centers: Any
    cv: Any
    target: str | None
    missing: Any
    text_model: str | Path | None
    decimal: str | None
    date_order: str | None

    global_ = View(global_estimator)
    column_importances_ = View(lambda model: summary.of_importances(model).get("importances"))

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
        self._make_room()
        job, weights = self._job(X, y, sample_weight, groups)
        _warn_of_dropped(job.examples.inputs)
        return self.wrap(with_threshold(job.fit(), job.examples, self._options().threshold, weights))

    def plan(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Plan:
        """Read the table, and return what `fit` would then do, with its time and memory, as `--dry-run` prints it."""
        job, _ = self._job(X, y, sample_weight, groups)
        return job.plan()

    def _job(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Job, Array]:
        """Return the fit, and each row's weight."""
        options = self._options()
        if not (self.centers is None or isinstance(self.centers, str | Integral)):
            raise InputError("centers must be None, 'auto' or a whole number here, since the features are yet unknown.")
        cells = as_cells(_as_table(X))
        y = self._checked_targets(y, cells)
        weights = check_weights(sample_weight, len(y))
        reading = ReadOptions(self.decimal, self.date_order, missing=self.missing)
        classifies = isinstance(self, base.Classifier)
        targets = _read_targets(y, reading, classifies)
        names = cells.columns.to_numpy(dtype=object) if hasattr(X, "columns") or are_records(X) else None
        inputs = Inputs(cells.shape[1], names, reading=reading)
        if self.target is not None:
            with suppress(InputError):  # X need not have it.
                cells = cells.drop(columns=find_name(self.target, cells.columns, "X"))
        roles: Roles = self._parameters_as(Roles)
        cv = table_cv(self.cv, X, y, groups, classifies)
        if groups is not None and cv is None and roles.splitter is not None:
            cv = roles.splitter
            roles = roles.without_splitter(cells.columns)
        roles = roles.among(cells.columns, "X")
        table = read_training_frame(cells.drop(columns=roles.unread), reading, roles.categories)
        table, targets = _with_gap_codes(table, targets, reading)
        y, weights = _with_gaps_passed_over(y, targets, weights, classifies)
        gaps = tuple(dict.fromkeys(gap for column in targets.values() for gap in column.type.gaps))
        with checking_input():
            target = replace(self._target_of(y[weights > 0]), name=self.target, gaps=gaps)
        given_weights = None if sample_weight is None and weights.all() else weights
        job = table_job(table, y, target, inputs, roles, options, weights=given_weights, cv=cv, groups=groups)
        return job, weights

    def novelty(self, X: Any) -> Array:
        """Return for each row, from 0 to 1, the share of training rows that lie nearer to the rest than it does."""
        encoding = _encoding(self._model())
        table = read_later_frame(self._table(X), encoding.schema)  # Whoever asks this needs no note on odd rows.
        return self._territory().novelty(encoding.transform(table))

    def drift(self, X: Any) -> pd.DataFrame:
        """Compare the rows of X with the training rows, column by column.

        Returns
        -------
        DataFrame
            It has a row for each `column` in use. `drifted` says whether it has changed by enough to matter, and by
            more than chance explains. `size`, from 0 to 1, is the largest difference in the share of rows that have
            a gap, have a level, or lie below a value. `change` says what happened, in words.
        """
        return _encoding(self._model()).drift(self._table(X))

    def wrap(self, model: Model) -> Self:
        self._territories: dict[Resources, Territory] = {}  # Each is measured when `novelty` first needs it.
        return super().wrap(model)

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        """Rows with no target are passed over. Targets may be written as in a file, and labels in any spelling."""
        model = self._model()
        target = model.target
        cells = as_cells(plain_array(y))
        x = self._features(X)
        with checking_input():
            check_consistent_length(x, cells)
        schema = dict.fromkeys(cells.columns, target.column_type(model.inputs.reading.decimal))
        values = np.column_stack([column.values for column in read_later_frame(cells, schema).values()])
        if isinstance(target, Classes):  # A word for "missing" may be one of the classes.
            written = cells.to_numpy(dtype=object)
            values = np.where(np.isin(written.astype(str), target.names), written, values)
        known = pd.notna(values).all(axis=1)
        if not known.any():
            raise InputError("No row of y has a target, so there is nothing to score.")
        weights = check_weights(sample_weight, len(known))[known]
        return target.score(target.truth_of(values[known]), model.outputs(x[known]), weights, weights).skill

    @property
    def target_(self) -> str | None:
        return self.model_.target.name

    @property
    def features_(self) -> TableFeatures:
        model = self.model_
        keep = self._parameters_as(Roles).kept
        features = TableFeatures(
            classes=model.target.classifies, keep=keep, text=True, text_model=self.text_model, missing=self.missing
        )
        return features.wrap(_encoding(model))

    @property
    def estimator_(self) -> base.Estimator:
        model = self.model_
        return array_estimator(replace(model, inputs=Inputs(model.function.rows.shape[1])), self._options())

    # The command line's manual shows the two parts under these names.
    features = features_
    estimator = estimator_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _options(self) -> Options:
        options: Options = self._parameters_as(Options)
        return options

    def _parameters_as(self, kind: Any) -> Any:
        parameters = vars(self)
        return kind(**{field.name: parameters[field.name] for field in fields(kind) if field.name in parameters})

    @checking_input()
    def _checked_targets(self, y: Any, cells: pd.DataFrame) -> Array:
        classifies = isinstance(self, base.Classifier)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = validate_data(BaseEstimator(), y=plain_targets(y), multi_output=not classifies)
        check_consistent_length(cells, y)
        if len(y) < 2:
            raise InputError("A table needs at least 2 rows, and X has 1 sample.")
        return y

    def _features(self, X: Any) -> Array:
        x = self._model().inputs.encode(self._table(X))
        if not len(x):
            raise InputError("X has no rows. Give at least one.")
        return x

    def _table(self, X: Any) -> Any:
        """An array has the columns of training's X, in their order."""
        inputs = self.model_.inputs
        table = _as_table(X)
        if isinstance(table, np.ndarray) and not table.dtype.names:
            if table.shape[1] != inputs.width:
                expected = f"{type(self).__name__} is expecting {inputs.width} features as input"
                raise InputError(f"X has {table.shape[1]} features, but {expected}.")
            table = pd.DataFrame(table, columns=inputs.names)
        return table

    def _territory(self) -> Territory:
        model = self._model()
        if model.resources not in self._territories:
            self._territories[model.resources] = Territory(model)
        return self._territories[model.resources]


def _if_tuned(method: Callable[..., Array]) -> Any:
    """Only a fit that has left rows out can say how sure it is."""
    return available_if(lambda self: "model_" not in vars(self) or self.model_.validation is not None)(method)


class TableRegressor(base.Regressor, _OnTable):
    __doc__ = f"""Regression on a table, with no tuning. A skewed target gets a transform if that predicts better.

    `loss` says what is predicted: "squared" the mean, "absolute" the median, "quantile" the given `quantile`, and
    "poisson" a count's or a rate's mean, which is above 0. The last three take one target, and are always an average.

    {_DOCS}"""

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        centers: Any = "auto",
        local: bool | str = "auto",
        cv: Any = None,
        group: str | None = None,
        time: str | None = None,
        target: str | None = None,
        ignore: Collection[str] = (),
        keep: Collection[str] = (),
        categorical: Collection[str] = (),
        missing: Any = None,
        decimal: str | None = None,
        date_order: str | None = None,
        text_model: str | Path | None = None,
        loss: str = "squared",
        quantile: float = 0.5,
        kernel: str | Kernel | None = None,
        bandwidth: float | None = None,
        ridge: float | None = None,
        learn_features: bool | str = True,
        fit_intercept: bool = True,
        solver: str | Solver = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        dtype: str = "auto",
        device: str = "auto",
        memory: int | str = "auto",
        checkpoint: str | Path | None = None,
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.time_limit = time_limit
        self.centers = centers
        self.local = local
        self.cv = cv
        self.group = group
        self.time = time
        self.target = target
        self.ignore = ignore
        self.keep = keep
        self.categorical = categorical
        self.missing = missing
        self.decimal = decimal
        self.date_order = date_order
        self.text_model = text_model
        self.loss = loss
        self.quantile = quantile
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.ridge = ridge
        self.learn_features = learn_features
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.device = device
        self.memory = memory
        self.checkpoint = checkpoint
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    predict_interval = _if_tuned(base.predict_interval)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows that have a target, or for another `loss` D², the share of it that is saved."""
        return self._score(X, y, sample_weight)


class TableClassifier(base.Classifier, _OnTable):
    __doc__ = f"""Classification on a table, with probabilities and no tuning.

    It also takes `class_weight`, as `KernelClassifierCV` does, and for two classes a `threshold`: `predict` gives
    `classes_[1]` from that probability on. With "f1" or "balanced" it is chosen on left-out rows, for the rarer class's
    F1 or for the balanced accuracy. `threshold_` is the result. The probabilities do not change.

    {_DOCS}"""

    threshold_ = View(_threshold)

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        centers: Any = "auto",
        local: bool | str = "auto",
        cv: Any = None,
        group: str | None = None,
        time: str | None = None,
        target: str | None = None,
        ignore: Collection[str] = (),
        keep: Collection[str] = (),
        categorical: Collection[str] = (),
        missing: Any = None,
        decimal: str | None = None,
        date_order: str | None = None,
        text_model: str | Path | None = None,
        class_weight: dict[Any, float] | str | None = None,
        threshold: float | str | None = None,
        kernel: str | Kernel | None = None,
        bandwidth: float | None = None,
        ridge: float | None = None,
        learn_features: bool | str = True,
        fit_intercept: bool = True,
        solver: str | Solver = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        dtype: str = "auto",
        device: str = "auto",
        memory: int | str = "auto",
        checkpoint: str | Path | None = None,
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.time_limit = time_limit
        self.centers = centers
        self.local = local
        self.cv = cv
        self.group = group
        self.time = time
        self.target = target
        self.ignore = ignore
        self.keep = keep
        self.categorical = categorical
        self.missing = missing
        self.decimal = decimal
        self.date_order = date_order
        self.text_model = text_model
        self.class_weight = class_weight
        self.threshold = threshold
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.ridge = ridge
        self.learn_features = learn_features
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.device = device
        self.memory = memory
        self.checkpoint = checkpoint
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    predict_proba = _if_tuned(base.predict_proba)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a target. Labels match however they are spelled."""
        return self._score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags


@checking_input()
def _as_table(X: Any) -> Any:
    """Leave a frame or records as they are, and check anything else as an array."""
    X = plain_array(X)
    if sparse.issparse(X):
        raise InputError(
            "X is sparse, and a table is not. For sparse rows use KernelRegressorCV or KernelClassifierCV."
        )
    has_fields = getattr(getattr(X, "dtype", None), "names", None)
    if hasattr(X, "columns") or hasattr(X, "__arrow_c_stream__") or has_fields or are_records(X):
        return X
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)
    return check_array(X, dtype=None, ensure_all_finite=False)


def _read_targets(y: Array, reading: ReadOptions, classifies: bool) -> Table:
    """Read each target as a file's column is read."""
    cells = as_cells(y.reshape(len(y), -1))
    cells.columns = ["y"] if cells.shape[1] == 1 else [f"y_{place}" for place in range(cells.shape[1])]
    if classifies:  # Any other label is a class, since the caller has written it so.
        column = cells["y"]
        labels = blanked(column, reading.gaps).to_numpy()
        return Table(y=TypedColumn(column, ColumnType("category", gaps=reading.gaps), labels))
    targets = read_training_frame(cells if y.dtype.kind != "b" else cells.astype(float), reading)
    if any(column.type.kind != "number" for column in targets.values()):
        raise InputError("y must hold numbers. For classes, use TableClassifier.")
    return targets


def _with_gap_codes(table: Table, targets: Table, reading: ReadOptions) -> tuple[Table, Table]:
    """Look for codes such as −999 in X and y together, as in a file."""
    target_names = unique_names([*table, *targets], [])[len(table) :]
    both = with_gap_codes(Table(table | dict(zip(target_names, targets.values(), strict=True))), reading)
    for note in training_notes(both, reading):
        warn(note)
    return Table({name: both[name] for name in table}), Table({name: both[name] for name in target_names})


def _with_gaps_passed_over(y: Array, targets: Table, weights: Array, classifies: bool) -> tuple[Array, Array]:
    """Give a row with no target the weight 0, and a known row's target in its place."""
    values = np.column_stack([column.values for column in targets.values()])
    known = pd.notna(values).all(axis=1)
    if not classifies and y.dtype.kind not in "biuf":
        y = values.reshape(y.shape)
    if known.all():
        return y, weights
    if not weights[known].any():
        raise InputError("No row of y has a target, so there is nothing to learn.")
    warn(f"Skipped {(~known).sum():,} row(s) with no target: {ranges(np.flatnonzero(~known)[:10].tolist())}.")
    y = y.copy()
    y[~known] = y[known.argmax()]
    return y, weights * known


def _warn_of_dropped(inputs: Inputs) -> None:
    """A constant column could have told nothing, so it needs no warning."""
    assert inputs.encoding is not None
    dropped = [f"{quote(name)} ({reason})" for name, reason in inputs.encoding.dropped.items() if reason != "constant"]
    if dropped:
        warn(f"Dropped the column(s) {some(dropped)}. `keep` overrules, and `ignore` drops them with no warning.")
