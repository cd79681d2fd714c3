"""The training rows whose labels disagree most with what the other rows predict."""

import math

import numpy as np
import pandas as pd
from scipy.special import expit

from ridgeless.inspection.refits import features_of, left_out_outputs
from ridgeless.inspection.requirements import require_data
from ridgeless.model.expansion import Array
from ridgeless.model.intervals import MOST_ROWS, ErrorScale
from ridgeless.model.model import Model
from ridgeless.model.spread import Whereabouts
from ridgeless.model.target import Classes
from ridgeless.model.training_rows import TrainingRows, at_most

# Where a row's copies disagree, the prediction from the other rows has this many votes beside theirs.
_VOTES_OF_OTHER_ROWS = 2
_STEEPNESS_OF_DOUBT = 6


def find_suspects(model: Model) -> pd.DataFrame:
    data = require_data(model, "Suspects")
    truth = model.target.truth(data.targets)
    outputs = _with_copies(left_out_outputs(model), truth, data.rows)
    each = np.arange(len(truth))
    frame = pd.DataFrame({"row": data.positions})
    if isinstance(model.target, Classes):
        places = truth.argmax(axis=1)
        frame["label"] = model.target.classes[places]
        frame["suggested"] = model.target.classes[outputs.argmax(axis=1)]
        frame["score"] = _doubts(outputs[each, places], places)
    else:
        scores = np.abs(truth - outputs) / _usual_errors(model, data, truth, outputs)
        worst = scores.argmax(axis=1)
        frame["label"] = truth[each, worst]
        frame["suggested"] = outputs[each, worst]
        frame["score"] = scores[each, worst]
        if truth.shape[1] > 1:
            frame["target"] = worst
    return frame.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def as_in_file(frame: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Give the training rows of suspects or influences their file's numbers, and classes its spelling."""
    data = require_data(model, "Training rows' numbers")
    frame = frame.copy()
    if data.file_rows is not None:
        frame["row"] = data.file_rows[np.searchsorted(data.positions, frame["row"])]
    for name in frame.columns.intersection(["label", "suggested"]):
        frame[name] = model.target.spelled(frame[name].to_numpy())
    return frame


def _doubts(own: Array, classes: Array) -> Array:
    """Set each label's own output against what is usual for its class. At half of that, the doubt is ½."""
    by_class = pd.Series(own).groupby(classes)
    usual = np.maximum(by_class.transform("median"), by_class.transform("size") / len(own))
    return expit(_STEEPNESS_OF_DOUBT * (0.5 - own / np.asarray(usual)))


def _with_copies(outputs: Array, truth: Array, rows: Array) -> Array:
    """Let a row's other copies vote if they disagree. Copies that agree may be one mistake, repeated."""
    totals = np.zeros((rows.max() + 1, truth.shape[1]))
    np.add.at(totals, rows, truth)
    _, first = np.unique(rows, return_index=True)
    differs = (truth != truth[first[rows]]).any(axis=1)
    conflicts = np.isin(rows, rows[differs])
    votes = _VOTES_OF_OTHER_ROWS + np.bincount(rows)[rows, None] - 1
    voted = (_VOTES_OF_OTHER_ROWS * outputs + totals[rows] - truth) / votes
    return np.where(conflicts[:, None], voted, outputs)


def _usual_errors(model: Model, data: TrainingRows, truth: Array, outputs: Array) -> Array:
    """Mix each row's own scale with the mean error, so that a slight miss in a quiet region does not come first."""
    surveyor = model.surveyor()
    everyone = np.arange(len(outputs))
    sample = at_most(everyone, MOST_ROWS)

    def where(places: Array) -> Whereabouts:
        return surveyor.of_new(features_of(model, data, places), with_deviations=False)

    radius = surveyor.geometry.radius
    _, units = np.unique(outputs[sample], axis=0, return_inverse=True)  # Copies of a row have one prediction.
    scale = ErrorScale.fit(where(sample), outputs[sample], truth[sample], data.weights[sample], units.ravel(), radius)
    parts = np.array_split(everyone, math.ceil(len(everyone) / MOST_ROWS))
    scales = [scale(where(part), outputs[part]) for part in parts]
    return ((np.concatenate(scales) + scale.units) / 2).clip(min=np.finfo(np.float64).tiny)
