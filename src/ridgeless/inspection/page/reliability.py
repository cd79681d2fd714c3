"""Whether the model knows how sure it is: the calibration of probabilities, and the coverage of intervals."""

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
    if evidence.bounds is not None:
        return _coverage(evidence, evidence.covered, (evidence.bounds[..., 1] - evidence.bounds[..., 0]) / 2)
    half_widths = _crossed_half_widths(model, evidence)
    return _coverage(evidence, np.abs(evidence.truth - evidence.outputs) <= half_widths, half_widths)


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


def _coverage(evidence: Evidence, covered: Array, half_widths: Array) -> Section:
    """Take the intervals of the rows that have one, overall and by quartile of each target's prediction."""
    known = ~np.isnan(half_widths[:, 0])
    outputs = evidence.outputs[known]
    weights = evidence.weights[known].repeat(half_widths.shape[1])
    ranks = outputs.argsort(axis=0, kind="stable").argsort(axis=0)
    quartiles = (4 * ranks // len(outputs)).ravel()
    parts = {"all": quartiles >= 0}
    if len(outputs) >= _FEWEST_ROWS:
        parts |= {name: quartiles == place for place, name in enumerate(_QUARTILES)}
    hits = covered[known].ravel()
    rates = {name: _rate(hits, weights, half_widths[known].ravel(), part) for name, part in parts.items()}
    return {"rates": rates, "n": len(outputs), "short": [name for name in rates if rates[name]["high"] < COVERAGE]}


def _crossed_half_widths(model: Model, evidence: Evidence) -> Array:
    """Give each left-out row the interval that the other folds' errors would set."""
    data = model.data
    assert data is not None
    assert evidence.examples is not None
    assert model.validation is not None
    sample = at_most(np.flatnonzero(data.tested[evidence.examples]), MOST_ROWS)  # Their fold is known.
    x, outputs, truth, weights = (a[sample] for a in (evidence.x, evidence.outputs, evidence.truth, evidence.weights))
    _, units = np.unique(evidence.units[sample], return_inverse=True)
    if len(sample) < _FEWEST_ROWS or not units.any():
        raise InputError("Too few rows or groups were left out to check the intervals. Give more rows, as DATA.")
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS
    geometry = model.geometry()
    distances = geometry.isolation_in_folds(x, evidence.examples[sample], [data.fold] if data.fold else [], data.rows)
    own_scale = model.validation.error_scale
    half_widths = np.full(evidence.truth.shape, np.nan)
    for fold in np.unique(folds):
        own = folds == fold
        rest = ~own
        if own_scale is None or own_scale.is_constant:
            scale = ErrorScale.constant(np.abs(truth - outputs)[rest], weights[rest])
        else:
            scale = ErrorScale.fit(x[rest], outputs[rest], truth[rest], weights[rest], distances[rest], geometry.radius)
        half_widths[sample[own]] = scale.half_widths(x[own], outputs[own], distances[own], COVERAGE)
    return half_widths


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
