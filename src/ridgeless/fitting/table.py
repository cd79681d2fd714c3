"""The one way from a table to a model, for the command line and for Python."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import InputError, checking_input
from ridgeless.fitting.automatic import Job, Options, job_for
from ridgeless.fitting.holdout import Holdout, splits_of
from ridgeless.fitting.rows import Array, Examples
from ridgeless.model.inputs import Inputs
from ridgeless.model.target import Target
from ridgeless.tables.cells import as_cells
from ridgeless.tables.encoding import Encoding, fit_encoding
from ridgeless.tables.large import LargeTable
from ridgeless.tables.roles import Roles
from ridgeless.tables.schema import Table
from ridgeless.tables.splits import Folds, HonestSplit, folds_for

_LEAST_TIME_LIMIT = 1e-3


def table_job(
    table: Table | LargeTable,
    y: Array,
    target: Target,
    inputs: Inputs,
    roles: Roles,
    options: Options,
    *,
    weights: Array | None = None,
    cv: Any = None,
    groups: Any = None,
    where: str = "X",
) -> Job:
    """Encode the table, and return the fit of its features. `cv` is an `HonestSplit` or a list of folds, if given."""
    started = time.perf_counter()
    weights = np.ones(len(y)) if weights is None else weights
    if roles.splitter is not None:
        if cv is not None or groups is not None:
            raise InputError("group and time choose the rows to hold out, and so does cv. Leave one out.")
        cv = roles.splitter
        groups = roles.groups_of(table, where)
    elif cv is None and groups is not None:
        cv = HonestSplit()
    folds = folds_for(cv, np.empty((len(y), 0)), y, groups, target.classifies)
    encoding, x = encode_table(table, y, target.classifies, roles, folds, weights > 0, groups)

    cv = honest_cv(cv, encoding)
    examples = Examples.of(x, y, weights, Inputs(x.shape[1]), lambda _: target)
    examples = examples.weighted_by_class(options.class_weight)
    holdout = Holdout.of(cv, x, y, groups if isinstance(cv, HonestSplit) else None, examples.kept, target.classifies)
    if options.time_limit is not None:
        time_left = options.time_limit - (time.perf_counter() - started)
        options = replace(options, time_limit=max(time_left, _LEAST_TIME_LIMIT))
    job = job_for(examples, holdout, options, encoding.blocks)
    return replace(job, examples=replace(job.examples, inputs=replace(inputs, steps=(encoding,))))


def table_cv(cv: Any, X: Any, y: Array, groups: Any, classifies: bool) -> Any:
    """Return `cv` as `table_job` takes it. Any other splitter runs once, on the caller's own X."""
    if cv is None or isinstance(cv, HonestSplit):
        return cv
    return splits_of(cv, X, y, groups, classifies)


def honest_cv(cv: Any, encoding: Encoding) -> Any:
    """If features use the targets, only one third of the groups can have been kept from all the others' features."""
    if isinstance(cv, HonestSplit) and cv.by == "group" and encoding.uses_targets:
        return HonestSplit(rotate=False)
    return cv


def encode_table(
    table: Table | LargeTable, y: Array, classifies: bool, roles: Roles, folds: Folds | None, kept: Array, groups: Any
) -> tuple[Encoding, Array]:
    """Encode the first copy of each `kept` row. No row then sees its copy's target, and a weight of 2 is two copies."""
    encode = partial(fit_encoding, classes=classifies, keep=roles.kept, text=True)
    if isinstance(table, LargeTable):  # Its rows are never all at hand.
        return encode(replace(table, sample=roles.features_of(table.sample)), y, folds)
    table = roles.features_of(table)
    keys = [column.values for column in table.values()]
    with checking_input():
        for part in [y] if groups is None else [y, groups]:
            keys += [column.to_numpy() for _, column in as_cells(part).items()]
        digests = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(keys))), index=False).to_numpy()
    codes, _ = pd.factorize(digests[kept])
    _, first_places = np.unique(codes, return_index=True)
    first = np.zeros(len(y), dtype=bool)
    first[np.flatnonzero(kept)[first_places]] = True
    if first.all():
        return encode(table, y, folds)

    if folds is not None:
        folds = [(source[first], served[first]) for source, served in folds]
    encoding, distinct = encode(table.take(first), y[first], folds)
    x = np.zeros((len(y), distinct.shape[1]))
    x[kept] = distinct[codes]
    return encoding.counted(table.take(kept)), x
