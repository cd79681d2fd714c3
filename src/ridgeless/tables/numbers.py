"""Numbers as people and spreadsheets write them."""

import decimal
import math
import numbers
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

import numpy as np

from ridgeless.tables.cells import Array
from ridgeless.tables.units import HOURS, MEASURE, as_hours, shared_unit, split_unit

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
_INFINITY = re.compile(r"[-+]?(?:inf|infinity|∞)", re.IGNORECASE)
_NOT_PLAIN = {mark: re.compile(rf"[^-+0-9eE {mark or ''}]") for mark in (".", ",", None)}
_TWO_READINGS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # Such text proves nothing, and is passed over for speed.
# Full-width forms are made plain, but not all of NFKC applies, because it would make 10² into 102.
_TYPOGRAPHY = str.maketrans("−–‐’‘０１２３４５６７８９．，－＋％￥", "---''0123456789.,-+%¥")
_MOST_VOTES = 25  # These outvote a slip, so that the slip is the cell that is reported.


def read_numbers(cells: list[Any], mark: str, unit: str | None = "") -> Array:
    """Return each cell's value in `unit`, or NaN where it is no number with this decimal mark and this unit.

    If the unit is None, the cells may share any common measure, but none is converted.
    """
    plain = read_plain(cells, mark)
    if plain is not None:
        return plain
    values = np.array([_read_cell(cell, mark, unit or "") for cell in cells], dtype=np.float64)
    unread = np.flatnonzero(np.isnan(values))
    if unit is not None or not len(unread):
        return values
    measure = shared_unit(cells)
    if MEASURE.fullmatch(measure):
        for place in unread:
            amount, own_unit = split_unit(str(cells[place]))
            if own_unit == measure:
                values[place] = _read(amount, mark)
    return values


def read_plain(cells: list[Any], mark: str | None) -> Array | None:
    """Read the usual column quickly. Return None unless each cell is empty, or bare digits with no other mark."""
    try:
        if _NOT_PLAIN[mark].search("".join(cells)):
            return None
        pointed = [text.replace(",", ".") for text in cells] if mark == "," else cells
        return np.array([text or "nan" for text in pointed], dtype=np.float64)
    except (TypeError, ValueError):
        return None


def proven_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark that is shown by the texts that are numbers with only one of the two, if any are."""
    marked = (text for text in texts if ("." in text or "," in text) and not _TWO_READINGS.fullmatch(text))
    first = list(islice(marked, _MOST_VOTES))
    if not first:
        return None
    if read_plain(first, ".") is not None:
        return "."
    shown = filter(None, map(_mark_shown, chain(first, marked)))
    votes = Counter(islice(shown, _MOST_VOTES))
    if not votes:
        return None
    return "," if votes[","] > votes["."] else "."


def _mark_shown(text: str) -> str | None:
    amount, _ = split_unit(text)
    marks = [mark for mark in ".," if not math.isnan(_read(amount, mark))]
    return marks[0] if len(marks) == 1 else None


def _read_cell(cell: Any, mark: str, unit: str) -> float:
    if isinstance(cell, str):
        value = _read(cell, mark)
        if math.isnan(value) and unit:
            value = _read_in_unit(cell, mark, unit)
        if not math.isnan(value):
            return value
    elif isinstance(cell, numbers.Real | decimal.Decimal) and not isinstance(cell, bool | np.timedelta64):
        return _read(str(cell), ".") if isinstance(cell, int) else float(cell)  # A huge int overflows `float`.
    hours = as_hours(cell, in_words=unit in HOURS)
    return hours / HOURS.get(unit, 1)


def _read_in_unit(text: str, mark: str, unit: str) -> float:
    """Read an amount that has this unit, or convert a duration that has another."""
    amount, own_unit = split_unit(text)
    if unit in HOURS:  # Among durations, these letters can only be minutes and days.
        own_unit = {"m": "min", "d": "day"}.get(own_unit, own_unit)
    if own_unit == unit:
        return _read(amount, mark)
    if own_unit in HOURS and unit in HOURS:
        return _read(amount, mark) * HOURS[own_unit] / HOURS[unit]
    return np.nan


def _read(text: str, mark: str) -> float:
    text = " ".join(text.translate(_TYPOGRAPHY).split())  # This makes every kind of space a plain one.
    dressed = _DRESSED.fullmatch(text)
    if not dressed:
        return np.inf if _INFINITY.fullmatch(text) else np.nan
    digits = _DIGITS[mark].fullmatch(dressed["digits"])
    if not digits or not (digits["whole"] or digits["part"]):
        return np.nan
    signs = dressed["before"] + dressed["after"]
    if signs.count("(") != signs.count(")") or sum(map(signs.count, "+-(")) > 1:
        return np.nan
    gap = digits["gap"] or " "
    whole = digits["whole"].replace(gap, "").replace(",", "")
    power = int(dressed["power"] or 0)
    if "%" in signs:  # A percent goes in the exponent, so that 7% is exactly 0.07.
        power -= 2
    value = float(f"{whole}.{digits['part'] or 0}e{power}")
    is_negative = "-" in signs or "(" in signs
    return -value if is_negative else value
