import warnings

import numpy as np
import pytest
import reference
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS, rbf_kernel
from sklearn.model_selection import cross_val_predict

from ridgeless import KernelRidge
from ridgeless.fitting import pairwise as module


def both(settings, x, y, new, weights=None):
    """Assert that the two classes agree, in their answers and in whether they warn of a singular matrix."""
    results = []
    for kind in (KernelRidge, kernel_ridge.KernelRidge):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = kind(**settings).fit(x, y, weights)
        results.append((model.dual_coef_, model.predict(new), [str(w.message) for w in caught]))
    (*ours, our_warnings), (*theirs, their_warnings) = results
    assert our_warnings == their_warnings
    for mine, expected in zip(ours, theirs, strict=True):
        assert (mine.shape, mine.dtype) == (expected.shape, expected.dtype)
        tolerance = 1e-6 if x.dtype != np.float32 else 1e-3
        np.testing.assert_allclose(mine, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def triangle(a, b, width):
    return np.maximum(1 - np.abs(a - b) / width, 0).prod()


@pytest.mark.parametrize("seed", range(66))
def test_random_settings_give_scikit_learns_answers(seed):
    rng = np.random.default_rng(seed)
    kernel = [*PAIRWISE_KERNEL_FUNCTIONS, "precomputed", triangle][seed % 11]
    x, y, new = reference.problem(rng.integers(2, 40), rng.integers(1, 8), rng.choice([None, 1, 3]), seed)
    x, new = np.abs(np.vstack([x[:-1], x[:1]])), np.abs(new[:5])
    settings = {
        "kernel": kernel,
        "alpha": 10 ** rng.uniform(-3, 1),
        "gamma": rng.uniform(0.1, 2) if kernel == "chi2" or rng.random() < 0.5 else None,
        "degree": rng.integers(1, 4),
        "coef0": rng.uniform(-1, 2),
        "kernel_params": {"width": 3},
    }
    if y.ndim == 2 and kernel in ("rbf", "linear", "laplacian", "cosine"):
        settings["alpha"] = 10 ** rng.uniform(-3, 1, y.shape[1])
    if kernel == "precomputed":
        x, new = rbf_kernel(x), rbf_kernel(new, x)
    elif kernel in ("rbf", "linear", "poly", "laplacian") and rng.random() < 0.5:
        x, new = sparse.csc_matrix(x), sparse.csr_matrix(new)
    weights = [None, 2.5, rng.uniform(0, 3, len(y)) * (np.arange(len(y)) != 1)][rng.integers(3)]
    both(settings, x, y, new, weights)


def test_the_parameters_are_scikit_learns():
    assert KernelRidge().get_params() == kernel_ridge.KernelRidge().get_params()


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize(("x_type", "y_type"), [("f4", "f4"), ("f4", "f8"), ("i8", "i8"), ("f8", "f4")])
def test_the_types_are_scikit_learns(kernel, x_type, y_type):
    x, y, new = reference.problem(40, 3)
    both({"kernel": kernel}, (3 * x).astype(x_type), (9 * y).astype(y_type), (3 * new).astype(x_type))


@pytest.mark.parametrize("alpha", [1, [1, 2]], ids=str)
@pytest.mark.parametrize(
    "weights", [2.0, np.full(40, 2, "f4"), np.full(40, 2.0), [2] * 40], ids=["one", "f4", "f8", "i8"]
)
def test_weights_give_scikit_learns_types(weights, alpha):
    both({"kernel": "rbf", "alpha": alpha}, *(part.astype("f4") for part in reference.problem(40, 3, 2)), weights)


def test_the_alphas_of_many_targets_share_one_kernel_matrix():
    x, y, _ = reference.problem(12, 2, targets=3)
    pairs = []
    KernelRidge([1, 2, 3], kernel=lambda a, b: pairs.append(1) or a @ b).fit(x, y)
    assert len(pairs) < 12 * 12


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_precomputed_kernel_of_several_tiles_is_left_as_it_was(convert, monkeypatch):
    plan = module.plan_factor
    monkeypatch.setattr(module, "plan_factor", lambda *arguments: plan(*arguments).with_layout(tile=16))
    x, y, _ = reference.problem(60, 3)
    gram, weights = convert(rbf_kernel(x)), 1.0 * (np.arange(60) != 20)
    expected = kernel_ridge.KernelRidge(kernel="rbf").fit(x, y, weights).predict(x)
    np.testing.assert_allclose(KernelRidge(kernel="precomputed").fit(gram, y, weights).predict(gram), expected)


def test_sparse_targets_are_taken():
    x, y, _ = reference.problem(20, 3, targets=2)
    expected = kernel_ridge.KernelRidge().fit(x, y).dual_coef_
    np.testing.assert_allclose(KernelRidge().fit(x, sparse.csr_array(y)).dual_coef_, expected)


def test_a_singular_matrix_gives_least_squares():
    x, y, new = reference.problem(8, 3)
    both({"alpha": 0}, np.round(2 * x), y, new, np.linspace(1, 2, 8))


def test_a_precomputed_kernel_is_cut_by_cross_validation():
    x, y, _ = reference.problem(40, 3)
    expected = cross_val_predict(kernel_ridge.KernelRidge(kernel="rbf"), x, y)
    np.testing.assert_allclose(cross_val_predict(KernelRidge(kernel="precomputed"), rbf_kernel(x), y), expected)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian", "sigmoid"])
def test_it_goes_on_where_the_matrix_does_not_fit(kernel, monkeypatch):
    x, y, new = reference.problem(700, 5, targets=2)
    monkeypatch.setattr("ridgeless.engine.hardware.cgroup_headrooms", lambda: [8 * 700**2 // 2])
    monkeypatch.setattr("ridgeless.engine.problem.Problem.invert", None)
    monkeypatch.setattr(module, "linalg", None)
    both({"kernel": kernel, "gamma": 0.05, "alpha": 0.5}, x, y, new, np.linspace(1, 2, 700))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"alpha": [1, 2, 3]}, "one for each target"),
        ({"kernel": "laplace"}, "kernel"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": lambda a, b: np.nan}, "NaN"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        KernelRidge(**settings).fit(*reference.problem(9, 2, targets=2)[:2])
