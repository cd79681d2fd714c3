"""A loaded model is the saved one."""

from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from scipy import sparse
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, RepeatedKFold, TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline

from ridgeless import (
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    KernelRidge,
    TableFeatures,
    load,
    save,
)
from ridgeless.kernels import NTK, Gaussian, Laplace
from ridgeless.solvers import CG, EigenPro

X, Y, QUERIES = reference.problem(60, 4)
CLASSES = np.digitize(Y, [-0.3, 0.3])
NAMES = np.array(["low", "mid", "tôp"])[CLASSES]
WIDE = sparse.random_array((60, 3000), density=0.02, format="csr", random_state=0)
FRAME = pd.DataFrame(X, columns=list("abcd"))
SMALL = {"bandwidths": [1.0, 3.0], "ridges": (0.01, 0.1)}
METHODS = "predict", "decision_function", "predict_proba", "predict_interval"


@pytest.fixture
def again(tmp_path):
    def save_and_load(model):
        save(model, tmp_path / "model.safetensors")
        return load(tmp_path / "model.safetensors")

    return save_and_load


def plain(value):
    if is_dataclass(value):
        stored = [field.name for field in fields(value) if field.init and field.name != "resources"]
        return [type(value), *(plain(getattr(value, name)) for name in stored)]
    return value.toarray() if sparse.issparse(value) else value.numpy() if torch.is_tensor(value) else value


def assert_same(new, old, x):
    assert type(new) is type(old)
    for method in METHODS:
        assert hasattr(new, method) == hasattr(old, method)
        if hasattr(old, method):
            np.testing.assert_array_equal(getattr(new, method)(x), getattr(old, method)(x), strict=True)


@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (KernelRegressor(), X, Y),
        (KernelRegressor(NTK(3), ridge=0.1, fit_intercept=False), np.asfortranarray(X), np.asfortranarray(np.c_[Y, X])),
        (KernelRegressor(ridge=1, dtype=np.float32, solver=CG(landmarks=8)), X.astype(np.float32), Y),
        (KernelRegressor(ridge=9, tol=0.5, solver=EigenPro(n_components=2), dtype=torch.float64), X, Y[:, None]),
        (KernelRegressor(random_state=np.random.RandomState(3), device=torch.device("cpu")), WIDE, Y),
        (KernelRegressor("cauchy"), FRAME, Y),
        (KernelRegressor(0.5 * Laplace(scale=2) + Gaussian(scale=[1, 3], columns=[0, 2]) * NTK()), X, Y),
        (KernelClassifier(), X, NAMES),
        (KernelClassifier(), X, NAMES.astype(object)),
        (KernelClassifier(), X, Y > 0),
        (KernelClassifier(), X, CLASSES.astype(np.uint8)),
        (KernelClassifier(), X, np.sign(X[:, :3]).astype(int)),
        (KernelRegressorCV(learn_features="full"), X, Y),
        (KernelRegressorCV(ridge_per_target=True, cv=TimeSeriesSplit(3), **SMALL), X, np.c_[Y, X[:, 0]]),
        (KernelRegressorCV(cv=[(np.arange(30), range(30, 60))], bandwidths=np.array([2.0]), ridges=0.1), X, Y),
        (KernelClassifierCV(learn_features="diagonal", cv=KFold(2, shuffle=True, random_state=1)), X, NAMES),
        (
            KernelClassifierCV(class_weight={0: 2, 2: 0.5}, cv=RepeatedKFold(n_splits=2, n_repeats=1), **SMALL),
            X,
            CLASSES,
        ),
        (KernelClassifierCV(**SMALL), X, X[:, :2] > 0),
        (KernelRidge(kernel="rbf", alpha=[0.1, 1]), np.asfortranarray(X), X[:, :2]),
        (KernelRidge(kernel="poly", degree=2), sparse.csc_matrix(X), Y),
        (KernelRidge(kernel="precomputed"), X @ X.T, Y),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(edge|largest|smallest)")
def test_every_estimator(again, model, x, y):
    new = again(model.fit(x, y))
    assert_same(new, model, 0.9 * x)
    assert vars(new).keys() == vars(model).keys()
    assert sparse.issparse(new.X_fit_) == sparse.issparse(x)
    for name, value in vars(model).items():
        if name not in model.get_params():
            np.testing.assert_equal(plain(getattr(new, name)), plain(value))
    if isinstance(model, KernelRegressor | KernelRegressorCV):
        np.testing.assert_equal(new.predict(0.9 * x, return_std=True), model.predict(0.9 * x, return_std=True))


def test_parameters_come_back_and_refit_alike(again):
    model = KernelClassifierCV(NTK(2), class_weight={"low": 3}, cv=KFold(3), solver=CG(landmarks=32), **SMALL)
    model.set_params(bandwidths=2, ridges=(0.1,))
    new = again(model.fit(X, NAMES))
    assert repr(new) == repr(model)
    np.testing.assert_array_equal(new.fit(X[:40], NAMES[:40]).dual_coef_, model.fit(X[:40], NAMES[:40]).dual_coef_)


@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False, with_std=False).set_output(transform="pandas"),
        preprocessing.RobustScaler(quantile_range=(10, 90)),
        preprocessing.MinMaxScaler((-1, 1), clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer("l1"),
        "passthrough",
    ],
)
def test_a_pipeline_with_a_scaler(again, scaler):
    model = Pipeline([("scale", scaler), ("fit", KernelClassifier())]).fit(FRAME, NAMES)
    assert_same(new := again(model), model, 2 * FRAME)
    assert list(new.named_steps) == ["scale", "fit"]


@pytest.mark.filterwarnings("ignore:Column 'b' is spread in another way")
def test_a_pipeline_with_every_kind_of_column(again):
    table = FRAME.assign(
        a=FRAME["a"].mask(Y > 0.5) ** 5,
        town=[f"town {i % 40}" for i in range(60)],
        day=pd.date_range("2020-01-01", periods=60, freq="11D"),
        id=range(60),
    )
    model = make_pipeline(TableFeatures(), preprocessing.StandardScaler(), KernelRegressor()).fit(table, Y)
    assert_same(new := again(model), model, table[::-1].assign(b=0.5))
    assert (new[0].columns_, new[0].dropped_) == (model[0].columns_, model[0].dropped_)


def test_a_new_process_predicts_the_same(python, tmp_path):
    model = KernelClassifierCV(learn_features=True).fit(X, NAMES)
    save(model, tmp_path / "model")
    np.save(tmp_path / "x.npy", QUERIES)
    code = f"""
    import numpy, ridgeless
    print(ridgeless.load("{tmp_path}/model").predict_proba(numpy.load("{tmp_path}/x.npy")).tolist())
    """
    assert python(code).strip() == str(model.predict_proba(QUERIES).tolist())


def test_a_description_too_long_for_the_header(again, monkeypatch, tmp_path):
    monkeypatch.setattr("ridgeless.storage.container._LONGEST_HEADER", 100)
    model = KernelClassifier().fit(X, NAMES)
    assert_same(again(model), model, QUERIES)
    data = (tmp_path / "model.safetensors").read_bytes()
    assert data.index(b"low") > int.from_bytes(data[:8], "little")


class Homemade(Laplace):
    pass


def inner_product(a, b):
    return a @ b


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelRegressor(Homemade()), "kernel Homemade cannot be saved"),
        (KernelRidge(kernel=inner_product), "kernel inner_product cannot be saved"),
        (KernelRegressor(callback=bool, solver="direct"), "callback bool cannot be saved.*set_params"),
        (make_pipeline(PCA(), KernelRegressor()), "pipeline's PCA cannot be saved"),
        (Ridge(), "sklearn's Ridge cannot be saved"),
    ],
)
def test_code_is_refused_by_name_and_the_old_file_stays(tmp_path, model, message):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(ValueError, match=message):
        save(model.fit(X, Y), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_unfitted_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        save(KernelRegressor(), tmp_path / "model")
