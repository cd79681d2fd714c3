"""From a table to a model, and on to predictions and scores."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone

from ridgeless import KernelRegressor, KernelRegressorCV, TableFeatures, load, save

UNTUNED = "--bandwidth 3 --ridge 0"
QUICK = "--bandwidth 3 --no-learn-features"


def parsed(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.usefixtures("brief_searches")
def test_no_options_is_the_librarys_tuned_fit(ok, houses):
    result = json.loads(ok("fit houses.csv --target price -o m --json"))
    features, x, y = TableFeatures(classes=False), houses.drop(columns="price"), houses["price"].to_numpy()
    model = KernelRegressorCV(learn_features=True).fit(features.fit_transform(x, y), y)
    known = ~np.isnan(model.left_out_predictions_)
    assert (result["task"], result["bandwidth"], result["ridge"]) == ("regression", model.bandwidth_, model.ridge_)
    assert result["left_out_rmse"] == pytest.approx(np.mean((model.left_out_predictions_ - y)[known] ** 2) ** 0.5)
    assert result["baseline_rmse"] == pytest.approx(y[known].std())
    assert list(result["importances"]) == ["area", "town", "noise"]
    assert result["dropped"] == {"id": "an identifier"}

    loaded, raw = load("m"), pd.read_csv("houses.csv")
    expected = model.predict_interval(features.transform(x), 0.8)
    np.testing.assert_allclose(loaded.predict_interval(raw, 0.8), expected)
    assert loaded.score(raw, raw["price"]) == pytest.approx(model.score(features.transform(x), y))
    assert (loaded.target_, loaded.bandwidth_, hasattr(loaded, "predict_proba")) == ("price", model.bandwidth_, False)
    with pytest.warns(UserWarning, match="Dropped the column.*'id'"):
        np.testing.assert_allclose(clone(loaded).fit(raw, y).predict(raw), loaded.predict(raw))

    out = parsed(ok("predict m houses.csv --interval 0.8 --copy ID,town"))
    assert list(out) == ["prediction", "lower", "upper", "id", "town"]
    np.testing.assert_allclose(out[["lower", "upper"]], expected)
    assert out[["id", "town"]].equals(raw[["id", "town"]])
    described = json.loads(ok("inspect m --json"))
    assert all(described[key] == result[key] for key in ("bandwidth", "columns", "importances", "left_out_score"))
    assert "80 training rows" in ok("inspect m")


def test_fit_tells_each_decision(ok, houses):
    houses.assign(price=houses["price"].mask(houses["id"].isin([0, 1, 2, 9]))).to_csv("gaps.csv", index=False)
    out = ok(f"fit gaps.csv -t Price --ignore noise {QUICK}")
    for words in ("76 rows", "no target: 2-4, 11", "town: 3 categories", "noise: named in --ignore", "always the mean"):
        assert words in out
    assert "include tuning" in ok("fit gaps.csv -t price --dry-run -o m")
    assert "Tuning" not in ok(f"fit gaps.csv -t price --dry-run {UNTUNED}")
    assert not Path("m").exists()


@pytest.mark.filterwarnings("ignore:.*all but gives the target")
def test_options_reach_the_model(ok, houses):
    houses.assign(code=houses["id"] % 4, y=houses["price"] > 550).to_csv("t.csv", index=False)
    out = ok("fit t.csv --categorical code --keep id --ridge 0.5 --class-weight balanced --seed 7 --kernel ntk -o m")
    model = load("m")
    assert "The target is 'y'" in out
    assert "commonest class: 50.00%" in out
    assert {c.name: c.kind for c in model.features.columns_}.items() >= {"id": "number", "code": "category"}.items()
    assert (model.ridge_, model.estimator.class_weight, model.estimator.random_state) == (0.5, "balanced", 7)


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        (["0", "1"], None),
        (["-1", "+1"], None),
        (["1.0", "2.0"], None),
        (["0.5", "1.5"], None),
        (["False", "True"], None),
        (["007", "010"], None),
        ([" <=50K", " >50K"], ["<=50K", ">50K"]),
        (["=1+1", "\x1b[2Jx"], ["'=1+1", r"\x1b[2Jx"]),
    ],
)
def test_labels_come_back_as_written(ok, houses, written, printed):
    index = (houses["area"] > 100).to_numpy(int)
    houses.assign(kind=np.array(written)[index]).to_csv("t.csv", index=False)
    ok(f"fit t.csv -t kind -o m {UNTUNED}")
    assert ok("predict m t.csv").splitlines() == ["prediction", *np.array(printed or written)[index]]
    out = ok("evaluate m t.csv") + ok("inspect m")
    assert "100.00%" in out
    assert "\x1b" not in out
    raw = pd.read_csv("t.csv")
    assert load("m").score(raw, raw["kind"]) == 1
    if written[0] in ("0", "-1", "1.0", "False"):
        assert (load("m").predict(raw) == raw["kind"]).all()


def test_evaluate_agrees_with_scikit_learn(ok, cli, houses):
    table = houses.assign(dear=np.where(houses["price"] + 400 * houses["noise"] > 600, "yes", "no"))
    table[:50].to_csv("train.csv", index=False)
    (test := table[50:].drop(columns="id")).assign(dear=test["dear"].str.upper()).to_csv("test.csv", index=False)
    fitted = json.loads(ok(f"fit train.csv -t dear --ignore noise -o m --test test.csv --json {QUICK}"))
    result, out = json.loads(ok("evaluate m test.csv --json")), parsed(ok("predict m test.csv --probabilities"))
    truth, guess = test["dear"], out["prediction"]
    assert 0 < fitted["test_error"] == result["test_error"] == pytest.approx(1 - metrics.accuracy_score(truth, guess))
    assert result["confusion"] == metrics.confusion_matrix(truth, guess).tolist()
    assert result["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, guess))
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(truth, guess, average="macro"))
    assert result["log_loss"] == pytest.approx(metrics.log_loss(truth, out["probability_yes"]))
    assert result["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, out["probability_yes"]))

    test.assign(dear=["maybe"] * 29 + [None], town="Oslo").to_csv("odd.csv", index=False)
    _, out, err = cli("evaluate", "m", "odd.csv", "--json")
    assert (json.loads(out)["test_error"], json.loads(out)["n_test"]) == (1, 29)
    assert all(words in err for words in ("no class 'maybe'", "no target: 31", "never saw, such as 'oslo'"))

    ok(f"fit train.csv -t price -o m {UNTUNED}")
    result, guess = json.loads(ok("evaluate m test.csv --json")), parsed(ok("predict m test.csv"))["prediction"]
    assert result["test_rmse"] == pytest.approx(metrics.root_mean_squared_error(test["price"], guess))
    assert result["mae"] == pytest.approx(metrics.mean_absolute_error(test["price"], guess))
    assert result["r2"] == pytest.approx(metrics.r2_score(test["price"], guess))


def test_any_format_order_and_batch_size_predicts_alike(ok, houses, monkeypatch):
    ok(f"fit houses.csv -t price -o m {UNTUNED}")
    new = houses[["town", "noise", "area"]].rename(columns=str.upper)
    new.to_excel("new.xlsx", index=False)
    new.to_parquet("new.parquet")
    new.to_csv("new.csv.gz", sep=";", decimal=",", index=False)
    monkeypatch.setattr("ridgeless.cli.batches._MOST_BATCH_ROWS", 30)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(new.to_csv(sep="\t").encode("utf-16"))))
    for data, output in (("new.xlsx", "a.parquet"), ("new.parquet", "a.csv"), ("new.csv.gz", "a.xlsx"), ("-", "a.csv")):
        ok(f"predict m {data} --copy area -o {output}")
        read = {"a.parquet": pd.read_parquet, "a.csv": pd.read_csv, "a.xlsx": pd.read_excel}[output]
        np.testing.assert_allclose(read(output)["prediction"], houses["price"])  # it interpolates


def test_the_training_files_conventions_are_remembered(ok, houses):
    days = pd.date_range("2024-04-03", periods=80).strftime("%d/%m/%Y")
    table = houses.assign(day=days, area=houses["area"] + 0.125, town=houses["town"].replace("Brno", "Łódź"))
    table.to_csv("t.csv", sep="~", decimal=",", index=False, encoding="cp1250")
    table[:9].to_csv("short.csv", sep="~", decimal=",", index=False, encoding="cp1250")
    table[:9].assign(day=pd.date_range("2024-04-03", periods=9)).to_csv("plain.csv", index=False)
    ok(f"fit t.csv -t price --ignore noise --separator ~ --encoding cp1250 -o m {UNTUNED}")
    for data in ("short.csv", "plain.csv"):
        assert json.loads(ok(f"evaluate m {data} --json"))["test_rmse"] < 1e-6
    raw = pd.read_csv("short.csv", sep="~", encoding="cp1250")
    np.testing.assert_allclose(load("m").predict(raw), houses["price"][:9])


def test_a_model_from_python_finds_columns_by_name_or_place(ok, houses):
    x = houses[["noise", "area"]]
    x.to_csv("two.csv", index=False, header=False)
    for rows, data in ((x, "houses.csv"), (x.to_numpy(), "two.csv")):
        save(model := KernelRegressor(ridge=1).fit(rows, houses["price"]), "m")
        np.testing.assert_allclose(parsed(ok(f"predict m {data}"))["prediction"], model.predict(rows))


def test_the_lab_takes_a_table(ok, houses):
    ok("lab run interpolation --data houses.csv --target price -o lab")
    assert set(pd.read_csv("lab/interpolation.csv")["n"]) == {64}
    report = Path("lab/report.html").read_text(encoding="utf-8")
    assert all(words in report for words in ("--target price", "id is dropped", "fitted as numbers"))


def test_names_match_across_spellings_and_may_differ_in_case_alone(ok, houses):
    table = houses.rename(columns={"area": "floor_area", "noise": "t", "town": "T"})
    table.to_csv("t.csv", index=False)
    (new := table.iloc[:, ::-1].rename(columns={"floor_area": "Floor area"})).to_csv("new.csv", index=False)
    ok(f"fit t.csv -t price -o m {UNTUNED}")
    np.testing.assert_allclose(parsed(ok("predict m new.csv"))["prediction"], houses["price"])
    np.testing.assert_allclose(load("m").predict(new), houses["price"])


def test_na_may_be_a_name(ok, houses):
    houses.assign(region=["NA", "EU", "APAC", ""] * 20).to_csv("t.csv", index=False)
    assert "In 20 row(s) the target is NA" in ok(f"fit t.csv -t region {UNTUNED}")
    assert "In column 'region', NA and the other" in ok(f"fit t.csv -t price {UNTUNED}")
    assert "--na-class" not in ok(f"fit t.csv -t region --na-class -o m {UNTUNED}")
    result = json.loads(ok("evaluate m t.csv --json"))
    assert (result["classes"], result["confusion"]) == (["APAC", "EU", "NA"], (20 * np.eye(3)).tolist())


def test_numbers_that_become_categories_and_new_gaps_are_noted(cli, ok, houses):
    tickets = [f"PC {i}" if i % 4 == 0 else 100 + i // 2 for i in range(80)]
    houses.assign(ticket=tickets).to_csv("t.csv", index=False)
    assert "row 2, column 'ticket': 'PC 0' is not a number" in ok(f"fit t.csv -t price -o m {UNTUNED}")
    houses.assign(ticket=tickets, area=houses["area"].mask(houses["id"] > 2)).to_csv("new.csv", index=False)
    _, out, err = cli("predict", "m", "new.csv", "--last-row", 9)
    assert (len(parsed(out)), err) == (8, "note: Column 'area' has gaps, first in row 5. They count as its median.\n")
