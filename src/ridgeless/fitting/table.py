"""The one way from a table to a model, for the command line and for Python."""

import time
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import InputError, checking_input, warn
from ridgeless.fitting.automatic import Job, Options, job_for
from ridgeless.fitting.giveaway import find_giveaways
from ridgeless.fitting.holdout import Holdout, splits_of
from ridgeless.fitting.kinship.tables import as_numbers, digest_rows, kinship_of_cells, kinship_of_large, telling_cells
from ridgeless.fitting.kinship.units import Kinship
from ridgeless.fitting.rows import Array, Examples
from ridgeless.fitting.slips import Slips, may_have_slips
from ridgeless.model.inputs import Inputs
from ridgeless.model.loss import Loss
from ridgeless.model.target import Classes, Target
from ridgeless.tables.cells import as_cells, quote
from ridgeless.tables.encoding import Encoding, fit_encoding
from ridgeless.tables.folds import Folds, folds_of_units
from ridgeless.tables.large import LargeTable
from ridgeless.tables.roles import Roles
from ridgeless.tables.schema import Table
from ridgeless.tables.splits import HonestSplit, folds_for

_LEAST_TIME_LIMIT = 1e-3
# Any loss but squares is fitted by an average, which must hold rows out.
_FEWEST_ROWS_FOR_A_LOSS = 10


@dataclass(frozen=True, eq=False)
class Survey:
    """What a table's cells show about its rows, before any feature is made from their targets."""

    y: Array  # Each slip is replaced by the value that its row suggests.
    kept: Array  # These rows have a weight.
    slips: Slips | None
    kinship: Kinship | None  # It has a unit for each kept row.
    giveaways: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, table: Table | LargeTable, y: Array, weights: Array, target: Target, roles: Roles, seeks_slips: bool
    ) -> "Survey":
        kept = weights > 0
        features = roles.features_of(table.sample if isinstance(table, LargeTable) else table)
        cells = as_numbers(features)
        if cells.empty:  # The encoding will say what is wrong.
            return cls(y, kept, None, None)
        places = table.places if isinstance(table, LargeTable) else np.arange(len(y))
        weighted_cells = cells[kept[places]]
        places = places[kept[places]]
        slips = Slips.find(weighted_cells.to_numpy(), y, places) if seeks_slips else None
        y = y if slips is None else slips.corrected(y)
        giveaways = find_giveaways(features, weighted_cells, y[places], target.classifies)
        telling = telling_cells(features, cells)
        if isinstance(table, LargeTable):
            return cls(y, kept, slips, kinship_of_large(table, telling, y, target), giveaways)
        return cls(y, kept, slips, kinship_of_cells(telling, y, weights, target), giveaways)

    @property
    def units(self) -> Array:
        """Each row's unit. A row with no weight has the first."""
        if self.kinship is None:
            return np.arange(len(self.kept))
        units = np.zeros(len(self.kept), dtype=np.intp)
        units[self.kept] = self.kinship.units
        return units

    def holdout(self, examples: Examples) -> Holdout | None:
        if self.kinship is None:
            return None
        _, units = np.unique(self.units[examples.kept], return_inverse=True)
        return Holdout.of_kinship(replace(self.kinship, units=units))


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
    seeks_slips = options.is_tuned and target.name not in roles.keep and may_have_slips(target, weights)
    weights = np.ones(len(y)) if weights is None else weights
    _check_threshold(options.threshold, target)
    target = _with_loss(target, Loss.checked(options.loss, options.quantile), y[weights > 0])
    seeks_slips &= not target.loss.aims_at_quantile  # No wild target can move a quantile far.
    if roles.splitter is not None:
        if cv is not None or groups is not None:
            raise InputError("group and time choose the rows to hold out, and so does cv. Leave one out.")
        cv = roles.splitter
        groups = roles.groups_of(table, where)
    elif cv is None and groups is not None:
        cv = HonestSplit()
    survey = Survey.of(table, y, weights, target, roles, seeks_slips)
    folds = folds_for(cv, np.empty((len(y), 0)), y, groups, target.classifies)
    encoding, x = encode_table(table, survey, target.classifies, roles, folds, groups, options.text_model)

    examples = Examples.of(x, y, weights, Inputs(x.shape[1]), lambda _: target)
    if survey.slips is not None:
        examples = survey.slips.discounted(examples)
    examples = examples.weighted_by_class(options.class_weight)
    cv = honest_cv(cv, encoding)
    given = Holdout.given(cv, x, y, groups if isinstance(cv, HonestSplit) else None, examples.kept, target.classifies)
    if options.time_limit is not None:
        time_left = options.time_limit - (time.perf_counter() - started)
        options = replace(options, time_limit=max(time_left, _LEAST_TIME_LIMIT))
    job = job_for(examples, given or survey.holdout(examples), options, encoding.blocks)
    giveaway = next((name for name in survey.giveaways if name not in (*roles.kept, *encoding.dropped)), None)
    if giveaway is not None and options.is_tuned:
        warn(
            f"Column {quote(giveaway)} all but gives the target. If it is worked out from the target, or known only "
            "afterwards, the score is false: name it in `ignore`. If it is rightly there, name it in `keep`."
        )
    examples = replace(job.examples, inputs=replace(inputs, steps=(encoding,)))
    return replace(job, examples=examples, giveaway=giveaway)


def _check_threshold(threshold: object, target: Target) -> None:
    if threshold is None:
        return
    is_probability = isinstance(threshold, Real) and 0 < float(threshold) < 1
    if not is_probability and not (isinstance(threshold, str) and threshold in ("f1", "balanced")):
        raise InputError(f"`threshold` must be a probability between 0 and 1, 'f1' or 'balanced'; got {threshold!r}.")
    if not isinstance(target, Classes):
        raise InputError("`threshold` is for two classes, and this is regression. Leave it out.")
    if len(target.classes) > 2:
        raise InputError(f"`threshold` is for two classes, and there are {len(target.classes)}. Use `class_weight`.")


def _with_loss(target: Target, loss: Loss, y: Array) -> Target:
    if loss.is_squared:
        return target
    if target.classifies:
        raise InputError("`loss` is for numbers, and the target is classes. Leave it out, or give --task regression.")
    truth = target.encode(y)
    loss.check_targets(truth)
    if len(truth) < _FEWEST_ROWS_FOR_A_LOSS:
        raise InputError(f"The {loss.name} loss needs {_FEWEST_ROWS_FOR_A_LOSS} rows or more, and has {len(truth)}.")
    if loss.name == "poisson" and not truth.any():
        raise InputError("Every target is 0, so the Poisson loss has no rate to learn.")
    return replace(target, loss=loss)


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
    table: Table | LargeTable,
    survey: Survey,
    classifies: bool,
    roles: Roles,
    folds: Folds | None,
    groups: Any,
    text_model: object = None,
) -> tuple[Encoding, Array]:
    """No row's features use the targets of its own unit. Copies are encoded once, so a weight of 2 is two of them."""
    encode = partial(fit_encoding, classes=classifies, keep=roles.kept, text=True, text_model=text_model)
    y = survey.y
    kept = survey.kept
    units = survey.units
    clusters = units if groups is None else as_cells(groups).iloc[:, 0].to_numpy()
    if isinstance(table, LargeTable):  # Its rows are never all at hand.
        sample = roles.features_of(table.sample)
        encoding, x = encode(replace(table, sample=sample), y, folds or folds_of_units(units))
        return encoding.summarised(sample, clusters[table.places], roles.time), x
    table = roles.features_of(table)
    with checking_input():
        parts = [as_cells(part) for part in (units, y, groups) if part is not None]
        digests = digest_rows(table, *(column.to_numpy() for part in parts for _, column in part.items()))
    codes, _ = pd.factorize(digests[kept])
    _, first_places = np.unique(codes, return_index=True)
    first = np.zeros(len(y), dtype=bool)
    first[np.flatnonzero(kept)[first_places]] = True
    if folds is not None:
        folds = [(source[first], served[first]) for source, served in folds]
    encoding, distinct = encode(table.take(first), y[first], folds or folds_of_units(units[first]))
    table = table.take(kept)
    encoding = encoding.summarised(table, clusters[kept], roles.time)
    if first.all():
        return encoding, distinct
    x = np.zeros((len(y), distinct.shape[1]))
    x[kept] = distinct[codes]
    return encoding.counted(table), x
