"""The rows on which a model is judged: their targets, beside what the model said without having seen them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier

from ridgeless.cli.batches import Batch
from ridgeless.cli.scores import class_names, comparable, predictions
from ridgeless.errors import InputError
from ridgeless.inspection.record import Record
from ridgeless.inspection.subject import Subject
from ridgeless.inspection.suspects import left_out_outputs
from ridgeless.storage.files import Parts
from ridgeless.tables.cells import Array
from ridgeless.tables.splits import HonestSplit

COVERAGE = 0.9
# So many given rows are scored at most. A large model gets fewer, which make about so many pairs with its own.
_FEWEST_GIVEN = 3000
_MOST_GIVEN = 20_000
_PAIRS = 6 * 10**7


@dataclass(frozen=True, eq=False)
class Evidence:
    by: str  # One of "given", "row", "group", "time", "both", "splitter", "afresh" and "unknown".
    x: Any  # These are the estimator's features.
    truth: Array  # Classes and labels are columns of 0 and 1. A class that the model lacks has no column.
    outputs: Array  # They have the shape of the truth.
    weights: Array
    clusters: Array  # The errors of rows in one cluster are not independent.
    calibrated: bool  # Whether the outputs are probabilities.
    n_all: int  # The rows are a sample of so many.
    examples: Array | None = None  # Left-out rows have these places in the model's `Record`.
    intervals: tuple[Array, Array] | None = None  # Whether each given target lies in its interval, and the width.


def task_of(model: Parts) -> str:
    if not is_classifier(model.estimator):
        return "numbers"
    return "classes" if model.estimator.multilabel_values_ is None else "labels"


def given_evidence(model: Parts, batches: Iterable[Batch]) -> Evidence:
    (x, y, count) = _sample(model, batches)
    estimator = model.estimator
    task = task_of(model)
    names = getattr(estimator, "feature_names_in_", None)
    rows = x if names is None else pd.DataFrame(x, columns=names)
    guesses = predictions(model, rows)
    calibrated = hasattr(estimator, "predict_proba")
    truth = comparable(y, guesses, model).reshape(len(y), -1)
    outputs = guesses.reshape(len(y), -1)
    if task != "numbers":
        truth = 1.0 * (truth == np.array(class_names(model), dtype=object) if task == "classes" else truth > 0)
        if calibrated:
            outputs = estimator.predict_proba(rows)
        else:  # Scores of ±1 are put on the scale of 0 and 1.
            scores = estimator.decision_function(rows)
            outputs = (1 + np.outer(scores, [-1, 1])) / 2 if scores.ndim == 1 else scores
            outputs = (1 + outputs) / 2 if task == "labels" else outputs
    intervals = None
    if hasattr(estimator, "predict_interval"):
        lower, upper = np.moveaxis(estimator.predict_interval(rows, COVERAGE).reshape(*truth.shape, 2), -1, 0)
        intervals = (lower <= truth) & (truth <= upper), upper - lower
    each = np.arange(len(y))
    return Evidence("given", x, truth, outputs, np.ones(len(y)), each, calibrated, count, None, intervals)


def left_out_evidence(model: Parts, subject: Subject) -> Evidence:
    """Take the predictions behind the score of `fit`. If it made none, each row is left out now."""
    estimator = model.estimator
    record = subject.record
    if record is None:
        raise InputError(
            "This model's file holds no training rows with their targets: it has centres, was compressed, or is an "
            "unfinished fit from an earlier release. To judge it, give the report rows that it has not seen, as DATA."
        )
    if subject.scored is not None and record.tested.any():
        outputs = subject.scored()
        by = _left_out_by(estimator, record)
        examples = np.flatnonzero(~np.isnan(outputs[:, 0]))
        outputs = outputs[examples]
    else:
        examples = np.arange(len(record.rows))
        by = "afresh"
        outputs = left_out_outputs(subject)
    x, targets, weights = subject.examples(examples)
    clusters = (record.rows if record.groups is None else record.groups)[examples]
    truth = subject.as_outputs(targets)
    return Evidence(by, x, truth, outputs, weights, clusters, subject.calibrated, len(examples), examples)


def share_seen(model: Parts, evidence: Evidence) -> float:
    """Return the share of the given rows that are among the model's own, going by a random projection of each."""
    rows = model.estimator.X_fit_
    rng = np.random.default_rng(0)
    direction = rng.normal(size=rows.shape[1])
    if model.features is not None:  # A training row's features that use targets were made from the other rows.
        suffixes = [suffix for column in model.features.columns_ for one in column.encoders for suffix in one.suffixes]
        direction *= [not suffix.startswith((":mean_target_", ":score_")) for suffix in suffixes]
    own = np.sort(rows @ direction)
    given = evidence.x @ direction
    slack = 1e-9 * (own[-1] - own[0])
    return float(np.mean(own.searchsorted(given - slack) < own.searchsorted(given + slack, "right")))


def _left_out_by(estimator: Any, record: Record) -> str:
    if isinstance(cv := getattr(estimator, "cv", None), HonestSplit):
        return cv.by
    if not hasattr(estimator, "record_"):
        return "unknown"
    return "row" if record.split is None else "splitter"


def _sample(model: Parts, batches: Iterable[Batch]) -> tuple[Any, Array, int]:
    """Return the features and the targets of a uniform sample, and the count of all rows. Memory stays bounded."""
    xs = list[Any]()
    ys = list[Array]()
    keys = np.empty(0)
    count = 0
    rng = np.random.default_rng(0)
    most = min(max(_PAIRS // model.estimator.X_fit_.shape[0], _FEWEST_GIVEN), _MOST_GIVEN)
    for batch in batches:
        x = model.encode(batch.x)
        count = count + len(batch.y)
        x = sparse.vstack([*xs, x], format="csr") if sparse.issparse(x) else np.vstack([*xs, x])
        keys = np.concatenate([keys, rng.random(len(batch.y))])
        kept = np.sort(keys.argsort()[:most])
        xs = [x[kept]]
        ys = [np.concatenate([*ys, batch.y])[kept]]
        keys = keys[kept]
    return xs[0], ys[0], count
