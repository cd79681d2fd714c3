import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ridgeless import KernelRegressorCV, TableFeatures


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_numbers_are_standardised_whatever_their_units(rng):
    x = rng.uniform(size=(200, 3))
    features = TableFeatures().fit_transform(pd.DataFrame(x * [1e-200, 1, 1e200] + [0, 1e6, 0], columns=list("abc")))
    np.testing.assert_allclose(features, StandardScaler().fit_transform(x), atol=1e-6)


def test_an_outlier_does_not_flatten_the_other_rows(rng):
    x = np.r_[rng.standard_normal(499), 1e9]
    features = TableFeatures().fit_transform(pd.DataFrame({"a": x}))[:, 0]
    assert features[:-1].std() > 0.4
    np.testing.assert_array_equal(features.argsort(), x.argsort())


def test_missing_cells_and_unseen_categories():
    train = pd.DataFrame({"size": [1, 2, 3, None], "town": ["Rome", " rome", "Oslo", None]})
    features = TableFeatures().fit(train)
    new = pd.DataFrame({"other": 0, " TOWN": ["ROME ", "Lima", "?"], "Size": ["2", "NA", "3"]})
    expected = [[0, 0, 0, 0, 1], [0, 1, 0, 0, 0], [2**0.5, 0, 1, 0, 0]]
    with pytest.warns(UserWarning, match="never saw, such as 'lima'"):
        np.testing.assert_allclose(features.transform(new), expected)
    assert features.by_column(np.array([1, 1, 1, 2, 3])) == {"town": 6, "size": 2}
    with pytest.raises(ValueError, match="'size'"):
        features.transform(new[[" TOWN"]])


def test_counters_identifiers_and_constants_are_dropped(rng):
    n = 40
    table = pd.DataFrame(
        {
            "Unnamed: 0": rng.permutation(1000)[:n],
            "Unnamed: 7": np.arange(n) * 3,
            "line": rng.permutation(n) + 1,
            "customerId": rng.permutation(1000)[:n],
            "email": [f"user{i}@example.org" for i in range(n)],
            "planet": ["Earth", "earth"] * 20,
            "note": None,
            "price": rng.permutation(1000)[:n],
            "year": np.arange(1980, 2020),
            "humid": rng.permutation(100)[:n],
            "store_id": np.arange(n) % 3,
        }
    )
    features = TableFeatures().fit(table)
    kinds = {column.name: column.kind for column in features.columns_}
    assert kinds == {"price": "number", "year": "number", "humid": "number", "store_id": "category"}
    assert "line" not in TableFeatures(keep=["line"]).fit(table).dropped_
    assert TableFeatures().fit(table[["line", "planet"]]).dropped_ == {"planet": "constant"}
    with pytest.raises(ValueError, match="'planet' is constant"):
        TableFeatures().fit(table[["planet", "email"]])


def test_pixels_keep_their_distances_and_unlike_numbered_columns_do_not(rng):
    pixels = load_digits(as_frame=True).data[:100]
    ratios = pdist(TableFeatures().fit_transform(pixels)) / pdist(pixels)
    np.testing.assert_allclose(ratios, ratios[0])
    unlike = pd.DataFrame(rng.uniform(size=(100, 30)) * np.logspace(-2, 3, 30)).add_prefix("x")
    np.testing.assert_allclose(TableFeatures().fit_transform(unlike).std(0), 1)


def test_many_categories_predict_without_giving_the_target_away(rng):
    level = rng.integers(150, size=1400)
    table = pd.DataFrame({"street": [f"street {i}" for i in level]})
    noise, signal = rng.standard_normal(1400), rng.standard_normal(150)[level]
    leaked = TableFeatures().fit_transform(table, noise)[:, -1]
    assert abs(np.corrcoef(leaked, noise)[0, 1]) < 0.1
    model = make_pipeline(TableFeatures(), KernelRegressorCV(bandwidths=5)).fit(table[:700], signal[:700])
    assert model.score(table[700:], signal[700:]) > 0.8


def test_dates_give_a_trend_and_the_cycles_that_they_span():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200).strftime("%Y-%m-%d")})
    features = TableFeatures().fit(days)
    assert features.columns_[0].decision == "a date; time of week"
    rows = features.transform(days)
    np.testing.assert_allclose(rows[7:, 1:], rows[:-7, 1:], atol=1e-9)
    np.testing.assert_allclose(rows[:, :1], StandardScaler().fit_transform(np.arange(200)[:, None]), atol=1e-9)
