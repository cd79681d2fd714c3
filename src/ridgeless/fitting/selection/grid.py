"""The bandwidths and ridges that may be chosen."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# The automatic ridges are in units of a typical weight times k(x, x). At the ends they are as good as 0 and infinity.
RIDGES = [0.0, *(10 ** (third / 3) for third in range(-30, 19))]
# An automatic bandwidth has this range, in median distances. At the wide end a kernel has reached its flat limit.
_NARROWEST = 2.0**-12
_WIDEST = 2.0**6


@dataclass(frozen=True)
class Grid:
    bandwidths: tuple[float, ...] | None  # They rise. None allows any power of two times `usual_bandwidth`.
    given_ridges: tuple[float, ...] | None
    usual_bandwidth: float
    ridge_unit: float
    per_target: bool
    # Each fourfold widening of an automatic bandwidth beyond the usual must gain this share of the loss.
    widening_penalty: float = 0.0

    @property
    def ridges(self) -> Tensor:
        values = self.given_ridges or [self.ridge_unit * ridge for ridge in RIDGES]
        return torch.tensor(values, dtype=torch.float64, device="cpu")

    def allows(self, bandwidth: float) -> bool:
        if self.bandwidths is not None:
            return bandwidth in self.bandwidths
        return _NARROWEST <= bandwidth / self.usual_bandwidth <= _WIDEST

    def penalty(self, bandwidth: float) -> float:
        """Return the factor by which a search multiplies this bandwidth's loss."""
        if self.bandwidths:
            return 1.0
        steps = max(math.log(bandwidth / self.usual_bandwidth, 4), 0)
        return (1 + self.widening_penalty) ** steps

    def narrower(self, bandwidth: float) -> float:
        """Return the next bandwidth down, or the same at the edge."""
        options = self.bandwidths or [bandwidth / 2]
        return max((other for other in options if other < bandwidth and self.allows(other)), default=bandwidth)

    def wider(self, bandwidth: float) -> float:
        """Return the next bandwidth up, for one below the usual. More rows do not call for a still flatter kernel."""
        if bandwidth >= self.usual_bandwidth:
            return bandwidth
        options = self.bandwidths or [bandwidth * 2]
        return min((other for other in options if other > bandwidth), default=bandwidth)

    def shifted(self, ridges: Tensor, factor: float) -> Tensor:
        """Return for each ridge the nearest that is at least `factor` away, or the last in that direction."""
        options = self.ridges
        if factor < 1:
            below = torch.searchsorted(options, ridges * factor, right=True) - 1
            return options[below.clamp(min=0)]
        # From 0, ridges far below the kernel's level would change nothing.
        after_zero = min(1e-4 * self.ridge_unit, float(options[-1]))
        wanted = torch.where(ridges > 0, ridges * factor, after_zero)
        above = torch.searchsorted(options, wanted)
        return options[above.clamp(max=len(options) - 1)]

    def edges(self, bandwidth: float, ridges: Tensor) -> list[str]:
        """Say where a better choice may lie outside the grid."""
        if self.given_ridges is None and (ridges == self.ridges[-1]).all():
            return ["The largest ridge scored best, so the model is nearly constant: X says little about y."]
        warnings = []
        if self.bandwidths is None and bandwidth < 2 * _NARROWEST * self.usual_bandwidth:
            warnings.append(f"The best bandwidth, {bandwidth:.3g}, is at the edge of the search. Give bandwidths.")
        for name, chosen, options in [
            ("bandwidth", [bandwidth], self.bandwidths),
            ("ridge", ridges.tolist(), self.given_ridges),
        ]:
            if not options or len(options) == 1:
                continue
            ends = {options[0], options[-1]} - {0}  # No grid could go below 0.
            edge = ends.intersection(chosen)
            if edge:
                warnings.append(f"The best {name}, {max(edge):.3g}, is at the edge of {name}s. Widen that grid.")
        return warnings
