"""A kernel's parameters as one vector of logarithms, and back."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.learning.gram import Mirrored, RadialGram, WeightedSum
from ridgeless.kernels import Constant, Gaussian, Kernel, Linear, Periodic, Polynomial, Tanimoto
from ridgeless.kernels.base import copies_for_autograd, is_profile_only
from ridgeless.kernels.columns import ColumnKernel
from ridgeless.kernels.combination import Combination
from ridgeless.kernels.spans import length, spans

# K is symmetric, so only its strips K[rows, :rows.stop] are computed. A thin strip stays in the cache.
Strips = Callable[[slice], Tensor]
_STRIP = 128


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
    """

    def __init__(self, kernel: Kernel, sample: Tensor, variance: float = 1.0, centred: bool = True) -> None:
        self._sample = sample.double()
        self._centred = centred
        self._values: list[float] = []
        self._steps: list[float] = []
        self._root = self._sum(kernel, variance)
        self.start = self._sample.new_tensor(self._values).log()
        self.steps = self._sample.new_tensor(self._steps)

    def matrix(self, logs: Tensor, x: Tensor) -> Tensor:
        """Return K(x, x) in x's precision. It is differentiable in `logs`, for a symmetric gradient in K."""
        strip = self._root.strips(logs.exp().to(x.dtype), x)
        height = _STRIP if x.is_cpu else len(x)
        strips = [strip(rows) for rows in spans(len(x), height)]
        return Mirrored.apply(*strips)

    def kernel(self, logs: Tensor) -> Kernel:
        return self._root.frozen(logs.detach().exp())

    def _add(self, value: Any, step: Any = 1.0) -> Any:
        """Append one parameter, or one for each column, and return its place in the vector."""
        first = len(self._values)
        values = np.atleast_1d(value).tolist()
        self._values += values
        self._steps += np.broadcast_to(step, len(values)).tolist()
        return slice(first, len(self._values)) if np.ndim(value) else first

    def _sum(self, kernel: Kernel, variance: float | None) -> _Sum:
        terms = []
        parts = _operands(kernel, "+")
        for part in parts:
            operands = _operands(part, "*")
            numbers = [item for item in operands if not isinstance(item, Kernel)]
            factors = [self._factor(item) for item in operands if isinstance(item, Kernel)]
            amplitude = max(math.prod(numbers), 1e-300)
            term = _Term(self._add(amplitude), factors)
            terms.append(term)
            if variance and not numbers:
                self._values[term.amplitude] = variance / len(parts) / self._variance_of(term)
        return _Sum(terms)

    def _variance_of(self, term: _Term) -> float:
        """Return the variance that the term gives the sample with amplitude 1. It is never 0."""
        strip = term.strips(self._sample.new_tensor(self._values), self._sample)
        gram = strip(slice(0, len(self._sample)))
        level = float(gram.diagonal().mean())
        common = float(gram.mean()) if self._centred else 0.0
        return max(level - common, 1e-6 * level) or 1.0

    def _factor(self, kernel: Any) -> _Leaf | _Sum:
        if isinstance(kernel, Combination):
            return self._sum(kernel, None)
        is_radial = type(kernel).to_coordinates is ColumnKernel.to_coordinates and is_profile_only(kernel)
        if not (is_radial or type(kernel) in (Linear, Periodic, Polynomial, Tanimoto)):
            return _Leaf(kernel, {})
        scale = kernel.arguments()["scale"]
        if type(kernel) is Periodic:
            # A small change of the period moves the phase of the farthest rows by a whole turn.
            turns = kernel.to_coordinates(self._sample).std(0, correction=0).cpu().numpy()
            if not np.ndim(kernel.period):
                turns = turns.max()
            period_place = self._add(kernel.period, step=1 / (1 + 20 * turns))
            scale_place = self._add(scale or 1.0)
            return _Leaf(kernel, {"period": period_place, "scale": scale_place})
        if type(kernel) in (Linear, Tanimoto) and not isinstance(scale, tuple):
            return _Leaf(kernel, {})  # One scale would only repeat the amplitude, or change nothing.
        x = _seen(kernel, self._sample)
        if is_radial:
            x = x - x.mean(0)
        spread = float(x.square().sum(1).mean().sqrt())
        return _Leaf(kernel, {"scale": self._add(scale or spread or 1.0)})


def _seen(kernel: Kernel, x: Tensor) -> Tensor:
    columns = kernel.seen_columns()
    return x if columns is None else x[:, list(columns)]


def _operands(kernel: Kernel | float, sign: str) -> list[Any]:
    if isinstance(kernel, Combination) and kernel.operator == sign:
        return _operands(kernel.left, sign) + _operands(kernel.right, sign)
    return [kernel.value if isinstance(kernel, Constant) else kernel]
