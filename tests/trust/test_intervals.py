"""Intervals widen where the model knows less, keep to the target's bounds, and lean as the errors do."""

import kinds
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import reference
import torch
from scipy.spatial.distance import cdist

import ridgeless
from ridgeless import GPRegressor, KernelRegressorCV, LocalRegressor, TableRegressor
from ridgeless.model.bounds import natural_bounds
from ridgeless.model.deviation import posterior_variances

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge")

FAMILIES = [TableRegressor, KernelRegressorCV, LocalRegressor, GPRegressor]


def arrays(table):
    return table.drop(columns="y").to_numpy(), table.y.to_numpy()


def covered(model, x, y, coverage=0.9):
    lower, upper = model.predict_interval(x, coverage).T
    return (lower <= y) & (y <= upper)


@pytest.mark.parametrize("width", [2, 10])
def test_with_few_rows_the_variance_is_the_whole_posteriors(width):
    x, y, new = reference.problem(15, width)
    model = KernelRegressorCV(bandwidths=2, ridges=0.1).fit(x, y).model_
    cross = np.exp(-cdist(new, x) / 2)
    expected = 1 - (cross * np.linalg.solve(np.exp(-cdist(x, x) / 2) + 0.1 * np.eye(15), cross.T).T).sum(axis=1)
    found = posterior_variances(model.geometry(), model.function.equations, new, np.arange(15))
    np.testing.assert_allclose(found, expected, atol=1e-7)


def modis(real_data):
    table = pd.read_parquet(real_data / "large/modis_temperature.parquet")
    clouds = table.pop("test").astype(bool)
    table.columns = [*table.columns[:2], "y"]
    return table[~clouds], table[clouds].sample(2000, random_state=0)


def test_intervals_hold_deep_under_the_clouds(real_data):
    seen, hidden = modis(real_data)
    x, y = arrays(seen.sample(1500, random_state=0))
    new, truth = arrays(hidden)
    inside = covered(KernelRegressorCV(search_rows=500).fit(x, y), new, truth, 0.95)
    depth = cdist(new, x).min(axis=1)
    assert inside[depth > np.quantile(depth, 0.75)].mean() >= 0.88


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.filterwarnings("ignore:Column .* is spread in another way")
def test_counts_stay_above_zero_and_their_intervals_lean_upwards(kind):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1900, 2))
    y = rng.poisson(np.exp(3 * x[:, 0] - 1) * rng.exponential(size=1900)).astype(float)
    model = kind().fit(x[:400], y[:400])
    new = np.vstack([x[400:], 2 * x[400:]])
    predicted = model.predict(new)
    lower, upper = model.predict_interval(new).T
    assert lower.min() == 0
    assert (lower <= predicted).all()
    assert np.median((upper - predicted) / (predicted - lower + 1e-9)) > 1.3
    assert 0.84 < covered(model, x[400:], y[400:]).mean() < 0.97


def test_an_interval_leans_towards_the_long_tail():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(6000, 1))
    y = 10 * x[:, 0] - 20 - rng.exponential(size=6000)
    model = KernelRegressorCV(bandwidths=1, search_rows=300).fit(x[:1000], y[:1000])
    below, above = np.abs(model.predict_interval(x[1000:]).T - model.predict(x[1000:])).mean(axis=1)
    assert below > 1.5 * above
    assert covered(model, x[1000:], y[1000:]).mean() == pytest.approx(0.9, abs=0.025)


def test_only_values_that_pile_up_have_bounds():
    rng = np.random.default_rng(0)
    cases = [
        (rng.poisson(2, 500), [0, np.inf]),
        (rng.lognormal(12, 0.5, 500), [0, np.inf]),
        (rng.beta(0.5, 0.5, 500), [0, 1]),
        (100 * rng.beta(8, 1, 500), [0, 100]),
        (np.arange(500), None),
        (rng.normal(100, 10, 500), None),
        (rng.exponential(size=500) - 0.5, None),
    ]
    for values, expected in cases:
        found = natural_bounds(values[:, None].astype(float), np.ones(500))
        assert (found if found is None else found[:, 0].tolist()) == expected


def test_every_form_of_a_model_keeps_to_the_bounds():
    x = np.linspace(-1, 1, 100)[:, None]
    model = KernelRegressorCV("gaussian", bandwidths=0.5, ridges=0.1).fit(x, x[:, 0].clip(min=0))
    assert model.model_.scores(x).min() < 0 == model.predict(x).min()
    ridgeless.save(model, "model")
    ridgeless.to_onnx(model, "model.onnx")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, {"X": x})
    for found in (ridgeless.load("model").predict(x), exported, model.to_module()(torch.tensor(x))[:, 0]):
        np.testing.assert_allclose(found, model.predict(x), atol=1e-6)
    assert ridgeless.compress(model, 10).predict_interval(x).min() == 0


@pytest.mark.parametrize("kind", FAMILIES)
def test_three_slips_among_prices_change_little(kind):
    data = kinds.slips(np.random.default_rng(0), 400)
    x, y = arrays(data.train)
    slipped = np.argsort(y)[-3:]
    with pytest.warns(UserWarning, match=r"3 target\(s\) look like slips"):
        model = kind().fit(x, y)
    assert set(model.suspects()["row"][:3]) == set(slipped)
    y = np.where(np.isin(np.arange(400), slipped), y / 100, y)
    new, _ = arrays(data.fresh)
    assert np.median(model.predict(new)) == pytest.approx(np.median(kind().fit(x, y).predict(new)), rel=0.03)


def test_slips_count_in_full_when_asked_to(fit_file):
    table = kinds.slips(np.random.default_rng(0), 100).train
    assert "look like slips" in fit_file(table)
    assert "look like slips" not in fit_file(table, "--keep", "y")
    constant = KernelRegressorCV(bandwidths=1, ridges=1e12).fit(*arrays(table), sample_weight=1)
    assert constant.intercept_ == pytest.approx(table.y.mean())


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_and_rare_kinds_of_row_are_no_slips(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(1000, 3))
    is_castle = np.arange(1000) < 8
    for rows, y in [
        (x, rng.lognormal(x[:, 0], 1.5)),
        (x, rng.lognormal(8, 1, 1000) * (rng.random(1000) < 0.05)),
        (x, 1 / (x[:, 0] + 1e-3)),
        (np.c_[x, is_castle], rng.lognormal(x[:, 0] + 4.6 * is_castle, 0.2)),
    ]:
        assert not KernelRegressorCV()._training(rows, y, None).rows.examples.slips


def test_a_local_fits_intervals_hold_under_the_clouds(real_data):
    seen, hidden = modis(real_data)
    model = LocalRegressor().fit(*arrays(seen.sample(6000, random_state=0)))
    assert covered(model, *arrays(hidden), 0.95).mean() >= 0.88
