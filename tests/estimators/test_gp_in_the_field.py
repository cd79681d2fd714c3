"""Gaussian processes on data as people have it. What they claim is set beside what they get."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning

import ridgeless
from ridgeless import GPClassifier, GPRegressor, InputError
from ridgeless.fitting.gp import regression
from ridgeless.fitting.gp import rows as likelihood_rows
from ridgeless.kernels import Gaussian, Linear, Matern52, Periodic

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-2, 2, (100, 1)), np.linspace(-1.9, 1.9, 400)[:, None]
NOISE = RNG.standard_normal((100, 12))


def rmse(found, expected):
    return np.sqrt(np.mean((found - expected) ** 2, axis=0))


def test_each_target_has_its_own_amplitude_and_noise(tmp_path):
    def truth(x):
        return np.c_[np.full(len(x), 5.0), 3000 * np.sin(2 * x), np.cos(2 * x)]

    y = truth(X) + [0, 900, 0.05] * NOISE[:, :3]
    ridgeless.save(GPRegressor().fit(X, y), tmp_path / "model")
    model = ridgeless.load(tmp_path / "model")
    mean, std = model.predict(NEW, return_std=True)
    np.testing.assert_allclose(np.sqrt(model.noise_), [0, 900, 0.05], rtol=0.2)
    assert (rmse(mean, truth(NEW)) <= [0, 400, 0.025]).all()
    np.testing.assert_allclose(rmse(std, 0), rmse(mean, truth(NEW)), rtol=1)
    rescaled = GPRegressor().fit(X, y * [1, 1e-9, 1e20]).predict(NEW, return_std=True)
    np.testing.assert_allclose(
        np.divide(rescaled, [3000, 3e-6, 1e20]), np.divide([mean, std], [3000, 3000, 1]), atol=1e-3
    )

    alone = GPRegressor(model.kernel_ * model.amplitudes_[2], noise=model.noise_[2], optimize=False).fit(X, y[:, 2])
    covariance = alone.predict(NEW[::80], return_cov=True)[1]
    np.testing.assert_allclose(model.predict(NEW[::80], return_cov=True)[1][..., 2], covariance, atol=1e-9)
    np.testing.assert_allclose(model.sample_y(NEW[::80], 5000).std(2), std[::80], rtol=0.05)


def test_many_targets_share_solves_and_have_their_stated_likelihood():
    sizes = np.geomspace(0.1, 0.2, 12)
    y = np.sin(2 * X) + sizes * NOISE
    weights = np.linspace(0.8, 1.2, 100)
    model = GPRegressor(fit_intercept=False, n_restarts=0).fit(X, y, weights)
    np.testing.assert_allclose(np.sqrt(model.noise_), sizes, rtol=0.25)
    assert len(set(model.model_.function.equations.ridges)) <= 4
    gram = model.kernel_(X, X).numpy()
    parts = zip(y.T, model.amplitudes_, model.noise_, strict=True)
    expected = sum(multivariate_normal.logpdf(one, cov=a * gram + np.diag(s / weights)) for one, a, s in parts)
    assert model.log_marginal_likelihood_ == pytest.approx(expected)


@pytest.mark.parametrize(("n_columns", "in_batches"), [(1, False), (3, False), (1, True)])
def test_twelve_waves_are_not_taken_for_noise(n_columns, in_batches, monkeypatch):
    if in_batches:
        monkeypatch.setattr(regression, "EFFORT", likelihood_rows.Effort(most_rows=10, n_batches=80))
        monkeypatch.setattr(likelihood_rows, "_BATCH_ROWS", 64)
    rng = np.random.default_rng(1)
    x = rng.random((300, n_columns))
    truth = np.sin(24 * np.pi * x[:, -1])
    model = GPRegressor().fit(x[:120], truth[:120] + 0.1 * rng.standard_normal(120))
    assert rmse(model.predict(x[120:]), truth[120:]) < 0.25


def test_the_classifier_finds_stripes():
    def labels(x):
        return np.sin(9 * x[:, 0]) > 0

    assert GPClassifier().fit(X, labels(X)).score(NEW, labels(NEW)) > 0.85


def test_classes_that_hardly_overlap_are_told_apart_with_confidence():
    x, y = make_moons(1100, noise=0.1, random_state=0)
    model = GPClassifier(n_restarts=0).fit(x[:100], y[:100])
    assert model.predict_proba(x[100:]).max(1).mean() == pytest.approx(model.score(x[100:], y[100:]), abs=0.03)


@pytest.mark.parametrize("period", [0.95, 1.3])
def test_a_rough_period_finds_the_season(period):
    t = 10 * (X + 2)
    y = t[:, 0] / 5 + np.sin(2 * np.pi * t[:, 0]) + 0.1 * NOISE[:, 0]
    model = GPRegressor(Linear() + Periodic(period)).fit(t, y)
    assert model.kernel_.right.left.period == pytest.approx(1, abs=0.002)


def test_a_refit_leaves_a_kernel_that_had_found_nothing():
    y = np.sin(5 * X[:, 0]) + 0.1 * NOISE[:, 0]
    model = GPRegressor(1e-9 * Matern52(scale=[1e6])).fit(X, y)
    assert model.score(NEW, np.sin(5 * NEW[:, 0])) > 0.98


def test_months_of_co2_are_filled_in(real_data):
    table = pd.read_parquet(real_data / "large/mauna_loa_co2.parquet").astype(float)[:400]
    held = np.arange(400) % 5 == 2
    model = GPRegressor().fit(table[["year"]][~held], table.target[~held])
    assert rmse(model.predict(table[["year"]][held]), table.target[held]) < 0.45


def test_a_bound_that_holds_a_parameter_back_is_reported():
    y = np.sin(2 * X[:, 0]) + 0.1 * NOISE[:, 0]
    with pytest.warns(ConvergenceWarning, match="an amplitude at its bound"):
        GPRegressor(1e9 * Linear() + Gaussian(), n_restarts=0).fit(X, y - 0.1 * X[:, 0])


@pytest.mark.parametrize("slope", [0, 1])
def test_exact_targets_and_useless_columns_raise_no_warning(slope):
    x = NOISE[:, :2]
    model = GPRegressor().fit(x[:25], 3 + slope * x[:25, 0])
    np.testing.assert_allclose(model.predict(x), 3 + slope * x[:, 0], atol=0.01)


@pytest.mark.parametrize("value", [99999, 1e170])
def test_a_wild_cell_costs_only_its_row(value):
    y = np.sin(2 * X[:, 0]) + 0.1 * NOISE[:, 0]
    model = GPRegressor(n_restarts=0).fit(np.r_[[[value]], X[1:]], y)
    assert model.score(NEW, np.sin(2 * NEW[:, 0])) > 0.99


@pytest.mark.parametrize("kind", [GPRegressor, GPClassifier])
def test_weights_that_sum_to_one_change_nothing(kind):
    y = np.sin(2 * X[:, 0]) + 0.3 * NOISE[:, 0] > 0
    plain, weighted = (kind(n_restarts=0).fit(X, y, weights) for weights in (None, np.full(100, 0.01)))
    answer = "predict" if kind is GPRegressor else "predict_proba"
    np.testing.assert_allclose(getattr(weighted, answer)(NEW), getattr(plain, answer)(NEW), atol=1e-3)


def test_a_variance_beyond_float64_is_refused():
    with pytest.raises(InputError, match="Rescale"):
        GPRegressor().fit(X, 1e-170 * X[:, 0])


Y = np.sin(2 * X[:, 0]) + 0.2 * NOISE[:, 0]
TRUTH = np.sin(2 * NEW[:, 0])


@pytest.mark.parametrize("kind", [GPRegressor, GPClassifier])
def test_records_written_three_times_count_once(kind):
    y = Y if kind is GPRegressor else Y + NOISE[:, 1] > 0
    once, thrice = (kind(n_restarts=0).fit(np.tile(X, (k, 1)), np.tile(y, k)) for k in (1, 3))
    if kind is GPRegressor:
        assert thrice.noise_ == pytest.approx(once.noise_, rel=0.01)
    else:
        np.testing.assert_allclose(thrice.predict_proba(NEW), once.predict_proba(NEW), atol=1e-3)


@pytest.mark.parametrize(("x_change", "y_change"), [(1e-6, 0), (0, 0.005)])
@pytest.mark.filterwarnings("ignore:.*near copies")
def test_rows_listed_again_do_not_pass_their_noise_for_the_function(x_change, y_change):
    x = np.r_[X[:60], X[:60] + x_change * NOISE[:60, 1:2]]
    model = GPRegressor().fit(x, np.r_[Y[:60], Y[:60] + y_change * NOISE[:60, 2]])
    mean, std = model.predict(NEW, return_std=True)
    assert rmse(mean, TRUTH) < 0.12
    assert np.sqrt(np.mean(std**2) + model.noise_) == pytest.approx(np.hypot(0.2, rmse(mean, TRUTH)), rel=0.25)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_categories_get_their_means(noise):
    levels = np.arange(100) % 4
    y = levels**2 + noise * NOISE[:, 0]
    model = GPRegressor(n_restarts=0).fit(np.eye(4)[levels], y)
    np.testing.assert_allclose(model.predict(np.eye(4)), y.reshape(-1, 4).mean(0), atol=0.03)
    assert np.sqrt(model.noise_) == pytest.approx(noise, abs=0.07)


def test_slips_in_y_lose_their_weight_and_a_far_row_on_the_trend_is_not():
    with pytest.warns(UserWarning, match=r"2 target\(s\) look like slips.*: 50, -999"):
        model = GPRegressor().fit(X, np.r_[Y[:3], 50, -999, Y[5:]])
    assert rmse(model.predict(NEW), TRUTH) < 0.08
    assert GPRegressor(n_restarts=0).fit(X, np.r_[50, Y[1:]], sample_weight=1).model_.data.weights.min() == 1
    with pytest.warns(UserWarning, match=r"1 target\(s\) look like slips"):
        both = GPRegressor(n_restarts=0).fit(X, np.c_[Y, np.r_[50, Y[1:]]])
    assert rmse(both.predict(NEW)[:, 1], TRUTH) < 0.08
    x = np.r_[X[1:], [[30]]]
    assert GPRegressor(n_restarts=0).fit(x, x[:, 0] + 0.2 * NOISE[:, 0]).predict([[30]]) == pytest.approx(30, abs=1)


def test_a_row_of_almost_no_weight_has_almost_no_say():
    weighted = GPRegressor(n_restarts=0).fit(X, np.r_[1e6, Y[1:]], np.r_[1e-14, np.ones(99)])
    without = GPRegressor(n_restarts=0).fit(X[1:], Y[1:])
    np.testing.assert_allclose(weighted.predict(NEW), without.predict(NEW), atol=0.01)


def test_intervals_hold_with_few_rows_for_each_column():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (525, 8))
    y = np.sin(2 * x[:, 0]) + x[:, 1] / 2 + 0.3 * rng.standard_normal(525)
    model = GPRegressor(n_restarts=0).fit(x[:25], y[:25])
    mean, std = model.predict(x[25:], return_std=True)
    assert model.amplitudes_ > 1.5
    assert 0.8 < np.mean(np.abs(mean - y[25:]) < 1.645 * np.sqrt(std**2 + model.noise_)) < 0.99


@pytest.mark.parametrize(("rate", "least"), [(0.95, 0.92), (1, 0.98)])
def test_two_arms_get_their_rates(rate, least):
    arm = np.arange(400) % 2
    cured = (np.arange(400) < 400 * rate) == arm
    chances = GPClassifier(n_restarts=0).fit(arm[:, None], cured).predict_proba([[0], [1]]).diagonal()
    assert (least < chances).all()
    assert (chances <= rate).all()
