"""The limits and the observer of a fit."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ridgeless.engine.processes import ProcessGroup
from ridgeless.engine.report import Status


@dataclass
class Monitor:
    """Counts the passes of a whole fit, and says when to stop it."""

    max_iter: int | None = None
    max_time: float | None = None
    started: float = field(default_factory=time.perf_counter)
    patience: float = math.inf  # A solver gives up when it expects to need more passes than this.
    passes: int = 0
    observe: Callable[[Any], bool] | None = None
    in_observer: bool = False  # It stays True after an error that is the observer's, and not the solver's.

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @contextmanager
    def observed_by(self, observe: Callable[[Any], bool] | None) -> Iterator[None]:
        """An observer refers to its solve's matrix, so keeping it any longer would keep K in memory."""
        self.observe = observe
        try:
            yield
        finally:
            self.observe = None

    def record(self, iterate: object, group: ProcessGroup) -> Status | None:
        """Count a pass, and return the reason to stop if any process has one."""
        self.passes += 1
        with group.together():
            self.in_observer = True
            reason = self._reason_to_stop(iterate)
            self.in_observer = False
        reasons = group.gather(reason)
        return next(filter(None, reasons), None)

    def _reason_to_stop(self, iterate: object) -> Status | None:
        if self.observe and self.observe(iterate):
            return Status.CALLBACK
        if self.max_iter is not None and self.passes >= self.max_iter:
            return Status.MAX_ITER
        if self.max_time is not None and self.seconds >= self.max_time:
            return Status.MAX_TIME
        return None
