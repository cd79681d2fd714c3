"""The rows on which a model is judged: their targets, beside what the model said without having seen them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.inspection.refits import features_of, left_out_outputs
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.score import Score
from ridgeless.model.training_rows import TrainingRows

COVERAGE = 0.9
# The report judges a sample of the given rows. A large model gets fewer, so that their pairs with its own stay few.
_FEWEST_GIVEN = 3000
_MOST_GIVEN = 20_000
_PAIRS = 6 * 10**7
_ENOUGH_RARE_ROWS = 100

Batches = Iterable[tuple[Any, Array]]  # Each has features and their y.


@dataclass(frozen=True, eq=False)
class Evidence:
    by: str  # This is "given", "afresh", or how the fit held its rows out.
    truth: Array  # Classes and labels are columns of 0 and 1. A class that the model lacks has no column.
    outputs: Array
    weights: Array
    units: Array  # The errors of rows with one number here are not independent.
    n_all: int  # The rows are a sample of this many.
    x: Any = None
    examples: Array | None = None  # Left-out rows have these places in the model's `data`.
    bounds: Array | None = None  # These are the given rows' intervals.

    def score(self, model: Model) -> Score:
        return model.target.score(self.truth, self.outputs, self.weights, self.units)

    @property
    def covered(self) -> Array:
        assert self.bounds is not None
        return (self.bounds[..., 0] <= self.truth) & (self.truth <= self.bounds[..., 1])


def given_evidence(model: Model, batches: Batches, intervals: bool = True) -> Evidence:
    """Judge all the rows, a batch at a time. Their features are not kept."""
    truths = []
    outputs = []
    bounds = []
    for x, y in batches:
        truths.append(model.target.truth_of(y))
        outputs.append(model.outputs(x))
        if intervals and model.has_intervals:
            bounds.append(model.intervals(x, COVERAGE))
    truth = np.concatenate(truths)
    n = len(truth)
    all_bounds = np.concatenate(bounds) if bounds else None
    return Evidence("given", truth, np.concatenate(outputs), np.ones(n), np.arange(n), n, bounds=all_bounds)


def sampled_evidence(model: Model, batches: Batches) -> Evidence:
    """Judge a uniform sample of the rows, and keep its features."""
    most = min(max(_PAIRS // model.function.rows.shape[0], _FEWEST_GIVEN), _MOST_GIVEN)
    x, y, n_all = _sample(batches, most)
    found = given_evidence(model, [(x, y)])
    return replace(found, n_all=n_all, x=x)


def left_out_evidence(model: Model) -> Evidence:
    """Take the predictions behind the fit's own score. If it made none, each row is left out now."""
    model.function.require_distances()
    data = model.data
    validation = model.validation
    if data is None:
        raise InputError(
            "This model's file holds no training rows with their targets: it has centres, was compressed, or is an "
            "unfinished fit from an earlier release. To judge it, give the report rows that it has not seen, as DATA."
        )
    if validation is not None and data.tested.any() and not data.renumbered and not _held_out_too_few(model, data):
        by = validation.by
        scores = validation.scores[data.positions]
        examples = np.flatnonzero(~np.isnan(scores[:, 0]))
        outputs = model.target.outputs(scores[examples])
    else:
        by = "afresh"
        examples = np.arange(len(data.rows))
        outputs = left_out_outputs(model)
    truth = model.target.truth(data.targets[examples])
    x = features_of(model, data, examples)
    return Evidence(by, truth, outputs, data.weights[examples], data.units[examples], len(examples), x, examples)


def _held_out_too_few(model: Model, data: TrainingRows) -> bool:
    """A verdict on a rare class needs all of its rows, unless groups or times forbid that."""
    is_rare = model.target.rare_rows(model.target.truth(data.targets))
    n_tested = (is_rare & data.tested).sum()
    return data.fold is None and n_tested < min(_ENOUGH_RARE_ROWS, is_rare.sum() / 2)


def share_seen(model: Model, evidence: Evidence) -> float:
    """Return the share of the given rows that are among the model's own, going by a random projection of each."""
    rows = model.function.rows
    direction = np.random.default_rng(0).normal(size=(rows.shape[1],))
    encoding = model.inputs.encoding
    if encoding is not None:  # A training row's features that use targets were made from the other rows.
        # An embedding's last digits depend on the texts beside it.
        direction *= [
            not suffix.startswith((":mean_target_", ":score_", ":embedding_")) for _, suffix in encoding.features
        ]
    own = np.sort(rows @ direction)
    given = evidence.x @ direction
    slack = 1e-9 * (own[-1] - own[0])
    return float(np.mean(own.searchsorted(given - slack) < own.searchsorted(given + slack, "right")))


def _sample(batches: Batches, most: int) -> tuple[Any, Array, int]:
    """Keep the rows of the least random keys, so that memory stays bounded. Also count all rows."""
    rng = np.random.default_rng(0)
    xs: list[Any] = []
    ys: list[Array] = []
    keys = np.empty(0)
    count = 0
    for x, y in batches:
        count += len(y)
        keys = np.concatenate([keys, rng.random(len(y))])
        kept = np.sort(keys.argsort()[:most])
        joined = sparse.vstack([*xs, x], format="csr") if sparse.issparse(x) else np.vstack([*xs, x])
        xs = [joined[kept]]
        ys = [np.concatenate([*ys, y])[kept]]
        keys = keys[kept]
    return xs[0], ys[0], count
