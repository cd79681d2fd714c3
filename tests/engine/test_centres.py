"""A fit with centres is the dense float64 least-squares solution, by every route."""

import pickle

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from ridgeless import InputError, KernelClassifier, KernelClassifierCV, KernelRegressor, KernelRegressorCV, load, save
from ridgeless.engine.backends import low_dimensional
from ridgeless.engine.centres import cost
from ridgeless.fitting import budget, training

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge")


def dense_solution(model, x, y, weights=None):
    """Solve the stacked least-squares problem by an SVD, and return the function."""
    centres = model.X_fit_.toarray() if sparse.issparse(model.X_fit_) else model.X_fit_
    root = np.sqrt(np.ones(len(x)) if weights is None else weights)[:, None]

    def features(rows):
        gram = reference.gram(model.kernel, rows, centres, model.bandwidth_)
        return np.column_stack([gram, np.full(len(rows), float(model.fit_intercept))])

    values, vectors = linalg.eigh(features(centres)[:, :-1])
    penalty = np.pad((vectors * np.sqrt((values + model.jitter_).clip(min=0) * model.ridge)).T, [(0, 0), (0, 1)])
    targets = np.pad(root * y.reshape(len(y), -1), [(0, len(centres)), (0, 0)])
    theta = linalg.lstsq(np.vstack([root * features(x), penalty]), targets, cond=1e-12)[0]
    return lambda rows: (features(rows) @ theta).reshape(len(rows), *y.shape[1:])


def distance(model, x, y, weights=None):
    """The fitted values' distance from the solution's, as `residual_` measures it."""
    w = np.ones(len(x)) if weights is None else weights
    gap, spread = (
        model.predict(x) - dense_solution(model, x, y, weights)(x),
        y - model.fit_intercept * (w @ y) / w.sum(),
    )
    return np.sqrt(np.max((w @ gap**2) / (w @ spread**2)))


@pytest.fixture
def sketched(monkeypatch):
    """Make small problems take the route of large ones."""
    monkeypatch.setattr(cost, "_SMALL_FLOPS", 0)
    monkeypatch.setattr(cost, "_folds", lambda rows, rank: [int(rows / (4 * rank))])


@pytest.mark.parametrize("kernel", reference.NAMES)
@pytest.mark.parametrize(("ridge", "intercept"), [(0, True), (0.1, True), (0.1, False)])
def test_every_kernel_with_weights_and_targets(kernel, ridge, intercept):
    x, y, new = reference.problem(400, 6, targets=3)
    weights = np.random.default_rng(0).uniform(0.1, 3, 400)
    model = KernelRegressor(kernel, ridge=ridge, centers=30, fit_intercept=intercept).fit(x, y + 3, weights)
    assert (model.exact_, model.n_centers_, model.converged_, model.solver_) == (False, 30, True, "direct")
    np.testing.assert_allclose(model.predict(new), dense_solution(model, x, y + 3, weights)(new), atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "d", "memory", "route"),
    [
        ("laplace", 3, "3MB", ("float32", "streamed")),
        ("gaussian", 2, "3MB", ("float64", "streamed")),
        ("laplace", 40, "5MB", ("float32", "stored")),
        ("gaussian", 40, "1.2MB", ("float32", "streamed")),
    ],
)
@pytest.mark.parametrize("tol", [1e-2, 1e-5])
def test_the_sketched_iteration_meets_its_tolerance(sketched, monkeypatch, kernel, d, memory, route, tol):
    (x, y, _), folds, folded = reference.problem(4000, d, targets=2), [], low_dimensional.folded
    monkeypatch.setattr(low_dimensional, "folded", lambda *a: folds.append(1) or folded(*a))
    x, weights = x[x[:, 0].argsort()], np.random.default_rng(0).uniform(0.1, 3, 4000)
    model = KernelRegressor(kernel, ridge=1e-4, centers=60, tol=tol, memory=memory).fit(x, y, weights)
    assert (model.solver_, model.plan_.dtype, model.plan_.storage, bool(folds)) == ("cg", *route, d < 16)
    assert model.n_iter_ < 25
    assert model.residual_ <= tol
    assert distance(model, x, y, weights) <= 1.6 * model.residual_ + 2e-6


def test_nearly_dependent_centres_converge_with_the_jitter_that_is_reported(sketched):
    x, y, _ = reference.problem(4000, 1)
    model = KernelRegressor("gaussian", ridge=0.05, centers=60, memory="3MB").fit(x, y)
    assert 0 < model.jitter_ < 1e-12
    assert model.n_iter_ < 12
    assert distance(model, x, y) < 2 * model.tol


@given(st.integers(0, 10**6), st.integers(1, 25), st.sampled_from([1e-3, 1.0]), st.sampled_from([1e-8, 1.0, 1e8]))
def test_batches_give_the_one_fit(seed, count, ridge, unit):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(120, 3)), rng.uniform(0.2, 2, 120)
    y = unit * (10 + np.sin(x[:, 0]) + rng.normal(size=120))
    model = KernelRegressor(bandwidth=2, ridge=ridge, centers=rng.normal(size=(count, 3)))
    for part in np.split(np.arange(120), np.unique(rng.integers(1, 120, 3))):
        model = pickle.loads(pickle.dumps(model.partial_fit(x[part], y[part], weights[part])))
    assert distance(model, x, y, weights) < 1e-7
    whole = KernelRegressor(**model.get_params()).fit(x, y, weights)
    np.testing.assert_allclose(
        model.model_.function.posterior.amplitudes, whole.model_.function.posterior.amplitudes, rtol=1e-6
    )


@pytest.mark.parametrize("change", [{"kernel": "gaussian"}, {"bandwidth": 9}, {"centers": 6}, {"fit_intercept": False}])
def test_settings_that_the_sums_depend_on_cannot_change(change):
    x, y, new = reference.problem(50, 3)
    model = KernelRegressor(centers=5).partial_fit(x, y)
    expected = model.predict(new)
    np.testing.assert_array_equal(model.partial_fit(x, -y, np.zeros(50)).predict(new), expected)
    with pytest.raises(InputError, match=f"{next(iter(change))} cannot change"):
        model.set_params(**change).partial_fit(x, y)


def test_named_centres_and_reversed_weights():
    x, y, _ = reference.problem(50, 3)
    frame, weights = pd.DataFrame(x, columns=list("abc")), np.linspace(1, 2, 50)[::-1]
    assert distance(KernelRegressor(centers=9, ridge=0.1).fit(x, y, weights), x, y, weights) < 1e-9
    with pytest.raises(InputError, match="same names in the same order"):
        KernelRegressor(centers=frame[["c", "b", "a"]][:9]).fit(frame, y)
    with pytest.raises(InputError, match="Give a bandwidth"):
        KernelRegressor(centers=x[:9]).partial_fit(np.ones((5, 3)), y[:5])


def test_batches_of_classes():
    x, y, new = reference.problem(300, 4)
    labels = np.array(["a", "b", "c"])[np.digitize(y, np.quantile(y, [0.3, 0.6]))]
    x, labels = x[y.argsort()], labels[y.argsort()]
    model = KernelClassifier(ridge=0.1, centers=20).partial_fit(x[:60], labels[:60], classes=["c", "b", "a"])
    model.partial_fit(x[60:], labels[60:])
    whole = KernelClassifier(ridge=0.1, centers=model.X_fit_, bandwidth=model.bandwidth_).fit(x, labels)
    with pytest.raises(InputError, match="new class 'd'"):
        model.partial_fit(x[:1], ["d"])
    np.testing.assert_allclose(model.decision_function(new), whole.decision_function(new), atol=1e-7)
    with pytest.warns(UserWarning, match="begins again"):
        whole.partial_fit(x, labels)
    with pytest.raises(InputError, match="larger batch"):
        KernelClassifier(centers=400).partial_fit(x, labels)
    assert not hasattr(KernelClassifier(), "partial_fit")


@pytest.mark.parametrize("kind", ["wide sparse", "narrow sparse", "mapped"])
def test_sparse_and_mapped_rows(kind, tmp_path):
    x, y, _ = reference.problem(300, 300 if kind == "wide sparse" else 9)
    x[np.abs(x) < 1] = 0
    np.save(tmp_path / "x.npy", x)
    rows = np.load(tmp_path / "x.npy", mmap_mode="r") if kind == "mapped" else sparse.csr_array(x)
    model = KernelRegressor(ridge=0.1, centers=25).fit(rows, y)
    assert sparse.issparse(model.X_fit_) == (kind == "wide sparse")
    assert distance(model, x, y) < 1e-7
    save(KernelRegressor(ridge=0.1, centers=model.X_fit_).fit(rows, y), tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(rows), model.predict(rows), atol=1e-9)
    assert not load(tmp_path / "model").exact_


def test_repeated_centres_and_more_centres_than_rows():
    x, y, new = reference.problem(50, 3)
    exact = KernelRegressor().fit(x, y)
    assert KernelRegressor(centers=50).fit(x, y).exact_
    assert KernelRegressor(centers=np.r_[x[:9], x[:9]]).fit(x, y).n_centers_ == 9
    assert 0 < KernelRegressor("gaussian", bandwidth=100, ridge=0.1, centers=x[:40]).fit(x, y).jitter_ < 1e-12
    # Among the functions of these centres that interpolate, that of least norm is the exact fit's.
    more = KernelRegressor(centers=np.r_[x, x + 0.3]).fit(x, y)
    np.testing.assert_allclose(more.predict(new), exact.predict(new), atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"centers": 0}, "centers must be"),
        ({"centers": 2.5}, "centers must be"),
        ({"centers": "all"}, "centers must be"),
        ({"centers": np.ones((3, 2))}, "centers has 2 column"),
        ({"centers": [[np.nan] * 3]}, "centers contains NaN"),
        ({"centers": 5, "solver": "cg"}, "solver of its own"),
        ({"centers": 1500, "memory": "20MB"}, r"1,500 centres need .* or use \d+ centres"),
    ],
)
def test_bad_settings_are_refused_before_any_work(monkeypatch, settings, message):
    monkeypatch.setattr(training, "place_centres", None)
    with pytest.raises(InputError, match=message):
        KernelRegressor(**settings).fit(*reference.problem(2000, 3)[:2])


def test_a_stopped_fit_goes_on_from_its_checkpoint(sketched, tmp_path):
    (x, y, _), states = reference.problem(3000, 3), []
    model = KernelRegressor(ridge=0.1, centers=40, tol=1e-6, memory="3MB")
    passes = model.fit(x, y).n_iter_
    model.set_params(checkpoint=tmp_path / "checkpoint", max_iter=passes - 3, callback=states.append)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(x, y)
    np.testing.assert_allclose(states[-1].train_scores, model.predict(model.X_fit_), atol=1e-6)
    assert model.set_params(max_iter=None).fit(x, y).n_iter_ <= 5
    assert distance(model, x, y) < 3e-6
    with pytest.raises(InputError, match="another centers"):
        model.set_params(centers=41).fit(x, y)


def test_a_long_exact_fit_says_so_and_auto_avoids_it(monkeypatch):
    x, y, _ = reference.problem(12_000, 3)
    assert KernelRegressor(centers="auto", ridge=1).fit(x[:500], y[:500]).exact_
    monkeypatch.setattr(budget, "LONG_FIT_SECONDS", KernelRegressor(ridge=1).plan(x, y).seconds / 2)
    with pytest.warns(UserWarning, match="exact fit of these 12,000 rows will take roughly .*centers='auto'"):
        assert KernelRegressor(ridge=1).fit(x, y).exact_
    model = KernelRegressor(centers="auto", ridge=1).fit(x, y)
    assert (model.exact_, model.plan(x, y).seconds <= budget.LONG_FIT_SECONDS) == (False, True)


def test_tuning_intervals_and_the_standard_deviation():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (9000, 2))
    y = np.sin(2 * x[:, 0]) * x[:, 1] + rng.normal(0, 0.2, 9000)
    model = KernelRegressorCV("matern52", centers=150, search_rows=300).fit(x[:3000], y[:3000])
    assert model.cv_results_["n_train"].max() == 2250
    assert np.sqrt(np.mean((model.predict(x[3000:]) - y[3000:]) ** 2)) < 0.21
    low, high = model.predict_interval(x[3000:]).T
    assert 0.87 < np.mean((low < y[3000:]) & (y[3000:] < high)) < 0.93

    exact = KernelRegressor("matern52", bandwidth=model.bandwidth_, ridge=model.ridge_).fit(x[:3000], y[:3000])
    new = np.r_[x[3000:3200] * 0.9, [[5, 5]]]
    np.testing.assert_allclose(model.predict(new, True)[1], exact.predict(new, True)[1], rtol=0.35)


def test_tuned_classes_with_a_metric(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 10))
    y = rng.random(3000) < 1 / (1 + np.exp(-4 * np.sin(2 * x[:, 0])))
    save(KernelClassifierCV(centers=60, learn_features=True, search_rows=300).fit(x[:2000], y[:2000]), tmp_path / "m")
    chances = load(tmp_path / "m").predict_proba(x[2000:])[:, 1]
    assert np.abs(chances - 1 / (1 + np.exp(-4 * np.sin(2 * x[2000:, 0])))).mean() < 0.07


@parametrize_with_checks([KernelRegressor(centers=9, ridge=0.01), KernelClassifier(centers=8, ridge=0.01)])
@pytest.mark.filterwarnings("ignore:.*begins again")
def test_scikit_learns_checks(estimator, check):
    check(estimator)
