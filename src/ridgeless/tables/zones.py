"""The time zone of a column of times."""

import datetime
import re
import zoneinfo
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.tables.cells import NO_VALUE, Array, Values
from ridgeless.tables.dates import proven_order, read_dates

_OFFSET = re.compile(
    r"(?:\d:\d\d|T\d{4}|[ap]m)[\d:.,]*(?: ?[ap]m)? ?(?:Z|UTC|GMT|(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)$",
    re.IGNORECASE,
)
_FIXED = re.compile(r"UTC([-+]\d\d:\d\d)")
# Text gives offsets and no name. Where they change with the season, one of these zones may have the same rule.
_WITH_SUMMER_TIME = (
    *(f"Europe/{city}" for city in ("London", "Berlin", "Athens")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax")),
    *("America/St_Johns", "America/Santiago", "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
    *("Asia/Jerusalem", "Africa/Cairo"),
)
_JUDGED_CELLS = 200
# Far outside these years a date is a placeholder, which no zone need move.
_EARLIEST = np.datetime64("1800", "us")
_LATEST = np.datetime64("2200", "us")


def zone_named(name: str) -> datetime.tzinfo | None:
    """Take a name such as Europe/Berlin or UTC+02:00. Return None if there is no such zone."""
    fixed = _FIXED.fullmatch(name)
    try:
        if fixed:
            return datetime.datetime.strptime(fixed[1], "%z").tzinfo
        return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None


def zone_of(column: pd.Series) -> str:
    """Name the zone in which the column's times are written, or return "" if they have none."""
    if column.dtype.kind == "M" and column.dt.tz is None:
        return ""
    column = column.dropna()
    step = 1 + len(column) // _JUDGED_CELLS
    cells = [cell for cell in Values.of(column.iloc[::step], NO_VALUE).cells if _offset(cell) is not None]
    if not cells:
        return ""
    own = str(getattr(cells[0], "tzinfo", ""))
    if zone_named(own):
        return own
    offsets = [_offset(cell) for cell in cells]
    if len(set(offsets)) > 1:
        moments = read_dates(cells, proven_order(map(str, cells)) or "dmy")
        for name in _WITH_SUMMER_TIME:
            if _has_offsets(name, moments, offsets):
                return name
    ((commonest, _),) = Counter(offsets).most_common(1)
    return str(datetime.timezone(commonest or datetime.timedelta()))


def have_zone(column: pd.Series) -> Array:
    """Say which cells have a zone of their own."""
    if column.dtype.kind == "M":
        return column.notna().to_numpy() & (column.dt.tz is not None)
    distinct = Values.of(column, NO_VALUE)
    zoned = np.array([_offset(cell) is not None for cell in distinct.cells], dtype=bool)
    return distinct.by_row(zoned, False)


def from_clock(clock_times: Array, zone: str) -> Array:
    """Return in UTC the moments at which the zone's clocks show these times."""
    is_usual = (clock_times > _EARLIEST) & (clock_times < _LATEST)
    in_summer = np.ones(is_usual.sum(), dtype=bool)  # In autumn, an hour comes twice.
    local = pd.DatetimeIndex(clock_times[is_usual])
    local = local.tz_localize(zone_named(zone), ambiguous=in_summer, nonexistent="shift_forward")
    moments = clock_times.copy()
    moments[is_usual] = local.tz_convert(None).to_numpy(clock_times.dtype)
    return moments


def _has_offsets(name: str, moments: Array, offsets: list[Any]) -> bool:
    zone = zone_named(name)
    is_usual = (moments > _EARLIEST) & (moments < _LATEST)
    if zone is None or not is_usual.any():
        return False
    times = pd.DatetimeIndex(moments[is_usual], tz="UTC").tz_convert(zone)
    expected = np.array(offsets, dtype=object)[is_usual]
    return all(time.utcoffset() == offset for time, offset in zip(times, expected, strict=True))


def _offset(cell: Any) -> datetime.timedelta | None:
    if isinstance(cell, datetime.datetime):
        return cell.utcoffset()
    written = _OFFSET.search(cell) if isinstance(cell, str) else None
    if not written:
        return None
    offset = datetime.timedelta(hours=int(written["hours"] or 0) % 24, minutes=int(written["minutes"] or 0) % 60)
    return -offset if written["sign"] == "-" else offset
