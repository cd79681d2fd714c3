"""The unit that follows a number, and durations, whose units can be converted."""

import datetime
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.tables.cells import NO_VALUE

# A bare m is not here, because it is more often metres than minutes.
HOURS = {"ms": 1 / 3.6e6, "s": 1 / 3600, "sec": 1 / 3600, "second": 1 / 3600, "min": 1 / 60, "minute": 1 / 60}
HOURS |= {"h": 1, "hr": 1, "hour": 1, "day": 24, "week": 168}
# After these a number is certainly a measurement. After other letters it may be a name, such as 3rd or 4WD.
MEASURE = re.compile(
    r"[kcmµμn]?m[²³23]?|[kmµμ]?g|m?l|m?s|min|h|in|ft|mi|lb|oz|sq ?ft|km/h|mph|°[cf]?|k?wh?|[kMg]b|day|month|year"
)

_LETTER = r"[^\W\d_²³]"
_UNIT = re.compile(
    rf"(?<=\d)\s?(?![eE][-+]?\d)((?:°|/?{_LETTER})(?:{_LETTER}|/100|[/·^.]| (?={_LETTER})){{0,14}}[²³23]?)$"
)
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?", re.IGNORECASE)
# pandas is asked only about amounts with units, because it would read "1,5 h" as 15 hours and "5-7 days" as 57 days.
_DURATION = re.compile(
    r"(?:\d[\d.]{0,9} ?[a-z]{1,12},? ?){2,4}|-?\d+ days?,? \+?\d+:[\d:.]+|P(?=.)(?:\d+[WD])?(?:T(?:\d+[HMS]){1,3})?"
)


def split_unit(text: str) -> tuple[str, str]:
    """Return the amount and its unit. The unit is in lower case and singular, but M (mega) stays apart from m."""
    match = _UNIT.search(text)
    if not match:
        return text, ""
    written = match[1]
    unit = written.lower()
    if written.startswith("M") and len(written) < 3:
        unit = "M" + unit[1:]
    unit = unit.rstrip(".")
    if len(unit) > 2 and "/" not in unit:
        unit = unit.removesuffix("s")
    return text[: match.start()], unit


def no_value(unit: str) -> frozenset[str]:
    """Return the spellings of a missing number. Some programs add the unit even to those, as in "null bhp"."""
    if not unit:
        return NO_VALUE
    return NO_VALUE | {f"{word} {unit.lower()}".strip() for word in NO_VALUE}


def shared_unit(cells: list[Any]) -> str:
    """Return the unit of at least half of the cells, or "". Durations that are written in several ways are hours."""
    units = Counter(map(_unit_of, cells))
    for unit, count in units.most_common(2):
        if unit and 2 * count >= len(cells):
            return unit
    durations = sum(units[unit] for unit in HOURS)
    return "h" if 2 * durations > len(cells) else ""


def as_hours(cell: Any, in_words: bool) -> float:
    """Read a time of day or a duration, or return NaN. `in_words` admits text such as "1h 30min" beside "1:30"."""
    if isinstance(cell, datetime.time):
        return cell.hour + cell.minute / 60 + (cell.second + cell.microsecond / 1e6) / 3600
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return _duration_hours(cell)
    if not isinstance(cell, str):
        return np.nan
    clock = _CLOCK.fullmatch(" ".join(cell.split()))
    if clock:
        return _clock_hours(clock)
    if in_words and _DURATION.fullmatch(cell):
        return _duration_hours(_spelled_for_pandas(cell))
    return np.nan


def _unit_of(cell: Any) -> str:
    if as_hours(cell, in_words=True) >= 0:
        return "h"
    _, unit = split_unit(str(cell))
    return unit


def _clock_hours(clock: re.Match[str]) -> float:
    hours, minutes, seconds, half_of_day = clock.groups()
    whole = int(hours)
    if half_of_day:
        whole %= 12
        if half_of_day.lower() == "p":
            whole += 12
    return whole + int(minutes) / 60 + float(seconds or 0) / 3600


def _duration_hours(duration: Any) -> float:
    try:
        return float(pd.Timedelta(duration) / pd.Timedelta(hours=1))
    except (ValueError, OverflowError):
        return np.nan


def _spelled_for_pandas(duration: str) -> str:
    duration = re.sub(r"weeks?", "w", duration)
    duration = re.sub(r"(?<=[\d ])[dw](?![a-z])", lambda unit: unit[0].upper(), duration)
    return re.sub(r"(min|sec|hr)s", r"\1", duration)
