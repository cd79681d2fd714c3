"""Dates as people and spreadsheets write them."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array, as_label

_MOMENT = np.dtype("datetime64[us]")
# pandas is given formats, because without one it finds a date in "May" and swaps a day and month that do not fit.
_FORMATS = {
    "dmy": ["%d %m %Y", "%d %m %y"],
    "mdy": ["%m %d %Y", "%m %d %y"],
    "ymd": ["%y %m %d"],
}
_YEAR_FIRST_OR_NO_DAY = ["%Y %m %d", "%Y %m", "%m %Y"]
_WITH_NAMES = ["%Y #%m %d", "%d #%m %Y", "%d #%m %y", "#%m %d %Y", "#%m %d %y", "#%m %Y"]
# A month's name is replaced by # and its number, because pandas would read names in the locale's language.
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: f"#{month}" for month, name in enumerate(_NAMES.split(), 1) for length in (3, 4, 9)}
_FILLERS = {"st", "nd", "rd", "th", "of", "年", "月", "日", "-", "/", ".", ","}

_DAY_AND_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>\w.{4,28}?)"
    r"(?:(?:,? |T| at )(?P<time>\d\d?(?=:| ?[ap]m)[\d:.,]*(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[-+][\d:]+))?))?",
    re.IGNORECASE,
)
# These would fit a format, but are versions, decimals, ranges or counts: 1.2.10, 2025.4, 3-2025, 2025-4 or 1234-05.
_LOOKALIKE = re.compile(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d|[\d ,]+|\d+\.\d*|\d\d?-\d+|\d+[-/]\d|(?!19|20)\d{4}[-/]\d\d")
_COMPACT = re.compile(r"^([12]\d{3})(\d\d)(\d\d)$")
_FIRST_TWO = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d")


def read_dates(cells: list[Any], order: str) -> Array:
    """Return each cell's moment, in UTC if it has a zone, or NaT where it is no date in this order."""
    moments = np.array([_typed_moment(cell) for cell in cells], dtype=_MOMENT)
    parts = {}
    for place in np.flatnonzero(np.isnat(moments)):
        day_and_time = _split(as_label(cells[place]))
        if day_and_time:
            parts[place] = day_and_time
    if parts:
        days, times = np.array(list(parts.values()), dtype=object).T
        moments[list(parts)] = _read_days(days, order) + _since_midnight(times)
    return moments


def proven_order(texts: Iterable[str]) -> str | None:
    """Return the order that is shown by the texts with a day too large for a month, if there are any."""
    votes = Counter(map(_order_shown, set(texts)))
    if not votes["dmy"] and not votes["mdy"]:
        return None
    return "dmy" if votes["dmy"] >= votes["mdy"] else "mdy"


def _order_shown(text: str) -> str | None:
    parts = _DAY_AND_TIME.fullmatch(text)
    numbers = _FIRST_TWO.match(parts["day"]) if parts else None
    if not numbers:
        return None
    first = int(numbers[1])
    second = int(numbers[3])
    if second <= 12 < first <= 31:
        return "dmy"
    if first <= 12 < second <= 31:
        return "mdy"
    return None


def _read_days(days: Array, order: str) -> Array:
    dates = np.full(len(days), "NaT", _MOMENT)
    for form in _FORMATS[order] + _YEAR_FIRST_OR_NO_DAY + _WITH_NAMES:
        unread = np.isnat(dates)
        if not unread.any():
            break
        dates[unread] = pd.to_datetime(days[unread], format=form, errors="coerce")
    return dates


def _since_midnight(times: Array) -> Array:
    """A time with a zone counts from midnight in UTC."""
    on_first_day = pd.to_datetime("1970-01-01 " + times, format="mixed", utc=True, errors="coerce")
    moments = on_first_day.tz_localize(None).to_numpy(_MOMENT)
    return moments - np.datetime64(0, "us")


def _typed_moment(cell: Any) -> np.datetime64 | None:
    if isinstance(cell, pd.Period):
        cell = cell.start_time
    if not isinstance(cell, datetime.date | np.datetime64):
        return None
    return pd.Timestamp(cell).as_unit("us").to_datetime64()


def _split(text: str) -> tuple[str, str] | None:
    """Return the day as numbers between spaces, and the time. Text with any other word is no date."""
    parts = _DAY_AND_TIME.fullmatch(" ".join(text.split()))
    if not parts:
        return None
    day = _COMPACT.sub(r"\1-\2-\3", parts["day"].lower())
    if _LOOKALIKE.fullmatch(day):
        return None
    numbers = []
    for word in re.findall(r"\d+|[a-z]+|\S", day):
        if word.isdecimal():
            numbers.append(word)
        elif word in _MONTHS:
            numbers.append(_MONTHS[word])
        elif word not in _FILLERS:
            return None
    time = parts["time"] or "00:00"
    return " ".join(numbers), time.upper()
