"""Saving, loading, compression and export, for an estimator or a pipeline that ends in one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ridgeless.errors import InputError
from ridgeless.estimators.features import TableFeatures
from ridgeless.estimators.gp import GPClassifier, GPRegressor
from ridgeless.estimators.kernel_ridge import KernelRidge
from ridgeless.estimators.local import LocalClassifier, LocalRegressor
from ridgeless.estimators.plain import KernelClassifier, KernelRegressor
from ridgeless.estimators.table import TableClassifier, TableRegressor
from ridgeless.estimators.tuned import KernelClassifierCV, KernelRegressorCV
from ridgeless.estimators.wrapping import built
from ridgeless.fitting.compression import compressed
from ridgeless.model.resources import Resources
from ridgeless.storage.container import damage
from ridgeless.storage.files import read_saved, write_saved
from ridgeless.storage.saved import PipelineStep, Recipe, Saved

# A subclass is refused, because it may compute something else.
_ESTIMATORS = {
    kind.__name__: kind
    for kind in (
        KernelRegressor,
        KernelClassifier,
        KernelRegressorCV,
        KernelClassifierCV,
        GPRegressor,
        GPClassifier,
        LocalRegressor,
        LocalClassifier,
        TableRegressor,
        TableClassifier,
        KernelRidge,
    )
}
# These cannot have centres, so their compressed models get another estimator.
_WITH_CENTRES = {
    "LocalRegressor": "KernelRegressorCV",
    "LocalClassifier": "KernelClassifierCV",
    "KernelRidge": "KernelRegressor",
}


def save(model: Any, path: str | Path) -> None:
    """Write a fitted model to one safetensors file, which replaces an old one only when it is complete.

    Parameters
    ----------
    model : estimator
        One of this library's estimators, or a scikit-learn Pipeline with `TableFeatures` or scalers before one.
    path : str or Path
        The file to write. It will contain the training rows.
    """
    write_saved(as_saved(model, "saved"), path)


def load(path: str | Path) -> Any:
    """Return the fitted estimator in a file from `save` or `ridgeless fit`. No code in the file is run."""
    saved = read_saved(path)
    with damage(path):
        return as_estimator(saved)


def compress(model: Any, centers: int) -> Any:
    """Return a copy of a fitted model with fewer centres, fitted to the model's own scores at its rows.

    Parameters
    ----------
    model : estimator
        Anything that `save` takes. A `KernelRidge` must have the "rbf" kernel.
    centers : int

    Returns
    -------
    estimator
        It has the same steps and methods. Its last step's `compression_` says how far the predictions moved.
    """
    return as_estimator(compress_saved(as_saved(model, "compressed"), centers))


def to_onnx(model: Any, path: str | Path, coverage: float | None = None) -> None:
    """Write a fitted model, with its preprocessing, as an ONNX file that needs neither torch nor ridgeless.

    Parameters
    ----------
    model : estimator
        What `save` takes, but for local fits and neighbours. A `KernelRidge` must have the "rbf" or "linear" kernel.
    path : str or Path
        The file to write. It will contain the centres, which in an exact fit are the training rows.
    coverage : float between 0 and 1, optional
        Also give `lower` and `upper`, as `predict_interval` does. The file is then larger and slower.
    """
    try:  # onnx is optional, so the package must import without it.
        from ridgeless.storage.export.model import write_onnx
    except ModuleNotFoundError as error:
        error.add_note("Export needs ridgeless with its extra: ridgeless[onnx].")
        raise
    write_onnx(as_saved(model, "exported").model, path, coverage)


def compress_saved(saved: Saved, count: int) -> Saved:
    model = compressed(saved.model, count)
    kind = saved.estimator.kind
    parameters = saved.estimator.parameters
    if kind in _WITH_CENTRES:
        kind = _WITH_CENTRES[kind]
        equations = model.function.equations
        parameters = {
            "kernel": equations.kernel.formula,
            "bandwidth": equations.kernel.bandwidth,
            "ridge": float(equations.ridges.mean()),
            "fit_intercept": equations.fit_intercept,
            "trend": "linear" if equations.linear else None,
            **vars(model.resources),
        }
    parameters = parameters | {"centers": count, "solver": "auto", "local": "auto", "neighbors": "auto"}
    return replace(saved, model=model, estimator=_recipe(built(_ESTIMATORS[kind], _unpacked(parameters))))


def as_saved(given: Any, verb: str) -> Saved:
    """Return the values that an estimator or a pipeline holds. An error says that it cannot be `verb`."""
    *steps, (last_name, estimator) = given.steps if type(given) is Pipeline else [("estimator", given)]
    if type(estimator) not in _ESTIMATORS.values():
        called = f"{type(estimator).__module__.partition('.')[0]}'s {type(estimator).__name__}"
        names = ", ".join(_ESTIMATORS)
        raise InputError(f"{called} cannot be {verb}. A model is ridgeless's {names}, or a Pipeline that ends in one.")
    _require_fitted(estimator, verb)
    recipe = _recipe(estimator)
    where = {name: recipe.parameters[name] for name in ("device", "memory") if name in recipe.parameters}
    model = replace(estimator.model_, resources=Resources(**where))
    if type(given) is not Pipeline:
        return Saved(model, recipe)
    if model.inputs.steps:
        raise InputError(f"A {type(estimator).__name__} takes its table as it is. It cannot be {verb} in a Pipeline.")

    pipeline = []
    fitted = []
    for name, step in steps:
        if step is None or step == "passthrough":
            pipeline.append(PipelineStep(name, passes_through=True))
            continue
        _require_fitted(step, verb)
        is_table = type(step) is TableFeatures
        pipeline.append(PipelineStep(name, features=_recipe(step) if is_table else None))
        fitted.append(step.encoding_ if is_table else step)
    return Saved(replace(model, inputs=replace(model.inputs, steps=tuple(fitted))), recipe, pipeline, last_name)


def as_estimator(saved: Saved) -> Any:
    model = saved.model
    estimator = _unpacked(saved.estimator)
    if saved.pipeline is None:
        return estimator.wrap(model)
    estimator.wrap(replace(model, inputs=replace(model.inputs, steps=())))

    fitted = iter(model.inputs.steps)
    steps = []
    previous = None
    for step in [*saved.pipeline, None]:
        if step is not None and step.passes_through:
            steps.append((step.name, "passthrough"))
            continue
        part = estimator if step is None else next(fitted)
        if step is not None and step.features is not None:
            part = built(TableFeatures, step.features.parameters).wrap(part)
        if previous is not None and hasattr(part, "feature_names_in_"):  # It was fitted on a frame.
            previous.set_output(transform="pandas")
        steps.append((saved.last_name if step is None else step.name, part))
        previous = part
    return Pipeline(steps)


def _recipe(estimator: Any) -> Recipe:
    parameters = estimator.get_params(deep=False)
    if type(parameters.get("estimator")) in _ESTIMATORS.values():
        parameters["estimator"] = _recipe(parameters["estimator"])
    return Recipe(type(estimator).__name__, parameters)


def _unpacked(value: Any) -> Any:
    """Turn recipes into unfitted estimators."""
    if isinstance(value, Recipe):
        return built(_ESTIMATORS[value.kind], _unpacked(value.parameters))
    if isinstance(value, dict) and "estimator" in value:
        return value | {"estimator": _unpacked(value["estimator"])}
    return value


def _require_fitted(part: Any, verb: str) -> None:
    try:
        check_is_fitted(part)
    except NotFittedError:
        raise InputError(f"This {type(part).__name__} is not fitted, so it cannot be {verb}. Call fit first.") from None
