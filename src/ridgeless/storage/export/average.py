"""An average of machines as a graph."""

import numpy as np

from ridgeless.model.average import Mixture
from ridgeless.model.expansion import Array
from ridgeless.storage.export.graph import Value
from ridgeless.storage.export.outputs import logits


def mixed(mixture: Mixture, scores: list[Value], n_columns: int) -> Value:
    """Return what `Mixture.scores` does."""
    transform = mixture.transform
    if transform is None:
        own_logits = [logits(link, own, n_columns) for link, own in zip(mixture.links, scores, strict=True)]
        chances = _weighted_sum(own_logits, mixture.weights).then("Softmax", axis=-1)
        return chances @ np.array([[-1.0], [1.0]]) if n_columns == 1 else chances
    total = _weighted_sum(scores, mixture.weights / mixture.weights.sum()) + transform.offset
    if transform.name == "none":
        return total
    total = total.clip(transform.low, transform.high)
    inverse = total.then("Exp") if transform.name == "logarithm" else total * total
    return inverse * transform.factor - transform.shift


def _weighted_sum(values: list[Value], weights: Array) -> Value:
    first, *others = (value * weight for value, weight in zip(values, weights, strict=True))
    return sum(others, first)
