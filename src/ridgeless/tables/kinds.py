"""Guess whether a column holds numbers, dates or categories."""

import re
from itertools import compress
from typing import Literal

import numpy as np
import pandas as pd

from ridgeless.tables.cells import MISSING, NO_VALUE, Array, Values, as_label
from ridgeless.tables.dates import EPOCHS, read_dates
from ridgeless.tables.numbers import read_numbers, read_plain
from ridgeless.tables.units import HOURS, MEASURE, no_value, shared_unit

Kind = Literal["number", "category", "date"]

_PADDED = re.compile(r"0\d{2,}")  # This is a postcode or an account, such as 02134.
_SERIAL = re.compile(r"[A-Z].*\d.*|\d+[A-Z]+\d.*")  # This is a ticket or a part, such as PC 17599.
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){1,2})?")
_SERIAL_TIME = re.compile(r"\d{5}[.,]\d{7,}")
_DAY_AND_NUMBER = re.compile(r"[\d-]{8,10}[:_ ]\d+")
# This finds "day", "order_date" and "createdAt", but not "sales per day" or "year to date".
_NAMES_A_DATE = re.compile(
    r"(?i:^(day|time|week|month|created|updated)$|(^|[\W_])(?<!to[\W_])(date|datum|fecha|datetime|timestamp)($|[\W_]))"
    r"|(?<!To)(?<=[a-z])Date$|^date[A-Z]|(?i:ed_at$)|edAt$"
)
_BAND = re.compile(
    r"^(?:[<>≤≥]|under|over|below|above|less|more|up to|at least)\D*\d"
    r"|^\D?[\d.,]+ ?[a-z]* ?(?:\+|plus|(?:[-–]|to) ?\D?[\d.,]+[^-\d]*$|\D*(?:more|less|over|under|above|below)$)"
)
_SAMPLE_ROWS = 1000
_LONGEST_BAND = 39  # The search takes time in the square of a cell's length.
# These count distinct values.
_MOST_BANDS = 40
_MANY_VALUES = 10
_FEW_VALUES = 3


def guess_kind(column: pd.Series) -> tuple[Kind, str]:
    """Return the kind and the unit. The kind is that of most cells, so that the others are reported as slips."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return "category", ""
    if column.dtype.kind == "M":
        return "date", ""
    if column.dtype.kind == "m":
        return "number", "h"
    epoch = _epoch_of(column)
    if epoch:
        return "date", epoch
    if _is_short_with_fractions(column):  # This spares each column of a wide table the tests below.
        return "number", ""
    values = _sample(column)
    if not values.cells:
        has_words = bool(Values.of(column, MISSING).cells)  # Among categories, "none" is a value.
        return "category" if has_words else "number", ""
    if len(values.cells) > _FEW_VALUES and all(map(_COMPACT_DATE.fullmatch, values.labels())):
        return "date", ""
    if column.dtype.kind in "iuf":
        return "number", ""
    return _guess_from_text(column, values)


def is_number(cells: list[object], unit: str = "") -> Array:
    numeric = ~np.isnan(read_numbers(cells, ".", unit))
    if not numeric.all():
        numeric |= ~np.isnan(read_numbers(cells, ",", unit))
    return numeric


def is_date(cells: list[object]) -> Array:
    dated = ~np.isnat(read_dates(cells, "dmy"))
    if not dated.all():
        dated |= ~np.isnat(read_dates(cells, "mdy"))
    return dated


def word_among_numbers(column: pd.Series) -> str:
    """Locate the first cell that is no number in a column where many others are. Return "" if there is none."""
    values = Values.of(column.iloc[:_SAMPLE_ROWS], NO_VALUE)
    numeric = is_number(values.cells, shared_unit(values.cells))
    if numeric.sum() < _MANY_VALUES or numeric.all():
        return ""
    return values.locate(~numeric)


def _epoch_of(column: pd.Series) -> str:
    """Numbers are dates if all lie where recent dates do, under a date's name or with times of day."""
    name = str(column.name)
    if not (_NAMES_A_DATE.search(name) or _are_serial_minutes(column)):
        return ""
    cells = _sample(column).cells
    numbers = read_numbers([as_label(cell).replace(",", ".") for cell in cells], ".")
    are_numbers = ~np.isnan(numbers)
    others = list(compress(cells, ~are_numbers))
    if not are_numbers.any() or not is_date(others).all() or is_date(cells).all():
        return ""
    for unit, epoch in EPOCHS.items():
        may_be_a_duration = unit == "serial days" and name.lower() == "time" and not _are_serial_minutes(column)
        if epoch.low <= np.nanmin(numbers) and np.nanmax(numbers) < epoch.high and not may_be_a_duration:
            return unit
    return ""


def _are_serial_minutes(column: pd.Series) -> bool:
    """The first cells are such as 45687.8986111111, whose long fraction is a whole number of minutes in a day."""
    long = [text for text in map(str, column.array[:_MANY_VALUES].tolist()) if _SERIAL_TIME.fullmatch(text)]
    if len(long) < _FEW_VALUES:
        return False
    minutes = np.array([text.replace(",", ".") for text in long], dtype=np.float64) * 24 * 60
    # Means of three or of twelve amounts have such fractions too, but fall on multiples of five minutes.
    return bool(np.allclose(minutes, minutes.round(), rtol=0, atol=1e-3) and (minutes.round() % 5).any())


def _is_short_with_fractions(column: pd.Series) -> bool:
    if len(column) > _SAMPLE_ROWS:
        return False
    numbers = read_plain(column.tolist(), ".")
    return numbers is not None and bool((np.floor(numbers) < numbers).any())


def _sample(column: pd.Series) -> Values:
    """Take some rows of a long column, unless it has so few values that all of them are as quick to read."""
    if len(column) > _SAMPLE_ROWS:
        rows = column.sample(_SAMPLE_ROWS, random_state=np.random.default_rng(0))
        sample = Values.of(rows, NO_VALUE)
        if len(sample.cells) >= _SAMPLE_ROWS // 10:
            return sample
    return Values.of(column, NO_VALUE)


def _guess_from_text(column: pd.Series, values: Values) -> tuple[Kind, str]:
    is_plain = read_plain(values.cells, ".") is not None
    unit = "" if is_plain else shared_unit(values.cells)
    if unit:  # A single cell may show that the column is not measurements after all.
        values = Values.of(column, no_value(unit))
    numeric = is_number(values.cells, unit)
    if _prevail(values, numeric):
        if _are_codes(values, numeric) or _are_bands(values, numeric, unit) or _are_names(values, numeric, unit):
            return "category", ""
        return "number", unit
    dated = is_date(values.cells)
    # Some of the numbers of orders, such as 20210601_0042, pass for times.
    are_orders = any(_DAY_AND_NUMBER.fullmatch(str(cell)) for cell in compress(values.cells, ~dated))
    if _prevail(values, dated) and not are_orders:
        return "date", ""
    return "category", ""


def _prevail(values: Values, chosen: Array) -> bool:
    """The chosen fill half of the rows, or are many values beside a word or two such as "pending"."""
    present_codes = values.codes[values.codes >= 0]
    if chosen[present_codes].mean() >= 0.5:
        return True
    return bool(chosen.sum() >= _MANY_VALUES and (~chosen).sum() <= _FEW_VALUES)


def _are_codes(values: Values, numeric: Array) -> bool:
    """Codes are bare digits, with leading zeros or among too many serial numbers for those to be slips."""
    texts = [str(cell) for cell in values.cells]
    others = {text: number for text, number in zip(texts, numeric, strict=True) if not text.isdigit()}
    if not others:
        return any(map(_PADDED.fullmatch, texts))
    serials = sum(1 for text in others if _SERIAL.fullmatch(text))
    has_other_numbers = any(others.values())
    return serials >= max(_MANY_VALUES, len(numeric) / 10) and not has_other_numbers


def _are_bands(values: Values, numeric: Array, unit: str) -> bool:
    """Beside "5-7 years" or "3+", a number is one more band. Among many bare numbers, "<0.1" is a slip."""
    if not unit and numeric.sum() > _MOST_BANDS:
        return False
    words = (str(cell).lower() for cell in compress(values.cells, ~numeric))
    return any(_BAND.search(word) for word in words if len(word) <= _LONGEST_BAND)


def _are_names(values: Values, numeric: Array, unit: str) -> bool:
    """An unknown unit counts only if no cell goes against it, and a few cells such as 2WD and 4WD do not show one."""
    if not unit or unit in HOURS or MEASURE.fullmatch(unit):
        return False
    if is_number(values.cells[:_SAMPLE_ROWS]).all():  # The unit is a currency, or the like.
        return False
    if not numeric.all():
        return True
    return len(numeric) <= _FEW_VALUES and not any(" " in text for text in values.labels())
