"""What a fit keeps for intervals and explanations. All of it is optional, and an earlier release passes over it."""

from typing import Any

import numpy as np

from ridgeless.inspection.intervals import ErrorScale
from ridgeless.inspection.record import Record
from ridgeless.storage.container import Tree
from ridgeless.storage.fields import Field, read_fields, require, write_fields

_RECORD = {name: Field(name, "examples") for name in ("weights", "rows", "positions", "tested")}
_RECORD |= {name: Field(name, "examples", nullable=True) for name in ("trained", "groups", "file_rows")}
_RECORD["targets"] = Field("targets", "targets")
_SCALE = {name: Field(name, name) for name in ("features", "feature_knots", "prediction_knots", "distance_knots")}
_SCALE |= {name: Field(name, name) for name in ("slopes", "units", "ratios", "weights", "edges")}
_SCALE |= {"steepness": Field("steepness", "units"), "quarters": Field("quarters", "ratios")}


def write_trust(model: Any, n_rows: int) -> Tree:
    tree = {}
    record = getattr(model, "record_", None)
    if record is not None and record.rows.max() + 1 == n_rows:  # The user may have set other rows.
        tree["record"] = write_fields(record, _RECORD)
    if hasattr(model, "error_scale_"):
        tree["error_scale"] = write_fields(model.error_scale_, _SCALE)
    return tree | ({"centre_distances": model.centre_distances_} if hasattr(model, "centre_distances_") else {})


def read_trust(tree: Tree, n_rows: int, n_features: int, n_targets: int, n_classes: int = 0) -> dict[str, Any]:
    """Return the attributes. `n_classes` is 0 unless each row has one class."""
    found: dict[str, Any] = {}
    if "record" in tree:
        n = len(tree["record"]["rows"])
        shapes = {"examples": (n,), "targets": (n,) if n_classes else (n, n_targets)}
        found["record_"] = record = Record(**read_fields(tree["record"], _RECORD, **shapes))
        require(_are_places(record.rows, n_rows) and len(np.unique(record.rows)) == n_rows, "record")
        require(_are_places(record.positions, len(tree.get("left_out_predictions", ())) or np.inf), "record")
        require((record.weights > 0).all() and (not n_classes or _are_places(record.targets, n_classes)), "record")
        require(all(mask is None or mask.dtype == bool for mask in (record.tested, record.trained)), "record")
    if "error_scale" in tree:
        d, knots, n = (len(tree["error_scale"][name]) for name in ("features", "distance_knots", "weights"))
        shapes = {"features": (d,), "feature_knots": (3, d), "prediction_knots": (knots, n_targets), "weights": (n,)}
        shapes |= {"distance_knots": (knots,), "slopes": (2 * (knots + d) - 1, n_targets), "units": (n_targets,)}
        scale = ErrorScale(
            **read_fields(tree["error_scale"], _SCALE, **shapes, ratios=(n, n_targets), edges=(3, n_targets))
        )
        require(n and _are_places(scale.quarters, 4) and _are_places(scale.features, n_features), "error_scale")
        found["error_scale_"] = scale
    if "centre_distances" in tree:
        fields = {"centre_distances": Field("centre_distances_", "sample")}
        found |= read_fields(tree, fields, sample=(max(len(tree["centre_distances"]), 1),))
    return found


def _are_places(values: Any, count: float) -> bool:
    return values.dtype.kind == "i" and bool(((values >= 0) & (values < count)).all())
