"""A function that is prepared once, so that a few rows cost one product with the centres for each term."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ridgeless.kernels import Kernel, Linear, RadialKernel
from ridgeless.kernels.base import is_profile_only
from ridgeless.kernels.combination import Combination
from ridgeless.kernels.ramps import OnRamps
from ridgeless.kernels.scaled import apply_root
from ridgeless.model.expansion import Array, Expansion

Scorer = Callable[[Tensor], Tensor]

_FEW_ROWS = 4
# The centres are kept in each term's coordinates, of which the ramps may be several hundred.
_MOST_CENTRES = 30_000
_MOST_ENTRIES = 10**7
# The squares of larger features could overflow.
_MOST_FEATURE = 1e10

_scorers: WeakKeyDictionary[Expansion, Scorer] = WeakKeyDictionary()


def are_few(expansion: Expansion, x: Array) -> bool:
    centres = expansion.centres
    is_small = isinstance(centres, np.ndarray) and len(centres) <= _MOST_CENTRES and centres.size <= _MOST_ENTRIES
    return is_small and isinstance(x, np.ndarray) and 0 < len(x) <= _FEW_ROWS and np.abs(x).max() < _MOST_FEATURE


def scores_of_few(expansion: Expansion, x: Array) -> Tensor:
    """Return f(x) on the CPU, for features of about unit scale."""
    kernel = expansion.kernel

    def scaled(rows: Array) -> Tensor:
        return apply_root(torch.from_numpy(np.divide(rows, kernel.bandwidth, dtype=np.float64)), kernel.root)

    if expansion not in _scorers:
        coef = torch.tensor(expansion.coef, dtype=torch.float64, device="cpu")
        _scorers[expansion] = _scorer(kernel.formula, scaled(expansion.centres), coef, expansion.dtype)
    return torch.from_numpy(_scorers[expansion](scaled(x)).numpy() + expansion.trend(x))


def _scorer(kernel: Kernel, centres: Tensor, coef: Tensor, dtype: str) -> Scorer:
    """Return the map from rows to k(rows, centres) @ coef. The `dtype` is precise enough for these coefficients."""
    if isinstance(kernel, OnRamps):
        on_ramps = _scorer(kernel.kernel, kernel.ramps(centres), coef, dtype)
        return lambda x: on_ramps(kernel.ramps(x))
    if type(kernel) is Combination and kernel.operator == "+" and isinstance(kernel.right, Kernel):
        left = _scorer(kernel.left, centres, coef, dtype)
        right = _scorer(kernel.right, centres, coef, dtype)
        return lambda x: left(x) + right(x)

    z = kernel.to_coordinates(centres)
    if type(kernel) is Linear:
        identity = torch.eye(centres.shape[1], dtype=torch.float64, device="cpu")
        slopes = kernel.to_coordinates(identity) @ (z.T @ coef)
        return lambda x: x @ slopes
    if isinstance(kernel, RadialKernel) and is_profile_only(kernel):
        has_kink = kernel.matern_order() < 1  # It would magnify the rounding of a short distance.
        return _radial_scorer(kernel, z, coef, "float64" if has_kink else dtype)
    return lambda x: kernel.tile(kernel.to_coordinates(x), z) @ coef


def _radial_scorer(kernel: RadialKernel, z: Tensor, coef: Tensor, dtype: str) -> Scorer:
    """NumPy's product of a matrix and a vector is far quicker than torch's."""
    middle = z.mean(0).numpy()
    centred = (z.numpy() - middle).astype(dtype)
    norms = np.square(centred, dtype=np.float64).sum(axis=1)
    weights = coef.numpy()

    def scores(x: Tensor) -> Tensor:
        rows = kernel.to_coordinates(x).numpy() - middle
        squared = np.array([centred @ (-2 * row).astype(dtype) + (norms + row @ row) for row in rows]).clip(min=0)
        return torch.from_numpy(kernel.profile(torch.from_numpy(squared)).numpy() @ weights)

    return scores
