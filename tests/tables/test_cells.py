import datetime
import decimal
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeless import InputError, TableFeatures
from ridgeless.tables.cells import key
from ridgeless.tables.schema import AmbiguousError, ColumnType, observe


def read(cells, kind=None, convention=None, doubt_point=False):
    column = cells if isinstance(cells, pd.Series) else pd.Series(cells, range(2, len(cells) + 2), object, "c")
    own = observe(column.to_frame("c"), {"c": ColumnType(kind)} if kind else {})["c"]
    own = replace(own, convention=convention or own.convention)
    values = own.read(column, doubt_point=doubt_point).values
    pd.testing.assert_series_equal(pd.Series(replace(own, zone="").read(pd.Series(values)).values), pd.Series(values))
    return [None if pd.isna(cell) else cell for cell in pd.Series(values)]


def refusal(error):
    """The message as the command line gives it."""
    assert "--" not in str(error.value)
    return f"{error.value} {error.value.options}"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 2.5 ", "-1e3", "+.5"], [1, 2.5, -1000, 0.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567]),
        (["1\u00a0234,5", "1\u202f000", "2\u2009000"], [1234.5, 1000, 2000]),
        (["1'234.50", "1’000"], [1234.5, 1000]),
        (["$1,200.50", "-$3", "$-4", "($5.00)", "6 €", "CHF 7"], [1200.5, -3, -4, -5, 6, 7]),
        (["7%", "12.5 %", "−3", "4-"], [0.07, 0.125, -3, -4]),
        (["09:30", "1:15 PM", "12:00:00 am"], [9.5, 13.25, 0]),
        (["1", "", "NA", "n/a", "None", "-", "?", "#N/A", "#DIV/0!", None], [1] + [None] * 9),
        (["01", "12"], [1, 12]),
        (["－１２．５", "３"], [-12.5, 3]),
        (["3,5 kg", "12kg", "4"], [3.5, 12, 4]),
        ([1, "2", 3.5, decimal.Decimal("4.5"), datetime.time(6, 30)], [1, 2, 3.5, 4.5, 6.5]),
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        (pd.Series(pd.to_timedelta(["90min", None])), [1.5, None]),
        (["", "NA"], [None, None]),
    ],
)
def test_numbers(cells, expected):
    assert read(cells) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" Male ", "male", "NA", "?", ""], ["Male", "male", None, None, None]),
        (["None", "Brick", "+", "-"], ["None", "Brick", "+", "-"]),
        (["a", "b", "3"], ["a", "b", "3"]),
        (["02134", "90210"], ["02134", "90210"]),
        ([*map(str, range(30)), *(f"PC {i}" for i in range(10))],) * 2,
        (["May", "June"], ["May", "June"]),
        (["1.2.10", "1.3.11", "3-4"], ["1.2.10", "1.3.11", "3-4"]),
        ([True, False, None], ["True", "False", None]),
        (pd.Series([True, None], dtype="boolean"), ["True", None]),
        (pd.Series([1.0, 2.5, None], dtype="category"), ["1", "2.5", None]),
    ],
)
def test_categories(cells, expected):
    assert read(cells) == expected


def test_a_known_kind_holds():
    assert read([1.0, "2.0", 3, "x", np.nan], "category") == ["1", "2", "3", "x", None]
    assert read(["007"], "number") == [7]
    assert read(["20250403", ""], "date") == [pd.Timestamp("2025-04-03"), None]
    assert read(pd.Series([np.nan]), "date") == [None]
    with pytest.raises(ValueError, match="row 2, column 'c': 'a' is not a number"):
        read(["a", "b"], "number")


@pytest.mark.parametrize(
    "cell",
    [
        *["2025-04-23", "2025/4/23", "23/04/2025", "4/23/25", "23.04.2025", "23-Apr-25", "23rd April 2025"],
        *["Wednesday, April 23, 2025", "4/23/2025 12:00 AM", "2025-04-23T02:00:00+02:00", "2025-04-23 00:00 UTC"],
        *["23. April 2025", "23 avr. 2025", "23 de abril de 2025", "20250423:0000"],
        *[datetime.date(2025, 4, 23), pd.Timestamp("2025-04-23 09:00", tz="Asia/Tokyo")],
    ],
)
def test_dates(cell):
    assert read([cell, "NA"]) == read(pd.Series([cell, None])) == [pd.Timestamp("2025-04-23"), None]


@pytest.mark.parametrize("form", ["{:%Y-%m-%d}".format, "{:%d %b %Y} 00:00".format, lambda day: day, pd.Timestamp])
def test_dates_lie_in_any_century(form):
    days = [datetime.date(9999, 12, 31), datetime.date(1600, 2, 29), datetime.date(2262, 4, 12)]
    assert [moment.date() for moment in read(list(map(form, days)))] == days
    frame = pd.DataFrame({"c": list(map(form, days))})
    for cells in (frame, pd.DataFrame({"c": np.array(days, "datetime64[s]")})):
        assert TableFeatures().fit(cells).transform(frame)[:, 0].argsort().tolist() == [1, 2, 0]


@pytest.mark.parametrize("dtype", [str, int, float, object])
def test_eight_digits_are_dates_if_all_can_be(dtype):
    days = pd.date_range("2025-01-30", periods=4)
    digits = pd.Series(days.strftime("%Y%m%d").astype(int))
    assert read(digits.astype(dtype)) == list(days)
    assert read((digits + 1).astype(dtype)) == list(digits + 1)


def test_birthdays_with_two_digits_lie_in_the_past():
    days = pd.date_range("1938-03-15", "2006-01-01", periods=50).normalize()
    features = TableFeatures().fit(pd.DataFrame({"c": days.strftime("%d/%m/%y")}))
    assert read(list(days.strftime("%d/%m/%y"))) == list(days)
    later = [pd.DataFrame({"c": cells}) for cells in (["15/03/36", "15/03/09"], ["1936-03-15", "2009-03-15"])]
    np.testing.assert_array_equal(*map(features.transform, later))
    assert read(["15/03/99", "15/03/01", "15/03/40"])[2] == pd.Timestamp("2040-03-15")


def test_serial_numbers_are_dates_among_dates_or_with_whole_minutes():
    assert read(["2024-01-12", "2024-01-14", "45304"])[2] == pd.Timestamp("2024-01-13")
    minutes = np.array([7, 611, 1294, 2000])
    assert read(list(45304 + minutes / 1440)) == list(pd.Timestamp("2024-01-13") + pd.to_timedelta(minutes, "min"))
    assert read(list(45304 + minutes / 3)) == list(45304 + minutes / 3)


def test_other_cells_or_an_option_settle_the_order():
    assert (
        read(["03/04/2025", "13/04/2025"])[0] == read(["03/04/2025"], convention="dmy")[0] == pd.Timestamp(2025, 4, 3)
    )
    assert read(["03/04/2025", "04/13/2025"])[0] == read(["25/03/04"], convention="ymd")[0] == pd.Timestamp(2025, 3, 4)


@pytest.mark.parametrize(
    ("cells", "style", "option"),
    [
        (["1,234"], {}, "--decimal"),
        (["1.234"], {"doubt_point": True}, "--decimal"),
        (["03/04/2025"], {}, "--date-order"),
    ],
)
def test_ambiguity_names_the_option(cells, style, option):
    with pytest.raises(AmbiguousError) as error:
        read(cells, **style)
    assert re.search(f"row 2, column 'c'.*{option}", refusal(error))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "tall"], "row 4, column 'c': 'tall' is not a number.*--categorical"),
        ([*map(str, range(10)), *["pending"] * 30], "row 12.*'pending' is not a number"),
        ([*(f"2025-01-{day}" for day in range(10, 20)), *["never"] * 30], "row 12.*'never' is not a date"),
        ([*map(str, range(30)), *(f"about {i}" for i in range(10))], "row 32.*not a number"),
        (["1", "2", "1_000"], "row 4.*not a number"),
        (["1 kg", "2 kg", "3 g"], "row 4.*not a number"),
        (["1", "2", "3 kg"], "row 4.*not a number"),
        (["1", "2", "10²"], "row 4.*not a number"),
        (["1", "2", "(3"], "row 4.*not a number"),
        (["1.5", "2,5", "3.5"], "row 3.*decimal mark"),
        (["1", "-inf"], "row 3.*infinite"),
        (["1", "1e999"], "row 3.*infinite"),
        (pd.Series([0, np.inf]), "row 1.*infinite"),
        (["2025-01-01", "2025-02-30"], "row 3.*not a date"),
        (["2025-01-01", "2025-13-01"], "row 3.*not a date"),
        (["13/01/2025", "14/01/2025", "01/15/2025"], "row 4.*--date-order"),
        ([[1], [2]], "lists"),
    ],
)
def test_a_bad_cell_is_located(cells, message):
    with pytest.raises(InputError) as error:
        read(cells)
    assert re.search(message, refusal(error))


def test_key():
    assert key("  Cafe\u0301 \u00a0STRASSE") == key("café straße") == "café strasse"


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,"))
def test_floats_come_back_exactly(numbers, mark):
    assert read([repr(number).replace(".", mark) for number in numbers], convention=mark) == numbers


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_digits_come_back(cents, marks):
    assert read([f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))]) == [cents / 100]


@given(st.dates(datetime.date(1700, 1, 1), datetime.date(2200, 1, 1)), st.sampled_from(["%d.%m.%Y", "%b %d, %Y"]))
def test_dates_come_back(date, form):
    assert read([date.strftime(form)], convention="dmy") == [pd.Timestamp(date)]
