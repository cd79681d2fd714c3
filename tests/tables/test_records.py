"""Records, and the quick way for one row, give what a whole frame does."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeless import InputError, TableClassifier, TableFeatures, TableRegressor
from ridgeless.tables.reading import read_later_frame

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "amount": RNG.lognormal(0, 1.5, 200),
        "age": np.where(RNG.random(200) < 0.2, -999, RNG.integers(20, 70, 200)),
        "town": RNG.choice(["Aix", "Brno", None], 200),
        "shop_id": RNG.integers(40, size=200),
        "member": RNG.random(200) < 0.5,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(500, size=200), "D"),
    }
)
Y = np.log(TABLE.amount.to_numpy()) + (TABLE.town == "Aix").to_numpy() + RNG.normal(0, 0.5, 200)
ENCODING = TableFeatures(missing=-999).fit(TABLE, Y).encoding_
CELLS = [0, 1, 7, 7.0, 0.5, -999, 1e30, np.float32(2.5), np.int64(7), True, None, np.nan, pd.NA, pd.NaT]
CELLS += [
    "7",
    " aix",
    "Oslo",
    "",
    "NA",
    "2024-03-01",
    pd.Timestamp("2024-03-01"),
    pd.Timestamp(1.7e18, tz="Asia/Tokyo"),
]


@given(st.integers(0, 199), st.sampled_from(list(TABLE)), st.sampled_from(CELLS), st.booleans())
def test_one_row_is_read_as_the_whole_reader_reads_it_or_left_to_that(row, column, cell, as_frame):
    record = TABLE.iloc[row].to_dict() | {column: cell}
    quick = ENCODING._one_row(pd.DataFrame([record]) if as_frame else record)
    if quick is not None:
        np.testing.assert_allclose(quick, ENCODING.transform(ENCODING._read([record, record]))[:1], atol=1e-12)


def test_ordinary_rows_take_the_quick_way():
    rows = TABLE[TABLE.age > 0]
    expected = ENCODING.transform(read_later_frame(rows, ENCODING.schema))
    np.testing.assert_allclose(np.vstack([*map(ENCODING._one_row, rows.to_dict("records"))]), expected, atol=1e-12)
    np.testing.assert_allclose(ENCODING._one_row(rows[:1]), expected[:1], atol=1e-12)


@pytest.mark.usefixtures("brief_searches")
@pytest.mark.parametrize(("kind", "y"), [(TableRegressor, np.exp(Y)), (TableClassifier, np.digitize(Y, [0, 1]))])
def test_records_are_predicted_as_a_frame_is(kind, y):
    records = TABLE.to_dict("records")
    with warnings.catch_warnings(action="ignore"):
        model = kind(missing=-999).fit(records, y)
    predict = getattr(model, "predict_proba", model.predict)
    expected = predict(TABLE)
    assert model.feature_names_in_.tolist() == list(TABLE)
    assert (predict(records) == expected).all()
    assert (predict(TABLE.to_dict("list")) == expected).all()
    for few in (records[0], records[:1], TABLE[:1], records[:3], records[0] | {"day": str(TABLE.day[0])}):
        found = predict(few)
        np.testing.assert_allclose(found, expected[: len(found)], rtol=1e-4, atol=1e-5)
    assert pickle.loads(pickle.dumps(model)).predict(records[0]) == model.predict(records[0])

    with pytest.warns(UserWarning, match="'town' has categories that the model never saw"):
        predict(records[0] | {"town": "Oslo"})
    with pytest.raises(InputError, match="has no column 'amount'"):
        predict({name: cell for name, cell in records[0].items() if name != "amount"})
    with pytest.raises(InputError, match="no rows"):
        predict(TABLE[:0])
    with pytest.raises(InputError, match="record 1 is"):
        predict([records[0], 3])
