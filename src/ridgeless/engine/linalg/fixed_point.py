"""A tile in 16 bits: each row is an origin plus whole multiples of a step, both its own.

A row of K spans a narrow range, so this keeps four or five more bits than float16 would.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.linalg import jit

_LIMIT = 2**15 - 1
_LANES = 32
_JOB_ROWS = 128


@dataclass(frozen=True)
class FixedTile:
    """It is held as a full square, whatever its `shape`, so that one compiled loop serves all."""

    whole: Tensor
    grid: Tensor  # These are the origins and the steps, with shape (2, size).
    shape: tuple[int, int]
    is_transposed: bool = False

    @property
    def T(self) -> "FixedTile":
        return FixedTile(self.whole, self.grid, self.shape[::-1], not self.is_transposed)

    def store(self, values: Tensor) -> None:
        """Round contiguous float32 values of this tile's shape."""
        size = len(self.whole)
        if self.shape != (size, size):  # Copies of the edge leave each row's range as it is.
            margins = (0, size - self.shape[1], 0, size - self.shape[0])
            values = torch.nn.functional.pad(values[None], margins, mode="replicate")[0]
        starts = np.arange(0, size, _JOB_ROWS)
        loop = _rounding_loop(size)
        jit.run_each(
            loop.address,
            jit.row_addresses(values, starts),
            jit.row_addresses(self.whole, starts),
            jit.row_addresses(self.grid.T, starts),
            np.minimum(size - starts, _JOB_ROWS),
        )

    def values(self) -> Tensor:
        """Return the entries, as a new float32 tensor."""
        origins, steps = self.grid[:, :, None]
        square = self.whole.float().mul_(steps).add_(origins)
        rows, columns = self.shape
        return (square.T if self.is_transposed else square)[:rows, :columns]

    def diagonal(self) -> Tensor:
        origins, steps = self.grid
        return (origins + steps * self.whole.diagonal())[: min(self.shape)]


@lru_cache(jit.KEPT_LOOPS)
def _rounding_loop(size: int) -> jit.Loop:
    """Compile a loop (values, whole, grid, m) for m rows of a tile."""
    code = jit.Code()
    number = jit.FLOATS[torch.float32]
    values, whole, grid, m = code.arguments(number, jit.INT16, number, None)
    with code.loop(m) as i:
        row = values + i * size
        lows = code.variable(number, _LANES)
        highs = code.variable(number, _LANES)
        lows.set(row.load(_LANES))
        highs.set(row.load(_LANES))
        with code.loop(size, _LANES) as j:
            lows.set(lows.get().at_most((row + j).load(_LANES)))
            highs.set(highs.get().at_least((row + j).load(_LANES)))
        low = lows.get().fold(jit.Register.at_most)
        high = highs.get().fold(jit.Register.at_least)
        origin = (low + high) * 0.5
        reach = (high - origin).at_least(origin - low).at_least(origin.constant(2.0**-100))
        step = reach / _LIMIT
        (grid + i).store(origin)
        (grid + size + i).store(step)
        inverse = (step.constant(1.0) / step).broadcast(_LANES)
        with code.loop(size, _LANES) as j:
            # Adding this rounds to a whole number, and leaves it in the lowest bits.
            shifted = ((row + j).load(_LANES) - origin.broadcast(_LANES)) * inverse + 1.5 * 2**23
            (whole + i * size + j).store(shifted.viewed_as(jit.INT32).to("trunc", jit.INT16))
    return code.compile()
