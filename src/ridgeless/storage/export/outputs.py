"""From scores to what an estimator's methods return."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ridgeless.errors import InputError
from ridgeless.estimators import GPClassifier
from ridgeless.fitting.average.machines import EnsembleMachine
from ridgeless.fitting.selection.calibration import KNEES
from ridgeless.storage.export.graph import Value
from ridgeless.tables.cells import Array


def add_outputs(model: Any, scores: Value) -> None:
    """Add `prediction`, and any `scores` and `probabilities`, from scores of shape (n_rows, n_columns)."""
    graph = scores.graph
    shape = ("rows", *model.dual_coef_.shape[1:])
    shaped = scores if shape[1:] else scores.then("Squeeze", [1])
    if not is_classifier(model):
        graph.output("prediction", shaped, float, shape, "the target")
        return
    multilabel = model.multilabel_values_ is not None
    by_sign = multilabel or not shape[1:]
    labels = as_tensor(model.multilabel_values_ if multilabel else model.classes_)
    chosen = shaped.then("Greater", 0.0).cast(np.int64) if by_sign else scores.then("ArgMax", axis=1, keepdims=0)
    meaning = "whether each label applies" if multilabel else "the class"
    graph.output("prediction", chosen.look_up(labels), labels.dtype, shape if multilabel else shape[:1], meaning)
    meaning = "the latent scores' mean" if isinstance(model, GPClassifier) else "as from decision_function"
    graph.output("scores", shaped, float, shape, meaning)
    if hasattr(model, "link_"):
        # A ±1 score stands for two on the scale of 0/1 columns.
        by_class = (shaped.then("Unsqueeze", [-1]) * np.array([-1.0, 1.0]) + 1.0) / 2.0 if by_sign else scores
        chances = (
            by_class if isinstance(model, EnsembleMachine) else linked(by_class, model.link_).then("Softmax", axis=-1)
        )
        chances = chances.then("Gather", 1, axis=2) if multilabel else chances
        graph.output("probabilities", chances, float, ("rows", len(model.classes_)), "in the order of the classes")


def as_tensor(labels: Array) -> Array:
    """Return labels in a type that ONNX has. Its text is NumPy's objects."""
    if all(isinstance(label, str) for label in labels):
        return labels.astype(object)
    plain = np.array(labels.tolist()) if labels.dtype == object else labels
    if plain.dtype.kind not in "biuf":
        raise InputError(f"Classes of the type {plain.dtype} cannot be exported. Fit numbers, booleans or text.")
    return plain


def linked(scores: Value, slopes: Array) -> Value:
    """Return the logits of scores that aim at 0 and 1."""
    bends = ((scores / knee).asinh() * slope for knee, slope in zip(KNEES, slopes[1:], strict=True))
    return sum(bends, scores * slopes[0])
