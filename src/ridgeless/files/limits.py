"""Sizes past which a file is refused, or is read in batches."""

import psutil

from ridgeless.engine.hardware import cgroup_headrooms
from ridgeless.errors import InputError

MOST_COLUMNS = 100_000
MOST_SPARSE_COLUMNS = 100_000_000
LONGEST_LINE = 2**24  # This counts characters.

# Real tables pack 3 to 50 times. Below the first size, any ratio is harmless.
_ALWAYS_UNPACKED = 2**28
_MOST_PACKING = 200
# Reading a table whole takes 5 to 12 times its bytes, and its features take more.
_MOST_WHOLE = 2**27
_WHOLE_SHARE = 1 / 20


def check_columns(name: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"{name} has {count:,} columns, and the limit for a table is {MOST_COLUMNS:,}. "
            "Save it as an .npy, .npz or LIBSVM file."
        )


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, _MOST_PACKING * packed):
        raise InputError(
            f"{name} unpacks to over {_ALWAYS_UNPACKED >> 20} MB and over {_MOST_PACKING} times its size, "
            "which is the limit. If you trust it, unpack it, or save it as plain CSV."
        )


def free_memory() -> int:
    """Return the bytes that this process may still take, which a container may limit."""
    return int(min([psutil.virtual_memory().available, *cgroup_headrooms()]))


def is_large(size: int) -> bool:
    """Say whether a table of so many bytes is to be fitted in batches."""
    return size > min(_MOST_WHOLE, _WHOLE_SHARE * free_memory())


def check_memory(name: str, size: int, free: int) -> None:
    if size > free:
        raise MemoryError(f"{name} unpacks to at least {size:,} bytes, more than the free memory. Use fewer rows.")
