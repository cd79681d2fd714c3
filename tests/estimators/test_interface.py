import gc
import re
import weakref
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from ridgeless import KernelClassifier, KernelRegressor, datasets
from ridgeless.engine.operators import symmetric
from ridgeless.kernels import Kernel, RadialKernel

X, Y, NEW = reference.problem(400, 12)


@pytest.mark.parametrize("kernel", reference.NAMES)
def test_the_attributes_are_the_model(kernel):
    model = KernelRegressor(kernel).fit(X + 3, Y)
    scores = reference.gram(kernel, NEW, model.X_fit_, model.bandwidth_) @ model.dual_coef_ + model.intercept_
    np.testing.assert_allclose(model.predict(NEW), scores, atol=1e-6)
    np.testing.assert_allclose(model.predict(X + 3), Y, atol=1e-7)
    np.testing.assert_array_equal(model.X_fit_, X + 3)
    plain = [model.intercept_, model.bandwidth_, model.rkhs_norm_, model.residual_, model.jitter_]
    assert {type(value) for value in plain} == {float}


@pytest.mark.parametrize("kernel", ["laplace", "gaussian", "ntk"])
@pytest.mark.parametrize("unit", [1000, 1e-150, 1e200])
def test_units_and_row_order_change_nothing(kernel, unit):
    expected = KernelRegressor(kernel).fit(X, Y).predict(NEW)
    model = KernelRegressor(kernel).fit(unit * X[::-1], Y[::-1] + 1000)
    np.testing.assert_allclose(model.predict(unit * NEW), expected + 1000, atol=1e-8)


def test_auto_bandwidth_is_the_median_distance():
    assert KernelRegressor().fit(X, Y).bandwidth_ == pytest.approx(np.median(pdist(X)), rel=0.03)
    assert KernelRegressor("gaussian").fit(X, Y).bandwidth_ == pytest.approx(np.median(pdist(X)) / 2, rel=0.03)


def test_weights_are_repeats():
    counts = np.random.default_rng(0).integers(0, 4, 400)
    repeated = KernelRegressor(ridge=1).fit(X.repeat(counts, 0), Y.repeat(counts))
    weighted = KernelRegressor(ridge=1).fit(X, Y, counts)
    np.testing.assert_array_equal(weighted.X_fit_, X[counts > 0])
    np.testing.assert_allclose(weighted.predict(NEW), repeated.predict(NEW), atol=1e-12)
    assert repeated.n_merged_ == counts.sum() - np.count_nonzero(counts)
    one_number = KernelRegressor(ridge=2).fit(X, Y, 2)
    np.testing.assert_allclose(one_number.dual_coef_, KernelRegressor(ridge=1).fit(X, Y).dual_coef_, atol=1e-12)


@pytest.mark.parametrize("solver", ["direct", "cg", "eigenpro"])
@pytest.mark.parametrize("intercept", [True, False])
def test_one_distinct_row(solver, intercept):
    model = KernelRegressor(solver=solver, fit_intercept=intercept).fit([[0.0, 1], [-0.0, 1]], [3, 3])
    assert model.n_merged_ == 1
    assert model.predict([[0, 1]]) == pytest.approx(3, rel=1e-3)


@pytest.mark.parametrize(
    ("labels", "targets"),
    [
        (["no", "yes", "no"], [-1, 1, -1]),
        ([True, False, False], [1, -1, -1]),
        ([7, -2, 0], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
        ([[1, 1], [0, 0], [0, 1]], [[1, 1], [-1, -1], [-1, 1]]),
        ([[1, 1], [-1, -1], [-1, 1]], [[1, 1], [-1, -1], [-1, 1]]),
    ],
)
def test_label_coding(labels, targets):
    model = KernelClassifier().fit(X[:3], labels)
    np.testing.assert_allclose(model.decision_function(X[:3]), targets, atol=1e-12)
    assert model.predict(X[:3]).tolist() == labels


class Bump(RadialKernel):
    def profile(self, squared_distance):
        return (1 + squared_distance) ** -0.5


@dataclass(frozen=True)
class Manhattan(Kernel):
    def tile(self, x, z):
        return torch.exp(-torch.cdist(x, z, p=1))


@pytest.mark.parametrize("solver", ["direct", "cg"])
@pytest.mark.parametrize(
    ("kernel", "gram"),
    [
        (Bump(), lambda x, z: (1 + cdist(x, z, "sqeuclidean")) ** -0.5),
        (Manhattan(), lambda x, z: np.exp(-cdist(x, z, "cityblock"))),
    ],
)
def test_own_kernel(kernel, gram, solver):
    model = KernelRegressor(kernel, bandwidth=5, solver=solver, tol=1e-9).fit(X, Y)
    coef, bias = reference.solve(gram(X / 5, X / 5), Y, intercept=True)
    np.testing.assert_allclose(model.predict(NEW), gram(NEW / 5, X / 5) @ coef + bias, atol=1e-7)


@pytest.mark.parametrize("solver", ["cg", "eigenpro"])
def test_callback_sees_each_pass_and_can_stop(solver):
    states = []
    model = KernelRegressor(solver=solver, callback=lambda state: states.append(state) or state.n_iter == 3)
    model.fit(X, Y)
    assert [state.n_iter for state in states] == [1, 2, 3]
    assert (model.n_iter_, model.converged_) == (3, False)
    best = min(states, key=lambda state: state.residual)
    assert best.residual == pytest.approx(reference.residual(model, Y))
    np.testing.assert_allclose(best.dual_coef, model.dual_coef_)
    np.testing.assert_allclose(best.train_scores, model.predict(X))
    np.testing.assert_allclose(best.scores(NEW), model.predict(NEW))


@pytest.mark.parametrize(("limit", "passes"), [({"max_iter": 2}, 2), ({"max_time": 1e-9}, 1)])
def test_limits_stop_and_warn(limit, passes):
    with pytest.warns(ConvergenceWarning, match=f"Raise {next(iter(limit))}"):
        model = KernelRegressor(solver="cg", **limit).fit(X, Y)
    assert (model.n_iter_, model.converged_) == (passes, False)
    assert model.residual_ == pytest.approx(reference.residual(model, Y))
    assert model.residual_ < 1


def test_warm_start_follows_rows_and_saves_passes():
    cold = KernelRegressor(solver="cg", bandwidth=4, tol=1e-6).fit(X, Y)
    warm = KernelRegressor(solver="cg", bandwidth=4, tol=1e-4, warm_start=True).fit(X, Y)
    assert warm.fit(X[::-1], Y[::-1]).n_iter_ == 0
    assert 0 < warm.set_params(tol=1e-6).fit(X, Y).n_iter_ < cold.n_iter_ / 2
    np.testing.assert_allclose(warm.predict(NEW), cold.predict(NEW), atol=1e-5)


@pytest.mark.parametrize("x", [X[:300], X[:, :5], X.astype(np.float32), np.r_[X[:350], NEW]])
def test_warm_start_on_other_data_still_gives_its_answer(x):
    y = Y[: len(x)]
    model = KernelRegressor(solver="cg", tol=1e-7, fit_intercept=False, warm_start=True).fit(X, Y)
    model.set_params(fit_intercept=True).fit(x, y)
    np.testing.assert_allclose(model.predict(x + 0.5), KernelRegressor().fit(x, y).predict(x + 0.5), atol=1e-6)


@pytest.mark.parametrize("solver", ["cg", "eigenpro"])
def test_the_seed_decides(solver):
    first, again, other = (KernelRegressor(solver=solver, tol=0.01, random_state=s).fit(X, Y) for s in (1, 1, 2))
    np.testing.assert_array_equal(first.dual_coef_, again.dual_coef_)
    assert not np.array_equal(first.dual_coef_, other.dual_coef_)


def test_only_verbose_prints(capsys):
    KernelRegressor(solver="cg").fit(X, Y)
    assert capsys.readouterr() == ("", "")
    model = KernelRegressor(solver="cg", verbose=True).fit(X, Y)
    out, err = capsys.readouterr()
    assert not out
    assert f"pass {model.n_iter_}, residual" in err


def test_plan_fits_nothing():
    model = KernelClassifier()
    assert model.plan(X, Y > 0).solver == "direct"
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("solver", ["direct", "cg", "eigenpro"])
@pytest.mark.parametrize("writeable", [True, False])
def test_the_callers_arrays_are_neither_changed_nor_kept(solver, writeable):
    given = [X.copy(), Y.copy(), np.ones(400)]
    for array in given:
        array.flags.writeable = writeable
    model = KernelRegressor(solver=solver, ridge=1).fit(*given)
    model.predict(given[0])
    for array, original in zip(given, (X, Y, 1), strict=True):
        np.testing.assert_array_equal(array, original)
    assert not np.shares_memory(model.X_fit_, given[0])


@pytest.mark.parametrize(("kernel", "bandwidth", "published"), [("laplace", 10, 3.38), ("gaussian", 5, 2.64)])
def test_mnist_error_is_the_papers_at_7500_rows(real_data, kernel, bandwidth, published):
    data = datasets.load("mnist")
    model = KernelClassifier(kernel, bandwidth=bandwidth, fit_intercept=False, tol=1e-3)
    model.fit(data.x_train[:7500], data.y_train[:7500])
    assert model.solver_ == "cg"
    assert 100 * (1 - model.score(data.x_test, data.y_test)) == pytest.approx(published, abs=0.4)


@pytest.mark.parametrize("rows", [1, 100, 300])
@pytest.mark.parametrize("outlier", [1e15, 9.97e36])
def test_fill_values_erase_no_other_rows_digits(rows, outlier):
    x = X.copy()
    x[:rows, 0] = outlier
    assert reference.residual(KernelRegressor(bandwidth=4).fit(x, Y), Y) < 1e-10


@pytest.mark.parametrize("solver", ["direct", "cg"])
@pytest.mark.parametrize("dtype", ["auto", "float32"])
def test_vanishing_weights_are_as_good_as_zero(solver, dtype):
    weights = np.exp(-np.arange(400.0) * 1.85)
    model = KernelRegressor(bandwidth=4, ridge=1, solver=solver, dtype=dtype).fit(X, Y, weights)
    expected = KernelRegressor(bandwidth=4, ridge=1).fit(X[:30], Y[:30], weights[:30])
    np.testing.assert_allclose(model.predict(NEW), expected.predict(NEW), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 2000, 1), (5, 2, 1), (100, 784, 10)])
def test_the_least_budget_for_a_fit_also_predicts(shape):
    x, y, _ = reference.problem(*shape)
    with pytest.raises(ValueError, match="needs") as refusal:
        KernelRegressor(memory=1).fit(x, y)
    model = KernelRegressor(memory=re.search(r"needs (\S+ \w+)", str(refusal.value))[1]).fit(x, y)
    np.testing.assert_allclose(model.predict(x), y, atol=1e-3)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "category", object])
def test_pandas_labels_keep_their_kind(dtype):
    plain = Y > 0 if dtype == "boolean" else 2**60 + (Y > 0)
    labels = pd.Series(plain).astype(dtype)
    model = KernelClassifier().fit(X, labels)
    np.testing.assert_array_equal(model.predict(X), plain, strict=True)
    assert model.score(X, labels, 2.0) == 1
    with pytest.raises(ValueError, match="missing"):
        model.fit(X, labels.where(Y < 1))


@pytest.mark.filterwarnings("ignore:The kernel matrix is singular", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["auto", "cg", "eigenpro"])
def test_k_is_freed_before_a_hand_over_and_after_the_fit_without_the_garbage_collector(monkeypatch, solver):
    matrices, alive_at_start = weakref.WeakSet(), []

    class Tracked(symmetric.SymmetricOperator):
        def __new__(cls, *arguments):  # Copies with a ridge are made here too, and they share the tiles.
            alive_at_start.extend([len(matrices)] if arguments else [])
            matrices.add(matrix := super().__new__(cls))
            return matrix

    monkeypatch.setattr("ridgeless.engine.problem.SymmetricOperator", Tracked)
    monkeypatch.setattr("ridgeless.engine.planner.SMALL_FLOPS", 0)
    states = []
    gc.disable()
    try:
        KernelRegressor("gaussian", solver=solver, max_iter=20, callback=states.append).fit(X[:, :1], Y)
    finally:
        alive = len(matrices)
        gc.enable()
    assert (alive, set(alive_at_start)) == (0, {0})
    assert solver != "auto" or len(alive_at_start) > 1


@pytest.mark.parametrize("rows", [700, 1500])
def test_a_loose_small_fit_runs_in_float32_and_compiles_nothing(monkeypatch, rows):
    x, y, _ = reference.problem(rows, 400)
    x = np.round(20 * x)
    monkeypatch.setattr("ridgeless.engine.linalg.jit.run", None)
    model = KernelRegressor(tol=1e-3).fit(x, y)
    assert model.plan_.dtype == "float32"
    assert model.residual_ == pytest.approx(reference.residual(model, y), rel=0.4)
    assert KernelRegressor().fit(x, y).residual_ < 1e-10


@pytest.mark.parametrize("kernel", ["laplace", "gaussian", "matern52"])
@pytest.mark.parametrize("targets", [None, 3])
def test_one_row_is_predicted_as_in_a_batch_but_with_no_plan(monkeypatch, kernel, targets):
    x, y, new = reference.problem(200, 5, targets=3)
    model = KernelRegressor(kernel, ridge=0.1).fit(x + 1e6, y if targets else y[:, 0])
    expected = model.predict(new + 1e6)
    monkeypatch.setattr("ridgeless.model.expansion.plan_prediction", None)
    np.testing.assert_allclose(model.predict(new[:1] + 1e6), expected[:1], atol=1e-10, strict=True)
