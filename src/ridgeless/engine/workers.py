"""Many small jobs, shared among threads and processes."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

from ridgeless.engine.context import Context
from ridgeless.engine.hardware import usable_threads
from ridgeless.engine.processes import ProcessGroup
from ridgeless.errors import warn

Job = TypeVar("Job")
Result = TypeVar("Result")


def cell_bytes(size: int, width: int) -> int:
    """Return the memory for work on one cell, whose rows and targets have `width` columns together."""
    return 8 * size * (5 * size + 6 * width)


def thread_count(context: Context, job_bytes: int) -> int:
    return max(min(usable_threads(), context.memory // job_bytes), 1) if context.device.type == "cpu" else 1


def share(work: Callable[[Job], Result], jobs: Sequence[Job], context: Context, job_bytes: int) -> list[Result]:
    """Return every job's result to every process. A job has one thread, so its round-off is the same on any count."""
    group = context.group
    callers = torch.get_num_threads()
    pool = ThreadPoolExecutor(thread_count(context, job_bytes), initializer=torch.set_num_threads, initargs=(1,))
    try:
        with group.together(), context.computing():
            own = list(pool.map(work, group.own_items(jobs)))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(callers)
    shares = group.gather(own)
    return [shares[number % group.size][number // group.size] for number in range(len(jobs))]


@contextmanager
def warning_once(group: ProcessGroup) -> Iterator[None]:
    """Give each kind of warning from the enclosed fits once, with its count."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    kinds = defaultdict(list)
    for heard in group.gather([(warning.category, str(warning.message)) for warning in caught]):
        for category, text in heard:
            kinds[category, re.sub(r"\d[\d.,e+-]*", "", text)].append(text)
    for (category, _), texts in kinds.items():
        warn(f"{len(texts):,} of the local fits warned like this: {min(texts)}", category)
