"""The rows and the units in which a search judges its candidates, and the way back to the examples."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor

from ridgeless.engine.problem import standardise
from ridgeless.fitting.holdout import Holdout, random_order, random_rank
from ridgeless.fitting.rows import Array, pool
from ridgeless.fitting.selection.samples import Sample, Split
from ridgeless.fitting.training import Training


@dataclass(frozen=True)
class TargetUnits:
    """In these units, the mean squared error is 1 − R²."""

    offset: Array
    scale: Array

    @classmethod
    def of(cls, training: Training) -> "TargetUnits":
        rows = training.rows
        offset, norm = (part.cpu().numpy() for part in standardise(training.problem.targets, True))
        peak = np.where(norm > 0, norm, 1)
        unit = (rows.targets - offset) / peak
        variance = np.average((unit - np.average(unit, 0, rows.weights)) ** 2, 0, rows.weights)
        scale = np.sqrt(variance) * peak
        if rows.examples.target.classifies:  # The columns share their units.
            scale[:] = np.sqrt(np.mean(scale**2))
        scale = np.where(scale > 0, scale, np.abs(offset) + (offset == 0))
        return cls(offset * training.problem.fit_intercept, scale)

    def __call__(self, targets: Array) -> Array:
        return (targets - self.offset) / self.scale


def judging_order(training: Training) -> Array:
    """Order the distinct rows as every search holds them out, so that models can be compared on the same ones."""
    return random_rank(training.rows.x, check_random_state(training.settings.context.seed)).argsort()


def judging_splits(training: Training, holdout: Holdout, rank: Array, units: TargetUnits) -> list[Split]:
    rows = training.rows
    examples = rows.examples
    device = training.settings.context.device
    stand_ins = holdout.stand_ins(rows)

    def sample(ids: Array, index: Array, targets: Array, weights: Array) -> Sample:
        values = (torch.tensor(part, device=device) for part in (units(targets), weights, weights))
        unordered = Sample(torch.from_numpy(index), torch.from_numpy(ids), *values)
        return unordered[torch.from_numpy(random_order(rank[index], targets))]

    def distinct(places: Array) -> Sample:
        index, targets, weights = pool(stand_ins[places], examples.targets[places], examples.weights[places])
        return sample(index, index, targets, weights)

    def each(places: Array) -> Sample:
        return sample(places, stand_ins[places], examples.targets[places], examples.weights[places])

    if holdout.folds:
        return [Split(distinct(train), each(test)) for train, test in holdout.folds]
    return [Split(sample(*holdout.observations(rows)))]


def example_scores(ids: Tensor, predictions: Tensor, training: Training, holdout: Holdout, units: TargetUnits) -> Array:
    """Folds test the examples, and leave-one-out tests their units."""
    scores = np.full(training.rows.examples.targets.shape, np.nan)
    scores[ids.numpy()] = predictions.cpu().numpy() * units.scale + units.offset
    return scores if holdout.folds else scores[holdout.units_of(training.rows)]
