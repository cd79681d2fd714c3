import signal
from pathlib import Path

import forks
import numpy as np
import pytest
import reference
from safetensors.numpy import save_file
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from ridgeless import KernelRegressor, KernelRegressorCV, load, save
from ridgeless.kernels import NTK

X, Y, NEW = reference.problem(400, 20, targets=2)
SETTINGS = {"bandwidth": 4, "solver": "cg", "tol": 1e-9}


def exact():
    coef, bias = reference.solve(reference.gram("laplace", X, X, 4), Y, True)
    return reference.gram("laplace", NEW, X, 4) @ coef + bias


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def test_a_fit_killed_while_it_writes_resumes_to_the_same_answer(path):
    """Xtra-Computing/thundersvm#158"""
    script = f"""
import itertools, os, signal, reference
from ridgeless import KernelRegressor
writes = itertools.count(1)
os.fsync = lambda file: next(writes) < 12 or (os.ftruncate(file, 100), os.kill(os.getpid(), signal.SIGKILL))
KernelRegressor(**{SETTINGS}, checkpoint={str(path)!r}).fit(*reference.problem(400, 20, targets=2)[:2])
"""
    assert forks.exit_codes([forks.start(script)]) == [-signal.SIGKILL]
    whole, resumed = (KernelRegressor(**SETTINGS, checkpoint=file).fit(X, Y) for file in (None, path))
    assert 0 < resumed.n_iter_ <= whole.n_iter_ - 9
    np.testing.assert_allclose(resumed.predict(NEW), exact(), atol=1e-7)
    assert KernelRegressor(**SETTINGS, checkpoint=path).fit(X, Y).n_iter_ == 0


def test_the_solver_the_tolerance_and_the_memory_may_change(path):
    KernelRegressor(bandwidth=4, solver="eigenpro", tol=0.01, dtype="float32", checkpoint=path).fit(X, Y)
    resumed = KernelRegressor(**SETTINGS, memory="1MB", checkpoint=path).fit(X, Y)
    np.testing.assert_allclose(resumed.predict(NEW), exact(), atol=1e-7)


def test_format_1_still_resumes(path):
    path.write_bytes((Path(__file__).parent / "format-1.checkpoint").read_bytes())
    x = np.arange(120.0).reshape(40, 3) ** 2 % 101
    model = KernelRegressor(bandwidth=50, solver="cg", checkpoint=path).fit(x, x[:, 0] % 7)
    assert (model.n_iter_, model.converged_) == (0, True)


def test_each_ridge_of_a_tuned_fit_resumes_and_the_model_forgets_the_path(path, tmp_path):
    y = np.c_[Y[:, 0], np.random.default_rng(0).standard_normal(400)]
    model = KernelRegressorCV(bandwidths=4, ridge_per_target=True, solver="cg", checkpoint=path)
    first = model.fit(X, y).predict(NEW)
    assert model.ridge_[0] != model.ridge_[1]
    assert model.fit(X, y).n_iter_ == 0
    np.testing.assert_allclose(model.predict(NEW), first, atol=1e-4)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").checkpoint is None


def test_a_tuned_fit_accepts_its_checkpoint_when_the_search_ends_differently(path, brief_searches):
    model = KernelRegressorCV(search_rows=100, learn_features=True, solver="cg", checkpoint=path).fit(X, Y)
    first, settings = model.metric_, {"random_state": 1, "memory": "5MB"}
    resumed = model.set_params(**settings).fit(X, Y).predict(NEW)
    assert not np.allclose(model.metric_.ravel()[:20], first.ravel()[:20])
    np.testing.assert_allclose(resumed, model.set_params(checkpoint=None).fit(X, Y).predict(NEW), atol=1e-3)
    with pytest.raises(ValueError, match="another grid of ridges"):
        model.set_params(checkpoint=path, ridges=[0, 1]).fit(X, Y)


@pytest.mark.parametrize(
    ("named", "settings", "data"),
    [
        ("X", {}, {"X": X + np.eye(400, 20, -399) * 1e-9}),
        ("X", {}, {"X": sparse.csr_array(X * (X > 0))}),
        ("y", {}, {"y": Y[:, ::-1]}),
        ("sample_weight", {}, {"sample_weight": np.arange(1, 401)}),
        ("kernel", {"kernel": "gaussian"}, {}),
        ("kernel parameter", {"kernel": NTK(3)}, {}),
        ("bandwidth", {"bandwidth": 4.01}, {}),
        ("ridge", {"ridge": 1e-12}, {}),
        ("fit_intercept", {"fit_intercept": False}, {}),
    ],
)
def test_another_problem_is_refused_and_the_file_is_kept(path, named, settings, data):
    model = KernelRegressor(NTK(2), **SETTINGS, max_iter=1, checkpoint=path)
    with pytest.warns(ConvergenceWarning):
        before = model.fit(X, Y) and path.read_bytes()
    with pytest.raises(ValueError, match=f"another {named}"):
        model.set_params(**settings).fit(**{"X": X, "y": Y} | data)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not a ridgeless checkpoint"),
        (lambda path: save(KernelRegressor().fit(X, Y), path), "not a ridgeless checkpoint"),
        (lambda path: save_file({}, path, {"ridgeless_checkpoint": "2"}), "newer checkpoint format 2"),
    ],
)
def test_a_foreign_file_is_refused_and_kept(path, spoil, message):
    model = KernelRegressor(checkpoint=path).fit(X, Y)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    assert path.read_bytes() == before


@pytest.mark.parametrize("filler", [b"\xff", b"\x40"])
def test_corrupt_coefficients_cannot_change_the_answer(path, filler):
    model = KernelRegressor(**SETTINGS, checkpoint=path).fit(X, Y)
    path.write_bytes(path.read_bytes()[:-64] + 64 * filler)
    np.testing.assert_allclose(model.fit(X, Y).predict(NEW), exact(), atol=1e-7)


def test_the_command_line(cli, path, tmp_path):
    np.savez(data := tmp_path / "data.npz", x_train=X, y_train=Y[:, 0])
    command = "fit", data, "--bandwidth", 4, "--ridge", 0, "--solver", "cg", "--checkpoint"
    assert "saving to" in cli(*command, path, "--max-iter", 50)[1]
    assert "going on from" in cli(*command, path)[1]
    for arguments, message in [
        ((path, "--kernel", "cauchy"), "another kernel"),
        ((data,), "also an input"),
        ((path, "-o", path), "same file"),
        ((tmp_path / "no/such",), "change --checkpoint"),
    ]:
        status, _, error = cli(*command, *arguments)
        assert (status, message in error) == (2, True), error
