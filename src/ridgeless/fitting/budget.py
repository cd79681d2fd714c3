"""The one rule for when a fit is exact: if its plan keeps to the time limit. Otherwise it must plan on half."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ridgeless.engine.report import Plan
from ridgeless.engine.sizes import format_seconds
from ridgeless.errors import InputError, warn
from ridgeless.fitting.training import Training

Planner = Callable[[Training], Plan]

LONG_FIT_SECONDS = 600
# Plans can be far out, and it would be a pity to give up being exact and still be late.
_APPROXIMATE_SHARE = 0.5
_NEVER_LONG_BELOW_ROWS = 10_000
_AUTOMATIC_COUNTS = (16_000, 12_000, 8000, 6000, 4000, 3000, 2000, 1500, 1000, 500, 250, 100)


def planned_seconds(training: Training, plan_of: Planner) -> float:
    try:
        return plan_of(training).seconds
    except InputError:  # It does not fit in memory.
        return np.inf


def affords(seconds: float, exact: bool, time_limit: float | None = None) -> bool:
    limit = time_limit or LONG_FIT_SECONDS
    return seconds <= (limit if exact else _APPROXIMATE_SHARE * limit)


def affordable(training: Training, plan_of: Planner, time_limit: float | None = None) -> Training:
    """Settle centers="auto": the exact fit if that is quick enough, or else the most centres that are."""
    if not isinstance(training.settings.centres, str):
        return training
    counts = [count for count in _AUTOMATIC_COUNTS if count < len(training.rows.weights)]
    for count in [None, *counts]:
        option = replace(training, centres=count)
        if affords(planned_seconds(option, plan_of), count is None, time_limit):
            return option
    return replace(training, centres=min(counts, default=None))


def warn_if_long(training: Training, plan_of: Planner) -> None:
    settings = training.settings
    n_rows = len(training.rows.weights)
    if training.count or settings.max_time or settings.max_iter or n_rows < _NEVER_LONG_BELOW_ROWS:
        return
    seconds = plan_of(training).seconds
    if not affords(seconds, exact=True):
        warn(
            f"An exact fit of these {n_rows:,} rows will take roughly {format_seconds(seconds)}. "
            "Quicker, but not exact, are centers='auto', and LocalRegressor or LocalClassifier (on the command "
            "line, --centers auto and --local). A GPU or more processes also help."
        )
