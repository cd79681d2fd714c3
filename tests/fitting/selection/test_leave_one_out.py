import numpy as np
import pandas as pd
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from ridgeless import KernelClassifierCV, KernelRegressor, KernelRegressorCV

pytestmark = pytest.mark.filterwarnings("ignore:The best .* is at the edge")
RIDGES = [0, *np.logspace(-4, 2, 9)]


def refits(x, y, weights, folds, bandwidth, ridge, intercept=True, kernel="laplace"):
    """Each fold's test rows, from a dense fit of its training rows."""
    predictions = np.full(y.shape, np.nan)
    for train, test in folds:
        matrix = reference.gram(kernel, x[train], x[train], bandwidth) + np.diag(ridge / weights[train])
        coef, bias = reference.solve(matrix, y[train], intercept)
        predictions[test] = reference.gram(kernel, x[test], x[train], bandwidth) @ coef + bias
    return predictions


def one_out(n):
    return list(KFold(n).split(range(n)))


def scores(model, stage="search"):
    results = pd.DataFrame(model.cv_results_)
    return results[results.stage == stage]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kernel", ["laplace", "ntk"])
def test_closed_form_equals_thirty_refits(kernel, intercept):
    x, y, _ = reference.problem(30, 3, targets=2)
    y, weights = y * [1, 1000] + 3, np.random.default_rng(1).uniform(0.2, 5, 30)
    model = KernelRegressorCV(kernel, bandwidths=[1, 3], ridges=RIDGES, fit_intercept=intercept).fit(x, y, weights)
    results = scores(model)
    assert len(results) == 20
    for row in results.itertuples():
        expected = refits(x, y, weights, one_out(30), row.param_bandwidth, row.param_ridge, intercept, kernel)
        assert row.mean_test_score == pytest.approx(r2_score(y, expected, sample_weight=weights), abs=1e-6)
    best = results.loc[results.mean_test_score.idxmax()]
    assert (model.bandwidth_, model.ridge_) == (best.param_bandwidth, best.param_ridge)
    expected = refits(x, y, weights, one_out(30), model.bandwidth_, model.ridge_, intercept, kernel)
    np.testing.assert_allclose(model.left_out_predictions_, expected, rtol=1e-6)
    assert model.left_out_score_ == pytest.approx(best.mean_test_score)


def test_the_model_is_the_plain_fit_at_the_choice():
    x, y, new = reference.problem(150, 4)
    model = KernelRegressorCV("gaussian").fit(x, y)
    plain = KernelRegressor("gaussian", bandwidth=model.bandwidth_, ridge=model.ridge_).fit(x, y)
    np.testing.assert_allclose(model.predict(new), plain.predict(new))
    assert model.ridge_ > 0


def test_a_target_without_noise_is_interpolated():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    assert KernelRegressorCV().fit(x, np.sin(3 * x[:, 0]) * x[:, 1]).ridge_ == 0


def test_the_automatic_grid_widens_to_a_far_bandwidth():
    x = np.random.default_rng(0).uniform(0, 1, (400, 1))
    model = KernelRegressorCV("gaussian").fit(x, np.sin(60 * x[:, 0]) + np.random.default_rng(1).normal(0, 0.1, 400))
    assert model.bandwidth_ < 0.05
    assert model.left_out_score_ > 0.95


def test_each_target_gets_its_own_ridge():
    x, y, new = reference.problem(120, 2, targets=2)
    y[:, 1] += np.random.default_rng(1).standard_normal(120)
    model = KernelRegressorCV(bandwidths=2, ridge_per_target=True).fit(x, y)
    for column in range(2):
        alone = KernelRegressorCV(bandwidths=2).fit(x, y[:, column])
        assert model.ridge_[column] == alone.ridge_
        np.testing.assert_allclose(model.predict(new)[:, column], alone.predict(new))
        np.testing.assert_allclose(model.left_out_predictions_[:, column], alone.left_out_predictions_)
        np.testing.assert_allclose(model.predict(new, True)[1][:, column], alone.predict(new, True)[1])
    assert model.ridge_[0] < model.ridge_[1]


def test_copies_of_a_row_are_left_out_together():
    x, y, _ = reference.problem(40, 2)
    once = KernelRegressorCV().fit(x, y, np.repeat([2, 1], 20))
    copied = KernelRegressorCV().fit(np.vstack([x, x[:20], x[:1]]), np.r_[y, y[:20], 99], np.r_[np.ones(60), 0])
    assert (copied.bandwidth_, copied.ridge_) == pytest.approx((once.bandwidth_, once.ridge_))
    expected = np.r_[once.left_out_predictions_, once.left_out_predictions_[:20], np.nan]
    np.testing.assert_allclose(copied.left_out_predictions_, expected)


@given(seed=st.integers(0, 1000), unit=st.sampled_from([1e-6, 1, 1e6]))
def test_order_and_units_do_not_matter(seed, unit):
    x, y, new = reference.problem(25, 2, seed=seed)
    order = np.random.default_rng(seed).permutation(25)
    settings = {"ridges": RIDGES, "kernel": "matern32"}
    moved = KernelRegressorCV(**settings).fit(unit * x[order], y[order] / unit + 5 / unit)
    expected = KernelRegressorCV(**settings).fit(x, y).predict(new)
    np.testing.assert_allclose(unit * moved.predict(unit * new) - 5, expected, atol=1e-5)


@pytest.mark.parametrize("cv", [4, GroupKFold(3), TimeSeriesSplit(3), [(np.arange(30), np.arange(25, 45))]], ids=str)
def test_splits_are_used_as_given(cv):
    x, y, _ = reference.problem(48, 3)
    weights, groups = np.linspace(1, 2, 48), np.arange(48) % 6 if isinstance(cv, GroupKFold) else None
    folds = cv if isinstance(cv, list) else list((KFold(4) if cv == 4 else cv).split(x, y, groups))
    model = KernelRegressorCV(bandwidths=2, ridges=RIDGES, cv=cv).fit(x, y, weights, groups)
    variance = np.cov(y, aweights=weights, ddof=0)
    for row in scores(model).itertuples():
        errors = np.ma.masked_invalid(refits(x, y, weights, folds, 2, row.param_ridge) - y)
        assert row.mean_test_score == pytest.approx(1 - np.ma.average(errors**2, weights=weights) / variance)
    np.testing.assert_allclose(model.left_out_predictions_, refits(x, y, weights, folds, 2, model.ridge_))


def test_a_splitter_sees_the_callers_rows():
    class ByYear:
        def split(self, X, y, groups):
            yield np.flatnonzero(X.index < 2020), np.flatnonzero(X.index >= 2020)

    x, y, _ = reference.problem(40, 2)
    years = 2015 + np.arange(40) % 8
    model = KernelRegressorCV(cv=ByYear()).fit(pd.DataFrame(x, index=years), y)
    expected = refits(x, y, np.ones(40), [(years < 2020, years >= 2020)], model.bandwidth_, model.ridge_)
    np.testing.assert_allclose(model.left_out_predictions_, expected)


@pytest.mark.parametrize("cv", [None, 3, [([0, 1, 2], [3, 4])]], ids=str)
def test_groups_are_never_ignored(cv):
    x, y, _ = reference.problem(20, 2)
    with pytest.raises(ValueError, match="groups needs a splitter"):
        KernelRegressorCV(cv=cv).fit(x, y, groups=np.arange(20) // 2)


def test_test_rows_whose_targets_are_all_zero_are_scored():
    x, y, _ = reference.problem(40, 2)
    y[30:] = 0
    model = KernelRegressorCV(ridges=0.1, cv=[(np.arange(30), np.arange(30, 40))]).fit(x, y)
    assert model.left_out_score_ == r2_score(y[30:], model.left_out_predictions_[30:])


def test_groups_expose_what_leave_one_out_hides():
    rng = np.random.default_rng(0)
    groups = np.arange(120) // 4
    # Any closer, the rows of a group would be near copies, which are left out together with no groups given.
    x = rng.standard_normal((30, 3))[groups] + 0.03 * rng.standard_normal((120, 3))
    y = x[:, 0] + rng.standard_normal(30)[groups]
    assert KernelRegressorCV(bandwidths=3).fit(x, y).left_out_score_ > 0.99
    assert KernelRegressorCV(bandwidths=3, cv=GroupKFold()).fit(x, y, groups=groups).left_out_score_ < 0.7


@pytest.mark.parametrize(("noise", "frequency"), [(0.02, 1), (0.5, 1), (0.1, 9)])
def test_a_choice_from_a_sample_is_nearly_as_good_as_a_full_search(noise, frequency):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 2))
    y = np.sin(frequency * x[:, 0]) * np.cos(frequency * x[:, 1]) + noise * rng.standard_normal(3000)
    sampled, full = (KernelRegressorCV(search_rows=rows).fit(x[:700], y[:700]) for rows in (70, 700))
    assert len(scores(sampled, "carry")) > 1
    assert scores(full, "carry").empty
    assert len(sampled.X_fit_) == 700
    assert not np.isnan(sampled.left_out_predictions_).any()
    mse = [np.mean((model.predict(x[700:]) - y[700:]) ** 2) for model in (sampled, full)]
    assert mse[0] < 1.15 * mse[1]


def test_a_large_fit_takes_no_large_eigendecomposition(monkeypatch):
    sizes, eigh = [], torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrix: sizes.append(len(matrix)) or eigh(matrix))
    monkeypatch.setattr("ridgeless.fitting.selection.validation.EXACT_ROWS", 500)
    x, y, _ = reference.problem(1000, 3)
    model = KernelRegressorCV(search_rows=100).fit(x, y)
    assert max(sizes) == 100
    known = ~np.isnan(model.left_out_predictions_)
    expected = refits(x, y, np.ones(1000), [(~known, known)], model.bandwidth_, model.ridge_)
    assert known.sum() == 250
    np.testing.assert_allclose(model.left_out_predictions_, expected, atol=1e-6)


def test_a_ridge_path_on_32767_rows_decomposes_only_a_sample(monkeypatch):
    def stop(matrix):
        raise InterruptedError(len(matrix))

    monkeypatch.setattr(torch.linalg, "eigh", stop)
    with pytest.raises(InterruptedError, match=r"^2000$"):
        KernelRegressorCV(ridges=RIDGES).fit(*reference.problem(32_767, 3)[:2])


def test_trial_fits_on_fewer_rows_never_overrule_the_search():
    x, y, _ = reference.problem(120, 3)
    model = KernelRegressorCV(search_rows=100).fit(x, y)
    assert scores(model, "carry").empty
    expected = refits(x, y, np.ones(120), one_out(120), model.bandwidth_, model.ridge_)
    np.testing.assert_allclose(model.left_out_predictions_, expected)


def test_the_search_shrinks_to_the_budget():
    x, y, _ = reference.problem(600, 3)
    model = KernelRegressorCV(memory="2MB").fit(x, y)
    assert 8 * 8 * scores(model).n_train.max() ** 2 < 2e6
    assert model.converged_
    assert model.left_out_score_ > 0.9


def test_a_singular_candidate_is_passed_over():
    x = np.linspace(0, 1, 200)[:, None]
    model = KernelRegressorCV("gaussian", bandwidths=1, ridges=[0, 1e-6, 1]).fit(x, np.sin(3 * x[:, 0]))
    assert np.isnan(model.cv_results_["mean_test_score"][0])
    assert (model.ridge_, model.jitter_) == (1e-6, 0)


def test_ties_go_to_a_fixed_choice():
    x, _, new = reference.problem(20, 2)
    x[:, 1] = 7
    model = KernelRegressorCV(bandwidths=[4, 1, 2], ridges=[1, 0.1, 10]).fit(x, np.full(20, 3.0))
    assert (model.bandwidth_, model.ridge_, model.left_out_score_) == (1, 0.1, 1)
    np.testing.assert_array_equal(model.predict_interval(new), np.full((50, 2), 3.0))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"bandwidths": [0.05, 0.1]}, "edge of bandwidths"), ({"ridges": [100, 1000]}, "edge of ridges")],
)
def test_the_edge_of_a_given_grid_warns(settings, message):
    x, y, _ = reference.problem(60, 1)
    with pytest.warns(UserWarning, match=message):
        KernelRegressorCV(**settings).fit(x, y)


def test_a_given_bandwidth_that_is_far_too_narrow_warns():
    with pytest.warns(UserWarning, match="nearly the identity"):
        KernelRegressorCV(bandwidths=1e-3).fit(*reference.problem(60, 5)[:2])


def test_a_target_that_x_says_nothing_of_warns():
    with pytest.warns(UserWarning, match="nearly constant"):
        KernelRegressorCV(bandwidths=3).fit(np.arange(40.0)[:, None], np.arange(40) % 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bandwidths": []}, "bandwidths must be"),
        ({"bandwidths": [1, 0]}, "bandwidths must be"),
        ({"ridges": np.array([])}, "ridges must be"),
        ({"ridges": [np.nan]}, "ridges must be"),
        ({"ridges": "all"}, "ridges must be"),
        ({"cv": 50}, "n_splits=50"),
        ({"cv": []}, "at least one split"),
        ({"cv": [([0, 1], [99])]}, "row indices"),
        ({"cv": [1, 2, 3]}, "row indices"),
        ({"cv": (np.arange(10), np.arange(10, 20))}, "row indices"),
        ({"cv": "loo"}, "cv"),
        ({"search_rows": 1}, "search_rows must be"),
        ({"learn_features": "yes"}, "learn_features must be"),
        ({"learn_features": True, "kernel": "ntk"}, "radial kernel"),
    ],
)
@pytest.mark.parametrize("estimator", [KernelRegressorCV, KernelClassifierCV])
def test_bad_settings_are_named(estimator, settings, message):
    x, y, _ = reference.problem(20, 2)
    with pytest.raises(ValueError, match=message):
        estimator(**settings).fit(x, y > 0)


def test_rows_that_are_all_the_same_are_named():
    with pytest.raises(ValueError, match="2 distinct rows"):
        KernelRegressorCV().fit(np.ones((9, 2)), np.arange(9))
