"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Mark = Literal[".", ","]

_CURRENCY = r"(?:(?:US|AU|CA|NZ|HK|R)?[$¢-¥₠-⃀]|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł|Kč)"
_DRESSED = re.compile(
    rf"(?P<before>(?:[-+(] ?|{_CURRENCY} ?){{0,3}})"
    r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)(?:[eE](?P<power>[-+]?\d{1,4}))?"
    rf"(?P<after>(?: ?[-)%]| ?{_CURRENCY}){{0,3}})"
)
# Groups are of three digits, or in India of two before the last three.
_DIGITS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<gap>[{other}' ])(?:(?:\d{{3}}(?P=gap))*|(?:\d\d,)*)\d{{3}})"
        rf"(?:[{mark}](?P<part>\d*))?"
    )
    for mark, other in (".,", ",.")
}
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?", re.IGNORECASE)
_INFINITY = re.compile(r"[-+]?(?:inf|infinity|∞)", re.IGNORECASE)
_NOT_PLAIN = {mark: re.compile(rf"[^-+0-9eE{mark}]") for mark in ".,"}
_TYPOGRAPHY = str.maketrans("−–‐’‘", "---''")
_VOTES = 25  # enough to outvote a slip, so that the slip is the cell reported


def read_numbers(texts: list[str], mark: Mark) -> NDArray[np.float64]:
    """Each text's value, or NaN where it is no number with this decimal mark."""
    if not _NOT_PLAIN[mark].search("".join(texts)):
        try:  # the usual case, at thirty times the speed
            return np.array(texts if mark == "." else [text.replace(",", ".") for text in texts], dtype=np.float64)
        except ValueError:
            pass
    return np.array([_read(text, mark) for text in texts], dtype=np.float64)


def proven_mark(texts: Iterable[str]) -> Mark | None:
    """The decimal mark shown by texts that are numbers with only one of the two."""
    marked = (text for text in texts if "." in text or "," in text)
    readings = ((np.isnan(_read(text, ".")), np.isnan(_read(text, ","))) for text in marked)
    votes = Counter(islice((no_point for no_point, no_comma in readings if no_point != no_comma), _VOTES))
    if not votes:
        return None
    return "," if votes[True] > votes[False] else "."


def _read(text: str, mark: Mark) -> float:
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)  # also makes every kind of space a plain one
    if not (dressed := _DRESSED.fullmatch(text)):
        if clock := _CLOCK.fullmatch(text):
            return _hours(clock)
        return np.inf if _INFINITY.fullmatch(text) else np.nan
    digits, signs = _DIGITS[mark].fullmatch(dressed["digits"]), dressed["before"] + dressed["after"]
    if not digits or not (digits["whole"] or digits["part"]):
        return np.nan
    if signs.count("(") != signs.count(")") or sum(map(signs.count, "+-(")) > 1:
        return np.nan
    whole = digits["whole"].replace(digits["gap"] or " ", "").replace(",", "")
    power = int(dressed["power"] or 0) - 2 * ("%" in signs)  # in the exponent, so that 7% is exactly 0.07
    value = float(f"{whole}.{digits['part'] or 0}e{power}")
    return -value if "-" in signs or "(" in signs else value


def _hours(clock: re.Match[str]) -> float:
    hours, minutes, seconds, half = clock.groups()
    whole = int(hours) % 12 + 12 * (half.lower() == "p") if half else int(hours)
    return whole + int(minutes) / 60 + float(seconds or 0) / 3600
