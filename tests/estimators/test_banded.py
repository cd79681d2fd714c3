"""Banded ridge, beside a dense solve for each target."""

import numpy as np
import pytest
import reference
import torch
from sklearn.model_selection import KFold

import ridgeless
from ridgeless import InputError, KernelRegressorCV
from ridgeless.fitting.banded import procedure
from ridgeless.kernels import Gaussian, Linear

RNG = np.random.default_rng(0)
ALL = RNG.standard_normal((300, 34))
SLOPES = np.zeros((34, 3))
SLOPES[:4, 0] = 0.5
SLOPES[4:, 1] = 0.2
SLOPES[:, 2] = 0.2
TARGETS = 5 + ALL @ SLOPES + 0.5 * RNG.standard_normal((300, 3))
X, Y, NEW = ALL[:60], TARGETS[:60], ALL[60:]
WEIGHTS = RNG.uniform(0.5, 2, 60)
FEW, MANY = Linear(columns=range(4)), Linear(columns=range(4, 34))


def banded(kernel=FEW + MANY, **options):
    return KernelRegressorCV(kernel, weights_per_target=True, **options)


def dense_fit(model, terms, target, rows, new):
    kernel = terms[0] * model.term_weights_[0, target] + terms[1] * model.term_weights_[1, target]
    x = X[rows] / model.bandwidth_
    matrix = kernel(x, x).numpy() + np.diag(model.ridge_[target] / WEIGHTS[rows])
    coef, intercept = reference.solve(matrix, Y[rows, target], True)
    return kernel(new / model.bandwidth_, x).numpy() @ coef + intercept


def test_each_target_finds_its_band():
    model = banded().fit(X, Y)
    assert model.term_weights_.shape == (2, 3)
    np.testing.assert_allclose(model.term_weights_.sum(0), 1)
    assert model.term_weights_[0, 0] > 0.9 > 0.5 > model.term_weights_[0, 1]
    shared = KernelRegressorCV(FEW + MANY, bandwidths=1, ridge_per_target=True).fit(X, Y)
    assert model.score(NEW, TARGETS[60:]) > shared.score(NEW, TARGETS[60:]) + 0.03
    assert banded().fit(X, Y[:, 0]).predict(NEW).shape == (240,)


@pytest.mark.parametrize("terms", [(FEW, MANY), (FEW, Gaussian(columns=range(4, 34)))], ids=["low rank", "full rank"])
@pytest.mark.parametrize("way", ["left out", "folds", "sample"])
def test_the_fit_and_its_left_out_predictions_are_the_dense_ones(terms, way, monkeypatch):
    if way == "sample":
        monkeypatch.setattr(procedure, "_SEARCHED_ROWS", 40)
    model = banded(terms[0] + terms[1], cv=KFold(3) if way == "folds" else None, search_rows=40, bandwidths=[3, 6])
    model.fit(X, Y, WEIGHTS)
    assert model.converged_
    tested = np.arange(20 if way == "folds" else 1)
    for target in range(3):
        np.testing.assert_allclose(model.predict(NEW)[:, target], dense_fit(model, terms, target, ..., NEW), atol=1e-6)
        if way != "sample":
            expected = dense_fit(model, terms, target, slice(len(tested), None), X[tested])
            np.testing.assert_allclose(model.left_out_predictions_[tested, target], expected, atol=1e-4)


def test_it_does_what_other_models_do(tmp_path):
    model = banded().fit(X, Y)
    expected = model.predict(NEW[:6])
    ridgeless.save(model, tmp_path / "model")
    np.testing.assert_array_equal(ridgeless.load(tmp_path / "model").predict(NEW[:6]), expected)
    np.testing.assert_allclose(model.to_module()(torch.from_numpy(NEW[:6])), expected)
    kernel = FEW * model.term_weights_[0, 1] + MANY * model.term_weights_[1, 1]
    alone = ridgeless.KernelRegressor(kernel, ridge=model.ridge_[1]).fit(X, Y[:, 1])
    np.testing.assert_allclose(model.predict(NEW, return_std=True)[1][:, 1], alone.predict(NEW, return_std=True)[1])
    np.testing.assert_allclose(model.explain(NEW[:1], target=1).influences, alone.explain(NEW[:1]).influences)
    bounds = model.predict_interval(NEW)
    assert 0.8 < np.mean((bounds[..., 0] < TARGETS[60:]) & (TARGETS[60:] < bounds[..., 1])) < 0.97
    ridgeless.to_onnx(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"X": NEW[:6]})[-1], expected)


@pytest.mark.parametrize(
    ("options", "words"), [({"kernel": "linear"}, "is a sum"), ({"centers": 9}, "takes no centers")]
)
def test_mistakes_are_named(options, words):
    with pytest.raises(InputError, match=words):
        banded(**options).fit(X, Y)
