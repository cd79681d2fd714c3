"""Whether the model knows how sure it is: the calibration of probabilities, and the coverage of intervals."""

import numpy as np

from ridgeless.errors import InputError
from ridgeless.fitting.selection.calibration import half_widths
from ridgeless.inspection.intervals import MOST_ROWS, ErrorScale
from ridgeless.inspection.page.evidence import COVERAGE, Evidence
from ridgeless.inspection.page.scores import Section
from ridgeless.inspection.record import at_most
from ridgeless.inspection.subject import Subject
from ridgeless.tables.cells import Array

_FOLDS = 5
_FEWEST_ROWS = 20
_SMALLEST_BIN = 10
_EDGES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def calibration(evidence: Evidence, task: str) -> Section:
    """With two classes the second's probability is checked, with more the likeliest's, and with labels each one's."""
    if not evidence.calibrated:
        raise InputError(
            "This model gives no probabilities to check. One that chooses its own settings does: fit it again "
            "without both --bandwidth and --ridge."
        )
    said = evidence.outputs
    happened = evidence.truth
    weights = evidence.weights
    if task == "labels":
        said, happened, weights = said.ravel(), happened.ravel(), weights.repeat(np.size(said, 1))
    else:
        chosen = np.arange(len(said)), said.argmax(axis=1) if np.size(said, 1) > 2 else 1
        said = said[chosen]
        happened = happened[chosen]
    places = _EDGES.searchsorted(said)
    bins = [_rate(happened, weights, said, places == place) for place in np.unique(places)]
    gap = sum(one["share"] * abs(one["rate"] - one["mean"]) for one in bins)
    # A bin is off if chance does not explain its gap, and the gap and the bin are large enough to matter.
    off = any(not one["low"] - 0.02 <= one["mean"] <= one["high"] + 0.02 for one in bins if one["n"] >= _SMALLEST_BIN)
    return {"bins": bins, "gap": gap, "off": off, "smallest": _SMALLEST_BIN}


def coverage(evidence: Evidence, covered: Array, widths: Array) -> Section:
    """Take the intervals of the rows that have one, overall and by quartile of each target's prediction."""
    known = ~np.isnan(widths[:, 0])
    outputs = evidence.outputs[known]
    weights = evidence.weights[known].repeat(widths.shape[1])
    quartiles = (4 * outputs.argsort(axis=0, kind="stable").argsort(axis=0) // len(outputs)).ravel()
    hits = covered[known].ravel()
    halves = widths[known].ravel() / 2
    parts = {name: quartiles == place for place, name in enumerate(["lowest", "second", "third", "highest"])}
    parts = {"all": quartiles >= 0} | (parts if len(outputs) >= _FEWEST_ROWS else {})
    rates = {name: _rate(hits, weights, halves, part) for name, part in parts.items()}
    return {"rates": rates, "n": len(outputs), "short": [name for name in rates if rates[name]["high"] < COVERAGE]}


def crossed_intervals(subject: Subject, evidence: Evidence, adapt: bool) -> tuple[Array, Array]:
    """Give each left-out row the interval that the other folds' errors would set. Return the hits and the widths."""
    record = subject.record
    geometry = subject.geometry
    assert record is not None
    assert evidence.examples is not None
    sample = at_most(np.flatnonzero(record.tested[evidence.examples]), MOST_ROWS)  # Their split is known.
    x, outputs, truth, weights = (a[sample] for a in (evidence.x, evidence.outputs, evidence.truth, evidence.weights))
    clusters = np.unique(evidence.clusters[sample], return_inverse=True)[1]
    if len(sample) < _FEWEST_ROWS or not clusters.any():
        raise InputError("Too few rows or groups were left out to check the intervals. Give more rows, as DATA.")
    folds = np.random.default_rng(0).permutation(clusters.max() + 1)[clusters] % _FOLDS
    splits = [record.split] if record.split else []
    distances = geometry.isolation_in_folds(x, evidence.examples[sample], splits, record.rows)
    halves = np.full(evidence.truth.shape, np.nan)
    errors = np.abs(evidence.truth - evidence.outputs)
    for own in (folds == fold for fold in np.unique(folds)):
        if adapt:
            scale = ErrorScale.fit(x[~own], outputs[~own], truth[~own], weights[~own], distances[~own], geometry.radius)
            halves[sample[own]] = scale.half_widths(x[own], outputs[own], distances[own], COVERAGE)
        else:
            halves[sample[own]] = half_widths(errors[sample[~own]], weights[~own], COVERAGE)
    return errors <= halves, 2 * halves


def _rate(hits: Array, weights: Array, values: Array, part: Array) -> Section:
    """Return the share of hits in a part, Wilson's bounds at two standard errors, and the part's mean value."""
    own = weights[part]
    rate = np.average(hits[part], weights=own)
    n = own.sum() ** 2 / (own @ own)
    centre = (n * rate + 2) / (n + 4)
    half = 2 * np.sqrt(max(n * rate * (1 - rate), 0) + 1) / (n + 4)
    found = {"rate": rate, "low": centre - half, "high": centre + half, "mean": np.average(values[part], weights=own)}
    return found | {"n": len(own), "share": own.sum() / weights.sum()}
