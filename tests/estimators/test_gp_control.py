"""What a scientist can hold fixed, and do with a process that is fitted."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.metrics.pairwise import haversine_distances

import ridgeless
from ridgeless import GPClassifier, GPRegressor, InputError, KernelRegressor, kernels
from ridgeless.kernels import Bounded, Fixed, Gaussian, Laplace, Linear, Matern32, OnSphere, Periodic
from ridgeless.model.dense import DensePosterior

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-2, 2, (80, 2)), RNG.uniform(-2, 2, (9, 2))
NOISE = RNG.standard_normal(80)
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.1 * NOISE
PLACES = np.column_stack([RNG.uniform(-180, 180, 80), np.degrees(np.arcsin(RNG.uniform(-1, 1, 80)))])


def test_bounds_and_known_noise_give_scikit_learns_maximum():
    variances = np.geomspace(0.005, 0.05, 80)
    kernel = Fixed(2.0) * Gaussian(scale=[Bounded(0.5, 0.1, 0.7), 1.0])
    model = GPRegressor(kernel, noise=Fixed(1.0), fit_intercept=False).fit(X, Y, 1 / variances)
    theirs = ConstantKernel(2, "fixed") * RBF([0.5, 1], [(0.1, 0.7), (1e-3, 1e3)])
    peer = GaussianProcessRegressor(theirs, alpha=variances)
    with pytest.warns(UserWarning, match="upper bound"):
        peer.fit(X, Y)
    assert model.log_marginal_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-3)
    assert (model.noise_, model.kernel_.right, model.kernel_.left.scale[0]) == (1, 2, pytest.approx(0.7))
    assert str(model.kernel_).startswith("Fixed(2) * Gaussian(scale=(Bounded(0.7, 0.1, 0.7), ")


@pytest.mark.parametrize("in_batches", [False, True])
def test_nothing_leaves_its_bounds_and_they_are_kept(in_batches, tmp_path, monkeypatch):
    if in_batches:
        monkeypatch.setattr("ridgeless.fitting.gp.regression.EFFORT", ridgeless.fitting.gp.rows.Effort(10, 30))
    kernel = Bounded(1, 0, 5) * Linear() + Periodic(Fixed(3.0), columns=[0]) * Gaussian(scale=Bounded(50, 10, 500))
    ridgeless.save(clone(GPRegressor(kernel, noise=Bounded(1, 0.5, 2), n_restarts=1)).fit(X, Y), tmp_path / "model")
    model = ridgeless.load(tmp_path / "model")
    assert repr(model.kernel) == repr(kernel)
    assert model.noise_ == pytest.approx(0.5)
    parameters = GPRegressor(model.kernel_).get_params()
    assert repr(parameters["kernel__right__left__left__period"]) == "Fixed(3.0)"
    assert 10 <= parameters["kernel__right__right__scale"] <= 500


def test_a_period_is_sought_between_its_bounds():
    t = 5 * X[:, :1]
    model = GPRegressor(Periodic(Bounded(4, 1, 5))).fit(t, np.sin(2 * np.pi * t[:, 0] / 1.7) + 0.1 * NOISE)
    assert model.kernel_.left.period == pytest.approx(1.7, abs=0.01)


def test_all_may_be_fixed():
    kernel = Fixed(1.5) * Matern32(scale=Fixed([1, 2]))
    model = GPRegressor(kernel, noise=Fixed(0)).fit(X[:20], Y[:20])
    assert (repr(model.kernel_), model.noise_) == (repr(kernel), 0)
    np.testing.assert_allclose(model.predict(X[:20]), Y[:20])
    assert GPClassifier(kernel).fit(X[:20], Y[:20] > 0).kernel_ == kernel


def test_a_kernel_prints_as_it_is_written():
    text = (
        "0.5 * Linear(columns=('x1.23456',)) + 2 * Periodic(period=Fixed(1)) * (Laplace() + OnSphere(Gaussian())) + 3"
    )
    assert str(eval(text, vars(kernels))) == text
    learned = GPRegressor(Matern32(rotate=True), n_restarts=0).fit(X[:30], Y[:30]).kernel_
    assert eval(repr(learned), vars(kernels)) == learned
    np.testing.assert_allclose(eval(str(learned), vars(kernels))(X, X), learned(X, X), rtol=0.01)


@pytest.mark.parametrize("scale", [None, Bounded([1, 2], 0.1, 20)], ids=["shears", "angles"])
def test_directions_are_learned(scale):
    across = np.array([0.6, 0.8])
    model = GPRegressor(Gaussian(scale=scale, rotate=True), n_restarts=0).fit(X, np.sin(3 * X @ across) + 0.05 * NOISE)
    kernel = model.kernel_.left
    np.testing.assert_allclose(kernel.rotate[np.argmin(kernel.scale)], across, atol=0.01)
    np.testing.assert_allclose(model.predict(NEW), np.sin(3 * NEW @ across), atol=0.1)


def test_a_sphere_has_chordal_distances_in_km_at_any_bandwidth(tmp_path):
    chords = 2 * 6371.0088 * np.sin(haversine_distances(np.radians(PLACES[:, ::-1])) / 2)
    gram = np.exp(-chords / 3000)
    np.testing.assert_allclose(OnSphere(Laplace(scale=3000))(PLACES, PLACES), gram, atol=1e-9)
    model = KernelRegressor(OnSphere(Laplace()), bandwidth=3000, ridge=0.1, fit_intercept=False).fit(PLACES, Y)
    expected = gram @ np.linalg.solve(gram + 0.1 * np.eye(80), Y)
    np.testing.assert_allclose(model.predict(PLACES), expected, atol=1e-6)
    ridgeless.to_onnx(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"X": PLACES})[-1], expected, atol=1e-6)


def test_a_process_on_the_sphere_has_no_seam(tmp_path):
    frame = pd.DataFrame({"lat": PLACES[:, 1], "other": Y, "lon": PLACES[:, 0]})
    y = (
        np.cos(np.radians(frame.lat)) * np.sin(np.radians(frame.lon))
        + np.sin(3 * np.radians(frame.lat)) / 3
        + 0.02 * NOISE
    )
    model = GPRegressor(OnSphere(Matern32(), columns=["lon", "lat"])).fit(frame, y)
    ridgeless.save(model, tmp_path / "model")
    new = pd.DataFrame({"lat": [10, 10, 0], "other": 0, "lon": [-180, 180, 90]})
    west, east, peak = ridgeless.load(tmp_path / "model").predict(new)
    assert (west, peak) == (pytest.approx(east), pytest.approx(1, abs=0.1))
    assert model.kernel_.left.kernel.scale > 5000
    with pytest.raises(InputError, match="columns' order"):
        GPRegressor(OnSphere(Matern32(), columns=["lat", "lon"])).fit(frame, y)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Bounded(1, 2, 3), "low ≤ start"),
        (lambda: Fixed("1"), "finite number"),
        (lambda: Gaussian(scale=Fixed(0)), "above 0"),
        (lambda: Gaussian(rotate=[[1, 1], [0, 1]]), "orthonormal"),
        (lambda: Gaussian(rotate=np.eye(3))(X, X), "3 directions"),
        (lambda: OnSphere("laplace"), "takes a kernel"),
        (lambda: GPRegressor(OnSphere(Laplace())).fit(X[:, :1], Y), "a longitude and a latitude"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(InputError, match=words):
        make()


@pytest.mark.parametrize("options", [{}, {"trend": "linear"}, {"fit_intercept": False}, {"memory": "200kB"}], ids=str)
def test_rows_one_at_a_time_give_the_fit_of_all(options, monkeypatch, tmp_path):
    x = np.vstack([X[:39], X[:1]])  # The last row comes a second time.
    y = np.column_stack([Y, X[:, 0] * X[:, 1]])[:40]
    weights = np.linspace(0.5, 2, 40)
    whole = GPRegressor(Matern32(scale=2), noise=[0.01, 0.1], optimize=False, **options)
    model = clone(whole).partial_fit(x[:30], y[:30], weights[:30])
    factorings = []
    factor = DensePosterior.of
    monkeypatch.setattr(DensePosterior, "of", lambda *given: factorings.append(1) or factor(*given))
    for stop in (31, 32, 39, 40):
        start = len(model.left_out_predictions_)
        model.partial_fit(x[start:stop], y[start:stop], weights[start:stop])
        if stop == 39 and "memory" not in options:
            expected = whole.fit(x[:39], y[:39], weights[:39])
            np.testing.assert_allclose(model.left_out_predictions_, expected.left_out_predictions_)
            np.testing.assert_allclose(model.predict_interval(NEW), expected.predict_interval(NEW))
            assert model.rkhs_norm_ == pytest.approx(expected.rkhs_norm_)
    assert len(factorings) == ("memory" not in options)
    whole.fit(x, y, weights)
    np.testing.assert_array_equal(model.X_fit_, whole.X_fit_)
    assert model.log_marginal_likelihood_ == pytest.approx(whole.log_marginal_likelihood_)
    ridgeless.save(model, tmp_path / "model")
    for one in (model, ridgeless.load(tmp_path / "model")):
        for new in (NEW, NEW[:1]):
            np.testing.assert_allclose(one.predict(new, return_std=True), whole.predict(new, return_std=True))


def test_more_rows_leave_the_parameters_and_a_copy_alone():
    model = GPRegressor(n_restarts=0).fit(X[:40], Y[:40])
    before = copy.copy(model)
    answer = before.predict(NEW[:1], return_std=True)
    model.partial_fit(NEW[:1], [3.0])
    assert (model.kernel_, model.noise_) == (before.kernel_, before.noise_)
    assert model.predict(NEW[:1], return_std=True)[1] < answer[1]
    np.testing.assert_array_equal(before.predict(NEW[:1], return_std=True), answer)
    with pytest.raises(InputError, match="2 target"):
        model.partial_fit(NEW[:1], [[1.0, 2.0]])


def test_the_deviation_is_differentiable():
    kernel = Matern32(scale=[1, 2]) + 0.1 * Linear()
    model = GPRegressor(kernel, noise=0.01, optimize=False, trend="linear").fit(X, Y)
    module = model.to_module(return_std=True)
    new = torch.tensor(NEW, requires_grad=True)
    np.testing.assert_allclose(torch.cat(module(new), dim=1).detach().T, model.predict(NEW, return_std=True))
    assert torch.autograd.gradcheck(module, new[:3])
    assert module(new.reshape(3, 3, 2))[1].shape == (3, 3, 1)
    at_rows = torch.tensor(X[:3], requires_grad=True)
    _, std = model.set_params(noise=0).fit(X, Y).to_module(return_std=True)(at_rows)
    assert torch.autograd.grad(std.sum(), at_rows)[0].isfinite().all()


def test_terms_are_predicted_apart():
    seasons = Periodic(np.pi, columns=[0])
    model = GPRegressor(2 * (Linear(columns=[1]) + seasons), noise=0.01, optimize=False).fit(X, Y)
    terms = model.predict_terms(NEW)
    np.testing.assert_allclose(terms[:, 1], 2 * seasons(NEW, X).numpy() @ model.dual_coef_)
    np.testing.assert_allclose(terms[:, 0], NEW[:, 1] / 2, atol=0.05)
    np.testing.assert_allclose(terms.sum(1) + model.intercept_, model.predict(NEW))
