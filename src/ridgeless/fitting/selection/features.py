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
from ridgeless.fitting.selection.samples import Errors, Sample, Split
from ridgeless.fitting.selection.study import Candidate, Study
from ridgeless.kernels import RadialKernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.scaled import ScaledKernel, apply_root

_MAX_RECURSIVE_ROUNDS = 8
_MAX_LIKELIHOOD_ROUNDS = 16
# The patience is the number of rounds in a row that may gain less than _MIN_GAIN of the loss.
_RECURSIVE_PATIENCE = 2
_LIKELIHOOD_PATIENCE = 4
_MIN_GAIN = 0.005
# A metric is the best of many, so it must beat the plain kernel by a wide margin.
_REQUIRED_STANDARD_ERRORS = 2
# No direction shrinks below this share of the longest, so a later round can bring it back.
_MIN_RELATIVE_SCALE = 1e-3
# These bound the ridge while learning, in the grid's units. With more, the fit is too flat to have useful gradients.
_MIN_RIDGE = 1e-6
_MAX_RIDGE = 1.0
# From this many rows a round may work in float32.
_SINGLE_FROM = 500
_RPROP_FIRST_STEP = 0.4
_RPROP_MAX_STEP = 0.7
_RPROP_GROWTH = 1.2
_RPROP_DECAY = 0.5


@dataclass(frozen=True)
class _Setup:
    """The equations of one round, which are dense, on the training rows."""

    study: Study
    split: Split
    kernel: ScaledKernel
    ridge: float
    name: str = "none"

    @property
    def candidate(self) -> Candidate:
        n_targets = self.split.train.targets.shape[1]
        ridges = torch.full((n_targets,), self.ridge, dtype=torch.float64, device="cpu")
        return Candidate(self.kernel, ridges, self.name)

    @property
    def dtype(self) -> torch.dtype:
        """A rough kernel's matrix suits float32, and a round is judged on held-out rows whatever its precision."""
        pays = len(self.split.train) >= _SINGLE_FROM and self.study.dtype != torch.float64
        suits = is_rough(self.kernel.matern_order()) and not self.study.points.stays_sparse
        return torch.float32 if pays and suits else torch.float64

    def gram(self, rows: Sample) -> Tensor:
        """Return K between these rows and the training rows."""
        return self.study.gram(self.kernel, rows, self.split.train, self.dtype)

    def solve(self, gram: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the Cholesky factor, the coefficients and the trend's weights. `gram` is left as it was."""
        train = self.split.train
        diagonal = gram.diagonal().clone()
        basis = self.study.basis(train, train)
        is_float64 = gram.dtype == torch.float64
        gram.diagonal().add_(self.ridge / train.weights)
        try:
            shifts = jitters(diagonal, decades=6 if is_float64 else 0)
            factor = with_least_jitter(partial(factor_tile, gram), shifts)
        except NotPositiveDefiniteError:
            if is_float64:
                raise
            return self.solve(self.study.gram(self.kernel, train, train, torch.float64))
        finally:
            gram.diagonal().copy_(diagonal)
        solved = solve_tile(factor, torch.cat([basis, train.targets], dim=1)).double()
        n_terms = basis.shape[1]
        trend = Trend(basis, solved[:, :n_terms])
        coef, trend_weights = trend.eliminate(solved[:, n_terms:])
        return factor, coef, trend_weights

    def fit(self, ridges: list[float]) -> "_Round":
        """Return the best of the rounds with these ridges, which share their kernel matrices."""
        gram = self.gram(self.split.train)
        test_gram = self.gram(self.split.scored)
        rounds = []
        for ridge in ridges:
            setup = replace(self, ridge=ridge)
            coef, trend_weights = setup.solve(gram)[1:]  # The factor is freed before the next is made.
            rounds.append(setup.score(coef, trend_weights, test_gram))
        return _best(*rounds)

    def score(self, coef: Tensor, trend_weights: Tensor, test_gram: Tensor) -> "_Round":
        test = self.split.scored
        basis = self.study.basis(self.split.train, test)
        scores = test_gram @ coef.to(test_gram) + basis @ trend_weights
        return _Round(self, coef, Errors(test.targets - scores, test.weights))

    def gradients(self) -> Gradients:
        assert isinstance(self.kernel.formula, RadialKernel)
        points = replace(self.study.points, dtype=self.dtype)
        z = points[self.split.train.index].load(self.kernel)
        slopes = squared_distances(z, z)
        for rows in slopes.split(256):
            rows.copy_(self.kernel.formula.slope(rows))
        return Gradients(z, slopes)

    def stretch(self, root: Tensor) -> float:
        """Say how much `root` would lengthen the median distance. Metrics keep it, so a bandwidth keeps its meaning."""
        return self._median_distance(replace(self.kernel, root=root)) / self._median_distance(self.kernel)

    def _median_distance(self, kernel: ScaledKernel) -> float:
        z = self.study.points[self.split.train.index[:256]].load(kernel)
        squared = squared_distances(z, z)
        return float(squared[squared > 0].median().sqrt())


@dataclass(frozen=True)
class _Round:
    """A fit of the training rows, with its errors on the held-out rows."""

    setup: _Setup
    coef: Tensor
    errors: Errors

    def record(self) -> None:
        setup = self.setup
        setup.study.record("features", setup.candidate, len(setup.split.train), self.errors.loss)


def learn_metric(
    study: Study, start: Candidate, split: Split, grid: Grid, forms: list[str]
) -> tuple[Candidate, Tensor]:
    """Return the best round, which may be `start`, and each column's importance. A form is "diagonal" or "full"."""
    ridge = float(start.ridges.median())
    precise_study = replace(study, dtype=torch.float64)
    baseline = _Setup(precise_study, split, start.kernel, ridge).fit([ridge])
    baseline.record()

    ridge_bounds = (_MIN_RIDGE * grid.ridge_unit, _MAX_RIDGE * grid.ridge_unit)
    bandwidth = _clip(start.kernel.bandwidth, (grid.usual_bandwidth / 4, 2 * grid.usual_bandwidth))
    kernel = replace(start.kernel, bandwidth=bandwidth)
    first = _Setup(study, split, kernel, ridge).fit([_clip(ridge, ridge_bounds)])

    found = {}
    for form in forms:
        rounds = _recursive_rounds(first, form, ridge_bounds)
        found[form] = _run_rounds(first, rounds, _MAX_RECURSIVE_ROUNDS, _RECURSIVE_PATIENCE)
    if "diagonal" in found:
        rounds = _likelihood_rounds(found["diagonal"].setup, ridge_bounds)
        found["likelihood"] = _run_rounds(first, rounds, _MAX_LIKELIHOOD_ROUNDS, _LIKELIHOOD_PATIENCE)
    best = _best(baseline, *found.values())
    if best is first or not best.errors.beats(baseline.errors, _REQUIRED_STANDARD_ERRORS):
        return start, _importances(baseline)
    return best.setup.candidate, _importances(best)


def _best(*rounds: _Round) -> _Round:
    return min(rounds, key=lambda fit: fit.errors.loss)


def _run_rounds(first: _Round, rounds: Iterator[_Round], max_rounds: int, patience: int) -> _Round:
    """Take rounds until they stop gaining, and return the best, which may be `first`."""
    best = first
    last_gain = 0
    for number, latest in enumerate(islice(rounds, max_rounds), 1):
        latest.setup.study.announce(f"learning features: {latest.setup.name}")
        latest.record()
        if number == 1 or latest.errors.loss < (1 - _MIN_GAIN) * best.errors.loss:
            last_gain = number
        best = _best(best, latest)
        if number - last_gain >= patience:
            break
    return best


def _recursive_rounds(latest: _Round, form: str, ridge_bounds: tuple[float, float]) -> Iterator[_Round]:
    """The next metric is the average outer product of the fit's gradients."""
    for number in count(1):
        root = _metric_root(_outer_product(latest, form))
        if root is None:
            return
        setup = latest.setup
        kernel = replace(setup.kernel, root=root / setup.stretch(root))
        setup = replace(setup, kernel=kernel, name=f"{form} {number}")
        nearby = {_clip(setup.ridge * factor, ridge_bounds) for factor in (1 / 5, 5)}
        latest = setup.fit([setup.ridge, *sorted(nearby - {setup.ridge})])
        yield latest


def _metric_root(metric: Tensor) -> Tensor | None:
    """Return the square root of a matrix or of a diagonal, scaled to norm 1, or None if the metric is 0."""
    if metric.ndim == 1:
        values = metric
        vectors = None
    else:
        values, vectors = torch.linalg.eigh(metric)
    if not values.max() > 0:
        return None
    scales = (values / values.max()).clamp(min=_MIN_RELATIVE_SCALE**2).sqrt()
    return scales if vectors is None else (vectors * scales) @ vectors.T


def _likelihood_rounds(start: _Setup, ridge_bounds: tuple[float, float]) -> Iterator[_Round]:
    """Run Rprop on the logarithms of the columns' scales and of the ridge, under a standard normal prior.

    It begins halfway from `start` back to equal scales. The recursive rounds shrink a column that
    matters only together with another before the fit can find its use. A logarithm whose derivative
    has changed sign still moves, where `torch.optim.Rprop` would rest it for one of the few rounds.
    """
    train = start.split.train
    if start.kernel.root is None:
        root = train.weights.new_ones(start.study.points.source.shape[1])
    else:
        root = start.kernel.root.sqrt()
    root = root / start.stretch(root)
    setup = replace(start, kernel=replace(start.kernel, root=root))
    logs = train.weights.new_zeros(len(root) + 1)
    last_signs = torch.zeros_like(logs)
    steps = torch.full_like(logs, _RPROP_FIRST_STEP)
    for number in count():
        factor, coef, trend_weights = setup.solve(setup.gram(train))
        if number:
            yield setup.score(coef, trend_weights, setup.gram(start.split.scored))
        inverse = torch.cholesky_inverse(factor)
        del factor
        derivatives = _likelihood_derivatives(setup, inverse, coef)
        del inverse

        signs = (derivatives + logs).sign()
        agreement = signs * last_signs
        growth = torch.where(agreement > 0, _RPROP_GROWTH, 1)
        growth = torch.where(agreement < 0, _RPROP_DECAY, growth)
        steps = (steps * growth).clamp(max=_RPROP_MAX_STEP)
        logs = logs - signs * steps
        last_signs = signs

        scales = root * logs[:-1].exp()
        stretch = start.stretch(scales)
        kernel = replace(start.kernel, root=scales / stretch, bandwidth=start.kernel.bandwidth / stretch)
        ridge = _clip(start.ridge * float(logs[-1].exp()), ridge_bounds)
        setup = replace(start, kernel=kernel, ridge=ridge, name=f"likelihood {number + 1}")


def _likelihood_derivatives(setup: _Setup, inverse: Tensor, coef: Tensor) -> Tensor:
    """Differentiate the negative log likelihood by the logarithms of the columns' scales, and then of the ridge.

    A derivative is tr(pairs·dA)/2, with each target at its best amplitude. `inverse` is A⁻¹, and is overwritten.
    """
    train = setup.split.train
    amplitudes = (coef * train.targets).sum(0) / len(train)
    scaled_coef = (coef / amplitudes).nan_to_num(0, 0, 0)
    pairs = inverse.mul_(coef.shape[1])
    pairs.addmm_(scaled_coef.to(pairs), coef.T.to(pairs), alpha=-1)
    by_ridge = setup.ridge * (pairs.diagonal() / train.weights).sum() / 2
    gradients = setup.gradients()
    pairs = pairs.to(gradients.slopes).mul_(gradients.slopes)
    by_scale = gradients.pair_sums(pairs)
    return torch.cat([by_scale, by_ridge[None]])


def _outer_product(fit: _Round, form: str) -> Tensor:
    """Return the gradients' outer product, or its diagonal, in the user's coordinates."""
    setup = fit.setup
    root = setup.kernel.root
    gradients = setup.gradients()
    coef = fit.coef.to(setup.dtype)
    weights = setup.split.train.weights.to(setup.dtype)
    if form == "diagonal" and (root is None or root.ndim == 1):
        squares = gradients.squares(coef, weights).double()
        return apply_root(apply_root(squares, root), root)
    product = gradients.outer_product(coef, weights).double()
    product = apply_root(apply_root(product, root).T, root)
    return product if form == "full" else product.diagonal()


def _importances(fit: _Round) -> Tensor:
    """Return each column's variance times the mean square of the fit's slope along it, as a share of the total."""
    importances = (_column_variances(fit.setup) * _outer_product(fit, "diagonal")).clamp(min=0)
    total = importances.sum()
    return importances / total if total > 0 else importances


def _column_variances(setup: _Setup) -> Tensor:
    """Return them up to a factor, as Σᵢⱼ wᵢwⱼ(zᵢ − zⱼ)², which serves sparse rows too."""
    train = setup.split.train
    z = setup.study.points[train.index].load(replace(setup.kernel, root=None))
    pairs = torch.outer(train.weights, train.weights)
    return Gradients(z, pairs).pair_sums(pairs)


def _clip(value: float, bounds: tuple[float, float]) -> float:
    return min(max(value, bounds[0]), bounds[1])
