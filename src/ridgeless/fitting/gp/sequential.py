"""Condition a fitted Gaussian process on more rows. Its kernel and its noise stay as they are."""

from dataclasses import replace

import numpy as np
import torch
from torch.linalg import solve_triangular

from ridgeless.engine.solvers.terms import is_alone
from ridgeless.errors import InputError
from ridgeless.fitting.gp import conditioning
from ridgeless.fitting.gp.evidence import Evidence
from ridgeless.fitting.gp.vecchia import fit_vecchia
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.machine import model_of
from ridgeless.fitting.rows import Array, Examples, Rows, merge_repeats
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.training import Training
from ridgeless.fitting.validation import scored, validated
from ridgeless.model.dense import DensePosterior, dense_bytes
from ridgeless.model.expansion import as_dense
from ridgeless.model.function import Process
from ridgeless.model.machine import Machine
from ridgeless.model.model import Model
from ridgeless.model.training_rows import TrainingRows
from ridgeless.model.vecchia.function import Vecchia

# The intervals are calibrated again whenever the rows have grown by this factor.
_GROWTH = 1.1


def with_more_rows(model: Model, new: Examples, settings: Settings, neighbours: conditioning.Neighbours) -> Model:
    """An exact fit borders its factor, if the memory can hold that whole. Any other makes its pass again."""
    function = model.function
    data = model.data
    assert isinstance(function, Process)
    assert model.likelihood is not None
    if data is None:
        raise InputError("A fit with centres keeps no rows to add to. Fit with centers=None, or with neighbors.")
    if new.targets.shape[1] != data.targets.shape[1]:
        raise InputError(f"y has {new.targets.shape[1]} target(s), and the model has {data.targets.shape[1]}.")
    n_before = data.positions[-1] + 1 if model.validation is None else len(model.validation.scores)
    examples = Examples(
        x=np.vstack([as_dense(function.rows)[data.rows], as_dense(new.x)]),
        targets=np.vstack([data.targets, new.targets]),
        weights=np.concatenate([data.weights, new.weights]),
        kept=np.concatenate([np.isin(np.arange(n_before), data.positions), new.kept]),
        inputs=model.inputs,
        target=model.target,
    )
    ridges = function.equations.ridges

    is_exact = isinstance(function, Machine) and function.vecchia is None
    with settings.context.computing():
        if is_exact and dense_bytes(function.rows.shape[0] + len(new.weights), ridges) <= settings.context.memory:
            rows = merge_repeats(examples)
            grown, evidence, n_terms, scores = _bordered(model, rows)
        else:
            training = Training.of(examples, settings).with_kernel(function.equations.kernel)
            training = replace(training, ridges=torch.from_numpy(ridges), centres=None)
            grown, evidence = _fitted_again(function, training, neighbours)
            rows = training.rows
            n_terms = len(training.problem.terms)
            scores = None

    log_marginal = evidence.log_marginal(rows, n_terms, function.multiples, ridges)
    likelihood = replace(model.likelihood, log_marginal=log_marginal, is_exact=evidence.is_exact)
    grown = replace(grown, data=_data(data, rows), likelihood=likelihood, tuning=model.tuning)
    grown = _validated(model, grown, rows, scores)
    if getattr(model.target, "bounds", None) is None:
        return replace(grown, target=model.target)
    return replace(grown, target=model.target.bounded_as(examples.targets, examples.weights))


def _bordered(model: Model, rows: Rows) -> tuple[Model, Evidence, int, Array]:
    """Return the model and its evidence, the number of the trend's terms, and the rows' left-out scores."""
    machine = model.function
    assert isinstance(machine, Machine)
    posterior = replace(machine.posterior, inverse_weights=1 / rows.weights)
    dense = machine.dense.extended(rows.x, posterior)
    offsets = rows.targets[0] * posterior.fit_intercept
    coef, trend, pivots, evidence = _solved(dense, torch.from_numpy(rows.targets - offsets))
    intercept, slopes = (part.numpy() for part in dense.terms.function(trend))
    expansion = replace(machine.expansion, centres=rows.x, coef=coef, intercept=intercept + offsets)
    grown = Machine(replace(expansion, slopes=slopes if len(slopes) else None, dtype="float64"), posterior)
    grown.keep(dense)
    # yᵀα = αᵀKα + ridge·αᵀW⁻¹α.
    squared_norm = evidence.energies - posterior.ridges * (posterior.inverse_weights @ coef**2)
    assert model.report is not None
    report = replace(model.report, merged_rows=rows.merged, rkhs_norm=float(np.sqrt(squared_norm.clip(min=0).sum())))
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = rows.targets - coef / pivots
    return replace(model, function=grown, report=report), evidence, len(dense.terms), scores[rows.group]


def _solved(dense: DensePosterior, targets: torch.Tensor) -> tuple[Array, torch.Tensor, Array, Evidence]:
    """With L⁻¹H = QR, P = L⁻ᵀ(I − QQᵀ)L⁻¹. Return α = Py, the trend's weights, P's diagonal and the evidence."""
    ridges = dense.posterior.ridges
    coef, pivots = np.empty((2, *targets.shape))
    trend = targets.new_empty(len(dense.terms), len(ridges))
    evidence = Evidence(np.empty(len(ridges)), np.empty(len(ridges)), is_exact=True)
    parts = zip(np.unique(ridges), dense.whiteners, dense.logdets, dense.trends, strict=True)
    for ridge, whitener, logdet, (q, r) in parts:
        columns = np.flatnonzero(ridges == ridge)
        white = whitener @ targets[:, columns]
        along = q.T @ white
        rest = white - q @ along
        trend[:, columns] = solve_triangular(r, along, upper=True)
        coef[:, columns] = (rest.T @ whitener).T.numpy()
        squares = np.einsum("ij,ij->j", whitener.numpy(), whitener.numpy())
        pivots[:, columns] = (squares - (q.T @ whitener).square().sum(0).numpy())[:, None]
        evidence.energies[columns] = rest.square().sum(0).numpy()
        evidence.logdets[columns] = logdet + 2 * float(r.diagonal().abs().log().sum())
    pivots[is_alone(dense.terms.at(dense.points)).numpy()] = np.nan
    return coef, trend, pivots, evidence


def _fitted_again(function: Process, training: Training, neighbours: conditioning.Neighbours) -> tuple[Model, Evidence]:
    if isinstance(function, Vecchia):
        centres = None if isinstance(training.settings.centres, str | None) else function.centres
        grown, evidence = fit_vecchia(training, function.multiples, function.n_neighbours, centres)
        return conditioning.as_model(training, grown), evidence
    evidence, vecchia = conditioning.evidence_of(training, function.multiples, "auto" if neighbours else None)
    solution = conditioning.as_machine(training, function.multiples, vecchia, False, function.main_expansion)
    return model_of(training, *solution), evidence


def _data(old: TrainingRows, rows: Rows) -> TrainingRows:
    """Each new example is a group of its own, and is not among those that were tested."""
    examples = rows.examples
    more = (0, len(rows.group) - len(old.rows))
    groups = old.groups
    if groups is not None:
        groups = np.concatenate([groups, groups.max() + 1 + np.arange(more[1])])
    trained = None if old.trained is None else np.pad(old.trained, more)
    positions = np.flatnonzero(examples.kept)
    return TrainingRows(
        examples.targets, examples.weights, rows.group, positions, np.pad(old.tested, more), trained, groups
    )


def _validated(old: Model, model: Model, rows: Rows, scores: Array | None) -> Model:
    """Left-out scores are renewed where single rows were left out. Otherwise the earlier ones stand."""
    validation = old.validation
    assert old.data is not None
    were_single = old.data.fold is None and len(np.unique(old.data.units)) == old.function.rows.shape[0]
    if scores is not None and were_single and np.isfinite(scores).all():
        if validation is None or validation.errors is None or len(scores) >= _GROWTH * len(validation.errors):
            return validated(model, rows, Holdout(), scores)
        renewed = scored(model, rows, Holdout(), scores)
        assert renewed.validation is not None
        validation = replace(validation, scores=renewed.validation.scores, score=renewed.validation.score)
        return replace(renewed, validation=validation)
    if validation is not None:
        more = len(rows.examples.kept) - len(validation.scores)
        validation = replace(validation, scores=np.pad(validation.scores, ((0, more), (0, 0)), constant_values=np.nan))
    return replace(model, validation=validation)
