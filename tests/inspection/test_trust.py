import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.model_selection import GroupKFold

from ridgeless import (
    GPClassifier,
    InputError,
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    LocalRegressor,
    compress,
    load,
)
from ridgeless.inspection import closed_forms
from ridgeless.kernels import Laplace
from ridgeless.storage import format1

pytestmark = pytest.mark.filterwarnings("ignore:.*(edge|largest|smallest)")
X, Y, NEW = reference.problem(120, 3)
GRID = {"bandwidths": 4.0, "ridges": [0.03, 0.3]}


def smoother(x, new, ridge=0.1):
    """Solve for the weights of the targets in Laplace ridge with an intercept, at a bandwidth of 2."""
    ones = np.ones((len(x), 1))
    system = np.block([[np.exp(-cdist(x, x) / 2) + ridge * np.eye(len(x)), ones], [ones.T, 0]])
    return np.linalg.solve(system, np.vstack([np.exp(-cdist(x, new) / 2), np.ones(len(new))]))[:-1].T


def test_intervals_follow_the_noise_and_the_distance():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (4800, 2))
    y = 5 * x[:, 0] + (0.05 + x[:, 0] ** 2) * rng.standard_normal(4800)
    model = KernelRegressorCV(**GRID).fit(x[:800], y[:800])
    low, high = model.predict_interval(x[800:]).T
    inside = (low <= y[800:]) & (y[800:] <= high)
    assert 0.87 < inside.mean() < 0.93
    assert pd.Series(inside).groupby(x[800:, 0] // 0.25).mean().min() > 0.84
    assert np.mean(high - low) < 2 * np.quantile(np.abs(model.model_.validation.errors), 0.9)
    assert np.ptp(model.predict_interval([[0.5, 4]])) > 3 * np.ptp(model.predict_interval([[0.5, 0.5]]))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_novelty_is_a_rank_among_nearest_distances(convert):
    usual = np.sort(cdist(X, X), axis=1)[:, 1]
    expected = (usual < cdist(NEW, X).min(axis=1)[:, None]).mean(axis=1)
    np.testing.assert_allclose(KernelRegressor().fit(convert(X), Y).novelty(convert(NEW)), expected)


def test_parts_add_up_and_match_an_additive_function():
    model = KernelRegressor(ridge=1, trend="linear").fit(X, X @ [3, -1, 0])
    found = model.explain(NEW[:5])
    np.testing.assert_allclose(found.parts.sum(axis=1) + found.baseline, model.predict(NEW[:5]))
    np.testing.assert_allclose(found.parts, (NEW[:5] - X.mean(axis=0)) * [3, -1, 0], atol=0.05)


def test_parts_of_a_probability_add_up():
    model = KernelClassifierCV(**GRID).fit(X, np.array(list("abc"))[np.digitize(Y, [-0.3, 0.3])])
    found = model.explain(NEW[:3])
    np.testing.assert_allclose(found.parts.sum(axis=1) + found.baseline, model.predict_proba(NEW[:3]).max(axis=1))
    np.testing.assert_array_equal(found.label, model.predict(NEW[:3]))


def test_influences_are_the_weights_of_the_smoother():
    x, y = np.r_[X[:1] + 9, X, X[:1]], np.r_[0, Y, 2]
    model = KernelRegressor(bandwidth=2, ridge=0.1).fit(x, y, np.r_[0, np.ones(121)])
    found = model.explain(NEW[:2], top=121).influences.pivot(index="query", columns="row", values="weight")
    assert list(found) == list(range(1, 122))
    np.testing.assert_allclose(found, smoother(x[1:], NEW[:2]), atol=1e-5)


def test_noise_has_no_importance_and_copies_share_theirs():
    x = pd.DataFrame(np.random.default_rng(0).standard_normal((500, 3)), columns=["a", "b", "noise"])
    x["copy"] = 0.1 - x["a"]
    model = KernelRegressorCV(**GRID).fit(x[:300], (y := 2 * x["a"] + x["b"])[:300])
    for found in (model.explain(), model.explain(x[300:], y[300:])):
        table = found.table.set_index("column")
        assert table["shared_with"].to_dict() == {"a": ["copy"], "copy": ["a"], "b": [], "noise": []}
        assert table.loc["noise", "share"] == 0
        # Shuffling a term raises the squared error by twice its variance.
        np.testing.assert_allclose(table.loc[["a", "b"], "importance"], [8 / 5, 2 / 5], rtol=0.25)


def test_importances_follow_the_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 5
    x = rng.standard_normal((60, 4))[groups] + 0.1 * rng.standard_normal((300, 4))
    y = rng.standard_normal(60)[groups]
    assert KernelRegressor(ridge=0.1).fit(x, y).explain().table["share"].any()
    assert not KernelRegressorCV(cv=GroupKFold(3), **GRID).fit(x, y, groups=groups).explain().table["share"].any()


def test_suggestions_are_left_out_predictions_even_from_an_earlier_file():
    y = Y + 5 * (np.arange(120) == 7)
    expected = [(smoother(np.delete(X, i, 0), X[[i]]) @ np.delete(y, i))[0] for i in range(120)]
    model = KernelRegressor(bandwidth=2, ridge=0.1).fit(X, y)
    recovered = replace(model.model_, data=format1._recovered_data(model.model_))
    for found in (model.suspects(), KernelRegressor().wrap(recovered).suspects()):
        assert found["row"][0] == 7
        np.testing.assert_allclose(found.sort_values("row")[["label", "suggested"]].T, [y, expected], atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        KernelClassifier(ridge=0.3),
        KernelClassifierCV(learn_features="diagonal", **GRID),
        GPClassifier(10 * Laplace(scale=8), optimize=False),
    ],
    ids=["plain", "cv", "gp"],
)
def test_changed_labels_come_first_in_blocks_and_among_copies(model, monkeypatch):
    monkeypatch.setattr(closed_forms, "_LARGEST_BLOCK", 100)
    y = np.arange(300) % 3
    x = np.random.default_rng(0).standard_normal((300, 6)) + 8 * np.eye(6)[y]
    x[299], y[299], y[[3, 40]] = x[0], 1, 2
    found = model.fit(x, y).suspects()
    assert (len(found), found["score"].between(0, 1).all()) == (300, True)
    assert dict(found[["row", "suggested"]][:3].to_numpy()) == {3: 0, 40: 1, 299: 0}


def test_local_fits():
    model = LocalRegressor(KernelRegressor(bandwidth=2, ridge=0.1), 60).fit(X, Y + 5 * (np.arange(120) == 7))
    assert model.suspects()["row"][0] == 7
    assert model.explain(X[[7]]).influences["row"][0] == 7
    assert model.explain().n_tested >= 100


def test_centres_hold_no_targets():
    centred = KernelRegressorCV(centers=20, **GRID).fit(X, Y)
    assert 0.35 < centred.novelty(NEW).mean() < 0.7
    for model in (centred, compress(KernelRegressorCV(**GRID).fit(X, Y), 5)):
        assert model.model_.data is None
        assert model.explain(NEW[:1]).influences is None
        for method in (model.suspects, model.explain):
            with pytest.raises(InputError, match="has centres"):
                method()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"y": Y}, "needs its rows"), ({"X": X, "y": Y[1:]}, "shape"), ({"X": X, "target": 1}, "from 0 to 0")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        KernelRegressor().fit(X, Y).explain(**arguments)


def test_the_command_line_uses_the_files_columns_and_rows(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.uniform(40, 200, 200), "town": rng.choice(["Aix", "Brno", "Cork"], 200)})
    table["price"] = 3 * table["area"] + 100 * (table["town"] == "Cork") + rng.normal(0, 5, 200)
    table.loc[3, "price"], table.loc[10, "price"], table.loc[199, "area"] = np.nan, 1500, 5000
    table[:120].to_csv("old.csv", index=False)
    table[120:199].to_csv("new.csv", index=False)
    table[120:].drop(columns="price").to_csv("odd.csv", index=False)

    def run(line):
        status, out, err = cli(*line.split())
        assert status == 0, err
        return json.loads(out) if "--json" in line else out + err

    run("fit old.csv --target price --ridge 0.1 --no-learn-features -o m")
    assert run("suspects m --json")["suspects"][0]["row"] == 12
    assert run("suspects m --top 1").splitlines()[1].split()[:2] == ["12", "1,500"]
    (row,) = run("explain m old.csv --row 12 --json")["rows"]
    assert (list(row["parts"]), row["influences"][0]["row"]) == (["area", "town"], 12)
    assert sum(row["parts"].values()) == pytest.approx(row["prediction"] - row["baseline"])
    assert run("explain m new.csv --json")["n_tested"] == 79
    assert run("explain m").splitlines()[1].startswith("area")
    assert run("explain m odd.csv").count("training row  ") == 10
    assert "from 2 to 121" in cli("explain", "m", "old.csv", "--row", "1")[2]
    assert "note" not in run("predict m new.csv")
    printed = run("predict m odd.csv --novelty")
    assert printed.startswith("prediction,novelty")
    assert "guesses: 81. Check column 'area'" in printed
    assert list(load("m").explain(table[:1]).parts) == ["area", "town"]


def test_importances_take_either_spelling_of_an_absent_label():
    present = X[:, :2] > 0
    signed, plain = (KernelClassifier(ridge=0.1).fit(X, y).explain(X, y) for y in (2 * present - 1, 1 * present))
    assert signed.score == plain.score > 0.5
    assert signed.table.equals(plain.table)
