"""A linear trend, against the dense saddle-point equations in float64."""

import numpy as np
import pytest
import torch
from pretend_gpu import PretendGpu
from scipy import sparse
from scipy.spatial.distance import cdist

from ridgeless import InputError, KernelRegressor, KernelRegressorCV, LocalRegressor, compress, load, save
from ridgeless.engine import hardware
from ridgeless.storage.container import read_tree

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge")
RNG = np.random.default_rng(0)
X, NEW, W = RNG.standard_normal((90, 3)), 2 * RNG.standard_normal((12, 3)), RNG.uniform(0.5, 2, 90)
SLOPES = np.array([[2.0, -1, 0.5], [0, 3, 1]])
Y = X @ SLOPES.T + np.sin(2 * X[:, :2]) + 5


def kernel(x, z):
    return np.exp(-cdist(x, z) / 2)


def terms(x, intercept=True):
    return np.column_stack([x, np.ones((len(x), int(intercept)))])


def saddle(x, noise, intercept=True):
    h = terms(x, intercept)
    return np.block([[kernel(x, x) + np.diag(noise), h], [h.T, np.zeros((h.shape[1],) * 2)]])


def dense(x, y, noise, new, intercept=True):
    solution = np.linalg.lstsq(saddle(x, noise, intercept), np.pad(y, [(0, x.shape[1] + intercept), (0, 0)]))[0]
    return np.hstack([kernel(new, x), terms(new, intercept)]) @ solution, solution[len(x) :][: x.shape[1]].T


def linear(**settings):
    return KernelRegressor(**{"bandwidth": 2, "ridge": 0.1, "trend": "linear", "tol": 1e-9} | settings)


def tuned(**settings):
    return KernelRegressorCV(**{"bandwidths": 2, "ridges": 0.1, "trend": "linear", "tol": 1e-9} | settings)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("solver", "ridge"), [("direct", 0), ("direct", 0.1), ("cg", 0), ("eigenpro", 3)])
def test_every_solver_meets_the_saddle_point(solver, ridge, intercept):
    model = linear(solver=solver, ridge=ridge, fit_intercept=intercept).fit(X, Y, W)
    scores, slopes = dense(X, Y, ridge / W, NEW, intercept)
    assert model.predict(NEW) == pytest.approx(scores, abs=1e-6)
    assert model.predict(NEW[:2]) == pytest.approx(scores[:2], abs=1e-6)
    assert model.to_module()(torch.tensor(NEW)).numpy() == pytest.approx(scores, abs=1e-6)
    assert model.coef_ == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize(
    "model", [linear(solver="cg", tol=1e-4), linear(centers=8), tuned(), LocalRegressor(linear(), 40)], ids=str
)
def test_a_linear_target_is_extrapolated_exactly_and_saved(model, tmp_path):
    save(model.fit(X, X @ SLOPES[0] + 7), tmp_path / "model")
    assert load(tmp_path / "model").predict(100 * NEW) == pytest.approx(100 * NEW @ SLOPES[0] + 7, abs=1e-8)
    save(model.fit(X, Y), tmp_path / "model")
    assert np.allclose(load(tmp_path / "model").predict(NEW, return_std=True), model.predict(NEW, return_std=True))
    assert read_tree(tmp_path / "model")[1] > 1  # A release that knew no trend refuses a newer format.


def test_repeated_and_sparse_rows_and_a_later_fit_without_a_trend():
    x, y = np.vstack([X, X[:9]]), np.vstack([Y, Y[:9] + 1])
    model = linear().fit(sparse.csr_array(x), y)
    assert model.predict(sparse.csr_array(NEW)) == pytest.approx(dense(x, y, np.full(99, 0.1), NEW)[0], abs=1e-7)
    assert not hasattr(model.set_params(trend=None).fit(X, Y), "coef_")


@pytest.mark.parametrize("centers", [None, 10])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e9), (np.float32, 10)])
def test_constant_and_collinear_columns_and_offsets_are_harmless(centers, dtype, offset):
    def widened(x):
        return (np.column_stack([x, x[:, 0] + x[:, 1], np.full(len(x), 0.1)]) + offset).astype(dtype)

    model = linear(centers=centers and widened(X[:centers])).fit(widened(X), X @ SLOPES[0])
    assert model.predict(widened(NEW)) == pytest.approx(NEW @ SLOPES[0], abs=1e-4)
    assert np.abs(model.coef_).max() < 3
    assert model.coef_[-1] == 0


@pytest.mark.parametrize("intercept", [True, False])
def test_centres_and_batches_meet_the_normal_equations(intercept):
    x, centres = X.copy(), X[:10]
    x[:30, 2] = 1  # The first batches cannot settle this slope.
    design, penalty = np.hstack([kernel(x, centres), terms(x, intercept)]), np.zeros((13 + intercept,) * 2)
    penalty[:10, :10] = 0.1 * kernel(centres, centres)
    theta = np.linalg.solve(design.T * W @ design + penalty, design.T * W @ Y)
    whole, batched = (linear(centers=centres, fit_intercept=intercept) for _ in range(2))
    for rows in np.split(np.arange(90), [2, 30, 89]):
        batched.partial_fit(x[rows], Y[rows], W[rows])
    for model in (whole.fit(x, Y, W), batched):
        assert model.predict(NEW) == pytest.approx(np.hstack([kernel(NEW, centres), terms(NEW, intercept)]) @ theta)


def test_the_standard_deviation_is_that_of_universal_kriging():
    model, cross = linear().fit(X, Y[:, 0], W), np.hstack([kernel(NEW, X), terms(NEW)])
    inverse = np.linalg.inv(saddle(X, 0.1 / W))
    variance = (1 - (cross @ inverse * cross).sum(1)) * (Y[:, 0] @ inverse[:90, :90] @ Y[:, 0]) / (90 - 4)
    assert model.predict(NEW, return_std=True)[1] == pytest.approx(np.sqrt(variance))


@pytest.mark.parametrize("model", [tuned(), tuned(ridge_per_target=True), LocalRegressor(linear())], ids=str)
def test_left_out_predictions_are_those_of_refits(model):
    x, y = np.column_stack([X, np.arange(90) == 0])[:30], np.tile(Y[:30], 4)
    found = model.fit(x, y).left_out_predictions_
    refits = [dense(np.delete(x, i, 0), np.delete(y, i, 0), np.full(29, 0.1), x[[i]])[0][0] for i in range(1, 30)]
    assert found[1:] == pytest.approx(np.array(refits))
    assert np.isnan(found[0]).all()  # No other row says anything of the last column's slope.
    assert model.predict(x + 0.1) == pytest.approx(dense(x, y, np.full(30, 0.1), x + 0.1)[0])


def test_a_fold_is_scored_with_its_own_trend():
    model = tuned(cv=[(np.arange(60), np.arange(60, 90))], tol=1e-4).fit(X, Y)
    expected = dense(X[:60], Y[:60], np.full(60, 0.1), X[60:])[0]
    assert model.left_out_predictions_[60:] == pytest.approx(expected, abs=0.02)
    loss = np.mean((expected - Y[60:]) ** 2 / Y.var(0))
    assert model.cv_results_["mean_test_score"][0] == pytest.approx(1 - loss)


def test_a_checkpoint_resumes_only_the_same_trend(tmp_path):
    model = linear(solver="eigenpro", ridge=3, tol=1e-3, checkpoint=tmp_path / "checkpoint")
    assert model.fit(X, Y).n_iter_ > 1 >= model.fit(X, Y).n_iter_
    with pytest.raises(InputError, match="another trend"):
        model.set_params(trend=None).fit(X, Y)


def test_compression_keeps_the_trend():
    model = linear().fit(X, Y)
    small = compress(model, 30)
    assert np.array_equal(small.coef_, model.coef_)
    assert small.predict(X) == pytest.approx(model.predict(X), abs=0.4)


def test_onnx_has_the_trend(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    from ridgeless import to_onnx

    to_onnx(model := linear().fit(X, Y), tmp_path / "model.onnx")
    (scores,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": NEW})
    assert scores == pytest.approx(model.predict(NEW))


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU runs the other tests")
@pytest.mark.parametrize("model", [linear(), linear(centers=X[:9]), tuned(learn_features="diagonal")], ids=range(3))
def test_tensors_keep_to_their_device(model, monkeypatch):
    expected = model.fit(X, Y).predict(NEW, return_std=True)
    try:
        with PretendGpu().install(monkeypatch):
            found = model.set_params(device="cuda").fit(X, Y).predict(NEW, return_std=True)
    finally:
        hardware.gpu_works.cache_clear()
    assert np.allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "x", "cause"),
    [
        (linear(trend="quadratic"), X, "trend must be None or 'linear'"),
        (linear(), np.tile(X, 30), "at least 91 distinct rows"),
        (tuned(search_rows=10), np.tile(X, 3), "search needs more than 10"),
        (LocalRegressor(linear(), 10), np.tile(X, 3), "cell needs more than 10"),
        (linear(), sparse.hstack([X, sparse.csr_array((90, 300))]), "never made dense"),
    ],
)
def test_an_impossible_trend_is_refused(model, x, cause):
    with pytest.raises(InputError, match=cause):
        model.fit(x, Y)
