"""Keep a method's time, and stop an iteration at the true residual without charging it for the checks."""

import math
import time

import torch
import truth

# Checks in a row with no new best residual, after which an iteration has stalled.
PATIENCE = 10


class Stop(Exception):
    """Ends a peer's loop from inside: none of them can be told to stop at a true residual."""

    def __init__(self, coef):
        self.coef = coef


class Referee:
    def __init__(self, x, y, case):
        self.x, self.y, self.case = x, y, case
        self.passes = 0
        self.stalled = False
        self._best, self._misses = math.inf, 0
        self._started = self._now()

    @property
    def seconds(self):
        return self._now() - self._started

    def after_pass(self, coef, estimate=0.0):
        """Raise `Stop` if the method is done. Its own `estimate` of the residual saves hopeless checks."""
        self.passes += 1
        paused = self._now()
        late = paused - self._started > (self.case.max_seconds or math.inf)
        if estimate > self.case.tol and not late:
            return
        coef = coef.cpu().numpy()
        done = late or self._finished(coef)
        self._started += self._now() - paused
        if done:
            raise Stop(coef)

    def _finished(self, coef):
        residual, _ = truth.residual(self.x, self.y, coef, self.case, at_least=500)
        self._best, self._misses = (residual, 0) if residual < 0.99 * self._best else (self._best, self._misses + 1)
        self.stalled = self._misses >= PATIENCE or not math.isfinite(residual)
        return residual <= self.case.tol or self.stalled

    def _now(self):
        if self.case.device != "cpu":
            torch.cuda.synchronize(self.case.device)
        return time.perf_counter()
