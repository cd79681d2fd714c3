"""Sizes past which a file is refused, or is read in batches."""

import psutil

from ridgeless.engine.hardware import cgroup_headrooms
from ridgeless.errors import InputError

MOST_COLUMNS = 100_000
MOST_SPARSE_COLUMNS = 100_000_000
LONGEST_LINE = 2**24  # This counts characters.

_HARMLESS_UNPACKED_BYTES = 2**28
_MOST_PACKING_RATIO = 200  # Real tables pack 3 to 50 times.
# Reading a table whole takes 5 to 12 times its bytes, and its features take more.
_MOST_WHOLE = 2**27
_MOST_WHOLE_SHARE_OF_MEMORY = 1 / 20


def check_columns(name: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"{name} has {count:,} columns, and the limit for a table is {MOST_COLUMNS:,}. "
            "Save it as an .npy, .npz or LIBSVM file."
        )


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    if unpacked > max(_HARMLESS_UNPACKED_BYTES, _MOST_PACKING_RATIO * packed):
        raise InputError(
            f"{name} unpacks to over {_HARMLESS_UNPACKED_BYTES >> 20} MB and over {_MOST_PACKING_RATIO} times "
            "its size, which is the limit. If you trust it, unpack it, or save it as plain CSV."
        )


def free_memory() -> int:
    """Return the bytes that this process may still take, which a container may limit."""
    available = psutil.virtual_memory().available
    return int(min([available, *cgroup_headrooms()]))


def is_large(size: int) -> bool:
    """Say whether a table of `size` bytes is to be fitted in batches."""
    return size > min(_MOST_WHOLE, _MOST_WHOLE_SHARE_OF_MEMORY * free_memory())


def check_memory(name: str, size: int, free: int) -> None:
    if size > free:
        raise MemoryError(f"{name} unpacks to at least {size:,} bytes, more than the free memory. Use fewer rows.")
