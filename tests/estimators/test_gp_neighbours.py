"""Vecchia's approximation, beside scikit-learn's exact process or a dense formula."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pretend_gpu import PretendGpu
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import GroupKFold

import ridgeless
from ridgeless import GPClassifier, GPRegressor, InputError
from ridgeless.fitting import automatic, budget
from ridgeless.fitting.gp import conditioning, regression
from ridgeless.fitting.gp import rows as likelihood_rows
from ridgeless.fitting.gp.rows import Effort
from ridgeless.kernels import NTK, Gaussian, Laplace, Linear, Matern32, OnSphere, Periodic
from ridgeless.storage.container import read_tree, write_tree

RNG = np.random.default_rng(0)
X, NEW = RNG.random((500, 2)), RNG.uniform(-0.1, 1.1, (90, 2))
WEIGHTS = RNG.uniform(0.5, 2, 500)
KERNEL = 2 * Laplace(scale=[0.2, 0.3])


def draw(kernel, x, noise):
    covariance = kernel(x, x).numpy() + noise * np.eye(len(x))
    return np.linalg.cholesky(covariance) @ np.random.default_rng(1).standard_normal(len(x))


Y = draw(KERNEL, X, 0.05)


def given(kernel=KERNEL, **options):
    return GPRegressor(kernel, **{"noise": 0.05, "optimize": False} | options)


def assert_alike(model, exact, new, tol=0.03):
    (mean, std), (exact_mean, exact_std) = (one.predict(new, return_std=True) for one in (model, exact))
    np.testing.assert_allclose(std, exact_std, rtol=tol)
    assert (np.abs(mean - exact_mean) < 10 * tol * exact_std).all()


@pytest.fixture(scope="module")
def pair():
    return [given(neighbors=count, trend="linear").fit(X, Y + 5 * X[:, 0], WEIGHTS) for count in (16, None)]


@pytest.fixture
def brief_learning(monkeypatch, brief_searches):
    monkeypatch.setattr(regression, "EFFORT", Effort(10, 5))
    monkeypatch.setattr(regression, "_EFFORT_FOR_SCALES", Effort(10, 5))
    monkeypatch.setattr(likelihood_rows, "_BATCH_ROWS", 64)


def test_it_is_close_to_scikit_learns_exact_process():
    model = given(neighbors=16, fit_intercept=False).fit(X, Y, WEIGHTS)
    exact = GaussianProcessRegressor(2 * Matern([0.2, 0.3], nu=0.5), alpha=0.05 / WEIGHTS, optimizer=None).fit(X, Y)
    assert (model.exact_, model.n_neighbors_, model.likelihood_is_exact_) == (False, 16, False)
    assert "16 neighbours" in str(model.plan_)
    assert model.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_value_, abs=0.002 * len(X))
    assert_alike(model, exact, NEW, tol=0.02)


def test_a_trend_and_left_out_rows_are_those_of_the_exact_fit(pair):
    model, exact = pair
    assert (exact.exact_, exact.n_neighbors_) == (True, 0)
    assert_alike(model, exact, NEW)
    np.testing.assert_allclose([model.intercept_, *model.coef_], [exact.intercept_, *exact.coef_], atol=0.03)
    np.testing.assert_allclose(model.left_out_predictions_, exact.left_out_predictions_, atol=0.1)
    assert model.left_out_score_ == pytest.approx(exact.left_out_score_, abs=0.002)
    np.testing.assert_allclose(model.predict_interval(NEW[:20]), exact.predict_interval(NEW[:20]), atol=0.2)


def test_covariances_and_samples_are_joint(pair):
    model, exact = pair
    line = np.linspace([0.5, 0.5], [1.3, 0.6], 150)  # These make several groups.
    mean, covariance = model.predict(line, return_cov=True)
    std = model.predict(line, return_std=True)[1]
    np.testing.assert_allclose(covariance.diagonal(), std**2)
    scale = np.outer(std, std)
    np.testing.assert_allclose(covariance / scale, exact.predict(line, return_cov=True)[1] / scale, atol=0.04)
    draws = model.sample_y(line, 4000)
    np.testing.assert_allclose((draws.mean(1) - mean) / std, 0, atol=0.07)
    np.testing.assert_allclose(np.cov(draws) / scale, covariance / scale, atol=0.1)


@pytest.mark.parametrize(
    "kernel",
    [
        Linear() + Periodic(0.1, columns=[0]) * Gaussian(scale=3) + 0.2 * Matern32(scale=0.1, columns=[1]),
        OnSphere(Matern32(scale=20)) + 1,
        NTK(),
        Gaussian(scale=0.5),
    ],
    ids=["seasons", "sphere", "ntk", "smooth"],
)
def test_any_kernel_and_its_terms(kernel):
    x = X[:300]
    model, exact = (given(kernel, neighbors=count).fit(x, draw(kernel, x, 0.05)) for count in (24, None))
    assert model.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_, abs=0.01 * len(x))
    assert_alike(model, exact, X[-30:])
    terms = model.predict_terms(X[-30:])
    np.testing.assert_allclose(terms.sum(1) + model.intercept_, model.predict(X[-30:]), atol=1e-6)
    np.testing.assert_allclose(terms, exact.predict_terms(X[-30:]), atol=0.15)


def test_several_targets_repeats_and_groups():
    x = np.vstack([X[:250], X[:50]])
    y = np.column_stack([Y[:300], -3 * Y[:300]])
    model, exact = (
        given(noise=[0.05, 0.5], neighbors=count, cv=GroupKFold(5)).fit(x, y, groups=np.arange(300) % 50)
        for count in (16, None)
    )
    assert model.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_, abs=3)
    assert_alike(model, exact, NEW)
    known = ~np.isnan(model.left_out_predictions_)
    assert known.sum() == 120
    np.testing.assert_allclose(model.left_out_predictions_[known], exact.left_out_predictions_[known], atol=0.3)
    assert model.sample_y(NEW[:4], 3).shape == (4, 2, 3)


def test_no_noise_is_interpolated():
    model = given(Gaussian(scale=0.3), noise=0, neighbors=10).fit(X, np.sin(4 * X).sum(1))
    mean, std = model.predict(X[:40] + 0.001, return_std=True)
    np.testing.assert_allclose(mean, np.sin(4 * (X[:40] + 0.001)).sum(1), atol=1e-4)
    assert std.max() < 1e-3


def test_an_answer_depends_on_no_other_row_nor_on_memory_or_threads(pair, monkeypatch):
    model, _ = pair
    together = np.array(model.predict(NEW, return_std=True))
    np.testing.assert_allclose(model.predict(NEW[[7]], return_std=True), together[:, [7]])
    np.testing.assert_allclose(clone(model).wrap(model.model_).set_params(memory="1MB").predict(NEW), together[0])
    for module in ("model.vecchia.sizes", "fitting.gp.vecchia", "engine.workers"):
        monkeypatch.setattr(f"ridgeless.{module}.thread_count", lambda *_: 3)
    threaded = clone(model).fit(X, Y + 5 * X[:, 0], WEIGHTS)
    np.testing.assert_allclose(threaded.predict(NEW, return_std=True), together)
    with pytest.raises(InputError, match="lower neighbors"):
        given(neighbors=200, memory="2MB").fit(X, Y)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU runs the other tests")
@pytest.mark.parametrize("default", ["cpu", "cuda"])
def test_the_gpu_gives_the_cpus_answers(default, monkeypatch, brief_learning):
    def answers():
        kernel = Matern32(rotate=True) + OnSphere(Laplace())
        model = GPRegressor(kernel, neighbors=8, trend="linear", n_restarts=0).fit(X[:80], Y[:80])
        exact = given().fit(X[:20], Y[:20]).partial_fit(X[20:22], Y[20:22])
        banded = ridgeless.KernelRegressorCV(Linear(columns=[0]) + Linear(columns=[1]), weights_per_target=True)
        found = [*model.predict(NEW[:5], return_std=True), model.sample_y(NEW[:5]), model.predict_terms(NEW[:5])]
        return np.column_stack([*found, exact.predict(NEW[:5]), banded.fit(X[:20], Y[:20]).predict(NEW[:5])])

    expected = answers()
    with PretendGpu(default).install(monkeypatch) as gpu:
        found = answers()
    ridgeless.engine.hardware.gpu_works.cache_clear()
    assert gpu.operations > 500
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_it_saves_explains_compresses_and_has_gradients(pair, tmp_path, monkeypatch):
    monkeypatch.setattr("ridgeless.fitting.compression._FEWEST_ROWS", 400)
    model, exact = pair
    ridgeless.save(model, tmp_path / "model")
    for twin in (ridgeless.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(NEW, return_std=True), model.predict(NEW, return_std=True))
    tree, *_ = read_tree(tmp_path / "model")
    tree["model"]["function"]["centres"] = X[:3]
    write_tree(tree, tmp_path / "model")
    with pytest.raises(InputError, match="damaged"):
        ridgeless.load(tmp_path / "model")
    found, expected = (one.explain(X[:1] + 0.01, top=3) for one in (model, exact))
    assert list(found.influences.row) == list(expected.influences.row)
    np.testing.assert_allclose(found.parts.sum(axis=1), found.prediction - found.baseline)
    assert model.suspects().row[0] == exact.suspects().row[0]
    with pytest.raises(InputError, match="compress"):
        ridgeless.to_onnx(model, tmp_path / "model.onnx")

    def gradients(one):
        new = torch.tensor(X[:5] + 0.01, requires_grad=True)
        moments = one.to_module(return_std=True)(new)
        np.testing.assert_allclose(torch.cat(moments, 1).detach().T, one.predict(new, return_std=True))
        return [torch.autograd.grad(moment.sum(), new)[0].numpy() for moment in moments]

    for own, true in zip(gradients(model), gradients(exact), strict=True):
        np.testing.assert_allclose(own, true, atol=0.05 * np.abs(true).max())
    smooth = given(Gaussian(scale=0.5), neighbors=2).fit(X[:200], np.sin(3 * X[:200, 0]))
    np.testing.assert_allclose(ridgeless.compress(smooth, 20).predict(X), smooth.predict(X), atol=0.02)


def test_more_rows_make_the_same_fit(pair):
    y = Y + 5 * X[:, 0]
    grown = clone(pair[0]).fit(X[:400], y[:400], WEIGHTS[:400]).partial_fit(X[400:], y[400:], WEIGHTS[400:])
    np.testing.assert_allclose(grown.predict(NEW, return_std=True), pair[0].predict(NEW, return_std=True))
    assert grown.log_marginal_likelihood_ == pytest.approx(pair[0].log_marginal_likelihood_)


def test_centres_have_the_likelihood_and_the_deviation_of_their_own_process():
    """With enough of them for a smooth kernel, that is the exact one. They need no rows for it."""
    kernel = Gaussian(scale=0.4)
    y = draw(kernel, X, 0.05)
    model, exact = (given(kernel, centers=count, fit_intercept=False).fit(X, y) for count in (60, None))
    expected = multivariate_normal.logpdf(y, cov=kernel(X, X).numpy() + 0.05 * np.eye(500))
    assert model.log_marginal_likelihood_ == pytest.approx(expected, abs=0.05)
    assert_alike(model, exact, NEW, tol=0.02)
    np.testing.assert_allclose(*(one.predict(X[:9], return_cov=True)[1] for one in (model, exact)), atol=1e-4)
    assert (model.exact_, model.n_neighbors_, len(model.model_.function.vecchia.x)) == (False, 0, 0)
    with pytest.raises(InputError, match="keeps no rows"):
        model.partial_fit(X[:1], y[:1])


@pytest.mark.parametrize(
    ("options", "seconds", "most_change", "expected"),
    [
        ({}, 0, 1, ("Machine", True, 16)),
        ({}, 100, 1, ("Vecchia", False, 16)),
        ({}, 100, 0, ("Machine", True, 16)),
        ({}, 1e9, 0, ("Vecchia", False, 16)),
        ({"centers": None}, 100, 1, ("Machine", True, 16)),
        ({"neighbors": None}, 100, 1, ("Machine", True, 0)),
    ],
    ids=["exact is quick", "neighbours suffice", "they do not", "they beat centres", "exact is asked for", "never"],
)
def test_auto_chooses_and_says_which(options, seconds, most_change, expected, monkeypatch):
    plan = conditioning.plan_machine
    monkeypatch.setattr(conditioning, "plan_machine", lambda one: replace(plan(one), seconds=seconds))
    settings = {"FACTORED_ROWS": 50, "_AUTOMATIC_NEIGHBOURS": [16], "_MOST_CHANGE": most_change, "_PROBED_ROWS": 20}
    for name, value in settings.items():
        monkeypatch.setattr(conditioning, name, value)
    model = given(**options).fit(X[:240], Y[:240])
    assert (type(model.model_.function).__name__, model.exact_, model.n_neighbors_) == expected
    assert model.likelihood_is_exact_ == (model.n_neighbors_ == 0)


def test_many_columns_and_classes_get_their_likelihood_and_deviations_from_neighbours(monkeypatch):
    x = np.random.default_rng(2).standard_normal((420, 12))
    kernel = 3 * Matern32(scale=np.geomspace(1.5, 50, 12))
    y = draw(kernel, x, 0.05)
    models = [(given(kernel), y), (GPClassifier(kernel, optimize=False), y > 0)]
    exact = [clone(model).fit(x[20:], target[20:]) for model, target in models]
    monkeypatch.setattr(conditioning, "FACTORED_ROWS", 50)
    for (model, target), true in zip(models, exact, strict=True):
        model.fit(x[20:], target[20:])
        assert (model.exact_, model.n_neighbors_) == (True, 64)
        assert model.log_marginal_likelihood_ == pytest.approx(true.log_marginal_likelihood_, abs=4)
        np.testing.assert_allclose(model.model_.std(x[:20]), true.model_.std(x[:20]), rtol=0.03)


def test_the_default_finds_fine_texture_under_a_broad_shape(monkeypatch):
    monkeypatch.setattr(regression, "_FEWEST_ROWS_FOR_SCALES", 100)
    x = X[:260, :1]
    y = draw(0.05 * Matern32(scale=0.01) + 4 * Gaussian(scale=0.2), x, 1e-4)
    one, several = (GPRegressor(name, n_restarts=0).fit(x[:160], y[:160]) for name in ("matern52", "auto"))
    assert (one.predict_terms(x).shape[1], several.predict_terms(x).shape[1]) == (1, 3)
    assert several.score(x[160:], y[160:]) > one.score(x[160:], y[160:])
    assert several.noise_ == pytest.approx(1e-4, rel=1)


def test_the_command_tries_neighbours_on_a_large_map(cli, tmp_path, monkeypatch, brief_learning):
    plan = automatic.plan_map
    monkeypatch.setattr(budget, "LONG_FIT_SECONDS", 1e-6)
    monkeypatch.setattr(automatic, "plan_map", lambda training: replace(plan(training), seconds=0))
    monkeypatch.setattr(conditioning, "_AUTOMATIC_NEIGHBOURS", [8])
    table, model = tmp_path / "map.csv", tmp_path / "model"
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "target": Y})[:300].to_csv(table, index=False)
    result = json.loads(cli("fit", table, "-o", model, "--json")[1])
    assert (result["exact"], result["n_neighbors"]) == (False, 8)
    assert result["left_out_score"] > 0.6
    assert "neighbours are used" in result["notes"][-1]
    assert "Vecchia's approximation, 8 neighbours" in cli("inspect", model)[1]
    assert cli("predict", model, table, "--interval", 0.9)[0] == 0


@pytest.mark.parametrize("count", [0, 2.5, True, "some"])
def test_a_wrong_number_is_named(count):
    with pytest.raises(InputError, match="neighbors must be"):
        GPRegressor(neighbors=count).fit(X, Y)
