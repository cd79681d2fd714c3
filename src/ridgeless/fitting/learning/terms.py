"""A kernel as a sum of products whose numbers lie in one vector. Each part gives its matrix, or the kernel itself."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.learning.gram import RadialGram, WeightedSum
from ridgeless.kernels import Constant, Gaussian, Kernel, OnSphere, Periodic
from ridgeless.kernels.base import copies_for_autograd, is_profile_only
from ridgeless.kernels.constraints import moved
from ridgeless.kernels.spans import length

# K is symmetric, so only its strips K[rows, :rows.stop] are computed. A thin strip stays in the cache.
Strips = Callable[[slice], Tensor]


@dataclass(frozen=True)
class Leaf:
    kernel: Any
    places: dict[str, int | slice]  # Each learned argument lies here in the vector.

    def frozen(self, values: Tensor) -> Kernel:
        given = self.kernel.arguments()
        changes = {name: _moved(given[name], values[place].tolist()) for name, place in self.places.items()}
        return self.kernel.with_arguments(**changes) if changes else self.kernel

    def coordinates(self, values: Tensor, x: Tensor) -> Tensor:
        """Return the rows as the kernel's `tile` takes them, or a periodic one's as the Gaussian's does."""
        x = seen(self.kernel, x)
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
class RotatedLeaf(Leaf):
    """A radial kernel whose directions are learned, by one number for each pair of columns.

    Those numbers are shears of the scaled columns, which need no common unit, and have a gradient even where the
    scales are equal. But a shear changes the scales, so if those have bounds the numbers are angles.
    """

    pairs: slice
    by_angles: bool

    def coordinates(self, values: Tensor, x: Tensor) -> Tensor:
        return seen(self.kernel, x) @ self._map(values)

    def frozen(self, values: Tensor) -> Kernel:
        matrix = self._map(values).cpu().numpy()
        if self.by_angles:
            return super().frozen(values).with_arguments(rotate=self._turned(matrix))
        directions, inverse_scales, _ = np.linalg.svd(matrix)
        return self.kernel.with_arguments(scale=1 / inverse_scales[::-1], rotate=self._turned(directions[:, ::-1]))

    def _map(self, values: Tensor) -> Tensor:
        """Return the matrix that follows the directions with which the kernel came."""
        inverse_scales = values[self.places["scale"]].reciprocal()
        d = len(inverse_scales)
        rows, columns = np.tril_indices(d, -1)
        lower = values.new_zeros(d, d)
        lower[rows, columns] = values[self.pairs].log()
        if self.by_angles:
            return torch.linalg.matrix_exp(lower - lower.T) * inverse_scales
        return inverse_scales.diag() + inverse_scales[:, None] * lower

    def _turned(self, columns: Any) -> Any:
        """Return the directions of a map's columns among X's own, as rows of length 1 that point mostly forwards."""
        directions = columns.T / np.linalg.norm(columns, axis=0)[:, None]
        if isinstance(self.kernel.rotate, tuple):
            directions = directions @ np.array(self.kernel.rotate)
        largest = np.take_along_axis(directions, np.abs(directions).argmax(1)[:, None], axis=1)
        return directions * np.sign(largest)


@dataclass(frozen=True)
class Sphere:
    kernel: OnSphere
    inner: "Leaf | Sum | Sphere"

    def frozen(self, values: Tensor) -> Kernel:
        return self.kernel.with_arguments(kernel=self.inner.frozen(values))

    def strips(self, values: Tensor, x: Tensor) -> Strips:
        return self.inner.strips(values, self.kernel.cartesian(self.kernel.to_coordinates(x)).to(x.dtype))


@dataclass(frozen=True)
class Term:
    amplitude: int
    given: float  # The amplitude keeps any bounds that this has.
    factors: list["Leaf | Sum | Sphere"]

    def frozen(self, values: Tensor) -> Kernel:
        amplitude: Kernel = Constant(moved(self.given, float(values[self.amplitude])))
        factors = [part.frozen(values) for part in self.factors]
        return reduce(operator.mul, factors, amplitude)

    def strips(self, values: Tensor, x: Tensor) -> Strips:
        """Return the factors' product, without the amplitude. Gaussians multiply as one on all their coordinates."""
        gaussian_coordinates = []
        parts = []
        for part in self.factors:
            if isinstance(part, Leaf) and type(part.kernel) in (Gaussian, Periodic):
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
class Sum:
    terms: list[Term]

    def frozen(self, values: Tensor) -> Kernel:
        return reduce(operator.add, (term.frozen(values) for term in self.terms))

    def strips(self, values: Tensor, x: Tensor) -> Strips:
        terms = [term.strips(values, x) for term in self.terms]
        if len(terms) == 1:
            return lambda rows: terms[0](rows) * values[self.terms[0].amplitude]
        amplitudes = values[[term.amplitude for term in self.terms]]
        return lambda rows: WeightedSum.apply(amplitudes, *(term(rows) for term in terms))


def seen(kernel: Any, x: Tensor) -> Tensor:
    """Return the kernel's columns, along the directions with which it came."""
    columns = kernel.seen_columns()
    x = x if columns is None else x[:, list(columns)]
    return x @ x.new_tensor(kernel.rotate).T if isinstance(kernel.rotate, tuple) else x


def _moved(given: Any, values: Any) -> Any:
    """Keep the bounds of an argument. One given number may have become one for each column."""
    if not isinstance(values, list):
        return moved(given, values)
    numbers = given if isinstance(given, tuple) else [given] * len(values)
    return [moved(number, value) for number, value in zip(numbers, values, strict=True)]
