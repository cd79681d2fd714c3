"""Partial dependence: the mean prediction when one column is given the same value in every row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgeless.errors import InputError
from ridgeless.inspection.evidence import Evidence
from ridgeless.inspection.page.axes import Axis
from ridgeless.inspection.page.scores import Section
from ridgeless.inspection.refits import features_of
from ridgeless.inspection.requirements import dense, require_narrow
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.training_rows import at_most
from ridgeless.tables.columns import Column
from ridgeless.tables.encoders import Missing, Number, OneHot, TargetMean

_PANELS = 6
_SERIES = 4
_LEVELS = 8
_GRID = 20
_BINS = 24
_COUNTED_ROWS = 2000
# A large model's mean is over fewer rows, so that their pairs with its own stay few.
_FEWEST_AVERAGED = 50
_MOST_AVERAGED = 150
_PAIRS = 10**6


@dataclass(frozen=True, eq=False)
class _Sweep:
    places: list[int]
    features: Array  # For each value that is tried, the features at the `places` are these.
    panel: Section


def effects(model: Model, evidence: Evidence, ranked: list[Any], names: list[str]) -> Section:
    """Sweep the first of the `ranked` columns that have values to sweep, on training rows if the model has them."""
    require_narrow(model)
    inputs = model.inputs
    rows = _unscaled_rows(model, evidence)
    columns = {} if inputs.encoding is None else {column.name: column for column in inputs.encoding.columns}
    places = inputs.places
    series = _series(model.target.kind, evidence)
    count = min(max(_PAIRS // model.function.rows.shape[0], _FEWEST_AVERAGED), _MOST_AVERAGED)
    background = rows[at_most(np.arange(len(rows)), count)]
    panels: list[Section] = []
    skipped = []
    for name in ranked:
        if len(panels) == _PANELS:
            break
        sweep = _sweep(columns.get(name), places[name], rows)
        if sweep is None:
            skipped.append(name)
            continue
        x = np.tile(background, (len(sweep.features), 1))
        x[:, sweep.places] = sweep.features.repeat(len(background), axis=0)
        means = model.outputs(inputs.scaled(x)).reshape(len(sweep.features), len(background), -1).mean(axis=1)
        panels.append(sweep.panel | {"name": name, "curves": means[:, series].T.tolist()})
    kind = "share" if model.target.calibrated else "number"
    return {
        "panels": panels,
        "skipped": skipped,
        "axis": Axis.around(np.hstack([panel["curves"] for panel in panels]), kind) if panels else None,
        "series": [names[place] for place in series],
        "n_averaged": len(background),
        "n_counted": len(rows),
        "on_training": model.data is not None,
    }


def _unscaled_rows(model: Model, evidence: Evidence) -> Array:
    scalers = model.inputs.scalers
    if not all(hasattr(scaler, "inverse_transform") for scaler in scalers):
        raise InputError("The model scales each row to one length, so the columns' own values cannot be had back.")
    data = model.data
    if data is None:
        rows = dense(evidence.x[at_most(np.arange(len(evidence.truth)), _COUNTED_ROWS)])
    else:
        rows = dense(features_of(model, data, at_most(np.arange(len(data.rows)), _COUNTED_ROWS)))
    for scaler in reversed(scalers):
        rows = np.asarray(scaler.inverse_transform(rows))
    return rows


def _series(task: str, evidence: Evidence) -> list[int]:
    """Choose the outputs to draw: the first target, the second of two classes, or the commonest classes."""
    if task == "numbers" or (task == "classes" and evidence.truth.shape[1] == 2):
        return [int(task == "classes")]
    return sorted(np.argsort(-evidence.truth.sum(axis=0), kind="stable")[:_SERIES].tolist())


def _sweep(column: Column | None, places: list[int], rows: Array) -> _Sweep | None:
    """The model holds features alone, so a column's values are read back from them. Free text has none."""
    own = rows[:, places]
    if column is None:
        grid, panel = _grid(own[:, 0], "number")
        return _Sweep(places, grid[:, None], panel)
    first = column.encoders[0]
    present = own[own[:, -1] < 0.5] if Missing() in column.encoders else own
    if isinstance(first, OneHot) and first.levels:
        shares = own[:, first.places].mean(axis=0)
        commonest = np.argsort(-shares, kind="stable")[:_LEVELS]
        grid = np.array(first.levels, dtype=object)[commonest]
        levels = [((first.spellings or first.levels)[place], shares[place]) for place in commonest]
        panel = {"levels": levels, "is_cut": len(column.levels) > _LEVELS, "n_spanned": 0}
    elif isinstance(first, TargetMean):  # The rows do not say which level each has, so a range of levels is shown.
        ranked = np.argsort(-np.array(first.means)[:, 0], kind="stable")
        chosen = ranked[np.unique(np.linspace(0, len(ranked) - 1, _LEVELS).astype(int))]
        grid = np.array(first.levels, dtype=object)[chosen]
        panel = {"levels": [(level, None) for level in grid], "is_cut": False, "n_spanned": len(ranked)}
    elif isinstance(first, Number) and len(present):
        shifted = present[:, 0] * first.scale + first.mean
        values = first.median + (shifted if first.knee is None else first.knee * np.sinh(shifted))
        # Rounding gives back the very amounts that have a mean target.
        grid, panel = _grid(values.round(11 - int(np.log10(np.abs(values).max() or 1))), column.kind)
        if column.kind == "date":  # Its cycles would swamp a coarse grid, so each row keeps its own season and hour.
            return _Sweep(places[:1], first(grid), panel)
    else:
        return None
    return _Sweep(places, np.hstack([encoder(grid) for encoder in column.encoders]), panel)


def _grid(values: Array, kind: str) -> tuple[Array, Section]:
    """Choose values that occur, from the 1st to the 99th percentile, and count the rows along that range."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _GRID:
        grid = distinct
        axis = Axis.around(distinct, kind)
        bars = [(axis(value) - 1.5, 3.0, count) for value, count in zip(distinct, counts / counts.max(), strict=True)]
    else:
        low, high = np.quantile(values, [0.01, 0.99], method="nearest")
        if low == high:
            low, high = distinct[[0, -1]]
        grid = np.unique(distinct[distinct.searchsorted(np.linspace(low, high, _GRID))])
        axis = Axis.around(grid, kind)
        counts, edges = np.histogram(values, _BINS, (low, high))
        width = axis(edges[1]) - axis(edges[0])
        bars = [(axis(edge), 0.9 * width, count) for edge, count in zip(edges, counts / counts.max(), strict=False)]
    return grid, {"grid": grid.tolist(), "axis": axis, "bars": bars}
