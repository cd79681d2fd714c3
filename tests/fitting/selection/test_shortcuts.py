"""The quick routes through a selection give the answers of a dense float64 solve."""

import numpy as np
import pytest
import reference
import torch
from scipy.spatial.distance import pdist

from ridgeless import KernelRegressorCV
from ridgeless.fitting.selection import features, procedure, validation

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge")
RIDGES = np.logspace(-3, 2, 8)


def dense_fit(gram, y, weights, ridge, intercept):
    """Return the fitted values and the leave-one-out predictions, from the bordered matrix."""
    n, ones = len(y), np.ones((len(y), int(intercept)))
    inverse = np.linalg.inv(np.block([[gram + np.diag(ridge / weights), ones], [ones.T, 0 * ones.T @ ones]]))[:n, :n]
    coef = inverse @ y
    return y - ridge / weights * coef, y - coef / inverse.diagonal()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("targets", [8, 70])
def test_one_eigendecomposition_chooses_and_fits_every_targets_ridge(monkeypatch, intercept, targets):
    rng, calls, eigh = np.random.default_rng(0), [], torch.linalg.eigh
    x, weights = rng.normal(size=(150, 4)), rng.uniform(0.5, 2, 150)
    y = (
        5
        + np.sin(x @ rng.normal(size=(4, targets)) / 2)
        + rng.normal(size=(150, targets)) * np.logspace(-2, 0, targets)
    )
    monkeypatch.setattr(torch.linalg, "eigh", lambda a: calls.append(len(a)) or eigh(a))
    monkeypatch.setattr(torch.linalg, "cholesky_ex", None)
    model = KernelRegressorCV(
        "gaussian", bandwidths=3, ridges=RIDGES, ridge_per_target=True, search_rows=50, fit_intercept=intercept
    )
    planned = model.plan(x, y)
    model.fit(x, y, weights)
    assert calls == [150]
    assert planned.reason == model.plan_.reason == "one eigendecomposition serves every target's ridge"
    assert len(set(model.ridge_)) > 2

    gram, predicted = reference.gram("gaussian", x, x, 3), model.predict(x)
    for column, ridge in enumerate(model.ridge_):
        fits = {other: dense_fit(gram, y[:, column], weights, other, intercept) for other in RIDGES}
        assert ridge == min(fits, key=lambda other: weights @ (y[:, column] - fits[other][1]) ** 2)
        np.testing.assert_allclose(predicted[:, column], fits[ridge][0], atol=1e-8)
        np.testing.assert_allclose(model.left_out_predictions_[:, column], fits[ridge][1], atol=1e-8)


@pytest.mark.parametrize(("kernel", "ridge", "precisions"), [("laplace", 0.1, 1), ("gaussian", 1e-7, 2)])
def test_leave_one_out_takes_float32_only_where_that_is_accurate(monkeypatch, kernel, ridge, precisions):
    (x, y, _), calls, original = reference.problem(300, 3), [], validation.left_out_residuals
    monkeypatch.setattr(validation, "_SINGLE_FROM", 0)
    monkeypatch.setattr(validation, "left_out_residuals", lambda *a: calls.append(1) or original(*a))
    model = KernelRegressorCV(kernel, bandwidths=2, ridges=ridge).fit(x, y)
    _, expected = dense_fit(reference.gram(kernel, x, x, 2), y, np.ones(300), ridge, True)
    assert len(calls) == precisions
    np.testing.assert_allclose(model.left_out_predictions_, expected, atol=1e-4)


def test_a_metric_learned_in_float32_is_that_of_float64(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 8))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.1, 400)
    double = KernelRegressorCV(learn_features=True).fit(x, y)
    monkeypatch.setattr(features, "_SINGLE_FROM", 0)
    single = KernelRegressorCV(learn_features=True).fit(x, y)
    assert 0 < np.abs(single.metric_ - double.metric_).max() < 0.01 * double.metric_.max()


@pytest.mark.parametrize("learn_features", [False, "diagonal"])
def test_on_many_rows_a_nearly_flat_kernel_must_earn_its_place(monkeypatch, learn_features):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.2, 200)
    few, usual = KernelRegressorCV(learn_features=learn_features).fit(x, y), np.median(pdist(x))
    monkeypatch.setattr(procedure, "EXACT_ROWS", 199)
    many = KernelRegressorCV(learn_features=learn_features).fit(x, y)
    assert usual / 2 < many.bandwidth_ <= few.bandwidth_ / 4
    assert 1 - many.left_out_score_ < 1.03 * (1 - few.left_out_score_)
    if not learn_features:
        assert KernelRegressorCV(bandwidths=[many.bandwidth_, few.bandwidth_]).fit(x, y).bandwidth_ == few.bandwidth_
