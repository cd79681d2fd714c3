"""What `fit` and `inspect` say about a model: plain values for --json, and the same in words."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from ridgeless.cli.output import ranges, some
from ridgeless.cli.training import Training
from ridgeless.storage.files import Parts
from ridgeless.tables.features import TableFeatures

Result = dict[str, Any]

_ALIKE = 4  # This many columns with one decision share a line.
_IMPORTANT = 6
_SCORED_ON = {
    "row": "rows left out at random",
    "group": "{n_left_out_groups:,} unseen group(s) of {group}",
    "time": "the latest rows by {time}, from earlier ones",
    "both": "the latest rows by {time} in {n_left_out_groups:,} group(s) of {group}, from earlier rows of others",
}


def of_training(training: Training, shape: tuple[int, int]) -> Result:
    result: Result = {"task": training.task, "target": training.origin.target}
    result |= {"n_train": shape[0], "n_features": shape[1]}
    note = {"note": training.data.note} if training.data.note else {}
    rows = {"notes": training.notes, "skipped_rows": training.skipped}
    result |= note | rows | of_columns(training.features, training.ignored)
    if (group := training.validation.group) is not None:
        result["dropped"][group] = "named in --group"
    return result


def of_columns(features: TableFeatures | None, ignored: Collection[str] = ()) -> Result:
    if features is None:
        return {}
    dropped = features.dropped_ | dict.fromkeys(ignored, "named in --ignore")
    return {"columns": {column.name: column.decision for column in features.columns_}, "dropped": dropped}


def of_fit(model: Parts) -> Result:
    estimator = model.estimator
    if not hasattr(estimator, "plan_"):  # KernelRidge makes no plan.
        return {"ridge": estimator.alpha, "n_centers": estimator.X_fit_.shape[0], "exact": True}
    result = {"ridge": estimator.ridge_ if hasattr(estimator, "ridge_") else estimator.ridge}
    for name in (
        "bandwidth",
        "solver",
        "n_iter",
        "residual",
        "converged",
        "jitter",
        "n_merged",
        "rkhs_norm",
        "n_centers",
        "exact",
    ):
        result[name] = getattr(estimator, f"{name}_")
    if hasattr(estimator, "n_cells_"):
        result |= {"n_cells": estimator.n_cells_, "kernel": type(estimator.kernel_).__name__.lower()}
    if hasattr(estimator, "members_"):
        result["members"] = dict(zip((member.name for member in estimator.members_), estimator.weights_, strict=True))
        result["kernel"] = type(estimator.members_[0].metric.formula).__name__.lower()
        result |= {"transform": estimator.transform_} if hasattr(estimator, "transform_") else {}
    result |= {name: getattr(estimator.plan_, name) for name in ("storage", "dtype", "device")}
    if hasattr(estimator, "feature_importances_"):
        metric = estimator.metric_
        shares = estimator.feature_importances_
        plain = np.array_equal(metric, np.ones(len(metric)) if metric.ndim == 1 else np.eye(len(metric)))
        result["metric"] = "none" if plain else "diagonal" if metric.ndim == 1 else "full"
        if model.features is not None:
            result["importances"] = model.features.by_column(shares)
        else:  # A sparse matrix can have millions of columns.
            names = getattr(estimator, "feature_names_in_", None)
            first = model.origin.first_index
            top = np.argsort(-shares, kind="stable")[:100]
            result["importances"] = {f"feature {i + first}" if names is None else names[i]: shares[i] for i in top}
    return result


def describe_training(training: Training, shape: tuple[int, int]) -> dict[str, Any]:
    skipped = training.skipped
    return {
        "data": f"{training.data.name}: {shape[0]:,} rows, {shape[1]:,} features",
        "note": training.notes,
        "target": training.origin.target or "",
        "task": f"{training.task}, because {training.why}",
        "skipped": f"{len(skipped):,} row(s) with no target: {ranges(skipped)}" if skipped else "",
    }


def describe_columns(result: Result) -> dict[str, list[str]]:
    return {label: _grouped(result.get(label, {})) for label in ("columns", "dropped")}


def describe_fit(result: Result) -> dict[str, str]:
    """Return a line for each template whose values are there."""
    metrics = {"diagonal": ", a learned scale for each feature", "full": ", a learned metric"}
    important = [(name, share) for name, share in result.get("importances", {}).items() if share > 0.005][:_IMPORTANT]
    words = result | {
        "ridge": some([f"{ridge:.4g}" for ridge in np.atleast_1d(result["ridge"])]),
        "metric": metrics.get(result.get("metric", ""), ""),
        "important": ", ".join(f"{name} {share:.0%}" for name, share in important),
        "shares": ", ".join(f"{name} {weight:.0%}" for name, weight in result.get("members", {}).items()),
        "balanced": ", classes weighted equally" if result.get("class_weight") else "",
    }
    scored_on = _SCORED_ON.get(result.get("left_out_by", ""), "")
    if np.isfinite(error := result.get("left_out_standard_error", np.nan)):
        scored_on += "; standard error " + (f"{error:.2%}" if result["task"] == "classification" else f"{error:,.3g}")
    templates = [
        ("model", "{kernel} kernel, ridge {ridge}"),
        ("model", "{kernel} kernel, bandwidth {bandwidth:.4g}, ridge {ridge}{metric}"),
        ("model", "members" in result and "an average of kernel machines: {shares}"),
        (
            "transform",
            result.get("transform", "none") != "none" and "the target is skewed, so its {transform} is fitted",
        ),
        ("not exact", not result["exact"] and "least squares with {n_centers:,} centres (--centers all is exact)"),
        ("not exact", not result["exact"] and "a blend of {n_cells:,} local fits (--centers all is exact)"),
        (
            "compared",
            "left-out rms error {compared[centers]:,.4g} with centres, {compared[cells]:,.4g} with local fits",
        ),
        ("merged", result.get("n_merged") and "{n_merged:,} repeated row(s)"),
        ("solver", "{solver} in {dtype} on {device}, K {storage}, {n_iter} pass(es)"),
        ("jitter", result.get("jitter") and "{jitter:.1e}"),
        ("residual", "{residual:.1e}" if result.get("converged") else "{residual:.1e}, above the tolerance"),
        ("RKHS norm", "{rkhs_norm:.4g}"),
        ("fit time", "{fit_seconds:.1f} s"),
        ("important", "{important}"),
        ("left out", "R² {left_out_score:.3f}"),
        ("left out", result["task"] == "classification" and "accuracy {left_out_score:.2%}"),
        (
            "left out",
            "error {left_out_error:.2%} on {n_left_out:,} rows{balanced}; "
            "always the commonest class: {baseline_error:.2%}",
        ),
        (
            "left out",
            "rmse {left_out_rmse:,.6g} on {n_left_out:,} rows, R² {left_out_score:.3f}; "
            "always the mean: {baseline_rmse:,.6g}",
        ),
        ("scored on", scored_on),
        ("test error", "{test_error:.2%} on {n_test:,} rows"),
        ("test rmse", "{test_rmse:,.6g} on {n_test:,} rows"),
    ]
    lines: dict[str, str] = {}
    for label, template in templates:
        try:
            lines |= {label: template.format_map(words)} if template else {}
        except KeyError:
            continue
    return lines


def _grouped(decisions: dict[str, str]) -> list[str]:
    groups = defaultdict(list)
    for name, decision in decisions.items():
        groups[decision].append(name)
    lines = []
    for decision, names in groups.items():
        lines += [f"{part}: {decision}" for part in (names if len(names) < _ALIKE else [some(names, 12)])]
    return lines
