"""What `fit` and `inspect` say about a model, in words. They take the values that --json prints."""

from collections import defaultdict
from typing import Any

import numpy as np

from ridgeless.errors import ranges, some
from ridgeless.model.loss import Loss

Result = dict[str, Any]

# From this many columns with one decision, they share a line.
_FEWEST_ALIKE = 4
_MOST_IMPORTANT = 6
_LEAST_IMPORTANCE = 0.005
_METRICS = {"diagonal": ", a learned scale for each feature", "full": ", a learned metric"}
_METHODS = {"centers": "centres", "cells": "local fits", "neighbors": "neighbours"}
_SCORED_ON = {
    "row": "rows left out at random",
    "group": "{n_left_out_groups:,} unseen group(s) of {group}",
    "time": "the latest rows by {time}, from earlier ones",
    "both": "the latest rows by {time} in {n_left_out_groups:,} group(s) of {group}, from earlier rows of others",
}


def of_data(result: Result, name: str, why: str) -> dict[str, Any]:
    skipped = result["skipped_rows"]
    return {
        "data": f"{name}: {result['n_train']:,} rows, {result['n_features']:,} features",
        "note": result["notes"],
        "target": result["target"] or "",
        "task": f"{result['task']}, because {why}",
        "skipped": f"{len(skipped):,} row(s) with no target: {ranges(skipped)}" if skipped else "",
    } | of_columns(result)


def of_columns(result: Result) -> dict[str, list[str]]:
    return {label: _grouped(result.get(label, {})) for label in ("columns", "dropped")}


def of_fit(result: Result) -> dict[str, str]:
    return _of_model(result) | _of_solve(result) | _of_scores(result)


def _of_model(result: Result) -> dict[str, str]:
    lines = {}
    ridge = some([f"{ridge:.4g}" for ridge in np.atleast_1d(result["ridge"])])
    if "members" in result:
        shares = ", ".join(f"{name} {weight:.0%}" for name, weight in result["members"].items())
        lines["model"] = f"an average of kernel machines: {shares}"
    elif "n_neighbors" in result:
        lines["model"] = f"a Gaussian process with the kernel {result['kernel']}"
    elif "bandwidth" in result:
        metric = _METRICS.get(result.get("metric", ""), "")
        lines["model"] = f"{result['kernel']} kernel, bandwidth {result['bandwidth']:.4g}, ridge {ridge}{metric}"
    else:
        lines["model"] = f"{result['kernel']} kernel, ridge {ridge}"
    if "loss" in result:
        lines["loss"] = f"{result['loss']}, so it predicts the {_loss(result).aim}"
    if "threshold" in result:
        lines["threshold"] = "it answers {positive_class} from a probability of {threshold:.4g} on".format_map(result)
    if result.get("transform", "none") != "none" and result.get("loss") != "poisson":
        lines["transform"] = f"the target is skewed, so its {result['transform']} is fitted"
    if "carries_trend" in result:
        lines["trend"] = "it is carried on into the future, since that forecast the latest rows better"
    if not result["exact"] and "n_cells" in result:
        lines["not exact"] = f"a blend of {result['n_cells']:,} local fits (--centers all is exact)"
    elif "n_neighbors" in result:
        lines["not exact"] = f"Vecchia's approximation, {result['n_neighbors']} neighbours (--centers all is exact)"
    elif not result["exact"]:
        lines["not exact"] = f"least squares with {result['n_centers']:,} centres (--centers all is exact)"
    if "compared" in result:
        errors = (f"{error:,.4g} with {_METHODS[name]}" for name, error in result["compared"].items())
        lines["compared"] = f"left-out rms error {', '.join(errors)}"
    return lines


def _of_solve(result: Result) -> dict[str, str]:
    if "solver" not in result:
        return {}
    lines = {}
    if result["n_merged"]:
        lines["merged"] = f"{result['n_merged']:,} repeated row(s)"
    lines["solver"] = "{solver} in {dtype} on {device}, K {storage}, {n_iter} pass(es)".format_map(result)
    if result["jitter"]:
        lines["jitter"] = f"{result['jitter']:.1e}"
    lines["residual"] = f"{result['residual']:.1e}" + ("" if result["converged"] else ", above the tolerance")
    if "rkhs_norm" in result:
        lines["RKHS norm"] = f"{result['rkhs_norm']:.4g}"
    if "fit_seconds" in result:
        lines["fit time"] = f"{result['fit_seconds']:.1f} s"
    return lines


def _of_scores(result: Result) -> dict[str, str]:
    classifies = result["task"] == "classification"
    important = [(name, share) for name, share in result.get("importances", {}).items() if share > _LEAST_IMPORTANCE]
    lines = {"important": ", ".join(f"{name} {share:.0%}" for name, share in important[:_MOST_IMPORTANT])}
    if "left_out_score" in result:
        lines["left out"] = _left_out_template(result, classifies).format_map(result)
    if "left_out_log_loss" in result:
        lines["log loss"] = "{left_out_log_loss:.4g}; from the classes' shares: {baseline_log_loss:.4g}".format_map(
            result
        )
    if "left_out_auc" in result:
        lines["ranking"] = "AUC {left_out_auc:.3f}, average precision {left_out_average_precision:.3f}".format_map(
            result
        )
    if "left_out_decision" in result:
        template = "precision {precision:.1%}, recall {recall:.1%} of {n_rows:,} left-out rows of {class}"
        lines["decisions"] = template.format_map(result["left_out_decision"])
    if "left_out_ahead" in result:
        template = "{error:.2%} up to {span}" if classifies else "{error:,.4g} up to {span}"
        errors = (template.format(span=span, error=error) for span, error in result["left_out_ahead"].items())
        lines["ahead"] = f"{'error' if classifies else _loss(result).measure} {', '.join(errors)}"
    if "left_out_by" in result:
        lines["scored on"] = _SCORED_ON[result["left_out_by"]].format_map(result)
        error = result["left_out_standard_error"]
        if np.isfinite(error):
            lines["scored on"] += f"; standard error {error:.2%}" if classifies else f"; standard error {error:,.3g}"
    lines["speaks for"] = "; ".join(result.get("speaks_for", []))
    if "test_error" in result:
        lines["test error"] = "{test_error:.2%} on {n_test:,} rows".format_map(result)
    if "test_rmse" in result:
        lines["test rmse"] = "{test_rmse:,.6g} on {n_test:,} rows".format_map(result)
    if "test_loss" in result:
        lines["test loss"] = "{test_loss:,.6g} on {n_test:,} rows".format_map(result)
    return lines


def _loss(result: Result) -> Loss:
    return Loss(result.get("loss", Loss.name), result.get("quantile", Loss.quantile))


def _left_out_template(result: Result, classifies: bool) -> str:
    loss = _loss(result)
    skill = loss.skill
    if "n_left_out" not in result:
        return "accuracy {left_out_score:.2%}" if classifies else skill + " {left_out_score:.3f}"
    if not classifies:
        error, baseline = ("left_out_rmse", "baseline_rmse") if loss.is_squared else ("left_out_loss", "baseline_loss")
        found = f"{loss.measure} {result[error]:,.6g} on {result['n_left_out']:,} rows"
        return f"{found}, {skill} {result['left_out_score']:.3f}; always the {loss.aim}: {result[baseline]:,.6g}"
    weighting = ", classes weighted" if result["class_weight"] else ""
    if result["class_weight"] == "balanced":
        weighting += " equally"
    error = "error {left_out_error:.2%} on {n_left_out:,} rows"
    return error + weighting + "; always the commonest class: {baseline_error:.2%}"


def _grouped(decisions: dict[str, str]) -> list[str]:
    groups = defaultdict(list)
    for name, decision in decisions.items():
        groups[decision].append(name)
    lines = []
    for decision, names in groups.items():
        parts = names if len(names) < _FEWEST_ALIKE else [some(names, 12)]
        lines += [f"{part}: {decision}" for part in parts]
    return lines
