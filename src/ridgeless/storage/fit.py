"""One fit in a model file: its function, its report and its posterior."""

from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.fitting.training import Fitted
from ridgeless.model.expansion import Expansion
from ridgeless.model.posterior import Posterior
from ridgeless.storage.container import Tree
from ridgeless.storage.fields import Field, Shape, read_fields, write_fields
from ridgeless.storage.scaled_kernel import read_kernel, write_kernel

_EXPANSION = {
    "rows": Field("centres", "rows"),
    "coefficients": Field("coef", "coefficients"),
    "intercept": Field("intercept", "score"),
}
_SLOPES = {"slopes": Field("slopes", "slopes")}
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


def write_fit(expansion: Expansion, report: FitReport, posterior: Posterior) -> Tree:
    tree = write_fields(expansion, _EXPANSION if expansion.slopes is None else _EXPANSION | _SLOPES)
    tree |= write_kernel(expansion.kernel) | {"predict_in_float32": expansion.dtype == "float32"}
    return tree | write_report(report) | {"process": write_fields(posterior, _POSTERIOR)}


def read_fit(tree: Tree, shapes: dict[str, Shape], linear: bool = False) -> Fitted:
    dtype = "float32" if read_fields(tree, _EVALUATION)["float32"] else "float64"
    values = read_fields(tree, _EXPANSION | _SLOPES if linear else _EXPANSION, **shapes)
    posterior = Posterior(**read_fields(tree["process"], _POSTERIOR, **shapes), linear=linear)
    return Expansion(read_kernel(tree, shapes), **values, dtype=dtype), read_report(tree), posterior


def write_report(report: FitReport) -> Tree:
    named = {"status": report.status.name, "solver": report.plan.solver}
    return write_fields(report, _REPORT) | named | {"plan": write_fields(report.plan, _PLAN)}


def read_report(tree: Tree) -> FitReport:
    """The first release recorded whether a fit converged, but not its status."""
    values = read_fields(tree, _REPORT)
    status = Status.CONVERGED if values.pop("converged") else Status.__members__.get(tree.get("status", ""))
    return FitReport(status or Status.UNKNOWN, plan=Plan(**read_fields(tree["plan"], _PLAN)), **values)
