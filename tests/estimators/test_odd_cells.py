"""Cells that are no ordinary measurements: a wild value, or a date."""

import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from ridgeless import (
    GPRegressor,
    InputError,
    KernelClassifier,
    KernelRegressor,
    KernelRegressorCV,
    KernelRidge,
    LocalRegressor,
)
from ridgeless.fitting.spreads import spreads

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (300, 5)) * [1, 1, 0.01, 0.01, 0.01]
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + 0.05 * RNG.standard_normal(300)


@pytest.mark.parametrize(("rows", "value"), [(0, 1e170), (slice(3, 15), 99999)])
@pytest.mark.parametrize(
    "model",
    [KernelRegressor("matern52", ridge=1e-3), KernelRegressorCV(), LocalRegressor(cell_size=80)],
    ids=lambda model: type(model).__name__,
)
def test_wild_cells_cost_no_more_than_their_rows(model, rows, value):
    x = X[:150].copy()
    x[rows, 0] = value
    assert clone(model).fit(x, Y[:150]).score(X[150:], Y[150:]) > 0.96


def test_a_wild_cell_among_sparse_rows():
    x = sparse.hstack([X, sparse.csr_array((300, 300))], format="csr")
    x[0, 0] = 1e170
    assert KernelRegressor().fit(x[:150], Y[:150]).score(x[150:], Y[150:]) > 0.97


def test_spreads_are_standard_deviations_but_for_wild_cells():
    rare = np.arange(300) == 7
    clean = np.c_[X[:, 0], rare, RNG.exponential(size=300), np.full(300, 0.1)]
    np.testing.assert_allclose(spreads(1e200 * clean), 1e200 * clean.std(0), atol=1e186)
    found = spreads(np.r_[clean, [[-999, 99999, 1e170, 0.1]]])
    np.testing.assert_allclose(found, np.r_[clean, [[0, 1, 0.7, 0.1]]].std(0), atol=1e-3)


DAYS = pd.date_range("2020-01-01", periods=20)
TIMES = {
    "nanoseconds": DAYS.to_numpy().astype("datetime64[ns]")[:, None],
    "durations": (DAYS - DAYS[0]).to_numpy()[:, None],
    "zone": pd.DataFrame({0: DAYS.tz_localize("Europe/Paris")}),
    "beside numbers": pd.DataFrame({0: DAYS, 1: np.arange(20.0)}),
    "categories": pd.DataFrame({0: pd.Categorical(DAYS)}),
    "periods": pd.DataFrame({0: DAYS.to_period("D")}),
    "lists": [[np.timedelta64(day, "ns"), 1] for day in range(20)],
    "objects": np.array([[datetime.date(2020, 1, day + 1), 1.0] for day in range(20)]),
}


@pytest.mark.parametrize("name", TIMES)
def test_dates_are_refused_by_name(name):
    times = TIMES[name]
    y = np.arange(20) % 2
    for model in (KernelRegressorCV(), KernelClassifier(), KernelRidge(), GPRegressor(), LocalRegressor()):
        with pytest.raises(InputError, match="X has dates or durations"):
            model.fit(times, y)
    for model in (KernelClassifier(), KernelRidge()):
        model.fit(X[:20, : np.shape(times)[1]], y)
        with pytest.raises(InputError, match="X has dates or durations"):
            model.predict(times)


def test_dates_may_be_classes_but_not_numeric_targets():
    days = DAYS.to_numpy()[np.arange(20) % 2]
    assert (KernelClassifier().fit(X[:20], days).predict(X[:20]) == days).all()
    for model in (KernelRegressor(), KernelRidge()):
        with pytest.raises(InputError, match="y has dates or durations"):
            model.fit(X[:20], pd.Series(days - days[0]))


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_dates_are_found_in_any_librarys_frame(library):
    module = pytest.importorskip(library)
    columns = {"day": DAYS.to_numpy(), "level": Y[:20]}
    with pytest.raises(InputError, match="X has dates or durations"):
        KernelRegressor().fit(module.table(columns) if library == "pyarrow" else module.DataFrame(columns), Y[:20])
