import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ridgeless import KernelRegressor, TableFeatures
from ridgeless.tables.encoders import Cycle, Missing, Number, OneHot, TargetMean

# The export must agree on just those cells of which `predict` warns.
pytestmark = pytest.mark.filterwarnings("ignore:Column .* has (gaps|categories that)")


def fitted(table, *steps):
    y = np.random.default_rng(0).standard_normal(len(table))
    return make_pipeline(TableFeatures(), *steps, KernelRegressor(dtype="float64")).fit(table, y)


def mixed(seed, n=600):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": rng.normal(1e9, 1, n),
            "income": rng.standard_cauchy(n),
            "fee": np.where(rng.random(n) < 0.65, 0, rng.integers(1, 41 + 9 * seed, n) / 10),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 10**8, n), "s"),
            "town": rng.choice(["Aix", "Brno", "Cork", "Dijon"][: 3 + seed], n),
            "street": [f"Rue {number}" for number in rng.integers(0, 400 + 50 * seed, n)],
        }
    )
    return table.mask(rng.random(table.shape) < 0.05)


def as_inputs(table):
    texts = {name: table[name].fillna("").to_numpy(object) for name in ("town", "street")}
    seconds = (table["sold"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    return {name: table[name].to_numpy() for name in ("area", "income", "fee")} | texts | {"sold": seconds}


@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_every_encoder(exported, steps):
    model = fitted(mixed(0), *steps)
    used = {column.name: set(map(type, column.encoders)) for column in model[0].columns_}
    assert used["fee"] == {Number, TargetMean, Missing}
    assert used["street"] == {TargetMean}
    assert used["town"] == {OneHot}
    assert Cycle in used["sold"]
    table, run = pd.concat([mixed(0), mixed(1)]), exported(model)
    np.testing.assert_allclose(run(as_inputs(table))["prediction"], model.predict(table), atol=1e-8)
    assert run(as_inputs(table[:0]))["prediction"].shape == (0,)


@pytest.mark.parametrize(
    ("trained", "others"),
    [
        (["New York", "McAllen", " padded ", "a.b (c)", "x|y\\", None], ["NEW\u00a0 york\t", "aXb (c)", "x", "N/A"]),
        (["Île-de-France", "Große Straße", "ΟΔΟΣ", "Οδός", "İzmir", "Москва"], ["I\u0302LE-de-france", "москва", ""]),
        (["m²", "µg", "（株）東京", "Brand™", "½ day", "wait…", "A&B #1 ~x"], ["M2", "(株)東京", "brandTM", "東京"]),
        (["02134", "10001", "K1A", "1.5"], ["2134", "2134.0", "10001.00", "1", "k1a", "nan"]),
        (["01", "1", "x"], ["1.0", "01.0", "true"]),
        (["Yes", "No", "Maybe", None], ["True", "0", "1.0", "None", "<NA>", "?"]),
        (["None", "Some", None], ["none", "", "null"]),
    ],
)
def test_spellings(exported, trained, others):
    model = fitted(pd.DataFrame({"kind": pd.Categorical(trained)}))
    cells = np.array([cell or "" for cell in trained + others], dtype=object)
    expected = model.predict(pd.DataFrame({"kind": cells}))
    assert len(set(expected[: len(trained)].round(6))) == len(trained)
    np.testing.assert_allclose(exported(model)({"kind": cells})["prediction"], expected, atol=1e-9)


def test_a_gap_is_no_unseen_category(exported):
    table = pd.DataFrame({"sex": ["female", "male", None] * 3})
    model = make_pipeline(TableFeatures(), KernelRegressor(dtype="float64")).fit(table, [1.0, 2.0, 9.0] * 3)
    found = exported(model)({"sex": np.array(["female", "male", "", "other"], dtype=object)})["prediction"]
    np.testing.assert_allclose(found[:3], [1, 2, 9])
    assert found[3] < 6


def test_letter_case_and_codes_for_a_gap(exported):
    table = pd.DataFrame({"gene": pd.Categorical(["AA", "Aa", "aa", "Bb"] * 2), "x": [1, 2, -1, 4, 5, -1, 7, 9.0]})
    model = make_pipeline(TableFeatures(missing=-1), KernelRegressor(dtype="float64")).fit(table, np.arange(8.0))
    genes = np.array([" AA", "Aa", "aa", "BB", "AA", "Aa", "aa", "aA"], dtype=object)
    found = exported(model)({"gene": genes, "x": table["x"].to_numpy()})["prediction"]
    np.testing.assert_allclose(found[:7], np.arange(7), atol=1e-8)
    np.testing.assert_allclose(found, model.predict(table.assign(gene=genes)), atol=1e-8)


def test_a_column_may_have_any_name(exported):
    table = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=["prediction", "_0", "größe (m²)"])
    model = fitted(table)
    found = exported(model)({name: column.to_numpy() for name, column in table.items()})
    np.testing.assert_allclose(found["prediction_"], model.predict(table), atol=1e-9)


def test_thousands_of_categories_stay_within_the_matcher(exported, capfd):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list(letters), 9)) for letters in ["aosKZ", "жДЯбЮ", "東京都市区"] for _ in range(700)]
    table = pd.DataFrame({"street": [f"Street of {word}" for word in words * 2]})
    model = make_pipeline(TableFeatures(), KernelRegressor(centers=40, ridge=1.0)).fit(table, rng.random(len(table)))
    found = exported(model)({"street": table["street"][: len(words)].to_numpy(object)})["prediction"]
    np.testing.assert_allclose(found, model.predict(table[: len(words)]), atol=1e-7)
    assert not capfd.readouterr().err
