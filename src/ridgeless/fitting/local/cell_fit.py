"""The fit of one cell."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.engine.solvers.terms import Terms, is_alone
from ridgeless.estimators.cv import KernelRegressorCV
from ridgeless.estimators.regressor import KernelRegressor
from ridgeless.fitting.local.blend import Cell
from ridgeless.fitting.local.dense import fit_dense
from ridgeless.fitting.rows import Array, Rows
from ridgeless.kernels.names import resolve_kernel
from ridgeless.kernels.scaled import ScaledKernel


class FittedCell(NamedTuple):
    cell: Cell
    report: FitReport
    left_out: Array  # These are the members' scores.


@dataclass(frozen=True)
class CellFitter:
    """It fits copies of the `template`, with these `parameters`, to some of the rows."""

    template: KernelRegressor
    parameters: dict[str, Any]
    rows: Rows
    device: torch.device
    plan: Plan

    def estimator(self, members: Array) -> KernelRegressor:
        model = clone(self.template).set_params(**self.parameters)
        return model.fit(self.rows.x[members], self.rows.targets[members], self.rows.weights[members])

    def by_estimator(self, members: Array, radius: float) -> FittedCell:
        model = self.estimator(members)
        function = model.expansion_
        process = model.posterior_
        intercept = np.asarray(function.intercept)
        cell = Cell(
            members,
            function.kernel,
            function.coef,
            intercept,
            process.amplitudes,
            process.ridges,
            radius,
            function.slopes,
        )
        if isinstance(model, KernelRegressorCV):
            return FittedCell(cell, model.report_, model.left_out_predictions_)
        if len(members) == 1:
            return FittedCell(cell, model.report_, np.full_like(function.coef, np.nan))
        gram, targets, weights = self._tensors(function.kernel, members)
        points = Points.of(function.centres, function.kernel, self.device)
        basis = Terms.on(points, process.fit_intercept, process.linear).at(points)
        fit = fit_dense(gram, model.ridge / weights + model.jitter_, targets, model.fit_intercept, basis)
        scores = (targets - fit.left_out).masked_fill(is_alone(basis)[:, None], torch.nan)
        return FittedCell(cell, model.report_, scores.numpy(force=True))

    def directly(self, members: Array, radius: float) -> FittedCell:
        """Fit a template that has a bandwidth, a ridge and an intercept.

        An estimator's checks and plans would take longer than the fit, and would keep other threads waiting.
        """
        model = self.template
        kernel = ScaledKernel(resolve_kernel(model.kernel), float(model.bandwidth))
        gram, given, weights = self._tensors(kernel, members)
        unit = (given - given[0]).abs().amax(0).clamp(min=torch.finfo(torch.float64).tiny)  # This avoids overflow.
        targets = (given - given[0]) / unit
        noise = model.ridge / weights
        coef, intercept, left_out = fit_dense(gram, noise, targets, True)
        image = gram @ coef
        centred = targets - targets.mean(0)
        errors = targets - image - intercept - noise[:, None] * coef
        residual = float((errors.norm(dim=0) / centred.norm(dim=0).clamp(min=1e-12)).max())
        if len(members) == 1 or not residual <= model.tol:
            return self.by_estimator(members, radius)

        squares = (coef * centred).sum(0) / (len(members) - 1), (coef * image).sum(0)
        amplitudes, norms = ((square.clamp(min=0).sqrt() * unit).numpy(force=True) for square in squares)
        alpha, bias = (part.numpy(force=True) for part in (coef * unit, intercept * unit + given[0]))
        cell = Cell(members, kernel, alpha, bias, amplitudes, np.full_like(norms, model.ridge), radius)
        report = FitReport(Status.CONVERGED, residual, 1, 0.0, float(np.hypot.reduce(norms)), self.plan)
        return FittedCell(cell, report, (given - left_out * unit).numpy(force=True))

    def _tensors(self, kernel: ScaledKernel, members: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Return the members' kernel matrix, targets and weights."""
        points, targets, weights = (
            torch.tensor(part[members], dtype=torch.float64, device=self.device)
            for part in (self.rows.x, self.rows.targets, self.rows.weights)
        )
        points = points - points[0] if kernel.is_stationary() else points
        return kernel(points, points).detach(), targets, weights


def sharing_kernels(cells: tuple[Cell, ...]) -> list[Cell]:
    """Give cells with the same settings one kernel, which is then traced and saved once."""
    plain = {cell.kernel.bandwidth: cell.kernel for cell in cells if cell.kernel.root is None}
    return [replace(c, kernel=plain[c.kernel.bandwidth]) if c.kernel.root is None else c for c in cells]
