"""Whether an array or a frame holds dates or durations, in any of their types."""

import datetime
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)


def has_times(data: Any) -> bool:
    if isinstance(data, pd.DataFrame):
        others = [place for place, dtype in enumerate(data.dtypes) if dtype.kind not in "biuf"]
        return any(has_times(data.iloc[:, place]) for place in others)
    if isinstance(data, list | tuple):  # NumPy would bring a row of dates and numbers to one type.
        return any(map(_is_time, set(map(type, data)))) or any(map(has_times, filter(_is_nested, data)))
    if isinstance(data, np.ndarray | pd.Series | pd.Index):
        values = np.asarray(data)
        return values.dtype.kind in "mM" or (values.dtype == object and any(map(_is_time, set(map(type, values.flat)))))
    frame = nw.from_native(data, pass_through=True)
    return isinstance(frame, nw.DataFrame) and any(dtype.is_temporal() for dtype in frame.schema.values())


def _is_time(kind: type) -> bool:
    return issubclass(kind, _TIMES)


def _is_nested(item: Any) -> bool:
    return isinstance(item, list | tuple | np.ndarray | pd.Series)
