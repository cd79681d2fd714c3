"""What a model must tell of itself to get `novelty`, `explain` and `suspects`.

An estimator inherits `Inspectable` (methods.py) and writes `_subject`. Two words recur in this package:

- An *example* is a training row of positive weight, as the caller gave it. Several may be copies of one row.
- *Outputs* have shape (n_rows, n_outputs): each target's value in its own units, or each class's probability.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.inspection.geometry import Geometry
from ridgeless.inspection.record import Record
from ridgeless.model.expansion import Array

Predictor = Callable[[Array], Array]  # It maps features to outputs.
Columns = Mapping[Any, Sequence[int]]  # Each of the user's columns has these places among the features.

# Whole columns are swapped in dense rows, which may have at most so many features.
MOST_FEATURES = 4096


@dataclass(frozen=True, eq=False)
class Subject:
    encode: Callable[[Any], Array]  # It checks the user's X, and returns its features.
    columns: Columns
    predict: Predictor
    classes: Array | None  # This is None unless the outputs are the shares of classes that exclude each other.
    geometry: Geometry  # These are the rows and the kernel of the machine that stands for the model.
    # A model with centres has none of the following.
    record: Record | None = None
    # Fit features, targets (as in a `Record`) and weights with the settings that the model chose.
    refit: Callable[[Array, Array, Array], Predictor] | None = None
    # Return each example's outputs from a fit without it or its copies. Those that are NaN come from `refit`.
    left_out: Callable[[], Array] | None = None
    # Return the weights of the geometry's rows in one target's score at these rows, with shape (len(x), n_rows).
    smoother: Callable[[Array, int], Array] | None = None
    calibrated: bool = True  # Otherwise the outputs for classes are scores that aim at 0 and 1.
    # Return the outputs of the examples that the fit itself left out for its score. The others are NaN.
    scored: Callable[[], Array] | None = None

    def behind(self, encode: Callable[[Any], Any], columns: Columns) -> "Subject":
        """Return the subject as it is seen through a step that turns these `columns` into its X."""
        return replace(self, encode=lambda X: self.encode(encode(X)), columns=columns)

    def examples(self, places: Array) -> tuple[Array, Array, Array]:
        """Return some examples as `refit` takes them."""
        assert self.record is not None
        return self.geometry.rows[self.record.rows[places]], self.record.targets[places], self.record.weights[places]

    def as_outputs(self, targets: Array) -> Array:
        """Return the outputs of a perfect model."""
        return targets if self.classes is None else 1.0 * (targets[:, None] == np.arange(len(self.classes)))

    def require_record(self, purpose: str, remedy: str = "") -> Record:
        if self.record is None:
            raise InputError(
                f"{purpose} come from the training rows and their targets, which this model does not hold: it has "
                "centres, or its file is from an earlier release and cannot give them back. "
                f"Fit the rows again, exactly or in local cells{remedy}."
            )
        return self.record

    def require_narrow(self) -> None:
        if (width := self.geometry.rows.shape[1]) > MOST_FEATURES:
            raise InputError(f"explain takes up to {MOST_FEATURES:,} features, and this model has {width:,}.")

    def owners(self) -> Array:
        """Return for each feature the position of its column."""
        owners = np.zeros(self.geometry.rows.shape[1], dtype=np.intp)
        for position, places in enumerate(self.columns.values()):
            owners[np.asarray(places, dtype=np.intp)] = position
        return owners


def plain_columns(count: int, names: Any = None) -> Columns:
    """Make each feature a column, which is known by its position if it has no name."""
    return {name: [place] for place, name in enumerate(range(count) if names is None else names)}


def dense(x: Any) -> Array:
    return np.asarray(x.toarray() if sparse.issparse(x) else x, dtype=np.float64)
