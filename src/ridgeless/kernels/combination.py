"""Sums and products of kernels and numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.kernels.base import Kernel, RadialKernel, is_profile_only, operate
from ridgeless.kernels.constraints import plain_or_bounded


@dataclass(frozen=True)
class Constant(Kernel):
    """The kernel that is `value` everywhere. In a sum or a product it is the same as that number.

    Parameters
    ----------
    value : float, default=1
    """

    value: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", _checked(self.value))

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return torch.full((len(x), len(z)), self.value, dtype=x.dtype, device=x.device)

    def embedding(self, x: Tensor) -> Tensor:
        return x[:, :0]

    def needs_no_scale(self) -> bool:
        return True

    def takes_sparse_rows(self) -> bool:
        return True

    def arguments(self) -> dict[str, Any]:
        return {"value": self.value}


@dataclass(frozen=True)
class Combination(Kernel):
    """The sum or the product of a kernel and another kernel or a number. Each part keeps its own coordinates."""

    operator: str
    left: Kernel
    right: Kernel | float

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        def tile_of(part: Kernel) -> Tensor:
            if type(part) is Combination:  # Its own parts pick their columns.
                return part.tile(x, z)
            x_rows = part.to_coordinates(x)
            z_rows = x_rows if z is x else part.to_coordinates(z)
            return part.tile(x_rows, z_rows)

        return self._evaluate(tile_of)

    def diagonal(self, x: Tensor) -> Tensor:
        return self._evaluate(lambda part: part.diagonal(part.to_coordinates(x)))

    def to_coordinates(self, x: Tensor) -> Tensor:
        """Clear the columns that no part sees, so that they count in no distance."""
        seen = self.seen_columns()
        if seen is None:
            return x
        mask = torch.zeros(x.shape[1], dtype=torch.bool, device=x.device)
        mask[[place for place in seen if place < len(mask)]] = True
        return x * mask

    def embedding(self, x: Tensor) -> Tensor:
        return torch.cat([part.embedding(x) for part in self._kernels()], dim=1)

    def at_bandwidth(self, bandwidth: float) -> Kernel:
        return self._with_each(lambda part: part.at_bandwidth(bandwidth))

    def check_rows(self, x: Any) -> None:
        for part in self._kernels():
            part.check_rows(x)

    def seen_columns(self) -> tuple[int, ...] | None:
        parts = [part.seen_columns() for part in self._kernels()]
        if None in parts:
            return None
        return tuple(place for part in parts for place in part or ())

    def has_own_scale(self) -> bool:
        given = (part.has_own_scale() and not part.needs_no_scale() for part in self._kernels())
        return any(given) or self.needs_no_scale()

    def needs_no_scale(self) -> bool:
        return all(part.needs_no_scale() for part in self._kernels())

    def takes_sparse_rows(self) -> bool:
        return all(part.takes_sparse_rows() for part in self._kernels())

    def is_stationary(self) -> bool:
        return all(part.is_stationary() for part in self._kernels())

    def matern_order(self) -> float:
        return min(part.matern_order() for part in self._kernels())

    def with_names(self, names: list[str] | None) -> Kernel:
        return self._with_each(lambda part: part.with_names(names))

    def arguments(self) -> dict[str, Any]:
        return {"left": self.left, "right": self.right}

    def with_arguments(self, **changes: Any) -> Kernel:
        self._require_known(changes)
        return combine(self.operator, **self.arguments() | changes)

    def __repr__(self) -> str:
        """An amplitude comes first, and only a sum within a product needs brackets."""
        parts = operands(self, self.operator)
        if self.operator == "+":
            return " + ".join(map(repr, parts))
        parts.sort(key=lambda part: isinstance(part, Kernel))
        return " * ".join(f"({part!r})" if isinstance(part, Combination) else repr(part) for part in parts)

    def _with_each(self, change: Callable[[Kernel], Kernel]) -> Kernel:
        left = change(self.left)
        right = change(self.right) if isinstance(self.right, Kernel) else self.right
        if left is self.left and right is self.right:
            return self
        return combine(self.operator, left, right)

    def _kernels(self) -> list[Kernel]:
        return [part for part in (self.left, self.right) if isinstance(part, Kernel)]

    def _evaluate(self, value_of: Callable[[Any], Tensor]) -> Tensor:
        left = value_of(self.left)
        right = value_of(self.right) if isinstance(self.right, Kernel) else self.right
        return left.add_(right) if self.operator == "+" else left.mul_(right)


class RadialCombination(RadialKernel, Combination):
    """A combination whose parts share one distance, so that it has a profile and is compiled like any other."""

    def profile(self, squared_distance: Tensor) -> Tensor:
        return self._evaluate(lambda part: part.profile(squared_distance / part.common_scale() ** 2))


class AlignedCombination(RadialKernel, Combination):
    """A combination of radial parts with the same columns and scales, which are then its own."""

    def profile(self, squared_distance: Tensor) -> Tensor:
        shared = isinstance(self.right, Kernel)
        return self._evaluate(lambda part: part.profile(squared_distance.clone() if shared else squared_distance))

    def to_coordinates(self, x: Tensor) -> Tensor:
        return self.left.to_coordinates(x)

    def seen_columns(self) -> tuple[int, ...] | None:
        return self.left.seen_columns()

    def common_scale(self) -> float | None:
        return None

    def coordinates_key(self) -> object:
        return self.left.coordinates_key()


def combine(operator: str, left: Any, right: Any) -> Kernel:
    """Return left + right or left * right, as a radial kernel if that is what it is."""
    if isinstance(left, Constant) or not isinstance(left, Kernel):
        left, right = right, left  # A number goes on the right.
    if not isinstance(left, Kernel):
        left = Constant(left)
    if isinstance(right, Constant):
        right = right.value
    elif not isinstance(right, Kernel):
        right = _checked(right)

    parts = [part for part in (left, right) if isinstance(part, Kernel)]
    if all(map(is_profile_only, parts)):
        if all(part.common_scale() for part in parts):
            return RadialCombination(operator, left, right)
        if parts[0].coordinates_key() == parts[-1].coordinates_key():
            return AlignedCombination(operator, left, right)
    return Combination(operator, left, right)


def operands(kernel: Kernel | float, operator: str) -> list[Any]:
    """List the kernels and the numbers that the operator joins at the top, from left to right."""
    if isinstance(kernel, Combination) and kernel.operator == operator:
        return operands(kernel.left, operator) + operands(kernel.right, operator)
    return [kernel.value if isinstance(kernel, Constant) else kernel]


def bracketed(kernel: object) -> str:
    """Spell a kernel in full, with every pair in brackets, as `left` and `right` nest. Stored results name it so."""
    if isinstance(kernel, Combination):
        return f"({bracketed(kernel.left)} {kernel.operator} {bracketed(kernel.right)})"
    return kernel if isinstance(kernel, str) else repr(kernel)


def terms_of(kernel: Kernel) -> list[Kernel]:
    """List the terms of a sum. A number that multiplies a sum goes to each of its terms."""
    if isinstance(kernel, Combination) and kernel.operator == "*" and not isinstance(kernel.right, Kernel):
        return [term * kernel.right for term in terms_of(kernel.left)]
    parts = [part if isinstance(part, Kernel) else Constant(part) for part in operands(kernel, "+")]
    return parts if len(parts) == 1 else [term for part in parts for term in terms_of(part)]


@operate.register(Kernel)
@operate.register(Real)
def _operate(other: Kernel | float, operator: str, kernel: Kernel) -> Kernel:
    return combine(operator, kernel, other)


def _checked(number: Any) -> float:
    if not (isinstance(number, Real) and 0 <= float(number) < math.inf):
        raise InputError(f"A kernel stays positive definite only with a finite number from 0 up; got {number!r}.")
    return plain_or_bounded(number)
