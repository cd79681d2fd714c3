"""Rows in a memory-mapped file, which may be larger than memory."""

import mmap
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeless.atomic import disk_space
from ridgeless.kernels.spans import spans

# A fit reads these types in place.
DTYPES = [np.float64, np.float32, np.float16, np.uint8, np.int8, np.int16, np.int32, np.int64]
_PIECE_BYTES = 2**20


def is_mapped(x: Any) -> bool:
    """Views of a map count, and copies do not, although they keep the class `numpy.memmap`."""
    if not (isinstance(x, np.ndarray) and x.flags.c_contiguous and x.dtype in DTYPES):
        return False
    while isinstance(x, np.ndarray):
        x = x.base
    return isinstance(x, mmap.mmap)


def take(x: Any, index: NDArray[Any]) -> Any:
    """Return x[index], with no −0.0 if x is mapped. The rows then go to a temporary file, which ends with them."""
    if not (is_mapped(x) and len(index)):
        return x[index]
    return spool(x[index[part]] + 0 for part in pieces(x, len(index)))


def spool(parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Join batches of rows in a temporary file, and map it. The file has no name, so even a kill leaves nothing."""
    description = f"A file of rows in {tempfile.gettempdir()} (set by TMPDIR)"
    with disk_space(description), tempfile.TemporaryFile() as file:
        for part in parts:
            file.write(np.ascontiguousarray(part).data)
        file.flush()
        mapped = np.memmap(file, part.dtype, "r")
        return np.asarray(mapped).reshape(-1, part.shape[1])


def pieces(x: NDArray[Any], rows: int) -> list[slice]:
    """Cut the range of `rows` into pieces that are cheap to copy, for rows as wide as those of x."""
    return spans(rows, max(_PIECE_BYTES // x[0].nbytes, 1))
