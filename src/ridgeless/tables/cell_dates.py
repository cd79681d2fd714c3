"""Dates as people and spreadsheets write them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Order = Literal["dmy", "mdy", "ymd"]

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: month for month, name in enumerate(_NAMES.split(), 1) for length in (3, 4, 9)}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:,? |T| at )(?P<time>\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?| ?[ap]m))"
    r" ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
)
_DAY, _NAME, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<m>[a-z]{3,9})\.?", r"(?P<y>\d{4}|\d\d)"


def _form(date: str) -> re.Pattern[str]:
    return re.compile(_WEEKDAY + date + _TIME, re.IGNORECASE | re.ASCII)


# Patterns say what is a date, because a general parser also finds one in "May", "3-4" and "1.2.3".
_CERTAIN = [
    _form(r"(?P<y>\d{4})([-/.]) ?(?P<m>\d\d?|[a-z]{3,9})\2 ?(?P<d>\d\d?)\.?"),
    _form(r"(?P<y>\d{4})年(?P<m>\d\d?)月(?P<d>\d\d?)日"),
    _form(r"(?P<y>[12]\d{3})(?P<m>\d\d)(?P<d>\d\d)"),
    _form(rf"{_DAY}(?: of |[-/ ])?{_NAME},?[-/ ]?{_YEAR}"),
    _form(rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}"),
    _form(r"(?P<y>(?:19|20)\d\d)[-/](?P<m>0[1-9]|1[0-2])"),
    _form(rf"(?:{_NAME},?[-/ ])(?P<y>\d{{4}})"),
    _form(r"(?P<m>0?[1-9]|1[0-2])/(?P<y>(?:19|20)\d\d)"),
]
_BY_ORDER = _form(r"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)(?P<a>\d\d?)([-/.]) ?(?P<b>\d\d?)\2 ?(?P<c>\d{4}|\d\d)")


def read_dates(texts: list[str], order: Order) -> NDArray[np.datetime64]:
    """Each text's moment, in UTC if it names a zone, or NaT where it is no date in this order."""
    spelled = pd.Series([_year_first(" ".join(text.split()), order) for text in texts], dtype=object)
    moments = pd.to_datetime(spelled, format="mixed", utc=True, errors="coerce")
    return moments.dt.tz_localize(None).to_numpy("datetime64[us]")


def proven_order(texts: Iterable[str]) -> Order | None:
    """The order shown by texts with a day that is too large for a month."""
    pairs = ((int(match["a"]), int(match["b"])) for match in map(_BY_ORDER.fullmatch, texts) if match)
    votes = Counter(a > b for a, b in pairs if min(a, b) <= 12 < max(a, b) <= 31)
    if not votes:
        return None
    return "dmy" if votes[True] >= votes[False] else "mdy"


def _year_first(text: str, order: Order) -> str | None:
    if match := _BY_ORDER.fullmatch(text):
        parts = dict(zip(order, match.group("a", "b", "c"), strict=True))
    elif match := next(filter(None, (form.fullmatch(text) for form in _CERTAIN)), None):
        parts = match.groupdict()
    else:
        return None
    year, day = int(parts["y"]), int(parts.get("d", 1))
    month = int(parts["m"]) if parts["m"].isdigit() else _MONTHS.get(parts["m"].lower(), 0)
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    if len(parts["y"]) <= 2:
        year += 2000 if year < 69 else 1900  # POSIX's rule
    return f"{year:04}-{month:02}-{day:02} {match['time'] or '00:00'}{(match['zone'] or '').upper()}"
