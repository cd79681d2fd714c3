"""The user's `cv`, as positions among the examples."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from ridgeless.errors import InputError, checking_input
from ridgeless.fitting.rows import Array, plain_array, plain_targets

Folds = list[tuple[Array, Array]]


@checking_input()
def make_folds(cv: Any, X: Any, y: Any, groups: Any, kept: Array, classifies: bool) -> Folds:
    """Split the rows that are `kept`. There are no folds for leave-one-out."""
    if groups is not None and not hasattr(cv, "split"):
        raise InputError("groups needs a splitter that uses them, such as cv=GroupKFold().")
    if cv is None:
        return []
    y = np.asarray(plain_targets(y))
    if hasattr(cv, "split") or not isinstance(cv, Iterable):
        # The splitter gets the caller's own X, since it may read its dates or its columns.
        cv = list(check_cv(cv, y, classifier=classifies).split(plain_array(X), y, plain_array(groups)))
    position = np.where(kept, kept.cumsum() - 1, -1)
    try:
        pairs = [(position[train], position[test]) for train, test in cv]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"cv must give (train, test) pairs of row indices, below {len(y)}: {error}") from None
    folds = [(train[train >= 0], test[test >= 0]) for train, test in pairs if (test >= 0).any()]
    if not folds or not all(len(train) for train, _ in folds):
        raise InputError("cv must give at least one split, with training and test rows of positive weight in each.")
    return folds


def route_groups(request: Any, cv: Any) -> Any:
    """Under metadata routing, ask for `groups` as the splitter does, unless the user has said otherwise."""
    if request.fit.requests.get("groups", False) is None:
        request.fit.add_request(param="groups", alias=get_routing_for_object(cv).split.requests.get("groups", False))
    return request
