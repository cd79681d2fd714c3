"""What a model is and how its fit went, as plain values, for `fit`, `inspect` and the report."""

from typing import Any

import numpy as np

from ridgeless.inspection.importances import column_shares
from ridgeless.model.average import Average
from ridgeless.model.blend import Blend
from ridgeless.model.model import Model
from ridgeless.model.pairwise import Pairwise
from ridgeless.model.target import Classes, Target
from ridgeless.model.vecchia.function import Vecchia
from ridgeless.tables.encoding import Encoding

Summary = dict[str, Any]

# A sparse matrix can have millions of columns.
_MOST_IMPORTANCES = 100


def of_columns(encoding: Encoding | None) -> Summary:
    if encoding is None:
        return {}
    return {"columns": {column.name: column.decision for column in encoding.columns}, "dropped": dict(encoding.dropped)}


def error_name(target: Target) -> str:
    """Return the word for a score's `error` in a summary's keys."""
    if target.classifies:
        return "error"
    return "rmse" if target.loss.is_squared else "loss"


def of_aim(target: Target) -> Summary:
    """Return any other loss than squares, and any threshold."""
    if isinstance(target, Classes) and target.threshold is not None:
        return {"threshold": target.threshold, "positive_class": target.names[1]}
    if target.loss.is_squared:
        return {}
    return {"loss": target.loss.name} | ({"quantile": target.loss.quantile} if target.loss.name == "quantile" else {})


def of_fit(model: Model) -> Summary:
    function = model.function
    report = model.report
    summary: Summary = {"n_centers": function.rows.shape[0], "exact": model.exact} | of_aim(model.target)
    if isinstance(function, Pairwise):
        ridges = np.unique(function.ridges)
        return summary | {"ridge": float(ridges[0]) if len(ridges) == 1 else function.ridges}
    assert report is not None
    equations = function.equations
    summary |= {
        "ridge": float(equations.ridges.mean()) if model.tuning is None else model.tuning.ridge,
        "bandwidth": equations.kernel.bandwidth,
        "solver": report.plan.solver,
        "storage": report.plan.storage,
        "dtype": report.plan.dtype,
        "device": report.plan.device,
        "n_iter": report.passes,
        "residual": report.residual,
        "converged": report.converged,
        "jitter": report.jitter,
        "n_merged": report.merged_rows,
        "rkhs_norm": report.rkhs_norm,
    }
    if isinstance(function, Blend | Average):  # These chose their own kernels.
        summary["kernel"] = type(function.metric.formula).__name__.lower()
    if isinstance(function, Blend):
        summary["n_cells"] = len(function.cells)
    if isinstance(function, Vecchia):
        summary |= {"kernel": str(function.kernel.formula), "n_neighbors": function.n_neighbours}
        del summary["rkhs_norm"]  # It has no coefficients.
    if isinstance(function, Average):
        summary["members"] = {one.name: share for one, share in zip(function.members, function.shares, strict=True)}
        if function.mixture.transform is not None:
            summary["transform"] = function.mixture.transform.name
    if isinstance(equations.linear, tuple):
        summary["carries_trend"] = True
    return summary | _of_metric(model)


def of_validation(model: Model) -> Summary:
    """The baseline always gives the best single answer. It and the model are scored on the rows that were left out."""
    if model.validation is None or model.validation.score is None:
        return {}
    score = model.validation.score
    error = error_name(model.target)
    summary: Summary = {
        "n_left_out": score.n_rows,
        "left_out_score": score.skill,
        f"left_out_{error}": score.error,
        f"baseline_{error}": score.baseline_error,
        "left_out_by": model.validation.by,
        "left_out_standard_error": score.standard_error,
    }
    for name in ("log_loss", "baseline_log_loss", "auc", "average_precision"):
        if np.isfinite(getattr(score, name)):
            summary[name if name.startswith("baseline") else f"left_out_{name}"] = getattr(score, name)
    decision = model.validation.decision
    if decision is not None and isinstance(model.target, Classes):
        summary["left_out_decision"] = {
            "class": model.target.names[decision.rarer],
            "n_rows": decision.n_rows,
            "precision": decision.precision,
            "recall": decision.recall,
        }
    summary["speaks_for"] = list(model.validation.notes)
    if model.validation.ahead:
        summary["left_out_ahead"] = model.validation.ahead
        summary["speaks_for"].append(f"forecasts up to {list(model.validation.ahead)[-1]} ahead")
    if model.validation.by in ("group", "both"):
        summary["n_left_out_groups"] = score.n_units
    if model.tuning is not None and model.tuning.compared is not None:
        summary["compared"] = model.tuning.compared
    return summary


def of_importances(model: Model) -> Summary:
    """Return the shares that `explain` gives. A model that cannot measure those has only its metric's slopes."""
    tuning = model.tuning
    if tuning is None or tuning.importances is None:
        return {}
    inputs = model.inputs
    shares = column_shares(model)
    if shares is None and inputs.encoding is not None:
        shares = inputs.encoding.by_column(tuning.importances)
    elif shares is None:
        names = inputs.column_names
        places = np.argsort(-tuning.importances, kind="stable")[:_MOST_IMPORTANCES].tolist()
        shares = {place if names is None else names[place]: tuning.importances[place] for place in places}

    def spelled(name: Any) -> str:
        return name if isinstance(name, str) else f"feature {name + inputs.first_index}"

    return {"importances": {spelled(name): share for name, share in shares.items()}}


def _of_metric(model: Model) -> Summary:
    tuning = model.tuning
    if tuning is None or tuning.metric is None or tuning.importances is None:
        return {}
    is_diagonal = tuning.metric.ndim == 1
    identity = np.ones(len(tuning.metric)) if is_diagonal else np.eye(len(tuning.metric))
    form = "diagonal" if is_diagonal else "full"
    return {"metric": "none" if np.array_equal(tuning.metric, identity) else form}
