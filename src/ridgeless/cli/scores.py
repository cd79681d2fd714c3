"""Metrics of a model on rows with targets, and its left-out score beside a trivial baseline."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import norm
from sklearn.base import is_classifier
from sklearn.metrics import roc_auc_score

from ridgeless.cli.batches import Batch
from ridgeless.cli.output import complain, some
from ridgeless.errors import InputError
from ridgeless.storage.files import Parts
from ridgeless.tables.cells import Array, quote
from ridgeless.tables.labels import spell

Result = dict[str, Any]


def class_names(model: Parts) -> list[str]:
    return spell(model.estimator.classes_, model.origin.labels).tolist()


def predictions(model: Parts, x: Any) -> Array:
    """Predict encoded rows. Labels come back as the user wrote them."""
    found = model.estimator.predict(x)
    return spell(found, model.origin.labels) if is_classifier(model.estimator) and found.ndim == 1 else found


def score(model: Parts, batches: Iterable[Batch], in_full: bool = False) -> Result:
    """`in_full` adds what needs probabilities or intervals, at the cost of a second prediction."""
    estimator = model.estimator
    classes = is_classifier(model.estimator)
    truths = []
    guesses = []
    extras = []
    for batch in batches:
        guesses.append(predictions(model, x := model.encode(batch.x)))
        truths.append(comparable(batch.y, guesses[-1], model))
        if in_full and (method := getattr(estimator, "predict_proba" if classes else "predict_interval", None)):
            extras.append(method(x))
    truth = np.concatenate(truths)
    guess = np.concatenate(guesses)
    extra = np.concatenate(extras) if extras else None
    if not classes:
        result = _of_numbers(truth, guess, extra)
    elif guess.ndim == 2:
        wrong = (truth > 0) != (guess > 0)
        result = {"test_error": wrong.any(axis=1).mean(), "label_error": wrong.mean()}
    else:
        result = _of_classes(truth, guess, class_names(model), extra)
    return {"n_test": len(truth)} | result


def left_out(estimator: Any, y: Array) -> Result:
    """The baseline always answers the commonest class, or the mean. Both are on the rows that were left out."""
    if not hasattr(estimator, "left_out_score_"):
        return {}
    known = ~np.isnan(estimator.left_out_predictions_.reshape(len(y), -1)[:, 0])
    result = {"n_left_out": int(known.sum()), "left_out_score": estimator.left_out_score_}
    y = y[known]
    if is_classifier(estimator):
        shares = pd.DataFrame(y).value_counts(normalize=True)
        right = 1 / len(shares) if estimator.class_weight == "balanced" else shares.max()
        return result | {"left_out_error": 1 - estimator.left_out_score_, "baseline_error": 1 - right}
    errors = estimator.left_out_predictions_[known] - y
    return result | {"left_out_rmse": _rms(errors), "baseline_rmse": _rms(y - y.mean(axis=0))}


def comparable(y: Array, guess: Array, model: Parts) -> Array:
    classes = is_classifier(model.estimator)
    if classes and guess.ndim == 1:
        one_hot = y.shape[1:] == model.estimator.classes_.shape and y.dtype.kind in "biuf"
        y = y.argmax(axis=1) if one_hot else y
        if y.ndim == 1:
            return spell(y, class_names(model))
    elif y.dtype.kind in "biuf" and y.size == guess.size:
        return y.reshape(guess.shape).astype(np.float64)
    raise InputError(
        f"The test targets are {y.dtype} {y.shape}, but the model predicts {'classes' if classes else 'numbers'} "
        f"{guess.shape}. Give both the same columns."
    )


def _of_numbers(truth: Array, guess: Array, intervals: Array | None) -> Result:
    rmse = _rms(guess - truth)
    spread = _rms(truth - truth.mean(axis=0))
    r2 = 1 - (rmse / spread) ** 2 if spread else np.nan
    result = {"test_rmse": rmse, "mae": np.abs(guess - truth).mean(), "r2": r2, "baseline_rmse": spread}
    if intervals is not None:
        result["coverage"] = np.mean((intervals[..., 0] <= truth) & (truth <= intervals[..., 1]))
    return result


def _of_classes(truth: Array, guess: Array, names: list[str], chances: Array | None) -> Result:
    if unknown := sorted(set(truth) - set(names)):
        complain("warning", f"The model has no class {some([*map(quote, unknown)])}. Those rows count as errors.")
    # All unknown labels share a row, since there may be as many as there are rows.
    labels = names + ([unknown[0] if len(unknown) == 1 else "(others)"] if unknown else [])
    rows, columns = (pd.Index(names).get_indexer(part) % len(labels) for part in (truth, guess))
    confusion = np.bincount(rows * len(labels) + columns, minlength=len(labels) ** 2).reshape(len(labels), -1)
    right = confusion.diagonal()
    actual = confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)
    with np.errstate(invalid="ignore"):  # A class that never occurs has no score.
        precision = right / predicted
        recall = right / actual
        f1 = 2 * right / (actual + predicted)
    result = {
        "test_error": np.mean(rows != columns),
        "accuracy": np.mean(rows == columns),
        "baseline_error": 1 - actual.max() / len(truth),
        "balanced_accuracy": np.nanmean(recall),
        "macro_f1": np.nanmean(f1),
    }
    if chances is not None and not unknown:
        result["log_loss"] = -np.log(chances[np.arange(len(rows)), rows].clip(min=1e-15)).mean()
        if len(names) == 2 and actual.all():
            result["roc_auc"] = roc_auc_score(rows, chances[:, 1])
    return result | {"classes": labels, "precision": precision, "recall": recall, "f1": f1, "confusion": confusion}


def _rms(values: Array) -> float:
    return float(norm(values.ravel().astype(np.float64)) / np.sqrt(values.size))  # SciPy's is safe from overflow
