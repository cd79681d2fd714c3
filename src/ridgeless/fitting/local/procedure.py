"""A local fit: choose the cells' settings, fit the cells and a global machine, and blend them."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from ridgeless.engine.processes import ALONE
from ridgeless.engine.report import FitReport, Plan
from ridgeless.engine.sizes import format_bytes
from ridgeless.engine.solvers.direct import Direct
from ridgeless.engine.workers import cell_bytes, share, thread_count, warning_once
from ridgeless.errors import InputError
from ridgeless.fitting.geometry import canonical_order
from ridgeless.fitting.holdout import Holdout, random_rank
from ridgeless.fitting.local import search as patches
from ridgeless.fitting.local.cell_fit import CellFitter, FittedCell, stacked
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array, Rows, merge_repeats
from ridgeless.fitting.settings import Search
from ridgeless.fitting.spreads import tamed
from ridgeless.fitting.training import Training
from ridgeless.fitting.validation import validated
from ridgeless.kernels import Kernel, Laplace
from ridgeless.model.blend import Blend, coordinates
from ridgeless.model.model import Model, Tuning
from ridgeless.model.partition import OVERLAP, Partition
from ridgeless.model.training_rows import Fold

# Up to the global fit's number of rows, "auto" makes one cell.
_GLOBAL_ROWS = 2000
_GLOBAL_SEARCH_ROWS = 400
# In few columns, near rows screen off the others, so small cells lose little.
_FEW_COLUMNS = 4
_SMALL_CELL = 400
_LARGE_CELL = 1500
_SECONDS_TO_CHECK_AND_PLAN = 0.01


@dataclass(frozen=True)
class CellOptions:
    """If `prescribed`, each cell is fitted with the training's settings, after this `search` if there is one."""

    size: int | str = "auto"
    prescribed: bool = False
    search: Search | None = None


class _Blended(NamedTuple):
    blend: Blend
    report: FitReport
    left_out: Array  # These are the scores of the distinct rows.


def require_dense(x: object) -> None:
    if sparse.issparse(x):
        raise InputError("Local fits cut dense rows, and X is sparse. Give X.toarray(), or use centers='auto'.")


def plan_local(training: Training, options: CellOptions, holdout: Holdout) -> Plan:
    rows = training.rows
    context = training.settings.context
    n = len(rows.weights)
    size = _cell_size(training, options)
    width = rows.x.shape[1] + rows.targets.shape[1]
    n_bytes = cell_bytes(size, width)
    if n_bytes > context.memory:
        raise InputError(
            f"A cell of {size:,} rows needs {format_bytes(n_bytes)}, and there is only "
            f"{format_bytes(context.memory)}. Lower cell_size, or allow more memory."
        )

    def seconds(n_rows: int) -> float:
        flops = n_rows**2 * (n_rows + 4 * width + 1000)
        return flops * context.hardware.float64_slowdown / context.hardware.flops

    each = seconds(size)
    choosing = patches.search_cells(n, size) * seconds(patches.patch_rows(n, size))
    if options.prescribed:
        fitter = _prescribed(training, options, seed=0)
        each += _SECONDS_TO_CHECK_AND_PLAN + fitter.plan(rows, np.arange(size)).seconds
        choosing = 0
    n_cells = 1 if n == size else math.ceil(OVERLAP * n / size)
    n_blends = 1 if holdout.by == "row" else 2
    total = (n_blends * n_cells * each + choosing) / context.group.size + seconds(min(n, _GLOBAL_ROWS))
    threads = thread_count(context, n_bytes)
    reason = f"about {n_cells:,} cell(s) of {size:,} rows, {threads} at a time"
    return Plan("direct", "stored", "float64", str(context.device), threads * n_bytes, total, reason)


def fit_local(training: Training, options: CellOptions, holdout: Holdout) -> Model:
    """Without folds, each row is left out of its own cells. With them, a first blend predicts the held-out rows."""
    settings = training.settings
    context = settings.context
    rows = training.rows
    plan = plan_local(training, options, holdout)
    size = _cell_size(training, options)
    training.joined({"cell_size": size, "estimator": str(options)})
    if options.prescribed and options.search is None:
        training.warn_of_settings(interpolates=settings.ridge == 0, has_given_scale=False)
    seed = context.group.agree(int(context.rng.integers(2**31)))
    fold = None
    if holdout.folds or holdout.relatives or holdout.has_many_replicates(rows):  # Cells leave out only single rows.
        fold = holdout.single(rows, random_rank(rows.x, np.random.default_rng(seed)))

    with status_line(settings.verbose and context.group.leads) as announce, warning_once(context.group):
        announce("choosing the settings")
        if options.prescribed:
            fitter = _prescribed(training, options, seed)
        else:  # This advice would be about settings that the user did not give.
            warnings.filterwarnings("ignore", ".*(scored best|edge of the search|nearly the identity)")
            fitter = _chosen(training, size, holdout, fold, seed)
        blender = _Blender(training, fitter, options.prescribed, size, plan, seed, announce)
        far_fitter = blender.far_fitter(fold)
        blend, report, left_out = blender.fit(rows, far_fitter)
        scores = left_out[rows.group]
        if fold is not None:
            train, test = fold
            trial = blender.fit(merge_repeats(rows.among(train)), far_fitter).blend
            scores = np.full_like(scores, np.nan)
            scores[test] = trial.scores(rows.x[rows.group[test]], settings.resources)
            holdout = replace(holdout, folds=[fold])

    tuning = Tuning(float(np.median(blend.cells.ridges)))
    model = replace(model_of(training, blend, report), tuning=tuning)
    return validated(model, rows, holdout, scores)


@dataclass(frozen=True)
class _Blender:
    """It fits the training's rows, or some of them, in cells."""

    training: Training
    fitter: CellFitter
    prescribed: bool
    size: int
    plan: Plan
    seed: int
    announce: Callable[[str], None]

    def far_fitter(self, fold: Fold | None) -> CellFitter:
        """Across a gap the cells' bandwidth is too short, so the global fit takes only their columns' proportions."""
        rows = self.training.rows
        if self.prescribed or len(rows.weights) <= self.size:
            return self.fitter
        sample = self._sample(rows)
        origin, scales = _frame(self.fitter.settings.kernel, rows.x)
        spread = math.sqrt(tamed(coordinates(rows.x[sample], origin, scales)).var(0).sum())
        kernel = Laplace(scale=scales * spread)
        settings = replace(self.fitter.settings, kernel=kernel, bandwidth=None, ridge=0.0, solver=None)
        tuner = CellFitter(settings, Search(rows=_GLOBAL_SEARCH_ROWS))
        split = None if fold is None else _distinct_fold(rows, fold, sample)
        if split is None:
            return tuner
        chosen = tuner.model(rows, sample, Holdout("splitter", [split])).function.equations
        return CellFitter(replace(settings, bandwidth=chosen.kernel.bandwidth, ridge=float(chosen.ridges[0])))

    def fit(self, rows: Rows, far_fitter: CellFitter) -> _Blended:
        context = self.training.settings.context
        size = min(self.size, len(rows.weights))
        n_bytes = cell_bytes(size, rows.x.shape[1] + rows.targets.shape[1])
        origin, scales = _frame(self.fitter.settings.kernel, rows.x)
        z = coordinates(rows.x, origin, scales)
        partition, members = Partition.of(z, size)

        def fit_cell(number: int) -> FittedCell:
            self.announce(f"cell {number + 1:,} of {len(members):,}")
            if self.prescribed:
                return self.fitter.by_engine(rows, members[number])
            return self.fitter.directly(rows, members[number], self.plan)

        self.announce("the global fit")  # It comes first, in case it does not fit in memory.
        sample = self._sample(rows) if len(members) > 1 else members[0]
        (far,) = share(lambda places: far_fitter.model(rows, places), [sample], context, n_bytes)
        cells = share(fit_cell, range(len(members)), context, n_bytes)

        left_out = np.zeros_like(rows.targets)
        for number, near, weights in partition.weights(z):
            places = np.searchsorted(members[number], near).clip(max=size - 1)
            left_out[near] += weights[:, None] * cells[number].left_out[places]
        machines = [cell.machine for cell in cells]
        blend = Blend(rows.x, np.array(rows.weights), origin, scales, partition, stacked(machines, members, z), far)
        return _Blended(blend, _worst([cell.report for cell in cells], self.plan, rows.merged), left_out)

    def _sample(self, rows: Rows) -> Array:
        return np.random.default_rng(self.seed).permutation(canonical_order(rows.x))[:_GLOBAL_ROWS]


def _cell_size(training: Training, options: CellOptions) -> int:
    require_dense(training.rows.x)
    n, d = training.rows.x.shape
    if not isinstance(options.size, str):
        size = min(int(options.size), n)
    elif n <= _GLOBAL_ROWS:
        size = n
    else:
        size = _SMALL_CELL if d <= _FEW_COLUMNS else _LARGE_CELL
    if training.settings.linear and size <= d + 1:
        raise InputError(
            f"With a linear trend in {d:,} column(s), a cell needs more than {d + 1:,} distinct rows, and has "
            f"{size:,}. Give more rows or a larger cell_size, or fewer columns."
        )
    return size


def _prescribed(training: Training, options: CellOptions, seed: int) -> CellFitter:
    """A cell is a small exact fit in one thread."""
    context = replace(training.settings.context, group=ALONE, seed=seed)
    return CellFitter(replace(training.settings, centres=None, verbose=False, context=context), options.search)


def _chosen(training: Training, size: int, holdout: Holdout, fold: Fold | None, seed: int) -> CellFitter:
    rows = training.rows
    context = training.settings.context
    split = None
    if holdout.folds:
        index = canonical_order(rows.x)
        targets = rows.targets[index]
        weights = rows.weights[index]
        split = None if fold is None else _distinct_fold(rows, fold, index)
    else:
        _, index, targets, weights = holdout.observations(rows)
        order = canonical_order(rows.x).argsort()[index].argsort(kind="stable")
        index, targets, weights = (part[order] for part in (index, targets, weights))
    if not rows.examples.target.classifies:
        targets = patches.standardised(targets)
    choice = patches.choose(rows.x[index], targets, weights, size, split, context, seed)
    choice = context.group.agree(choice)
    # The bandwidth is the geometric mean of the scales, so that it is in the columns' units.
    bandwidth = float(np.exp(np.log(choice.scales).mean()))
    plain = training.settings.plain()
    settings = replace(
        plain,
        kernel=choice.formula(scale=choice.scales / bandwidth),
        bandwidth=bandwidth,
        ridge=choice.ridge,
        solver=Direct(),
        dtype=torch.float64,
        context=replace(plain.context, seed=seed),
    )
    return CellFitter(settings)


def _distinct_fold(rows: Rows, fold: Fold, among: Array) -> Fold | None:
    """Return a fold of examples as places in `among`, which lists distinct rows, if both its sides have some."""
    train, test = fold
    trained = np.isin(among, rows.group[train])
    tested = np.isin(among, rows.group[test]) & ~trained
    if trained.sum() < 2 or not tested.any():
        return None
    return np.flatnonzero(trained), np.flatnonzero(tested)


def _frame(kernel: Kernel, x: Array) -> tuple[Array, Array]:
    """Return an origin, and scales in the kernel's proportions. A column that it does not see is cut last."""
    x = tamed(x)
    factors = np.ones(x.shape[1])
    if not kernel.common_scale():
        identity = torch.eye(len(factors), dtype=torch.float64, device="cpu")
        factors = kernel.to_coordinates(identity).abs().amax(1).numpy()
        factors = np.where(factors > 0, factors, 1e-9 * factors.max())
    widest = float((np.ptp(x, axis=0) * factors).max()) or 1.0
    return x[0].copy(), widest / factors


def _worst(reports: Sequence[FitReport], plan: Plan, merged_rows: int) -> FitReport:
    worst = max(reports, key=lambda report: (not report.converged, report.residual))
    return FitReport(
        status=worst.status,
        residual=max(report.residual for report in reports),
        passes=max(report.passes for report in reports),
        jitter=max(report.jitter for report in reports),
        rkhs_norm=max(report.rkhs_norm for report in reports),
        plan=replace(worst.plan, memory=plan.memory, seconds=plan.seconds, reason=plan.reason),
        merged_rows=merged_rows,
        exact=len(reports) == 1,
    )
