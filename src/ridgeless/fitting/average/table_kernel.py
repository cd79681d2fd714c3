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


class Term(NamedTuple):
    """amplitude·formula(weights ∘ inputs), where the inputs are some columns or, with None, the ramps."""

    formula: ColumnKernel
    columns: list[int] | None
    weights: Tensor
    amplitude: Tensor


@dataclass(frozen=True)
class TableKernel:
    radial: ColumnKernel
    ramps: Ramps
    blocks: list[list[int]]
    owners: Tensor  # The columns of a block share one weight, so each column has the place of its own here.
    first: list[Tensor]  # These are the first weights: of the columns, of the ramps, and of each block.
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
        reach = x.new_zeros(x.shape[1]).index_add_(0, places, weights**4) ** 0.25
        reach = reach.where(reach > 0, reach.mean().clamp(min=0.3))
        first = [_unit(x, reach), _unit(ramps(x), weights), *(_unit(x[:, block], reach[block]) for block in blocks)]
        return cls(radial, ramps, blocks, torch.from_numpy(owners).to(x.device), first, amplitude)

    @property
    def deviations(self) -> Tensor:
        """The prior's deviation for each logarithm. Its mean is 0."""
        like = self.first[0]
        return torch.cat([like.new_full((size,), value) for size, value in zip(self._sizes, _DEVIATIONS, strict=True)])

    def terms(self, logs: Tensor) -> list[Term]:
        by_column, by_ramp, by_term, amplitudes = logs.exp().split(self._sizes)
        by_column = by_column.view(3, -1)
        amplitudes = self.amplitude * amplitudes
        own = self.first[0] * by_term[0] * by_column[0, self.owners]
        found = [Term(self.radial, list(range(len(own))), own, amplitudes[0])]
        if self.ramps.columns:
            on_ramps = self.first[1] * by_column[1:, list(self.ramps.columns)] * by_ramp
            found.append(Term(Gaussian(), None, by_term[1] * on_ramps[0], amplitudes[1]))
            found.append(Term(Linear(), None, 0.7 * by_term[2] * on_ramps[1], torch.ones_like(amplitudes[2])))
        for place, (block, first) in enumerate(zip(self.blocks, self.first[2:], strict=True), 3):
            found.append(Term(Matern32(), block, by_term[place] * first, amplitudes[place]))
        return found

    def inputs(self, logs: Tensor, x: Tensor) -> Iterator[tuple[Term, Tensor]]:
        """Yield each term with its weighted inputs for these rows."""
        ramps = self.ramps(x)
        for term in self.terms(logs):
            yield term, (ramps if term.columns is None else x[:, term.columns]) * term.weights

    def matrix(self, logs: Tensor, x: Tensor) -> Tensor:
        """Return K(x, x), which is differentiable in the logarithms."""
        parts = (
            LinearGram.apply(z)
            if isinstance(term.formula, Linear)
            else term.amplitude * RadialGram.apply(z, term.formula)
            for term, z in self.inputs(logs, x)
        )
        return reduce(add, parts)

    def frozen(self, logs: Tensor) -> Kernel:
        """Return the kernel at these logarithms, made of the public ones."""
        of_columns = list[Kernel]()
        of_ramps = list[Kernel]()
        for formula, columns, weights, amplitude in self.terms(logs):
            part = formula.with_arguments(scale=weights.reciprocal().tolist(), columns=columns)
            (of_ramps if columns is None else of_columns).append(part if amplitude == 1 else part * amplitude.item())
        return reduce(add, [*of_columns, OnRamps(reduce(add, of_ramps), self.ramps)] if of_ramps else of_columns)

    @property
    def _sizes(self) -> list[int]:
        return [3 * len(self.owners), len(self.ramps.columns), 3 + len(self.blocks), 3 + len(self.blocks)]


def _unit(x: Tensor, weights: Tensor) -> Tensor:
    """Scale the weights so that the mean squared distance between rows is 1."""
    return weights / (2 * ((x - x.mean(0)) * weights).square().mean(0).sum()).sqrt().clamp(min=1e-6)
