import warnings

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

from ridgeless import KernelClassifier, KernelClassifierCV, KernelRegressor, KernelRegressorCV, KernelRidge, compress
from ridgeless.kernels import Cauchy, Gaussian, Laplace, Matern32, Matern52, RadialKernel

RNG = np.random.default_rng(0)
X, NEW = RNG.standard_normal((120, 6)), 2 * RNG.standard_normal((40, 6))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * RNG.standard_normal(120)
BOTH = np.vstack([X, NEW, np.zeros(6)])


class Turned(RadialKernel):
    """A user's kernel, with a logarithm, a branch and coordinates that mix the columns."""

    def profile(self, squared_distance):
        return (1 + squared_distance) ** -0.3 + (1 - squared_distance.sqrt() / 9).clamp(min=0) ** 6

    def to_coordinates(self, x):
        return torch.cumsum(x, 1)

    def common_scale(self):
        return None


def assert_agree(found, expected, share=1e-8):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() < share * expected.std()


@pytest.mark.parametrize(
    "kernel",
    [
        Laplace(),
        Gaussian(scale=1.5),
        Matern32(),
        Matern52(scale=[1, 2, 3, 4, 5, 6]),
        Cauchy(),
        0.3 * Laplace() + Gaussian(scale=2.0) + 1,
        0.7 * Laplace(columns=[4, 0], scale=[1, 3]) * Matern32(columns=[1]) + Cauchy() + 0.1,
        Turned(),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_kernels(exported, kernel):
    model = KernelRegressor(kernel, ridge=1e-3, dtype="float64").fit(X, Y)
    assert_agree(exported(model)(BOTH)["prediction"], model.predict(BOTH))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KernelRegressor(), np.column_stack([Y, -Y, X[:, 3]])),
        (KernelRegressor(), Y[:, None]),
        (KernelRegressor(centers=20, ridge=0.01), Y),
        (KernelRegressorCV(learn_features="diagonal"), Y),
        (KernelRegressorCV(learn_features="full"), Y),
        (KernelRidge(kernel="rbf", alpha=0.01), Y),
        (KernelRidge(), np.column_stack([Y, -Y])),
    ],
)
def test_regressors(exported, model, y):
    model.fit(X, y)
    assert getattr(model, "learn_features", False) is False or model.model_.function.expansion.kernel.root is not None
    assert_agree(exported(model)(BOTH)["prediction"], model.predict(BOTH), 1e-4)


def test_a_compressed_model_and_sparse_rows(exported):
    small = compress(KernelRegressor().fit(X, Y), 15)
    assert_agree(exported(small)(BOTH)["prediction"], small.predict(BOTH), 1e-4)
    wide = sparse.random_array((120, 300), density=0.05, format="csr", random_state=0)
    model = KernelRegressor().fit(wide, Y)
    assert_agree(exported(model)(wide.toarray())["prediction"], model.predict(wide), 1e-4)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["Ünë", "b c", "A"])[np.digitize(Y, [-0.5, 0.5])],
        np.where(Y > 0, 7, -3),
        np.where(Y > 0, 7, -3).astype(np.uint8),
        Y > 0,
        (X[:, :3] > 0).astype(int),
        np.sign(X[:, :2]),
    ],
    ids=["text", "numbers", "bytes", "booleans", "multilabel", "signs"],
)
def test_classifiers(exported, labels):
    model = KernelClassifierCV(bandwidths=[3.0], ridges=[0.1], dtype="float64").fit(X, labels)
    found = exported(model)(BOTH)
    assert found["prediction"].tolist() == model.predict(BOTH).tolist()
    assert found["prediction"].dtype == (object if labels.dtype.kind == "U" else labels.dtype)
    assert_agree(found["scores"], model.decision_function(BOTH))
    assert_agree(found["probabilities"], model.predict_proba(BOTH))


def test_an_untuned_classifier_has_no_probabilities(exported):
    assert list(exported(KernelClassifier().fit(X, Y > 0))(NEW)) == ["prediction", "scores"]


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(), "passthrough"],
        [StandardScaler(with_mean=False), Normalizer()],
        [RobustScaler(), Normalizer("l1")],
        [RobustScaler(with_centering=False, with_scaling=False), Normalizer("max")],
        [MinMaxScaler((-2, 3), clip=True)],
        [MinMaxScaler(), MaxAbsScaler()],
    ],
)
def test_scalers(exported, steps):
    model = make_pipeline(*steps, KernelRegressor(dtype="float64")).fit(X, Y)
    assert_agree(exported(model)(BOTH)["prediction"], model.predict(BOTH))


def test_the_kink_with_large_coefficients_and_an_offset(exported):
    rng = np.random.default_rng(1)
    x = np.vstack([X, X[:40] + 1e-6 * rng.standard_normal((40, 6))]) + 1e7
    y = rng.standard_normal(len(x))
    model = KernelRegressor(bandwidth=3.0, dtype="float64").fit(x, y)
    assert np.abs(model.dual_coef_).max() > 1e5
    assert_agree(exported(model)(x)["prediction"], model.predict(x), 1e-6)


def test_a_factor_that_float32_cannot_tell_from_1(exported):
    model = KernelRegressor(bandwidth=1 + 2e-8, dtype="float64").fit(X, Y)
    assert_agree(exported(model)(X)["prediction"], model.predict(X), 1e-11)


def test_any_number_of_rows(exported):
    model = KernelRegressor(dtype="float64").fit(X, Y)
    run, x = exported(model), np.random.default_rng(2).standard_normal((5003, 6))
    expected = model.predict(x)
    for rows in (0, 1, 5003):
        np.testing.assert_allclose(run(x[:rows])["prediction"], expected[:rows], atol=1e-9, strict=True)


def test_a_gap_in_an_array_spoils_only_its_own_row(exported):
    x = NEW.copy()
    x[3, 2] = np.nan
    assert np.flatnonzero(np.isnan(exported(KernelRegressor().fit(X, Y))(x)["prediction"])).tolist() == [3]


def test_coefficients_that_cancel_beyond_float64_bring_a_warning(exported):
    with warnings.catch_warnings(action="ignore"):
        model = KernelRegressor("gaussian").fit(X[:, :1], Y)
    with pytest.warns(UserWarning, match="larger ridge"):
        exported(model)
    assert exported(KernelRegressor().fit(X, np.full(len(X), 0.1)))(NEW)["prediction"] == pytest.approx(0.1)
