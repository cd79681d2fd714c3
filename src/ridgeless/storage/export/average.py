"""An average of machines as a graph."""

from functools import reduce
from operator import add

import numpy as np

from ridgeless.fitting.average.mixture import Mixture
from ridgeless.storage.export.graph import Value
from ridgeless.storage.export.outputs import linked
from ridgeless.tables.cells import Array


def mixed(mixture: Mixture, scores: list[Value], columns: int) -> Value:
    """Return the estimator's scores from its members', which have so many `columns`."""
    if (transform := mixture.transform) is not None:
        total = reduce(add, map(Value.__mul__, scores, mixture.weights / mixture.weights.sum()))
        if transform.name == "none":
            return total
        total = total.then("Max", transform.low).then("Min", transform.high)
        return (
            total.then("Exp") if transform.name == "logarithm" else total * total
        ) * transform.factor - transform.shift
    logits = (_logits(own, link, columns) for own, link in zip(scores, mixture.links, strict=True))
    chances = reduce(add, map(Value.__mul__, logits, mixture.weights)).then("Softmax", axis=-1)
    return chances @ np.array([[-1.0], [1.0]]) if columns == 1 else chances


def _logits(scores: Value, link: Array | None, columns: int) -> Value:
    both = scores * np.array([-1.0, 1.0]) if columns == 1 else scores
    if link is None:  # This is log σ(f), in a form that cannot overflow.
        return both.then("Min", 0.0) - (both.then("Abs").then("Neg").then("Exp") + 1.0).then("Log")
    return linked((both + 1.0) / 2.0 if columns == 1 else both, link)
