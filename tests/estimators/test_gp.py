import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.utils.estimator_checks import check_estimator

import ridgeless
from ridgeless import GPClassifier, GPRegressor, InputError, KernelRegressor
from ridgeless.fitting.gp import priors, regression
from ridgeless.fitting.gp import rows as likelihood_rows
from ridgeless.kernels import Gaussian, Linear, Periodic
from ridgeless.kernels.spans import by_spans

RNG = np.random.default_rng(0)
X, NEW = RNG.standard_normal((90, 2)), RNG.standard_normal((7, 2))
Y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.1 * RNG.standard_normal(90)
OURS, THEIRS = 2 * Gaussian(scale=[1, 2]), 2 * RBF([1, 2])


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, -Y + 1])])
def test_fixed_parameters_give_scikit_learns_process(y):
    x, weights = np.vstack([X[:80], X[:10]]), np.linspace(0.5, 2, 90)
    ours = GPRegressor(OURS, noise=0.1, optimize=False, fit_intercept=False).fit(x, y, weights)
    theirs = GaussianProcessRegressor(THEIRS, alpha=0.1 / weights, optimizer=None).fit(x, y)
    assert ours.log_marginal_likelihood_ == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-8)
    for option in ("return_std", "return_cov"):
        for found, expected in zip(*(m.predict(NEW, **{option: True}) for m in (ours, theirs)), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-8)
    assert ours.sample_y(NEW, 3).shape == theirs.sample_y(NEW, 3).shape


def test_a_trend_is_the_limit_of_a_broad_prior_and_samples_have_its_covariance():
    flat = GPRegressor(OURS, noise=0.1, optimize=False, trend="linear").fit(X, Y)
    broad = GPRegressor(OURS + 1e6 * (Linear() + 1), noise=0.1, optimize=False, fit_intercept=False).fit(X, Y)
    covariance = broad.predict(NEW, return_cov=True)[1]
    np.testing.assert_allclose(flat.predict(NEW, return_cov=True)[1], covariance, atol=1e-5)
    np.testing.assert_allclose(np.cov(flat.sample_y(NEW, 20_000)), covariance, atol=0.05 * covariance.max())


def test_learning_reaches_scikit_learns_likelihood_in_any_units():
    theirs = GaussianProcessRegressor(THEIRS + WhiteKernel(0.1)).fit(X, Y)
    ours = GPRegressor(OURS, fit_intercept=False).fit(X, Y)
    assert ours.log_marginal_likelihood_ == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-3)
    plain, scaled = GPRegressor().fit(X, Y), GPRegressor().fit(X * [1e6, 1e-6] + [1e9, 0], 1e5 * Y + 1e7)
    assert scaled.noise_ == pytest.approx(1e10 * plain.noise_, rel=0.01)


def test_a_period_is_learned_on_a_column_that_is_named():
    frame = pd.DataFrame({"other": X[:, 1], "t": 4 * X[:, 0]})
    model = GPRegressor(Periodic(3.1, columns=["t"]) + Linear(columns=["other"]))
    model.fit(frame, np.sin(2 * frame.t) + Y - np.sin(2 * X[:, 0]))
    assert model.kernel_.left.left.period == pytest.approx(np.pi, abs=0.01)


def test_local_and_tuned_fits_take_names():
    frame, named, placed = pd.DataFrame(X, columns=["a", "b"]), Gaussian(columns=["b"]), Gaussian(columns=[1])
    for make in (
        ridgeless.KernelRegressorCV,
        lambda kernel: ridgeless.LocalRegressor(KernelRegressor(kernel, ridge=1)),
    ):
        np.testing.assert_allclose(
            make(named).fit(frame, X[:, 1]).predict(frame), make(placed).fit(X, X[:, 1]).predict(X), atol=1e-4
        )


def test_two_classes_have_scikit_learns_mode_and_likelihood():
    ours = GPClassifier(OURS, optimize=False, fit_intercept=False).fit(X, Y > 0)
    theirs = GaussianProcessClassifier(THEIRS, optimizer=None).fit(X, Y > 0)
    assert ours.log_marginal_likelihood_ == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-6)
    expected = THEIRS(NEW, X) @ ((Y > 0) - theirs.base_estimator_.pi_)
    mean, variance = ours.latent_mean_and_variance(NEW)
    np.testing.assert_allclose(mean, expected, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(3 * NEW), theirs.predict_proba(3 * NEW), atol=1e-3)
    draws = ours.sample_y(NEW, 20_000)
    np.testing.assert_allclose(draws.var(1), variance, rtol=0.05)
    np.testing.assert_allclose(expit(draws).mean(1), ours.predict_proba(NEW)[:, 1], atol=0.01)


@pytest.mark.parametrize("way", ["dense", "engine", "centres"])
def test_many_classes_reach_the_mode(way, monkeypatch):
    monkeypatch.setattr(likelihood_rows, "_WHOLE_ROWS", 10 if way == "engine" else 100)
    monkeypatch.setattr(likelihood_rows, "_BATCH_ROWS", 16)
    labels = np.digitize(Y, [-0.6, 0, 0.6])
    model = GPClassifier(OURS, optimize=False, centers=X if way == "centres" else None, tol=1e-7).fit(X, labels)
    scores = model.latent_mean_and_variance(X)[0]
    np.testing.assert_allclose(scores, (THEIRS(X) + 100) @ (np.eye(4)[labels] - softmax(scores, axis=1)), atol=2e-3)
    assert not model.likelihood_is_exact_
    np.testing.assert_allclose(softmax(model.sample_y(NEW, 5000), 1).mean(2), model.predict_proba(NEW), atol=0.03)


def test_centres_in_little_memory_give_the_same_mode(monkeypatch):
    x = np.random.default_rng(1).standard_normal((1500, 2))
    model, stores = GPClassifier(OURS, optimize=False, centers=X[:40], tol=1e-7), []
    monkeypatch.setattr(likelihood_rows, "_WHOLE_ROWS", 10)
    monkeypatch.setattr(likelihood_rows, "_BATCH_ROWS", 16)
    monkeypatch.setattr(priors, "by_spans", lambda *arguments: stores.append(1) or by_spans(*arguments))
    roomy, tight = (clone(model).set_params(memory=m).fit(x, x[:, 0] > x[:, 1] ** 2) for m in ("1GB", "900kB"))
    assert len(stores) == 1
    np.testing.assert_allclose(tight.decision_function(NEW), roomy.decision_function(NEW), atol=1e-4)


def test_batches_learn_nearly_what_all_rows_do_and_say_so(monkeypatch):
    exact = GPRegressor().fit(X, Y)
    monkeypatch.setattr(regression, "EFFORT", likelihood_rows.Effort(most_rows=10, n_batches=80))
    monkeypatch.setattr(likelihood_rows, "_BATCH_ROWS", 48)
    rough = GPRegressor().fit(X, Y)
    assert (exact.learned_by_, rough.learned_by_) == ("all rows", "batches")
    assert rough.log_marginal_likelihood_ > exact.log_marginal_likelihood_ - 2


@pytest.mark.parametrize(("kind", "y"), [(GPRegressor, Y), (GPClassifier, Y > 0)])
@pytest.mark.usefixtures("brief_searches")
def test_a_process_saves_compresses_and_exports(kind, y, tmp_path, monkeypatch):
    monkeypatch.setattr("ridgeless.fitting.compression._FEWEST_ROWS", 600)
    model = kind().fit(X, y)
    answer = (lambda m: m.predict(NEW)) if kind is GPRegressor else (lambda m: m.predict_proba(NEW))
    ridgeless.save(model, tmp_path / "model")
    loaded = ridgeless.load(tmp_path / "model")
    assert (loaded.kernel_, loaded.log_marginal_likelihood_) == (model.kernel_, model.log_marginal_likelihood_)
    np.testing.assert_allclose(answer(loaded), answer(model))
    np.testing.assert_allclose(answer(ridgeless.compress(model, 30)), answer(model), atol=0.1)
    ridgeless.to_onnx(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    mean = model.predict(NEW) if kind is GPRegressor else model.latent_mean_and_variance(NEW)[0]
    np.testing.assert_allclose(
        session.run(["prediction" if kind is GPRegressor else "scores"], {"X": NEW})[0], mean, atol=1e-6
    )


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("estimator", [GPRegressor(), GPClassifier()], ids=repr)
def test_every_check_passes(estimator, brief_searches, monkeypatch):
    monkeypatch.setattr("ridgeless.fitting.gp.learner._ENOUGH_HELD_OUT_ROWS", 1)
    monkeypatch.setattr("ridgeless.fitting.gp.search._MOST_STARTS_JUDGED", 0)
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 50
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}


def test_nested_parameters_leave_the_old_kernel_alone():
    model = KernelRegressor(OURS).set_params(kernel__right=3, kernel__left__scale=5)
    assert (model.kernel, model.get_params()["kernel__left__scale"]) == (3 * Gaussian(scale=5), 5)
    assert OURS.left.scale == (1, 2)


def test_wide_sparse_rows_suit_a_linear_kernel_but_no_process():
    wide = sparse.hstack([X, sparse.csr_array((90, 500))])
    coef, intercept = reference.solve(X @ X.T + np.eye(90), Y, True)
    found = KernelRegressor("linear", ridge=1).fit(wide, Y).predict(wide)
    np.testing.assert_allclose(found, X @ X.T @ coef + intercept, atol=1e-4)
    with pytest.raises(InputError, match="takes dense rows"):
        GPRegressor().fit(wide, Y)


@pytest.mark.parametrize(
    "options", [{"noise": -1}, {"noise": [1, 2]}, {"n_restarts": 0.5}, {"noise": "some"}, {"optimize": "yes"}]
)
def test_mistakes_are_named(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        GPRegressor(**options).fit(X, Y)
