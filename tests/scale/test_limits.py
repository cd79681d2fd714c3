"""Limits, failures and other computers."""

import itertools
import os

import numpy as np
import peak
import pytest
import reference
import torch

from ridgeless import KernelRegressor, KernelRegressorCV

X, Y, NEW = reference.problem(200, 20)


@peak.linux_only
def test_many_classes_are_predicted_inside_the_budget(python):
    code = """
    x, new = np.random.default_rng(0).standard_normal((2, 40_000, 5))
    model = KernelClassifier(ridge=1).fit(x[:1000], np.arange(1000) % 500).set_params(memory="50MB")
    model.predict(new[:2000])  # This loads the libraries' code.
    print(growth(lambda: model.predict(new)))
    """
    assert int(python(peak.GROWTH + code)) < 50e6  # The scores alone would be 160 MB.


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_predicts_and_fits_after_its_parent(python):
    code = """
    import os, signal, numpy as np, reference, torch
    from ridgeless import KernelRegressor

    torch.set_num_threads(2)
    x, y, _ = reference.problem(1100, 3)
    model = KernelRegressor(ridge=1).fit(x, y)
    expected = model.predict(x)
    if os.fork() == 0:
        signal.alarm(100)
        os._exit(not np.allclose([model.predict(x), model.fit(x, y).predict(x)], expected))
    print(os.wait()[1], torch.get_num_threads())
    """
    assert python(code) == "0 2\n"


def test_torch_without_distributed_works_in_one_process(python):
    code = """
    import reference, torch.distributed as dist
    from ridgeless import KernelRegressor

    for name in ("all_reduce", "broadcast", "broadcast_object_list", "all_gather_object", "is_initialized"):
        delattr(dist, name)
    dist.is_available = lambda: False
    print(KernelRegressor(solver="cg").fit(*reference.problem(200, 3)[:2]).converged_)
    """
    assert python(code) == "True\n"


def test_a_containers_quota_bounds_the_threads(monkeypatch):
    monkeypatch.setattr("ridgeless.engine.hardware.cgroup_cores", lambda: [1])
    seen, before = [], torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        KernelRegressor(callback=lambda state: seen.append(torch.get_num_threads())).fit(X, Y)
        assert (seen, torch.get_num_threads()) == ([1], 2)
    finally:
        torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:.*at the edge")
def test_max_time_is_one_clock_for_all_ridges(monkeypatch, tmp_path):
    """The clock moves by a second whenever a pass writes its checkpoint."""
    passes = []
    monkeypatch.setattr("ridgeless.fitting.checkpoint.Checkpoint.write", lambda _, part, __: passes.append(part))
    monkeypatch.setattr("time.perf_counter", lambda: float(len(passes)))
    settings = {"solver": "cg", "tol": 1e-9, "max_time": 3, "checkpoint": tmp_path / "fit", "bandwidths": 5}
    model = KernelRegressorCV(ridges=[1e-3, 10], ridge_per_target=True, **settings)
    with pytest.warns(UserWarning, match="max_time"):
        model.fit(X, np.c_[X[:, 0], np.arange(200) % 2])
    assert passes == [0, 0, 0, 1]


@pytest.mark.parametrize("error", [MemoryError("mine"), torch.OutOfMemoryError("mine")], ids=["host", "device"])
@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_a_callbacks_error_reaches_the_caller(error, solver):
    calls = itertools.count(1)

    def fail(state):
        next(calls)
        raise error

    with pytest.raises(type(error), match="mine"):
        KernelRegressor(solver=solver, callback=fail).fit(X, Y)
    assert next(calls) == 2


@pytest.mark.parametrize("solver", ["direct", "cg", "eigenpro"])
def test_an_overflow_in_float32_is_harmless_or_named(solver):
    x = X.copy()
    x[100, 1] = 1e21
    single = KernelRegressor(solver=solver, dtype="float32", ridge=0.1).fit(x, Y)
    np.testing.assert_allclose(single.predict(X), KernelRegressor(ridge=0.1).fit(x, Y).predict(X), atol=1e-3)
    with pytest.raises(ValueError, match=r"overflows float32.*dtype='float64'"):
        KernelRegressor("ntk", solver=solver, dtype="float32", ridge=0.1).fit(x, Y)


def test_a_status_carries_its_remedy():
    with pytest.warns(UserWarning, match="Raise max_iter") as caught:
        report = KernelRegressor(solver="cg", max_iter=1).fit(X, Y).report_
    assert (report.status.name, report.converged, report.passes) == ("MAX_ITER", False, 1)
    assert report.status.remedy in str(caught[0].message)
    assert caught[0].filename == __file__
