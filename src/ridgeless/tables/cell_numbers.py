"""Numbers as people and spreadsheets write them."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal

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
_NOT_PLAIN = {mark: re.compile(rf"[^-+0-9eE {mark or ''}]") for mark in (".", ",", None)}
_UNIT = re.compile(
    r"(?<=\d)\s?([kcmµμn]?m[²³23]?|[kmµμ]?g|m?[lL]|m?s|min|h|in|ft|mi|lbs?|oz|sq ?ft|km/h|mph|°[CF]?|k?Wh?|[kMG]B"
    r"|days|months|years)$"
)
_EITHER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # the usual text with two readings, passed over for speed
# Full-width forms too, but not all of NFKC, which would make 10² into 102.
_TYPOGRAPHY = str.maketrans("−–‐’‘０１２３４５６７８９．，－＋％￥", "---''0123456789.,-+%¥")
_VOTES = 25  # enough to outvote a slip, so that the slip is the cell reported


def read_numbers(texts: list[str], mark: Mark) -> NDArray[np.float64]:
    """Each text's value, or NaN where it is no number with this decimal mark."""
    if (plain := read_plain(texts, mark)) is not None:
        return plain
    return np.array([_read(text, mark) for text in _without_unit(texts)], dtype=np.float64)


def read_plain(cells: list[Any], mark: Mark | None) -> NDArray[np.float64] | None:
    """The usual case, many times as fast: None unless each cell is empty, or text with no mark but this one."""
    try:
        if _NOT_PLAIN[mark].search("".join(cells)):
            return None
        pointed = [text.replace(",", ".") for text in cells] if mark == "," else cells
        return np.array([text or "nan" for text in pointed], dtype=np.float64)
    except (TypeError, ValueError):
        return None


def proven_mark(texts: Iterable[str]) -> Mark | None:
    """The decimal mark shown by texts that are numbers with only one of the two."""
    marked = (text for text in texts if ("." in text or "," in text) and not _EITHER.fullmatch(text))
    bare = (_UNIT.sub("", text) for text in marked)
    readings = ((np.isnan(_read(text, ".")), np.isnan(_read(text, ","))) for text in bare)
    votes = Counter(islice((no_point for no_point, no_comma in readings if no_point != no_comma), _VOTES))
    if not votes:
        return None
    return "," if votes[True] > votes[False] else "."


def _without_unit(texts: list[str]) -> list[str]:
    """Drop a unit that most texts have. One with another unit is then no number, and gets reported."""
    for unit, count in Counter(match[1] for match in map(_UNIT.search, texts) if match).most_common(1):
        if 2 * count >= len(texts):
            return [text.removesuffix(unit).rstrip() for text in texts]
    return texts


def _read(text: str, mark: Mark) -> float:
    text = " ".join(text.translate(_TYPOGRAPHY).split())  # makes every kind of space a plain one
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
