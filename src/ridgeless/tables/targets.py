"""Targets in the form that features are learned from."""

from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import checking_input
from ridgeless.tables.cells import Array


def looks_like_classes(y: Any) -> bool:
    """Text and booleans are classes."""
    return _as_frame(y).dtypes.iloc[0].kind not in "iuf"


def centred_targets(y: Any, classes: bool, most: int, alike: bool = False) -> Array:
    """Return the `most` first targets or commonest classes as columns.

    They are centred, and scaled so that a feature that settles them weighs as a few numeric columns. With `alike`,
    the classes share one factor.
    """
    frame = _as_frame(y)
    if classes and frame.shape[1] == 1:
        commonest = frame[0].value_counts().index
        commonest = commonest[: 1 if len(commonest) == 2 else most]
        frame = pd.get_dummies(frame[0]).reindex(columns=commonest)
    with checking_input():
        targets = frame.iloc[:, :most].to_numpy(np.float64)
    targets = targets / np.abs(targets).max(axis=0).clip(min=1e-300)
    spread = targets.std(axis=0) * np.sqrt(targets.shape[1])
    if alike and classes:
        spread = np.sqrt(targets.var(axis=0).sum())
    return 2 * (targets - targets.mean(axis=0)) / np.where(spread > 0, spread, 1)


def _as_frame(y: Any) -> pd.DataFrame:
    return pd.DataFrame(np.asanyarray(y)).infer_objects()
