"""Why a model predicts what it does for some rows: each column's part, and the training rows behind it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ridgeless.inspection.subject import Subject, dense
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array

# A row takes about so many predictions, along a number of paths within these bounds.
_PREDICTIONS = 4096
_FEWEST_PATHS = 16
_MOST_PATHS = 256
_CANDIDATES = 2048
_BATCH_ENTRIES = 2**22
_SOLVED_TOGETHER = 128


@dataclass(frozen=True, eq=False)
class Explanation:
    """The reasons for some predictions.

    Attributes
    ----------
    prediction : ndarray of shape (n_rows,)
        The predicted number, or the probability of the predicted class. An untuned classifier gives its score.
    baseline : ndarray of shape (n_rows,)
        The mean of the same over a sample of the training rows.
    parts : DataFrame of shape (n_rows, n_columns)
        Each column's Shapley value. A row adds up to `prediction - baseline`.
    label : ndarray of shape (n_rows,) or None
        The predicted class.
    influences : DataFrame or None
        For each row of X (`query`), the training rows (`row`) of the largest `weight`, with their `label`. A score is
        the sum of all training targets times their weights. A model with centres has none.
    """

    prediction: Array
    baseline: Array
    parts: pd.DataFrame
    label: Array | None
    influences: pd.DataFrame | None


def explain_rows(subject: Subject, x: Array, target: int = 0, top: int = 5) -> Explanation:
    """Walk from training rows to each row of x, one whole column at a time, and credit each step to its column."""
    subject.require_narrow()
    outputs = subject.predict(x)
    count = len(subject.columns)
    chosen = np.full(len(outputs), target) if subject.classes is None else outputs.argmax(axis=1)
    paths = int(np.clip(_PREDICTIONS // count, _FEWEST_PATHS, _MOST_PATHS)) // 2
    starts = _background(subject, 2 * paths, target)
    # Each order is also walked backwards, which cancels much of the sampling error.
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(count), (paths, 1)), axis=1)
    turns = np.stack([turns, count - 1 - turns], axis=1).reshape(-1, count)
    at_starts = subject.predict(starts)
    parts = np.zeros((len(outputs), count))
    for place, output in enumerate(chosen):
        walks = _walk(subject, dense(x[[place]]), starts, turns, output)
        steps = np.diff(walks, axis=1, prepend=at_starts[:, [output]], append=outputs[place, output])
        parts[place] = np.take_along_axis(steps, turns, axis=1).mean(axis=0)
    return Explanation(
        outputs[np.arange(len(chosen)), chosen],
        at_starts.mean(axis=0)[chosen],
        pd.DataFrame(parts, columns=list(subject.columns)),
        None if subject.classes is None else subject.classes[chosen],
        _influences(subject, x, target, top),
    )


def _background(subject: Subject, count: int, target: int) -> Array:
    """Pick rows at even steps through the weighted predictions, so that their mean is close to that of all rows."""
    geometry = subject.geometry
    places = geometry.places(_CANDIDATES)
    outputs = subject.predict(geometry.rows[places])
    places = places[(outputs[:, target] if subject.classes is None else outputs.argmax(axis=1)).argsort(kind="stable")]
    totals = geometry.weights[places].cumsum()
    return dense(geometry.rows[places[np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])]])


def _walk(subject: Subject, row: Array, starts: Array, turns: Array, output: int) -> Array:
    """Return the output after each step but the last. On path p, column j takes the row's value at step turns[p, j]."""
    (paths, count) = turns.shape
    owners = subject.owners()
    path, step = np.divmod(np.arange(paths * (count - 1)), max(count - 1, 1))
    found = np.empty(len(path))
    for part in spans(len(path), max(_BATCH_ENTRIES // len(owners), 1)) if len(path) else ():
        taken = turns[path[part]][:, owners] <= step[part, None]
        found[part] = subject.predict(np.where(taken, row, starts[path[part]]))[:, output]
    return found.reshape(paths, count - 1)


def _influences(subject: Subject, x: Array, target: int, top: int) -> pd.DataFrame | None:
    record = subject.record
    if record is None or subject.smoother is None or not top:
        return None
    # The copies of a row share its weight.
    shares = record.weights / np.bincount(record.rows, record.weights)[record.rows]
    frames = []
    labels = record.targets[:, target] if subject.classes is None else subject.classes[record.targets]
    for part in spans(x.shape[0], max(min(_SOLVED_TOGETHER, _BATCH_ENTRIES // len(shares)), 1)):
        weights = subject.smoother(x[part], target)[:, record.rows] * shares
        best = (-np.abs(weights)).argsort(axis=1, kind="stable")[:, :top]
        query = np.arange(len(best)).repeat(best.shape[1])
        flat = best.ravel()
        found = {"row": record.positions[flat], "weight": weights[query, flat], "label": labels[flat]}
        frames.append(pd.DataFrame({"query": query + part.start} | found))
    return pd.concat(frames, ignore_index=True)
