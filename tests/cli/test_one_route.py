"""The command line and Python make one model of one table."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

from ridgeless import InputError, KernelRegressor, LocalRegressor, TableClassifier, TableRegressor, load
from ridgeless.fitting.average import evidence

pytestmark = pytest.mark.filterwarnings("ignore:.*(edge|near copies)")


@pytest.fixture(autouse=True)
def quick_learning(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evidence, "BATCH", 64)
    monkeypatch.setattr(evidence, "STEPS", 10)


def listings():
    """A third of the houses are listed twice, and there are more streets than get a feature each."""
    rng = np.random.default_rng(0)
    street, area = rng.integers(60, size=240), rng.integers(40, 200, 240)
    houses = pd.DataFrame({"area": area, "street": [f"street {number}" for number in street]})
    houses = houses.assign(agent=rng.integers(20, size=240), week=rng.integers(50, size=240))
    houses["price"] = (3 * area + 80 * np.sin(street) + rng.normal(0, 20, 240)).round()
    houses["band"] = np.where(houses.price > 350, "dear", "cheap")
    return pd.concat([houses, houses[::3]]).sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("", TableRegressor()),
        ("--class-weight balanced", TableClassifier(class_weight="balanced")),
        ("--group agent --categorical week", TableRegressor(group="agent", categorical=["week"])),
        (
            "--time week --kernel matern32 --ignore agent",
            TableRegressor(time="week", kernel="matern32", ignore=["agent"]),
        ),
        ("--local --group agent", TableClassifier(local=True, group="agent")),
    ],
)
@pytest.mark.usefixtures("brief_searches")
def test_the_same_predictions_and_score_with_repeats_and_many_categories(ok, options, model):
    target, other = ("band", "price") if isinstance(model, TableClassifier) else ("price", "band")
    (table := listings().drop(columns=other)).to_csv("houses.csv", index=False)
    result = json.loads(ok(f"fit houses.csv -t {target} {options} -o model --json"))
    loaded = load("model")
    model.fit(table.drop(columns=target), table[target])
    assert type(loaded) is type(model)
    assert result["left_out_score"] == loaded.left_out_score_ == model.left_out_score_
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table))
    assert loaded.target_ == target
    assert "mean target" in result["columns"]["street"]
    assert ("members" in result) == ("--kernel" not in options and "--local" not in options)


def test_a_copy_of_a_loaded_model_leaves_its_target_out(ok):
    (table := listings().drop(columns="band")).to_csv("houses.csv", index=False)
    ok("fit houses.csv -t price --bandwidth 5 --ridge 0.1 -o model")
    loaded = load("model")
    again = clone(loaded).fit(table, table.price)
    np.testing.assert_array_equal(again.predict(table), loaded.predict(table))
    assert not hasattr(again, "predict_interval")


def visits(seed):
    """Each person has an offset of their own, and is measured ten times at nearly one place."""
    rng = np.random.default_rng(seed)
    person = np.arange(1500) // 10
    x = rng.uniform(size=(150, 2))[person] + rng.normal(0, 1e-3, (1500, 2))
    return x, np.sin(5 * x[:, 0]) + rng.normal(0, 0.5, 150)[person] + rng.normal(0, 0.02, 1500), person


def test_a_local_fit_with_groups_is_tuned_and_scored_for_new_groups():
    (x, y, person), (new, truth, _) = visits(0), visits(1)
    by_row = LocalRegressor(cell_size=500).fit(x, y)
    by_group = LocalRegressor(cell_size=500, cv=GroupKFold(3)).fit(x, y, groups=person)
    assert by_row.left_out_score_ > by_row.score(new, truth) + 0.3
    assert by_group.left_out_score_ == pytest.approx(by_group.score(new, truth), abs=0.12)
    assert by_group.score(new, truth) > by_row.score(new, truth) + 0.05
    low, high = by_group.predict_interval(new).T
    assert 0.8 < np.mean((low <= truth) & (truth <= high)) < 0.97


def test_fitted_attributes_are_views_and_a_failed_fit_leaves_them():
    x, y, _ = visits(0)
    model = KernelRegressor(ridge=1).fit(x[:50], y[:50])
    fitted = model.model_
    with pytest.raises(AttributeError, match="cannot be set"):
        model.dual_coef_ = y[:50]
    with pytest.raises(InputError, match="NaN"):
        model.fit(x[:9, :1], np.full(9, np.nan))
    assert model.model_ is fitted
    assert model.n_features_in_ == 2
