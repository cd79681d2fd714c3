"""The fit of one cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.engine.solvers.terms import Terms, is_alone
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.local.dense import fit_dense
from ridgeless.fitting.machine import fit_machine, plan_machine
from ridgeless.fitting.rows import Array, Examples, Rows
from ridgeless.fitting.settings import Search, Settings
from ridgeless.fitting.training import Training
from ridgeless.fitting.tuning import fit_tuned, plan_tuned
from ridgeless.fitting.validation import Finish, scored, validated
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.blend import Cells
from ridgeless.model.expansion import Expansion
from ridgeless.model.machine import Machine
from ridgeless.model.model import Model
from ridgeless.model.posterior import Posterior


class FittedCell(NamedTuple):
    """It holds no rows, since the processes send their cells to each other."""

    machine: Machine
    report: FitReport
    left_out: Array  # These are the members' scores.


@dataclass(frozen=True)
class CellFitter:
    """It fits the targets of some of the rows as numbers, so that a cell has no need for every class."""

    settings: Settings
    search: Search | None = None

    def plan(self, rows: Rows, members: Array) -> Plan:
        training = self._training(rows, members)
        return plan_machine(training) if self.search is None else plan_tuned(training, self.search, Holdout())

    def model(self, rows: Rows, members: Array, holdout: Holdout | None = None, finish: Finish = validated) -> Model:
        training = self._training(rows, members)
        if self.search is None:
            return fit_machine(training)
        return fit_tuned(training, self.search, holdout or Holdout.found(training), finish)

    def by_engine(self, rows: Rows, members: Array) -> FittedCell:
        model = self.model(rows, members, finish=scored)
        machine = model.function
        assert isinstance(machine, Machine)
        assert model.report is not None
        if model.validation is not None:
            left_out = model.validation.scores
        elif len(members) == 1:
            left_out = np.full_like(machine.expansion.coef, np.nan)
        else:
            left_out = self._left_out(rows, members, machine, model.report.jitter)
        expansion = replace(machine.expansion, centres=machine.rows[:0])
        return FittedCell(Machine(expansion, machine.posterior), model.report, left_out)

    def directly(self, rows: Rows, members: Array, plan: Plan) -> FittedCell:
        """Fit settings that have a bandwidth, a ridge and an intercept.

        The engine's checks and plans would take longer than the fit, and would keep other threads waiting.
        """
        settings = self.settings
        assert settings.bandwidth is not None
        kernel = ScaledKernel(settings.kernel, settings.bandwidth)
        gram, given, weights = self._tensors(rows, members, kernel)
        unit = (given - given[0]).abs().amax(0).clamp(min=torch.finfo(torch.float64).tiny)  # This avoids overflow.
        targets = (given - given[0]) / unit
        noise = settings.ridge / weights
        coef, intercept, residuals = fit_dense(gram, noise, targets, True)
        image = gram @ coef
        centred = targets - targets.mean(0)
        errors = targets - image - intercept - noise[:, None] * coef
        residual = float((errors.norm(dim=0) / centred.norm(dim=0).clamp(min=1e-12)).max())
        if len(members) == 1 or not residual <= settings.tol:
            return self.by_engine(rows, members)

        variances = (coef * centred).sum(0) / (len(members) - 1)
        amplitudes = _numpy(variances.clamp(min=0).sqrt() * unit)
        norms = _numpy((coef * image).sum(0).clamp(min=0).sqrt() * unit)
        expansion = Expansion(kernel, rows.x[:0], _numpy(coef * unit), _numpy(intercept * unit + given[0]))
        posterior = Posterior(amplitudes, np.full_like(norms, settings.ridge), _numpy(1 / weights), True)
        report = FitReport(Status.CONVERGED, residual, 1, 0.0, float(np.hypot.reduce(norms)), plan)
        return FittedCell(Machine(expansion, posterior), report, _numpy(given - residuals * unit))

    def _training(self, rows: Rows, members: Array) -> Training:
        examples = Examples.of_columns(rows.x[members], rows.targets[members], rows.weights[members])
        # A copy of the context draws its random numbers from the seed anew.
        return Training.of(examples, replace(self.settings, context=replace(self.settings.context)))

    def _left_out(self, rows: Rows, members: Array, machine: Machine, jitter: float) -> Array:
        settings = self.settings
        kernel = machine.expansion.kernel
        gram, targets, weights = self._tensors(rows, members, kernel)
        points = Points.of(machine.rows, kernel, settings.context.device)
        basis = Terms.on(points, settings.fit_intercept, settings.linear).at(points)
        fit = fit_dense(gram, settings.ridge / weights + jitter, targets, settings.fit_intercept, basis)
        return _numpy((targets - fit.left_out).masked_fill(is_alone(basis)[:, None], torch.nan))

    def _tensors(self, rows: Rows, members: Array, kernel: ScaledKernel) -> tuple[Tensor, Tensor, Tensor]:
        """Return the members' kernel matrix, targets and weights."""
        points, targets, weights = (
            torch.tensor(part[members], dtype=torch.float64, device=self.settings.context.device)
            for part in (rows.x, rows.targets, rows.weights)
        )
        if kernel.is_stationary():
            points = points - points.median(0).values
        return kernel(points, points).detach(), targets, weights


def stacked(machines: Sequence[Machine], members: Array, z: Array) -> Cells:
    """Put the cells' machines together. z has the coordinates of all rows."""
    expansions = [machine.expansion for machine in machines]
    # The cells have one formula, so kernels without a metric differ only in their bandwidths.
    plain = {one.kernel.bandwidth: one.kernel for one in expansions if one.kernel.root is None}
    kernels = [plain[one.kernel.bandwidth] if one.kernel.root is None else one.kernel for one in expansions]
    places = {kernel: place for place, kernel in enumerate(dict.fromkeys(kernels))}
    return Cells(
        members=members,
        kernels=list(places),
        kernel_places=np.array([places[kernel] for kernel in kernels]),
        coef=np.array([one.coef for one in expansions]),
        intercepts=np.array([one.intercept for one in expansions]),
        slopes=None if expansions[0].slopes is None else np.array([one.slopes for one in expansions]),
        amplitudes=np.array([machine.posterior.amplitudes for machine in machines]),
        ridges=np.array([machine.posterior.ridges for machine in machines]),
        radii=np.array([_radius(z[own]) for own in members]),
        fit_intercept=machines[0].posterior.fit_intercept,
    )


def _radius(members: Array) -> float:
    count = len(members)
    sample = members[:: max(count // 32, 1)]
    distances = np.sort(cdist(sample, members), axis=1)
    eighth = distances[:, min(count // 8 + 1, count - 1)]
    return max(float(np.median(eighth)), 1e-150)


def _numpy(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)
