"""The kernel of a table, as a function of the logarithms that are learned.

It is a sum: a radial kernel of the columns, a Gaussian and a linear one of their ramps, and a kernel for each block.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ridgeless.fitting.learning.gram import LinearGram, RadialGram
from ridgeless.kernels import Gaussian, Kernel, Linear, Matern32
from ridgeless.kernels.columns import ColumnKernel
from ridgeless.kernels.ramps import OnRamps, Ramps

# The logarithms are those of each column's weight in three terms, of each ramp's weight, and of each term's overall
# weight and amplitude. Their normal priors have these deviations.
_DEVIATIONS = 1.5, 0.45, 2.0, 3.0


class TableTerm(NamedTuple):
    """amplitude·formula(weights ∘ inputs), where the inputs are some columns or, with None, the ramps."""

    formula: ColumnKernel
    columns: list[int] | None
    weights: Tensor
    amplitude: Tensor

    def matrix(self, z: Tensor) -> Tensor:
        """Return the term's K for its weighted inputs. The linear term's amplitude is always 1."""
        if isinstance(self.formula, Linear):
            return LinearGram.apply(z)
        return self.amplitude * RadialGram.apply(z, self.formula)


@dataclass(frozen=True)
class TableKernel:
    radial: ColumnKernel
    ramps: Ramps
    blocks: list[list[int]]
    owners: Tensor  # The columns of a block share one weight, so each column has the place of its own here.
    first_weights: list[Tensor]  # These are of the columns, of the ramps, and of each block.
    amplitude: float  # Each radial term begins with this.

    @classmethod
    def of(
        cls, x: Tensor, radial: ColumnKernel, ramps: Ramps, weights: Tensor, blocks: list[list[int]], amplitude: float
    ) -> Self:
        """Begin with the ramps' `weights`, and with lengths at which typical rows of x are 1 apart."""
        owners = np.arange(x.shape[1])
        places = x.new_tensor(ramps.columns, dtype=torch.int64)
        for block in blocks:
            owners[block] = block[0]
        # A column's weight is the 4-norm of its ramps' weights. One with no ramps gets about the mean.
        fourth_powers = x.new_zeros(x.shape[1]).index_add_(0, places, weights**4)
        reach = fourth_powers**0.25
        reach = reach.where(reach > 0, reach.mean().clamp(min=0.3))
        first_weights = [_normalised(x, reach), _normalised(ramps(x), weights)]
        first_weights += [_normalised(x[:, block], reach[block]) for block in blocks]
        return cls(radial, ramps, blocks, torch.from_numpy(owners).to(x.device), first_weights, amplitude)

    @property
    def deviations(self) -> Tensor:
        """The prior's deviation for each logarithm. Its mean is 0."""
        like = self.first_weights[0]
        groups = [like.new_full((size,), value) for size, value in zip(self._sizes, _DEVIATIONS, strict=True)]
        return torch.cat(groups)

    def terms(self, logs: Tensor) -> list[TableTerm]:
        by_column, by_ramp, by_term, amplitudes = logs.exp().split(self._sizes)
        by_column = by_column.view(3, -1)
        amplitudes = self.amplitude * amplitudes
        own = self.first_weights[0] * by_term[0] * by_column[0, self.owners]
        found = [TableTerm(self.radial, list(range(len(own))), own, amplitudes[0])]
        if self.ramps.columns:
            on_ramps = self.first_weights[1] * by_column[1:, list(self.ramps.columns)] * by_ramp
            found.append(TableTerm(Gaussian(), None, by_term[1] * on_ramps[0], amplitudes[1]))
            found.append(TableTerm(Linear(), None, 0.7 * by_term[2] * on_ramps[1], torch.ones_like(amplitudes[2])))
        for place, (block, weights) in enumerate(zip(self.blocks, self.first_weights[2:], strict=True), 3):
            found.append(TableTerm(Matern32(), block, by_term[place] * weights, amplitudes[place]))
        return found

    def inputs(self, logs: Tensor, x: Tensor) -> Iterator[tuple[TableTerm, Tensor]]:
        """Yield each term with its weighted inputs for these rows."""
        ramps = self.ramps(x)
        for term in self.terms(logs):
            inputs = ramps if term.columns is None else x[:, term.columns]
            yield term, inputs * term.weights

    def matrix(self, logs: Tensor, x: Tensor) -> Tensor:
        """Return K(x, x), which is differentiable in the logarithms."""
        return reduce(add, (term.matrix(z) for term, z in self.inputs(logs, x)))

    def frozen(self, logs: Tensor) -> Kernel:
        """Return the kernel at these logarithms, made of the public ones."""
        parts: list[Kernel] = []
        ramp_parts: list[Kernel] = []
        for term in self.terms(logs):
            scale = term.weights.reciprocal().tolist()
            part: Kernel = term.formula.with_arguments(scale=scale, columns=term.columns)
            if term.amplitude != 1:
                part = part * term.amplitude.item()
            if term.columns is None:
                ramp_parts.append(part)
            else:
                parts.append(part)
        if ramp_parts:
            parts.append(OnRamps(reduce(add, ramp_parts), self.ramps))
        return reduce(add, parts)

    @property
    def _sizes(self) -> list[int]:
        return [3 * len(self.owners), len(self.ramps.columns), 3 + len(self.blocks), 3 + len(self.blocks)]


def _normalised(x: Tensor, weights: Tensor) -> Tensor:
    """Scale the weights so that the mean squared distance between rows is 1."""
    centred = (x - x.mean(0)) * weights
    mean_square_distance = 2 * centred.square().mean(0).sum()
    return weights / mean_square_distance.sqrt().clamp(min=1e-6)
