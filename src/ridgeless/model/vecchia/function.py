"""The fitted function, whose value at a row comes from the centres and from that row's own neighbours."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.linalg import solve_triangular

from ridgeless.engine.context import Context
from ridgeless.engine.solvers.terms import Sloped
from ridgeless.kernels import Kernel
from ridgeless.kernels.base import copies_for_autograd
from ridgeless.kernels.combination import terms_of
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array, as_dense, require_finite
from ridgeless.model.function import Equations, Process, Reduction
from ridgeless.model.kept import Kept
from ridgeless.model.resources import Resources
from ridgeless.model.vecchia.draws import error_draws
from ridgeless.model.vecchia.finder import Finder, compact_order
from ridgeless.model.vecchia.prior import Loaded, SplitPrior, deviation, robust_factor, with_noise
from ridgeless.model.vecchia.sizes import Sizes, each

# A left-out row had at most this say in the weights, as far as its neighbours can tell.
_MOST_LEVERAGE = 0.999


class Conditional(NamedTuple):
    """Some new rows, given their neighbours and the weights w: f = local + gap·w ± √variance, for one ridge."""

    local: Tensor
    gap: Tensor
    variance: Tensor


@dataclass(frozen=True, eq=False)
class Vecchia(Process):
    """Each target has the covariance amplitude²·(K + ridge·W⁻¹). With no neighbours, it needs and keeps no rows."""

    kernel: ScaledKernel
    n_neighbours: int
    x: Array
    targets: Array  # They are less the `offsets`.
    offsets: Array
    inverse_weights: Array
    amplitudes: Array
    ridges: Array
    fit_intercept: bool
    linear: Sloped
    # These are the `SplitPrior`'s.
    centres: Array
    origin: Array
    mixing: Array
    # The weights of its features have these means, and for each distinct ridge a precision with this Cholesky factor.
    weights: Array
    roots: Array
    _kept: Kept = field(default_factory=Kept, init=False, repr=False)

    @property
    def rows(self) -> Array:
        return self.x

    @property
    def equations(self) -> Equations:
        weights = 1 / self.inverse_weights
        size = min(Sizes.of(self.n_neighbours, len(self.centres)).for_new_row, len(weights))
        return Equations(self.kernel, self.ridges, weights, self.fit_intercept, self.linear, size)

    @property
    def multiples(self) -> Array:
        return self.amplitudes**2

    @property
    def trend(self) -> tuple[Array, Array | None]:
        mixed = self.mixing @ self.weights[len(self.centres) :]
        return self.offsets + mixed[0] - self.origin @ mixed[1:], mixed[1:] if self.linear else None

    def scores(self, x: Array, resources: Resources, then: Reduction = np.asarray) -> Array:
        return then(self.scores_and_std(x, resources)[0])

    def std(self, x: Array, resources: Resources) -> Array:
        return self.scores_and_std(x, resources)[1]

    def scores_and_std(self, x: Array, resources: Resources) -> tuple[Array, Array]:
        both = self._by_groups(self._moments, as_dense(x), resources.context())
        return require_finite(both[..., 0]), np.sqrt(both[..., 1])

    def terms(self, x: Array, resources: Resources) -> Array:
        parts = terms_of(self.kernel.formula)

        def of_group(prior: SplitPrior, rows: Tensor, near: Array) -> Tensor:
            return torch.stack([self._term(prior, rows, near, part) for part in parts], dim=1)

        return self._by_groups(of_group, as_dense(x), resources.context())

    def left_out(self, places: Array, context: Context) -> Array:
        """Return the scores of the training rows at these places, each from a fit without it."""
        x = self.x[places]
        near = self._neighbours(x, extra=1)
        others = (near == places[:, None]).argsort(axis=1, kind="stable")[:, :-1]
        near = np.column_stack([np.take_along_axis(near, others, axis=1), places])
        return self._by_groups(self._left_out, x, context, near)

    def covariances(self, x: Array, resources: Resources) -> Array:
        """The draws give the correlations, and the deviations are those of `std`."""
        n_normals = x.shape[0] + len(self.weights)
        std = self.std(x, resources)
        identity = np.broadcast_to(np.eye(n_normals)[:, None], (n_normals, len(self.ridges), n_normals))
        roots = self._errors(as_dense(x), identity, resources.context())
        roots *= (std / np.linalg.norm(roots, axis=2).clip(min=1e-300))[..., None]
        return np.stack([root @ root.T for root in roots.transpose(1, 0, 2)], axis=-1)

    def errors(self, x: Array, resources: Resources, count: int, rng: np.random.RandomState) -> Array:
        normals = rng.standard_normal((x.shape[0] + len(self.weights), len(self.ridges), count))
        return self._errors(as_dense(x), normals, resources.context())

    def to_module(self) -> nn.Sequential:
        return nn.Sequential(_Moment(self, is_deviation=False))

    def std_module(self) -> nn.Module:
        return _Moment(self, is_deviation=True)

    def differentiable_moments(self, x: Tensor) -> Tensor:
        """Return the mean and the variance along a last axis. The neighbours are chosen without a gradient."""
        prior = self._prior(x.device)
        rows = x.to(torch.float64).reshape(-1, x.shape[-1])
        near = self._neighbours(rows.numpy(force=True))
        with copies_for_autograd():
            parts = [self._moments(prior, rows[part], near[part]) for part in spans(len(rows), 8)]
        return torch.cat(parts).reshape(*x.shape[:-1], len(self.ridges), 2)

    def free_memory(self) -> None:
        self._kept.clear()

    @property
    def finder(self) -> Finder:
        if "finder" not in self._kept:
            self._kept["finder"] = Finder(self.kernel.formula, self.x if self.n_neighbours else self.centres)
        return self._kept["finder"]

    def _prior(self, device: torch.device) -> SplitPrior:
        if device not in self._kept:
            self._kept[device] = SplitPrior.of(self.kernel.formula, self.centres, self.origin, self.mixing, device)
        return self._kept[device]

    def _by_ridge(self) -> list[tuple[float, Array, Array]]:
        """List each distinct ridge with its targets' places, and its root."""
        pairs = zip(np.unique(self.ridges).tolist(), self.roots, strict=True)
        return [(ridge, np.flatnonzero(self.ridges == ridge), root) for ridge, root in pairs]

    def _neighbours(self, x: Array, extra: int = 0) -> Array:
        if not self.n_neighbours:
            return np.empty((len(x), 0), dtype=np.intp)
        count = Sizes.of(self.n_neighbours, len(self.centres)).for_new_row
        return self.finder.around(self.finder.coordinates_of(x), count + extra)

    def _by_groups(
        self, answer: Callable[[SplitPrior, Tensor, Array], Tensor], x: Array, context: Context, near: Any = None
    ) -> Array:
        """Rows that lie together share most of their neighbours, whose kernel values are then computed once."""
        sizes = Sizes.of(self.n_neighbours, len(self.centres))

        def of_group(places: Array) -> Array:
            own = self._neighbours(x[places]) if near is None else near[places]
            parts = sizes.pieces(own, context)
            return np.concatenate([answer(prior, prior.tensor(x[places[p]]), own[p]).cpu().numpy() for p in parts])

        with context.computing():
            prior = self._prior(context.device)
            self._neighbours(x[:1])  # The threads must find the trees built.
            order = compact_order(self.finder.coordinates_of(x))
            groups = [order[part] for part in spans(len(order), sizes.group)]
            found = np.concatenate(each(of_group, groups, context, sizes.bytes))
        return found[order.argsort()]

    def _conditionals(
        self, prior: SplitPrior, new: Loaded, near: Array, part: Callable[[Loaded], Tensor]
    ) -> Iterator[tuple[float, Array, Array, Conditional]]:
        """Yield each of `_by_ridge` with a `Conditional`. `part` gives the remainder between new and old rows."""
        union, local = np.unique(near, return_inverse=True)
        index = torch.from_numpy(local.reshape(near.shape)).to(new.features.device)
        old = prior.load(prior.tensor(self.x[union]))
        remainder = prior.remainder(old, old) if len(union) else old.variances.reshape(0, 0)
        cross = part(old).gather(1, index)[..., None] if len(union) else prior.tensor(near)[..., None]
        pairs = index[:, :, None] * len(union) + index[:, None]
        for ridge, columns, root in self._by_ridge():
            blocks = with_noise(remainder, old, prior.tensor(ridge * self.inverse_weights[union])).take(pairs)
            factors, failed = torch.linalg.cholesky_ex(blocks)
            for row in failed.nonzero()[:, 0].tolist():
                factors[row] = robust_factor(blocks[row], old.variances[index[row]])
            half = solve_triangular(factors, cross, upper=False)
            kriging = solve_triangular(factors.mT, half, upper=True)[..., 0]
            smoother = kriging.new_zeros(len(near), len(union)).scatter(1, index, kriging)
            variance = new.variances - prior.phi(new).square().sum(1) - half.square().sum((1, 2))
            local_mean = smoother @ prior.tensor(self.targets[union][:, columns])
            yield ridge, columns, root, Conditional(local_mean, new.features - smoother @ old.features, variance)

    def _moments(self, prior: SplitPrior, x: Tensor, near: Array) -> Tensor:
        new = prior.load(x)
        both = x.new_empty(len(x), len(self.ridges), 2)
        for _, columns, root, given in self._conditionals(prior, new, near, lambda old: prior.remainder(new, old)):
            variance = given.variance.clamp(min=0) + _of_weights(given.gap, root)
            both[:, columns, 0] = self._mean(prior, given, columns) + prior.tensor(self.offsets[columns])
            both[:, columns, 1] = variance[:, None] * prior.tensor(self.amplitudes[columns] ** 2)
        return both

    def _term(self, prior: SplitPrior, x: Tensor, near: Array, term: Kernel) -> Tensor:
        """The mean is linear in the new rows' kernel values, so one term's values give its part."""
        rows = x - prior.middle
        phi = prior.whitened(term(rows, prior.tensor(self.centres) - prior.middle))
        new = Loaded(rows, nn.functional.pad(phi, (0, prior.width - phi.shape[1])), phi.new_zeros(len(x)))
        old_rows = prior.tensor(self.x[np.unique(near)]) - prior.middle
        means = x.new_empty(len(x), len(self.ridges))

        def remainder(old: Loaded) -> Tensor:
            return term(rows, old_rows) - phi @ prior.phi(old).T

        for _, columns, _, given in self._conditionals(prior, new, near, remainder):
            means[:, columns] = self._mean(prior, given, columns)
        return means

    def _left_out(self, prior: SplitPrior, x: Tensor, near: Array) -> Tensor:
        """The last of each row's `near` is itself. Its say in the weights comes out as in least squares."""
        own = near[:, -1]
        new = prior.load(x)
        scores = x.new_empty(len(x), len(self.ridges))
        conditionals = self._conditionals(prior, new, near[:, :-1], lambda old: prior.remainder(new, old))
        for ridge, columns, root, given in conditionals:
            variance = given.variance.clamp(min=1e-300) + prior.tensor(ridge * self.inverse_weights[own])
            leverage = (_of_weights(given.gap, root) / variance).clamp(max=_MOST_LEVERAGE)
            targets = prior.tensor(self.targets[own][:, columns])
            scores[:, columns] = targets - (targets - self._mean(prior, given, columns)) / (1 - leverage[:, None])
        return scores + prior.tensor(self.offsets)

    def _mean(self, prior: SplitPrior, given: Conditional, columns: Array) -> Tensor:
        return given.local + given.gap @ prior.tensor(self.weights[:, columns])

    def _errors(self, x: Array, normals: Array, context: Context) -> Array:
        """Turn standard normals, of shape (n_rows + n_features, n_columns, count), into draws of f less its mean."""
        errors = np.empty((len(x), *normals.shape[1:]))
        sizes = Sizes.of(self.n_neighbours, len(self.centres))
        with context.computing():
            prior = self._prior(context.device)
            near = self._neighbours(x)
            for ridge, columns, root in self._by_ridge():
                own = normals[:, columns].reshape(len(normals), -1)
                drawn = error_draws(prior, root, self.x, ridge * self.inverse_weights, x, near, own, sizes)
                errors[:, columns] = drawn.reshape(len(x), len(columns), -1)
        return errors * self.amplitudes[:, None]


def _of_weights(gap: Tensor, root: Array) -> Tensor:
    """Return the variance that the weights' own uncertainty gives."""
    upper = torch.from_numpy(root).to(gap.device).T
    return solve_triangular(upper, gap, upper=True, left=False).square().sum(1)


class _Moment(nn.Module):
    """It computes on its input's device."""

    def __init__(self, function: Vecchia, is_deviation: bool) -> None:
        super().__init__()
        self.function = function
        self.is_deviation = is_deviation

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.function.differentiable_moments(x).unbind(-1)
        return deviation(variance) if self.is_deviation else mean
