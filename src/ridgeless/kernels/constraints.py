"""Numbers that tell learning how far it may move them. Everywhere else they are ordinary floats."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from ridgeless.errors import InputError


class Bounded(float):
    """A scale, period, amplitude or noise that is learned within bounds.

    Parameters
    ----------
    start : float or sequence of float
        Where learning starts. A sequence gives a tuple, with the same bounds on each number.
    low, high : float
        From 0 to infinity.
    """

    low: float
    high: float

    def __new__(cls, start: Any, low: float, high: float) -> Any:
        if np.ndim(start) == 1:
            return tuple(cls(one, low, high) for one in start)
        are_numbers = all(isinstance(number, Real) for number in (start, low, high))
        if not (are_numbers and 0 <= low <= start <= high and start < math.inf):
            raise InputError(f"Bounded needs a finite start and 0 ≤ low ≤ start ≤ high; got {(start, low, high)!r}.")
        number = super().__new__(cls, start)
        number.low = float(low)
        number.high = float(high)
        return number

    def arguments(self) -> dict[str, float]:
        """Return the constructor's arguments, by name."""
        return {"start": float(self), "low": self.low, "high": self.high}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self.arguments().values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.arguments().values()))})"


class Fixed(Bounded):
    """A scale, period, amplitude or noise that is not learned.

    Parameters
    ----------
    value : float or sequence of float
        A sequence gives a tuple, in which each number is fixed.
    """

    def __new__(cls, value: Any) -> Any:
        if np.ndim(value) == 1:
            return tuple(map(cls, value))
        if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise InputError(f"Fixed needs a finite number from 0 up; got {value!r}.")
        return super().__new__(cls, value, float(value), float(value))

    def arguments(self) -> dict[str, float]:
        return {"value": float(self)}


def plain_or_bounded(number: Any) -> float:
    return number if isinstance(number, Bounded) else float(number)


def bounds_of(number: float) -> tuple[float, float]:
    return (number.low, number.high) if isinstance(number, Bounded) else (0.0, math.inf)


def moved(number: float, value: float) -> float:
    """Return the `value`, within the bounds of the `number` and with them."""
    if isinstance(number, Fixed):
        return number
    if isinstance(number, Bounded):
        return Bounded(min(max(value, number.low), number.high), number.low, number.high)
    return value


def product(numbers: Iterable[float]) -> float:
    """Multiply numbers and their bounds. Beside a bounded number, a plain one is a constant factor."""
    numbers = list(numbers)
    value = float(math.prod(numbers))
    if not any(isinstance(number, Bounded) for number in numbers):
        return value
    low = math.prod(getattr(number, "low", number) for number in numbers)
    high = math.prod(getattr(number, "high", number) for number in numbers)
    return Bounded(value, low, high) if low < high else Fixed(value)
