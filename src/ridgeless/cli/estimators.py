"""From `fit`'s options to an estimator, and the choice between centres and cells where an exact fit is too long."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier

from ridgeless import estimators
from ridgeless.engine.sizes import format_seconds
from ridgeless.errors import InputError
from ridgeless.fitting import training
from ridgeless.tables.features import TableFeatures
from ridgeless.tables.preset import machine_for

# A local estimator takes these parameters itself, and its cells take the others.
_OF_THE_RUN = ("device", "memory", "distributed", "random_state", "class_weight")


def from_options(
    task: str, bandwidth: float | None, ridge: float | None, learn: bool, weight: str | None, cv: Any
) -> Any:
    classes = task == "classification"
    if weight and not classes:
        raise InputError("--class-weight needs classes, and this is regression. Give --task classification.")
    if bandwidth is not None and ridge is not None:
        plain = estimators.KernelClassifier if classes else estimators.KernelRegressor
        if not weight and cv is None:
            return plain(bandwidth=bandwidth, ridge=ridge)
        learn = False  # Only the tuning estimator has weights and a score, and with one candidate it chooses nothing.
    for name, value, valid in (("bandwidth", bandwidth, "above 0"), ("ridge", ridge, "from 0 up")):
        if value is not None and not (0 < value < float("inf") or (value == 0 and name == "ridge")):
            raise InputError(f"--{name} must be a finite number {valid}; got {value:g}.")
    grid = {"bandwidths": bandwidth or "auto", "ridges": "auto" if ridge is None else ridge, "learn_features": learn}
    if classes:
        return estimators.KernelClassifierCV(class_weight=weight and str(weight)).set_params(**grid)
    return estimators.KernelRegressorCV().set_params(**grid)


def centres_option(given: str | None) -> int | str | None:
    if given in (None, "all", "auto"):
        return "auto" if given == "auto" else None
    if not (given and given.isdecimal() and int(given) > 0):
        raise InputError(f"--centers must be a whole number from 1 up, auto or all; got {given!r}.")
    return int(given)


def as_average(tuned: Any, features: TableFeatures, x: Any, time_limit: float | None, centres: str | None) -> Any:
    """Return what a table estimator would fit to these features, with the options of the `tuned` machine."""
    automatic = {"centers": "auto"} if time_limit and centres is None else {}
    return machine_for(features, x, is_classifier(tuned), tuned.get_params() | automatic | {"time_limit": time_limit})


def as_local(estimator: Any, settings: Collection[str]) -> Any:
    """Return the local form. Its cells copy `estimator` only if the user gave any `settings`."""
    kind: Any = estimators.LocalClassifier if is_classifier(estimator) else estimators.LocalRegressor
    own = {name: value for name, value in estimator.get_params().items() if name in _OF_THE_RUN}
    unset = {"class_weight": None, "distributed": False, "learn_features": False}
    cell = clone(estimator).set_params(**{name: unset[name] for name in unset.keys() & estimator.get_params().keys()})
    return kind(cell if settings else None, **own)


def candidates(exact: Any, x: Any, y: Any) -> tuple[list[Any], str]:
    """Return the exact estimator, unless it would take long. Then return those that may replace it, and why."""
    if (seconds := exact.plan(x, y).seconds) <= training.LONG_FIT:
        return [exact], ""
    found = [clone(exact).set_params(centers="auto")]
    local = as_local(exact, ())
    if exact.cv is None and not sparse.issparse(x) and local.plan(x, y).seconds <= training.LONG_FIT / 2:
        found.append(local)
    tried = "centres and local fits are both tried" if len(found) > 1 else "centres are used"
    return found, f"An exact fit would take roughly {format_seconds(seconds)}, so {tried} (--centers all overrules)."


def choose(fitted: list[Any], y: Any) -> tuple[Any, dict[str, float]]:
    """Return the estimator of the least error on the rows that all have left out, and each one's rms error there."""
    if len(fitted) == 1:
        return fitted[0], {}
    scores = np.array([model.left_out_predictions_.reshape(len(y), -1) for model in fitted])
    shared = ~np.isnan(scores[:, :, 0]).any(0)
    errors = np.sqrt(np.mean((scores[:, shared] - _targets(fitted[0], y[shared])) ** 2, axis=(1, 2)))
    names = ["cells" if hasattr(model, "n_cells_") else "centers" for model in fitted]
    return fitted[errors.argmin()], dict(zip(names, errors.tolist(), strict=True))


def _targets(model: Any, y: Any) -> Any:
    """Return the columns that the model's scores aim at."""
    y = y.reshape(len(y), -1)
    if not is_classifier(model):
        return y
    if model.multilabel_values_ is not None:
        return np.where(y == 1, 1, -1)
    return y == model.classes_ if len(model.classes_) > 2 else np.where(y == model.classes_[1], 1, -1)
