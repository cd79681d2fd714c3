"""Take out of a model what would name or show a single row, before it is compressed."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgeless.fitting.rows import Array
from ridgeless.kernels import Kernel
from ridgeless.kernels.combination import Combination
from ridgeless.kernels.ramps import OnRamps, Ramps
from ridgeless.model.inputs import Inputs
from ridgeless.model.transform import Transform
from ridgeless.tables.encoders import FEWEST_COMMON_ROWS
from ridgeless.tables.rare import without_rare

_STEPS_IN_A_RANGE = 8


@dataclass(frozen=True, eq=False)
class Concealed:
    """A model's inputs without their rare levels and words."""

    inputs: Inputs
    blanks: list[int]  # The features at these places no longer vary.
    values: Array  # They have these values.

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        if inputs.encoding is None:
            return cls(inputs, [], np.empty(0))
        encoding, blanks = without_rare(inputs.encoding)
        zeros = inputs.scaled(np.zeros((1, len(encoding.features))))
        return cls(replace(inputs, steps=(encoding, *inputs.scalers)), blanks, zeros[0, blanks])

    def features(self, rows: Any) -> Any:
        """Return the old features of some rows as the new inputs would give them."""
        if not self.blanks:
            return rows
        rows = np.array(rows)
        rows[:, self.blanks] = self.values
        return rows

    def slopes(self, slopes: Array | None) -> Array | None:
        if slopes is None:
            return None
        slopes = slopes.copy()
        slopes[self.blanks] = 0
        return slopes


def without_extreme_knots(kernel: Kernel, rows: Array) -> Kernel:
    """A column's outer ramps end at its least and its greatest value. Move such ends out to whole numbers."""
    if isinstance(kernel, Combination):
        right = without_extreme_knots(kernel.right, rows) if isinstance(kernel.right, Kernel) else kernel.right
        return replace(kernel, left=without_extreme_knots(kernel.left, rows), right=right)
    if not isinstance(kernel, OnRamps):
        return kernel
    ramps = kernel.ramps
    rank = min(FEWEST_COMMON_ROWS, len(rows)) - 1
    bounds = {place: np.sort(rows[:, place])[[rank, -1 - rank]] for place in set(ramps.columns)}
    least, greatest = np.array([bounds[place] for place in ramps.columns]).T
    lows = np.where(ramps.lows < least, np.floor(ramps.lows), np.minimum(ramps.lows, greatest))
    highs = np.where(ramps.highs > greatest, np.ceil(ramps.highs), np.maximum(ramps.highs, least))
    return replace(kernel, ramps=Ramps(ramps.columns, tuple(lows.tolist()), tuple(highs.tolist())))


def without_extreme_targets(transform: Transform | None) -> Transform | None:
    """Its bounds come from the least and the greatest target, so they are rounded outwards."""
    if transform is None or not 0 < transform.high - transform.low < np.inf:
        return transform
    step = 2 ** np.ceil(np.log2((transform.high - transform.low) / _STEPS_IN_A_RANGE))
    low = np.floor(transform.low / step) * step
    high = np.ceil(transform.high / step) * step
    return replace(transform, low=float(low), high=float(high))
