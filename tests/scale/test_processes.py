"""Real processes on loopback. One group of three goes through all the cases."""

import json
import os
import pickle
import signal
import subprocess
import sys

import forks
import group_member as member
import numpy as np
import pytest
import reference

from ridgeless import KernelClassifierCV, KernelRegressor, load

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")]
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
X, Y, NEW = member.WIDE


def exact(x, y, new, ridge=0):
    coef, bias = reference.solve(reference.gram("laplace", x, x, 4) + ridge * np.eye(len(x)), y, True)
    return reference.gram("laplace", new, x, 4) @ coef + bias


def alone(**settings):
    return KernelRegressor(**member.COMMON, solver="cg", **settings).fit(X, Y)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("group")


@pytest.fixture(scope="module")
def ranks(folder):
    alone(checkpoint=folder / "from-one", callback=lambda state: state.n_iter == 8)

    code = "import group_member, pathlib; group_member.main({}, 3, pathlib.Path({!r}))"
    group = [forks.start(code.format(rank, str(folder)), GLOO_SOCKET_IFNAME="lo") for rank in range(3)]
    assert forks.exit_codes(group) == [0, 0, -signal.SIGKILL]
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(3)]


@pytest.mark.parametrize("case", member.CASES)
def test_every_process_gets_the_same_exact_model(ranks, case):
    (x, y, new), settings = member.CASES[case]
    first, *others = (seen[case] for seen in ranks)
    assert case in (first.plan_.storage, first.solver_)
    assert first.converged_
    assert first.residual_ == pytest.approx(reference.residual(first, y), rel=1e-3, abs=1e-12)
    np.testing.assert_allclose(first.predict(new), exact(x, y, new, settings.get("ridge", 0)), atol=1e-5)
    for other in others:
        np.testing.assert_array_equal(other.dual_coef_, first.dual_coef_)


def test_all_take_the_leaders_tuning(ranks):
    expected = KernelClassifierCV(**member.TUNING, solver="cg").fit(X[:200], Y[:200, 0] > 0).predict_proba(NEW)
    for seen in ranks:
        np.testing.assert_allclose(seen["tuned"].predict_proba(NEW), expected, atol=1e-3)


def test_a_group_fits_the_same_centres_as_one_process(ranks):
    x, y, new = member.NARROW
    expected = KernelRegressor(**member.COMMON, ridge=0.1, centers=30, memory="3MB").fit(x, y).predict(new)
    for seen in ranks:
        assert seen["centres"].solver_ == "cg"
        np.testing.assert_allclose(seen["centres"].predict(new), expected, atol=1e-5)


def test_the_work_divides(ranks):
    assert max(seen["entries"] for seen in ranks) < 0.45 * member.entries_computed(False)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("other rows", "ranks 0 and 1 differ in X"),
        ("other tol", "ranks 0 and 1 differ in tol"),
        ("bad rows", "contains NaN"),
        ("failing callback", "division by zero"),
    ],
)
def test_a_fault_in_one_process_is_named_in_all(ranks, case, message):
    assert all(isinstance(seen[case], Exception) and message in str(seen[case]) for seen in ranks)


def test_any_process_can_stop_the_fit(ranks):
    assert [seen["stopping callback"].n_iter_ for seen in ranks] == [2, 2, 2]


def test_a_dead_process_ends_the_others(ranks):
    assert all(isinstance(seen["death"], ConnectionError) and "has died" in str(seen["death"]) for seen in ranks[:2])


def test_a_checkpoint_resumes_with_another_number_of_processes(ranks, folder):
    for resumed in (ranks[2]["resumed"], alone(checkpoint=folder / "from-three")):
        assert 0 < resumed.n_iter_ <= alone().n_iter_ - 6
        np.testing.assert_allclose(resumed.predict(NEW), exact(X, Y, NEW), atol=1e-5)


def test_there_must_be_a_process_group():
    with pytest.raises(ValueError, match="init_process_group"):
        alone(distributed=True)


def test_torchrun_prints_and_writes_once(tmp_path):
    np.savez(tmp_path / "data.npz", x_train=X, y_train=Y, x_test=X, y_test=Y)
    launch = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    fit = "-m ridgeless fit data.npz --bandwidth 4 --ridge 0 --tol 1e-7 --solver cg --json -o model"
    command = [sys.executable, *launch.split(), "--local-addr=127.0.0.1", *fit.split()]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["test_rmse"] < 1e-5
    model = load(tmp_path / "model")
    assert "each of 2 processes" in model.plan_.reason
    np.testing.assert_allclose(model.predict(NEW), exact(X, Y, NEW), atol=1e-5)
