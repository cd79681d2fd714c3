"""Turn a model into one of fewer centres, fitted to its own scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.fitting.concealment import Concealed, without_extreme_knots, without_extreme_targets
from ridgeless.fitting.descent import move_centres
from ridgeless.fitting.placement import rows_around
from ridgeless.fitting.rows import Array, Examples, distinct_rows, find_rows
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.training import Solution, Training
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.model.average import Average, Member, Mixture
from ridgeless.model.banded import Banded
from ridgeless.model.blend import Blend
from ridgeless.model.expansion import Expansion
from ridgeless.model.geometry import Geometry
from ridgeless.model.intervals import ErrorScale
from ridgeless.model.link import Link
from ridgeless.model.machine import Machine
from ridgeless.model.model import Compression, Model, Tuning, Validation
from ridgeless.model.pairwise import Pairwise
from ridgeless.model.posterior import Posterior
from ridgeless.model.vecchia.function import Vecchia
from ridgeless.tables.encoders import FEWEST_COMMON_ROWS

# The change is measured on a tenth of the rows, up to this many.
_MOST_CHECKED_ROWS = 2000
# With fewer rows than these, for each new centre or in all, more are made up around them.
_ROWS_EACH_CENTRE = 10
_FEWEST_ROWS = 3000
# The targets are a model's own scores, so the ridge need only keep the coefficients small.
_RIDGE = 1e-6
_TOL = 1e-3
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True, eq=False)
class _Original:
    """A function as compression sees it."""

    machine: Machine  # The new machine takes its kernel, its trend and its posterior.
    weights: Array
    scores: Callable[[Array], Array]  # The new machine is fitted to these.
    mixture: Mixture | None = None  # An average stays one, of a single member with this mixture.

    def concealing(self, rows: Array, concealed: Concealed) -> "_Original":
        """Leave single rows' values out of the parts that the new machine takes over."""
        expansion = self.machine.expansion
        kernel = replace(expansion.kernel, formula=without_extreme_knots(expansion.kernel.formula, rows))
        expansion = replace(expansion, kernel=kernel, slopes=concealed.slopes(expansion.slopes))
        mixture = self.mixture and replace(self.mixture, transform=without_extreme_targets(self.mixture.transform))
        return replace(self, machine=replace(self.machine, expansion=expansion), mixture=mixture)

    def shown(self, scores: Array) -> Array:
        """Turn the new machine's scores into the model's."""
        return scores if self.mixture is None else self.mixture.scores([torch.from_numpy(scores)]).numpy()


def compressed(model: Model, count: int) -> Model:
    if not isinstance(count, Integral) or isinstance(count, bool) or count < 1:
        raise InputError(f"centers must be a whole number from 1 up; got {count!r}.")
    concealed = Concealed.of(model.inputs)
    original = _original(model)
    own_rows = original.machine.rows if isinstance(model.function, Pairwise) else model.function.rows
    n = own_rows.shape[0]
    if count >= n:
        raise InputError(f"The model has {n:,} centres, so {count:,} would not make it smaller. Ask for fewer.")
    original = original.concealing(own_rows, concealed)
    refitter = _Refitter.of(original, own_rows, model, count, concealed)
    own_rows = concealed.features(own_rows)
    trial_centres, before, after = refitter.trial(count)
    machine, report = refitter.fit(slice(None), trial_centres)

    inverse_weights = machine.posterior.inverse_weights
    if len(refitter.weights) > n and np.ptp(original.weights) > 0:  # The rows that were made up blur the weights.
        inverse_weights = 1 / refitter.cell_weights(own_rows, original.weights, machine.rows)
    machine = Machine(
        replace(machine.expansion, slopes=original.machine.expansion.slopes),
        replace(original.machine.posterior, inverse_weights=inverse_weights),
    )

    before = original.shown(before)
    after = original.shown(after)
    rows_each = refitter.cell_weights(own_rows, np.ones(n), machine.rows)
    change = np.abs(after - before) / refitter.spread
    changed = (model.target.decode(before) != model.target.decode(after)).reshape(len(before), -1).any(1)
    compression = Compression(
        n_before=n,
        n_centers=machine.rows.shape[0],
        n_kept_rows=int((find_rows(machine.rows, among=own_rows) >= 0).sum()),
        n_lone_centers=int((rows_each < FEWEST_COMMON_ROWS).sum()),
        n_checked=len(before),
        rms_change=float(np.sqrt(np.mean(change**2))),
        max_change=float(change.max()),
        changed_labels=float(changed.mean()) if model.target.classifies else None,
    )
    small = replace(model, function=machine, report=report, data=None, centre_distances=None, compression=compression)
    small = replace(small, inputs=concealed.inputs)
    if model.validation is not None:
        small = replace(small, validation=_widened(model.validation, np.sqrt(np.mean((after - before) ** 2, axis=0))))
    if isinstance(model.function, Blend):
        small = replace(small, tuning=Tuning(float(machine.posterior.ridges.mean())))
    if isinstance(model.function, Average) and original.mixture is not None:
        only = Member(model.function.members[0].name, machine, report)
        small = replace(small, function=Average([only], original.mixture))
    return small


@dataclass(frozen=True, eq=False)
class _Refitter:
    """It fits centres to the original's scores at some rows, without their linear trend, which is kept as it is."""

    original: _Original
    settings: Settings
    rows: Any
    weights: Array
    scores: Array
    old_scores: Array  # These differ from the scores where a row has a rare level, which the original still knew.
    n_own_rows: int  # The other rows are made up.
    spread: float  # The model's own scores have this standard deviation.

    @classmethod
    def of(cls, original: _Original, rows: Any, model: Model, count: int, concealed: Concealed) -> "_Refitter":
        expansion = original.machine.expansion
        settings = replace(
            Settings.of(vars(model.resources) | {"tol": _TOL}),
            kernel=expansion.kernel.formula,
            bandwidth=expansion.kernel.bandwidth,
            fit_intercept=original.machine.posterior.fit_intercept,
        )
        weights = original.weights
        wanted = max(_ROWS_EACH_CENTRE * count, _FEWEST_ROWS)
        if wanted > len(weights):  # Otherwise the new function could swing between the rows.
            with settings.context.computing():
                more = rows_around(rows, weights, expansion.kernel, wanted, settings.context)
            rows = sparse.vstack([rows, more], format="csr") if sparse.issparse(rows) else np.vstack([rows, more])
            weights = np.full(rows.shape[0], weights.sum() / rows.shape[0])
        old_scores = original.scores(rows)
        spread = float(np.sqrt(original.shown(old_scores).var(axis=0).mean())) or 1.0
        rows = concealed.features(rows)
        scores = original.scores(rows) if concealed.blanks else old_scores
        trend = 0 if expansion.slopes is None else rows @ expansion.slopes
        settings = replace(settings, ridge=_RIDGE * weights.mean())
        return cls(original, settings, rows, weights, scores - trend, old_scores - trend, len(original.weights), spread)

    def trial(self, count: int) -> tuple[Array, Array, Array]:
        """Place centres without some rows. Return the centres, and those rows' scores before and after."""
        context = self.settings.context
        order = np.random.default_rng(0).permutation(len(self.weights))
        checked, rest = np.split(order, [min(len(order) // 10, _MOST_CHECKED_ROWS)])
        rest = np.sort(rest)
        placed, _ = self.fit(rest, count)
        placed = self._off_the_rows(placed, rest)
        machines = [placed]
        if not sparse.issparse(self.rows):
            moved, _ = self.fit(rest, move_centres(placed.expansion, self.rows[rest], self.scores[rest], context))
            machines.append(self._off_the_rows(moved, rest))
        before = self.old_scores[checked]
        afters = [machine.expansion.predict(self.rows[checked], context) for machine in machines]
        best = np.argmin([np.linalg.norm(after - before) for after in afters])
        return machines[best].rows, before, afters[best]

    def fit(self, places: Array | slice, centres: Any) -> Solution:
        examples = Examples.of_columns(self.rows[places], self.scores[places], self.weights[places])
        centres = int(centres) if isinstance(centres, Integral) else distinct_rows(centres)
        return self._training(examples, centres).solve()

    def cell_weights(self, rows: Any, weights: Array, centres: Any) -> Array:
        training = self._training(Examples.of_columns(rows, np.zeros((len(weights), 1)), weights), centres)
        with self.settings.context.computing():
            totals = training.cell_weights()
        return totals.clip(min=totals[totals > 0].min() / 10)

    def _off_the_rows(self, machine: Machine, places: Array) -> Machine:
        """k-means makes an isolated row a centre by itself. Move that to the mean of the rows around it."""
        rows = self.rows[: self.n_own_rows]
        if sparse.issparse(rows):  # Means of wide rows would be far larger than the rows.
            return machine
        are_rows = np.flatnonzero(find_rows(machine.rows, among=rows) >= 0)
        weights = self.original.weights
        geometry = Geometry(machine.metric, rows, weights, self.settings.context)
        centres = machine.rows.copy()
        for place in are_rows:
            nearest = geometry.nearest(centres[[place]], FEWEST_COMMON_ROWS)
            centres[place] = np.average(rows[nearest], axis=0, weights=weights[nearest])
        return self.fit(places, centres)[0] if len(are_rows) else machine

    def _training(self, examples: Examples, centres: Any) -> Training:
        training = Training.of(examples, self.settings).with_kernel(self.original.machine.expansion.kernel)
        return replace(training, centres=centres)


def _original(model: Model) -> _Original:
    function = model.function
    equal_weights = np.ones(function.rows.shape[0])
    if isinstance(function, Average):
        return _from_average(function, model)
    if isinstance(function, Pairwise):
        function = _as_machine(function, model)
    elif isinstance(function, Blend):
        assert isinstance(function.far.function, Machine)
        return _Original(function.far.function, equal_weights, model.scores)
    elif isinstance(function, Vecchia):
        return _Original(_stand_in(function), function.equations.weights, model.scores)
    elif isinstance(function, Banded):
        raise InputError("In banded ridge each target has a kernel of its own, so no one set of centres serves all.")
    assert isinstance(function, Machine)
    if not function.has_distances:
        Precomputed().refuse("be compressed")
    return _Original(function, function.equations.weights, lambda x: function.scores(x, model.resources))


def _from_average(average: Average, model: Model) -> _Original:
    """One machine, with the heaviest member's kernel, replaces all. For classes its scores are log odds."""
    mixture = average.mixture
    n_columns = model.target.n_columns

    def scores(x: Array) -> Array:
        members = average.member_scores(x, model.resources)
        if mixture.transform is not None:
            return mixture.total(members).numpy()
        return mixture.outputs(members)[:, -n_columns:].logit(_LEAST_PROBABILITY).numpy()

    alone = Mixture(np.ones(1), [Link(None)] if mixture.links else [], mixture.transform)
    return _Original(average.heaviest, np.ones(len(average.rows)), scores, alone)


def _stand_in(function: Vecchia) -> Machine:
    """Return a machine with the function's kernel, trend and posterior, and no coefficients yet."""
    intercept, slopes = function.trend
    expansion = Expansion(function.kernel, function.x, np.zeros_like(function.targets), intercept, slopes=slopes)
    variances = (function.amplitudes, function.ridges, function.inverse_weights)
    return Machine(expansion, Posterior(*variances, function.fit_intercept, function.linear))


def _as_machine(function: Pairwise, model: Model) -> Machine:
    expansion = function.as_gaussian()
    if expansion is None:
        metric = function.kernel.metric
        raise InputError(f"A KernelRidge can be compressed only with the 'rbf' kernel, not {metric!r}.")
    expansion = replace(expansion, centres=expansion.centres.astype(np.float64))
    coef = expansion.coef
    targets = expansion.predict(expansion.centres, model.resources.context()) + coef * function.ridges
    amplitudes = np.sqrt((coef * targets).mean(0).clip(min=0))
    return Machine(expansion, Posterior(amplitudes, function.ridges, np.ones(len(coef)), fit_intercept=False))


def _widened(validation: Validation, change: Array) -> Validation:
    """The left-out scores were the old model's, and would give its targets away. Intervals widen by the change."""
    small = Validation(validation.by, validation.scores[:0].copy(), None)
    if validation.errors is None or validation.weights is None:
        return small
    order = np.argsort(validation.errors[:, 0])  # In the rows' order, each error would tell of its row.
    errors = np.copysign(np.hypot(validation.errors, change), validation.errors)[order]
    weights = validation.weights[order]
    return replace(small, errors=errors, weights=weights, error_scale=ErrorScale.constant(errors, weights))
