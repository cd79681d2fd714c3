"""How much is done at a time, for a number of neighbours, and on how many threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ridgeless.engine.context import Context
from ridgeless.engine.processes import ALONE
from ridgeless.engine.workers import Job, Result, share, thread_count
from ridgeless.model.expansion import Array

_SMALLEST_GROUP = 32
_USUAL_CENTRES = 256
_FEWEST_CENTRES = 16
# A piece of work costs as much to start as this many kernel values do.
_OVERHEAD_IN_VALUES = {"cpu": 40_000, "cuda": 4_000_000}


@dataclass(frozen=True)
class Sizes:
    group: int  # The likelihood takes a compact group of this many rows at once.
    asked: int  # Each of them names this many of its nearest rows,
    given: int  # and of those in earlier groups, this many are conditioned on.
    for_new_row: int
    centres: int

    @classmethod
    def of(cls, n_neighbours: int, n_centres: int | None = None) -> "Sizes":
        centres = max(4 * n_neighbours, min(8 * n_neighbours, _USUAL_CENTRES), _USUAL_CENTRES // 4)
        return cls(
            group=max(2 * n_neighbours, _SMALLEST_GROUP),
            asked=max(min(n_neighbours, 32), n_neighbours // 4),
            given=4 * n_neighbours,
            for_new_row=2 * n_neighbours,
            centres=n_centres or centres,
        )

    def within(self, memory: int) -> "Sizes":
        """Halve the centres until the work fits in the memory, or few are left."""
        if self.bytes <= memory or self.centres <= _FEWEST_CENTRES:
            return self
        return replace(self, centres=self.centres // 2).within(memory)

    @property
    def bytes(self) -> int:
        """The memory that one thread needs for one group."""
        return self._bytes(self.group + self.given, n_rows=0)

    def pieces(self, near: Array, context: Context) -> list[slice]:
        """Halve a group of new rows for as long as the halves' neighbours take less work, or must take less memory."""
        room = context.memory // thread_count(context, self.bytes)
        overhead = _OVERHEAD_IN_VALUES[context.device.type]

        def best(start: int, stop: int) -> tuple[float, list[slice]]:
            union = len(np.unique(near[start:stop]))
            fits = stop - start == 1 or self._bytes(union, stop - start) <= room
            whole = union * (union + self.centres) + overhead if fits else np.inf
            least_of_halves = 2 * (near.shape[1] * (near.shape[1] + self.centres) + overhead)
            if stop - start == 1 or whole <= least_of_halves:
                return whole, [slice(start, stop)]
            middle = (start + stop) // 2
            first_cost, first = best(start, middle)
            second_cost, second = best(middle, stop)
            halves = first_cost + second_cost
            return (halves, first + second) if halves < whole else (whole, [slice(start, stop)])

        return best(0, len(near))[1]

    def _bytes(self, n_old: int, n_rows: int) -> int:
        return 8 * (6 * n_old * (n_old + self.centres) + 4 * self.centres**2 + 4 * n_rows * self.for_new_row**2)


def each(work: Callable[[Job], Result], jobs: Sequence[Job], context: Context, job_bytes: int) -> list[Result]:
    """Do the jobs in this process, on as many threads as the memory allows."""
    if len(jobs) == 1 or thread_count(context, job_bytes) == 1:
        return [work(job) for job in jobs]
    return share(work, jobs, replace(context, group=ALONE), job_bytes)
