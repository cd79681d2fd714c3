"""Learn a metric, and keep it only if it predicts rows that it has never seen.

Rounds of the recursive feature machine (Radhakrishnan et al., arXiv:2212.13881) find the directions in
which the fit changes. They do not find how quickly it changes there, so the best diagonal is then
refined by the marginal likelihood.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice

import torch
from torch import Tensor

from ridgeless.engine.linalg.cholesky import (
    NotPositiveDefiniteError,
    factor_tile,
    jitters,
    solve_tile,
    with_least_jitter,
)
from ridgeless.engine.solvers.iteration import is_rough
from ridgeless.engine.solvers.trend import Trend
from ridgeless.fitting.selection.gradients import Gradients
from ridgeless.fitting.selection.grid import Grid
from ridgeless.fitting.selection.samples import Errors, Split
from ridgeless.fitting.selection.study import Candidate, Study
from ridgeless.kernels import RadialKernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.scaled import ScaledKernel, apply_root

# There are at most so many rounds, and so many in a row may gain less than this share of the loss.
_RECURSIVE = (8, 2)
_LIKELIHOOD = (16, 4)
_GAIN = 0.005
# A metric is the best of many, so it must beat round 0 by this many standard errors.
_GUARD = 2
# No direction shrinks below this share of the longest, so a later round can bring it back.
_FLOOR = 1e-3
# These bound the ridge while learning, in the grid's units. With more, the fit is too flat to have useful gradients.
_LEAST_RIDGE = 1e-6
_MOST_RIDGE = 1.0
# From this many rows a round may work in float32.
_SINGLE_FROM = 1500


@dataclass(frozen=True)
class _Round:
    """A dense fit of the training rows."""

    study: Study
    split: Split
    kernel: ScaledKernel
    ridge: float
    name: str = "none"
    fit: tuple[Tensor, Errors] | None = None  # These are the coefficients and their errors.

    @property
    def candidate(self) -> Candidate:
        ridges = torch.full(self.split.train.targets.shape[1:], self.ridge, dtype=torch.float64, device="cpu")
        return Candidate(self.kernel, ridges, self.name)

    @property
    def dtype(self) -> torch.dtype:
        """A rough kernel's matrix suits float32, and a round is judged on held-out rows whatever its precision."""
        quick = len(self.split.train) >= _SINGLE_FROM and self.study.dtype != torch.float64
        suits = is_rough(self.kernel.matern_order()) and not self.study.points.stays_sparse
        return torch.float32 if quick and suits else torch.float64

    def solve(self, gram: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the Cholesky factor, the coefficients and the terms' weights. `gram` is K, if it is at hand."""
        train = self.split.train
        matrix = self.study.gram(self.kernel, train, train, self.dtype) if gram is None else gram
        diagonal = matrix.diagonal().clone()
        basis = self.study.basis(train, train)
        matrix.diagonal().add_(self.ridge / train.weights)
        try:
            shifts = jitters(diagonal, decades=6 * (matrix.dtype == torch.float64))
            factor = with_least_jitter(partial(factor_tile, matrix), shifts)
        except NotPositiveDefiniteError:
            if matrix.dtype == torch.float64:
                raise
            return self.solve(self.study.gram(self.kernel, train, train))
        finally:
            matrix.diagonal().copy_(diagonal)
        solved = solve_tile(factor, torch.cat([basis, train.targets], dim=1)).double()
        coef, trend = Trend(basis, solved[:, : basis.shape[1]]).eliminate(solved[:, basis.shape[1] :])
        return factor, coef, trend

    def fitted(self, ridges: list[float]) -> "_Round":
        """Return the best of the rounds with these ridges, which share their kernel matrices."""
        train = self.split.train
        test = self.split.scored
        gram, outer = (self.study.gram(self.kernel, rows, train, self.dtype) for rows in (train, test))
        rounds = [replace(self, ridge=ridge) for ridge in ridges]
        return min(one.scored(*one.solve(gram)[1:], outer) for one in rounds)

    def scored(self, coef: Tensor, trend: Tensor, outer: Tensor | None = None) -> "_Round":
        """Return this round with its fit, and that fit's errors on the held-out rows."""
        test = self.split.scored
        outer = self.study.gram(self.kernel, test, self.split.train, self.dtype) if outer is None else outer
        scores = outer @ coef.to(outer) + self.study.basis(self.split.train, test) @ trend
        return replace(self, fit=(coef, Errors(test.targets - scores, test.weights)))

    @property
    def errors(self) -> Errors:
        assert self.fit is not None
        return self.fit[1]

    def gradients(self) -> Gradients:
        assert isinstance(self.kernel.formula, RadialKernel)
        z = replace(self.study.points, dtype=self.dtype)[self.split.train.index].load(self.kernel)
        squared = squared_distances(z, z)
        for rows in squared.split(256):
            rows.copy_(self.kernel.formula.slope(rows))
        return Gradients(z, squared)

    def stretch(self, root: Tensor) -> float:
        """Say how much `root` would lengthen the median distance. Metrics keep it, so a bandwidth keeps its meaning."""
        return self._distance(replace(self.kernel, root=root)) / self._distance(self.kernel)

    def _distance(self, kernel: ScaledKernel) -> float:
        z = self.study.points[self.split.train.index[:256]].load(kernel)
        squared = squared_distances(z, z)
        return float(squared[squared > 0].median().sqrt())

    def __lt__(self, other: "_Round") -> bool:
        return self.errors.loss < other.errors.loss


def learn_metric(
    study: Study, start: Candidate, split: Split, grid: Grid, forms: list[str]
) -> tuple[Candidate, Tensor]:
    """Return the best round, which may be `start`, and each column's importance. A form is "diagonal" or "full"."""

    def best_of(rounds: Iterator[_Round], most: int, patience: int) -> _Round:
        best = first
        last_gain = 0
        for number, latest in enumerate(islice(rounds, most), 1):
            study.announce(f"learning features: {latest.name}")
            study.record("features", latest.candidate, len(split.train), latest.errors.loss)
            if number == 1 or latest.errors.loss < (1 - _GAIN) * best.errors.loss:
                last_gain = number
            best = min(best, latest)
            if number - last_gain >= patience:
                break
        return best

    ridge = float(start.ridges.median())
    zero = _Round(replace(study, dtype=torch.float64), split, start.kernel, ridge).fitted([ridge])
    study.record("features", zero.candidate, len(split.train), zero.errors.loss)
    bounds = _LEAST_RIDGE * grid.ridge_unit, _MOST_RIDGE * grid.ridge_unit
    bandwidth = min(max(start.kernel.bandwidth, grid.usual_bandwidth / 4), 2 * grid.usual_bandwidth)
    first = _Round(study, split, replace(start.kernel, bandwidth=bandwidth), ridge).fitted([_clip(ridge, bounds)])

    found = {form: best_of(_recursive(first, form, bounds), *_RECURSIVE) for form in forms}
    if "diagonal" in found:
        found["likelihood"] = best_of(_likelihood(found["diagonal"], bounds), *_LIKELIHOOD)
    best = min([zero, *found.values()])
    if best is first or not best.errors.beats(zero.errors, _GUARD):
        return start, _importances(zero)
    return best.candidate, _importances(best)


def _recursive(latest: _Round, form: str, bounds: tuple[float, float]) -> Iterator[_Round]:
    """The next metric is the average outer product of the fit's gradients."""
    for number in count(1):
        product = _outer_product(latest, form)
        values, vectors = torch.linalg.eigh(product) if form == "full" else (product, None)
        if not values.max() > 0:
            return
        root = (values / values.max()).clamp(min=_FLOOR**2).sqrt()
        root = root if vectors is None else (vectors * root) @ vectors.T
        kernel = replace(latest.kernel, root=root / latest.stretch(root))
        latest = replace(latest, kernel=kernel, name=f"{form} {number}")
        ridges = {_clip(latest.ridge * factor, bounds) for factor in (1 / 5, 5)} - {latest.ridge}
        latest = latest.fitted([latest.ridge, *sorted(ridges)])
        yield latest


def _likelihood(start: _Round, bounds: tuple[float, float]) -> Iterator[_Round]:
    """Run Rprop on the logarithms of the columns' scales and of the ridge, under a standard normal prior.

    It begins halfway from `start` back to equal scales. The recursive rounds shrink a column that
    matters only together with another before the fit can find its use.
    """
    train = start.split.train
    root = (
        train.weights.new_ones(start.study.points.source.shape[1])
        if start.kernel.root is None
        else start.kernel.root.sqrt()
    )
    root = root / start.stretch(root)
    latest = replace(start, kernel=replace(start.kernel, root=root))
    logs, last = train.weights.new_zeros(2, len(root) + 1)
    steps = torch.full_like(logs, 0.4)
    for number in count():
        factor, coef, trend = latest.solve()
        if number:
            yield latest.scored(coef, trend)
        # The derivative of the negative log likelihood is tr(pairs·dA)/2, each target at its best amplitude.
        amplitudes = (coef * train.targets).sum(0) / len(train)
        pairs = torch.cholesky_inverse(factor).mul_(coef.shape[1])
        del factor
        pairs.addmm_((coef / amplitudes).nan_to_num(0, 0, 0).to(pairs), coef.T.to(pairs), alpha=-1)
        by_ridge = latest.ridge * (pairs.diagonal() / train.weights).sum() / 2
        gradients = latest.gradients()
        by_scale = gradients.pair_sums(pairs.to(gradients.slopes).mul_(gradients.slopes))
        signs = (torch.cat([by_scale, by_ridge[None]]) + logs).sign()
        del pairs, gradients

        steps = (steps * torch.where(signs * last < 0, 0.5, torch.where(signs * last > 0, 1.2, 1))).clamp(max=0.7)
        logs = logs - signs * steps
        last = signs
        stretch = start.stretch(scaled := root * logs[:-1].exp())
        kernel = replace(start.kernel, root=scaled / stretch, bandwidth=start.kernel.bandwidth / stretch)
        ridge = _clip(start.ridge * float(logs[-1].exp()), bounds)
        latest = replace(start, kernel=kernel, ridge=ridge, name=f"likelihood {number + 1}")


def _outer_product(fit: _Round, form: str) -> Tensor:
    """Return the gradients' outer product, or its diagonal, in the user's coordinates."""
    assert fit.fit is not None
    root = fit.kernel.root
    gradients = fit.gradients()
    arguments = fit.fit[0].to(fit.dtype), fit.split.train.weights.to(fit.dtype)
    if form == "diagonal" and (root is None or root.ndim == 1):
        return apply_root(apply_root(gradients.squares(*arguments).double(), root), root)
    product = apply_root(apply_root(gradients.outer_product(*arguments).double(), root).T, root)
    return product if form == "full" else product.diagonal()


def _importances(fit: _Round) -> Tensor:
    """Return each column's variance times the mean square of the fit's slope along it, as a share of the total."""
    weights = fit.split.train.weights
    pairs = torch.outer(weights, weights)
    variances = Gradients(
        fit.study.points[fit.split.train.index].load(replace(fit.kernel, root=None)), pairs
    ).pair_sums(pairs)
    importances = (variances * _outer_product(fit, "diagonal")).clamp(min=0)
    return importances / importances.sum() if importances.sum() > 0 else importances


def _clip(value: float, bounds: tuple[float, float]) -> float:
    return min(max(value, bounds[0]), bounds[1])
