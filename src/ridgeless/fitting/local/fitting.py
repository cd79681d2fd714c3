"""One local fit, from its distinct rows to its fitted values."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ridgeless.engine.report import FitReport, Plan
from ridgeless.engine.sizes import format_bytes
from ridgeless.errors import InputError
from ridgeless.estimators.cv import KernelRegressorCV
from ridgeless.estimators.regressor import KernelRegressor
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.local import search
from ridgeless.fitting.local.blend import Blend, coordinates, radius_of
from ridgeless.fitting.local.cell_fit import CellFitter, FittedCell, sharing_kernels
from ridgeless.fitting.local.partition import OVERLAP, Partition
from ridgeless.fitting.local.workers import cell_bytes, share, thread_count, warning_once
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel, Laplace
from ridgeless.kernels.names import resolve_kernel

# The global fit has so many rows, and searches on so many of them. Up to the first number, "auto" makes one cell.
_GLOBAL_ROWS = 2000
_GLOBAL_SEARCH = 400
# In few columns, near rows screen off the others, so small cells lose little.
_FEW_COLUMNS = 4
_SMALL_CELL = 400
_LARGE_CELL = 1500
# Checking and planning one fit takes about so many seconds.
_SETUP_SECONDS = 0.01


class Fitted(NamedTuple):
    blend: Blend
    far: KernelRegressor
    report: FitReport
    left_out: Array  # These are the scores of the distinct rows.


@dataclass(frozen=True)
class LocalFit:
    """A copy of the `template` fits each cell's targets. Without one, a search makes it."""

    training: Training
    template: KernelRegressor | None
    size: int
    classifies: bool
    placement: dict[str, Any]  # These are the parameters that say where a fit runs.

    @staticmethod
    def automatic_size(rows: int, columns: int) -> int:
        return rows if rows <= _GLOBAL_ROWS else _SMALL_CELL if columns <= _FEW_COLUMNS else _LARGE_CELL

    def plan(self) -> Plan:
        rows = self.training.rows
        context = self.training.settings.context
        size = self.size
        if self._bytes > context.memory:
            raise InputError(
                f"A cell of {size:,} rows needs {format_bytes(self._bytes)}, and there is only "
                f"{format_bytes(context.memory)}. Lower cell_size, or allow more memory."
            )
        n = len(rows.weights)
        threads = thread_count(context, self._bytes)
        count = 1 if n == size else math.ceil(OVERLAP * n / size)

        def seconds(rows: int) -> float:
            flops = rows**2 * (rows + 4 * self._width + 1000)
            return flops * context.hardware.float64_slowdown / context.hardware.flops

        each = seconds(size)
        tuning = search.search_cells(n, size) * seconds(search.patch_rows(n, size))
        if self.template is not None:
            each = each + _SETUP_SECONDS + self.template.plan(rows.x[:size], rows.targets[:size]).seconds
            tuning = 0
        total = (count * each + tuning) / context.group.size + seconds(min(n, _GLOBAL_ROWS))
        reason = f"about {count:,} cell(s) of {size:,} rows, {threads} at a time"
        return Plan("direct", "stored", "float64", str(context.device), threads * self._bytes, total, reason)

    def run(self, announce: Callable[[str], None]) -> Fitted:
        plan = self.plan()
        rows = self.training.rows
        context = self.training.settings.context
        seed = context.group.agree(int(context.rng.integers(2**31)))
        order = canonical_order(rows.x)
        announce("choosing the settings")
        template = self.template or self._choose(order, seed)
        scales = _column_scales(resolve_kernel(template.kernel), rows.x)
        z = coordinates(rows.x, rows.x[0], scales)
        partition, members = Partition.of(z, self.size)

        fitter = CellFitter(template, self.placement | {"random_state": seed}, rows, context.device, plan)
        fit = fitter.by_estimator if self.template else fitter.directly

        def fit_cell(number: int) -> FittedCell:
            announce(f"cell {number + 1:,} of {len(members):,}")
            return fit(members[number], radius_of(z[members[number]]))

        with warning_once(context.group):
            if self.template is None:  # This advice is about settings that the user did not give.
                warnings.filterwarnings("ignore", ".*(scored best|edge of the search|near copies|nearly the identity)")
            announce("the global fit")  # It comes first, in case it does not fit in memory.
            sample = np.random.default_rng(seed).permutation(order)[:_GLOBAL_ROWS] if len(members) > 1 else members[0]
            far = template if self.template or len(members) == 1 else _tuned_anew(scales, z[sample])
            (far,) = share(replace(fitter, template=far).estimator, [sample], context, self._bytes)
            cells, reports, scores = zip(*share(fit_cell, range(len(members)), context, self._bytes), strict=True)

        left_out = np.zeros_like(rows.targets)
        for number, near, weights in partition.weights(z):
            places = np.searchsorted(members[number], near).clip(max=self.size - 1)
            left_out[near] += weights[:, None] * scores[number][places]
        blend = Blend(
            rows.x, np.array(rows.weights), scales, partition, sharing_kernels(cells), bool(template.fit_intercept)
        )
        return Fitted(blend, far, _worst(reports, plan, rows.merged), left_out)

    @property
    def _width(self) -> int:
        return self.training.rows.x.shape[1] + self.training.rows.targets.shape[1]

    @property
    def _bytes(self) -> int:
        return cell_bytes(self.size, self._width)

    def _choose(self, order: Array, seed: int) -> KernelRegressor:
        rows = self.training.rows
        context = self.training.settings.context
        targets = rows.targets[order] if self.classifies else search.standardised(rows.targets[order])
        choice = search.choose(rows.x[order], targets, rows.weights[order], self.size, context, seed)
        choice = context.group.agree(choice)
        # The bandwidth is the geometric mean of the scales, so that it is in the columns' units.
        bandwidth = float(np.exp(np.log(choice.scales).mean()))
        kernel = choice.formula(scale=choice.scales / bandwidth)
        return KernelRegressor(kernel, bandwidth=bandwidth, ridge=choice.ridge, solver="direct", dtype="float64")


def _tuned_anew(scales: Array, sample: Array) -> KernelRegressorCV:
    """Across a gap the cells' bandwidth is too short, so the global fit takes only their columns' proportions."""
    spread = math.sqrt(sample.var(0).sum())
    return KernelRegressorCV(Laplace(scale=scales * spread), search_rows=_GLOBAL_SEARCH, dtype="float64")


def _column_scales(kernel: Kernel, x: Array) -> Array:
    """Return scales in the kernel's proportions. A column that it does not see is cut only when no other can be."""
    factors = np.ones(x.shape[1])
    if not kernel.common_scale():
        factors = (
            kernel.to_coordinates(torch.eye(len(factors), dtype=torch.float64, device="cpu")).abs().amax(1).numpy()
        )
        factors = np.where(factors > 0, factors, 1e-9 * factors.max())
    return (float((np.ptp(x, axis=0) * factors).max()) or 1.0) / factors


def _worst(reports: tuple[FitReport, ...], plan: Plan, merged: int) -> FitReport:
    worst = max(reports, key=lambda report: (not report.converged, report.residual))
    largest = (max(getattr(r, name) for r in reports) for name in ("residual", "passes", "jitter", "rkhs_norm"))
    residual, passes, jitter, norm = largest
    plan = replace(worst.plan, memory=plan.memory, seconds=plan.seconds, reason=plan.reason)
    return FitReport(worst.status, residual, passes, jitter, norm, plan, merged, exact=len(reports) == 1)
