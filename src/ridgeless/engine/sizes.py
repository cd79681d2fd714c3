"""Amounts of memory and of time, as people write them."""

import math
import re
from numbers import Real

from ridgeless.errors import InputError

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_TIME = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?)?\s*", re.IGNORECASE)


def parse_bytes(size: object) -> int:
    """Read a number of bytes, or text such as "500MB" (10⁶ each) or "2GiB" (2³⁰ each)."""
    amount = 0.0
    if isinstance(size, Real) and not isinstance(size, bool):
        amount = float(size)
    elif isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        amount = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    if not 1 <= amount < math.inf:
        raise InputError(f"memory must be 'auto', a positive number of bytes or a size like '2GB'; got {size!r}.")
    return int(amount)


def parse_seconds(text: str) -> float:
    """Read a number of seconds, or text such as "90s", "5m" or "1.5 hours"."""
    match = _TIME.fullmatch(text)
    seconds = float(match[1]) * {"m": 60, "h": 3600}.get((match[2] or "s")[0].lower(), 1) if match else 0.0
    if not 0 < seconds < math.inf:
        raise InputError(f"A time must be a positive number of seconds, or like 90s, 5m or 2h; got {text!r}.")
    return seconds


def format_bytes(count: int) -> str:
    """Write three digits, rounded up, so that a quoted need is enough."""
    power = min((len(str(count)) - 1) // 3, 4)
    unit = 10 ** max(len(str(count)) - 3, 0)
    return f"{-(-count // unit) * unit / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def format_seconds(seconds: float) -> str:
    """Write a time in the largest unit of which there are at least two."""
    for unit, name in ((365.25 * 86400, "years"), (86400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:,.0f} {name}"
    return f"{max(seconds, 1):.0f} s"
