"""Why a model predicts what it does for some rows: each column's part, and the training rows behind it."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.inspection.refits import closed_forms, warn_if_renumbered
from ridgeless.inspection.requirements import dense, owners, require_narrow
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.target import Classes

_PREDICTIONS_EACH_ROW = 4096
_FEWEST_PATHS = 16
_MOST_PATHS = 256
_BACKGROUND_CANDIDATES = 2048
_BATCH_ENTRIES = 2**22
_ROWS_SOLVED_TOGETHER = 128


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


def explain_rows(model: Model, x: Array, target: int = 0, top: int = 5) -> Explanation:
    """Walk from training rows to each row of x, one whole column at a time, and credit each step to its column."""
    require_narrow(model)
    n_targets = 1 if isinstance(model.target, Classes) else model.target.n_columns
    if not (isinstance(target, Integral) and 0 <= target < n_targets):
        raise InputError(f"target must be a whole number from 0 to {n_targets - 1}; got {target!r}.")
    if not (isinstance(top, Integral) and top >= 0):
        raise InputError(f"top must be a whole number from 0 up; got {top!r}.")
    names = list(model.inputs.places)
    count = len(names)
    outputs = model.outputs(x)
    chosen = model.target.chosen(outputs) if isinstance(model.target, Classes) else np.full(len(outputs), target)
    n_orders = int(np.clip(_PREDICTIONS_EACH_ROW // count, _FEWEST_PATHS, _MOST_PATHS)) // 2
    starts = _background(model, 2 * n_orders, target)
    # Each order is also walked backwards, which cancels much of the sampling error.
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(count), (n_orders, 1)), axis=1)
    turns = np.stack([turns, count - 1 - turns], axis=1).reshape(-1, count)
    at_starts = model.outputs(starts)
    parts = np.zeros((len(outputs), count))
    for place, output in enumerate(chosen):
        walks = _walk(model, dense(x[[place]]), starts, turns, output)
        steps = np.diff(walks, axis=1, prepend=at_starts[:, [output]], append=outputs[place, output])
        parts[place] = np.take_along_axis(steps, turns, axis=1).mean(axis=0)
    return Explanation(
        prediction=outputs[np.arange(len(chosen)), chosen],
        baseline=at_starts.mean(axis=0)[chosen],
        parts=pd.DataFrame(parts, columns=names),
        label=model.target.classes[chosen] if isinstance(model.target, Classes) else None,
        influences=_influences(model, x, target, top),
    )


def _background(model: Model, count: int, target: int) -> Array:
    """Pick rows at even steps through the weighted predictions, so that their mean is close to that of all rows."""
    geometry = model.geometry()
    places = geometry.places(_BACKGROUND_CANDIDATES)
    outputs = model.outputs(geometry.rows[places])
    levels = outputs.argmax(axis=1) if isinstance(model.target, Classes) else outputs[:, target]
    places = places[levels.argsort(kind="stable")]
    totals = geometry.weights[places].cumsum()
    picked = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
    return dense(geometry.rows[places[picked]])


def _walk(model: Model, row: Array, starts: Array, turns: Array, output: int) -> Array:
    """Return the output after each step but the last. On path p, column j takes the row's value at step turns[p, j]."""
    n_paths, count = turns.shape
    found = np.empty(n_paths * (count - 1))
    if len(found):
        columns = owners(model)
        path, step = np.divmod(np.arange(len(found)), count - 1)
        for part in spans(len(found), max(_BATCH_ENTRIES // len(columns), 1)):
            taken = turns[path[part]][:, columns] <= step[part, None]
            found[part] = model.outputs(np.where(taken, row, starts[path[part]]))[:, output]
    return found.reshape(n_paths, count - 1)


def _influences(model: Model, x: Array, target: int, top: int) -> pd.DataFrame | None:
    data = model.data
    if data is None or not top:
        return None
    warn_if_renumbered(data)
    forms = replace(closed_forms(model), equations=model.function.equations_of(target))
    geometry = model.geometry()
    # The copies of a row share its weight.
    shares = data.weights / geometry.weights[data.rows]
    if isinstance(model.target, Classes):
        labels = model.target.classes[model.target.truth(data.targets).argmax(axis=1)]
    else:
        labels = model.target.truth(data.targets)[:, target]
    frames = []
    for part in spans(x.shape[0], max(min(_ROWS_SOLVED_TOGETHER, _BATCH_ENTRIES // len(shares)), 1)):
        weights = forms.smoother(geometry, x[part], target)[:, data.rows] * shares
        best = (-np.abs(weights)).argsort(axis=1, kind="stable")[:, :top]
        query = np.arange(len(best)).repeat(best.shape[1])
        examples = best.ravel()
        frame = {
            "query": query + part.start,
            "row": data.positions[examples],
            "weight": weights[query, examples],
            "label": labels[examples],
        }
        frames.append(pd.DataFrame(frame))
    return pd.concat(frames, ignore_index=True)
