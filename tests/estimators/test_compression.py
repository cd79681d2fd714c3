import json

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ridgeless import (
    InputError,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    KernelRidge,
    LocalRegressor,
    compress,
    load,
    save,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge")
RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-2, 2, (2, 1200, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + RNG.normal(0, 0.1, 1200)


@pytest.mark.parametrize(
    "model",
    [
        KernelRegressor("matern32", ridge=0.1),
        KernelRegressor("gaussian", ridge=0.1, centers=400),
        KernelRegressorCV("matern52", learn_features=True, search_rows=200),
        LocalRegressor(KernelRegressor("matern32", ridge=0.1), cell_size=300),
        KernelRidge(0.1, kernel="rbf"),
        make_pipeline(StandardScaler(), KernelRegressor("matern32", ridge=0.1)),
    ],
    ids=range(6),
)
def test_the_reported_change_is_that_on_new_rows(model, tmp_path):
    before = model.fit(X, Y).predict(NEW)
    small = compress(model, centers=50)
    np.testing.assert_array_equal(model.predict(NEW), before)
    last = small[-1] if hasattr(small, "steps") else small
    change = np.sqrt(np.mean((small.predict(NEW) - before) ** 2)) / before.std()
    assert change < 0.06
    assert last.compression_.rms_change == pytest.approx(change, rel=0.5)
    assert (last.n_centers_, last.exact_, last.compression_.n_kept_rows) == (50, False, 0)
    save(small, tmp_path / "small")
    np.testing.assert_allclose(
        load(tmp_path / "small").predict(NEW[:9], return_std=True), small.predict(NEW[:9], return_std=True)
    )


def test_centres_that_are_training_rows_are_counted():
    x, y, _ = reference.problem(3000, 300)
    x = sparse.csr_array(np.where(x > 2, x, 0))
    small = compress(KernelRegressor(ridge=1).fit(x, y), 40)
    assert small.compression_.n_kept_rows == 40
    assert not hasattr(small.fit(x, y), "compression_")


@pytest.mark.parametrize(("before", "after"), [(25, 15), (40, 30)])
def test_a_model_of_few_centres_does_not_swing_between_them(before, after):
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = np.sin(x[:, 0]) * x[:, 1]
    model, direct = (KernelRegressor(bandwidth=2, ridge=0.1, centers=count).fit(x, y) for count in (before, after))
    small = compress(model, after)
    assert small.score(x, y) > direct.score(x, y) - 0.1
    change = np.std(small.predict(x) - model.predict(x)) / model.predict(x).std()
    assert change / 2.5 < small.compression_.rms_change < 2.5 * change


def test_probabilities_stay():
    model = KernelClassifierCV("gaussian", bandwidths=0.7, ridges=1).fit(X, Y > 0)
    small = compress(model, 100)
    assert small.compression_.changed_labels == pytest.approx(
        np.mean(small.predict(NEW) != model.predict(NEW)), abs=0.02
    )
    assert np.abs(small.predict_proba(NEW) - model.predict_proba(NEW)).mean() < 0.02


@pytest.mark.parametrize(
    ("model", "count", "message"),
    [(KernelRegressor(), 50, "not make it smaller"), (KernelRegressor(), 0.5, "whole"), (KernelRidge(), 5, "'rbf'")],
)
def test_refusals(model, count, message):
    with pytest.raises(InputError, match=message):
        compress(model.fit(X[:50], Y[:50]), count)


def test_the_commands(cli, tmp_path):
    data, model, small = (tmp_path / name for name in ("data.csv", "model", "small"))
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "target": Y}).to_csv(data, index=False)
    fitted = json.loads(cli("fit", data, "--centers", 200, "--no-learn-features", "-o", model, "--json")[1])
    assert (fitted["n_centers"], fitted["exact"]) == (200, False)
    status, out, _ = cli("compress", model, "--centers", 60, "-o", small)
    assert (status, "60, from 200" in out) == (0, True)
    assert json.loads(cli("evaluate", small, data, "--json")[1])["test_rmse"] < 0.15
    assert "60 centres" in cli("inspect", small)[1]
    assert cli("compress", model, "--centers", 60, "-o", model)[0] == 2
