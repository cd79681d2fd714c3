"""The values that a target cannot pass, such as 0 for a count or a price."""

import numpy as np
import torch
from torch import Tensor, nn

from ridgeless.model.expansion import Array
from ridgeless.model.transform import standardised

_FEWEST_ROWS = 20
_CEILINGS = (1.0, 100.0)  # These are a share's and a percentage's.
# Values pile up towards a bound if they are this skewed away from it, beyond two standard errors of chance.
_SKEWNESS = 0.15
# They also do if this share of them is within a tenth of their range from it.
_CROWDED_SHARE = 0.15


def natural_bounds(columns: Array, weights: Array) -> Array | None:
    """Return the lowest and the highest possible values, of shape (2, n_columns), or None if none is bounded.

    Values that merely stayed above 0 so far, as on a straight line, may yet go below it.
    """
    bounds = np.repeat([[-np.inf], [np.inf]], columns.shape[1], axis=1)
    if len(np.unique(columns[:, 0])) < 2 or weights.sum() ** 2 < _FEWEST_ROWS * (weights @ weights):
        return None
    for place in np.flatnonzero((columns.min(axis=0) >= 0) & (np.ptp(columns, axis=0) > 0)):
        values = columns[:, place]
        if _pile_up_towards_zero(values, weights):
            bounds[0, place] = 0
        for ceiling in _CEILINGS:
            if 0.95 * ceiling <= values.max() <= ceiling and _pile_up_towards_zero(ceiling - values, weights):
                bounds[:, place] = (0, ceiling)
    return bounds if np.isfinite(bounds).any() else None


def _pile_up_towards_zero(values: Array, weights: Array) -> bool:
    chance = 2 * np.linalg.norm(weights) / weights.sum()
    skewness = np.average(standardised(values[:, None], weights)[:, 0] ** 3, weights=weights)
    near_share = np.average(values <= values.max() / 10, weights=weights)
    return bool(skewness > _SKEWNESS + chance or near_share > _CROWDED_SHARE + chance / 3)


class Clamp(nn.Module):
    bounds: Tensor

    def __init__(self, bounds: Array) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor(bounds, device="cpu"))

    def forward(self, scores: Tensor) -> Tensor:
        return scores.clamp(*self.bounds)
