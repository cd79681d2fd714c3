"""A weighted average of a few kernel machines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ridgeless.engine.context import Context
from ridgeless.engine.report import FitReport
from ridgeless.kernels.combination import Combination
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.expansion import Array, Expansion
from ridgeless.model.few_rows import are_few, scores_of_few
from ridgeless.model.function import Equations, Function, Reduction
from ridgeless.model.link import Link, class_scores
from ridgeless.model.machine import Machine
from ridgeless.model.resources import Resources
from ridgeless.model.transform import Transform


@dataclass(frozen=True, eq=False)
class Member:
    """One machine of an average.

    Attributes
    ----------
    name : "smooth", "steep" or "tuned"
    ridge : float
    machine : Machine
        Its function of the features, which gives the transformed target, or scores of the classes.
    report : FitReport
    error_size : float
        For a quantile, the usual size of the errors, in which the kink of its loss is rounded off.
    """

    name: str
    machine: Machine
    report: FitReport
    error_size: float = 0.0

    @property
    def ridge(self) -> float:
        return float(self.machine.posterior.ridges[0])

    @property
    def metric(self) -> ScaledKernel:
        """The first term of its kernel, which is radial, and whose scales say how much each column counts."""
        kernel = self.machine.expansion.kernel
        formula = kernel.formula
        while isinstance(formula, Combination):
            formula = formula.left
        return replace(kernel, formula=formula)


@dataclass(frozen=True, eq=False)
class Mixture:
    """How the members' scores become one. Numbers are averaged under a `transform`, and classes add their logits."""

    weights: Array
    links: list[Link]  # For classes, each member has one.
    transform: Transform | None

    def total(self, scores: Sequence[Tensor], weights: Tensor | None = None) -> Tensor:
        """Return the mean of the transformed target, or the classes' logits, from each member's scores."""
        if weights is None:
            weights = scores[0].new_tensor(self.weights)
        if self.transform is not None:
            return torch.stack(list(scores), dim=-1) @ (weights / weights.sum())
        logits = [link.logits(own) for link, own in zip(self.links, scores, strict=True)]
        return torch.stack(logits, dim=-1) @ weights

    def outputs(self, scores: Sequence[Tensor]) -> Tensor:
        total = self.total(scores)
        return total.softmax(-1) if self.transform is None else self.transform.inverse(total)

    def scores(self, scores: Sequence[Tensor]) -> Tensor:
        """Return the average's own scores. For classes these are the probabilities, on the scale of the columns."""
        outputs = self.outputs(scores)
        return class_scores(outputs) if self.transform is None else outputs

    def of_members(self, places: list[int]) -> Self:
        links = [self.links[place] for place in places] if self.links else []
        return replace(self, weights=self.weights[places], links=links)

    def alone(self) -> Self:
        """Return the mixture of the first member by itself."""
        return replace(self, weights=np.ones(1), links=self.links[:1])


@dataclass(frozen=True, eq=False)
class Average(Function):
    """The heaviest member comes first, and stands for the average wherever one machine must."""

    members: list[Member]
    mixture: Mixture

    @property
    def heaviest(self) -> Machine:
        return self.members[0].machine

    @property
    def shares(self) -> Array:
        return self.mixture.weights / self.mixture.weights.sum()

    @property
    def rows(self) -> Array:
        return self.heaviest.rows

    @property
    def equations(self) -> Equations:
        return self.heaviest.equations

    @property
    def main_expansion(self) -> Expansion:
        return self.heaviest.expansion

    @property
    def metric(self) -> ScaledKernel:
        return self.members[0].metric

    def member_scores(self, x: Array, resources: Resources) -> list[Tensor]:
        if resources.budget is None and are_few(self.main_expansion, x):  # What that keeps is in no budget.
            return [scores_of_few(member.machine.expansion, x) for member in self.members]
        context = self.context(resources)
        return [torch.from_numpy(member.machine.expansion.predict(x, context)) for member in self.members]

    def scores(self, x: Array, resources: Resources, then: Reduction = np.asarray) -> Array:
        return then(self.mixture.scores(self.member_scores(x, resources)).numpy())

    def std(self, x: Array, resources: Resources) -> Array:
        """Return the heaviest member's deviation, in the target's units."""
        std = self.heaviest.std(x, resources)
        transform = self.mixture.transform
        return std if transform is None else std * transform.slope(self.scores(x, resources))

    def to_module(self) -> nn.Sequential:
        return nn.Sequential(_AverageModule(self))

    def context(self, resources: Resources) -> Context:
        return self.heaviest.context(resources)

    def free_memory(self) -> None:
        self.heaviest.free_memory()


class _AverageModule(nn.Module):
    def __init__(self, average: Average) -> None:
        super().__init__()
        self.members = nn.ModuleList(member.machine.to_module() for member in average.members)
        self.mixture = average.mixture

    def forward(self, x: Tensor) -> Tensor:
        return self.mixture.scores([member(x) for member in self.members])
