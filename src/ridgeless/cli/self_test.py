"""Small fits that reach each path of the engine on this computer, checked with SciPy in float64."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist

from ridgeless.engine.backends import dispatch
from ridgeless.engine.backends.points import Points
from ridgeless.engine.linalg import jit
from ridgeless.estimators import KernelRegressor

_FEW_ROWS = 2000
_CHECKED_ROWS = 500
_RIDGE = 0.1
_TOL = 1e-4


class Case(NamedTuple):
    name: str
    columns: int
    whole_numbers: bool = False
    solver: str = "cg"
    dtype: str = "float32"


CASES = [
    Case("few columns", 3),
    Case("few columns, float64", 3, dtype="float64"),
    Case("many columns", 64),
    Case("whole numbers", 64, whole_numbers=True),
    Case("direct, float64", 64, solver="direct", dtype="float64"),
]


def run_case(case: Case, device: torch.device) -> tuple[bool, str]:
    """Say whether the fit solves its equations and predicts by its formula, and describe what ran."""
    # Loops over tiles are compiled only for many rows. The direct solver uses none of them.
    n_rows = jit.FEWEST_ROWS if case.solver == "cg" else _FEW_ROWS
    x = np.random.default_rng(0).normal(0, 10, (n_rows, case.columns))
    y = np.sin(x[:, 0] / 10)
    if case.whole_numbers:
        x = x.round()
    model = KernelRegressor(ridge=_RIDGE, tol=_TOL, solver=case.solver, dtype=case.dtype, device=str(device))
    try:
        predicted = model.fit(x, y).predict(x[:_CHECKED_ROWS])
    except Exception as error:
        return False, f"{type(error).__name__}: {error}"
    scores = np.exp(-cdist(x[:_CHECKED_ROWS], x) / model.bandwidth_) @ model.dual_coef_ + model.intercept_
    misfit = scores + (_RIDGE * model.dual_coef_ - y)[:_CHECKED_ROWS]
    residual = np.sqrt(np.mean(misfit**2)) / y.std()
    drift = np.sqrt(np.mean((predicted - scores) ** 2)) / y.std()

    kernel = model.model_.function.equations.kernel
    path = "tiled torch"
    points = replace(Points.of(x, kernel, device), dtype=getattr(torch, case.dtype))
    if dispatch.fuses_on_cpu(kernel, points, n_rows, 2):
        path = "compiled loop"
    elif integers := dispatch.hold(kernel, points, 1024, may_round="16 bits" in model.plan_.reason).integers:
        path = f"compiled {integers.dot.bits}-bit products"
    elif case.dtype == "float32" and dispatch.fuses_on_gpu(kernel, points):
        path = "fused GPU product"
    elif case.solver == "cg" and device.type == "cpu":
        path = "tiled torch and compiled tile products"
    # A sample's residual scatters around that of all rows.
    return bool(max(residual, drift) <= 2 * _TOL), f"{path}, residual {residual:.0e}, predictions off by {drift:.0e}"
