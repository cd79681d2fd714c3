import numpy as np
import pytest
import reference
import torch

from ridgeless import KernelClassifier, KernelRegressor
from ridgeless.engine import problem as engine
from ridgeless.kernels import Kernel

X, Y, NEW = reference.problem(40, 3)


def spoil(array, value):
    spoiled = array.copy()
    spoiled.flat[7] = value
    return spoiled


class Formula(Kernel):
    def __init__(self, function):
        self.function = function

    def tile(self, x, z):
        return self.function(x, z)


@pytest.fixture
def no_solving(monkeypatch):
    monkeypatch.setattr(engine, "_run", lambda *_: pytest.fail("heavy work began"))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *[({"bandwidth": value}, "bandwidth must be") for value in (0, -1, np.inf, np.nan, "scale", None, True)],
        *[({"ridge": value}, "ridge must be") for value in (-1, np.nan, "1", [1, 2])],
        *[({"memory": value}, "memory must be") for value in (0, -5, "lots", "2XB", np.inf, None)],
        *[({"device": value}, "device must be") for value in ("gpu", "mps", 0, None)],
        ({"kernel": "laplacian"}, "L1 distance.*Euclidean"),
        ({"kernel": "rbf"}, "'gaussian' here"),
        ({"kernel": np.dot}, "ridgeless.kernels.Kernel"),
        ({"kernel": Formula(lambda x, z: z @ x.T)}, "shape"),
        ({"kernel": Formula(lambda x, z: (x @ z.T).log())}, "NaN"),
        ({"kernel": Formula(lambda x, z: x @ z.T + x[:, :1])}, "not symmetric"),
        ({"solver": "lbfgs"}, "solver must be"),
        ({"solver": ["cg"]}, "solver must be"),
        ({"tol": 0}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"max_time": -1}, "max_time must be"),
        ({"callback": 3}, "callback must be"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"fit_intercept": "no"}, "fit_intercept must be"),
        ({"warm_start": "no"}, "warm_start must be"),
        ({"random_state": -1}, "random_state must be"),
        ({"verbose": "no"}, "verbose must be"),
        ({"memory": "1kB"}, r"needs [\d.]+ kB.*Raise memory"),
        ({"device": "cuda:99"}, "not available.*'cpu'"),
    ],
)
def test_bad_parameter(no_solving, parameters, message):
    with pytest.raises(ValueError, match=message):
        KernelRegressor(**parameters).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoil(X, np.nan), Y), "X contains NaN"),
        ((spoil(X, np.inf), Y), "X contains infinity"),
        ((torch.tensor(spoil(X, np.nan)), Y), "X contains NaN"),
        ((X, spoil(Y, np.nan)), "y contains NaN"),
        ((X, spoil(Y.astype(object), None)), "y contains NaN"),
        ((X, ["a", "b"] * 20), "KernelClassifier"),
        ((X[:0], Y[:0]), "0 sample"),
        ((X, Y[:-1]), "inconsistent numbers"),
        ((X[:, 0], Y), "Reshape"),
        ((X, Y, np.ones(39)), "one for each of the 40 rows"),
        ((X, Y, spoil(np.ones(40), -1)), "negative"),
        ((X, Y, np.nan), "NaN"),
        ((X, Y, 0), "zero"),
    ],
)
def test_bad_data(no_solving, arguments, message):
    with pytest.raises(ValueError, match=message):
        KernelRegressor().fit(*arguments)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y, "continuous"),
        (np.zeros(40), "only one class"),
        (np.array(["a", None] * 20), "missing labels"),
        (np.arange(80).reshape(40, 2) % 3, "MultiOutputClassifier"),
    ],
)
def test_bad_labels(no_solving, y, message):
    with pytest.raises(ValueError, match=message):
        KernelClassifier().fit(X, y)


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_indefinite_kernel(solver):
    with pytest.raises(ValueError, match="not positive definite"):
        KernelRegressor(Formula(lambda x, z: 1e-3 - torch.cdist(x, z)), solver=solver).fit(X, Y)


def test_a_failed_fit_leaves_the_last_one_whole():
    model = KernelClassifier().fit(X, Y > 0)
    expected = model.predict(NEW)
    with pytest.raises(ValueError, match="memory"):
        model.set_params(memory=100).fit(X[:, :2], np.arange(40) % 3)
    np.testing.assert_array_equal(model.set_params(memory="auto").predict(NEW), expected)
