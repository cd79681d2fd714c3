import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from ridgeless import KernelClassifier, KernelRegressor
from ridgeless.engine.preconditioners.ordering import intrinsic_dimension
from ridgeless.engine.solvers import system
from ridgeless.solvers import CG, Direct, EigenPro

SOLVERS = [Direct(), CG(), CG(landmarks=128), EigenPro(damping=0.95)]


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 0.3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matches_a_dense_solve(solver, intercept, ridge, dtype):
    x, y, new = reference.problem(400, 20, targets=3)
    tol = 1e-4 if dtype == "float32" else 1e-9
    model = KernelRegressor(bandwidth=4, ridge=ridge, fit_intercept=intercept, solver=solver, dtype=dtype, tol=tol)
    model.fit(x, y + 1)
    gram = reference.gram("laplace", x, x, 4)
    coef, bias = reference.solve(gram + ridge * np.eye(400), y + 1, intercept)

    assert (model.solver_, model.plan_.dtype, model.converged_, model.jitter_) == (
        solver.name,
        dtype,
        True,
        0,
    )
    assert model.residual_ <= tol
    assert model.residual_ == pytest.approx(reference.residual(model, y + 1), rel=1e-3, abs=1e-13)
    np.testing.assert_allclose(model.predict(new), reference.gram("laplace", new, x, 4) @ coef + bias, atol=10 * tol)
    assert model.rkhs_norm_ == pytest.approx(np.sum(coef * (gram @ coef)) ** 0.5, rel=10 * tol)


@given(
    n=st.integers(2, 200),
    d=st.integers(1, 30),
    targets=st.sampled_from([None, 1, 4, 40]),
    kernel=st.sampled_from(reference.NAMES),
    solver=st.sampled_from(SOLVERS[:3]),
    intercept=st.booleans(),
)
def test_any_weighted_ridge_problem(n, d, targets, kernel, solver, intercept):
    x, y, new = reference.problem(n, d, targets, seed=n)
    weights = np.random.default_rng(d).uniform(0.1, 10, n)
    model = KernelRegressor(kernel, bandwidth=d, ridge=0.1, fit_intercept=intercept, solver=solver, tol=1e-9)
    model.fit(x, y, sample_weight=weights)
    coef, bias = reference.solve(reference.gram(kernel, x, x, d) + np.diag(0.1 / weights), y, intercept)
    np.testing.assert_allclose(model.predict(new), reference.gram(kernel, new, x, d) @ coef + bias, atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_dependent_constant_and_badly_scaled_columns(solver):
    x, y, _ = reference.problem(300, 20)
    targets = np.c_[y, -y, 1e200 * y, 1e-200 * y, np.full(300, 0.1), np.zeros(300)]
    model = KernelRegressor(solver=solver).fit(x, targets)
    fitted = model.predict(x)
    np.testing.assert_allclose(fitted[:, :4] / [1, -1, 1e200, 1e-200], np.tile(y[:, None], 4), atol=1e-3)
    np.testing.assert_array_equal(fitted[:, 4:], targets[:, 4:])
    assert np.isfinite(model.rkhs_norm_)


def test_few_sweeps_suffice():
    x, y, _ = reference.problem(3000, 30)
    assert KernelClassifier(solver="cg").fit(x, np.digitize(y, [-0.5, 0, 0.5])).n_iter_ <= 15


def test_clusters_keep_low_dimensional_data_quick():
    x, y, _ = reference.problem(3000, 2)
    assert KernelRegressor(solver="cg").fit(x, y).n_iter_ <= 30


@pytest.mark.parametrize("d", [3, 40])
def test_nearly_equal_rows_with_other_targets_cost_few_extra_passes(d):
    x, y, _ = reference.problem(2100, d)
    plain = KernelRegressor(solver="cg").fit(x, y).n_iter_
    for twins in (21, 1050):
        near = np.r_[x[-twins:] + 1e-5 * x[:twins], x[twins:]]
        assert KernelRegressor(solver="cg").fit(near, y).n_iter_ <= 2 * plain, twins


@pytest.mark.parametrize("dimension", [2, 8])
def test_intrinsic_dimension_ignores_the_embedding(dimension):
    rng = np.random.default_rng(0)
    embedded = rng.standard_normal((1000, dimension)) @ np.linalg.qr(rng.standard_normal((50, dimension))).Q.T
    assert intrinsic_dimension(torch.tensor(embedded)) == pytest.approx(dimension, rel=0.2)


def test_eigenpro_beats_plain_sgd():
    x, y, _ = reference.problem(1000, 10)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        plain, damped = (
            KernelRegressor(solver=EigenPro(damping=damping), fit_intercept=False, max_iter=20).fit(x, y)
            for damping in (0, 0.95)
        )
    assert damped.n_iter_ == 20
    assert damped.residual_ < plain.residual_ / 10


@pytest.mark.parametrize(("tol", "trusted"), [(1e-2, True), (1e-3, True), (1e-6, False)])
def test_a_float32_residual_stands_only_where_the_audit_allows(monkeypatch, tol, trusted):
    monkeypatch.setattr(system, "CHEAP_PASS", 0)
    monkeypatch.setattr("ridgeless.engine.planner.SMALL_FLOPS", 0)
    x, y, _ = reference.problem(2500, 30, targets=2)
    model = KernelRegressor(solver="cg", tol=tol, memory="30MB").fit(x, y)
    assert (model.plan_.dtype, model.model_.function.expansion.dtype == "float32") == ("float32", trusted)
    assert model.residual_ == pytest.approx(reference.residual(model, y), rel=0.01)
    assert np.linalg.norm(model.predict(x) - y) <= tol * np.linalg.norm(y - y.mean(0))


def test_a_slow_cg_hands_over_to_the_direct_solver(monkeypatch):
    # With slow arithmetic and free calls, these rows are planned for as many more would be.
    monkeypatch.setattr(
        "ridgeless.engine.hardware.Hardware.of", classmethod(lambda cls, _: cls(1024, 1e9, 2.2, 1e9, 0))
    )
    x, y, _ = reference.problem(2000, 12)
    model = KernelRegressor("gaussian", bandwidth=6, tol=1e-3)
    assert model.plan(x, y).solver == "cg"
    model.fit(x, y)
    assert (model.solver_, model.n_iter_, model.converged_, model.jitter_) == ("direct", 1, True, 0)
    assert "fell short" in model.plan_.reason
    assert reference.residual(model, y) <= 1e-3


def test_cg_keeps_a_close_fit_of_a_singular_matrix():
    x, _, _ = reference.problem(500, 1)
    y = np.sin(x[:, 0])
    with pytest.warns(ConvergenceWarning, match="Raise (ridge|tol)"):
        model = KernelRegressor("gaussian", solver="cg", tol=1e-6).fit(x, y)
    assert not model.converged_
    assert model.residual_ == pytest.approx(reference.residual(model, y), rel=0.05)
    assert model.residual_ <= 1e-3


@pytest.mark.parametrize("solver", ["cg", "eigenpro"])
def test_an_iteration_on_a_singular_matrix_hands_over_or_is_refused(solver):
    rng = np.random.default_rng(0)
    x, new = rng.uniform(-2, 2, (400, 1)), np.linspace(-2, 2, 50)[:, None]
    y = np.sin(2 * x[:, 0]) + 0.1 * rng.standard_normal(len(x))
    with pytest.warns(UserWarning, match="jitter"), pytest.warns(ConvergenceWarning):
        model = KernelRegressor("gaussian", solver=solver).fit(x[:200], y[:200])
    assert model.solver_ == "direct"
    assert model.score(new, np.sin(2 * new[:, 0])) > 0.99
    if solver == "cg":
        with pytest.raises(ValueError, match=r"singular.*Add a ridge"):
            KernelRegressor("gaussian", memory="600kB").fit(x, y)


@pytest.mark.parametrize(
    ("solver", "setting"),
    [(CG, {"landmarks": 0}), (EigenPro, {"batch_size": 2.5}), (EigenPro, {"damping": 2})],
)
def test_bad_solver_settings(solver, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        solver(**setting)
