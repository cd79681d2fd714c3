"""Which columns a model needs: how much worse it predicts unseen rows when a whole column is shuffled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.fitting.holdout import random_folds
from ridgeless.inspection.refits import MOST_REFITTED_ROWS, Predictor, features_of, refit
from ridgeless.inspection.requirements import dense, owners, require_data, require_narrow
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.score import log_losses
from ridgeless.model.training_rows import Fold, TrainingRows, at_most

# All shuffles together make about this many predictions, and this many pairs with the rows of a fit.
_PREDICTIONS = 200_000
_PAIRS = 3 * 10**8
_MOST_TESTED_ROWS = 2000
_FEWEST_TESTED_ROWS = 200
_FOLDS = 4
# With more rows, a refit can spare all those that the fit itself held out.
_FEW_ROWS = 1000
# Without being asked, only this many columns are shuffled.
_MOST_COLUMNS_UNASKED = 100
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
        R² on the tested rows, or for classes the R² of their probabilities (the Brier skill score). With a rare class
        it is the share of the baseline's log loss that the model saves, and likewise for another `loss`.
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


def column_shares(model: Model) -> dict[Any, float] | None:
    """Return each column's `share`, largest first, if the model can measure them quickly on its own rows."""
    if model.data is None or len(model.inputs.places) > _MOST_COLUMNS_UNASKED:
        return None
    try:
        table = on_left_out_rows(model).table
    except InputError:  # It has too few rows, or too many features.
        return None
    return table.set_index("column")["share"].sort_values(ascending=False, kind="stable").to_dict()


def on_left_out_rows(model: Model) -> Importances:
    """Refit without some of the training rows, by the fit's own fold if it had one, and test on those."""
    data = require_data(model, "Left-out importances", ", or give rows with targets to measure them on")
    require_narrow(model)
    predictions = _predictions(min(model.function.rows.shape[0], MOST_REFITTED_ROWS))
    is_rare = model.target.rare_rows(model.target.truth(data.targets))
    has_rare_class = bool(is_rare.any())
    folds = _folds(data, has_rare_class)
    tests = []
    n_fitted = 0
    room = _room(model, predictions)
    for train, test in folds:
        test, factors = _sample(test, is_rare, room // len(folds) if has_rare_class else room)
        if len(train) and len(test):
            x = dense(features_of(model, data, test))
            truth = model.target.truth(data.targets[test])
            tests.append(_Test(refit(model, data, train), x, truth, data.weights[test] * factors, data.units[test]))
            n_fitted = max(n_fitted, min(len(train), MOST_REFITTED_ROWS))
        if not has_rare_class:
            room -= len(test)
        if room < _FEWEST_TESTED_ROWS / 2:
            break
    return _measure(model, tests, n_fitted, predictions, has_rare_class)


def on_given_rows(model: Model, x: Array, truth: Array) -> Importances:
    """Test the model itself on features that it has not seen."""
    require_narrow(model)
    predictions = _predictions(model.function.rows.shape[0])
    is_rare = model.target.rare_rows(truth)
    places, weights = _sample(np.arange(len(truth)), is_rare, _room(model, predictions))
    test = _Test(model.outputs, dense(x[places]), truth[places], weights, places)
    return _measure(model, [test], None, predictions, bool(is_rare.any()))


def known_truth(model: Model, y: Array, n_rows: int) -> Array:
    """Check the y that goes with given rows, and return its truth."""
    if y.shape[:1] != (n_rows,):
        raise InputError(f"y has shape {y.shape}, which does not match the {n_rows:,} rows and the model's targets.")
    truth = model.target.truth_of(y)
    unknown = ~truth.any(axis=1)
    if model.target.kind == "classes" and unknown.any():
        raise InputError(f"y has the class {y[unknown].ravel().tolist()[0]!r}, which the model never saw.")
    return truth


def _folds(data: TrainingRows, has_rare_class: bool) -> list[Fold]:
    if data.fold:
        return [data.fold]
    if has_rare_class:  # The fit's own held-out rows would have too few of it.
        return random_folds(data, np.ones_like(data.tested), _FOLDS)
    is_one_enough = len(data.rows) > _FEW_ROWS and data.tested.mean() <= 1 / _FOLDS
    return random_folds(data, data.tested, 1 if is_one_enough else _FOLDS)


def _sample(places: Array, is_rare: Array, count: int) -> tuple[Array, Array]:
    """Take about `count` places, up to half of them rare ones. Each gets the weight of those that it stands for."""
    rare = places[is_rare[places]]
    common = places[~is_rare[places]]
    chosen_rare = at_most(rare, count // 2)
    chosen_common = at_most(common, count - len(chosen_rare))
    sizes = np.array([len(chosen_rare), len(chosen_common)])
    factors = np.array([len(rare), len(common)]) / sizes.clip(min=1)
    weights = factors.repeat(sizes) if len(rare) else np.ones(len(chosen_common))
    return np.concatenate([chosen_rare, chosen_common]), weights


def _predictions(n_rows: int) -> int:
    return min(_PAIRS // n_rows, _PREDICTIONS)


def _room(model: Model, predictions: int) -> int:
    return int(np.clip(predictions // len(model.inputs.places), _FEWEST_TESTED_ROWS, _MOST_TESTED_ROWS))


def _measure(
    model: Model, tests: list[_Test], n_fitted: int | None, predictions: int, has_rare_class: bool
) -> Importances:
    if sum(len(test.x) for test in tests) < 4:
        raise InputError("Importances need at least 4 rows to test on. Give more rows.")
    truth = np.concatenate([test.truth for test in tests])
    weights = np.concatenate([test.weights for test in tests])
    _, units = np.unique(np.concatenate([test.units for test in tests]), return_inverse=True)
    shares = weights / weights.sum()
    loss = _loss(model, truth, shares, has_rare_class)

    columns = owners(model)
    rows = model.function.rows
    family = near_duplicates(dense(rows[at_most(np.arange(rows.shape[0]), _MOST_TESTED_ROWS)]), columns)
    n_shuffles = int(np.clip(predictions // (len(truth) * len(family)), 1, _MOST_SHUFFLES))
    rng = np.random.default_rng(0)

    def losses(test: _Test, shuffled: Array) -> Array:
        repeats = n_shuffles if shuffled.any() else 1
        x = np.tile(test.x, (repeats, 1))
        donors = np.concatenate([rng.permutation(len(test.x)) for _ in range(repeats)])
        if has_rare_class:  # The sample has more than its share of that class, and the donors must not.
            donors = rng.choice(len(test.x), len(x), p=test.weights / test.weights.sum())
        x[:, shuffled] = test.x[:, shuffled][donors]
        return loss(test.truth, test.predict(x).reshape(repeats, *test.truth.shape)).mean(axis=0)

    plain = np.concatenate([losses(test, columns < 0) for test in tests])
    means = []
    errors = []
    for number in range(family.max() + 1):
        rises = np.concatenate([losses(test, family[columns] == number) for test in tests]) - plain
        means.append(shares @ rises)
        errors.append(np.linalg.norm(np.bincount(units, shares * (rises - means[-1]))))
    margins = np.full(len(family), _STANDARD_ERRORS)
    encoding = model.inputs.encoding
    if n_fitted is not None and encoding is not None:  # Two rows of a level inform each other, so chance counts twice.
        margins[[column.uses_targets for column in encoding.columns]] *= np.sqrt(2)
    table = _table(list(model.inputs.places), family, np.array(means)[family], np.array(errors)[family], margins)
    return Importances(table, float(1 - shares @ plain), len(truth), n_fitted)


def _loss(model: Model, truth: Array, shares: Array, has_rare_class: bool) -> Callable[[Array, Array], Array]:
    """Return each row's loss as a function of its truth and outputs, in units of the baseline's mean loss."""
    factors = _output_factors(model, shares @ (truth - shares @ truth) ** 2)
    loss = model.target.loss
    if not loss.is_squared:
        baseline = shares @ loss.of_baseline(truth, shares)
        return lambda truth, outputs: loss.of_rows(truth, outputs) / baseline
    if has_rare_class and model.target.calibrated:  # A squared error hardly tells 1% from 5%.
        baseline = shares @ log_losses(truth, shares @ truth)
        return lambda truth, outputs: log_losses(truth, outputs) / baseline
    return lambda truth, outputs: (outputs - truth) ** 2 @ factors


def _output_factors(model: Model, variances: Array) -> Array:
    """Weigh the outputs' squared errors so that they add up to 1 − R². Targets count alike, and classes together."""
    if not variances.any():
        raise InputError("The tested rows all have one target, so no column can matter. Give rows that differ.")
    if model.target.kind == "classes":
        return np.full(len(variances), 1 / variances.sum())
    return 1 / np.where(variances > 0, variances * np.count_nonzero(variances), np.inf)


def _table(names: list[object], family: Array, importance: Array, error: Array, margins: Array) -> pd.DataFrame:
    is_clear = importance > margins * error + 1e-9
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
    from scipy.sparse.csgraph import connected_components

    order = columns.argsort(kind="stable")
    centred = (x - x.mean(axis=0))[:, order]
    _, starts = np.unique(columns[order], return_index=True)
    variances = (centred**2).sum(axis=0)
    unit = centred / np.sqrt(np.where(variances > 0, variances, np.inf))
    # For each feature and each column, this is the variance that the column's likest feature explains.
    explained = np.maximum.reduceat((unit.T @ unit) ** 2, starts, axis=1) * variances[:, None]
    alike = np.add.reduceat(explained, starts) > _DUPLICATE_SHARE * np.add.reduceat(variances, starts)[:, None]
    return connected_components(alike & alike.T, directed=False)[1]
