import pickle

import numpy as np
import pytest
import reference
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, cross_val_score

import ridgeless
from ridgeless import KernelClassifier, KernelClassifierCV, KernelRegressor, KernelRegressorCV
from ridgeless.errors import InputError

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(90, 3)), RNG.normal(size=(7, 3))
X[50] = X[20]
Y, WEIGHTS = np.sin(X[:, 0]) + RNG.normal(0, 0.3, 90), RNG.uniform(0.5, 2, 90) * (np.arange(90) % 7 > 0)
K, K_NEW = (reference.gram("laplace", rows, X, 2) for rows in (X, NEW))


@pytest.mark.parametrize("solver", ["direct", "cg", "eigenpro"])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, np.float32])
def test_every_solver_gives_the_dense_solution(solver, form):
    kept = np.flatnonzero(WEIGHTS)
    ones = np.ones((len(kept), 1))
    bordered = np.block([[K[np.ix_(kept, kept)] + np.diag(0.1 / WEIGHTS[kept]), ones], [ones.T, np.zeros((1, 1))]])
    *coef, intercept = np.linalg.solve(bordered, np.append(Y[kept], 0))
    model = KernelRegressor("precomputed", ridge=0.1, solver=solver, tol=1e-6).fit(form(K), Y, WEIGHTS)
    assert (model.solver_, model.n_merged_) == (solver, 1)
    np.testing.assert_allclose(model.predict(form(K_NEW)), K_NEW[:, kept] @ coef + intercept, atol=1e-4)


def test_many_tiles_in_little_memory():
    x = np.random.default_rng(1).normal(size=(1100, 3))
    gram = reference.gram("laplace", x, x, 2)
    model = KernelRegressor("precomputed", ridge=0.1, fit_intercept=False, solver="cg", memory="6MB").fit(gram, x)
    expected = KernelRidge(0.1, kernel="precomputed").fit(gram, x).predict(gram)
    np.testing.assert_allclose(model.predict(gram), expected, atol=2e-3)


def test_scikit_learn_slices_the_matrix():
    ours, theirs = (
        KernelRegressor("precomputed", ridge=0.1, fit_intercept=False),
        KernelRidge(0.1, kernel="precomputed"),
    )
    np.testing.assert_allclose(cross_val_score(ours, K, Y), cross_val_score(theirs, K, Y), atol=1e-4)
    searches = GridSearchCV(ours, {"ridge": [0.01, 1]}), GridSearchCV(theirs, {"alpha": [0.01, 1]})
    np.testing.assert_allclose(*(search.fit(K, Y).predict(K_NEW) for search in searches), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings", "y", "method"),
    [
        (KernelRegressorCV, {}, Y, "predict"),
        (KernelRegressorCV, {"cv": 3}, Y, "predict"),
        (KernelClassifierCV, {"class_weight": "balanced"}, np.digitize(Y, [-0.5, 0.5]), "predict_proba"),
        (KernelClassifier, {}, X[:, 0] > 0, "decision_function"),
    ],
)
def test_the_matrix_gives_what_its_rows_give_and_is_not_kept(tmp_path, kind, settings, y, method):
    model = kind("precomputed", **settings).fit(K, y, WEIGHTS)
    by_rows = kind(**settings, **{"bandwidth" if kind is KernelClassifier else "bandwidths": 2}).fit(X, y, WEIGHTS)
    ridgeless.save(model, tmp_path / "model")
    for one in (model, ridgeless.load(tmp_path / "model")):
        np.testing.assert_allclose(getattr(one, method)(K_NEW), getattr(by_rows, method)(NEW), atol=1e-3)
    assert len(pickle.dumps(model)) < K.nbytes / 2
    if kind is KernelRegressorCV:
        np.testing.assert_allclose(model.left_out_predictions_, by_rows.left_out_predictions_, atol=1e-3)
        assert (np.diff(model.predict_interval(K_NEW)) > 0).all()


def test_a_checkpoint_belongs_to_one_matrix(tmp_path):
    model = KernelRegressor("precomputed", ridge=1, solver="cg", checkpoint=tmp_path / "state").fit(K, Y)
    with pytest.raises(InputError, match="X"):
        model.fit(K + np.diag(np.arange(90) == 1), Y)


@pytest.mark.parametrize(
    ("model", "matrix", "message"),
    [
        (KernelRegressor("precomputed"), X, "square"),
        (KernelRegressor("precomputed"), K + np.eye(90, k=89), r"symmetric, but X\[0, 89\]"),
        (KernelRegressor("precomputed", ridge=0.1), 1 - K, "positive"),
        (KernelRegressorCV("precomputed"), 1 - K, "positive"),
        (KernelRegressor("precomputed", bandwidth=2), K, "bandwidth needs the rows"),
        (KernelRegressor("precomputed", centers=K[:5]), K, "centers needs the rows"),
        (KernelRegressor("precomputed", trend="linear"), K, "trend needs the rows"),
        (KernelRegressorCV("precomputed", bandwidths=[1, 2]), K, "bandwidths needs the rows"),
        (KernelRegressorCV("precomputed", learn_features=True), K, "learn_features needs the rows"),
        (ridgeless.LocalRegressor(KernelRegressor("precomputed")), K, "need the rows"),
        (ridgeless.GPRegressor("precomputed"), K, "need the rows"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, matrix, message):
    with pytest.raises(InputError, match=message):
        model.fit(matrix, Y)


def test_what_needs_the_rows_is_refused(tmp_path):
    model = KernelRegressor("precomputed", ridge=1).fit(K, Y)
    for call, message in [
        (lambda: model.predict(K_NEW, return_std=True), "return_std"),
        (lambda: model.predict(NEW), "90 features"),
        (model.to_module, "network"),
        (lambda: ridgeless.compress(model, 5), "compressed"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    pytest.importorskip("onnx")
    with pytest.raises(InputError, match=r"precomputed.*exported"):
        ridgeless.to_onnx(model, tmp_path / "model.onnx")
