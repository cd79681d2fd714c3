import pickle
import sys

import forks
import numpy as np
import pandas as pd
import pytest
import reference
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from ridgeless import (
    InputError,
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    LocalClassifier,
    LocalRegressor,
    TableClassifier,
    load,
    save,
)
from ridgeless.fitting.local import procedure, search
from ridgeless.fitting.local.dense import fit_dense
from ridgeless.model.partition import Partition
from ridgeless.storage.container import read_tree, write_tree

PLAIN = KernelRegressor(bandwidth=0.5, ridge=0.05)


def surface(n, seed=0, noise=0.1):
    """The third column says nothing."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, (n, 3))
    return x, np.sin(9 * x[:, 0]) * np.cos(7 * x[:, 1]) + rng.normal(0, noise, n)


X, Y = surface(400)
NEW, _ = surface(60, seed=1)
WEIGHTS = np.linspace(0.5, 2, len(X))


@pytest.fixture(scope="module")
def plain():
    return LocalRegressor(PLAIN, 60).fit(X, Y, WEIGHTS)


@pytest.fixture(scope="module")
def tuned():
    x, y = surface(2100)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(procedure, "_GLOBAL_ROWS", 500)
        patch.setattr(search, "_LEARNING_ROWS", 1000)
        return LocalRegressor().fit(x * [1, 1000, 1], y)


def dense_fit(rows, new):
    gram = reference.gram("laplace", X[rows], X[rows], 0.5) + np.diag(0.05 / WEIGHTS[rows])
    coef, bias = reference.solve(gram, Y[rows, None], True)
    return (reference.gram("laplace", new, X[rows], 0.5) @ coef + bias)[:, 0]


def blend_of_dense_fits(model, new, without=-1):
    blend, total = model.model_.function, np.zeros(len(new))
    for cell, rows, weights in blend.partition.weights((new - blend.x[0]) / blend.scales):
        total[rows] += weights * dense_fit(np.setdiff1d(blend.cells.members[cell], without), new[rows])
    return total


def test_one_cell_is_the_exact_fit():
    model, new = LocalRegressor(PLAIN).fit(X, Y, WEIGHTS), np.r_[NEW, NEW + 3]
    assert (model.n_cells_, model.exact_) == (1, True)
    mean, std = model.predict(new, return_std=True)
    np.testing.assert_allclose(mean, dense_fit(np.arange(len(X)), new), atol=1e-8)
    np.testing.assert_allclose(std, clone(PLAIN).fit(X, Y, WEIGHTS).predict(new, return_std=True)[1], rtol=1e-6)


def test_predictions_and_left_out_ones_blend_dense_fits(plain):
    assert (plain.n_cells_, plain.exact_, plain.n_centers_) == (13, False, 400)
    np.testing.assert_allclose(plain.predict(X + 0.01), blend_of_dense_fits(plain, X + 0.01), atol=1e-8)
    refits = [blend_of_dense_fits(plain, X[[row]], without=row)[0] for row in range(0, 400, 10)]
    np.testing.assert_allclose(plain.left_out_predictions_[::10], refits, atol=1e-8)


def test_the_gradient_of_left_out_residuals_matches_differences():
    gram, targets = torch.tensor(reference.gram("laplace", X[:9], X[:9], 1)), torch.tensor(Y[:9, None])
    at = torch.tensor([1.3, 0.2], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda at: fit_dense(gram ** at[0], at[1].expand(9), targets, True).left_out, at)


@pytest.mark.parametrize("kind", ["line", "plane", "wide", "grid", "skewed"])
def test_cells_hold_the_rows_nearest_their_boxes_and_overlap_twice_in_any_dimension(kind):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(3000, {"line": 1, "plane": 2, "wide": 40}.get(kind, 4)))
    z = {"grid": np.unique(np.round(3 * z), axis=0), "skewed": np.exp(4 * z)}.get(kind, z)
    partition, members = Partition.of(z, 100)
    assert 1.7 < members.size / len(z) < 2.4
    totals = np.zeros(len(z))
    for cell, rows, weights in partition.weights(z):
        assert np.isin(rows, members[cell]).all()
        totals[rows] += weights
    np.testing.assert_allclose(totals, 1)
    for cell, rows, distances in partition.within(z, np.inf):
        assert len(rows) == len(z)
        assert distances[members[cell]].max() <= np.delete(distances, members[cell]).min()


def test_there_are_no_jumps_at_borders_or_on_the_way_out(plain):
    def steepest(steps):
        return np.abs(np.diff(plain.predict(np.linspace([-1, -0.8, 0.2], [2, 1.7, 0.9], steps)))).max() * steps

    assert steepest(40_000) < 1.1 * steepest(4000)  # A jump would make it ten times steeper.


def test_the_global_fit_takes_over_in_a_gap_and_far_away():
    x = X[:, :2] + 6 * (X[:, 2:] > 0.5)
    model, away = LocalRegressor(PLAIN, 40).fit(x, Y), np.array([[3.5, 3.5], [2.5, 3], [-40, 9]])
    expected = clone(PLAIN).fit(x, Y).predict(away, return_std=True)
    np.testing.assert_allclose(model.predict(away, return_std=True), expected, atol=1e-8)


def test_the_search_finds_the_scales_and_the_noise(tuned):
    (x, truth), (_, noisy) = surface(3000, seed=2, noise=0), surface(3000, seed=2)
    x = x * [1, 1000, 1]
    mean, std = tuned.predict(x, return_std=True)
    error, (low, high) = np.sqrt(np.mean((mean - truth) ** 2)), tuned.predict_interval(x).T
    assert tuned.n_cells_ > 1
    assert error < 0.03
    assert 0.5 < error / np.sqrt(np.mean(std**2)) < 2
    assert np.mean((low <= noisy) & (noisy <= high)) == pytest.approx(0.9, abs=0.025)
    assert tuned.left_out_score_ == pytest.approx(tuned.score(x, noisy), abs=0.01)


@pytest.mark.parametrize("unit", [1, 1e200])
def test_chosen_settings_fit_as_an_estimator_with_them_does(unit):
    y = unit * np.c_[Y + 100, np.ones(400)][:150]
    chosen = LocalRegressor(cell_size=60).fit(X[:150], y, WEIGHTS[:150])
    estimator = KernelRegressor(chosen.kernel_, bandwidth=chosen.bandwidth_, ridge=chosen.ridge_, dtype="float64")
    given = LocalRegressor(estimator, 60).fit(X[:150], y, WEIGHTS[:150])
    np.testing.assert_allclose(*(model.predict(X[:50], return_std=True) for model in (chosen, given)), atol=1e-7 * unit)
    np.testing.assert_allclose(chosen.left_out_predictions_, given.left_out_predictions_)
    assert chosen.rkhs_norm_ == pytest.approx(given.rkhs_norm_)


def test_one_wild_value_does_not_hide_its_column():
    x = np.r_[X[:199, :2], [[1e12, 0]]]
    assert LocalRegressor(cell_size=50).fit(x, Y[:200]).left_out_score_ > 0.85


def test_a_row_is_predicted_the_same_alone(tuned):
    new = np.r_[NEW[:10], 1.5 * NEW[10:20]] * [1, 1000, 1]
    np.testing.assert_allclose([tuned.predict(row[None])[0] for row in new], tuned.predict(new), atol=1e-9)


def test_targets_are_fitted_apart_and_weights_are_repeats():
    counts = np.random.default_rng(0).integers(0, 3, len(X))
    both = LocalRegressor(PLAIN, 60).fit(X, np.c_[Y, 1 - 5 * Y], counts)
    one = LocalRegressor(PLAIN, 60).fit(X.repeat(counts, 0), Y.repeat(counts))
    np.testing.assert_allclose(both.predict(NEW), one.predict(NEW)[:, None] * [1, -5] + [0, 1], atol=1e-8)
    np.testing.assert_array_equal(np.isnan(both.left_out_predictions_[:, 0]), counts == 0)
    np.testing.assert_array_equal(one.X_fit_, X[counts > 0])
    assert one.n_merged_ == np.sum(counts == 2)


def test_identical_rows_get_their_mean():
    noise = np.random.default_rng(0).normal(size=500)
    model = LocalRegressor(PLAIN, 60).fit(np.r_[X, np.full((500, 3), 0.5)], np.r_[Y, 4 + noise])
    assert model.predict([[0.5] * 3]) == pytest.approx(4 + noise.mean(), abs=0.01)
    alone = LocalRegressor().fit(np.ones((500, 3)), noise)
    np.testing.assert_allclose(alone.predict(NEW), noise.mean())
    with pytest.raises(InputError, match="one distinct row"):
        alone.predict_interval(NEW)


@pytest.mark.parametrize("estimator", [None, KernelClassifier(ridge=0.1)], ids=repr)
def test_cells_that_lack_classes(estimator):
    names, (x, _) = np.array(["c", "a", "b"]), surface(600)
    model = LocalClassifier(estimator, 50).fit(x[:, :2], names[(3 * x[:, 0]).astype(int)])
    assert any(len(set((3 * x[members, 0]).astype(int))) == 1 for members in model.model_.function.cells.members)
    middles = np.array([[1, 3], [3, 1], [5, 5]]) / 6
    np.testing.assert_array_equal(model.predict(middles), names)
    np.testing.assert_allclose(model.predict_proba(middles), names[:, None] == model.classes_, atol=0.02)


def test_probabilities_follow_the_truth():
    x, rng = surface(2000)[0][:, :1], np.random.default_rng(3)
    model = LocalClassifier(KernelClassifier("gaussian", bandwidth=0.3, ridge=1), 500).fit(
        x, rng.random(2000) < x[:, 0]
    )
    assert np.abs(model.predict_proba(NEW[:, :1])[:, 1] - NEW[:, 0]).mean() < 0.04


def test_the_result_does_not_depend_on_the_threads(brief_searches):
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(LocalRegressor(cell_size=50).fit(X[:200], Y[:200]).predict(NEW))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(*found)


MEMBER = """
import numpy as np, torch
from ridgeless import LocalRegressor
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
x, y, new = np.load(f"{folder}/data.npz").values()
np.save(f"{folder}/{rank}.npy", LocalRegressor(cell_size=50, distributed=True).fit(x, y).predict(new))
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_processes_share_the_cells(tmp_path):
    np.savez(tmp_path / "data.npz", X[:200], Y[:200], 2 * NEW)
    group = [forks.start(f"rank, folder = {rank}, {str(tmp_path)!r}{MEMBER}", GLOO_SOCKET_IFNAME="lo") for rank in "01"]
    assert forks.exit_codes(group) == [0, 0]
    expected = LocalRegressor(cell_size=50).fit(X[:200], Y[:200]).predict(2 * NEW)
    for rank in "01":
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), expected, atol=1e-10)


def test_the_cells_warn_once():
    with pytest.warns(Warning, match="14 of the local fits warned.*max_iter") as heard:
        model = LocalRegressor(KernelRegressor(solver="eigenpro", max_iter=1, tol=1e-12), 60).fit(X, Y)
    assert len(heard) == 1
    assert not model.converged_


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (LocalRegressor(cell_size=3), X, "cell_size must be"),
        (LocalRegressor(cell_size=50.5), X, "cell_size must be"),
        (LocalRegressor(KernelClassifier()), X, "KernelRegressor or KernelRegressorCV"),
        (LocalRegressor(KernelRegressor(centers=5)), X, "centers. Leave it unset"),
        (LocalRegressor(KernelRegressor(ridge=-1)), X, "ridge must be"),
        (LocalClassifier(KernelClassifierCV(class_weight="balanced")), X, "to LocalClassifier itself"),
        (LocalClassifier(class_weight="even"), X, "class_weight must be"),
        (LocalRegressor(memory="1MB"), X, "Lower cell_size"),
        (LocalRegressor(distributed=True), X, "torchrun"),
        (LocalRegressor(), sparse.csr_array(X), "toarray"),
        (LocalRegressor(), X * np.nan, "NaN"),
    ],
)
def test_bad_input_is_refused(model, x, message):
    with pytest.raises(InputError, match=message):
        model.fit(x, Y > 0)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("estimator", [LocalRegressor(), LocalClassifier()], ids=repr)
def test_scikit_learns_checks_pass(estimator, brief_searches, monkeypatch):
    monkeypatch.setattr(search, "_FORMULAS", search._FORMULAS[:1])
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 50
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (LocalRegressor(PLAIN, 100), np.c_[Y, Y**2], "predict_interval"),
        (LocalRegressor(KernelRegressorCV(learn_features="diagonal", search_rows=100), 300), Y, "predict"),
        (make_pipeline(StandardScaler(), LocalClassifier(cell_size=100)), Y > 0, "predict_proba"),
        (TableClassifier(local=True, bandwidth=2.0, ridge=0.01), Y.round(), "predict_proba"),
    ],
)
@pytest.mark.usefixtures("brief_searches")
@pytest.mark.filterwarnings("ignore:.*(far outside|spread in another way)")
def test_files_and_pickles_predict_the_same(model, y, method, tmp_path):
    x, new = (pd.DataFrame(part, columns=[*"abc"]) for part in (X, 3 * NEW - 1))
    save(model.fit(x, y), tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(getattr(copy, method)(new), getattr(model, method)(new))
        assert repr(copy) == repr(model)


def test_a_file_keeps_the_attributes_and_is_checked(plain, tmp_path):
    save(plain, path := tmp_path / "model")
    copy, (tree, *_) = load(path), read_tree(path)
    np.testing.assert_array_equal(copy.predict(2 * NEW, return_std=True), plain.predict(2 * NEW, return_std=True))
    assert (copy.report_, copy.n_cells_, copy.ridge_, copy.bandwidth_) == (plain.report_, 13, 0.05, 0.5)
    tree["model"]["function"]["cells"]["members"] += 1
    write_tree(tree, path)
    with pytest.raises(InputError, match="damaged"):
        load(path)
