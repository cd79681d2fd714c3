"""A compressed model, and its export, neither name a rare level or word nor give it a value of its own."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ridgeless import KernelRegressor, TableClassifier, TableFeatures, TableRegressor, compress, load, save
from ridgeless.files import limits
from ridgeless.fitting import compression
from ridgeless.fitting.average import evidence

pytestmark = pytest.mark.filterwarnings("ignore:.*(at the edge|seldom or never saw|near copies)")


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evidence, "BATCH", 64)
    monkeypatch.setattr(evidence, "STEPS", 10)
    monkeypatch.setattr(compression, "_FEWEST_ROWS", 600)


def staff():
    rng = np.random.default_rng(0)
    email = [f"person{number}@example.org" for number in [*range(260), *range(40)]]
    grade = ["Chairwoman"] + ["Surgeon"] * 4 + ["Pilot"] * 5 + list(rng.choice(["Clerk", "Driver"], 290))
    frame = pd.DataFrame({"email": email, "grade": grade, "years": rng.uniform(0, 30, 300)})
    pay = 30_000 * np.exp(frame.years / 15 + rng.normal(0, 0.1, 300)) + 50_000 * (frame.grade == "Pilot")
    return frame, pay


def text_of(path):
    return Path(path).read_bytes().decode("latin-1").lower()


@pytest.mark.parametrize("in_batches", [False, True])
def test_the_commands_keep_no_rare_level_and_say_what_they_hold(cli, monkeypatch, in_batches):
    if in_batches:
        monkeypatch.setattr(limits, "_MOST_WHOLE", 0)
    frame, pay = staff()
    frame.assign(y=pay).to_csv("staff.csv", index=False)
    said = cli("fit", "staff.csv", "-o", "model")[1]
    assert "all the training rows" in said
    assert "265 categories or amounts, 262 of them seen in under 5 rows" in said
    compressed = cli("compress", "model", "--centers", 20, "-o", "small")[1]
    assert "262 categories or amounts seen in under 5 rows" in compressed
    exported = json.loads(cli("export", "small", "-o", "small.onnx", "--json")[1])
    assert "the names of 3 categories or amounts, none seen in under 5 rows" in exported["holds"]
    assert all(line in compressed for line in exported["holds"])
    assert "person" in text_of("model")
    for path in ("small", "small.onnx"):
        assert not any(part in text_of(path) for part in ("person", "erson", "example", "hairwoman", "urgeon"))
    assert "pilot" in text_of("small")

    small = load("small")
    strangers = frame.assign(email="new@example.org", grade=frame.grade.replace(["Chairwoman", "Surgeon"], "New"))
    np.testing.assert_array_equal(small.predict(frame), small.predict(strangers))
    assert small.score(frame, pay) > 0.85
    assert cli("report", "small", "staff.csv", "-o", "page.html")[0] == 0


def test_no_extreme_value_and_no_row_order_is_left():
    frame, pay = staff()
    model = TableRegressor().fit(frame, (pay / 30_000) ** 4)
    assert model.transform_ != "none"
    save(model, "model")
    save(small := compress(model, 20), "small")
    years = model.features_.transform(frame)[:, -1]
    for extreme in (years.min(), years.max(), model.model_.function.mixture.transform.high):
        assert f"{extreme:.8f}"[:7] in text_of("model")
        assert f"{extreme:.8f}"[:7] not in text_of("small")
    assert (np.diff(small.model_.validation.errors[:, 0]) >= 0).all()
    blank = [":blank" in name or "email" in name for name in small.features_.get_feature_names_out()]
    assert sum(blank) == 3
    assert not small.X_fit_[:, blank].any()


def test_a_pipeline_with_a_scaler_and_a_trend_keeps_no_rare_level():
    frame, pay = staff()
    model = make_pipeline(TableFeatures(), StandardScaler(), KernelRegressor(ridge=1, trend="linear"))
    small = compress(model.fit(frame[["grade", "years"]], pay), 20)
    with pytest.warns(UserWarning, match="seldom or never saw"):
        np.testing.assert_array_equal(small.predict(frame[:5]), small.predict(frame[:5].assign(grade="New")))
    np.testing.assert_allclose(small.predict(frame[5:]), model.predict(frame[5:]), atol=0.2 * pay.std())


def test_a_level_is_counted_in_all_its_rows_although_they_repeat():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": rng.choice(list("abcdefgh"), 200), "site": rng.choice(["x", "y"], 200)})
    model = TableClassifier(bandwidth=2, ridge=0.1).fit(frame, frame.arm < "d")
    assert (compress(model, 12).predict(frame) == (frame.arm < "d")).all()


def test_rare_words_go_and_common_ones_still_count():
    rng = np.random.default_rng(0)
    words = rng.choice(["good", "poor", "fine", "late", "kind", "rude"], (200, 6))
    notes = pd.DataFrame({"note": [" ".join(row) + " quimby" * (place < 4) for place, row in enumerate(words)]})
    y = (words == "good").sum(axis=1)
    save(model := TableRegressor(bandwidth=4, ridge=0.1).fit(notes, y), "model")
    save(compress(model, 20), "small")
    assert "quimby" in text_of("model")
    assert not any(piece in text_of("small") for piece in ("quim", "imby"))
    assert load("small").score(notes, y) > 0.85


def test_an_isolated_row_does_not_become_a_centre(monkeypatch):
    monkeypatch.setattr(compression, "move_centres", lambda function, *_: function.centres)
    x = np.random.default_rng(0).standard_normal((700, 2))
    x[:6] *= 40
    small = compress(KernelRegressor(ridge=0.1).fit(x, x[:, 0]), 70)
    assert small.compression_.n_kept_rows == 0
    assert small.compression_.n_lone_centers > 0


def test_an_old_file_loses_the_levels_that_it_does_not_show_to_be_common():
    model = load(Path(__file__).parent.parent / "released/files/acd755c/command_many_categories.safetensors")
    counts = dict(zip(model.features_.get_feature_names_out(), model.X_fit_.sum(axis=0), strict=True))
    common = {name for name, count in counts.items() if "=" in name and count >= 5}
    names = {f"{column.name}={level}" for column in compress(model, 5).features_.columns_ for level in column.levels}
    assert {name for name in names if not name.endswith("=")} == {name for name in common if not name.endswith("=")}
