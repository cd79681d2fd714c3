"""An exported model's intervals and a Gaussian process's probabilities are the estimator's own."""

import numpy as np
import pandas as pd
import pytest

from ridgeless import GPClassifier, GPRegressor, InputError, KernelRegressor, TableRegressor, compress, save
from ridgeless.kernels import Linear, Matern32, Periodic, Polynomial

pytestmark = [pytest.mark.usefixtures("brief_searches"), pytest.mark.filterwarnings("ignore:.*(at the edge|bound)")]

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-1, 1, (240, 7)), RNG.uniform(-1.5, 1.5, (30, 7))
Y = np.exp(X[:, 0] + (0.6 + 0.5 * X[:, 1]) * RNG.standard_normal(240))


def assert_same_bounds(found, expected):
    bounds = np.stack([found["lower"], found["upper"]], axis=-1)
    np.testing.assert_allclose(bounds, expected, atol=1e-4 * expected.std())


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("parameters", [{}, {"loss": "quantile", "quantile": 0.8, "time": "g"}])
def test_a_tables_intervals(exported, parameters):
    train, new = (pd.DataFrame(x, columns=list("abcdefg")) for x in (X, np.vstack([NEW, X[:3]])))
    model = TableRegressor(**parameters).fit(train, Y)
    found = exported(model, coverage=0.8)({name: column.to_numpy() for name, column in new.items()})
    assert not model.model_.validation.error_scale.is_constant
    np.testing.assert_allclose(found["prediction"], model.predict(new), atol=1e-4)
    assert_same_bounds(found, model.predict_interval(new, 0.8))


def test_the_intervals_of_several_targets_and_of_a_compressed_model(exported):
    kernel = Matern32() + Linear() * Periodic(period=3.0, columns=[0])
    model = GPRegressor(kernel).fit(X[:, :2], np.column_stack([Y, X[:, 0] + np.log(Y)]))
    assert model.model_.validation.error_scale.slopes.any()
    for one in (model, compress(model, 20)):
        assert_same_bounds(exported(one, coverage=0.9)(NEW[:, :2].copy()), one.predict_interval(NEW[:, :2], 0.9))


def test_the_command_adds_intervals_only_where_there_are_some(cli, tmp_path):
    save(KernelRegressor().fit(X, Y), tmp_path / "plain")
    save(GPRegressor().fit(X[:40], Y[:40]), tmp_path / "tuned")
    assert (
        "a bound of the 0.9 interval" in cli("export", tmp_path / "tuned", "--interval", 0.9, "-o", tmp_path / "a")[1]
    )
    assert "has intervals" in cli("export", tmp_path / "plain", "--interval", 0.9, "-o", tmp_path / "b")[2]
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(("edges", "intercept"), [([1], True), ([0.6, 1.5], True), ([1], False)])
def test_a_gaussian_processs_probabilities(exported, edges, intercept):
    kernel = 9 * Matern32() + Polynomial(2)
    model = GPClassifier(kernel, optimize=False, fit_intercept=intercept).fit(X[:80], np.digitize(Y[:80], edges))
    np.testing.assert_allclose(exported(model)(NEW)["probabilities"], model.predict_proba(NEW), atol=1e-6)


def test_too_large_a_posterior_is_left_out_with_a_warning(exported, monkeypatch):
    monkeypatch.setattr("ridgeless.storage.export.posterior._MOST_ROWS", 30)
    model = GPClassifier(optimize=False).fit(X[:40], Y[:40] > 1)
    with pytest.warns(UserWarning, match="no probabilities"):
        assert list(exported(model)(NEW)) == ["prediction", "scores"]
    with pytest.raises(InputError, match="Only a regression"):
        exported(model, coverage=0.9)
