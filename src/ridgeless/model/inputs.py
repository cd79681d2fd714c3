"""From the user's X to the features that a model's function takes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import InputError, checking_input
from ridgeless.model.expansion import Array
from ridgeless.tables.encoding import Encoding
from ridgeless.tables.reading import ReadOptions


@dataclass(frozen=True, eq=False)
class Inputs:
    """The `width` and the `names` are those of the X that the estimator was fitted on.

    Each of the `steps` has a `transform`. A table's only step is its `Encoding`, and a pipeline's may be scalers too.
    """

    width: int
    names: Array | None = None
    steps: tuple[Any, ...] = ()
    reading: ReadOptions = field(default_factory=ReadOptions)  # The training file was read with these.
    first_index: int = 1  # A LIBSVM file counts its columns from here.

    @property
    def encoding(self) -> Encoding | None:
        """The first step, if the model takes a table."""
        if self.steps and isinstance(self.steps[0], Encoding):
            return self.steps[0]
        return None

    @property
    def scalers(self) -> tuple[Any, ...]:
        return self.steps if self.encoding is None else self.steps[1:]

    @property
    def n_columns(self) -> int:
        """The width of an array that the first step takes."""
        return getattr(self.steps[0], "n_features_in_", 0) if self.steps else self.width

    @property
    def column_names(self) -> list[str] | None:
        """The columns that the first step takes, if it takes them by name."""
        if self.encoding is not None:
            return list(self.encoding.schema)
        names = getattr(self.steps[0], "feature_names_in_", None) if self.steps else self.names
        return None if names is None else list(names)

    @property
    def places(self) -> dict[Any, list[int]]:
        """Each column's places among the features. A column with no name is known by its position."""
        if self.encoding is not None:
            return self.encoding.places
        names: Any = self.column_names or range(self.n_columns)
        return {name: [place] for place, name in enumerate(names)}

    @checking_input()
    def encode(self, X: Any) -> Array:
        """Return the features of the user's rows."""
        if self.encoding is not None:
            return self.scaled(self.encoding.transform(X))
        names = self.column_names
        if names is not None and list(getattr(X, "columns", names)) != names:
            raise InputError("X must have the columns that the model was fitted on, in the same order.")
        x = _checked(X)
        if x.shape[1] != self.n_columns:
            raise InputError(f"X has {x.shape[1]} features, but the model takes {self.n_columns} features.")
        return self.scaled(x)

    def scaled(self, x: Any) -> Array:
        """Apply the scalers, which keep each feature in its place."""
        for scaler in self.scalers:
            names = getattr(scaler, "feature_names_in_", None)
            x = scaler.transform(x if names is None else pd.DataFrame(x, columns=names))
            if hasattr(x, "columns"):  # scikit-learn's settings may ask for a frame.
                x = np.asarray(x)
        return x


def _checked(X: Any) -> Array:
    """A matrix of finite floats needs nothing from scikit-learn, which takes longer to import than to predict."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isfinite(X.sum()):
                return X

    from sklearn.utils import check_array

    return check_array(X, accept_sparse="csr", input_name="X")
