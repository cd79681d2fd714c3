"""A machine in which each column of scores has its own weight for each term of the kernel."""

import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from ridgeless.kernels.combination import terms_of
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.function import Equations, Function, Reduction
from ridgeless.model.machine import Machine
from ridgeless.model.resources import Resources


def weighted(kernel: ScaledKernel, weights: Array) -> ScaledKernel:
    pairs = zip(terms_of(kernel.formula), weights.tolist(), strict=True)
    return replace(kernel, formula=reduce(operator.add, (term * weight for term, weight in pairs)))


def by_weights(term_weights: Array) -> list[tuple[Array, Array]]:
    """List each distinct set of weights, with the places of the columns that have it."""
    distinct, places = np.unique(term_weights, axis=1, return_inverse=True)
    return [(weights, np.flatnonzero(places == place)) for place, weights in enumerate(distinct.T)]


@dataclass(frozen=True, eq=False)
class Banded(Function):
    """Column c is that of the `unweighted` machine with the kernel Σₜ term_weights[t, c]·kₜ in place of Σₜ kₜ."""

    unweighted: Machine
    term_weights: Array

    @property
    def rows(self) -> Array:
        return self.unweighted.rows

    @property
    def main_expansion(self) -> Expansion:
        return self.unweighted.expansion

    @property
    def equations(self) -> Equations:
        """One machine with the mean weights stands for all."""
        equations = self.unweighted.equations
        return replace(equations, kernel=weighted(equations.kernel, self.term_weights.mean(1)))

    def equations_of(self, column: int) -> Equations:
        equations = self.unweighted.equations
        return replace(equations, kernel=weighted(equations.kernel, self.term_weights[:, column]))

    @property
    def expansions(self) -> list[Expansion]:
        """One for each term. They add up to the function, and the first has the trend."""
        whole = self.unweighted.expansion
        pairs = zip(terms_of(whole.kernel.formula), self.term_weights, strict=True)
        first, *others = (replace(whole.with_formula(term), coef=whole.coef * weights) for term, weights in pairs)
        return [replace(first, intercept=whole.intercept, slopes=whole.slopes), *others]

    def scores(self, x: Array, resources: Resources, then: Reduction = np.asarray) -> Array:
        context = resources.context()
        return then(reduce(operator.iadd, (part.predict(x, context) for part in self.expansions)))

    def std(self, x: Array, resources: Resources) -> Array:
        """Each distinct set of weights and ridge costs a factor of K."""
        expansion = self.unweighted.expansion
        posterior = self.unweighted.posterior
        std = np.empty((x.shape[0], self.term_weights.shape[1]))
        for weights, columns in by_weights(self.term_weights):
            own = replace(expansion.columns(columns), kernel=weighted(expansion.kernel, weights))
            process = replace(posterior, amplitudes=posterior.amplitudes[columns], ridges=posterior.ridges[columns])
            std[:, columns] = process.predictive_std(own, x, resources.context())
        return std

    def to_module(self) -> nn.Sequential:
        return nn.Sequential(_Sum(part.to_module() for part in self.expansions))


class _Sum(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([network(x) for network in self]).sum(0)
