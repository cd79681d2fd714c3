"""Fit a Gaussian process by Vecchia's approximation, in one pass over compact groups of rows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ridgeless.engine.linalg.cholesky import solve_tile
from ridgeless.engine.problem import standardise
from ridgeless.engine.report import Plan
from ridgeless.engine.sizes import format_bytes
from ridgeless.engine.workers import thread_count
from ridgeless.errors import InputError
from ridgeless.fitting.gp.evidence import Evidence
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.model.expansion import as_dense
from ridgeless.model.vecchia.finder import Finder, compact_groups, most_wanted
from ridgeless.model.vecchia.function import Vecchia
from ridgeless.model.vecchia.prior import SplitPrior, robust_factor, with_noise
from ridgeless.model.vecchia.sizes import Sizes, each

_FLOPS_EACH_KERNEL_VALUE = 600


class _Sums(NamedTuple):
    """For one ridge, with F the features and V the remainder's covariance: FᵀV⁻¹[F, y], yᵀV⁻¹y and log det V."""

    products: Tensor
    energies: Tensor
    logdet: Tensor


def plan_vecchia(training: Training, n_neighbours: int) -> Plan:
    context = training.settings.context
    sizes = Sizes.of(n_neighbours, training.count).within(context.memory)
    if sizes.bytes > context.memory:
        raise InputError(
            f"{n_neighbours:,} neighbours need {format_bytes(sizes.bytes)} of memory, but only "
            f"{format_bytes(context.memory)} is allowed or free. Raise memory, or lower neighbors."
        )
    rows = sizes.group + sizes.given
    width = rows + sizes.centres
    flops = rows * width * (_FLOPS_EACH_KERNEL_VALUE + 2 * width * len(training.ridges.unique()))
    seconds = len(training.rows.weights) / sizes.group * flops * context.hardware.float64_slowdown
    threads = thread_count(context, sizes.bytes)
    reason = f"Vecchia's approximation, with {n_neighbours:,} neighbours and up to {sizes.centres:,} centres"
    device = str(context.device)
    return Plan(
        "direct", "streamed", "float64", device, threads * sizes.bytes, seconds / context.hardware.flops, reason
    )


def fit_vecchia(
    training: Training, amplitudes: Array, n_neighbours: int, centres: Array | None = None
) -> tuple[Vecchia, Evidence]:
    """Each target's covariance is its multiple, among the `amplitudes`, of the training's kernel and its ridge."""
    problem = training.problem
    context = training.settings.context
    kernel = problem.kernel.formula
    x = as_dense(training.rows.x)
    inverse_weights = problem.ridges.cpu().numpy()
    ridges = training.ridges.numpy()
    offsets, _ = standardise(problem.targets, problem.fit_intercept)
    targets = (problem.targets - offsets).cpu().numpy()
    origin = problem.terms.origin.cpu().numpy()
    mixing = problem.terms.mixing.cpu().numpy()

    finder = Finder(kernel, x)
    sizes = Sizes.of(n_neighbours, None if centres is None else centres.shape[0]).within(context.memory)
    centres = _spread_rows(x, finder, sizes.centres) if centres is None else as_dense(centres[: sizes.centres])
    prior = SplitPrior.of(kernel, centres, origin, mixing, context.device)
    groups = compact_groups(finder.coordinates, sizes.group)
    turns = np.concatenate(groups).argsort()
    by_ridge = [(ridge, np.flatnonzero(ridges == ridge)) for ridge in np.unique(ridges).tolist()]

    def with_earlier_rows(group: Array) -> Array:
        if not n_neighbours:
            return group
        nearest = finder.nearest(finder.coordinates[group], sizes.asked)
        return np.concatenate([most_wanted(nearest, turns[nearest] < turns[group].min(), sizes.given), group])

    def of_groups(numbers: Array) -> list[_Sums]:
        zeros = prior.root.new_zeros
        totals = [_Sums(zeros(prior.width, prior.width + len(own)), zeros(len(own)), zeros(())) for _, own in by_ridge]
        for number in numbers:
            count = len(groups[number])
            places = with_earlier_rows(groups[number])
            rows = prior.load(prior.tensor(x[places]))
            remainder = prior.remainder(rows, rows)
            for sums, (ridge, columns) in zip(totals, by_ridge, strict=True):
                noises = prior.tensor(ridge * inverse_weights[places])
                root = robust_factor(with_noise(remainder, rows, noises), rows.variances)
                both = torch.cat([rows.features, prior.tensor(targets[places][:, columns])], dim=1)
                # The last rows of L⁻¹ turn the group's rows into independent innovations.
                innovations = solve_triangular(root, both, upper=False)[-count:]
                sums.products.addmm_(innovations[:, : prior.width].T, innovations)
                sums.energies.add_(innovations[:, prior.width :].square().sum(0))
                sums.logdet.add_(2 * root.diagonal()[-count:].log().sum())
        return totals

    with_earlier_rows(groups[0])  # The threads must find the trees built.
    job_bytes = sizes.bytes + 8 * len(by_ridge) * prior.width**2
    jobs = np.array_split(np.arange(len(groups)), min(thread_count(context, job_bytes), len(groups)))
    shares = each(of_groups, jobs, context, job_bytes)

    weights = np.empty((prior.width, len(ridges)))
    evidence = Evidence(np.empty(len(ridges)), np.empty(len(ridges)))
    roots = []
    for (_, columns), parts in zip(by_ridge, zip(*shares, strict=True), strict=True):
        products, energies, logdet = (torch.stack(values).sum(0) for values in zip(*parts, strict=True))
        precision, moments = products.tensor_split([prior.width], dim=1)
        precision.diagonal()[: len(centres)] += 1
        root = robust_factor(precision)
        means = solve_tile(root, moments)
        weights[:, columns] = means.cpu().numpy()
        evidence.energies[columns] = (energies - (means * moments).sum(0)).cpu().numpy()
        evidence.logdets[columns] = float(logdet + 2 * root.diagonal().log().sum())
        roots.append(root.cpu().numpy())

    function = Vecchia(
        kernel=problem.kernel,
        n_neighbours=n_neighbours,
        x=x if n_neighbours else x[:0].copy(),
        targets=targets if n_neighbours else targets[:0].copy(),
        offsets=offsets.cpu().numpy(),
        inverse_weights=inverse_weights if n_neighbours else inverse_weights[:0].copy(),
        amplitudes=np.sqrt(amplitudes),
        ridges=ridges,
        fit_intercept=problem.fit_intercept,
        linear=problem.linear,
        centres=centres,
        origin=origin,
        mixing=mixing,
        weights=weights,
        roots=np.stack(roots),
    )
    return function, evidence


def _spread_rows(x: Array, finder: Finder, count: int) -> Array:
    """Take up to `count` rows, each from the middle of a compact group."""
    z = finder.coordinates
    groups = compact_groups(z, -(-len(z) // count))
    middles = [group[np.abs(z[group] - np.median(z[group], axis=0)).sum(1).argmin()] for group in groups]
    return x[middles].astype(np.float64)
