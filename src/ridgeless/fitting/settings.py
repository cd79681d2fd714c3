"""Check an estimator's parameters, and turn them into the engine's values."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array

from ridgeless.engine.context import Context
from ridgeless.engine.hardware import resolve_device
from ridgeless.engine.processes import ALONE, ProcessGroup
from ridgeless.engine.solvers.base import Solver
from ridgeless.engine.solvers.cg import CG
from ridgeless.engine.solvers.direct import Direct
from ridgeless.engine.solvers.eigenpro import EigenPro
from ridgeless.engine.solvers.terms import Sloped
from ridgeless.errors import InputError, checking_input
from ridgeless.fitting.rows import distinct_rows, plain_rows
from ridgeless.kernels import Kernel
from ridgeless.kernels.names import resolve_kernel
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.model.resources import Resources

_SOLVERS = {"auto": None, "direct": Direct(), "cg": CG(), "eigenpro": EigenPro()}
_DTYPES = {
    "auto": None,
    **dict.fromkeys(["float32", np.float32, np.dtype("float32"), torch.float32], torch.float32),
    **dict.fromkeys(["float64", np.float64, np.dtype("float64"), torch.float64, float], torch.float64),
}
_DEFAULTS = {
    "kernel": "laplace",
    "bandwidth": "auto",
    "ridge": 0.0,
    "centers": None,
    "fit_intercept": True,
    "trend": None,
    "solver": "auto",
    "tol": 1e-4,
    "max_iter": None,
    "max_time": None,
    "callback": None,
    "dtype": "auto",
    "device": "auto",
    "memory": "auto",
    "checkpoint": None,
    "distributed": False,
    "random_state": 0,
    "verbose": False,
    "bandwidths": "auto",
    "ridges": "auto",
    "ridge_per_target": False,
    "learn_features": False,
    "search_rows": 2000,
}
_NEED_ROWS = ("bandwidth", "bandwidths", "centers", "trend", "learn_features")

Parameters = Mapping[str, Any]


@dataclass(frozen=True)
class Settings:
    """How one machine is fitted. None stands for "auto", or for no limit."""

    kernel: Kernel
    bandwidth: float | None
    ridge: float
    centres: Any  # This is None, "auto", a number or an array of rows.
    fit_intercept: bool
    linear: Sloped
    solver: Solver | None
    dtype: torch.dtype | None
    tol: float
    max_iter: int | None
    max_time: float | None
    callback: Callable[[Any], bool | None] | None
    checkpoint: str | Path | None
    verbose: bool
    resources: Resources
    context: Context

    @classmethod
    def of(cls, parameters: Parameters) -> "Settings":
        """Check and translate an estimator's parameters. Those that it lacks take their defaults."""
        check_parameters(parameters)
        given: dict[str, Any] = {**_DEFAULTS, **parameters}
        solver = given["solver"]
        if given["centers"] is not None and not is_auto(given["centers"]) and not is_auto(solver):
            raise InputError("A fit with centers has a solver of its own. Leave solver at 'auto', or centers at None.")
        group = ProcessGroup.from_torch() if given["distributed"] else ALONE
        resources = Resources(given["device"], given["memory"])
        return cls(
            kernel=_precomputed(given) if is_precomputed(given["kernel"]) else resolve_kernel(given["kernel"]),
            bandwidth=None if is_auto(given["bandwidth"]) else float(given["bandwidth"]),
            ridge=float(given["ridge"]),
            centres=_centres(given["centers"]),
            fit_intercept=bool(given["fit_intercept"]),
            linear=given["trend"] is not None,
            solver=solver if isinstance(solver, Solver) else _SOLVERS[solver],
            dtype=_DTYPES[given["dtype"]],
            tol=float(given["tol"]),
            max_iter=given["max_iter"],
            max_time=given["max_time"],
            callback=given["callback"],
            checkpoint=given["checkpoint"],
            verbose=given["verbose"],
            resources=resources,
            context=Context.detect(resolve_device(resources.device), resources.budget, group, given["random_state"]),
        )

    def plain(self) -> "Settings":
        """Return the default settings for a quiet fit within this one: in the same place, and in one process."""
        place = {"device": self.resources.device, "memory": self.resources.memory}
        return Settings.of(place | {"random_state": self.context.seed})


@dataclass(frozen=True)
class Search:
    """What a machine tries in order to tune itself. None stands for an automatic grid."""

    bandwidths: tuple[float, ...] | None = None
    ridges: tuple[float, ...] | None = None
    per_target: bool = False
    learn_features: bool | str = False
    rows: int = 2000

    @classmethod
    def of(cls, parameters: Parameters) -> "Search":
        """Translate parameters that `Settings.of` has checked."""
        given: dict[str, Any] = {**_DEFAULTS, **parameters}
        return cls(
            bandwidths=(1.0,) if is_precomputed(given["kernel"]) else _grid_values(given["bandwidths"]),
            ridges=_grid_values(given["ridges"]),
            per_target=bool(given["ridge_per_target"]),
            learn_features=given["learn_features"],
            rows=given["search_rows"],
        )


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def is_precomputed(kernel: object) -> bool:
    return isinstance(kernel, str) and kernel == "precomputed"


def refuse_precomputed() -> NoReturn:
    raise InputError(
        "Local fits and Gaussian processes need the rows. kernel='precomputed' is for KernelRegressor, "
        "KernelClassifier and their CV forms."
    )


def check_parameters(parameters: Parameters) -> None:
    for name, (is_valid, expected) in _RULES.items():
        if name in parameters and not is_valid(parameters[name]):
            raise InputError(f"{name} must be {expected}; got {parameters[name]!r}.")


def _precomputed(parameters: Parameters) -> Precomputed:
    for name in _NEED_ROWS:
        value = parameters[name]
        unset = _DEFAULTS[name]
        if not (np.isscalar(value) or value is None) or value != unset:
            raise InputError(f"{name} needs the rows, and kernel='precomputed' has none. Leave it at {unset!r}.")
    return Precomputed()


def _grid_values(grid: Any) -> tuple[float, ...] | None:
    return None if is_auto(grid) else tuple(np.unique(np.asarray(grid, dtype=np.float64)).tolist())


@checking_input()
def _centres(given: Any) -> Any:
    if given is None or is_auto(given):
        return given
    if isinstance(given, Integral):
        return int(given)
    rows = plain_rows(given, "centers")
    rows = check_array(rows, accept_sparse="csr", dtype=[np.float64, np.float32], input_name="centers")
    return distinct_rows(sparse.csr_array(rows) if sparse.issparse(rows) else rows)


def _is_grid(grid: Any, is_valid: Callable[[object], bool]) -> bool:
    values = np.atleast_1d(np.asarray(grid, dtype=object))
    return is_auto(grid) or (len(values) > 0 and all(map(is_valid, values)))


def _is_positive(value: object, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and 0 < value < math.inf  # type: ignore[operator]


def _is_not_negative(value: object, kind: type = Real) -> bool:
    return _is_positive(value, kind) or (isinstance(value, kind) and value == 0)


def _is_key(value: object, table: dict[Any, Any]) -> bool:
    return isinstance(value, str | type | np.dtype | torch.dtype) and value in table


_FLAG = (lambda v: isinstance(v, bool | np.bool_), "True or False")
_RULES = {
    "bandwidth": (lambda v: is_auto(v) or _is_positive(v), "'auto' or a finite number above 0"),
    "ridge": (_is_not_negative, "a finite number, 0 or more"),
    "bandwidths": (lambda v: _is_grid(v, _is_positive), "'auto', or one or more finite numbers above 0"),
    "ridges": (lambda v: _is_grid(v, _is_not_negative), "'auto', or one or more finite numbers from 0 up"),
    "centers": (
        lambda v: v is None or is_auto(v) or _is_positive(v, Integral) or not isinstance(v, str | Real | np.bool_),
        "None, 'auto', a whole number from 1 up, or an array of rows",
    ),
    "ridge_per_target": _FLAG,
    "learn_features": (
        lambda v: isinstance(v, bool | np.bool_) or (isinstance(v, str) and v in ("diagonal", "full")),
        "True, False, 'diagonal' or 'full'",
    ),
    "search_rows": (lambda v: _is_positive(v, Integral) and 10 <= v <= 10_000, "a whole number from 10 to 10,000"),
    "class_weight": (
        lambda v: all(map(_is_not_negative, v.values())) if isinstance(v, dict) else v is None or str(v) == "balanced",
        "None, 'balanced', or a dict from labels to finite numbers from 0 up",
    ),
    "fit_intercept": _FLAG,
    "trend": (lambda v: v is None or (isinstance(v, str) and v == "linear"), "None or 'linear'"),
    "solver": (
        lambda v: _is_key(v, _SOLVERS) or isinstance(v, Solver),
        f"{', '.join(map(repr, _SOLVERS))} or an object from ridgeless.solvers",
    ),
    "tol": (_is_positive, "a finite number above 0"),
    "max_iter": (lambda v: v is None or _is_positive(v, Integral), "None or a whole number from 1 up"),
    "max_time": (lambda v: v is None or _is_positive(v), "None or a number of seconds above 0"),
    "time_limit": (lambda v: v is None or _is_positive(v), "None or a number of seconds above 0"),
    "callback": (lambda v: v is None or callable(v), "None or a function"),
    "warm_start": _FLAG,
    "optimize": _FLAG,
    "n_restarts": (lambda v: is_auto(v) or _is_not_negative(v, Integral), "'auto' or a whole number from 0 up"),
    "neighbors": (
        lambda v: v is None or is_auto(v) or _is_positive(v, Integral),
        "None, 'auto' or a whole number from 1 up",
    ),
    "weights_per_target": _FLAG,
    "noise": (
        lambda v: _is_grid(v, _is_not_negative),
        "'auto' or a variance: a finite number from 0 up, or one for each target",
    ),
    "cell_size": (
        lambda v: is_auto(v) or (_is_positive(v, Integral) and v >= 10),
        "'auto' or a whole number from 10 up",
    ),
    "local": (lambda v: is_auto(v) or isinstance(v, bool | np.bool_), "'auto', True or False"),
    "dtype": (lambda v: _is_key(v, _DTYPES), "'auto', 'float32' or 'float64'"),
    "checkpoint": (lambda v: v is None or (isinstance(v, str | os.PathLike) and v != ""), "None or a file's path"),
    "distributed": _FLAG,
    "random_state": (
        lambda v: v is None or (_is_not_negative(v, Integral) and v < 2**32) or isinstance(v, np.random.RandomState),
        "a whole number from 0 up and below 2³², a numpy RandomState or None",
    ),
    "verbose": (lambda v: isinstance(v, Integral | np.bool_), "True or False"),
}
