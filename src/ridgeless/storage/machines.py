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
from ridgeless.fitting.average.machines import EnsembleClassifier, EnsembleMachine, EnsembleRegressor
from ridgeless.storage.cells import read_blend, write_blend
from ridgeless.storage.container import Tree
from ridgeless.storage.fields import INPUTS, Field, Fields, read_fields, require, write_fields
from ridgeless.storage.fit import read_fit, read_report, write_fit, write_report
from ridgeless.storage.members import read_members, write_members
from ridgeless.storage.parameters import build, write_parameters
from ridgeless.storage.trust import read_trust, write_trust

# A release that knew no trend would pass the slopes over. Under another kind, it refuses the file.
_WITH_TREND = " with trend"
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

_KINDS: dict[str, tuple[type, Fields]] = {
    "regressor": (KernelRegressor, {}),
    "classifier": (KernelClassifier, _CLASSES),
    "regressor_cv": (KernelRegressorCV, _TUNING | _INTERVALS),
    "classifier_cv": (KernelClassifierCV, _CLASSES | _TUNING | _LINK),
    "gp_regressor": (GPRegressor, _LEARNING),
    "gp_classifier": (GPClassifier, _CLASSES | _LEARNING),
    "ensemble_regressor": (EnsembleRegressor, _TUNING | _INTERVALS),
    "ensemble_classifier": (EnsembleClassifier, _CLASSES | _TUNING | _LINK),
    "kernel_ridge": (KernelRidge, _RIDGE),
    "local_regressor": (LocalRegressor, _LEFT_OUT | _INTERVALS),
    "local_classifier": (LocalClassifier, _CLASSES | _LEFT_OUT | _LINK),
}


def write_estimator(model: Any) -> Tree:
    kind = next((name for name, (known, _) in _KINDS.items() if type(model) is known), None)
    if kind is None:
        names = ", ".join(known.__name__ for known, _ in _KINDS.values()).replace("Ensemble", "Table")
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
            tree | write_blend(model.blend_) | write_report(model.report_) | {"global": write_estimator(model.global_)}
        )
    tree |= write_fit(model.expansion_, model.report_, model.posterior_)
    if isinstance(model, EnsembleMachine):
        return tree | write_members(model.members_, model.mixture_)
    return tree if model.expansion_.slopes is None else tree | {"kind": kind + _WITH_TREND}


def read_estimator(tree: Tree) -> Any:
    kind, fields = _KINDS[tree["kind"].removesuffix(_WITH_TREND)]
    model = build(kind, tree["parameters"])
    shapes = _shapes(tree)
    vars(model).update(read_fields(tree, INPUTS | fields, **shapes))
    if kind is KernelRidge:
        return model
    if kind in (LocalRegressor, LocalClassifier):
        require(tree["global"]["kind"].removesuffix(_WITH_TREND) in ("regressor", "regressor_cv"), "global")
        model.blend_ = read_blend(tree, shapes)
        model.global_ = read_estimator(tree["global"])
        require(model.global_.n_features_in_ == model.n_features_in_, "global")
        require(model.global_.dual_coef_.shape[1:] == shapes["columns"], "global")
        model.report_ = read_report(tree)
    else:
        model.expansion_, model.report_, model.posterior_ = read_fit(tree, shapes, tree["kind"].endswith(_WITH_TREND))
    if isinstance(model, EnsembleMachine):
        model.members_, model.mixture_ = read_members(tree, shapes, is_classifier(model))
    classes = len(model.classes_) if is_classifier(model) and model.multilabel_values_ is None else 0
    vars(model).update(read_trust(tree, model.n_centers_, model.n_features_in_, shapes["columns"][0], classes))
    require(not is_classifier(model) or shapes["columns"] != (1,) or not shapes["score"], "classes")
    return model


def _shapes(tree: Tree) -> dict[str, tuple[int, ...]]:
    """The numbers of rows, scores and features fix nearly every other shape."""
    n, *score = (
        (len(tree["rows"]), *tree["left_out_predictions"].shape[1:]) if "cells" in tree else tree["coefficients"].shape
    )
    d = tree["n_features"]
    require(n > 0 and len(score) <= 1, "coefficients")
    columns = int(np.prod(score))
    errors = len(tree.get("errors", ()))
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
