"""What a model must have for the questions in this package."""

from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.training_rows import TrainingRows

# Whole columns are swapped in dense rows, which must not be wider than this.
MOST_FEATURES = 4096


def require_data(model: Model, purpose: str, remedy: str = "") -> TrainingRows:
    model.function.require_distances()
    if model.data is None:
        raise InputError(
            f"{purpose} come from the training rows and their targets, which this model does not hold: it has "
            "centres, or its file is from an earlier release and cannot give them back. "
            f"Fit the rows again, exactly or in local cells{remedy}."
        )
    return model.data


def require_narrow(model: Model) -> None:
    model.function.require_distances()
    width = model.function.rows.shape[1]
    if width > MOST_FEATURES:
        raise InputError(f"explain takes up to {MOST_FEATURES:,} features, and this model has {width:,}.")


def owners(model: Model) -> Array:
    """Return for each feature the position of its column."""
    found = np.zeros(model.function.rows.shape[1], dtype=np.intp)
    for position, places in enumerate(model.inputs.places.values()):
        found[places] = position
    return found


def dense(x: Any) -> Array:
    return np.asarray(x.toarray() if sparse.issparse(x) else x, dtype=np.float64)
