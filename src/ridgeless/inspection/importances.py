"""Which columns a model needs: how much worse it predicts unseen rows when a whole column is shuffled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from ridgeless.errors import InputError
from ridgeless.inspection.record import at_most
from ridgeless.inspection.subject import Predictor, Subject, dense
from ridgeless.model.expansion import Array

# A refit has so many rows at most, and a test so many. All shuffles together make about so many predictions.
FITTED_ROWS = 8000
_TESTED_ROWS = 2000
PREDICTIONS = 200_000
_FEWEST_ROWS = 200
_FOLDS = 4
_MOST_SHUFFLES = 5
# Columns are near duplicates if each explains this share of the other's variance.
_DUPLICATE = 0.9
# A column has a share only if its importance exceeds so many standard errors.
_STANDARD_ERRORS = 2.5


@dataclass(frozen=True, eq=False)
class Importances:
    """How much each column matters.

    Attributes
    ----------
    table : DataFrame
        It has a row for each `column`, the most important first. `importance` is the fall in `score` when the column
        is shuffled, and `std_error` its standard error. Near duplicates are shuffled together: each has their joint
        importance, and lists the others in `shared_with`. `share` is the column's part of all the importance that
        stands out from chance, and otherwise 0.
    score : float
        R² on the tested rows, or for classes the R² of their probabilities (the Brier skill score).
    n_tested : int
        The number of rows on which this was measured.
    n_fitted : int or None
        The number of rows in each refit, or None if the model itself was tested on rows that the caller gave.
    """

    table: pd.DataFrame
    score: float
    n_tested: int
    n_fitted: int | None


class _Test(NamedTuple):
    predict: Predictor
    x: Array
    truth: Array
    weights: Array
    clusters: Array  # The errors of rows in one cluster are not independent.


def on_left_out_rows(subject: Subject, predictions: int = PREDICTIONS) -> Importances:
    """Refit without some of the training rows, by the fit's own split if it had one, and test on those."""
    record = subject.require_record("Left-out importances", ", or give rows with targets to measure them on")
    subject.require_narrow()
    assert subject.refit is not None
    tests = []
    fitted = 0
    room = _room(subject, predictions)
    clusters = record.rows if record.groups is None else record.groups
    for train, test in [record.split] if record.split else record.random_folds(record.tested, _FOLDS):
        train = at_most(train, FITTED_ROWS)
        test = at_most(test, room)
        if len(train) and len(test):
            x, targets, weights = subject.examples(test)
            predict = subject.refit(*subject.examples(train))
            tests.append(_Test(predict, dense(x), subject.as_outputs(targets), weights, clusters[test]))
            fitted = max(fitted, len(train))
            room = room - len(test)
        if room < _FEWEST_ROWS / 2:
            break
    return _measure(subject, tests, fitted, predictions)


def on_given_rows(subject: Subject, x: Array, targets: Array, predictions: int = PREDICTIONS) -> Importances:
    """Test the model itself on features that it has not seen, with targets as in a `Record`."""
    subject.require_narrow()
    places = at_most(np.arange(len(targets)), _room(subject, predictions))
    test = _Test(subject.predict, dense(x[places]), subject.as_outputs(targets[places]), np.ones(len(places)), places)
    return _measure(subject, [test], None, predictions)


def _room(subject: Subject, predictions: int) -> int:
    return int(np.clip(predictions // len(subject.columns), _FEWEST_ROWS, _TESTED_ROWS))


def _measure(subject: Subject, tests: list[_Test], fitted: int | None, predictions: int) -> Importances:
    if sum(len(test.x) for test in tests) < 4:
        raise InputError("Importances need at least 4 rows to test on. Give more rows.")
    truth, weights, clusters = (np.concatenate([test[part] for test in tests]) for part in (2, 3, 4))
    shares = weights / weights.sum()
    (_, clusters) = np.unique(clusters, return_inverse=True)
    variances = shares @ (truth - shares @ truth) ** 2
    if not variances.any():
        raise InputError("The tested rows all have one target, so no column can matter. Give rows that differ.")
    # Each target counts alike, and classes count together.
    factors = 1 / np.where(variances > 0, variances * np.count_nonzero(variances), np.inf)
    factors = factors if subject.classes is None else np.full(len(variances), 1 / variances.sum())

    owners = subject.owners()
    rng = np.random.default_rng(0)
    family = near_duplicates(dense(subject.geometry.rows[subject.geometry.places(_TESTED_ROWS)]), owners)
    shuffles = int(np.clip(predictions // (len(truth) * len(family)), 1, _MOST_SHUFFLES))

    def losses(test: _Test, shuffled: Array) -> Array:
        repeats = shuffles if shuffled.any() else 1
        x = np.tile(test.x, (repeats, 1))
        donors = np.concatenate([rng.permutation(len(test.x)) for _ in range(repeats)])
        x[:, shuffled] = test.x[:, shuffled][donors]
        return ((test.predict(x).reshape(repeats, *test.truth.shape) - test.truth) ** 2 @ factors).mean(axis=0)

    plain = np.concatenate([losses(test, owners < 0) for test in tests])
    found = []
    for number in range(family.max() + 1):
        rises = np.concatenate([losses(test, family[owners] == number) for test in tests]) - plain
        found.append((shares @ rises, np.linalg.norm(np.bincount(clusters, shares * (rises - shares @ rises)))))
    importance, error = np.array(found)[family].T
    clear = np.where(importance > _STANDARD_ERRORS * error + 1e-9, importance / np.bincount(family)[family], 0)
    names = list(subject.columns)
    others = [[names[j] for j in np.flatnonzero(family == own) if j != i] for i, own in enumerate(family)]
    table = {"column": names, "importance": importance, "std_error": error, "share": clear / (clear.sum() or 1)}
    frame = pd.DataFrame(table | {"shared_with": others})
    frame = frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    return Importances(frame, float(1 - shares @ plain), len(truth), fitted)


def near_duplicates(x: Array, owners: Array) -> Array:
    """Number the columns so that near duplicates share a number. `owners` gives each feature's column."""
    order = owners.argsort(kind="stable")
    centred = (x - x.mean(axis=0))[:, order]
    starts = np.unique(owners[order], return_index=True)[1]
    variances = (centred**2).sum(axis=0)
    unit = centred / np.sqrt(np.where(variances > 0, variances, np.inf))
    # For each feature and each column, this is the variance that the column's likest feature explains.
    explained = np.maximum.reduceat((unit.T @ unit) ** 2, starts, axis=1) * variances[:, None]
    alike = np.add.reduceat(explained, starts) > _DUPLICATE * np.add.reduceat(variances, starts)[:, None]
    return connected_components(alike & alike.T, directed=False)[1]
