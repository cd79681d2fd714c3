"""What every kernel is."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.kernels.distance import squared_distances

# `print` shows a kernel's numbers to this many digits, and `repr` in full.
_DIGITS_SHOWN = 4
_QUOTED_OR_FLOAT = re.compile(r"""'[^']*'|"[^"]*"|(\d+\.\d+(?:e[+-]\d+)?)""")


class Kernel(ABC):
    """A positive definite function of two rows. Subclass it and write `tile`.

    Call a kernel on two arrays of rows for its matrix. Add it to, or multiply it by, another kernel or a number.
    """

    def __call__(self, x: Tensor, z: Tensor) -> Tensor:
        return self.tile(self.to_coordinates(_as_tensor(x)), self.to_coordinates(_as_tensor(z)))

    @abstractmethod
    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        """Evaluate the kernel on every pair of rows.

        Parameters
        ----------
        x : Tensor of shape (m, n_features)
        z : Tensor of shape (n, n_features)
            Rows to which the bandwidth, and the kernel's own scale and columns, are already applied.

        Returns
        -------
        Tensor of shape (m, n)
            A new tensor of k(xᵢ, zⱼ), with the dtype and the device of `x`.
        """

    def diagonal(self, x: Tensor) -> Tensor:
        """Return k(xᵢ, xᵢ), of shape (m,), for rows as `tile` takes them."""
        return torch.cat([self.tile(part, part).diagonal() for part in x.split(64)])

    def to_coordinates(self, x: Tensor) -> Tensor:
        """Apply the kernel's own scale and columns to rows. The map is linear."""
        return x

    def embedding(self, x: Tensor) -> Tensor:
        """Return coordinates of dense rows in which those that are near have the most alike values."""
        return self.to_coordinates(x)

    def at_bandwidth(self, bandwidth: float) -> "Kernel":
        """Return the kernel for rows that were divided by a bandwidth. Most need not know of it."""
        return self

    def check_rows(self, x: Any) -> None:  # noqa: B027 (most kernels take any row)
        """Raise an `InputError` if the kernel has no meaning for some of the user's rows."""

    def seen_columns(self) -> tuple[int, ...] | None:
        """Return the places of the columns on which k depends, or None for all."""
        return None

    def common_scale(self) -> float | None:
        """Return the one number by which `to_coordinates` divides all columns, or None if it does more."""
        return 1.0

    def coordinates_key(self) -> object:
        """Return a value that is equal for two kernels only if their `to_coordinates` are the same map."""
        return id(self)

    def has_own_scale(self) -> bool:
        """Say whether an automatic bandwidth is 1, because a scale or a period was given, or none is needed."""
        return self.needs_no_scale()

    def needs_no_scale(self) -> bool:
        """Say whether the kernel has no scale and no use for one, so that it leaves a sum's bandwidth to the rest."""
        return False

    def takes_sparse_rows(self) -> bool:
        """Say whether `tile` can do without dense rows."""
        return False

    def with_names(self, names: list[str] | None) -> "Kernel":
        """Return the same kernel with its columns by place, given the names of X's columns, if it has any."""
        return self

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that `with_arguments` can change, by name."""
        return {}

    def with_arguments(self, **changes: Any) -> "Kernel":
        """Return a kernel that differs in these arguments. A kernel itself never changes."""
        self._require_known(changes)
        return replace(self, **changes) if changes else self  # type: ignore[type-var]

    def is_stationary(self) -> bool:
        """Say whether k depends on x − z alone, so that the rows may be centred."""
        return False

    def matern_order(self) -> float:
        """Return the order ν of a Matérn kernel that is as smooth. The planner expects fewer passes at a low one."""
        return math.inf

    def __str__(self) -> str:
        return _QUOTED_OR_FLOAT.sub(_shortened, repr(self))

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return operate(other, "+", self)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return operate(other, "*", self)

    __radd__ = __add__
    __rmul__ = __mul__

    def _require_known(self, changes: dict[str, Any]) -> None:
        unknown = changes.keys() - self.arguments().keys()
        if unknown:
            raise InputError(f"{self} has no parameter {min(unknown)!r}. It has {list(self.arguments())}.")


@singledispatch
def operate(other: object, operator: str, kernel: Kernel) -> Kernel:
    """Return kernel + other or kernel * other. Combinations are kernels, so their module registers the operands."""
    return NotImplemented


class RadialKernel(Kernel):
    """A kernel that depends on ‖x − z‖₂ alone. Subclass it and write `profile`."""

    @abstractmethod
    def profile(self, squared_distance: Tensor) -> Tensor:
        """Evaluate the kernel at each squared distance. The compiled loops are derived from this formula.

        Parameters
        ----------
        squared_distance : Tensor of any shape
            It may be overwritten.

        Returns
        -------
        Tensor of the same shape
        """

    def slope(self, squared_distance: Tensor) -> Tensor:
        """Return the profile's derivative, and 0 at distance 0, where there may be a kink."""
        with torch.enable_grad(), copies_for_autograd():
            at = squared_distance.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self.profile(at.clone()).sum(), at)
        return slope.masked_fill_(squared_distance == 0, 0)

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        return self.profile(squared_distances(x, z))

    def diagonal(self, x: Tensor) -> Tensor:
        return self.profile(x.new_zeros(len(x)))

    def is_stationary(self) -> bool:
        return True

    def takes_sparse_rows(self) -> bool:
        return True


def is_profile_only(kernel: Kernel) -> bool:
    """Say whether the profile is the whole formula. A radial kernel's subclass may have its own `tile`."""
    return type(kernel).tile is RadialKernel.tile


def copies_for_autograd() -> torch.autograd.graph.saved_tensors_hooks:
    """Make autograd keep copies of what it needs, because kernels work in place."""
    return torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved)


def _shortened(match: re.Match[str]) -> str:
    if match[1] is None:
        return match[0]
    rounded = float(f"{float(match[1]):.{_DIGITS_SHOWN}g}")
    return f"{rounded:g}"


def _as_tensor(rows: Any) -> Tensor:
    """A tensor stays where it is, whatever torch's default device."""
    return rows if isinstance(rows, Tensor) else torch.as_tensor(rows, device="cpu")
