"""The report's numbers against independent ones, each kind of model, and the page in a real browser."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import ridgeless
from ridgeless.estimators.saving import as_saved
from ridgeless.inspection import evidence
from ridgeless.inspection.page.axes import Axis, number
from ridgeless.inspection.page.render import sections

RELEASED = Path(__file__).parents[1] / "released/ec098ee"
# Without these, Chromium contacts its maker's servers when it starts.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUICK = "--bandwidth 4 --no-learn-features"
SETTLED = {"bandwidths": 3, "ridges": 0.1}

pytestmark = pytest.mark.filterwarnings("ignore:.*at the edge")


@pytest.fixture
def report(cli, tmp_path, monkeypatch):
    """Make the page in a fresh working folder, and return its text."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status, _, err = cli("report", *arguments, "-o", "report.html")
        assert status == 0, err
        body = Path("report.html").read_text(encoding="utf-8").partition("</style>")[2]
        assert not re.search(r"\b(nan|inf|None)\b", body)
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())

    return run


def sales(n, seed=0):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(40, 200, n).round(1), rng.choice(["Aix", "New Ross"], n)
    table = pd.DataFrame({"id": range(n), "area": area, "feet": 10.764 * area, "town": town, "noise": rng.random(n)})
    return table.assign(price=3 * area + 100 * (town == "New Ross") + rng.normal(0, 10, n))


def found_for(model, x=None, y=None):
    model = as_saved(model, "judged").model
    return sections(model, None if x is None else evidence.sampled_evidence(model, [(model.inputs.encode(x), y)]))


def test_the_page_has_the_score_of_fit_and_names_noise_copies_and_a_slip(report, ok):
    table = sales(200)
    table.loc[7, "price"] += 150
    table.to_csv("sales.csv", index=False)
    fitted = json.loads(ok(f"fit sales.csv -t price {QUICK} -o model --json"))
    text, found = report("model"), found_for(ridgeless.load("model"))
    scores = found["scores"]["targets"][0]
    assert (scores["rmse"], scores["baseline_rmse"]) == pytest.approx(
        (fitted["left_out_rmse"], fitted["baseline_rmse"])
    )
    assert found["suspects"]["rows"][0]["row"] == 9
    for words in ("clearly better", "area and feet are near duplicates", "noise has no importance", "idan identifier"):
        assert words in text
    assert "New Ross" in text
    assert "scores flatter:" not in text
    assert "100% of the rows match rows that the model was trained on" in report("model", "sales.csv")


def test_an_average_is_scored_as_fit_and_evaluate_score_it(report, ok):
    sales(160).to_csv("sales.csv", index=False)
    sales(80, 1).to_csv("later.csv", index=False)
    fitted = json.loads(ok("fit sales.csv -t price -o model --json"))
    text = report("model")
    assert f"1 is perfect{number(fitted['left_out_score'])}" in text
    assert all(f"{weight:.0%} of the say" in text for weight in fitted["members"].values())
    scored, text = json.loads(ok("evaluate model later.csv --json")), report("model", "later.csv")
    assert f"off by {number(scored['mae'])} on average" in text
    assert f"true value {scored['coverage']:.0%} of the time" in text


@pytest.mark.parametrize(("option", "words"), [("--group shop", "Whole groups"), ("--time day", "the latest rows")])
def test_the_page_says_how_rows_were_left_out(report, ok, option, words):
    sales(120).assign(shop=np.arange(120) % 12, day=pd.date_range("2024-01-01", periods=120)).to_csv("sales.csv")
    fitted = json.loads(ok(f"fit sales.csv -t price {QUICK} {option} -o model --json"))
    text = report("model")
    assert words in text
    assert f"count for more{number(fitted['left_out_rmse'])}" in text


@pytest.mark.filterwarnings("ignore:Column .* of the rows")  # A column that is set to one value has drifted.
def test_an_effect_is_the_mean_prediction_with_the_column_set_in_its_own_units():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"size": rng.lognormal(3, 1.2, 140), "town": rng.choice(["Aix", "Brno", None], 140)})
    x["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * rng.integers(0, 40, 140), "D")
    y = np.log(x["size"]) + 2 * (x["town"] == "Aix") + x["day"].dt.day_of_year / 80
    x.loc[:4, "size"] = np.nan
    steps = ridgeless.TableFeatures(), StandardScaler(), ridgeless.KernelRegressorCV(**SETTLED)
    model = make_pipeline(*steps).fit(x, y)
    panels = {panel["name"]: panel for panel in found_for(model)["effects"]["panels"]}
    tried = {"size": panels["size"]["grid"], "town": [level or None for level, _ in panels["town"]["levels"]]}
    tried["day"] = pd.to_datetime(panels["day"]["grid"], unit="s").round("s")
    assert set(tried["town"]) == {"Aix", "Brno", None}
    assert np.isclose(np.array(tried["size"])[:, None], x["size"].to_numpy()).any(axis=1).all()
    for name, values in tried.items():
        expected = [model.predict(x.assign(**{name: value})).mean() for value in values]
        np.testing.assert_allclose(panels[name]["curves"][0], expected, rtol=1e-5)


def test_coverage_and_calibration_show_a_model_that_is_too_sure():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(size=(900, 2)), rng.normal(0, 0.1, 900)
    model = ridgeless.KernelRegressorCV(**SETTLED).fit(x[:300], (4 * x[:, 0] + noise)[:300])
    assert found_for(model)["reliability"]["rates"]["all"]["rate"] == pytest.approx(0.9, abs=0.03)
    y = (4 * x[:, 0] + noise * np.where(x[:, 0] > 0.8, 6, 0.8))[300:]
    found, (lower, upper) = found_for(model, x[300:], y)["reliability"], model.predict_interval(x[300:]).T
    expected = pd.Series((lower <= y) & (y <= upper)).groupby(pd.qcut(model.predict(x[300:]), 4, labels=False)).mean()
    np.testing.assert_allclose([one["rate"] for one in found["rates"].values()][1:], expected)
    assert found["short"] == ["all", "highest"]

    labels = (3 * x[:, 0]).astype(int)
    model = ridgeless.KernelClassifierCV(**SETTLED).fit(x[:300], labels[:300])
    assert not found_for(model, x[300:], labels[300:])["reliability"]["off"]
    changed = np.where(x[300:, 1] > 0.7, 0, labels[300:])
    found, guesses = found_for(model, x[300:], changed), model.predict(x[300:])
    assert found["reliability"]["off"]
    assert found["scores"]["matrix"] == confusion_matrix(changed, guesses).tolist()
    assert found["scores"]["balanced"] == pytest.approx(balanced_accuracy_score(changed, guesses))


def test_a_few_rows_get_no_verdict_and_an_unknown_class_is_an_error(report):
    ridgeless.save(ridgeless.KernelClassifierCV(**SETTLED).fit(X[:100], CLASSES[:100]), "model")
    np.savez("new.npz", x_train=[[0.0, 0, 0], [1, 1, 1], [0, 1, 1], [1, 0, 0]], y_train=[0, 1, 0, 7])
    text = report("model", "new.npz")
    for words in ("too few rows to say", "right for 75.0%", "1 row(s) have a class that the model does not know"):
        assert words in text


def test_many_given_rows_are_sampled_from_all_batches(monkeypatch):
    monkeypatch.setattr(evidence, "_MOST_GIVEN", 50)
    x = np.arange(300.0)[:, None]
    model = ridgeless.KernelRegressor().fit(x[::30], x[::30, 0]).model_
    found = evidence.sampled_evidence(model, [(part, part[:, 0]) for part in np.split(x, 3)])
    assert (found.n_all, len(found.x), set(found.x[:, 0] // 100)) == (300, 50, {0, 1, 2})
    np.testing.assert_array_equal(found.x, found.truth)


X = np.random.default_rng(0).uniform(size=(260, 3))
NUMBERS, CLASSES, LABELS = 4 * X[:, 0] + X[:, 2] / 2, 1 * (X[:, 0] > 0.5), 1 * (X[:, :2] > 0.5)
NO_ROWS, EVERYTHING = "holds no training rows", "It relies most on column 0"
MODELS = {
    "centres": (ridgeless.KernelRegressorCV(centers=20, **SETTLED), NUMBERS, "keep one score", "has 20 centres"),
    "compressed": (ridgeless.KernelClassifierCV(**SETTLED), CLASSES, NO_ROWS, "Suspects come from the training rows"),
    "local": (ridgeless.LocalRegressor(ridgeless.KernelRegressor(ridge=0.1), cell_size=80), NUMBERS, "local fits", ""),
    "untuned": (ridgeless.KernelRegressor(), NUMBERS, "done for the report", "no intervals"),
    "untuned classes": (ridgeless.KernelClassifier(), CLASSES, "no probabilities", "mean score of 1"),
    "gp": (ridgeless.GPRegressor(optimize=False, noise=0.01), NUMBERS, EVERYTHING, "intervals held"),
    "gp classes": (ridgeless.GPClassifier(optimize=False), CLASSES, "a probability of 1", "a probability of 1"),
    "targets": (ridgeless.KernelRegressorCV(**SETTLED), np.c_[NUMBERS, X[:, 0], 0 * CLASSES], "its 3 targets", ""),
    "labels": (ridgeless.KernelClassifierCV(**SETTLED), LABELS, "of the labels right", "for each label"),
    "77 classes": (ridgeless.KernelClassifierCV(**SETTLED), X[:, 0].argsort().argsort() % 77, "too many classes", ""),
    "drop-in": (ridgeless.KernelRidge(kernel="rbf"), NUMBERS, "cannot say", "clearly better"),
    "normalised": (make_pipeline(Normalizer(), ridgeless.KernelRegressor()), NUMBERS, "to one length", ""),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.usefixtures("brief_searches")
def test_each_kind_of_model_gets_what_its_file_allows(name, report):
    model, y, alone, with_data = MODELS[name]
    model.fit(X[:200], y[:200])
    ridgeless.save(ridgeless.compress(model, 20) if name == "compressed" else model, "model")
    np.savez("new.npz", x_train=X[200:], y_train=y[200:])
    assert alone in report("model")
    text = report("model", "new.npz")
    assert "tested on the 60 rows of new.npz" in text
    assert with_data in text


@pytest.mark.parametrize("name", ["full_metric", "multilabel", "ridge_per_target", "stopped_ntk"])
def test_a_released_model_gets_a_page(name, report):
    text = report(RELEASED / f"{name}.safetensors")
    assert ("stopped short" if name == "stopped_ntk" else "Which columns matter?") in text


def test_free_text_and_sparse_rows_get_a_page(report, ok):
    rng, words = np.random.default_rng(0), ["the", "parcel", "came", "on", "a", "day", "with", "rain", "and", "sun"]
    moods = rng.choice(["good", "bad"], 100)
    reviews = [" ".join([*rng.choice(words, 8), mood]) for mood in moods]
    pd.DataFrame({"review": reviews, "size": rng.random(100), "mood": moods}).to_csv("reviews.csv", index=False)
    ok(f"fit reviews.csv -t mood {QUICK} -o model")
    assert "There is no figure for review" in report("model")

    dump_svmlight_file(sparse.hstack([X[:80], sparse.eye(80, 5000, 4920)]).tocsr(), CLASSES[:80], "wide.libsvm")
    ok(f"fit wide.libsvm {QUICK} -o model")
    assert report("model", "wide.libsvm").count("4,096 features") == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model -o model", "also an input"),
        ("model -o notes.csv", "like report.html"),
        ("model -t price -o report.html", "refers to DATA"),
        ("model unlabelled.csv -o report.html", "price"),
    ],
)
def test_a_mistake_leaves_the_old_page(houses, ok, cli, line, words):
    ok("fit houses.csv -t price --bandwidth 3 --ridge 1 -o model")
    houses.drop(columns="price").to_csv("unlabelled.csv", index=False)
    Path("report.html").write_text("old")
    status, _, err = cli("report", *line.split())
    assert (status, words in err, Path("report.html").read_text()) == (2, True, "old")


@pytest.mark.parametrize(
    ("values", "labels"),
    [([2007, 2009], "2007 2008 2009"), ([0, 5e5], "0 200k 400k"), ([-1e-7, 1e-7], "−1e−07 0 1e−07"), ([0, 0], None)],
)
def test_an_axis_has_few_distinct_labels(values, labels):
    found = [label for _, label in Axis.around(values).ticks]
    assert 2 <= len(set(found)) == len(found) <= 5
    assert labels is None or set(labels.split()) <= set(found)


def test_the_page_fits_a_phone_and_keeps_text_as_text(report, cli):
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("needs Chromium on PATH")
    script, long, hebrew = "<script>alert(1)</script>", "long" * 40, "עיר {{ 7 * 7 }}"
    table, classes = sales(150).drop(columns="feet"), ["<u>$x$</u>", "企鹅" * 20, "\u202eسلام", 'a" b']
    table["town"] = table["town"].replace({"Aix": "<img src=x>", "New Ross": long})
    table["band"] = pd.qcut(table["price"], 4, classes)
    table.rename(columns={"area": script, "town": hebrew, "noise": long}).to_csv("sales.csv", index=False)

    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=program, args=OFFLINE).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        for target, other in ("price", "band"), ("band", "price"):
            assert cli("fit", "sales.csv", "-t", target, "--ignore", other, *QUICK.split(), "-o", "a&lt;b")[0] == 0
            report("a&lt;b")
            page.goto(Path("report.html").resolve().as_uri())
            assert page.title() == "Report on a&lt;b"
            assert page.locator("script, img, u").count() == 0
            for name in (script, hebrew, "<img src=x>"):
                assert page.locator("#effects").get_by_text(name, exact=True).first.is_visible()
            for closed in page.locator("summary").all():
                closed.click()
            for width in 320, 360, 1280:
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                boxes = page.evaluate("[...document.querySelectorAll('text')].map(t => t.getBoundingClientRect())")
                assert boxes
                assert all(box["height"] >= 12 and 0 <= box["left"] < box["right"] <= width for box in boxes)
        assert all(page.get_by_text(name, exact=True).first.is_visible() for name in (classes[0], "\\u202eسلام"))
        assert set(requests) == {page.url}
