"""Tables as loggers, surveys and spreadsheets write them. Python and the command line must read them alike."""

import io
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from training_files import encode, read_file

from ridgeless import InputError, TableFeatures, TableRegressor, load
from ridgeless.files import limits, table
from ridgeless.tables import sample

FIXED = {"bandwidth": 6, "ridge": 0.01}
FIT = "--bandwidth 6 --ridge 0.01 -o model --json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["whole", "in batches"])
def either_size(request, monkeypatch):
    if request.param == "in batches":
        monkeypatch.setattr(limits, "_MOST_WHOLE", 0)
        monkeypatch.setattr(table, "_BLOCK_CELLS", 300)
        monkeypatch.setattr(sample, "_CELLS", 0)
        monkeypatch.setattr(sample, "_FEWEST_ROWS", 120)


def readings(rng, n=140):
    frame = pd.DataFrame(rng.uniform(1, 4, (n, 2)).round(3), columns=["a", "b"])
    return frame.assign(y=(frame.a + frame.b).round(3))


def predicted(ok, path):
    return pd.read_csv(io.StringIO(ok(f"predict model {path}")))["prediction"]


def warnings_of(call, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = call(*arguments)
    return result, [str(warning.message) for warning in caught]


def features_of(frame):
    frame.to_csv("t.csv", index=False)
    return encode(read_file("t.csv"))


@pytest.mark.parametrize("code", [-999, 9999, -32768, 1e30, 4444, "***"])
def test_a_code_among_the_targets_is_a_gap(ok, rng, code):
    clean = readings(rng)
    coded = clean.assign(y=[code if row % 20 == 3 else y for row, y in enumerate(clean.y)])
    coded.to_csv("t.csv", index=False)
    result = json.loads(ok(f"fit t.csv {FIT}"))
    assert result["skipped_rows"] == list(range(5, 142, 20))
    assert code == "***" or "so it is a gap (--missing overrules)" in result["notes"][-1]
    np.testing.assert_allclose(predicted(ok, "t.csv"), clean.y, atol=0.15)
    assert json.loads(ok("evaluate model t.csv --json"))["n_test"] == 133

    model, said = warnings_of(TableRegressor(**FIXED).fit, coded[["a", "b"]], coded.y)
    assert "Skipped 7 row(s)" in said[-1]
    np.testing.assert_allclose(model.predict(clean), load("model").predict(clean), atol=1e-6)
    assert model.score(coded, coded.y) > 0.99


@pytest.mark.usefixtures("either_size")
def test_a_code_that_columns_share_is_a_gap_in_each(rng):
    lows, highs = [-2, 10, 700, 0.1, 3], [40, 90, 2000, 300, 9]
    gaps = pd.DataFrame(rng.uniform(lows, highs, (300, 5)).round(2), columns=list("abcdy"))
    gaps[list("abcd")] = gaps[list("abcd")].mask(rng.random((300, 4)) < 0.1)
    np.testing.assert_allclose(features_of(gaps.fillna(-200))[1], features_of(gaps)[1])
    gaps.fillna(-200).to_csv("t.csv", index=False)
    assert any(note.startswith("-200 lies far outside the other values of 'a'") for note in read_file("t.csv").notes)


@pytest.mark.usefixtures("either_size")
def test_a_code_in_one_target_of_many_is_found(rng):
    frame = readings(rng, 2000)
    frame.loc[1777, "y"] = -9999
    frame.to_csv("t.csv", index=False)
    assert read_file("t.csv").skipped == [1779]


def test_missing_names_the_gaps_and_overrules_the_guess(ok, cli, rng):
    frame = readings(rng).astype(object)
    frame.loc[:4, "y"] = -999
    frame.loc[5:9, "a"] = "ERR"
    frame.loc[10:14, "b"] = -1
    frame.to_csv("t.csv", index=False)
    assert "--missing" in cli("fit", "t.csv")[2]
    result = json.loads(ok(f"fit t.csv --missing ERR,-1.0 {FIT}"))
    assert result["n_train"] == 140
    assert "5 missing" in result["columns"]["a"]
    assert "5 missing" in result["columns"]["b"]
    model = TableRegressor(missing=["ERR", -1], **FIXED).fit(frame[["a", "b"]], frame.y.astype(float))
    np.testing.assert_allclose(model.predict(frame), predicted(ok, "t.csv"))
    np.testing.assert_allclose(model.predict(frame), load("model").predict(frame))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.choice([0, 1, 10, 100, 1000], 500),
        lambda rng: np.where(rng.random(500) < 0.3, 0, rng.uniform(1000, 1010, 500)),
        lambda rng: np.where(rng.random(500) < 0.3, -100, rng.uniform(10, 500, 500)),
        lambda rng: np.where(rng.random(500) < 0.02, 99_999, rng.integers(40_000, size=500)),
        lambda rng: rng.lognormal(0, 2, 100).repeat(5),
        lambda rng: np.r_[np.zeros(485), np.arange(12), 255, 255, 255],
        lambda rng: rng.integers(18, 100, 500),
    ],
)
def test_real_extremes_are_no_codes(rng, draw):
    (column,) = TableFeatures().fit(pd.DataFrame({"a": draw(rng)})).columns_
    assert not column.type.gaps


@pytest.mark.parametrize("second", [",Response,Response,Response", ",Antwort,Antwort,Antwort", ',Response,Tea,"Other"'])
def test_a_second_row_of_headings_is_skipped(rng, second):
    rows = [f"{10_000 + 7 * row},{','.join(rng.choice(['Yes', 'No'], 3))}" for row in range(30)]
    Path("t.csv").write_text("\n".join(["Respondent ID,Q1,Q2,y", second, *rows]))
    training = read_file("t.csv")
    assert training.target.names == ["No", "Yes"]
    assert "Skipped row 2: a second row of headings." in training.notes


@pytest.mark.parametrize("n_sensors", [1, 5, 9, 20])
def test_the_header_is_the_line_that_fits_the_data(rng, n_sensors):
    names = [f"T_{place}" for place in range(n_sensors)]
    lines = [
        '"TOA5","Ridge","CR1000","48211","CR1000.Std.32","CPU:met.CR1","5120","Hourly"',
        ",".join(["TIMESTAMP", "RECORD", *names, "y"]),
        ",".join(["TS", "RN", *["Deg C"] * n_sensors, "%"]),
        ",".join(['""', '""', *["Avg"] * n_sensors, "Smp"]),
    ]
    values = rng.uniform(size=(20, n_sensors + 1)).round(2)
    lines += [f'"2021-06-01 {row:02}:00:00",{row},{",".join(map(str, values[row]))}' for row in range(20)]
    Path("t.dat").write_text("\n".join(lines))
    training = read_file("t.dat")
    np.testing.assert_array_equal(training.dataset.y_train, values[:, -1])
    assert list(training.dataset.x_train) == ["TIMESTAMP", "RECORD", *names]


def test_a_header_with_an_empty_last_column_is_no_loggers_line():
    Path("t.csv").write_text("wind,y,remarks\nknots,degrees,\n" + "".join(f"{row**2},{row}.5,\n" for row in range(9)))
    assert list(read_file("t.csv").dataset.x_train) == ["wind", "remarks"]


@pytest.mark.parametrize("line", ["fit t.csv -t z", "fit t.csv --group z", "predict model other.csv", "fit other.csv"])
def test_a_missing_column_points_to_the_header_row(ok, cli, rng, line):
    readings(rng, 20).to_csv("t.csv", index=False)
    Path("other.csv").write_text("p,q\n1,2\n")
    ok(f"fit t.csv {FIT}")
    assert "--header-row" in cli(*line.split())[2]


@pytest.mark.parametrize(
    "form",
    ["%Y%m%d:%H%M", "%Y%m%dT%H%M%SZ", "%Y%m%d_%H%M%S", "%Y%m%d%H%M", "%Y:%m:%d %H:%M:%S", "%d/%b/%Y:%H:%M:%S +0000"],
)
def test_compact_times_are_dates(form):
    times = pd.date_range("2021-06-01 08:00", periods=40, freq="430min")
    pd.DataFrame({"at": times.strftime(form), "y": np.arange(40.0) ** 2}).to_csv("t.csv", index=False)
    np.testing.assert_array_equal(read_file("t.csv").dataset.x_train["at"].values, times)


def test_numbers_of_orders_are_no_times():
    orders = pd.DataFrame({"order": [f"20210601_{row % 80:04}" for row in range(160)]})
    assert TableFeatures().fit(orders).columns_[0].kind == "category"


@pytest.mark.parametrize(
    ("name", "first", "step"),
    [("day", 45304, 1), ("Order Date", 45304, 1), ("timestamp", 1_705_104_000, 86_400)],
)
@pytest.mark.usefixtures("either_size")
def test_numbers_under_the_name_of_a_date_are_dates(name, first, step):
    days = np.arange(0, 800, 5)
    numbered = pd.DataFrame({name: first + step * days, "sales per day": 45_000 + days % 7, "y": np.sin(days)})
    dated = numbered.assign(**{name: pd.Timestamp("2024-01-13") + pd.to_timedelta(days, "D")})
    np.testing.assert_allclose(features_of(dated)[1], features_of(numbered)[1])
    (note,) = [note for note in read_file("t.csv").notes if "read as dates" in note]
    assert name in note
    with pytest.warns(UserWarning, match="read as dates"):
        features = TableFeatures().fit(numbered)
    np.testing.assert_array_equal(features.transform(dated), features.transform(numbered))


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize("library", ["pandas", "polars", "text"])
def test_clock_times_are_in_the_zone_of_training(ok, cli, zone, library):
    times = pd.date_range("2024-01-01", periods=90, freq="79h", tz=zone)
    zoned = pd.DataFrame({"at": times})
    forms = {"pandas": zoned, "polars": pl.from_pandas(zoned), "text": zoned.astype(str)}
    model = TableRegressor(**FIXED).fit(forms[library], times.hour.to_numpy(float))
    clocks = pd.DataFrame({"at": times.tz_localize(None)})
    with pytest.warns(UserWarning, match="no zone"):
        np.testing.assert_array_equal(model.predict(clocks), model.predict(zoned))
    np.testing.assert_array_equal(model.predict(pd.DataFrame({"at": times.tz_convert("UTC")})), model.predict(zoned))

    zoned.assign(y=times.hour).to_csv("t.csv", index=False)
    clocks.to_csv("clocks.csv", index=False)
    ok(f"fit t.csv {FIT}")
    assert "no zone" in cli("predict", "model", "clocks.csv")[2]
    np.testing.assert_allclose(predicted(ok, "clocks.csv"), model.predict(zoned))


@pytest.mark.parametrize(
    ("name", "order", "kept"),
    [
        ("day", None, True),
        ("dose", None, True),
        ("dose", "shuffled", False),
        ("pos", "y", False),
        ("pos", ["town", "y"], False),
        ("pos", "area", False),
        ("No", None, False),
        ("row_id", None, False),
        ("Unnamed: 0", None, False),
    ],
)
@pytest.mark.usefixtures("either_size")
def test_a_counter_is_kept_only_if_it_measures_something(rng, name, order, kept):
    frame = pd.DataFrame({"area": rng.random(300), "town": rng.choice(["Aix", "Brno"], 300)})
    frame["y"] = (3 * np.sin(np.arange(300) / 40) + 2 * frame.area).mask(rng.random(300) < 0.03)
    if order:
        frame = frame.sample(frac=1, random_state=0) if order == "shuffled" else frame.sort_values(order)
    frame.insert(0, name, np.arange(300))
    encoding, _ = features_of(frame)
    assert list(encoding.dropped) == ([] if kept else [name])


def test_a_counter_in_a_file_that_is_sorted_by_class_is_dropped_with_a_warning(rng):
    frame = pd.DataFrame({"pos": np.arange(90), "area": rng.random(90)})
    assert "pos" in TableFeatures().fit(frame, np.repeat(["b", "c", "a"], 30)).dropped_
    with pytest.warns(UserWarning, match=r"Dropped the column\(s\) 'pos' \(row numbers\)"):
        TableRegressor(**FIXED).fit(frame, np.sort(rng.random(90)))


@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["AB", "Ab", "aB", "cc"]])
@pytest.mark.usefixtures("either_size")
def test_spellings_that_the_target_tells_apart_stay_apart(ok, rng, levels):
    dose = rng.integers(len(levels), size=200)
    frame = pd.DataFrame({"gene": np.array(levels)[dose], "town": rng.choice(["Rome", "ROME", "Oslo"], 200)})
    frame.assign(y=dose + rng.normal(0, 0.15, 200)).to_csv("t.csv", index=False)
    assert json.loads(ok(f"fit t.csv {FIT}"))["columns"]["town"] == "2 categories"
    np.testing.assert_allclose(predicted(ok, "t.csv"), dose, atol=0.1)
    model = TableRegressor(**FIXED).fit(frame, pd.read_csv("t.csv").y)
    np.testing.assert_allclose(model.predict(frame), dose, atol=0.1)


def test_spellings_that_a_type_lists_or_that_are_all_the_classes_stay_apart():
    genes = ["AA", "Aa", "aa", "AA"]
    names = TableFeatures().fit(pd.DataFrame({"g": pd.Categorical(genes)})).get_feature_names_out()
    assert list(names) == ["g=AA", "g=Aa", "g=aa"]
    pd.DataFrame({"a": [1, 2, 4, 8], "y": genes}).to_csv("t.csv", index=False)
    assert read_file("t.csv").target.names == ["AA", "Aa", "aa"]


@pytest.mark.parametrize(("count", "unit"), [(16, 0.001), (16, 0.3), (40, 0.01), (100, 0.01)])
def test_a_numbered_column_in_small_units_is_not_lost(rng, count, unit):
    frame = pd.DataFrame(rng.standard_normal((140, count))).add_prefix("x")
    frame["x3"] *= unit
    assert TableFeatures().fit_transform(frame)[:, 3].std() == pytest.approx(1)


@pytest.mark.parametrize("cells", [{"a": ["1,250"], "b": ["0,5"]}, {"a": ["1,250", "0,5"], "b": ["0,5", "1,250"]}])
def test_other_cells_settle_a_decimal_mark_in_python_too(ok, rng, cells):
    (readings(rng) - 1).to_csv("t.csv", index=False)
    ok(f"fit t.csv {FIT}")
    pd.DataFrame(cells).to_csv("new.csv", sep=";", index=False)
    expected = load("model").predict(pd.DataFrame(cells).map(lambda cell: float(cell.replace(",", "."))))
    np.testing.assert_allclose(load("model").predict(pd.DataFrame(cells)), expected)
    np.testing.assert_allclose(predicted(ok, "new.csv"), expected)


@pytest.mark.parametrize("change", [{"lat": 0}, {"lat": np.nan}, {"town": "Lima"}, {"town": None}])
def test_python_warns_of_what_the_command_line_notes(ok, cli, rng, change):
    frame = readings(rng).assign(lat=rng.uniform(47, 48, 140), town=rng.choice(["Aix", "Brno"], 140))
    frame.to_csv("t.csv", index=False)
    ok(f"fit t.csv {FIT}")
    load("model").predict(frame)
    new = frame[2:3].assign(**change)  # A file's first row of data is its row 2.
    new.to_csv("new.csv", index=False)
    _, (said,) = warnings_of(load("model").predict, new)
    assert cli("predict", "model", "new.csv")[2] == f"note: {said}\n"


@pytest.mark.parametrize("form", [list, np.array, lambda row: str(row.tolist()), str])
@pytest.mark.usefixtures("either_size")
def test_a_column_of_vectors_is_its_entries(ok, rng, form):
    block = rng.standard_normal((60, 20)).round(3)
    frame = pd.DataFrame({"emb": pd.Series(list(map(form, block)), dtype=object), "y": block[:, :3].sum(axis=1)})
    model = TableRegressor(**FIXED).fit(frame[["emb"]], frame.y)
    apart = pd.DataFrame(block).add_prefix("x")
    expected = TableRegressor(**FIXED).fit(apart, frame.y).predict(apart)
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-6)

    path = "t.csv" if isinstance(frame.emb[0], str) else "t.parquet"
    getattr(frame, f"to_{path[2:]}")(path, index=False)
    ok(f"fit {path} {FIT}")
    np.testing.assert_allclose(predicted(ok, path), expected, atol=1e-4)
    np.testing.assert_allclose(load("model").predict(frame), expected, atol=1e-4)
    with pytest.raises(InputError, match=r"row 0, column 'emb'.*not a vector of 20"):
        load("model").predict(pd.DataFrame({"emb": [form(np.zeros(21))]}))


@pytest.mark.usefixtures("either_size")
def test_categories_that_recur_only_outside_the_sample_are_no_identifier(rng):
    frame = readings(rng, 6000).assign(street=[f"s{row % 3000}" for row in range(6000)])
    encoding, _ = features_of(frame.assign(ticket=[f"t{row}" for row in range(6000)]))
    assert list(encoding.dropped) == ["ticket"]
