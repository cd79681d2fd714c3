"""Choose the bandwidth, then each target's weights and ridge, and then fit all rows."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.problem import fit_by_ridge, standardise
from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.errors import InputError, warn
from ridgeless.fitting.banded.bands import Bands
from ridgeless.fitting.banded.search import Best, n_candidates, search
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.judging import TargetUnits, example_scores, judging_order, judging_splits
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.selection.cost import spectrum_plan
from ridgeless.fitting.selection.grid import Grid
from ridgeless.fitting.selection.samples import Split
from ridgeless.fitting.selection.study import DENSE_MATRICES, Study, dense_rows
from ridgeless.fitting.settings import Search
from ridgeless.fitting.training import Training
from ridgeless.fitting.tuning import require_enough_rows, tuned_bandwidth
from ridgeless.fitting.validation import validated
from ridgeless.kernels.combination import terms_of
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.banded import Banded, by_weights, weighted
from ridgeless.model.expansion import Expansion
from ridgeless.model.machine import Machine
from ridgeless.model.model import Model, Tuning
from ridgeless.model.posterior import Posterior

# Up to this many rows, or `search_rows` if that is more, the search sees them all.
_SEARCHED_ROWS = 5000


def plan_banded(training: Training, options: Search, holdout: Holdout) -> Plan:
    n_terms = len(_terms(training, options))
    count = n_candidates(n_terms)
    shape = replace(training.problem.shape, rows=_searched_rows(training, options, holdout))
    plan = spectrum_plan(shape, training.settings.context, 1)
    memory = plan.memory + 8 * n_terms * shape.rows**2
    reason = f"an eigendecomposition for each of {count} sets of weights"
    return replace(plan, memory=memory, seconds=count * plan.seconds, reason=reason)


def fit_banded(training: Training, options: Search, holdout: Holdout) -> Model:
    settings = training.settings
    context = settings.context
    rows = training.rows
    plan = plan_banded(training, options, holdout)
    require_enough_rows(training, options)
    with context.computing(), status_line(settings.verbose) as announce:
        bandwidth = _bandwidth(training, options, holdout)
        training = training.with_kernel(replace(training.problem.kernel, bandwidth=bandwidth))
        terms = _terms(training, options)
        study = Study(training.problem.points, settings.fit_intercept, context, None, None, announce)
        study = replace(study, linear=settings.linear)
        units = TargetUnits.of(training)
        rank = judging_order(training).argsort()
        room = _searched_rows(training, options, holdout)
        splits = [split.at_most(room) for split in judging_splits(training, holdout, rank, units)]
        best = search([Bands(study, terms, split) for split in splits], options.ridges, context.rng, announce)

        announce("fitting all rows")
        first = splits[0].train
        scale = first.targets.new_tensor(units.scale)
        if not holdout.folds and len(first) == len(rows.weights) == len(first.index.unique()):
            coef = best.coef[first.index.argsort()] * scale
        elif len(rows.weights) <= room:
            (whole,) = judging_splits(training, Holdout(), rank, units)
            coef = _by_decompositions(Bands(study, terms, whole), best) * scale
        else:
            coef = _by_engine(training, best)
        function, report = _solution(training, coef, best, plan)

    ridges = function.equations.ridges
    if options.ridges:
        grid = Grid((bandwidth,), options.ridges, bandwidth, ridge_unit=1.0, per_target=True)
        for complaint in grid.edges(bandwidth, best.ridges.cpu()):
            warn(complaint)
    report.warn_of_shortfalls(settings.tol)
    tuning = Tuning(ridges if rows.examples.target.score_shape else float(ridges[0]))
    model = replace(model_of(training, function, report), tuning=tuning)
    return validated(model, rows, holdout, _scores(training, holdout, splits, best, units))


def _terms(training: Training, options: Search) -> list[ScaledKernel]:
    settings = training.settings
    kernel = training.problem.kernel
    terms = terms_of(kernel.formula)
    if len(terms) < 2:
        raise InputError(
            "weights_per_target needs a kernel that is a sum, such as Linear(columns=a) + Linear(columns=b). "
            "For one term, use ridge_per_target."
        )
    given = {
        "centers": training.count,
        "learn_features": options.learn_features,
        "checkpoint": settings.checkpoint,
        "distributed": settings.context.group.size > 1,
    }
    name = next(filter(given.get, given), None)
    if name:
        raise InputError(f"weights_per_target makes an exact fit in one process, and takes no {name}. Leave one out.")
    return [replace(kernel, formula=term) for term in terms]


def _searched_rows(training: Training, options: Search, holdout: Holdout) -> int:
    """Each split keeps two matrices for each term, beside those of any search."""
    context = training.settings.context
    n_matrices = 2 * len(terms_of(training.settings.kernel)) * max(len(holdout.folds), 1)
    room = replace(context, memory=context.memory * DENSE_MATRICES // (DENSE_MATRICES + n_matrices))
    wanted = min(max(_SEARCHED_ROWS, options.rows), len(training.rows.group))
    return dense_rows(wanted, training.problem.points.width + 2 * len(training.ridges), room)


def _bandwidth(training: Training, options: Search, holdout: Holdout) -> float:
    """All terms and targets share one. It is chosen for the sum as it was given."""
    if options.bandwidths is None and training.settings.kernel.needs_no_scale():
        return 1.0
    if options.bandwidths and len(options.bandwidths) == 1:
        return options.bandwidths[0]
    return tuned_bandwidth(training, replace(options, per_target=True), holdout)


def _groups(best: Best) -> list[tuple[Array, Tensor]]:
    """List each set of weights that was chosen, with its targets."""
    return [(weights, torch.from_numpy(columns)) for weights, columns in by_weights(best.weights)]


def _by_decompositions(bands: Bands, best: Best) -> Tensor:
    coef = torch.empty_like(bands.targets)
    for weights, columns in _groups(best):
        coef[:, columns] = bands.decomposed(torch.from_numpy(weights)).coef(columns, best.ridges[columns])
    return coef[bands.split.train.index.argsort()]


def _by_engine(training: Training, best: Best) -> Tensor:
    """Each distinct pair of weights and ridge costs a fit."""
    problem = training.problem
    settings = training.settings
    coef = torch.empty_like(problem.targets)
    for weights, columns in _groups(best):
        part = replace(problem, kernel=weighted(problem.kernel, weights), targets=problem.targets[:, columns])
        fit = fit_by_ridge(
            lambda one: one.solve(settings.context, settings.solver, settings.dtype), part, best.ridges[columns].cpu()
        )
        coef[:, columns] = fit.coef
    return coef


def _solution(training: Training, coef: Tensor, best: Best, plan: Plan) -> tuple[Banded, FitReport]:
    """Find the trend that goes with the coefficients, and measure the true residual."""
    problem = training.problem
    rows = training.rows
    posterior = Posterior.of(problem, coef, best.ridges.cpu(), rows.scatter, rows.merged)
    expansion = Expansion(problem.kernel, rows.x, coef.cpu().numpy(), np.zeros(coef.shape[1]))
    without_trend = Banded(Machine(expansion, posterior), best.weights)
    image = coef.new_tensor(without_trend.scores(rows.x, training.settings.resources))

    offset, scale = standardise(problem.targets, problem.fit_intercept)
    misfit = problem.targets - offset - image - torch.outer(problem.ridges, best.ridges) * coef
    basis = problem.terms.at(problem.points)
    trend = basis.T @ misfit / len(basis)
    residual = float(((misfit - basis @ trend).norm(dim=0) / scale.where(scale > 0, torch.inf)).max())
    intercept, slopes = (part.cpu().numpy() for part in problem.terms.function(trend))
    expansion = replace(expansion, intercept=intercept + offset.cpu().numpy(), slopes=slopes if len(slopes) else None)

    status = Status.CONVERGED if residual <= 2 * problem.tol else Status.STALLED
    norm = float((coef * image).sum().clamp(min=0).sqrt())
    report = FitReport(status, residual, 1, 0.0, norm, plan, rows.merged)
    return Banded(Machine(expansion, posterior), best.weights), report


def _scores(training: Training, holdout: Holdout, splits: list[Split], best: Best, units: TargetUnits) -> Array:
    ids = torch.cat([split.scored.ids for split in splits])
    predictions = torch.cat([split.scored.targets for split in splits]) - best.residuals
    return example_scores(ids, predictions, training, holdout, units)
