"""Check an estimator's parameters, and turn them into the engine's values."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array

from ridgeless.engine.context import Context
from ridgeless.engine.hardware import resolve_device
from ridgeless.engine.processes import ALONE, ProcessGroup
from ridgeless.engine.sizes import parse_bytes
from ridgeless.engine.solvers.base import Solver
from ridgeless.engine.solvers.cg import CG
from ridgeless.engine.solvers.direct import Direct
from ridgeless.engine.solvers.eigenpro import EigenPro
from ridgeless.errors import InputError, checking_input
from ridgeless.fitting.rows import distinct_rows, plain_array
from ridgeless.kernels import Kernel
from ridgeless.kernels.names import resolve_kernel
from ridgeless.kernels.precomputed import Precomputed

_SOLVERS = {"auto": None, "direct": Direct(), "cg": CG(), "eigenpro": EigenPro()}
_DTYPES = {
    "auto": None,
    **dict.fromkeys(["float32", np.float32, np.dtype("float32"), torch.float32], torch.float32),
    **dict.fromkeys(["float64", np.float64, np.dtype("float64"), torch.float64, float], torch.float64),
}
_NEED_ROWS = {"bandwidth": "auto", "bandwidths": "auto", "centers": None, "trend": None, "learn_features": False}


@dataclass(frozen=True)
class Settings:
    """An estimator's parameters, checked and translated. None stands for "auto", or for no limit."""

    kernel: Kernel
    bandwidth: float | None
    ridge: float
    centres: Any  # This is None, "auto", a number or an array of rows.
    fit_intercept: bool
    linear: bool
    solver: Solver | None
    dtype: torch.dtype | None
    tol: float
    max_iter: int | None
    max_time: float | None
    callback: Callable[[Any], bool | None] | None
    checkpoint: str | Path | None
    verbose: bool
    context: Context

    @classmethod
    def of(cls, model: Any) -> "Settings":
        check_parameters(model)
        if model.centers is not None and not _is_auto(model.centers) and not _is_auto(model.solver):
            raise InputError("A fit with centers has a solver of its own. Leave solver at 'auto', or centers at None.")
        group = ProcessGroup.from_torch() if model.distributed else ALONE
        return cls(
            kernel=_precomputed(model) if is_precomputed(model) else resolve_kernel(model.kernel),
            bandwidth=None if _is_auto(model.bandwidth) else float(model.bandwidth),
            ridge=float(model.ridge),
            centres=_centres(model.centers),
            fit_intercept=bool(model.fit_intercept),
            linear=getattr(model, "trend", None) is not None,
            solver=model.solver if isinstance(model.solver, Solver) else _SOLVERS[model.solver],
            dtype=_DTYPES[model.dtype],
            tol=float(model.tol),
            **{name: getattr(model, name) for name in ("max_iter", "max_time", "callback", "checkpoint", "verbose")},
            context=Context.detect(
                resolve_device(model.device), resolve_budget(model.memory), group, model.random_state
            ),
        )


def is_precomputed(model: Any) -> bool:
    return isinstance(kernel := getattr(model, "kernel", None), str) and kernel == "precomputed"


def _precomputed(model: Any) -> Precomputed:
    if hasattr(model, "cell_size") or hasattr(model, "optimize"):
        raise InputError(
            "Local fits and Gaussian processes need the rows. kernel='precomputed' is for KernelRegressor, "
            "KernelClassifier and their CV forms."
        )
    for name, unset in _NEED_ROWS.items():
        if not (np.isscalar(value := getattr(model, name, unset)) or value is None) or value != unset:
            raise InputError(f"{name} needs the rows, and kernel='precomputed' has none. Leave it at {unset!r}.")
    return Precomputed()


def check_parameters(model: Any) -> None:
    for name, (is_valid, expected) in _RULES.items():
        if hasattr(model, name) and not is_valid(getattr(model, name)):
            raise InputError(f"{name} must be {expected}; got {getattr(model, name)!r}.")


def resolve_budget(memory: object) -> int | None:
    return None if _is_auto(memory) else parse_bytes(memory)


def grid_values(grid: Any) -> tuple[float, ...] | None:
    return None if _is_auto(grid) else tuple(np.unique(np.asarray(grid, dtype=np.float64)).tolist())


@checking_input()
def _centres(given: Any) -> Any:
    if given is None or _is_auto(given) or isinstance(given, Integral):
        return int(given) if isinstance(given, Integral) else given
    rows = check_array(plain_array(given), accept_sparse="csr", dtype=[np.float64, np.float32], input_name="centers")
    return distinct_rows(sparse.csr_array(rows) if sparse.issparse(rows) else rows)


def _is_grid(grid: Any, is_valid: Callable[[object], bool]) -> bool:
    values = np.atleast_1d(np.asarray(grid, dtype=object))
    return _is_auto(grid) or (len(values) > 0 and all(map(is_valid, values)))


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_positive(value: object, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and 0 < value < math.inf  # type: ignore[operator]


def _is_not_negative(value: object, kind: type = Real) -> bool:
    return _is_positive(value, kind) or (isinstance(value, kind) and value == 0)


def _is_key(value: object, table: dict[Any, Any]) -> bool:
    return isinstance(value, str | type | np.dtype | torch.dtype) and value in table


_FLAG = (lambda v: isinstance(v, bool | np.bool_), "True or False")
_RULES = {
    "bandwidth": (lambda v: _is_auto(v) or _is_positive(v), "'auto' or a finite number above 0"),
    "ridge": (_is_not_negative, "a finite number, 0 or more"),
    "bandwidths": (lambda v: _is_grid(v, _is_positive), "'auto', or one or more finite numbers above 0"),
    "ridges": (lambda v: _is_grid(v, _is_not_negative), "'auto', or one or more finite numbers from 0 up"),
    "centers": (
        lambda v: v is None or _is_auto(v) or _is_positive(v, Integral) or not isinstance(v, str | Real | np.bool_),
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
    "dtype": (lambda v: _is_key(v, _DTYPES), "'auto', 'float32' or 'float64'"),
    "checkpoint": (lambda v: v is None or (isinstance(v, str | os.PathLike) and v != ""), "None or a file's path"),
    "distributed": _FLAG,
    "random_state": (
        lambda v: v is None or (_is_not_negative(v, Integral) and v < 2**32) or isinstance(v, np.random.RandomState),
        "a whole number from 0 up and below 2³², a numpy RandomState or None",
    ),
    "verbose": (lambda v: isinstance(v, Integral | np.bool_), "True or False"),
}
