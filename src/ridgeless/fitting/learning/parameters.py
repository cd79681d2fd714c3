"""A kernel's parameters as one vector of logarithms, and back."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.fitting.learning.gram import Mirrored
from ridgeless.fitting.learning.optimisers import REACH, Box
from ridgeless.fitting.learning.terms import Leaf, RotatedLeaf, Sphere, Sum, Term, seen
from ridgeless.fitting.rows import Array
from ridgeless.fitting.spreads import spreads
from ridgeless.kernels import Bounded, Kernel, Linear, OnSphere, Periodic, Polynomial, Tanimoto
from ridgeless.kernels.base import is_profile_only
from ridgeless.kernels.columns import ColumnKernel
from ridgeless.kernels.combination import Combination, operands
from ridgeless.kernels.constraints import bounds_of, product
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.spans import spans

_STRIP = 128
_ROUGHEST_PERIODIC_SCALE = 0.2
# An amplitude of 0 has no logarithm.
_TINY = 1e-300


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


class Parameters:
    """A kernel as a sum of products. Each has an amplitude, and each built-in factor its scales and periods.

    `start` holds their logarithms, and `box` how they may move. `scales` and `periods` list those that are not fixed.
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
        self._bounds: list[tuple[float, float]] = []
        kernel(self._sample[:1], self._sample[:1])  # It says so if its arguments do not suit the columns.
        self._root = self._sum(kernel, self._sample, variance)
        self.start = self._sample.new_tensor(self._values).log()
        self.usual = self._sample.new_tensor(self._usual).log()
        steps = self._sample.new_tensor(self._steps)
        lows, highs = self._sample.new_tensor(self._bounds).log().T
        self.box = Box(steps, torch.full_like(steps, REACH), lows, highs.maximum(self.start))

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
        return self.box.clamp(logs)

    def matrix(self, logs: Tensor, x: Tensor) -> Tensor:
        """Return K(x, x) in x's precision. It is differentiable in `logs`, for a symmetric gradient in K."""
        strip = self._root.strips(logs.exp().to(x.dtype), x)
        height = _STRIP if x.is_cpu else len(x)
        strips = [strip(rows) for rows in spans(len(x), height)]
        return Mirrored.apply(*strips) if len(strips) > 1 else strips[0]

    def kernel(self, logs: Tensor) -> Kernel:
        return self._root.frozen(logs.detach().exp())

    def _add(self, name: str, value: Any, usual: Any, step: Any = 1.0) -> Any:
        """Append one parameter, or one for each column, and return its place in the vector."""
        first = len(self._values)
        values = list(value) if np.ndim(value) else [value]
        self.names += [name] * len(values)
        self._values += [max(float(number), _TINY) for number in values]
        self._bounds += map(bounds_of, values)
        self._usual += np.broadcast_to(usual, len(values)).tolist()
        self._steps += np.broadcast_to(step, len(values)).tolist()
        return slice(first, len(self._values)) if np.ndim(value) else first

    def _add_scale(self, kernel: Any, shortest: Any, usual: Any) -> Any:
        first = len(self._values)
        given = usual if kernel.scale is None else kernel.scale
        if np.ndim(usual) > np.ndim(given):
            given = [given] * len(usual)
        found = self._add(f"{type(kernel).__name__}'s scale", given, usual)
        shortest = np.broadcast_to(shortest, len(self._values) - first)
        for place, spacing in enumerate(shortest.tolist(), first):
            low, high = self._bounds[place]
            if spacing > 0 and low < high:  # A constant column has no spacing.
                self.scales.append(Scale(place, math.log(spacing), math.log(self._usual[place])))
        return found

    def _sum(self, kernel: Kernel, sample: Tensor, variance: float | None) -> Sum:
        terms = []
        parts = operands(kernel, "+")
        for part in parts:
            items = operands(part, "*")
            numbers = [item for item in items if not isinstance(item, Kernel)]
            factors = [self._factor(item, sample) for item in items if isinstance(item, Kernel)]
            given = product(numbers)
            term = Term(self._add("an amplitude", given, usual=1.0), given, factors)
            terms.append(term)
            if variance and not numbers:
                values = self._sample.new_tensor(self._values)
                self._values[term.amplitude] = variance / len(parts) / self._variance_of(term, values)
        return Sum(terms)

    def _variance_of(self, term: Term, values: Tensor) -> float:
        """Return the variance that the term gives the sample with amplitude 1. It is never 0."""
        sample = evenly_spaced(self._sample, _STRIP)
        gram = term.strips(values, sample)(slice(0, len(sample)))
        level = float(gram.diagonal().mean())
        common = float(gram.mean()) if self._centred else 0.0
        return max(level - common, 1e-6 * level) or 1.0

    def _factor(self, kernel: Any, sample: Tensor) -> Leaf | Sum | Sphere:
        if isinstance(kernel, Combination):
            return self._sum(kernel, sample, None)
        if isinstance(kernel, OnSphere):
            return Sphere(kernel, self._factor(kernel.kernel, kernel.cartesian(kernel.to_coordinates(sample))))
        is_radial = type(kernel).to_coordinates is ColumnKernel.to_coordinates and is_profile_only(kernel)
        if not (is_radial or type(kernel) in (Linear, Periodic, Polynomial, Tanimoto)):
            return Leaf(kernel, {})
        if type(kernel) is Periodic:
            return self._periodic(kernel, sample)
        has_one_each = isinstance(kernel.scale, tuple) or bool(kernel.rotate)
        if type(kernel) in (Linear, Tanimoto) and not has_one_each:
            return Leaf(kernel, {})  # One scale would only repeat the amplitude, or change nothing.
        x = seen(kernel, sample).cpu().numpy()
        if has_one_each:
            usual = usual_scales(x)
            shortest = [_spacing(column[:, None]) for column in x.T]
        else:
            sizes = spreads(x) if is_radial else np.hypot(spreads(x), x.mean(0))
            usual = float(np.hypot.reduce(sizes)) or 1.0
            shortest = [usual * _spacing((x - x[0]) / usual)]
        places = {"scale": self._add_scale(kernel, shortest if is_radial else 0, usual)}
        if not kernel.rotate:
            return Leaf(kernel, places)
        # The vector holds logarithms, so a shear or an angle of 0 is the value 1.
        pairs = self._add("a direction", np.ones(math.comb(x.shape[1], 2)), usual=1.0)
        scales = kernel.scale if isinstance(kernel.scale, tuple) else [kernel.scale]
        return RotatedLeaf(kernel, places, pairs, by_angles=any(isinstance(scale, Bounded) for scale in scales))

    def _periodic(self, kernel: Periodic, sample: Tensor) -> Leaf:
        # A small change of the period moves the phase of the farthest rows by a whole turn.
        turns = kernel.to_coordinates(sample).std(0, correction=0).cpu().numpy()
        has_one_each = isinstance(kernel.period, tuple)
        step = 1 / (1 + 20 * (turns if has_one_each else turns.max()))
        period_place = self._add("a period", kernel.period, kernel.period, step)
        scale_place = self._add_scale(kernel, _ROUGHEST_PERIODIC_SCALE, usual=1.0)
        places = np.arange(len(self._values))
        scales = np.atleast_1d(places[scale_place]).tolist()
        columns = list(kernel.seen_columns() or range(sample.shape[1]))
        groups = [[column] for column in columns] if has_one_each else [columns]
        for place, group in zip(np.atleast_1d(places[period_place]).tolist(), groups, strict=True):
            low, high = self._bounds[place]
            if low < high:
                self.periods.append(Period(place, scales, group))
        return Leaf(kernel, {"period": period_place, "scale": scale_place})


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
