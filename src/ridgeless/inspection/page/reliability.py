"""Whether the model knows how sure it is: the calibration of probabilities, and the coverage of intervals."""

from dataclasses import replace

import numpy as np

from ridgeless.errors import InputError
from ridgeless.inspection.evidence import COVERAGE, Evidence
from ridgeless.inspection.page.scores import Section
from ridgeless.model.expansion import Array
from ridgeless.model.intervals import MOST_ROWS, ErrorScale
from ridgeless.model.model import Model
from ridgeless.model.training_rows import at_most

_FOLDS = 5
_FEWEST_ROWS = 20
_SMALLEST_BIN = 10
_BIN_EDGES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# A smaller gap between a bin's probability and its rate does not matter.
_SLACK = 0.02
_QUARTILES = ("lowest", "second", "third", "highest")


def reliability(model: Model, evidence: Evidence) -> Section:
    if model.target.classifies:
        return _calibration(model, evidence)
    if not model.has_intervals:
        raise InputError(
            "This model gives no intervals to check. One that is tuned on left-out rows does, as from ridgeless "
            "fit without both --bandwidth and --ridge."
        )
    if evidence.bounds is None:
        evidence = replace(evidence, bounds=_crossed_bounds(model, evidence))
    return _coverage(evidence)


def _calibration(model: Model, evidence: Evidence) -> Section:
    """With two classes the second's probability is checked, with more the likeliest's, and with labels each one's."""
    if not model.target.calibrated:
        raise InputError(
            "This model gives no probabilities to check. One that chooses its own settings does: fit it again "
            "without both --bandwidth and --ridge."
        )
    n_rows, n_outputs = evidence.outputs.shape
    weights = evidence.weights
    if model.target.kind == "labels":
        said = evidence.outputs.ravel()
        happened = evidence.truth.ravel()
        weights = weights.repeat(n_outputs)
    else:
        columns = evidence.outputs.argmax(axis=1) if n_outputs > 2 else 1
        said = evidence.outputs[np.arange(n_rows), columns]
        happened = evidence.truth[np.arange(n_rows), columns]
    places = _BIN_EDGES.searchsorted(said)
    bins = [_rate(happened, weights, said, places == place) for place in np.unique(places)]
    gap = sum(one["share"] * abs(one["rate"] - one["mean"]) for one in bins)
    large = [one for one in bins if one["n"] >= _SMALLEST_BIN]
    off = any(not one["low"] - _SLACK <= one["mean"] <= one["high"] + _SLACK for one in large)
    return {"bins": bins, "gap": gap, "off": off, "smallest": _SMALLEST_BIN}


def _coverage(evidence: Evidence) -> Section:
    """Take the intervals of the rows that have one, overall and by quartile of each target's prediction."""
    assert evidence.bounds is not None
    half_widths = (evidence.bounds[..., 1] - evidence.bounds[..., 0]) / 2
    known = ~np.isnan(half_widths[:, 0])
    outputs = evidence.outputs[known]
    weights = evidence.weights[known].repeat(half_widths.shape[1])
    ranks = outputs.argsort(axis=0, kind="stable").argsort(axis=0)
    quartiles = (4 * ranks // len(outputs)).ravel()
    parts = {"all": quartiles >= 0}
    if len(outputs) >= _FEWEST_ROWS:
        parts |= {name: quartiles == place for place, name in enumerate(_QUARTILES)}
    hits = evidence.covered[known].ravel()
    rates = {name: _rate(hits, weights, half_widths[known].ravel(), part) for name, part in parts.items()}
    return {"rates": rates, "n": len(outputs), "short": [name for name in rates if rates[name]["high"] < COVERAGE]}


def _crossed_bounds(model: Model, evidence: Evidence) -> Array:
    """Give each left-out row the interval that the other folds' errors would set."""
    data = model.data
    assert data is not None
    assert evidence.examples is not None
    assert model.validation is not None
    sample = at_most(np.flatnonzero(data.tested[evidence.examples]), MOST_ROWS)  # Their fold is known.
    outputs, truth, weights = (part[sample] for part in (evidence.outputs, evidence.truth, evidence.weights))
    _, units = np.unique(evidence.units[sample], return_inverse=True)
    if len(sample) < _FEWEST_ROWS or not units.any():
        raise InputError("Too few rows or groups were left out to check the intervals. Give more rows, as DATA.")
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS
    surveyor = model.surveyor()
    where = surveyor.of_left_out(data, evidence.examples[sample], [data.fold] if data.fold else [])
    own_scale = model.validation.error_scale
    bounds = np.full((*evidence.truth.shape, 2), np.nan)
    for fold in np.unique(folds):
        own = folds == fold
        rest = ~own
        if own_scale is None or own_scale.is_constant:
            scale = ErrorScale.constant((truth - outputs)[rest], weights[rest])
        else:
            radius = surveyor.geometry.radius
            scale = ErrorScale.fit(where[rest], outputs[rest], truth[rest], weights[rest], units[rest], radius)
        bounds[sample[own]] = model.within_bounds(scale.bounds(where[own], outputs[own], COVERAGE))
    return bounds


def _rate(hits: Array, weights: Array, values: Array, part: Array) -> Section:
    """Return the share of hits in a part, Wilson's bounds at two standard errors, and the part's mean value."""
    own = weights[part]
    rate = np.average(hits[part], weights=own)
    n = own.sum() ** 2 / (own @ own)
    centre = (n * rate + 2) / (n + 4)
    half = 2 * np.sqrt(max(n * rate * (1 - rate), 0) + 1) / (n + 4)
    return {
        "rate": rate,
        "low": centre - half,
        "high": centre + half,
        "mean": np.average(values[part], weights=own),
        "n": len(own),
        "share": own.sum() / weights.sum(),
    }
