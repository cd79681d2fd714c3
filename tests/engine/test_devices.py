"""Every estimator and solver keeps to CUDA's rules for devices, on a pretend GPU."""

import copy
from threading import current_thread, main_thread
from types import SimpleNamespace

import numpy as np
import pytest
import reference
import torch
from pretend_gpu import PretendGpu
from scipy import sparse

from ridgeless import (
    GPClassifier,
    GPRegressor,
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    KernelRidge,
    load,
    save,
)
from ridgeless.engine import hardware
from ridgeless.engine import problem as engine
from ridgeless.engine.backends import dispatch, tiled
from ridgeless.engine.context import Context
from ridgeless.engine.processes import ProcessGroup
from ridgeless.engine.workers import share
from ridgeless.kernels import NTK, Gaussian, Laplace, Linear, Periodic

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU runs the other tests"),
    pytest.mark.filterwarnings("ignore:.*at the edge"),
]
X, Y, _ = reference.problem(130, 6, targets=2)
WIDE = sparse.hstack([X, sparse.csr_array((130, 300))], format="csr")
TUNING = {"bandwidths": [2, 4], "ridges": [0.01, 1], "search_rows": 60}
CASES = {
    "direct": (KernelRegressor(ridge=0.1), X, Y),
    "cg": (KernelRegressor(ridge=0.1, solver="cg", dtype="float32", warm_start=True), X, Y),
    "cg in little memory": (KernelRegressor(ridge=1, solver="cg", memory="290kB"), X[:, :1], Y[:, 0]),
    "eigenpro": (KernelClassifier(NTK(), ridge=100, solver="eigenpro", tol=1e-3), X, Y[:, 0] > 0),
    "composed": (KernelRegressor(Laplace(scale=[1, 2], columns=[0, 3]) + 2 * Gaussian(), ridge=0.1), X, Y),
    "sparse": (KernelRegressor(ridge=0.1, solver="cg"), WIDE, Y),
    "centres": (KernelRegressor(ridge=0.1, centers=20, warm_start=True), X, Y),
    "tuned centres": (KernelClassifierCV(centers=20, learn_features=True, **TUNING), WIDE, Y[:, 0] > 0),
    "tuned": (KernelRegressorCV(learn_features=True, ridge_per_target=True, **TUNING), X, Y),
    "many targets": (KernelRegressorCV(ridge_per_target=True, **TUNING), X, np.tile(Y, 4)),
    "tuned on folds": (KernelClassifierCV(cv=2, learn_features="diagonal", **TUNING), WIDE, Y[:, 0] > 0),
    "process": (GPRegressor(Linear(columns=[1]) + Periodic(9, columns=[0]) * Laplace()), X[:30], Y[:30, 0]),
    "process of classes": (GPClassifier("gaussian"), X[:30, :1], np.digitize(Y[:30, 0], [-0.3, 0.3])),
    "process with centres": (GPClassifier(Laplace(scale=3), optimize=False, centers=10), X, Y[:, 0] > 0),
    "rbf": (KernelRidge(kernel="rbf"), X, Y),
    "poly": (KernelRidge(alpha=[1, 2], kernel="poly"), X, Y),
}


@pytest.fixture(autouse=True)
def forget_the_devices(monkeypatch):
    monkeypatch.setattr(dispatch, "_trusted", {})
    monkeypatch.setattr("ridgeless.fitting.learning.optimisers._MOST_ITERATIONS", 1)
    yield
    hardware.gpu_works.cache_clear()


def answers(model, x, y, path):
    save(model.fit(x, y), path)
    found = [getattr(load(path), "decision_function", model.predict)(x[:5] / 2)]
    if isinstance(model, KernelRegressor):
        found.append(model.fit(x, y).predict(x[:5] / 2, return_std=True)[1])
    if isinstance(model, GPRegressor | GPClassifier):
        found.append(model.sample_y(x[:5] / 2)[..., 0])
    if hasattr(model, "to_module") and not sparse.issparse(x):
        found.append(model.to_module()(torch.from_numpy(x[:5] / 2)).numpy().reshape(found[0].shape))
    return found


CPU_ANSWERS = {}


@pytest.mark.parametrize("default", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_the_gpu_gives_the_cpus_answers(name, default, monkeypatch, tmp_path):
    model, x, y = CASES[name]
    if name not in CPU_ANSWERS:
        CPU_ANSWERS[name] = answers(copy.deepcopy(model), x, y, tmp_path / "model")
    with PretendGpu(default).install(monkeypatch) as gpu:
        found = answers(copy.deepcopy(model), x, y, tmp_path / "model")
    assert gpu.operations > 50
    np.testing.assert_allclose(found, CPU_ANSWERS[name], atol=2e-3)


def test_the_pretence_catches_mixed_devices(monkeypatch):
    with PretendGpu().install(monkeypatch):
        there, here = torch.ones(3, device="cuda"), torch.ones(3)
        for mistake in (
            lambda: there + here,
            lambda: here[there.long()],
            lambda: here.sum().add_(there.sum()),
            there.numpy,
        ):
            with pytest.raises((RuntimeError, TypeError), match=r"(?i)cpu"):
                mistake()
        assert (there[here.long()] * here.sum()).is_cuda


def test_a_gpu_without_code_gives_way_to_the_cpu_with_one_warning(monkeypatch):
    class TooOld(PretendGpu):
        def place(self, result):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice.")

    with (
        TooOld().install(monkeypatch),
        pytest.warns(UserWarning, match="GPU cannot be used.*no kernel image") as caught,
    ):
        models = [KernelRegressor().fit(X, Y) for _ in range(2)]
    assert (models[1].plan_.device, len(caught)) == ("cpu", 1)


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_worker_threads_use_the_gpu_that_their_process_chose(monkeypatch, name):
    with PretendGpu().install(monkeypatch):
        # CUDA's current device belongs to a thread, and a new thread begins on the first.
        monkeypatch.setattr(torch.cuda, "current_device", lambda: int(current_thread() is main_thread()))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        context = Context.detect(hardware.resolve_device(name))

    def card(job):
        return torch.cuda.current_device() if context.device.index is None else context.device.index

    assert share(card, range(2), context, 1) == [1, 1]


def fuse_with(monkeypatch, product):
    monkeypatch.setattr(dispatch, "import_module", lambda _: SimpleNamespace(product=product))
    monkeypatch.setattr(engine, "_FEWEST_ROWS_TO_FUSE", 0)
    monkeypatch.setattr("ridgeless.engine.planner.FILL", 0)
    return PretendGpu().install(monkeypatch, capability=(9, 0))


@pytest.mark.parametrize("fault", ["drifts", "drifts on rounded rows", "fails at once", "fails later"])
def test_a_faulty_fused_product_is_dropped_with_one_warning(monkeypatch, fault):
    calls = []

    def product(*arguments):
        calls.append(1)
        if len(calls) > {"fails at once": 0, "fails later": 3}.get(fault, np.inf):
            raise RuntimeError("Triton Error [CUDA]: invalid argument")
        drifts = fault == "drifts" or (fault == "drifts on rounded rows" and arguments[1].rounded)
        return tiled.product(*arguments) * (1 + 1e-5 * drifts)

    with fuse_with(monkeypatch, product), pytest.warns(UserWarning, match="tiled torch runs instead") as caught:
        model = KernelRegressor(solver="cg", dtype="float32", ridge=0.1).fit(X, Y)
    assert (len(caught), len(calls)) == (1, {"fails later": 4, "drifts on rounded rows": 2}.get(fault, 1))
    assert reference.residual(model, Y) <= model.tol


def test_the_true_residual_does_not_rest_on_the_fused_product(monkeypatch):
    monkeypatch.setattr(dispatch, "fused_works", lambda *_: True)
    monkeypatch.setattr("ridgeless.engine.solvers.system.CHEAP_PASS", 0)
    with fuse_with(monkeypatch, lambda *arguments: 1.001 * tiled.product(*arguments)):
        model = KernelRegressor(solver="cg", dtype="float32", ridge=0.1).fit(X, Y)
    assert model.residual_ == pytest.approx(reference.residual(model, Y), rel=0.01)


@pytest.mark.parametrize(("kernel", "bandwidth", "ridge"), [("laplace", 10, 0), ("gaussian", 40, 1e-3)])
def test_passes_see_rounded_rows_and_the_residual_whole_ones(monkeypatch, kernel, bandwidth, ridge):
    (x, y, _), calls = reference.problem(600, 64), []
    monkeypatch.setattr("ridgeless.engine.planner.SMALL_FLOPS", 0)
    monkeypatch.setattr("ridgeless.engine.solvers.system.CHEAP_PASS", 0)

    def product(kernel, x, z, v, tile):
        calls.append(x.rounded)
        return tiled.product(kernel, x, z, v, 600)  # One tile is quickest, because the pretence checks every operation.

    with fuse_with(monkeypatch, product):
        model = KernelRegressor(kernel, bandwidth=bandwidth, ridge=ridge, solver="cg", tol=1e-5).fit(x, y)
    assert 0.7 < np.mean(calls) < 1
    assert reference.residual(model, y) <= model.tol


@pytest.mark.parametrize("other", [True, False])
def test_a_group_fuses_only_if_every_process_can(monkeypatch, other):
    class Pair(ProcessGroup):
        def gather(self, value):
            return [value, other if isinstance(value, bool) else value]

    plan, layouts = engine.plan_fit, []
    monkeypatch.setattr(engine, "plan_fit", lambda *arguments: layouts.extend(plan(*arguments)) or layouts)
    monkeypatch.setattr(ProcessGroup, "from_torch", Pair)
    with fuse_with(monkeypatch, tiled.product):
        KernelRegressor(solver="cg", dtype="float32", distributed=True).plan(X, Y)
    assert layouts[0].work.layout.fused_on_gpu == other
