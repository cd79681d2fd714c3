"""Kinds of fault that users have met in similar tools."""

import pickle
import signal

import numpy as np
import peak
import pytest
import reference
import torch
from sklearn.exceptions import ConvergenceWarning

from ridgeless import KernelRegressor
from ridgeless.engine import planner
from ridgeless.engine.linalg import tiles
from ridgeless.engine.linalg.tile_products import PlacedTile, add_products
from ridgeless.kernels import Laplace


def test_any_budget_gives_the_same_predictions():
    x, y, new = reference.problem(2500, 20)
    expected = KernelRegressor().fit(x, y)
    assert expected.plan_.storage == "stored"
    for memory, solver, storage in [("30MB", "cg", "partly stored"), ("20MB", "auto", "streamed")]:
        model = KernelRegressor(memory=memory, solver=solver).fit(x, y)
        assert (model.solver_, model.plan_.storage, model.converged_) == ("cg", storage, True)
        np.testing.assert_allclose(model.predict(new), expected.predict(new), atol=1e-3)


@peak.linux_only
@pytest.mark.parametrize(
    ("problem", "settings", "budget"),
    [
        ("5000, 3", "ridge=1", 20e6),
        ("4000, 300, 10", "kernel='ntk', ridge=10, tol=1e-2", 40e6),
        ("5000, 200", "solver='cg', ridge=1", 80e6),
        ("4000, 20", "solver='direct'", 80e6),
        ("3000, 20", "solver='eigenpro', ridge=1, tol=0.1", 60e6),
    ],
)
def test_a_fit_stays_inside_its_budget(python, problem, settings, budget):
    code = f"""
    x, y, _ = reference.problem({problem})
    model = KernelRegressor(memory={budget}, {settings})
    # A few passes load and compile the libraries' code, which is not counted.
    KernelRegressor(**model.get_params() | dict(max_iter=1)).fit(x, y)
    print(growth(lambda: model.fit(x, y)) - model.X_fit_.nbytes)
    """
    assert int(python(peak.GROWTH + code)) < budget


def test_a_direct_solve_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("ridgeless.engine.problem._run", lambda *_: pytest.fail("heavy work began"))
    x, y, _ = reference.problem(175_000, 3)
    with pytest.raises(ValueError, match=r"needs 61\.\d GB.*'cg'"):
        KernelRegressor(solver="direct", memory="8GB").fit(x, y)


@peak.linux_only
def test_many_predictions_take_bounded_memory(python):
    code = """
    x, y, _ = reference.problem(500, 10)
    model, new = KernelRegressor().fit(x, y), np.random.default_rng(1).standard_normal((300_000, 10))
    print(growth(lambda: model.predict(new)))
    """
    assert int(python(peak.GROWTH + code)) < 100e6  # all of K would be 1.2 GB


def test_any_chunking_gives_the_same_predictions():
    x, y, _ = reference.problem(500, 10)
    model, new = KernelRegressor().fit(x, y), np.random.default_rng(1).standard_normal((20_000, 10))
    whole = model.predict(new)
    np.testing.assert_allclose(np.concatenate([model.predict(p) for p in np.split(new, [1, 777])]), whole, atol=1e-12)
    np.testing.assert_allclose(model.set_params(memory="1MB").predict(new), whole, atol=1e-12)


def test_more_rows_than_32_bit_offsets_reach():
    x, y, _ = reference.problem(47_000, 1)
    model = KernelRegressor("gaussian", ridge=3000, fit_intercept=False, tol=1e-2, memory="100MB").fit(x, y)
    assert model.converged_
    rows = np.r_[:100, 46_900:47_000]
    fitted = reference.gram("gaussian", x[rows], x, model.bandwidth_) @ model.dual_coef_
    assert np.linalg.norm(fitted + 3000 * model.dual_coef_[rows] - y[rows]) < 1e-2 * np.linalg.norm(y[rows])


@peak.linux_only
def test_a_store_of_more_entries_than_32_bit_offsets_reach():
    """The fit above streams K. These tiles lie past 2³¹ entries, in pages that nothing else touches."""
    try:
        store = tiles.allocate_triangle(66_560, 1024, 66_560, torch.float32, torch.device("cpu"))
    except MemoryError:
        pytest.skip("needs 9 GB of address space")
    last, v = store[65_536, 65_536], torch.randn(1024, 2, generator=torch.Generator().manual_seed(0))
    assert last.storage_offset() > 2**31
    out = torch.zeros(1024, 2, dtype=torch.float64)
    add_products(out, [PlacedTile(0, 0, last.copy_(v @ v.T))], v, 1024)
    np.testing.assert_allclose(out, v.double() @ (v.T @ v).double(), atol=0.02)


@pytest.mark.parametrize("intercept", [True, False])
def test_conflicting_repeats_give_least_squares(intercept):
    with pytest.warns(UserWarning, match="1 repeated row.*conflicting"):
        model = KernelRegressor(fit_intercept=intercept).fit([[0], [0], [1]], [0, 2, 5])
    np.testing.assert_allclose(model.predict([[0], [1]]), [1, 5])
    assert model.residual_ < 1e-14


def test_stacked_copies_change_nothing():
    x, y, new = reference.problem(50, 4)
    twice = KernelRegressor().fit(np.r_[x, x], np.r_[y, y])
    np.testing.assert_array_equal(twice.predict(new), KernelRegressor().fit(x, y).predict(new))


def test_a_singular_gaussian_predicts_accurately_and_reports_its_jitter():
    x, between = np.linspace(0, 1, 200)[:, None], np.linspace(0.001, 0.999, 77)[:, None]
    with pytest.warns(UserWarning, match="jitter"):
        model = KernelRegressor("gaussian", bandwidth=1).fit(x, np.sin(3 * x[:, 0]))
    assert 0 < model.jitter_ < 1e-10
    assert model.converged_
    np.testing.assert_allclose(model.predict(between), np.sin(3 * between[:, 0]), atol=1e-4)


def test_noise_that_no_precision_can_fit_is_reported():
    x = np.linspace(0, 1, 200)[:, None]
    y = np.sin(3 * x[:, 0]) + 0.1 * np.random.default_rng(0).standard_normal(200)
    with pytest.warns(UserWarning, match="jitter"), pytest.warns(ConvergenceWarning):
        model = KernelRegressor("gaussian", bandwidth=1).fit(x, y)
    assert model.residual_ == pytest.approx(reference.residual(model, y), rel=0.01)
    np.testing.assert_allclose(model.predict(x), np.sin(3 * x[:, 0]), atol=0.15)


@pytest.mark.parametrize("solver", ["auto", "direct", "cg", "eigenpro"])
def test_float32_stalls_visibly(solver):
    x, y, _ = reference.problem(300, 20)
    with pytest.warns(ConvergenceWarning, match="stalled.*float64"):
        model = KernelRegressor(solver=solver, dtype="float32", tol=1e-12).fit(x, y)
    assert not model.converged_
    assert model.residual_ == pytest.approx(reference.residual(model, y), rel=1e-3)
    assert model.residual_ < 1e-5


def test_predictions_agree_across_each_change_of_plan(monkeypatch):
    monkeypatch.setattr(planner, "SMALL_FLOPS", planner.SMALL_FLOPS / 15)
    x, y, new = reference.problem(2000, 20)
    model = KernelRegressor(bandwidth=6, memory="12MB")

    def choice(n):
        plan = model.plan(x[:n], y[:n])
        return plan.solver, plan.dtype, plan.storage

    def changes(low, high):
        if choice(low) == choice(high):
            return []
        middle = (low + high) // 2
        return [low] if middle == low else changes(low, middle) + changes(middle, high)

    sizes = changes(10, 2000)
    assert len(sizes) >= 2
    for n in sizes:
        # The added row has next to no weight, so both sides have the same answer.
        weights = np.r_[np.ones(n), 1e-12]
        below = model.set_params(ridge=1e-3).fit(x[:n], y[:n]).predict(new)
        np.testing.assert_allclose(model.fit(x[: n + 1], y[: n + 1], weights).predict(new), below, atol=1e-3)


@pytest.mark.parametrize("d", [3, 30])
@pytest.mark.parametrize("dtype", ["auto", "float32"])
def test_offset_float32_data_is_as_accurate_as_centred(d, dtype):
    x, y, _ = reference.problem(400, d)
    far = (10_000 + x / 3).astype(np.float32)
    near = far.astype(float) - 10_000
    model = KernelRegressor(dtype=dtype).fit(far, y)
    assert reference.residual(model, y) <= 1e-4
    np.testing.assert_allclose(
        model.predict(near + 10_000.1), KernelRegressor().fit(near, y).predict(near + 0.1), atol=1e-3
    )


@pytest.mark.parametrize("d", [3, 30])
@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_near_pairs_are_told_apart(d, solver):
    x, y, _ = reference.problem(200, d)
    x, y = np.r_[x, x + 1e-4 / d**0.5], np.r_[y, y + 0.01]
    model = KernelRegressor(solver=solver, dtype="float32", tol=1e-3).fit(x, y)
    assert reference.residual(model, y) <= 1e-3
    np.testing.assert_allclose(np.diff(model.predict(x).reshape(2, -1), axis=0), 0.01, atol=5e-3)


def torch_settings():
    backends = torch.backends
    precisions = backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision
    states = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
    return (
        precisions,
        states,
        torch.is_autocast_enabled("cpu"),
        torch.is_grad_enabled(),
        torch.get_num_threads(),
    )


@pytest.mark.parametrize("solver", ["direct", "cg", "eigenpro"])
@pytest.mark.parametrize(
    "lower_precision",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
    ids=["old switch", "new switch"],
)
def test_the_callers_torch_settings_neither_matter_nor_change(solver, lower_precision):
    x, y, new = reference.problem(300, 20)
    inside = []
    model = KernelRegressor(solver=solver, dtype="float32", tol=1e-2)
    expected = model.fit(x, y).predict(new)
    try:
        lower_precision()
        torch.set_default_dtype(torch.float64)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            before = torch_settings()
            model.set_params(callback=lambda state: inside.append(torch_settings()[0]))
            np.testing.assert_array_equal(model.fit(x, y).predict(new), expected)
            assert torch_settings() == before
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
    assert set(inside) == {("ieee", "ieee")}


@pytest.mark.parametrize("d", [2, 10])
def test_a_tiny_bandwidth_warns(d):
    x = np.random.default_rng(0).uniform(0, 100, (100, d))
    with pytest.warns(UserWarning, match="nearly the identity"):
        KernelRegressor(bandwidth=1).fit(x, x[:, 0])


def test_laplace_uses_the_euclidean_distance():
    model = KernelRegressor(bandwidth=1, fit_intercept=False).fit([[0, 0]], [1])
    assert model.predict([[3, 4]]) == pytest.approx(np.exp(-5), rel=1e-12)


def test_a_gpu_model_predicts_without_one(python, tmp_path):
    x, y, new = reference.problem(100, 4)
    model = KernelRegressor().fit(x, y)  # on a GPU, where there is one
    expected = model.predict(new)
    stored = pickle.dumps((model.set_params(device="cuda"), new))
    assert b"torch" not in stored
    (tmp_path / "model").write_bytes(stored)
    code = f"import pickle; m, x = pickle.load(open({str(tmp_path / 'model')!r}, 'rb')); print(*m.predict(x))"
    np.testing.assert_allclose(np.array(python(code, CUDA_VISIBLE_DEVICES="").split(), float), expected)


class Interrupted(Laplace):
    """Receives Ctrl-C at its tenth tile."""

    def __init__(self):
        self.sizes = []

    def tile(self, x, z):
        self.sizes.append(len(x) * len(z))
        if len(self.sizes) == 10:
            signal.raise_signal(signal.SIGINT)
        return super().tile(x, z)


@pytest.mark.parametrize("solver", ["direct", "cg", "eigenpro"])
def test_ctrl_c_stops_a_fit_within_one_tile(solver):
    x, y, _ = reference.problem(20_000, 5)
    model = KernelRegressor(Interrupted(), solver=solver, device="cpu")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(x, y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(model.kernel.sizes) == 10
    assert max(model.kernel.sizes) <= 1024**2
    assert not hasattr(model, "n_features_in_")


def test_runs_with_no_compiler_and_no_warning(fresh_python):
    line = "fit digits --solver cg --no-learn-features --bandwidth 3 --device cpu"
    code = f"from ridgeless.cli import main; main({line.split()})"
    assert "test error" in fresh_python(code, PATH="", CC="missing", PYTHONWARNINGS="error")
