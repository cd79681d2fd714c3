"""Which columns a model needs: how much worse it predicts unseen rows when a whole column is shuffled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from ridgeless.errors import InputError
from ridgeless.fitting.holdout import random_folds
from ridgeless.inspection.refits import MOST_REFITTED_ROWS, Predictor, features_of, refit
from ridgeless.inspection.requirements import dense, owners, require_data, require_narrow
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.training_rows import at_most

# All shuffles together make about this many predictions.
PREDICTIONS = 200_000
_MOST_TESTED_ROWS = 2000
_FEWEST_TESTED_ROWS = 200
_FOLDS = 4
_MOST_SHUFFLES = 5
# Columns are near duplicates if each explains this share of the other's variance.
_DUPLICATE_SHARE = 0.9
# A column has a share only if its importance exceeds this many standard errors.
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
    units: Array  # The errors of rows with one number here are not independent.


def on_left_out_rows(model: Model, predictions: int = PREDICTIONS) -> Importances:
    """Refit without some of the training rows, by the fit's own fold if it had one, and test on those."""
    data = require_data(model, "Left-out importances", ", or give rows with targets to measure them on")
    require_narrow(model)
    tests = []
    n_fitted = 0
    room = _room(model, predictions)
    for train, test in [data.fold] if data.fold else random_folds(data, data.tested, _FOLDS):
        test = at_most(test, room)
        if len(train) and len(test):
            x = dense(features_of(model, data, test))
            truth = model.target.truth(data.targets[test])
            tests.append(_Test(refit(model, data, train), x, truth, data.weights[test], data.units[test]))
            n_fitted = max(n_fitted, min(len(train), MOST_REFITTED_ROWS))
            room -= len(test)
        if room < _FEWEST_TESTED_ROWS / 2:
            break
    return _measure(model, tests, n_fitted, predictions)


def on_given_rows(model: Model, x: Array, truth: Array, predictions: int = PREDICTIONS) -> Importances:
    """Test the model itself on features that it has not seen."""
    require_narrow(model)
    places = at_most(np.arange(len(truth)), _room(model, predictions))
    test = _Test(model.outputs, dense(x[places]), truth[places], np.ones(len(places)), places)
    return _measure(model, [test], None, predictions)


def known_truth(model: Model, y: Array, n_rows: int) -> Array:
    """Check the y that goes with given rows, and return its truth."""
    if y.shape[:1] != (n_rows,):
        raise InputError(f"y has shape {y.shape}, which does not match the {n_rows:,} rows and the model's targets.")
    truth = model.target.truth_of(y)
    unknown = ~truth.any(axis=1)
    if model.target.kind == "classes" and unknown.any():
        raise InputError(f"y has the class {y[unknown].ravel().tolist()[0]!r}, which the model never saw.")
    return truth


def _room(model: Model, predictions: int) -> int:
    return int(np.clip(predictions // len(model.inputs.places), _FEWEST_TESTED_ROWS, _MOST_TESTED_ROWS))


def _measure(model: Model, tests: list[_Test], n_fitted: int | None, predictions: int) -> Importances:
    if sum(len(test.x) for test in tests) < 4:
        raise InputError("Importances need at least 4 rows to test on. Give more rows.")
    truth = np.concatenate([test.truth for test in tests])
    weights = np.concatenate([test.weights for test in tests])
    _, units = np.unique(np.concatenate([test.units for test in tests]), return_inverse=True)
    shares = weights / weights.sum()
    factors = _output_factors(model, shares @ (truth - shares @ truth) ** 2)

    columns = owners(model)
    rows = model.function.rows
    family = near_duplicates(dense(rows[at_most(np.arange(rows.shape[0]), _MOST_TESTED_ROWS)]), columns)
    n_shuffles = int(np.clip(predictions // (len(truth) * len(family)), 1, _MOST_SHUFFLES))
    rng = np.random.default_rng(0)

    def losses(test: _Test, shuffled: Array) -> Array:
        repeats = n_shuffles if shuffled.any() else 1
        x = np.tile(test.x, (repeats, 1))
        donors = np.concatenate([rng.permutation(len(test.x)) for _ in range(repeats)])
        x[:, shuffled] = test.x[:, shuffled][donors]
        errors = test.predict(x).reshape(repeats, *test.truth.shape) - test.truth
        return (errors**2 @ factors).mean(axis=0)

    plain = np.concatenate([losses(test, columns < 0) for test in tests])
    means = []
    errors = []
    for number in range(family.max() + 1):
        rises = np.concatenate([losses(test, family[columns] == number) for test in tests]) - plain
        means.append(shares @ rises)
        errors.append(np.linalg.norm(np.bincount(units, shares * (rises - means[-1]))))
    table = _table(list(model.inputs.places), family, np.array(means)[family], np.array(errors)[family])
    return Importances(table, float(1 - shares @ plain), len(truth), n_fitted)


def _output_factors(model: Model, variances: Array) -> Array:
    """Weigh the outputs' squared errors so that they add up to 1 − R². Targets count alike, and classes together."""
    if not variances.any():
        raise InputError("The tested rows all have one target, so no column can matter. Give rows that differ.")
    if model.target.kind == "classes":
        return np.full(len(variances), 1 / variances.sum())
    return 1 / np.where(variances > 0, variances * np.count_nonzero(variances), np.inf)


def _table(names: list[object], family: Array, importance: Array, error: Array) -> pd.DataFrame:
    is_clear = importance > _STANDARD_ERRORS * error + 1e-9
    clear = np.where(is_clear, importance / np.bincount(family)[family], 0)
    others = [[names[j] for j in np.flatnonzero(family == own) if j != i] for i, own in enumerate(family)]
    columns = {
        "column": names,
        "importance": importance,
        "std_error": error,
        "share": clear / (clear.sum() or 1),
        "shared_with": others,
    }
    return pd.DataFrame(columns).sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def near_duplicates(x: Array, columns: Array) -> Array:
    """Number the columns so that near duplicates share a number. `columns` gives each feature's column."""
    order = columns.argsort(kind="stable")
    centred = (x - x.mean(axis=0))[:, order]
    _, starts = np.unique(columns[order], return_index=True)
    variances = (centred**2).sum(axis=0)
    unit = centred / np.sqrt(np.where(variances > 0, variances, np.inf))
    # For each feature and each column, this is the variance that the column's likest feature explains.
    explained = np.maximum.reduceat((unit.T @ unit) ** 2, starts, axis=1) * variances[:, None]
    alike = np.add.reduceat(explained, starts) > _DUPLICATE_SHARE * np.add.reduceat(variances, starts)[:, None]
    return connected_components(alike & alike.T, directed=False)[1]
