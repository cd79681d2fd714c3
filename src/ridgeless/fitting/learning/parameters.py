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

# K is symmetric, so only its strips K[rows, :rows.stop] are computed. With so many rows they stay in the cache.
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
        return reduce(
            operator.mul, (part.frozen(values) for part in self.factors), Constant(float(values[self.amplitude]))
        )

    def strips(self, values: Tensor, x: Tensor) -> Strips:
        """Return the factors' product, without the amplitude. Gaussians multiply as one on all their coordinates."""
        bells = []
        parts = []
        for part in self.factors:
            if isinstance(part, _Leaf) and type(part.kernel) in (Gaussian, Periodic):
                bells.append(part.coordinates(values, x))
            else:
                parts.append(part.strips(values, x))
        if bells:
            z = torch.cat(bells, dim=1)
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
        self.start, self.steps = self._sample.new_tensor(self._values).log(), self._sample.new_tensor(self._steps)

    def matrix(self, logs: Tensor, x: Tensor) -> Tensor:
        """Return K(x, x) in x's precision. It is differentiable in `logs`, for a symmetric gradient in K."""
        strip = self._root.strips(logs.exp().to(x.dtype), x)
        return Mirrored.apply(*map(strip, spans(len(x), _STRIP if x.is_cpu else len(x))))

    def kernel(self, logs: Tensor) -> Kernel:
        return self._root.frozen(logs.detach().exp())

    def _add(self, value: Any, step: Any = 1.0) -> Any:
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
            terms.append(term := _Term(self._add(max(math.prod(numbers), 1e-300)), factors))
            if variance and not numbers:
                gram = term.strips(self._sample.new_tensor(self._values), self._sample)(slice(0, len(self._sample)))
                level = float(gram.diagonal().mean())
                varying = level - float(gram.mean()) * self._centred
                self._values[term.amplitude] = variance / len(parts) / (max(varying, 1e-6 * level) or 1.0)
        return _Sum(terms)

    def _factor(self, kernel: Any) -> _Leaf | _Sum:
        if isinstance(kernel, Combination):
            return self._sum(kernel, None)
        plain = type(kernel).to_coordinates is ColumnKernel.to_coordinates and is_profile_only(kernel)
        if not (plain or type(kernel) in (Linear, Periodic, Polynomial, Tanimoto)):
            return _Leaf(kernel, {})
        x = _seen(kernel, self._sample)
        scale = kernel.arguments()["scale"]
        if type(kernel) is Periodic:
            # A small change of the period moves the phase of the farthest rows by a whole turn.
            turns = kernel.to_coordinates(self._sample).std(0, correction=0).cpu().numpy()
            step = 1 / (1 + 20 * (turns if np.ndim(kernel.period) else turns.max()))
            return _Leaf(kernel, {"period": self._add(kernel.period, step), "scale": self._add(scale or 1.0)})
        if type(kernel) in (Linear, Tanimoto) and not isinstance(scale, tuple):
            return _Leaf(kernel, {})  # One scale would only repeat the amplitude, or change nothing.
        spread = float((x - x.mean(0) * plain).square().sum(1).mean().sqrt())
        return _Leaf(kernel, {"scale": self._add(scale or spread or 1.0)})


def _seen(kernel: Kernel, x: Tensor) -> Tensor:
    return x if (places := kernel.seen_columns()) is None else x[:, list(places)]


def _operands(kernel: Kernel | float, sign: str) -> list[Any]:
    if isinstance(kernel, Combination) and kernel.operator == sign:
        return _operands(kernel.left, sign) + _operands(kernel.right, sign)
    return [kernel.value if isinstance(kernel, Constant) else kernel]
