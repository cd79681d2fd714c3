"""What training learns of a column holds for every later batch, from any library."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from ridgeless import KernelRegressor, TableFeatures, load, save

LIBRARIES = {
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "pyarrow": pa.table,
    "record batch": pa.RecordBatch.from_pydict,
}
MIXED = {
    "a": [1.5, None, 3.0, 4.5],
    "b": [10, 30, None, 20],
    "town": ["Aix", None, "Brno", "Aix"],
    "lift": [True, False, None, True],
    "day": pd.date_range("2025-01-01", periods=4, freq="9D").date.tolist(),
    "wait": pd.to_timedelta([1, 5, 2, 90], unit="min").to_pytimedelta().tolist(),
}


def column(cells):
    return pd.DataFrame({"c": pd.Series(cells, dtype=object)})


def kinds(features):
    return {column.name: column.kind for column in features.columns_}


@pytest.mark.parametrize("library", LIBRARIES)
def test_any_frame_keeps_its_names_and_types(library):
    features, plain = TableFeatures().fit(LIBRARIES[library](MIXED)), TableFeatures().fit(pd.DataFrame(MIXED))
    assert kinds(features) == kinds(plain)
    swapped = LIBRARIES[library](dict(reversed(MIXED.items())))
    np.testing.assert_allclose(features.transform(swapped), plain.transform(pd.DataFrame(MIXED)))


def test_declared_categories_stay_categories():
    frame = pl.DataFrame({"c": pl.Series(["1", "2", "3"], dtype=pl.Categorical)})
    assert kinds(TableFeatures().fit(frame)) == kinds(TableFeatures().fit(frame.to_arrow())) == {"c": "category"}


@pytest.mark.parametrize(
    ("training", "alone", "meaning"),
    [
        (["0,5", "2,25", "7"], "1,234", 1.234),
        (["0,5", "2,25", "7"], "1.234", 1234),
        (["0.5", "2.25", "7"], "1,234", 1234),
        (["23/04/2025", "01/01/2025"], "03/04/2025", pd.Timestamp("2025-04-03")),
        (["04/23/2025", "01/01/2025"], "03/04/2025", pd.Timestamp("2025-03-04")),
        (["5 min", "20 min", "45 min"], "2 h", 120),
        (["1h 30min", "45min", "2h"], "1:15", 1.25),
        (["1 days 02:00:00", "0 days 00:30:00"], "90 min", 1.5),
        (["PT1H30M", "P1D", "PT5M"], pd.Timedelta(hours=3), 3),
        (["2h 5m", "1h 10m", "50m"], "30m", 0.5),
        (["998 CC", "1248 CC", "1498 CC"], "1300 cc", 1300),
        (["74 bhp", "103.5 bhp", "null bhp", " bhp", "90 bhp", "88 bhp"], "80 bhp", 80),
        (["23.4 kmpl", "21.1 kmpl", "17 kmpl"], "20 kmpl", 20),
        (["5.1 l/100km", "7 l/100km", "9 l/100km"], "6 l/100km", 6),
        (["1 year", "4 years", "10 years"], "2 years", 2),
    ],
)
def test_the_training_schema_settles_a_lone_cell_even_after_saving(training, alone, meaning, tmp_path):
    model = make_pipeline(TableFeatures(), KernelRegressor(ridge=1)).fit(column(training), np.arange(len(training)))
    save(model, tmp_path / "model")
    for features in (model[0], load(tmp_path / "model")[0]):
        assert kinds(features) != {"c": "category"}
        np.testing.assert_allclose(features.transform(column([alone])), features.transform(column([meaning])))


def test_another_unit_is_refused_with_no_flag():
    with pytest.raises(ValueError, match="row 0, column 'c'") as error:
        TableFeatures().fit(column(["5 kg", "7 kg"])).transform(column(["500 g"]))
    assert "--" not in str(error.value)


def test_a_batch_that_proves_another_order_of_dates_is_read_so_with_a_warning():
    features = TableFeatures().fit(column(["23/04/2025", "01/01/2025"]))
    with pytest.warns(UserWarning, match="read as mdy, and in training as dmy"):
        found = features.transform(column(["03/04/2025", "04/23/2025"]))
    np.testing.assert_array_equal(found, features.transform(column(["2025-03-04", "2025-04-23"])))


@pytest.mark.parametrize(
    ("training", "later"),
    [
        ([True, False], [1.0, 0.0]),
        (["TRUE", "FALSE"], [1, 0]),
        (["yes", "no"], [True, False]),
        ([1, 0], ["True", "False"]),
        (["02134", "90210"], [2134, 90210]),
        (["1.50", "a", "b", "+2", "c"], [1.5, "a", "b", 2.0, "c"]),
        (["1e3", "a", "b"], [1000.0, "a", "b"]),
        ([None, "Brick"], ["None", "Brick"]),
    ],
)
def test_a_level_survives_a_change_of_type(training, later):
    features = TableFeatures().fit(column(training))
    np.testing.assert_array_equal(features.transform(column(later)), features.transform(column(training)))


@pytest.mark.parametrize("levels", [["None", "Brick", "Steel"], ["01", "1", "001"]])
def test_what_read_csv_cannot_keep_is_warned_of(levels, cli, tmp_path):
    text = "garage,area,y\n" + "".join(f"{levels[row % 3]},{row**2 % 7},{row % 3}.5\n" for row in range(12))
    (path := tmp_path / "t.csv").write_text(text)
    assert cli("fit", path, "--bandwidth", 3, "--ridge", 0.1, "-o", tmp_path / "m")[0] == 0
    with pytest.warns(UserWarning, match="'garage'.*read_csv"):
        load(tmp_path / "m").predict(pd.read_csv(path))
    printed = pd.read_csv(io.StringIO(cli("predict", tmp_path / "m", path)[1]))["prediction"]
    np.testing.assert_allclose(
        load(tmp_path / "m").predict(pd.read_csv(path, dtype=str, keep_default_na=False)), printed
    )


def test_a_target_flag_is_scored_as_ones_and_zeros(cli, tmp_path):
    table = pd.DataFrame({"x": np.arange(12) ** 2, "y": np.arange(12) > 5})
    table.to_csv(tmp_path / "t.csv", index=False)
    cli("fit", tmp_path / "t.csv", "--bandwidth", 3, "--ridge", 0, "-o", tmp_path / "m")
    assert load(tmp_path / "m").score(table, table["y"].astype(float)) == 1


@pytest.mark.parametrize("fields", [False, True])
def test_masked_means_missing(fields):
    x = np.array([[1.0, 5], [-9999, 7], [4, 6], [2, -9999]])
    masked = np.ma.masked_equal(x, -9999)
    masked = masked.view([("0", float), ("1", float)])[:, 0] if fields else masked
    expected = TableFeatures().fit_transform(np.where(x == -9999, np.nan, x))
    np.testing.assert_array_equal(TableFeatures().fit_transform(masked), expected)


def test_a_masked_target_is_not_averaged():
    table = pd.DataFrame({"c": [f"street {row % 40}" for row in range(120)]})
    with pytest.raises(ValueError, match="y has missing values"):
        TableFeatures().fit(table, np.ma.masked_equal([-9999.0, *range(119)], -9999))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_errors_are_no_feature(dtype):
    shares = np.random.default_rng(0).dirichlet(np.ones(7), 50).astype(dtype)
    table = pd.DataFrame({"sum": shares.sum(axis=1), "tiny": 1e-20 * shares[:, 0], "stamp": 10**15 + np.arange(50) % 2})
    assert table["sum"].nunique() > 1
    assert TableFeatures().fit(table).dropped_ == {"sum": "constant"}


@pytest.mark.parametrize("name", ["zipcode", "ZIP", "billing_zip", "Postal Code", "postcode", "areaCode", "PLZ"])
def test_codes_are_categories(name):
    table = pd.DataFrame(dict.fromkeys([name, "lines of code", "unzip"], [98001, 98050, 98103] * 4))
    assert kinds(TableFeatures().fit(table)) == {name: "category", "lines of code": "number", "unzip": "number"}


@pytest.mark.parametrize(
    "cells",
    [
        ["1 years", "2 years", "3 years", "4 years", "5-7 years", "<2 years", ">10 years"],
        ["1 year", "2 years", "3 years", "10+ years", "< 1 year"],
        ["5 kg", "6 kg", "7 kg", "8 to 10 kg", "over 10 kg"],
        ["0", "1", "2", "3+"],
        ["2", "3", "4", "5more"],
    ],
)
def test_bands_are_categories(cells):
    assert kinds(TableFeatures().fit(column(cells * 3))) == {"c": "category"}


@pytest.mark.parametrize("cells", [["1", "2", "tall"], ["1,234"], ["03/04/2025"], [[1], [2]]])
def test_no_message_names_a_flag_in_python(cells):
    with pytest.raises(ValueError, match="column 'c'") as error:
        TableFeatures().fit(column(cells))
    assert "--" not in str(error.value)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_features_have_names(output, tmp_path):
    table, y = pd.DataFrame(MIXED)[["a", "town"]], np.arange(4.0)
    names = ["a", "a:missing", "town=", "town=aix", "town=brno"]
    model = make_pipeline(TableFeatures(), KernelRegressor()).set_output(transform=output).fit(table, y)
    assert list(model[:-1].get_feature_names_out()) == list(model[0].transform(table).columns) == names
    save(model, tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(table), y, atol=1e-9)
    inside = make_column_transformer((TableFeatures(), ["a"]), verbose_feature_names_out=False).fit(table)
    assert list(inside.get_feature_names_out()) == names[:2]


@pytest.mark.parametrize(
    "setting",
    [
        {"transform_output": "pandas"},
        {"transform_output": "polars"},
        {"enable_metadata_routing": True},
        {"array_api_dispatch": True},
        {"assume_finite": True},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*all but gives the target")
def test_global_settings_change_no_prediction(setting):
    folder = Path(__file__).parent.parent / "storage/format-1"
    table = pd.DataFrame({"c": [f"street {row % 40}" for row in range(120)], "x": np.arange(120) ** 2 % 17})
    y = np.arange(120.0) % 40

    def predictions():
        pipeline = make_pipeline(TableFeatures(), KernelRegressor(ridge=1)).fit(table, y)
        loaded = load(folder / "table.safetensors").set_params(categorical=["c"], keep=["c"])
        return pipeline.predict(table), loaded.fit(table, y > 20).predict(table)

    expected = predictions()
    with sklearn.config_context(**setting):
        np.testing.assert_allclose(np.array(predictions(), float), np.array(expected, float))
