"""A kernel of places on the Earth."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.kernels.base import Kernel
from ridgeless.kernels.columns import ColumnKernel

EARTH_RADIUS = 6371.0088  # This is the mean radius, in km.
KM_EACH_DEGREE = EARTH_RADIUS * math.pi / 180


@dataclass(frozen=True, init=False, repr=False)
class OnSphere(ColumnKernel):
    """A kernel of the straight distance through the Earth, in km, between places that are given in degrees.

    Parameters
    ----------
    kernel : Kernel
        It sees each place's three Cartesian coordinates, so its scale is in km.
    columns : pair of int or of str, optional
        The longitude, and then the latitude. By default they are X's only two columns.
    """

    kernel: Kernel = field(init=False)
    radius: float = field(default=EARTH_RADIUS, init=False)

    def __init__(self, kernel: Kernel, *, columns: Any = None) -> None:
        if not isinstance(kernel, Kernel):
            raise InputError(f"OnSphere takes a kernel, such as Matern32(); got {kernel!r}.")
        object.__setattr__(self, "kernel", kernel)
        self._set_arguments(columns=columns)

    def arguments(self) -> dict[str, Any]:
        return {"kernel": self.kernel, "columns": self.columns}

    def with_arguments(self, **changes: Any) -> Any:
        self._require_known(changes)
        return OnSphere(**self.arguments() | changes)

    def at_bandwidth(self, bandwidth: float) -> Kernel:
        """The sphere shrinks with the rows, so that a bandwidth is in km too."""
        shrunk = self.with_arguments()
        object.__setattr__(shrunk, "radius", self.radius / bandwidth)
        return shrunk

    def to_coordinates(self, x: Tensor) -> Tensor:
        """Return the arcs along the equator and along a meridian."""
        degrees = self._picked(x)
        if degrees.shape[1] != 2:
            raise InputError(f"{self} sees {degrees.shape[1]} column(s). Give it a longitude and a latitude.")
        return degrees * KM_EACH_DEGREE

    def cartesian(self, arcs: Tensor) -> Tensor:
        longitude, latitude = (arcs.double() / self.radius).T
        ring = self.radius * latitude.cos()
        return torch.stack([ring * longitude.cos(), ring * longitude.sin(), self.radius * latitude.sin()], dim=1)

    def check_rows(self, x: Any) -> None:
        places = self.columns or range(x.shape[1])
        if len(places) != 2 or max(places) >= x.shape[1]:
            return  # `to_coordinates` names that mistake.
        latitudes = abs(x[:, [places[1]]])
        if latitudes.max() > 90:
            raise InputError(
                f"{self} takes the longitude and then the latitude, in degrees, and X has a latitude of "
                f"±{latitudes.max():g}. Check the columns' order."
            )

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        # Float32 would place a row no better than to a metre.
        return self.kernel(self.cartesian(x), self.cartesian(z)).to(x.dtype)

    def diagonal(self, x: Tensor) -> Tensor:
        return self.kernel.diagonal(self.kernel.to_coordinates(self.cartesian(x))).to(x.dtype)

    def embedding(self, x: Tensor) -> Tensor:
        return self.kernel.embedding(self.cartesian(self.to_coordinates(x)))

    def common_scale(self) -> float | None:
        return None

    def has_own_scale(self) -> bool:
        return self.kernel.has_own_scale()

    def matern_order(self) -> float:
        return self.kernel.matern_order()
