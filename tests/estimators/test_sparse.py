import tracemalloc

import numpy as np
import pytest
import reference
import torch
from scipy import sparse

from ridgeless import KernelClassifier, KernelClassifierCV, KernelRegressor, KernelRegressorCV, KernelRidge
from ridgeless.kernels import Kernel


def scattered(x, width, index_type=np.int32):
    """The same rows, with their columns spread among many empty ones."""
    x = sparse.csr_array(x)
    indices = (x.indices * (width // x.shape[1])).astype(index_type)
    return sparse.csr_array((x.data, indices, x.indptr.astype(index_type)), shape=(x.shape[0], width))


def problem(n):
    x, y, new = reference.problem(n, 20)
    return x * (np.abs(x) > 0.8), y, new * (np.abs(new) > 0.8)


@pytest.mark.parametrize("kernel", ["laplace", "gaussian", "ntk"])
@pytest.mark.parametrize("solver", ["direct", "cg"])
@pytest.mark.parametrize("width", [20, 1000])
def test_sparse_rows_give_the_dense_fit(kernel, solver, width):
    x, y, new = problem(150)
    x[0] = 0
    coef, bias = reference.solve(reference.gram(kernel, x, x, 3), y, True)
    expected = reference.gram(kernel, new, x, 3) @ coef + bias
    x, new = scattered(x, width), scattered(new, width)
    model = KernelRegressor(kernel, bandwidth=3, solver=solver, tol=1e-8).fit(x, y)
    assert sparse.issparse(model.X_fit_)
    for rows in (new, new.tocsc(), new.toarray(), torch.tensor(new.toarray()).to_sparse()):
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-5)
    np.testing.assert_allclose(model.fit(x.toarray(), y).predict(new), expected, atol=1e-5)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize(
    "model",
    [
        KernelRegressor(),
        KernelClassifier(),
        KernelRegressorCV(),
        KernelClassifierCV(),
        KernelRidge(kernel="rbf", gamma=0.1),
    ],
    ids=repr,
)
@pytest.mark.usefixtures("brief_searches")
def test_a_million_columns_are_never_made_dense(model, index_type):
    x, y, new = problem(200)
    expected = model.fit(x, y > 0).predict(new)
    x, new = scattered(x, 10**6, index_type), scattered(new, 10**6, index_type)
    tracemalloc.start()
    predictions = model.fit(x, y > 0).predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # four dense rows
    np.testing.assert_allclose(predictions.astype(float), expected, atol=1e-8)


def test_copies_merge_however_they_are_stored():
    data, indices = [1.0, 2, 2, 0, 0.5, 0.5, 3], [0, 900, 900, 5, 0, 0, 7]
    x = sparse.csr_matrix((data, indices, [0, 2, 6, 7]), shape=(3, 1000))
    model = KernelRegressor().fit(x, [1, 1, 4])
    assert (model.n_merged_, x.nnz) == (1, 7)
    np.testing.assert_allclose(model.predict(x), [1, 1, 4])


def test_near_sparse_rows_keep_their_distance():
    x = scattered(np.array([[1e4, 1], [1e4, 1 + 1e-4], [0, 5]]), 1000)
    model = KernelRegressor(bandwidth=1e-4, fit_intercept=False).fit(x, [1, 0, 0])
    np.testing.assert_allclose(model.dual_coef_[:2], np.linalg.solve([[1, 1 / np.e], [1 / np.e, 1]], [1, 0]), rtol=1e-6)


def test_what_needs_dense_tiles_refuses_wide_rows():
    class Linear(Kernel):
        def tile(self, x, z):
            return x @ z.T

    x, y, _ = problem(20)
    with pytest.raises(ValueError, match="Linear takes dense tiles"):
        KernelRegressor(Linear(), ridge=1).fit(scattered(x, 1000), y)
    with pytest.raises(ValueError, match="rows are sparse"):
        KernelRegressor().fit(scattered(x, 1000), y).to_module()
