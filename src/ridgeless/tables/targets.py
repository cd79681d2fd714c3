"""Targets in the form that features are learned from."""

from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import checking_input
from ridgeless.tables.cells import Array


def centred_targets(y: Any, classes: bool | str, most: int, alike: bool = False) -> tuple[Array, bool]:
    """Return the `most` first targets or commonest classes as columns, and whether they are classes.

    They are centred, and scaled so that a feature that settles them weighs as a few numeric columns. With `alike`,
    the classes share one factor.
    """
    frame = pd.DataFrame(np.asanyarray(y)).infer_objects()
    classes = bool(frame.dtypes.iloc[0].kind not in "iuf" if classes == "auto" else classes)
    if classes and frame.shape[1] == 1:
        commonest = frame[0].value_counts().index
        commonest = commonest[: 1 if len(commonest) == 2 else most]
        frame = pd.get_dummies(frame[0]).reindex(columns=commonest)
    with checking_input():
        targets = frame.iloc[:, :most].to_numpy(np.float64)
    targets = targets / np.abs(targets).max(axis=0).clip(min=1e-300)
    spread = (
        np.sqrt(targets.var(axis=0).sum()) if alike and classes else targets.std(axis=0) * np.sqrt(targets.shape[1])
    )
    return 2 * (targets - targets.mean(axis=0)) / np.where(spread > 0, spread, 1), classes
