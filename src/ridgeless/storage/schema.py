"""The model format: every kind of value that a file may hold, and what each of its fields holds.

A name here is part of the format. To change one, raise the format's number, and teach a loader the old one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ridgeless import kernels
from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.engine.solvers.cg import CG
from ridgeless.engine.solvers.direct import Direct
from ridgeless.engine.solvers.eigenpro import EigenPro
from ridgeless.kernels.combination import combine
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.kernels.ramps import OnRamps, Ramps
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.average import Average, Member, Mixture
from ridgeless.model.blend import Blend, Cells
from ridgeless.model.expansion import Expansion
from ridgeless.model.function import Function
from ridgeless.model.inputs import Inputs
from ridgeless.model.intervals import ErrorScale
from ridgeless.model.link import Link
from ridgeless.model.machine import Machine
from ridgeless.model.model import Compression, Likelihood, Model, Tuning, Validation
from ridgeless.model.pairwise import Pairwise, PairwiseKernel
from ridgeless.model.partition import Partition
from ridgeless.model.posterior import Posterior
from ridgeless.model.score import Score
from ridgeless.model.spread import Spread
from ridgeless.model.target import Classes, Labels, Numbers, Target
from ridgeless.model.training_rows import TrainingRows
from ridgeless.model.transform import Transform
from ridgeless.model.whereabouts import Clock
from ridgeless.storage.saved import PipelineStep, Recipe, Saved
from ridgeless.tables.columns import Column, Encoder
from ridgeless.tables.encoders import Cycle, Missing, Number, OneHot, TargetMean
from ridgeless.tables.encoding import Encoding
from ridgeless.tables.reading import ReadOptions
from ridgeless.tables.schema import ColumnType
from ridgeless.tables.text import Text
from ridgeless.tables.words import Vocabulary


@dataclass(frozen=True)
class Shaped:
    """An array, with a word for each axis, or several such shapes with "|" between them.

    F is the model's number of features and C its columns of scores. Any other word means one size within its value.
    """

    axes: str
    kinds: str = "biuf"  # These are the letters of NumPy's types.
    optional: bool = False
    finite: bool = True


def _places(axes: str, optional: bool = False) -> Shaped:
    return Shaped(axes, "i", optional)


_ANY_TYPE = "biufOU"
_REAL = int | float | np.number
_WHOLE = int | np.integer
_FLAG = bool | np.bool_
_TARGET = {"name": str | None, "gaps": tuple, "link": Link | None, "calibrated": _FLAG}
_BOUNDS = Shaped("2 C", optional=True, finite=False)
_EACH_FEATURE = Shaped("d", optional=True, finite=False)
_SCALER = {"n_features_in_": _WHOLE, "feature_names_in_": Shaped("d", _ANY_TYPE, optional=True, finite=False)}
_COUNTING_SCALER = _SCALER | {"n_samples_seen_": Shaped("|d")}

Fields = dict[str, Any]

# These frozen values are made from their fields.
VALUES: dict[str, tuple[type, Fields]] = {
    "saved": (Saved, {"model": Model, "estimator": Recipe, "pipeline": list[PipelineStep] | None, "last_name": str}),
    "recipe": (Recipe, {"kind": str, "parameters": dict}),
    "pipeline_step": (PipelineStep, {"name": str, "passes_through": _FLAG, "features": Recipe | None}),
    "model": (
        Model,
        {
            "inputs": Inputs,
            "function": Function,
            "target": Target,
            "report": FitReport | None,
            "data": TrainingRows | None,
            "centre_distances": Shaped("sample", optional=True),
            "validation": Validation | None,
            "tuning": Tuning | None,
            "likelihood": Likelihood | None,
            "compression": Compression | None,
        },
    ),
    "inputs": (
        Inputs,
        {
            "width": _WHOLE,
            "names": Shaped("d", _ANY_TYPE, optional=True, finite=False),
            "steps": tuple,
            "reading": ReadOptions,
            "first_index": _WHOLE,
        },
    ),
    "reading": (
        ReadOptions,
        dict.fromkeys(["decimal", "date_order", "encoding", "separator", "sheet"], str | None)
        | {"header_row": _WHOLE | None, "missing": object},
    ),
    "encoding": (Encoding, {"columns": list[Column], "dropped": dict}),
    "column": (
        Column,
        {"name": str, "type": ColumnType, "encoders": list[Encoder], "decision": str, "rare": list[str]},
    ),
    "column_type": (
        ColumnType,
        {
            "kind": str,
            "convention": str | None,
            "unit": str,
            "gaps": tuple,
            "zone": str | None,
            "first_year": _WHOLE,
            "cased": _FLAG,
            "vector_length": _WHOLE,
        },
    ),
    "number": (Number, {"median": _REAL, "knee": _REAL | None, "mean": _REAL, "scale": _REAL}),
    "missing": (Missing, {}),
    "cycle": (Cycle, {"seconds": _REAL}),
    "one_hot": (OneHot, {"levels": list[str], "spellings": list[str], "blanks": list[int]}),
    "target_mean": (TargetMean, {"levels": list[str], "means": list}),
    "text": (Text, {"vocabulary": Vocabulary, "weights": Shaped("t d"), "offsets": Shaped("d"), "components": _WHOLE}),
    "vocabulary": (Vocabulary, {"words": list[str], "pieces": list[str], "idf": Shaped("t"), "counts": _places("t")}),
    "numbers": (Numbers, _TARGET | {"count": _WHOLE | None, "unit": str, "bounds": _BOUNDS}),
    "classes": (Classes, _TARGET | {"classes": Shaped("k", _ANY_TYPE, finite=False), "spellings": list[str]}),
    "labels": (Labels, _TARGET | {"count": _WHOLE, "values": Shaped("2")}),
    "link": (Link, {"slopes": Shaped("3", optional=True), "averaged": _FLAG}),
    "machine": (Machine, {"expansion": Expansion, "posterior": Posterior}),
    "expansion": (
        Expansion,
        {
            "kernel": ScaledKernel,
            "centres": Shaped("n F"),
            "coef": Shaped("n C"),
            "intercept": Shaped("C"),
            "dtype": str,
            "slopes": Shaped("F C", optional=True),
        },
    ),
    "scaled_kernel": (
        ScaledKernel,
        {"formula": kernels.Kernel, "bandwidth": _REAL, "root": Shaped("F|F F", optional=True)},
    ),
    "posterior": (
        Posterior,
        {
            "amplitudes": Shaped("C", finite=False),
            "ridges": Shaped("C"),
            "inverse_weights": Shaped("n", finite=False),
            "fit_intercept": _FLAG,
            "linear": _FLAG | tuple,
        },
    ),
    "average": (Average, {"members": list[Member], "mixture": Mixture}),
    "member": (Member, {"name": str, "machine": Machine, "report": FitReport}),
    "mixture": (Mixture, {"weights": Shaped("m"), "links": list[Link], "transform": Transform | None}),
    "transform": (Transform, {"name": str} | dict.fromkeys(["shift", "low", "high", "factor"], _REAL)),
    "blend": (
        Blend,
        {
            "x": Shaped("n F"),
            "weights": Shaped("n"),
            "origin": Shaped("F"),
            "scales": Shaped("F"),
            "partition": Partition,
            "cells": Cells,
            "far": Model,
        },
    ),
    "partition": (
        Partition,
        {
            "children": _places("nodes"),
            "columns": _places("nodes"),
            "thresholds": Shaped("nodes"),
            "reaches": Shaped("cells"),
        },
    ),
    "cells": (
        Cells,
        {
            "members": _places("cells size"),
            "kernels": list[ScaledKernel],
            "kernel_places": _places("cells"),
            "coef": Shaped("cells size C"),
            "intercepts": Shaped("cells C"),
            "slopes": Shaped("cells F C", optional=True),
            "amplitudes": Shaped("cells C", finite=False),
            "ridges": Shaped("cells C"),
            "radii": Shaped("cells"),
            "fit_intercept": _FLAG,
        },
    ),
    "pairwise": (
        Pairwise,
        {"kernel": PairwiseKernel, "centres": Shaped("n F"), "coef": Shaped("n C"), "ridges": Shaped("C")},
    ),
    "pairwise_kernel": (
        PairwiseKernel,
        {"metric": str, "gamma": _REAL | None, "degree": _REAL, "coef0": _REAL, "parameters": dict | None},
    ),
    "report": (
        FitReport,
        {"status": Status, "plan": Plan, "passes": _WHOLE, "merged_rows": _WHOLE, "exact": _FLAG}
        | dict.fromkeys(["residual", "jitter", "rkhs_norm"], _REAL),
    ),
    "plan": (
        Plan,
        dict.fromkeys(["solver", "storage", "dtype", "device", "reason"], str) | {"memory": _WHOLE, "seconds": _REAL},
    ),
    "training_rows": (
        TrainingRows,
        {
            "targets": Shaped("n C"),
            "weights": Shaped("n"),
            "rows": _places("n"),
            "positions": _places("n"),
            "tested": Shaped("n", "b"),
            "trained": Shaped("n", "b", optional=True),
            "groups": _places("n", optional=True),
            "file_rows": _places("n", optional=True),
            "renumbered": _FLAG,
        },
    ),
    "validation": (
        Validation,
        {
            "by": str,
            "scores": Shaped("n C", finite=False),
            "score": Score | None,
            "errors": Shaped("known C", optional=True),
            "weights": Shaped("known", optional=True),
            "error_scale": ErrorScale | None,
            "noise": _REAL,
            "clock": Clock | None,
            "ahead": dict,
            "notes": list[str],
            "giveaway": str | None,
        },
    ),
    "score": (
        Score,
        dict.fromkeys(["skill", "error", "baseline_error", "standard_error"], _REAL)
        | dict.fromkeys(["log_loss", "baseline_log_loss", "auc", "average_precision"], _REAL)
        | {"n_rows": _WHOLE, "n_units": _WHOLE},
    ),
    "error_scale": (
        ErrorScale,
        {
            "features": _places("d"),
            "feature_knots": Shaped("3 d"),
            "prediction_knots": Shaped("knots C"),
            "distance_knots": Shaped("knots"),
            "slopes": Shaped("terms C"),
            "units": Shaped("C"),
            "steepness": Shaped("C"),
            "ratios": Shaped("n C"),
            "weights": Shaped("n"),
            "quarters": _places("n C"),
            "edges": Shaped("3 C"),
            "spread": Spread,
        },
    ),
    "spread": (Spread, dict.fromkeys(["least", "most", "power", "rate"], _REAL)),
    "clock": (Clock, {"place": _WHOLE, "end": _REAL}),
    "tuning": (
        Tuning,
        {
            "ridge": Shaped("|C"),
            "results": dict,
            "metric": Shaped("F|F F", optional=True),
            "importances": Shaped("F", optional=True, finite=False),
            "compared": dict | None,
        },
    ),
    "likelihood": (Likelihood, {"log_marginal": _REAL, "is_exact": _FLAG, "learned_by": str}),
    "compression": (
        Compression,
        dict.fromkeys(["n_before", "n_centers", "n_kept_rows", "n_lone_centers", "n_checked"], _WHOLE)
        | {"rms_change": _REAL, "max_change": _REAL, "changed_labels": _REAL | None},
    ),
}

# These are made from their constructors' parameters alone.
SETTINGS: dict[str, Callable[..., Any]] = {
    "laplace": kernels.Laplace,
    "gaussian": kernels.Gaussian,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "cauchy": kernels.Cauchy,
    "ntk": kernels.NTK,
    "linear": kernels.Linear,
    "polynomial": kernels.Polynomial,
    "periodic": kernels.Periodic,
    "constant": kernels.Constant,
    "tanimoto": kernels.Tanimoto,
    "precomputed": Precomputed,
    "combination": combine,
    "ramps": Ramps,
    "on_ramps": OnRamps,
    "direct": Direct,
    "cg": CG,
    "eigenpro": EigenPro,
}

_KINDS = {kind: (name, fields) for name, (kind, fields) in VALUES.items()}


@cache
def scalers() -> dict[str, tuple[type, Fields]]:
    """These are made from their constructors' parameters, and then get these attributes."""
    from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

    return {
        "standard_scaler": (
            StandardScaler,
            _COUNTING_SCALER | dict.fromkeys(["mean_", "scale_", "var_"], _EACH_FEATURE),
        ),
        "robust_scaler": (RobustScaler, _SCALER | dict.fromkeys(["center_", "scale_"], _EACH_FEATURE)),
        "min_max_scaler": (
            MinMaxScaler,
            _COUNTING_SCALER
            | dict.fromkeys(["min_", "scale_", "data_min_", "data_max_", "data_range_"], _EACH_FEATURE),
        ),
        "max_abs_scaler": (MaxAbsScaler, _COUNTING_SCALER | dict.fromkeys(["scale_", "max_abs_"], _EACH_FEATURE)),
        "normalizer": (Normalizer, _SCALER),
    }


@cache
def splitters() -> dict[str, Callable[..., Any]]:
    """These are made as the `SETTINGS` are. Only a file that holds one waits for scikit-learn to be imported."""
    from sklearn import model_selection

    from ridgeless.tables.splits import HonestSplit

    return {
        "honest_split": HonestSplit,
        "k_fold": model_selection.KFold,
        "stratified_k_fold": model_selection.StratifiedKFold,
        "group_k_fold": model_selection.GroupKFold,
        "stratified_group_k_fold": model_selection.StratifiedGroupKFold,
        "repeated_k_fold": model_selection.RepeatedKFold,
        "repeated_stratified_k_fold": model_selection.RepeatedStratifiedKFold,
        "shuffle_split": model_selection.ShuffleSplit,
        "stratified_shuffle_split": model_selection.StratifiedShuffleSplit,
        "group_shuffle_split": model_selection.GroupShuffleSplit,
        "time_series_split": model_selection.TimeSeriesSplit,
        "predefined_split": model_selection.PredefinedSplit,
        "leave_one_out": model_selection.LeaveOneOut,
        "leave_p_out": model_selection.LeavePOut,
        "leave_one_group_out": model_selection.LeaveOneGroupOut,
        "leave_p_groups_out": model_selection.LeavePGroupsOut,
    }


def kind_of(value: object) -> tuple[str, Fields] | None:
    """Return the name and the fields of a frozen value or a scaler. A subclass may compute something else."""
    if type(value).__module__.startswith("sklearn."):
        return next(((name, fields) for name, (kind, fields) in scalers().items() if kind is type(value)), None)
    return _KINDS.get(type(value))
