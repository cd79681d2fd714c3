"""From scores to what an estimator's methods return."""

import numpy as np

from ridgeless.errors import InputError
from ridgeless.model.expansion import Array
from ridgeless.model.link import KNEES, Link
from ridgeless.model.model import Model
from ridgeless.model.target import Classes, Labels, Numbers
from ridgeless.storage.export.graph import Value
from ridgeless.storage.export.intervals import bounds
from ridgeless.storage.export.posterior import averaged_logits

_SIGNS = np.array([-1.0, 1.0])


def add_outputs(model: Model, x: Value, scores: Value, coverage: float | None) -> None:
    """Add `prediction`, and any `scores`, `probabilities`, `lower` and `upper`. The scores are (n_rows, n_columns)."""
    target = model.target
    graph = scores.graph
    shape: tuple[int | str, ...] = ("rows", *target.score_shape)

    def bounded(values: Value) -> Value:
        return values.clip(*target.bounds) if isinstance(target, Numbers) and target.bounds is not None else values

    def as_shown(values: Value) -> Value:
        return values if target.score_shape else values.then("Squeeze", [1])

    scores = bounded(scores)
    shaped = as_shown(scores)
    ends = () if coverage is None else bounds(model, x, scores, coverage)
    if isinstance(target, Labels):
        values = as_tensor(target.values)
        present = scores.then("Greater", 0.0).cast(np.int64)
        graph.output("prediction", present.look_up(values), values.dtype, shape, "whether each label applies")
    elif isinstance(target, Classes):
        classes = as_tensor(target.classes)
        if target.threshold is not None:
            second = _probabilities(target, scores).then("Gather", 1, axis=1)
            chosen = second.then("GreaterOrEqual", target.threshold).cast(np.int64)
        elif target.score_shape:
            chosen = scores.then("ArgMax", axis=1, keepdims=0)
        else:
            chosen = shaped.then("Greater", 0.0).cast(np.int64)
        graph.output("prediction", chosen.look_up(classes), classes.dtype, ("rows",), "the class")
    else:
        graph.output("prediction", shaped, float, shape, "the target")
        for name, end in zip(("lower", "upper"), ends, strict=False):
            graph.output(name, as_shown(bounded(end)), float, shape, f"a bound of the {coverage:.4g} interval")
        return

    is_latent = target.link is not None and target.link.averaged
    meaning = "the latent scores' mean" if is_latent else "as from decision_function"
    graph.output("scores", shaped, float, shape, meaning)
    linked = averaged_logits(model.function, x, scores) if is_latent else scores
    if target.calibrated and linked is not None:
        chances = _probabilities(target, linked)
        graph.output("probabilities", chances, float, ("rows", len(target.classes)), "in the order of the classes")


def logits(link: Link, scores: Value, n_columns: int) -> Value:
    """Return what `Link.logits` does."""
    if link.slopes is None:  # This is log σ(f), in a form that cannot overflow.
        both = scores * _SIGNS if n_columns == 1 else scores
        return both.then("Min", 0.0) - (both.then("Abs").then("Neg").then("Exp") + 1.0).then("Log")
    shares = _shares(scores, n_columns)
    bends = ((shares / knee).asinh() * slope for knee, slope in zip(KNEES, link.slopes[1:], strict=True))
    return sum(bends, shares * link.slopes[0])


def as_tensor(labels: Array) -> Array:
    """Return labels in a type that ONNX has. Its text is NumPy's objects."""
    if all(isinstance(label, str) for label in labels):
        return labels.astype(object)
    plain = np.array(labels.tolist()) if labels.dtype == object else labels
    if plain.dtype.kind not in "biuf":
        raise InputError(f"Classes of the type {plain.dtype} cannot be exported. Fit numbers, booleans or text.")
    return plain


def _probabilities(target: Classes | Labels, scores: Value) -> Value:
    if target.link is None:
        return _shares(scores, target.n_columns)
    if isinstance(target, Classes):
        return logits(target.link, scores, target.n_columns).then("Softmax", axis=-1)
    pairs = logits(target.link, scores.then("Unsqueeze", [-1]), 1).then("Softmax", axis=-1)
    return pairs.then("Gather", 1, axis=2)


def _shares(scores: Value, n_columns: int) -> Value:
    return (scores * _SIGNS + 1.0) / 2.0 if n_columns == 1 else scores
