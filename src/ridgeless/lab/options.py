"""What a user may vary in an experiment. An empty option leaves the choice to the experiment and the scale."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from ridgeless.errors import InputError
from ridgeless.kernels import Kernel
from ridgeless.kernels.combination import bracketed
from ridgeless.kernels.names import KERNELS, resolve_kernel

FEWEST_ROWS = 10
# Only the class's name is kept of a default repr, whose address changes from run to run.
_REPR_CLUTTER = r"<\S*\.(\w+) object at \w+>|\w+\.<locals>\.|\(\)"
_TASKS = ("auto", "classification", "regression")
_SEED = "a whole number from 0 to 2³¹ − 1"


@dataclass(frozen=True)
class Variations:
    seed: int = 0
    kernels: dict[str, Kernel] = field(default_factory=dict)  # by the name that the tables show
    bandwidths: tuple[float, ...] = ()
    noise: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()
    seeds: tuple[int, ...] = ()
    max_epochs: int | None = None
    overfit: bool = True  # whether the noise curves have overfitted fits beside the interpolants
    task: str = "auto"  # how the user's own targets are read

    @classmethod
    def checked(
        cls,
        seed: Any = 0,
        kernels: Any = None,
        bandwidths: Any = None,
        noise: Any = None,
        sizes: Any = None,
        seeds: Any = None,
        max_epochs: Any = None,
        overfit: bool = True,
        task: str = "auto",
    ) -> "Variations":
        """Check the user's values, each one or several. A lone number for `seeds` counts from `seed`."""
        _require("seed", seed, _is_seed, _SEED)
        if isinstance(seeds, Integral):
            _require("seeds", seeds, lambda count: count > 0, "a count from 1 up, or a list of seeds")
            seeds = range(seed, seed + int(seeds))
        if max_epochs is not None:
            _require("max_epochs", max_epochs, lambda count: _is_whole(count, 1), "a whole number from 1 up")
            max_epochs = int(max_epochs)
        if task not in _TASKS:
            raise InputError(f"task must be one of {', '.join(_TASKS)}; got {task!r}.")
        return cls(
            int(seed),
            _by_name(_as_list("kernels", kernels)),
            _numbers("bandwidths", bandwidths, float, lambda width: 0 < width < math.inf, "a finite number above 0"),
            _numbers("noise", noise, float, lambda share: 0 <= share <= 1, "a share from 0 to 1, such as 0.3"),
            _numbers("sizes", sizes, int, lambda n: _is_whole(n, FEWEST_ROWS), f"a whole number from {FEWEST_ROWS} up"),
            _numbers("seeds", seeds, int, _is_seed, _SEED),
            max_epochs,
            bool(overfit),
            task,
        )

    @property
    def own_kernels(self) -> dict[str, Kernel]:
        return {name: kernel for name, kernel in self.kernels.items() if name not in KERNELS}


def _by_name(given: list[Any]) -> dict[str, Kernel]:
    """Name a built-in kernel as the command line does, and any other by its repr."""
    named: dict[str, Kernel] = {}
    for kernel in map(resolve_kernel, given):
        if kernel not in named.values():
            own = re.sub(_REPR_CLUTTER, r"\1", bracketed(kernel))
            name = next((name for name, usual in KERNELS.items() if usual == kernel), own)
            taken = name in named or KERNELS.get(name, kernel) != kernel
            named[f"{name} {len(named) + 1}" if taken else name] = kernel
    return named


def _numbers(name: str, given: Any, kind: type, is_valid: Callable[[Any], bool], expected: str) -> tuple[Any, ...]:
    values = _as_list(name, given)
    for value in values:
        _require(f"Each value of {name}", value, is_valid, expected)
    return tuple(sorted(set(map(kind, values))))


def _as_list(name: str, given: Any) -> list[Any]:
    if given is None:
        return []
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values:
        raise InputError(f"{name} is empty. Give one value or more, or leave it out.")
    return values


def _require(name: str, value: Any, is_valid: Callable[[Any], bool], expected: str) -> None:
    if not (isinstance(value, Real) and is_valid(value)):
        raise InputError(f"{name} must be {expected}; got {value!r}.")


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _is_seed(value: Any) -> bool:
    return _is_whole(value, 0) and value < 2**31
