"""Dates as people and spreadsheets write them."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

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
_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_MONTHS = {
    name[:length]: f"#{month}"
    for names in _NAMES
    for month, name in enumerate(names.split(), 1)
    for length in (3, 4, 5, 10)
    if name[:length] != "jui"  # In French, two months begin so.
} | {"mrz": "#3", "mrt": "#3"}
FIRST_YEAR = 1969  # As in C, years of two digits are this one and the 99 after it.
_FILLERS = {"st", "nd", "rd", "th", "of", "er", "de", "年", "月", "日", "-", "/", ".", ","}

_DAY_AND_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>\w.{4,28}?)"
    r"(?:(?:,? |T| at |[:_])(?P<time>\d\d?(?=:| ?[ap]m)[\d:.,]*(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[-+][\d:]+))?))?",
    re.IGNORECASE,
)
# These would fit a format, but are versions, decimals, ranges or counts: 1.2.10, 2025.4, 3-2025, 2025-4 or 1234-05.
_LOOKALIKE = re.compile(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d|[\d ,]+|\d+\.\d*|\d\d?-\d+|\d+[-/]\d|(?!19|20)\d{4}[-/]\d\d")
_COMPACT = re.compile(r"^([12]\d{3})(\d\d)(\d\d)$")
# Loggers and cameras write 20210601:0800, 20210601T080000Z, 202106010800 or 2021:06:01 08:00:00.
_COMPACT_TIME = re.compile(
    r"^([12]\d{7}[T:_ ]?|\d{4}-\d\d-\d\d[T:_ ])(\d\d)-?(\d\d)(?:-?(\d\d))?(?=$|[Z+.]|-\d\d:?\d\d$)"
)
_DAY_WITH_COLONS = re.compile(r"^([12]\d{3}):(\d\d):(\d\d)(?= )")
_YEAR = re.compile(r"\b\d{4}\b")
_DAYS_IN_400_YEARS = 146_097
_FIRST_TWO = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d")


class Epoch(NamedTuple):
    """A way to write a date as a number. Numbers from `low` to `high` are likely dates."""

    start: str
    seconds: float
    low: float
    high: float
    meaning: str


EPOCHS = {
    "serial days": Epoch("1899-12-30", 86400, 18_264, 73_051, "a spreadsheet's serial numbers"),
    "unix seconds": Epoch("1970-01-01", 1, 6e8, 4.1e9, "seconds since 1970"),
    "unix milliseconds": Epoch("1970-01-01", 1e-3, 6e11, 4.1e12, "milliseconds since 1970"),
}


def read_dates(cells: list[Any], order: str, unit: str = "", first_year: int = FIRST_YEAR) -> Array:
    """Return each cell's moment, in UTC if it has a zone, or NaT where it is no date in this order.

    With one of the `EPOCHS` as the unit, numbers are dates. Years of two digits are `first_year` or later.
    """
    moments = np.array([_typed_moment(cell) for cell in cells], dtype=_MOMENT)
    parts = {}
    for place in np.flatnonzero(np.isnat(moments)):
        day_and_time = _split(as_label(cells[place]))
        if day_and_time:
            parts[place] = day_and_time
    if parts:
        days, times = np.array(list(parts.values()), dtype=object).T
        moments[list(parts)] = _read_days(days, order, first_year) + _since_midnight(times)
    unread = np.flatnonzero(np.isnat(moments))
    if unit and len(unread):
        moments[unread] = _since_epoch([cells[place] for place in unread], EPOCHS[unit])
    return moments


def first_year_of(cells: list[Any]) -> int:
    """Where years of two digits run through 68 and 69, as birthdays do, let the century turn in their widest gap."""
    short = [cell for cell in cells if isinstance(cell, str) and not re.search(r"\d{4}", cell)]
    moments = read_dates(short, proven_order(short) or "dmy")
    years = np.unique(pd.DatetimeIndex(moments).dropna().year)
    if len(years) < 2:
        return FIRST_YEAR
    gaps = np.diff(years)
    widest = gaps.argmax()
    if gaps[widest] <= years[0] + 100 - years[-1]:
        return FIRST_YEAR
    return int(years[widest] + (gaps[widest] + 1) // 2 - 100)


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


def _since_epoch(cells: list[Any], epoch: Epoch) -> Array:
    texts = pd.Series([str(cell).replace(",", ".") for cell in cells], dtype=object)
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64)
    is_date = (numbers > epoch.low / 4) & (numbers < 2 * epoch.high)
    moments = np.full(len(cells), "NaT", _MOMENT)
    milliseconds = np.round(numbers[is_date] * epoch.seconds * 1000).astype("timedelta64[ms]")
    moments[is_date] = np.datetime64(epoch.start) + milliseconds
    return moments


def _read_days(days: Array, order: str, first_year: int) -> Array:
    """pandas 2 parses only the years 1677 to 2262. The calendar repeats every 400 years, so others are moved there."""
    days, cycles = np.array([_in_usual_years(day) for day in days], dtype=object).T
    dates = np.full(len(days), "NaT", _MOMENT)
    for form in _FORMATS[order] + _YEAR_FIRST_OR_NO_DAY + _WITH_NAMES:
        unread = np.isnat(dates)
        if not unread.any():
            break
        dates[unread] = pd.to_datetime(days[unread], format=form, errors="coerce")
    if first_year != FIRST_YEAR:
        has_two_digits = np.array([not _YEAR.search(day) for day in days])
        too_late = has_two_digits & (dates >= np.datetime64(str(first_year + 100)))
        dates[too_late] = pd.DatetimeIndex(dates[too_late]) - pd.DateOffset(years=100)
    return dates + (cycles * _DAYS_IN_400_YEARS).astype(np.int64).astype("timedelta64[D]")


def _in_usual_years(day: str) -> tuple[str, int]:
    """Move the day into the years 1800 to 2199. Return it, and the cycles of 400 years that lead back."""
    year = _YEAR.search(day)
    if not year:
        return day, 0
    cycles, rest = divmod(int(year[0]) - 1800, 400)
    return f"{day[: year.start()]}{1800 + rest}{day[year.end() :]}", cycles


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


def _spelled_out(compact: re.Match[str]) -> str:
    day, hours, minutes, seconds = compact.groups("00")
    return f"{day.rstrip('T:_ ')} {hours}:{minutes}:{seconds}"


def _split(text: str) -> tuple[str, str] | None:
    """Return the day as numbers between spaces, and the time. Text with any other word is no date."""
    text = _DAY_WITH_COLONS.sub(r"\1-\2-\3", " ".join(text.split()))
    text = _COMPACT_TIME.sub(_spelled_out, text)
    parts = _DAY_AND_TIME.fullmatch(text)
    if not parts:
        return None
    day = _COMPACT.sub(r"\1-\2-\3", parts["day"].lower())
    if _LOOKALIKE.fullmatch(day):
        return None
    numbers = []
    for word in re.findall(r"\d+|[a-zà-ü]+|\S", day):
        if word.isdecimal():
            numbers.append(word)
        elif word in _MONTHS:
            numbers.append(_MONTHS[word])
        elif word not in _FILLERS:
            return None
    time = parts["time"] or "00:00"
    return " ".join(numbers), time.upper()
