"""The estimators' part of a model file."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ridgeless.errors import InputError
from ridgeless.estimators import (
    GPClassifier,
    GPRegressor,
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    KernelRidge,
    LocalClassifier,
    LocalRegressor,
)
from ridgeless.expansion import Expansion
from ridgeless.io.models.cells import read_blend, write_blend
from ridgeless.io.models.container import Tree
from ridgeless.io.models.fields import INPUTS, Field, Fields, read_fields, require, write_fields
from ridgeless.io.models.parameters import build, write_parameters
from ridgeless.io.models.scaled_kernel import read_kernel, write_kernel
from ridgeless.io.models.trust import read_trust, write_trust
from ridgeless.posterior import Posterior
from ridgeless.report import FitReport, Plan, Status

_EXPANSION = {
    "rows": Field("centres", "rows"),
    "coefficients": Field("coef", "coefficients"),
    "intercept": Field("intercept", "score"),
}
_SLOPES = {"slopes": Field("slopes", "slopes")}
# A release that knew no trend would pass the slopes over. Under another kind, it refuses the file.
_WITH_TREND = " with trend"
_EVALUATION = {"predict_in_float32": Field("float32", bool)}
_REPORT = {
    "rkhs_norm": Field("rkhs_norm", float, finite=False),
    "residual": Field("residual", float, finite=False),
    "passes": Field("passes", int),
    "converged": Field("converged", bool),
    "jitter": Field("jitter", float),
    "merged_rows": Field("merged_rows", int),
    "exact": Field("exact", bool, optional=True),
}
_RIDGE = {"rows": Field("X_fit_", "rows"), "coefficients": Field("dual_coef_", "coefficients")}
_CLASSES = {
    "classes": Field("classes_", "classes", finite=False),
    "multilabel_values": Field("multilabel_values_", "pair", nullable=True),
}
_LINK = {"link": Field("link_", "link")}
_LEFT_OUT = {
    "left_out_score": Field("left_out_score_", float, finite=False),
    "left_out_predictions": Field("left_out_predictions_", "examples", finite=False),
}
_TUNING = _LEFT_OUT | {
    "ridge": Field("ridge_", "scalar or score"),
    "search": Field("cv_results_", dict),
    "metric": Field("metric_", "features or square", optional=True),
    "importances": Field("feature_importances_", "features", optional=True, finite=False),
}
_INTERVALS = {
    "errors": Field("left_out_errors_", "errors"),
    "error_weights": Field("left_out_weights_", "error_weights"),
}
_LEARNING = {
    "log_marginal_likelihood": Field("log_marginal_likelihood_", float),
    "likelihood_is_exact": Field("likelihood_is_exact_", bool),
    "learned_by": Field("learned_by_", str),
}
_POSTERIOR = {
    "amplitudes": Field("amplitudes", "columns", finite=False),
    "ridges": Field("ridges", "columns"),
    "inverse_weights": Field("inverse_weights", "weights", finite=False),
    "has_intercept": Field("fit_intercept", bool),
}
_PLAN = {name: Field(name, str) for name in ("solver", "storage", "dtype", "device", "reason")} | {
    "bytes": Field("memory", int),
    "seconds": Field("seconds", float, finite=False),
}

_KINDS: dict[str, tuple[type, Fields]] = {
    "regressor": (KernelRegressor, {}),
    "classifier": (KernelClassifier, _CLASSES),
    "regressor_cv": (KernelRegressorCV, _TUNING | _INTERVALS),
    "classifier_cv": (KernelClassifierCV, _CLASSES | _TUNING | _LINK),
    "gp_regressor": (GPRegressor, _LEARNING),
    "gp_classifier": (GPClassifier, _CLASSES | _LEARNING),
    "kernel_ridge": (KernelRidge, _RIDGE),
    "local_regressor": (LocalRegressor, _LEFT_OUT | _INTERVALS),
    "local_classifier": (LocalClassifier, _CLASSES | _LEFT_OUT | _LINK),
}


def write_estimator(model: Any) -> Tree:
    kind = next((name for name, (known, _) in _KINDS.items() if type(model) is known), None)
    if kind is None:
        names = ", ".join(known.__name__ for known, _ in _KINDS.values())
        called = f"{type(model).__module__.partition('.')[0]}'s {type(model).__name__}"
        raise InputError(f"{called} cannot be saved. A model is ridgeless's {names}, or a Pipeline that ends in one.")
    if not hasattr(model, "X_fit_"):
        raise InputError(f"This {type(model).__name__} is not fitted, so there is nothing to save. Call fit first.")
    tree = {"kind": kind, "parameters": write_parameters(model)} | write_fields(model, INPUTS | _KINDS[kind][1])
    if kind == "kernel_ridge":
        return tree
    tree |= write_trust(model, model.n_centers_)
    if isinstance(model, LocalRegressor | LocalClassifier):
        return (
            tree | write_blend(model.blend_) | _write_report(model.report_) | {"global": write_estimator(model.global_)}
        )
    tree |= _write_expansion(model.expansion_) | _write_report(model.report_)
    if model.expansion_.slopes is not None:
        tree |= write_fields(model.expansion_, _SLOPES) | {"kind": kind + _WITH_TREND}
    return tree | {"process": write_fields(model.posterior_, _POSTERIOR)}


def read_estimator(tree: Tree) -> Any:
    kind, fields = _KINDS[tree["kind"].removesuffix(_WITH_TREND)]
    model, shapes = build(kind, tree["parameters"]), _shapes(tree)
    vars(model).update(read_fields(tree, INPUTS | fields, **shapes))
    if kind is KernelRidge:
        return model
    if kind in (LocalRegressor, LocalClassifier):
        require(tree["global"]["kind"].removesuffix(_WITH_TREND) in ("regressor", "regressor_cv"), "global")
        model.blend_, model.global_ = read_blend(tree, shapes), read_estimator(tree["global"])
        require(model.global_.n_features_in_ == model.n_features_in_, "global")
        require(model.global_.dual_coef_.shape[1:] == shapes["columns"], "global")
    else:
        model.expansion_ = _read_expansion(tree, shapes)
        model.posterior_ = Posterior(
            **read_fields(tree["process"], _POSTERIOR, **shapes), linear=hasattr(model, "coef_")
        )
    model.report_ = _read_report(tree)
    classes = len(model.classes_) if is_classifier(model) and model.multilabel_values_ is None else 0
    vars(model).update(read_trust(tree, model.n_centers_, model.n_features_in_, shapes["columns"][0], classes))
    require(not is_classifier(model) or shapes["columns"] != (1,) or not shapes["score"], "classes")
    return model


def _write_expansion(expansion: Expansion) -> Tree:
    precision = {"predict_in_float32": expansion.dtype == "float32"}
    return write_fields(expansion, _EXPANSION) | write_kernel(expansion.kernel) | precision


def _read_expansion(tree: Tree, shapes: dict[str, tuple[int, ...]]) -> Expansion:
    dtype = "float32" if read_fields(tree, _EVALUATION)["float32"] else "float64"
    fields = _EXPANSION | _SLOPES if tree["kind"].endswith(_WITH_TREND) else _EXPANSION
    return Expansion(read_kernel(tree, shapes), **read_fields(tree, fields, **shapes), dtype=dtype)


def _write_report(report: FitReport) -> Tree:
    named = {"status": report.status.name, "solver": report.plan.solver}
    return write_fields(report, _REPORT) | named | {"plan": write_fields(report.plan, _PLAN)}


def _read_report(tree: Tree) -> FitReport:
    """The first release recorded whether a fit converged, but not its status."""
    values = read_fields(tree, _REPORT)
    status = Status.CONVERGED if values.pop("converged") else Status.__members__.get(tree.get("status", ""))
    return FitReport(status or Status.UNKNOWN, plan=Plan(**read_fields(tree["plan"], _PLAN)), **values)


def _shapes(tree: Tree) -> dict[str, tuple[int, ...]]:
    """The numbers of rows, scores and features fix nearly every other shape."""
    n, *score = (
        (len(tree["rows"]), *tree["left_out_predictions"].shape[1:]) if "cells" in tree else tree["coefficients"].shape
    )
    d = tree["n_features"]
    require(n > 0 and len(score) <= 1, "coefficients")
    columns, errors = int(np.prod(score)), len(tree.get("errors", ()))
    return {
        "scalar": (),
        "pair": (2,),
        "link": (3,),
        "rows": (n, d),
        "weights": (n,),
        "coefficients": (n, *score),
        "score": tuple(score),
        "columns": (columns,),
        "classes": tuple(score) or (2,),
        "features": (d,),
        "slopes": (d, *score),
        "square": (d, d),
        "examples": (len(tree.get("left_out_predictions", ())), *score),
        "errors": (errors, columns),
        "error_weights": (errors,),
    }
