"""The kernels that are not radial, columns by name, and sums that share their coordinates."""

import pickle

import numpy as np
import pytest
import reference
import torch
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.gaussian_process.kernels import ExpSineSquared
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.model_selection import GridSearchCV

import ridgeless
from ridgeless import InputError, KernelRegressor, KernelRegressorCV
from ridgeless.kernels import Constant, Gaussian, Laplace, Linear, Periodic, Polynomial, Tanimoto, is_compilable
from ridgeless.kernels.sparse import SparseRows

X, Y, NEW = reference.problem(80, 3)
SCALES = np.array([0.5, 1, 3])


def seasons(x, z):
    return ExpSineSquared(0.8, 2)(x[:, :1], z[:, :1]) * ExpSineSquared(1.5, 3)(x[:, 2:], z[:, 2:])


def tanimoto(x, z):
    return x @ z.T / (cdist(x, z, "sqeuclidean") + x @ z.T)


CASES = {
    "linear": (Linear(scale=SCALES), lambda x, z: x / SCALES**2 @ z.T),
    "polynomial": (Polynomial(2, coef0=0.5, scale=2), lambda x, z: polynomial_kernel(x, z, 2, 0.25, 0.5)),
    "periodic": (Periodic([2, 3], scale=[0.8, 1.5], columns=[0, 2]), seasons),
    "tanimoto": (Tanimoto(), tanimoto),
    "constant": (Constant(2), lambda x, z: np.full((len(x), len(z)), 2.0)),
    "sum": (
        Constant(3) * Laplace(scale=SCALES) + Linear(columns=[1]) + Constant(),
        lambda x, z: 3 * np.exp(-cdist(x / SCALES, z / SCALES)) + x[:, [1]] @ z[:, [1]].T + 1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_fits_saves_and_exports_as_its_dense_matrix_says(name, tmp_path):
    kernel, gram = CASES[name]
    np.testing.assert_allclose(kernel(NEW, X), gram(NEW, X), atol=1e-12)
    np.testing.assert_allclose(kernel.diagonal(kernel.to_coordinates(torch.tensor(X))), gram(X, X).diagonal())
    coef, intercept = reference.solve(gram(X, X) + np.eye(80), Y, True)
    expected = gram(NEW, X) @ coef + intercept
    for options in ({"solver": "cg"}, {"solver": "eigenpro"}, {"centers": X}, {}):
        model = KernelRegressor(kernel, ridge=1, tol=1e-7, **options).fit(X, Y)
        np.testing.assert_allclose(model.predict(NEW), expected, atol=1e-4)
    ridgeless.save(model, tmp_path / "model")
    assert ridgeless.load(tmp_path / "model").kernel == kernel == pickle.loads(pickle.dumps(clone(model))).kernel
    np.testing.assert_allclose(ridgeless.load(tmp_path / "model").predict(NEW), expected, atol=1e-4)
    ridgeless.to_onnx(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {session.get_inputs()[0].name: NEW})[0]
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["linear", "polynomial", "tanimoto", "sum"])
def test_sparse_rows_give_the_same_tiles(name):
    kernel, gram = CASES[name]
    rows = kernel.to_coordinates(SparseRows(sparse.csr_array(X)))
    np.testing.assert_allclose(kernel.tile(rows, rows[:9]), gram(X, X[:9]), atol=1e-12)
    np.testing.assert_allclose(kernel.diagonal(rows), gram(X, X).diagonal())


def test_tanimoto_is_jaccards_index_on_bits():
    bits = X > 0.5
    np.testing.assert_allclose(Tanimoto()(1.0 * bits, 1.0 * bits), 1 - cdist(bits, bits, "jaccard"), atol=1e-15)


def test_searches_take_the_new_kernels():
    kernels = [Constant(), Linear() + Periodic(9.0), Linear() + Gaussian()]
    assert GridSearchCV(KernelRegressor(ridge=0.1), {"kernel": kernels}, cv=2).fit(X, Y).best_index_ > 0
    assert KernelRegressorCV(kernels[1]).fit(X, Y).score(X, Y) > 0.5


def test_the_bandwidth_is_one_unless_a_part_needs_it():
    def bandwidth(kernel):
        return KernelRegressor(kernel, ridge=1).fit(X, Y).bandwidth_

    assert {bandwidth(k) for k in ("linear", "tanimoto", Polynomial() + 1, Periodic(3) * Laplace())} == {1}
    assert bandwidth(Linear() + Laplace()) == bandwidth(Laplace()) != 1


def test_parts_with_the_same_coordinates_compile():
    same = {"scale": [1, 2], "columns": [2, 0]}
    assert is_compilable(2 * Laplace(**same) + Constant(3) * Gaussian(**same) + 1)
    assert not is_compilable(Laplace(**same) + Gaussian(scale=[1, 2], columns=[0, 2]))


def test_names_become_places():
    kernel = 2 * Laplace(columns=["c", "a"]) + Periodic(columns=["b"])
    assert kernel.with_names(["a", "b", "c"]) == 2 * Laplace(columns=[2, 0]) + Periodic(columns=[1])
    with pytest.raises(InputError, match="'c', which X lacks"):
        kernel.with_names(["a", "b"])
    with pytest.raises(InputError, match="X has no names"):
        KernelRegressor(kernel).fit(X, Y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Periodic(0), "period must be"),
        (lambda: Periodic(None), "period must be"),
        (lambda: Periodic([1, 2])(X, X), "Give one period"),
        (lambda: Polynomial(1.5), "degree must be"),
        (lambda: Polynomial(coef0=-1), "coef0 must be"),
        (lambda: Constant(-1), "from 0 up"),
        (lambda: Linear(columns="age"), "columns must be"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
