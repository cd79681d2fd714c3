import pickle

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from sklearn.datasets import load_iris
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ridgeless
from ridgeless import KernelClassifier, KernelClassifierCV, KernelRegressor, KernelRegressorCV


# The checks' toy data has repeated rows with other targets, of which a fit rightly warns.
@pytest.mark.filterwarnings("ignore:.*conflicting targets")
@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.filterwarnings("ignore:The largest ridge scored best")
@pytest.mark.parametrize(
    "estimator",
    [KernelRegressor(), KernelClassifier(), KernelRegressorCV(), KernelClassifierCV(), ridgeless.KernelRidge()],
    ids=repr,
)
def test_every_check_passes(estimator, brief_searches):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    others = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    if not hasattr(estimator, "predict_proba"):  # this one then skips itself
        others.pop("check_classifiers_multilabel_output_format_predict_proba", None)
    assert len(results) > 50
    assert not others


def test_ridge_and_weights_mean_what_they_do_in_kernel_ridge():
    x, y, new = reference.problem(100, 4, targets=2)
    weights = np.linspace(0.5, 3, 100)
    ours = KernelRegressor("gaussian", bandwidth=2, ridge=0.1, fit_intercept=False).fit(x, y, weights)
    theirs = KernelRidge(kernel="rbf", gamma=1 / 8, alpha=0.1).fit(x, y, weights)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-10)
    np.testing.assert_allclose(ours.predict(new), theirs.predict(new), atol=1e-10)


def test_pipeline_search_and_pickle():
    x, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), KernelClassifier())
    search = GridSearchCV(pipeline, {"kernelclassifier__ridge": [0, 0.1, 1e6]}).fit(x, y)
    assert search.best_score_ > 0.93
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(x), search.predict(x))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(">f8"),
        lambda a: pd.DataFrame(a).convert_dtypes(),
        lambda a: torch.tensor(a, requires_grad=True),
        lambda a: torch.tensor(a).bfloat16(),
    ],
)
def test_containers_give_the_array_result(convert):
    x, y, new = (np.round(8 * part) for part in reference.problem(60, 5, targets=2))
    expected = KernelRegressor().fit(x, y)
    model = KernelRegressor().fit(convert(x), convert(y))
    np.testing.assert_allclose(model.predict(convert(new)), expected.predict(new), atol=1e-10)
    assert model.score(convert(x), convert(y)) == pytest.approx(1)


def test_column_names_are_checked():
    x, y, _ = reference.problem(30, 2)
    frame = pd.DataFrame(x, columns=["a", "b"])
    with pytest.raises(ValueError, match="same order"):
        KernelRegressor().fit(frame, y).predict(frame[["b", "a"]])
