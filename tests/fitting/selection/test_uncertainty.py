import numpy as np
import pytest
import reference
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.metrics import log_loss, recall_score
from sklearn.svm import SVC

from ridgeless import KernelClassifierCV, KernelRegressor, KernelRegressorCV
from ridgeless.engine.solvers.iteration import IterativeInverse


def noisy_classes(n, classes):
    """Rows, labels, and the true probabilities."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 3))
    chances = softmax(2 * np.sin(x @ rng.standard_normal((3, classes))) + np.arange(classes) / 2, axis=1)
    return x, (rng.random((n, 1)) > chances.cumsum(1)).sum(1), chances


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_beat_a_calibrated_svm_and_agree_with_predict(classes):
    x, y, truth = noisy_classes(4000, classes)
    model = KernelClassifierCV().fit(x[:600], np.array(list("abcd"))[y[:600]])
    chances = model.predict_proba(x[600:])
    np.testing.assert_allclose(chances.sum(1), 1)
    np.testing.assert_array_equal(model.classes_[chances.argmax(1)], model.predict(x[600:]))
    peer = CalibratedClassifierCV(SVC()).fit(x[:600], y[:600]).predict_proba(x[600:])
    assert log_loss(y[600:], truth[600:]) < log_loss(y[600:], chances) < log_loss(y[600:], peer)
    assert chances.max(1).mean() == pytest.approx(np.mean(chances.argmax(1) == y[600:]), abs=0.04)


def test_an_interpolant_of_noisy_labels_is_not_sure_of_itself():
    x, y, _ = noisy_classes(3000, 2)
    model = KernelClassifierCV(ridges=0).fit(x[:500], y[:500])
    assert model.score(x[:500], y[:500]) == 1
    assert model.predict_proba(x[:500]).max() < 0.97
    assert log_loss(y[500:], model.predict_proba(x[500:])) < np.log(2) - 0.1


def test_each_label_gets_a_probability():
    x, _, new = reference.problem(200, 3)
    model = KernelClassifierCV().fit(x, (x > 0).astype(int))
    np.testing.assert_array_equal(model.predict_proba(new) > 0.5, model.predict(new))
    assert np.abs(model.predict_proba(new) - (new > 0)).mean() < 0.1


def test_a_class_with_one_row_is_fitted():
    x, _, new = reference.problem(60, 2)
    y = np.r_[2, x[1:, 0] > 0]
    model = KernelClassifierCV().fit(x, y)
    assert model.predict_proba(new).shape == (50, 3)
    assert model.score(new, new[:, 0] > 0) > 0.85


def test_class_weights_are_row_weights():
    rng = np.random.default_rng(0)
    y = rng.random(2400) < 0.08
    x = rng.standard_normal((2400, 2)) + y[:, None]
    train, balanced = slice(400), {False: 200 / (~y[:400]).sum(), True: 200 / y[:400].sum()}
    by_rows = KernelClassifierCV().fit(x[train], y[train], [balanced[label] for label in y[train]])
    for weights in ("balanced", balanced):
        model = KernelClassifierCV(class_weight=weights).fit(x[train], y[train])
        np.testing.assert_allclose(model.predict_proba(x), by_rows.predict_proba(x), atol=1e-6)
    plain = KernelClassifierCV().fit(x[train], y[train])
    assert recall_score(y[400:], model.predict(x[400:])) > 0.5 > recall_score(y[400:], plain.predict(x[400:]))


@pytest.mark.parametrize("weights", [{"z": 2}, {0: -1}, {0: 0, 1: 0}, "equal"], ids=str)
def test_bad_class_weights_are_named(weights):
    x, y, _ = noisy_classes(30, 2)
    with pytest.raises(ValueError, match="class_weight"):
        KernelClassifierCV(class_weight=weights).fit(x, y)


def test_intervals_cover():
    """One set of 600 rows moves the coverage by 0.02 by chance alone, so four are averaged."""
    x, y, _ = reference.problem(5000, 3, targets=2)
    y = y * [1, 100] + np.random.default_rng(1).standard_t(3, y.shape) / 10
    models = [KernelRegressorCV(search_rows=300).fit(x[rows], y[rows]) for rows in np.arange(2400).reshape(4, -1)]
    for coverage in (0.5, 0.9):
        bounds = np.array([model.predict_interval(x[2400:], coverage) for model in models])
        inside = (bounds[..., 0] <= y[2400:]) & (y[2400:] <= bounds[..., 1])
        np.testing.assert_allclose(inside.mean((0, 1)), coverage, atol=0.025)


def test_intervals_count_the_scatter_among_copies_of_a_row():
    rng = np.random.default_rng(0)
    x = rng.integers(30, size=(4000, 1)).astype(float)
    y = x[:, 0] + rng.standard_normal(4000)
    lower, upper = KernelRegressorCV(search_rows=400).fit(x[:2000], y[:2000]).predict_interval(x[2000:]).T
    assert np.mean((lower <= y[2000:]) & (y[2000:] <= upper)) == pytest.approx(0.9, abs=0.03)


def test_intervals_say_what_they_cannot_promise():
    x, y, new = reference.problem(30, 1)
    model = KernelRegressorCV().fit(x, y)
    with pytest.warns(UserWarning, match="96.8% at most"):
        model.predict_interval(new, 0.99)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(new, 90)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("memory", "iterative"), [("auto", False), ("500kB", True)])
def test_the_spread_is_a_gaussian_process_at_its_likeliest_amplitude(intercept, memory, iterative, monkeypatch):
    x, y, new = reference.problem(300, 4)
    weights, new = np.linspace(0.5, 2, 300), new[:6]
    model = KernelRegressor(bandwidth=3, ridge=0.1, fit_intercept=intercept, tol=1e-9).fit(x, 50 * y, weights)
    solves, solve = [], IterativeInverse.solve
    monkeypatch.setattr(IterativeInverse, "solve", lambda *arguments: solves.append(1) or solve(*arguments))
    mean, spread = model.set_params(memory=memory).predict(new, return_std=True)

    kernel = Matern(3, nu=0.5) + ConstantKernel(1e6 if intercept else 1e-300)
    process = GaussianProcessRegressor(kernel, alpha=0.1 / weights, optimizer=None).fit(x, 50 * y)
    expected_mean, unit_spread = process.predict(new, return_std=True)
    amplitude = np.sqrt(50 * y @ process.alpha_ / (300 - intercept))
    np.testing.assert_allclose(mean, expected_mean, atol=1e-4)
    np.testing.assert_allclose(spread, amplitude * unit_spread, rtol=1e-4)
    assert bool(solves) == iterative


def test_the_spread_of_a_nearly_singular_fit_is_never_negative():
    x = np.linspace(0, 1, 200)[:, None]
    with pytest.warns(UserWarning, match="jitter"):
        model = KernelRegressor("gaussian", bandwidth=1).fit(x, np.sin(3 * x[:, 0]))
    spread = model.predict(np.vstack([x, [[3]]]), return_std=True)[1]
    assert (spread >= 0).all()
    assert spread[:-1].max() < 1e-3 * spread[-1]
