import numpy as np
import pytest
import reference
import torch
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit

from ridgeless import KernelClassifierCV, KernelRegressorCV
from ridgeless.fitting.selection.gradients import Gradients
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.names import KERNELS
from ridgeless.kernels.sparse import SparseRows


def few_useful_columns(n, d=30):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, d))
    return x, np.sin(2 * x[:, 3]) + x[:, 7] * x[:, 11] + 0.1 * rng.standard_normal(n)


def mse(model, x, y):
    return np.mean((model.predict(x) - y) ** 2)


@pytest.mark.parametrize("name", ["laplace", "gaussian", "matern32", "matern52", "cauchy"])
def test_gradients_equal_finite_differences(name):
    x, coef, _ = reference.problem(20, 4, targets=2)
    weights, z, steps = np.linspace(1, 2, 20), torch.tensor(x), 1e-5 * np.eye(4)
    slopes = [(reference.gram(name, x + step, x) - reference.gram(name, x - step, x)) @ coef / 2e-5 for step in steps]
    expected = np.einsum("kic,lic,i->kl", slopes, slopes, weights) / 4
    arguments = torch.tensor(coef), torch.tensor(weights)
    gradients = Gradients(z, KERNELS[name].slope(squared_distances(z, z)))
    np.testing.assert_allclose(gradients.outer_product(*arguments), expected, rtol=1e-5, atol=1e-8)
    for rows in (z, SparseRows(sparse.csr_array(x))):
        np.testing.assert_allclose(Gradients(rows, gradients.slopes).squares(*arguments), np.diag(expected), rtol=1e-5)


@pytest.mark.parametrize(("form", "axes"), [("diagonal", 1), ("full", 2)])
def test_useless_columns_are_found(form, axes):
    x, y = few_useful_columns(1100)
    plain, learned = (KernelRegressorCV(learn_features=f).fit(x[:600], y[:600]) for f in (False, form))
    assert mse(learned, x[600:], y[600:]) < mse(plain, x[600:], y[600:]) / 2
    assert set(np.argsort(learned.feature_importances_)[-3:]) == {3, 7, 11}
    assert learned.feature_importances_.sum() == pytest.approx(1)
    assert learned.metric_.ndim == axes
    assert not hasattr(plain, "metric_")

    values, vectors = np.linalg.eigh(np.diag(learned.metric_) if axes == 1 else learned.metric_)
    root = vectors * np.sqrt(values)
    gram = reference.gram("laplace", x[600:] @ root, learned.X_fit_ @ root, learned.bandwidth_)
    expected = gram @ learned.dual_coef_ + learned.intercept_
    np.testing.assert_allclose(learned.predict(x[600:]), expected, atol=1e-6)
    np.testing.assert_allclose(learned.to_module()(torch.tensor(x[600:]))[:, 0], expected, atol=1e-6)
    # Only rows that the metric never saw are scored, so the score is not flattered.
    assert np.isfinite(learned.left_out_predictions_).sum() == 150
    assert learned.left_out_score_ == pytest.approx(learned.score(x[600:], y[600:]), abs=0.06)


def test_a_full_metric_finds_a_slanted_direction():
    x, _ = few_useful_columns(400, 12)
    direction = np.ones(12) / 12**0.5
    model = KernelClassifierCV(learn_features=True).fit(x, np.abs(x @ direction) > 0.7)
    assert abs(np.linalg.eigh(model.metric_).eigenvectors[:, -1] @ direction) > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_a_metric_that_fits_only_noise_is_not_kept(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((200, 60))
    y = x.sum(1) / 60**0.5 + rng.standard_normal(200)
    model = KernelRegressorCV(learn_features=True).fit(x, y)
    assert (model.cv_results_["stage"] == "features").sum() > 5
    np.testing.assert_array_equal(model.metric_, np.ones(60))
    np.testing.assert_array_equal(model.predict(x), KernelRegressorCV().fit(x, y).predict(x))


def test_importances_do_not_depend_on_units():
    x, _ = few_useful_columns(300, 12)
    x = x[:, :3]
    model = KernelRegressorCV(learn_features="diagonal").fit(x * [1, 10, 1], 2 * x[:, 0] + x[:, 1])
    np.testing.assert_allclose(model.feature_importances_, [0.8, 0.2, 0], atol=0.06)


def test_a_metric_is_judged_on_the_last_split():
    x, y = few_useful_columns(400, 12)
    model = KernelRegressorCV(learn_features=True, cv=TimeSeriesSplit(3)).fit(x, y)
    np.testing.assert_array_equal(np.isfinite(model.left_out_predictions_), np.arange(400) >= 300)


def test_a_metric_is_learned_where_every_test_row_has_a_copy_in_training():
    rng = np.random.default_rng(0)
    x = np.tile(rng.standard_normal((150, 12)), (2, 1))
    y = np.sin(2 * x[:, 0]) + 0.5 * rng.standard_normal(300)
    model = KernelRegressorCV(learn_features="diagonal", cv=2).fit(x, y)
    assert model.metric_.argmax() == 0
    assert model.metric_[0] > 10 * np.median(model.metric_)
    np.testing.assert_array_equal(np.isfinite(model.left_out_predictions_), np.arange(300) >= 150)


def test_wide_sparse_rows_learn_a_diagonal():
    x, y = few_useful_columns(400, 12)
    wide = sparse.hstack([sparse.csr_array((400, 100_000)), x], format="csr")
    dense, model = (KernelRegressorCV(learn_features="diagonal", bandwidths=5).fit(rows, y) for rows in (x, wide))
    assert set(np.argsort(model.feature_importances_)[-3:] - 100_000) == {3, 7, 11}
    assert model.left_out_score_ == pytest.approx(dense.left_out_score_, abs=0.1)
    with pytest.raises(ValueError, match="learn_features='diagonal'"):
        KernelRegressorCV(learn_features="full").fit(wide, y)


@pytest.mark.parametrize("rows", [3, 60])
def test_nothing_to_learn_keeps_the_identity(rows):
    model = KernelRegressorCV(learn_features=True).fit(few_useful_columns(rows)[0], np.ones(rows))
    np.testing.assert_array_equal(model.metric_, np.ones(30))
    np.testing.assert_array_equal(model.feature_importances_, np.zeros(30))
