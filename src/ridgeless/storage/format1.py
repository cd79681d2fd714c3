"""The one loader of model format 1, which held an estimator's attributes. No other code knows of that format.

The first release to write it kept no record of the training rows, no conventions for each column, and no status.
"""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch

from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.average import Average, Member, Mixture
from ridgeless.model.blend import Blend, Cells
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.function import Function
from ridgeless.model.inputs import Inputs
from ridgeless.model.intervals import ErrorScale
from ridgeless.model.link import Link
from ridgeless.model.machine import Machine
from ridgeless.model.model import Likelihood, Model, Tuning, Validation
from ridgeless.model.pairwise import Pairwise, PairwiseKernel
from ridgeless.model.partition import Partition
from ridgeless.model.posterior import Posterior
from ridgeless.model.resources import Resources
from ridgeless.model.score import Score
from ridgeless.model.target import Classes, Labels, Numbers, Target
from ridgeless.model.training_rows import TrainingRows
from ridgeless.model.transform import Transform
from ridgeless.storage.codec import build_scaler, decode
from ridgeless.storage.container import Tree
from ridgeless.storage.saved import PipelineStep, Recipe, Saved
from ridgeless.storage.schema import VALUES
from ridgeless.tables.columns import Column, Encoder
from ridgeless.tables.encoders import FEWEST_COMMON_ROWS, OneHot
from ridgeless.tables.encoding import Encoding
from ridgeless.tables.reading import ReadOptions
from ridgeless.tables.schema import ColumnType
from ridgeless.tables.splits import HonestSplit
from ridgeless.tables.text import Text
from ridgeless.tables.words import Vocabulary

_ESTIMATORS = {
    "regressor": "KernelRegressor",
    "classifier": "KernelClassifier",
    "regressor_cv": "KernelRegressorCV",
    "classifier_cv": "KernelClassifierCV",
    "ensemble_regressor": "KernelRegressorCV",
    "ensemble_classifier": "KernelClassifierCV",
    "gp_regressor": "GPRegressor",
    "gp_classifier": "GPClassifier",
    "local_regressor": "LocalRegressor",
    "local_classifier": "LocalClassifier",
    "kernel_ridge": "KernelRidge",
}
_WITH_TREND = " with trend"
_SCALER_ATTRIBUTES = {
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "rows_seen": "n_samples_seen_",
    "variance": "var_",
    "scale": "scale_",
    "factor": "scale_",
    "offset": "min_",
    "low": "data_min_",
    "high": "data_max_",
    "span": "data_range_",
    "peak": "max_abs_",
}


def read(tree: Tree) -> Saved:
    fit = tree["estimator"]
    origin = tree["origin"]
    reading = _from_fields("reading", origin)
    model = _model(fit)
    target = replace(model.target, name=origin["target"])
    if isinstance(target, Classes):
        target = replace(target, spellings=origin["labels"])
    elif isinstance(target, Numbers):
        target = replace(target, unit=origin.get("target_unit", ""))
    steps = tuple(_step(step, reading) for step in tree["steps"] if step["kind"] != "passthrough")
    inputs = replace(model.inputs, steps=steps, reading=reading, first_index=origin["first_index"])
    model = _with_rare_levels(replace(model, inputs=inputs, target=target))
    recipe = _recipe(fit["kind"], fit["parameters"])

    form = tree["form"]
    if form == "estimator":
        return Saved(model, recipe)
    if form == "pipeline":
        return Saved(model, recipe, [_pipeline_step(step) for step in tree["steps"]], fit["name"])
    kind = "TableClassifier" if target.classifies else "TableRegressor"
    if form == "preset":
        preset = tree["preset"]
        inputs = replace(model.inputs, width=preset["n_features"], names=preset.get("feature_names"))
        return Saved(replace(model, inputs=inputs), Recipe(kind, _parameters(preset["parameters"])))
    (encoding,) = model.inputs.steps
    (features,) = {"table": tree["steps"]}[form]
    names = np.array(list(encoding.schema), dtype=object)
    model = replace(model, inputs=replace(model.inputs, width=len(names), names=names))
    return Saved(model, Recipe(kind, _table_parameters(model, recipe, _parameters(features["parameters"]))))


def _from_fields(name: str, tree: Tree, **others: Any) -> Any:
    """Make a value whose fields have kept their names."""
    kind, fields = VALUES[name]
    return kind(**{field: tree[field] for field in fields if field in tree and field not in others}, **others)


def _setting(tree: Any) -> Any:
    """Read a parameter's value. A cell's estimator was an object, and a kernel with a scale had a name of its own."""

    def renamed(part: Any) -> Any:
        if isinstance(part, list):
            return [renamed(item) for item in part]
        if not isinstance(part, dict):
            return part
        found = {key: renamed(item) for key, item in part.items()}
        if isinstance(found.get("object"), str):
            found["object"] = found["object"].removeprefix("scaled ")
        return found

    if isinstance(tree, dict) and tree.get("object") in _ESTIMATORS:
        return _recipe(tree["object"], tree["parameters"])
    return decode(renamed(tree))


def _parameters(tree: Tree) -> dict[str, Any]:
    return {name: _setting(value) for name, value in tree.items()}


def _recipe(kind: str, parameters: Tree) -> Recipe:
    return Recipe(_ESTIMATORS[kind.removesuffix(_WITH_TREND)], _parameters(parameters))


def _table_parameters(model: Model, machine: Recipe, features: dict[str, Any]) -> dict[str, Any]:
    """Return the options of `ridgeless fit` that give this machine."""
    parameters = dict(machine.parameters)
    if machine.kind.startswith("Local"):
        cell = parameters.pop("estimator", None)
        parameters = (cell.parameters if cell else {}) | parameters | {"local": True}
    for name in ("bandwidth", "ridge"):
        given = parameters.get(f"{name}s", parameters.get(name))
        parameters[name] = given if isinstance(given, int | float) else None
    encoding = model.inputs.encoding
    assert encoding is not None
    return parameters | {
        "target": model.target.name,
        "keep": features.get("keep", ()),
        "categorical": [column.name for column in encoding.columns if column.kind == "category"],
        "decimal": model.inputs.reading.decimal,
        "date_order": model.inputs.reading.date_order,
    }


def _pipeline_step(tree: Tree) -> PipelineStep:
    features = Recipe("TableFeatures", _parameters(tree["parameters"])) if "columns" in tree else None
    return PipelineStep(tree["name"], tree["kind"] == "passthrough", features)


def _step(tree: Tree, reading: ReadOptions) -> Any:
    if tree["kind"] in ("table", "table_with_schema"):
        return Encoding([_column(column, reading) for column in tree["columns"]], dict(tree["dropped"]))
    attributes = _SCALER_ATTRIBUTES | {"centre": "center_" if tree["kind"] == "robust_scaler" else "mean_"}
    state = {attribute: tree[name] for name, attribute in attributes.items() if name in tree}
    return build_scaler(tree["kind"], tree["parameters"], state)


def _with_rare_levels(model: Model) -> Model:
    """The file has no counts. A level is rare unless the model's rows show, by its own feature, that it is not."""
    inputs = model.inputs
    encoding = inputs.encoding
    if encoding is None:
        return model
    rows = model.function.rows
    weights = np.ones(len(rows)) if model.data is None else np.bincount(model.data.rows)
    absent, present = inputs.scaled(np.outer([0.0, 1.0], np.ones(rows.shape[1])))
    places = encoding.places
    columns = []
    for column in encoding.columns:
        first = column.encoders[0]
        common = set()
        if isinstance(first, OneHot):
            own = places[column.name][: len(first.levels)]
            counts = weights @ (rows[:, own] > (absent[own] + present[own]) / 2)
            common = set(compress(first.levels, counts >= FEWEST_COMMON_ROWS))
        columns.append(replace(column, rare=[level for level in column.named if level not in common]))
    return replace(model, inputs=replace(inputs, steps=(replace(encoding, columns=columns), *inputs.scalers)))


def _column(tree: Tree, reading: ReadOptions) -> Column:
    unrecorded = {"convention": reading.style.get(tree["kind"])}
    column_type: ColumnType = _from_fields("column_type", unrecorded | tree)
    return Column(tree["name"], column_type, [_encoder(encoder) for encoder in tree["encoders"]], tree["decision"])


def _encoder(tree: Tree) -> Encoder:
    if tree["kind"] == "text":
        # The idf is log(1/(1 + count)) and a constant. The rarest term was in two rows or more, unless it was alone.
        idf = tree["idf"]
        least = 2 if min(len(tree["words"]), len(tree["pieces"])) > 1 else 1
        counts = np.rint((1 + least) * np.exp(idf.max() - idf) - 1).astype(np.int32)
        vocabulary = Vocabulary(tree["words"], tree["pieces"], idf, counts)
        return Text(vocabulary, tree["weights"], tree["offsets"], tree["components"])
    return _from_fields(tree["kind"], tree)


def _model(tree: Tree) -> Model:
    kind = tree["kind"].removesuffix(_WITH_TREND)
    inputs = Inputs(tree["n_features"], tree.get("feature_names"))
    target = _target(tree, kind)
    if kind == "kernel_ridge":
        return Model(inputs, _pairwise(tree), target, None)
    function: Function
    if kind.startswith("local"):
        function = _blend(tree)
    elif kind.startswith("ensemble"):
        function = _average(tree, target)
    else:
        function = _machine(tree, linear=tree["kind"].endswith(_WITH_TREND))
    model = Model(inputs, function, target, _report(tree), centre_distances=tree.get("centre_distances"))
    if kind.startswith("gp"):
        likelihood = Likelihood(tree["log_marginal_likelihood"], tree["likelihood_is_exact"], tree["learned_by"])
        model = replace(model, likelihood=likelihood)
    elif kind not in ("regressor", "classifier"):
        model = replace(model, validation=_validation(tree, target), tuning=_tuning(tree, function))
    return replace(model, data=_data(tree["record"], target) if "record" in tree else _recovered_data(model))


def _target(tree: Tree, kind: str) -> Target:
    scores = tree["left_out_predictions" if kind.startswith("local") else "coefficients"]
    if "classifier" not in kind:
        return Numbers.of(scores)
    target: Target = Classes(tree["classes"])
    if tree["multilabel_values"] is not None:
        target = Labels(len(tree["classes"]), tree["multilabel_values"])
    if kind == "classifier":
        return target
    if kind == "gp_classifier":
        return replace(target, link=Link.softmax(averaged=True), calibrated=True)
    # An average's scores are probabilities already, and its link was not used.
    link = None if kind == "ensemble_classifier" else Link(np.asarray(tree["link"]))
    return replace(target, link=link, calibrated=True)


def _columns(values: Array) -> Array:
    """One column of scores had no axis of its own."""
    return values[:, None] if values.ndim == 1 else values


def _kernel(tree: Tree) -> ScaledKernel:
    root = None if tree["metric_root"] is None else torch.tensor(tree["metric_root"], device="cpu")
    return ScaledKernel(_setting(tree["kernel"]), tree["bandwidth"], root)


def _machine(tree: Tree, linear: bool = False) -> Machine:
    expansion = Expansion(
        kernel=_kernel(tree),
        centres=tree["rows"],
        coef=_columns(tree["coefficients"]),
        intercept=np.atleast_1d(tree["intercept"]),
        dtype="float32" if tree["predict_in_float32"] else "float64",
        slopes=_columns(tree["slopes"]) if linear else None,
    )
    process = tree["process"]
    posterior: Posterior = _from_fields("posterior", process, fit_intercept=process["has_intercept"], linear=linear)
    return Machine(expansion, posterior)


def _report(tree: Tree) -> FitReport:
    status = Status.CONVERGED if tree["converged"] else Status.__members__.get(tree.get("status", ""), Status.UNKNOWN)
    plan: Plan = _from_fields("plan", tree["plan"], memory=tree["plan"]["bytes"])
    return _from_fields("report", tree, status=status, plan=plan)


def _average(tree: Tree, target: Target) -> Average:
    members = [Member(own["name"], _machine({"rows": tree["rows"]} | own), _report(own)) for own in tree["members"]]
    weights = np.array([own["weight"] for own in tree["members"]], dtype=np.float64)
    if target.classifies:
        return Average(members, Mixture(weights, [Link(own["link"]) for own in tree["members"]], None))
    transform: Transform = _from_fields("transform", tree["transform"])
    return Average(members, Mixture(weights, [], transform))


def _blend(tree: Tree) -> Blend:
    stacks = tree["cells"]
    cells: Cells = _from_fields(
        "cells",
        stacks,
        kernels=[_kernel(kernel) for kernel in tree["kernels"]],
        coef=stacks["coefficients"],
        slopes=stacks.get("slopes"),
        fit_intercept=tree["has_intercept"],
    )
    partition: Partition = _from_fields("partition", tree["partition"])
    origin = tree["rows"][0].astype(np.float64)
    return Blend(tree["rows"], tree["weights"], origin, tree["scales"], partition, cells, _model(tree["global"]))


def _pairwise(tree: Tree) -> Pairwise:
    given = _parameters(tree["parameters"])
    kernel = PairwiseKernel(given["kernel"], given["gamma"], given["degree"], given["coef0"], given["kernel_params"])
    coef = _columns(tree["coefficients"])
    ridges = np.broadcast_to(np.asarray(given["alpha"], dtype=np.float64), coef.shape[1]).copy()
    return Pairwise(kernel, tree["rows"], coef, ridges)


def _tuning(tree: Tree, function: Function) -> Tuning:
    if isinstance(function, Blend):
        return Tuning(float(np.median(function.cells.ridges)))
    return Tuning(tree["ridge"], tree["search"], tree.get("metric"), tree.get("importances"))


def _validation(tree: Tree, target: Target) -> Validation:
    scores = _columns(tree["left_out_predictions"])
    n_known = int((~np.isnan(scores[:, 0])).sum())
    score = Score(tree["left_out_score"], np.nan, np.nan, np.nan, n_known, n_known) if n_known else None
    cv = _setting(tree["parameters"].get("cv"))
    if isinstance(cv, HonestSplit):
        by = cv.by
    elif "record" in tree:
        by = "row" if tree["record"]["trained"] is None else "splitter"
    else:
        by = "unknown"
    if target.classifies:
        return Validation(by, scores, score)
    errors = tree["errors"]
    weights = tree["error_weights"]
    scale = ErrorScale.constant(errors, weights) if len(errors) else None
    if "error_scale" in tree:
        scale = _from_fields("error_scale", tree["error_scale"])
    return Validation(by, scores, score, errors, weights, scale)


def _data(tree: Tree, target: Target) -> TrainingRows:
    """The targets were places among the classes, or 0 and 1 for each label."""
    targets = tree["targets"]
    if isinstance(target, Classes):
        targets = Classes(np.arange(len(target.classes))).encode(targets)
    else:
        targets = target.encode(targets)
    return _from_fields("training_rows", tree, targets=targets)


def _recovered_data(model: Model) -> TrainingRows | None:
    report = model.report
    if not (isinstance(model.function, Machine) and report and report.exact and report.converged):
        return None
    n = model.function.rows.shape[0]
    tested = np.ones(n, dtype=bool)
    renumbered = report.merged_rows > 0
    if model.validation is not None:
        if len(model.validation.scores) == n:
            tested = ~np.isnan(model.validation.scores[:, 0])
        else:
            renumbered = True
    return _RecoveredRows(model.function, model.target, tested, renumbered)


class _RecoveredRows(TrainingRows):
    """An exact fit's targets follow from its equations, y = f(x) + ridge·α/w. That takes time, so it waits for use."""

    def __init__(self, machine: Machine, target: Target, tested: Array, renumbered: bool) -> None:
        everyone = np.arange(len(tested))
        weights = machine.equations.weights
        vars(self).update(weights=weights, rows=everyone, positions=everyone, tested=tested, renumbered=renumbered)
        vars(self).update(_machine=machine, _target=target)

    @cached_property
    def targets(self) -> Array:
        machine: Machine = vars(self)["_machine"]
        target: Target = vars(self)["_target"]
        expansion = machine.expansion
        posterior = machine.posterior
        scores = expansion.predict(machine.rows, Resources().context())
        scores += expansion.coef * posterior.ridges * posterior.inverse_weights[:, None]
        return target.encode(target.decode(scores.round(9) if target.classifies else scores))  # Ties go to the first.
