"""Arrays and LIBSVM files keep their geometry, and their models take arrays."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse

from ridgeless import KernelClassifier, KernelClassifierCV, load

X, Y, QUERIES = reference.problem(60, 4)
UNTUNED = "--bandwidth 3 --ridge 0"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_npy_files(ok):
    labels = np.digitize(Y, [-0.3, 0.3]).astype(float)
    for name, array in (("x", X), ("y", labels), ("new", QUERIES), ("hot", np.eye(3)[labels.astype(int)])):
        np.save(name, array)
    ok("fit x.npy --target y.npy -o m")
    model = KernelClassifierCV(learn_features=True).fit(X, labels)
    np.testing.assert_array_equal(load("m").predict_proba(QUERIES), model.predict_proba(QUERIES))
    assert ok("predict m new.npy").split() == ["prediction", *(f"{label:.0f}" for label in model.predict(QUERIES))]
    assert json.loads(ok("evaluate m x.npy -t hot.npy --json"))["accuracy"] == model.score(X, labels)


@pytest.mark.parametrize("y", [np.c_[Y, -Y], (X[:, :2] > 0).astype(int)])
def test_several_targets(ok, y):
    np.savez("data", x_train=X, y_train=y, x_test=X[:9], y_test=y[:9])
    ok(f"fit data.npz -o m {UNTUNED}")
    out = pd.read_csv(io.StringIO(ok("predict m data.npz")))
    assert list(out) == ["prediction", "prediction_2"]
    np.testing.assert_allclose(out, y[:9], atol=1e-9)
    result = json.loads(ok("evaluate m data.npz --json"))
    assert result.get("test_error", result.get("test_rmse")) < 1e-9


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm(ok, first):
    labels = np.where(Y > 0, "+1", "-1")
    lines = [
        " ".join([label, *(f"{i}:{v}" for i, v in enumerate(x, first))]) for label, x in zip(labels, X, strict=True)
    ]
    Path("train").write_text("\n".join(lines))
    Path("test").write_text(f"+1 2:0.5\n-1 1:-2 {first + 3}:1")  # with neither the first index nor, at first, the last
    queries = np.zeros((2, 4))
    queries[0, 2 - first], queries[1, [1 - first, 3]] = 0.5, [-2, 1]
    expected = KernelClassifier(bandwidth=3).fit(X, labels).predict(queries)

    result = json.loads(ok(f"fit train --test test -o m --json {UNTUNED}"))
    assert result["test_error"] == np.mean(expected != ["+1", "-1"])
    assert ok("predict m test").split() == ["prediction", *expected]
    assert ok("predict m train").split()[1:] == labels.tolist()
    assert sparse.issparse(load("m").X_fit_)
    ok("lab run interpolation --data train -o lab")
    assert set(pd.read_csv("lab/interpolation.csv")["n"]) == {48}
