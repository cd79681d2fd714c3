"""A kernel's parameters as one vector of logarithms, and back."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.fitting.learning.gram import Mirrored, RadialGram, WeightedSum
from ridgeless.fitting.rows import Array
from ridgeless.fitting.spreads import spreads
from ridgeless.kernels import Constant, Gaussian, Kernel, Linear, Periodic, Polynomial, Tanimoto
from ridgeless.kernels.base import copies_for_autograd, is_profile_only
from ridgeless.kernels.columns import ColumnKernel
from ridgeless.kernels.combination import Combination
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.spans import length, spans

# K is symmetric, so only its strips K[rows, :rows.stop] are computed. A thin strip stays in the cache.
Strips = Callable[[slice], Tensor]
_STRIP = 128
_ROUGHEST_PERIODIC_SCALE = 0.2


class Scale(NamedTuple):
    """A scale's place in the vector, with the logarithms of the rows' spacing and of their spread."""

    place: int
    shortest: float
    usual: float


class Period(NamedTuple):
    """A period's place in the vector, the places of its kernel's scales, and the columns that go round with it."""

    place: int
    scales: list[int]
    columns: list[int]


@dataclass(frozen=True)
class _Leaf:
    kernel: Any
    places: dict[str, int | slice]  # Each learned argument lies here in the vector.

    def frozen(self, values: Tensor) -> Kernel:
        changes = {name: values[place].tolist() for name, place in self.places.items()}
        return self.kernel.with_arguments(**changes) if changes else self.kernel

    def coordinates(self, values: Tensor, x: Tensor) -> Tensor:
        """Return the rows as the kernel's `tile` takes them, or a periodic one's as the Gaussian's does."""
        x = _seen(self.kernel, x)
        scale = values[self.places["scale"]]
        if type(self.kernel) is not Periodic:
            return x * scale.reciprocal()
        angles = (x - x.mean(0)) * (2 * math.pi / values[self.places["period"]])
        return torch.cat([angles.sin() / scale, angles.cos() / scale], dim=1)

    def strips(self, values: Tensor, x: Tensor) -> Strips:
        kernel = self.kernel
        if not self.places:
            return lambda rows: kernel(x[rows], x[: rows.stop]).detach()
        z = self.coordinates(values, x)

        def strip(rows: slice) -> Tensor:
            if is_profile_only(kernel):
                return RadialGram.apply(z[: rows.stop], kernel, rows.start)
            with copies_for_autograd():
                return kernel.tile(z[rows], z[: rows.stop])

        return strip


@dataclass(frozen=True)
class _Term:
    amplitude: int
    factors: list["_Leaf | _Sum"]

    def frozen(self, values: Tensor) -> Kernel:
        amplitude: Kernel = Constant(float(values[self.amplitude]))
        factors = [part.frozen(values) for part in self.factors]
        return reduce(operator.mul, factors, amplitude)

    def strips(self, values: Tensor, x: Tensor) -> Strips:
        """Return the factors' product, without the amplitude. Gaussians multiply as one on all their coordinates."""
        gaussian_coordinates = []
        parts = []
        for part in self.factors:
            if isinstance(part, _Leaf) and type(part.kernel) in (Gaussian, Periodic):
                gaussian_coordinates.append(part.coordinates(values, x))
            else:
                parts.append(part.strips(values, x))
        if gaussian_coordinates:
            z = torch.cat(gaussian_coordinates, dim=1)
            parts.append(lambda rows: RadialGram.apply(z[: rows.stop], Gaussian(), rows.start))
        if not parts:
            return lambda rows: x.new_ones(length(rows), rows.stop)
        return lambda rows: reduce(operator.mul, (part(rows) for part in parts))


@dataclass(frozen=True)
class _Sum:
    terms: list[_Term]

    def frozen(self, values: Tensor) -> Kernel:
        return reduce(operator.add, (term.frozen(values) for term in self.terms))

    def strips(self, values: Tensor, x: Tensor) -> Strips:
        amplitudes = values[[term.amplitude for term in self.terms]]
        terms = [term.strips(values, x) for term in self.terms]
        return lambda rows: WeightedSum.apply(amplitudes, *(term(rows) for term in terms))


class Parameters:
    """A kernel as a sum of products. Each has an amplitude, and each built-in factor its scales and periods.

    `start` holds their logarithms, and `steps` the change of each that matters about as much as 1 in any other.
    What the kernel was not given starts from the `sample` of rows: a scale from their spread, and the amplitudes
    so that the terms share the `variance`. If `centred`, an intercept takes the part that all rows have in common.
    `usual` is the start for a kernel that was given nothing but its periods, once it is `balanced`.
    """

    def __init__(self, kernel: Kernel, sample: Tensor, variance: float = 1.0, centred: bool = True) -> None:
        self.variance = variance
        self.names: list[str] = []
        self.scales: list[Scale] = []
        self.periods: list[Period] = []
        self._sample = sample.double()
        self._centred = centred
        self._values: list[float] = []
        self._usual: list[float] = []
        self._steps: list[float] = []
        self._root = self._sum(kernel, variance)
        self.start = self._sample.new_tensor(self._values).log()
        self.usual = self._sample.new_tensor(self._usual).log()
        self.steps = self._sample.new_tensor(self._steps)

    @property
    def amplitudes(self) -> list[int]:
        """The places of the parameters that together multiply the whole kernel."""
        return [term.amplitude for term in self._root.terms]

    def balanced(self, logs: Tensor) -> Tensor:
        """Return the parameters with amplitudes that give each term the same share of the variance."""
        share = self.variance / len(self._root.terms)
        values = logs.exp()
        logs = logs.clone()
        for term in self._root.terms:
            logs[term.amplitude] = math.log(share / self._variance_of(term, values))
        return logs

    def matrix(self, logs: Tensor, x: Tensor) -> Tensor:
        """Return K(x, x) in x's precision. It is differentiable in `logs`, for a symmetric gradient in K."""
        strip = self._root.strips(logs.exp().to(x.dtype), x)
        height = _STRIP if x.is_cpu else len(x)
        strips = [strip(rows) for rows in spans(len(x), height)]
        return Mirrored.apply(*strips)

    def kernel(self, logs: Tensor) -> Kernel:
        return self._root.frozen(logs.detach().exp())

    def _add(self, name: str, value: Any, usual: Any, step: Any = 1.0) -> Any:
        """Append one parameter, or one for each column, and return its place in the vector."""
        first = len(self._values)
        values = np.atleast_1d(value).tolist()
        self.names += [name] * len(values)
        self._values += values
        self._usual += np.broadcast_to(usual, len(values)).tolist()
        self._steps += np.broadcast_to(step, len(values)).tolist()
        return slice(first, len(self._values)) if np.ndim(value) else first

    def _add_scale(self, kernel: Any, shortest: Any, usual: Any) -> Any:
        first = len(self._values)
        found = self._add(f"{type(kernel).__name__}'s scale", kernel.scale or usual, usual)
        shortest = np.broadcast_to(shortest, len(self._values) - first)
        for place, spacing in enumerate(shortest.tolist(), first):
            if spacing > 0:  # A constant column has none.
                self.scales.append(Scale(place, math.log(spacing), math.log(self._usual[place])))
        return found

    def _sum(self, kernel: Kernel, variance: float | None) -> _Sum:
        terms = []
        parts = _operands(kernel, "+")
        for part in parts:
            operands = _operands(part, "*")
            numbers = [item for item in operands if not isinstance(item, Kernel)]
            factors = [self._factor(item) for item in operands if isinstance(item, Kernel)]
            amplitude = max(math.prod(numbers), 1e-300)
            term = _Term(self._add("an amplitude", amplitude, usual=1.0), factors)
            terms.append(term)
            if variance and not numbers:
                values = self._sample.new_tensor(self._values)
                self._values[term.amplitude] = variance / len(parts) / self._variance_of(term, values)
        return _Sum(terms)

    def _variance_of(self, term: _Term, values: Tensor) -> float:
        """Return the variance that the term gives the sample with amplitude 1. It is never 0."""
        sample = evenly_spaced(self._sample, _STRIP)
        gram = term.strips(values, sample)(slice(0, len(sample)))
        level = float(gram.diagonal().mean())
        common = float(gram.mean()) if self._centred else 0.0
        return max(level - common, 1e-6 * level) or 1.0

    def _factor(self, kernel: Any) -> _Leaf | _Sum:
        if isinstance(kernel, Combination):
            return self._sum(kernel, None)
        is_radial = type(kernel).to_coordinates is ColumnKernel.to_coordinates and is_profile_only(kernel)
        if not (is_radial or type(kernel) in (Linear, Periodic, Polynomial, Tanimoto)):
            return _Leaf(kernel, {})
        if type(kernel) is Periodic:
            return self._periodic(kernel)
        has_one_each = isinstance(kernel.scale, tuple)
        if type(kernel) in (Linear, Tanimoto) and not has_one_each:
            return _Leaf(kernel, {})  # One scale would only repeat the amplitude, or change nothing.
        x = _seen(kernel, self._sample).cpu().numpy()
        if has_one_each:
            usual = usual_scales(x)
            shortest = [_spacing(column[:, None]) for column in x.T]
        else:
            sizes = spreads(x) if is_radial else np.hypot(spreads(x), x.mean(0))
            usual = float(np.hypot.reduce(sizes)) or 1.0
            shortest = [usual * _spacing((x - x[0]) / usual)]
        return _Leaf(kernel, {"scale": self._add_scale(kernel, shortest if is_radial else 0, usual)})

    def _periodic(self, kernel: Periodic) -> _Leaf:
        # A small change of the period moves the phase of the farthest rows by a whole turn.
        turns = kernel.to_coordinates(self._sample).std(0, correction=0).cpu().numpy()
        has_one_each = isinstance(kernel.period, tuple)
        step = 1 / (1 + 20 * (turns if has_one_each else turns.max()))
        period_place = self._add("a period", kernel.period, kernel.period, step)
        scale_place = self._add_scale(kernel, _ROUGHEST_PERIODIC_SCALE, usual=1.0)
        places = np.arange(len(self._values))
        scales = np.atleast_1d(places[scale_place]).tolist()
        columns = list(kernel.seen_columns() or range(self._sample.shape[1]))
        groups = [[column] for column in columns] if has_one_each else [columns]
        for place, group in zip(np.atleast_1d(places[period_place]).tolist(), groups, strict=True):
            self.periods.append(Period(place, scales, group))
        return _Leaf(kernel, {"period": period_place, "scale": scale_place})


def usual_scales(x: Array) -> Any:
    """Return a scale for each column, at which the rows lie about 1 from their centre."""
    found = spreads(x)
    return np.where(found > 0, found, 1) * math.sqrt(len(found))


def _spacing(x: Array) -> float:
    """Return a usual distance from a row to the nearest that differs from it, or 0 if all are the same."""
    if x.shape[1] == 1:
        gaps = np.diff(np.unique(x))
    else:
        squared = squared_distances(torch.from_numpy(x), torch.from_numpy(x))
        gaps = squared.masked_fill_(squared == 0, math.inf).amin(1).sqrt().nan_to_num(posinf=0).numpy()
    return float(np.quantile(gaps, 0.25)) if len(gaps) else 0.0


def _seen(kernel: Kernel, x: Tensor) -> Tensor:
    columns = kernel.seen_columns()
    return x if columns is None else x[:, list(columns)]


def _operands(kernel: Kernel | float, sign: str) -> list[Any]:
    if isinstance(kernel, Combination) and kernel.operator == sign:
        return _operands(kernel.left, sign) + _operands(kernel.right, sign)
    return [kernel.value if isinstance(kernel, Constant) else kernel]
