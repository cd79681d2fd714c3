"""Amounts of memory and of time, as people write them."""

import math
import re
from numbers import Real

from ridgeless.errors import InputError

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_TIME = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?)?\s*", re.IGNORECASE)
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB")


def parse_bytes(size: object) -> int:
    """Read a number of bytes, or text such as "500MB" (10⁶ each) or "2GiB" (2³⁰ each)."""
    amount = 0.0
    if isinstance(size, Real) and not isinstance(size, bool):
        amount = float(size)
    elif isinstance(size, str):
        match = _SIZE.fullmatch(size)
        if match:
            number, prefix, binary = match.groups(default="")
            base = 1024 if binary else 1000
            amount = float(number) * base ** _POWERS[prefix.lower()]
    if not 1 <= amount < math.inf:
        raise InputError(f"memory must be 'auto', a positive number of bytes or a size like '2GB'; got {size!r}.")
    return int(amount)


def parse_seconds(text: str) -> float:
    """Read a number of seconds, or text such as "90s", "5m" or "1.5 hours"."""
    match = _TIME.fullmatch(text)
    seconds = 0.0
    if match:
        number, unit = match.groups(default="s")
        seconds = float(number) * _SECONDS[unit[0].lower()]
    if not 0 < seconds < math.inf:
        raise InputError(f"A time must be a positive number of seconds, or like 90s, 5m or 2h; got {text!r}.")
    return seconds


def format_bytes(count: int) -> str:
    """Write three digits, rounded up, so that a quoted need is enough."""
    digits = len(str(count))
    power = min((digits - 1) // 3, len(_BYTE_UNITS) - 1)
    step = 10 ** max(digits - 3, 0)
    rounded = count + -count % step
    return f"{rounded / 1000**power:g} {_BYTE_UNITS[power]}"


def format_seconds(seconds: float) -> str:
    """Write a time in the largest unit of which there are at least two."""
    for unit, name in ((365.25 * 86400, "years"), (86400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:,.0f} {name}"
    return f"{max(seconds, 1):.0f} s"
