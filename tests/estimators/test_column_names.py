"""A kernel that names its columns behaves, on a data frame, as one that gives their places."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

from ridgeless import KernelClassifierCV, KernelRegressor, KernelRegressorCV, LocalRegressor, compress, load, save
from ridgeless.errors import InputError
from ridgeless.fitting import descent
from ridgeless.kernels import Gaussian, Laplace

X = np.random.default_rng(0).normal(size=(60, 3))
FRAME, Y = pd.DataFrame(X, columns=["a", "b", "c"]), np.sin(X[:, 2]) + X[:, 0]
NAMED, PLACED = Laplace(columns=["c"]) + Gaussian(columns=["a"]), Laplace(columns=[2]) + Gaussian(columns=[0])


@pytest.mark.filterwarnings("ignore:.*at the edge")
@pytest.mark.parametrize(
    ("make", "y"),
    [
        (lambda kernel: KernelRegressor(kernel, ridge=0.1, centers=20), Y),
        (lambda kernel: KernelClassifierCV(kernel, bandwidths=1), Y > 0),
        (lambda kernel: LocalRegressor(KernelRegressorCV(kernel, bandwidths=1), cell_size=40), Y),
    ],
)
def test_names_survive_a_file_and_a_second_fit(tmp_path, make, y):
    expected = make(PLACED).fit(X, y).predict(X).astype(float)
    save(make(NAMED).fit(FRAME, y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(FRAME), expected, atol=1e-6)
    with pytest.raises(InputError, match="'a', which X lacks"):
        loaded.fit(FRAME[["c", "b"]], y)


def test_names_are_searched_and_compressed(monkeypatch):
    monkeypatch.setattr(descent, "_STEPS", 20)
    search = GridSearchCV(KernelRegressor(NAMED, ridge=0.01), {"kernel__left__columns": [["b"], ["c"]]}, cv=2)
    assert search.fit(FRAME, Y).best_params_ == {"kernel__left__columns": ["c"]}
    expected = KernelRegressor(PLACED, ridge=0.01).fit(X, Y).predict(X)
    np.testing.assert_allclose(search.predict(FRAME), expected, atol=1e-6)
    np.testing.assert_allclose(compress(search.best_estimator_, 30).predict(FRAME), expected, atol=0.1)
