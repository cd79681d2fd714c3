"""The public methods, for any estimator that can describe itself as a `Subject`."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.errors import InputError, checking_input
from ridgeless.inspection.explanation import Explanation, explain_rows
from ridgeless.inspection.importances import Importances, on_given_rows, on_left_out_rows
from ridgeless.inspection.novelty import Territory
from ridgeless.inspection.subject import Subject
from ridgeless.inspection.suspects import find_suspects
from ridgeless.model.expansion import Array


class Inspectable:
    """A subclass writes `_subject`, and keeps any `Record` as `record_`."""

    def _subject(self) -> Subject:
        raise NotImplementedError

    def novelty(self, X: Any) -> Array:
        """Return for each row, from 0 to 1, the share of training rows that lie nearer to the rest than it does."""
        subject = self._subject()
        return Territory(subject).novelty(subject.encode(X))

    def explain(self, X: Any = None, y: Any = None, *, target: int = 0, top: int = 5) -> Explanation | Importances:
        """Explain the predictions for X, or without X the whole model.

        Parameters
        ----------
        X : rows as `predict` takes them, optional
        y : array of shape (n_rows,) or (n_rows, n_targets), optional
            With it, the importances are measured on X, which the model should not have seen.
        target : int
            Which of several targets or labels to explain.
        top : int
            The number of training rows to name for each row.

        Returns
        -------
        Explanation or Importances
            The first is for X alone.
        """
        subject = self._subject()
        if X is None:
            if y is not None:
                raise InputError("y needs its rows, X. Give both, or neither.")
            return on_left_out_rows(subject)
        x = subject.encode(X)
        if y is not None:
            return on_given_rows(subject, x, as_targets(subject, x, y))
        count = subject.predict(x[:1]).shape[1] if subject.classes is None else 1
        if not (isinstance(target, Integral) and 0 <= target < count):
            raise InputError(f"target must be a whole number from 0 to {count - 1}; got {target!r}.")
        if not (isinstance(top, Integral) and top >= 0):
            raise InputError(f"top must be a whole number from 0 up; got {top!r}.")
        return explain_rows(subject, x, target, top)

    def suspects(self) -> pd.DataFrame:
        """Return every training row, the most doubtful label first.

        Returns
        -------
        DataFrame
            `row` is the place in X, from 0. `label` is its target, and `suggested` what the other rows predict. For
            classes, `score` is from 0 to 1, and above ½ if another class is likelier. For numbers, it is the error
            as a multiple of the usual one. With several targets, `target` says which is meant.
        """
        return find_suspects(self._subject())


def subject_of(model: Any) -> Subject:
    if not isinstance(model, Inspectable):
        raise InputError(
            f"A {type(model).__name__} has no novelty, explanations or suspects. Fit a KernelRegressor instead."
        )
    return model._subject()  # noqa: SLF001 (it is of this module's class)


@checking_input()
def as_targets(subject: Subject, x: Array, y: Any) -> Array:
    """Check the y of these features, and return it as a `Record` would hold it."""
    y = np.asarray(y)
    shape = (x.shape[0], subject.predict(x[:1]).shape[1])
    if y.size != (shape[0] * shape[1] if subject.classes is None else shape[0]):
        raise InputError(f"y has shape {y.shape}, which does not match the {shape[0]:,} rows and the model's targets.")
    if subject.classes is None:
        if not np.isfinite(y := y.astype(np.float64)).all():
            raise InputError("y contains NaN or infinity. Drop those rows.")
        return y.reshape(shape)
    if ((places := pd.Index(subject.classes).get_indexer(y.ravel())) < 0).any():
        raise InputError(f"y has the class {y.ravel().tolist()[places.argmin()]!r}, which the model never saw.")
    return places
