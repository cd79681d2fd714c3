"""The training rows whose labels disagree most with what the other rows predict."""

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.inspection.importances import FITTED_ROWS
from ridgeless.inspection.intervals import MOST_ROWS, ErrorScale
from ridgeless.inspection.record import Record, at_most
from ridgeless.inspection.subject import Subject
from ridgeless.model.expansion import Array

_FOLDS = 5
# Where a row's copies disagree, the prediction from the other rows has the say of so many copies.
_SAY = 2


def find_suspects(subject: Subject) -> pd.DataFrame:
    record = subject.require_record("Suspects")
    outputs = left_out_outputs(subject)
    truth = subject.as_outputs(record.targets)
    outputs = _with_copies(outputs, truth, record)
    each = np.arange(len(truth))
    if subject.classes is not None:
        margins = np.where(truth > 0, -np.inf, outputs).max(axis=1) - outputs[each, record.targets]
        labels = subject.classes[record.targets]
        suggested = subject.classes[outputs.argmax(axis=1)]
        # An untuned classifier's scores may overshoot 0 and 1.
        found = {"label": labels, "suggested": suggested, "score": (1 + margins / max(np.abs(margins).max(), 1)) / 2}
    else:
        scores = np.abs(truth - outputs) / _usual_errors(subject, record, outputs)
        worst = scores.argmax(axis=1)
        found = {"label": truth[each, worst], "suggested": outputs[each, worst], "score": scores[each, worst]}
        found |= {"target": worst} if truth.shape[1] > 1 else {}
    frame = pd.DataFrame({"row": record.positions} | found)
    return frame.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def left_out_outputs(subject: Subject) -> Array:
    """Return the outputs of every example from a fit without it or its copies."""
    record = subject.require_record("Left-out predictions")
    if not record.rows.any():
        raise InputError("Leaving rows out needs at least 2 distinct rows, and the model has one.")
    assert subject.refit is not None
    outputs = np.array(subject.left_out()) if subject.left_out else np.nan * subject.as_outputs(record.targets)
    unknown = np.isnan(outputs[:, 0])
    for train, test in record.random_folds(unknown, _FOLDS) if unknown.any() else ():
        predict = subject.refit(*subject.examples(at_most(train, FITTED_ROWS)))
        outputs[test] = predict(subject.examples(test)[0])
    return outputs


def _with_copies(outputs: Array, truth: Array, record: Record) -> Array:
    """Let a row's other copies vote if they disagree. Copies that agree may be one mistake, repeated."""
    rows = record.rows
    totals = np.zeros((record.rows.max() + 1, truth.shape[1]))
    np.add.at(totals, rows, truth)
    first = np.unique(rows, return_index=True)[1]
    conflicts = np.isin(rows, rows[(truth != truth[first[rows]]).any(axis=1)])
    voted = (_SAY * outputs + totals[rows] - truth) / (_SAY + np.bincount(rows)[rows, None] - 1)
    return np.where(conflicts[:, None], voted, outputs)


def _usual_errors(subject: Subject, record: Record, outputs: Array) -> Array:
    """Mix each row's own scale with the mean error, so that a slight miss in a quiet region does not come first."""
    geometry = subject.geometry
    sample = at_most(np.arange(len(outputs)), MOST_ROWS)
    distances = geometry.isolation(geometry.rows)[record.rows]
    (x, targets, weights) = subject.examples(sample)
    scale = ErrorScale.fit(x, outputs[sample], targets, weights, distances[sample], geometry.radius)
    scales = [
        scale(geometry.rows[record.rows[part]], outputs[part], distances[part])
        for part in np.array_split(np.arange(len(outputs)), -(-len(outputs) // MOST_ROWS))
    ]
    return ((np.concatenate(scales) + scale.units) / 2).clip(min=np.finfo(np.float64).tiny)
