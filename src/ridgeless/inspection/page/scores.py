"""How well the model did on the evidence, beside a baseline that ignores every column."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from ridgeless.inspection.decisions import Cuts, rarer_class
from ridgeless.inspection.evidence import Evidence
from ridgeless.inspection.page.axes import Axis
from ridgeless.model.expansion import Array
from ridgeless.model.model import Model
from ridgeless.model.score import Tally, confusion_matrix, log_losses, score_numbers, standard_error
from ridgeless.model.target import Classes
from ridgeless.model.training_rows import at_most

Section = dict[str, Any]

_MOST_DOTS = 1000
_MOST_PLOTS = 4
_WIDEST_MATRIX = 7
_MOST_MIX_UPS = 10
_MARGIN_IN_STANDARD_ERRORS = 2
_CURVE_POINTS = 100
_LISTED_THRESHOLDS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9)


def of_numbers(model: Model, evidence: Evidence, names: list[str]) -> Section:
    weights = evidence.weights
    targets: list[Section] = []
    gains = []
    for name, truth, guess in zip(names, evidence.truth.T, evidence.outputs.T, strict=True):
        score = score_numbers(truth[:, None], guess[:, None], weights, evidence.units)
        spread = score.baseline_error
        deviations = (truth - np.average(truth, weights=weights)) * (spread > 0)
        target: Section = {
            "name": name,
            "r2": score.skill if spread else np.nan,
            "rmse": score.error,
            "baseline_rmse": spread,
            "mae": np.average(np.abs(guess - truth), weights=weights),
            "baseline_mae": np.average(np.abs(deviations), weights=weights),
            "margin": _MARGIN_IN_STANDARD_ERRORS * score.standard_error,
        }
        if len(targets) < _MOST_PLOTS:
            dots = np.column_stack([guess, truth])[at_most(np.arange(len(truth)), _MOST_DOTS)]
            target |= {"dots": dots.tolist(), "axis": Axis.around(dots)}
        targets.append(target)
        unit = spread or np.inf
        gains.append((deviations / unit) ** 2 - ((guess - truth) / unit) ** 2)
    known = [target["r2"] for target in targets if np.isfinite(target["r2"])]
    section = {"targets": targets, "r2": np.mean(known or np.nan), "beats": _beats(evidence, np.mean(gains, axis=0))}
    return section if model.target.loss.is_squared else section | _in_own_loss(model, evidence)


def _in_own_loss(model: Model, evidence: Evidence) -> Section:
    loss = model.target.loss
    truth = evidence.truth
    gains = loss.of_baseline(truth, evidence.weights) - loss.of_rows(truth, evidence.outputs)
    below = np.average(truth[:, 0] <= evidence.outputs[:, 0], weights=evidence.weights)
    score = evidence.score(model)
    margin = _MARGIN_IN_STANDARD_ERRORS * score.standard_error
    return {"own": score, "margin": margin, "below": below, "beats": _beats(evidence, gains)}


def of_classes(model: Model, evidence: Evidence, names: list[str]) -> Section:
    truth = evidence.truth
    score = evidence.score(model)
    assert isinstance(model.target, Classes)
    chosen = model.target.chosen(evidence.outputs)
    right = truth[np.arange(len(truth)), chosen]
    commonest = int((evidence.weights @ truth).argmax())
    with_unknown = confusion_matrix(truth, chosen)
    matrix = with_unknown[:-1, :-1]
    classes = _by_class(names, Tally.of(with_unknown))
    recalls = [one["recall"] for one in classes if one["rows"]]
    section = {
        "accuracy": score.skill,
        "baseline": 1 - score.baseline_error,
        "commonest": names[commonest],
        "margin": _MARGIN_IN_STANDARD_ERRORS * score.standard_error,
        "beats": _beats(evidence, right - truth[:, commonest]),
        "balanced": np.mean(recalls or np.nan),
        "baseline_balanced": 1 / (len(recalls) or np.nan),
        "classes": classes,
        "n_unknown": int(with_unknown[-1].sum()),
    }
    if np.isfinite(score.log_loss):  # Always answering "no" is hard to beat by accuracy, if "yes" is rare.
        shares = np.average(truth, axis=0, weights=evidence.weights)
        section["beats"] = _beats(evidence, log_losses(truth, shares) - log_losses(truth, evidence.outputs))
        section |= {"log_loss": score.log_loss, "baseline_log_loss": score.baseline_log_loss}
        if np.isfinite(score.average_precision):
            section |= {"average_precision": score.average_precision, "rarer_share": shares.min()}
    if len(names) == 2 and not section["n_unknown"] and len(recalls) == 2:
        section["auc"] = roc_auc_score(truth[:, 1], evidence.outputs[:, 1], sample_weight=evidence.weights)
        if model.target.calibrated:
            section["cuts"] = _cuts(evidence, model.target.threshold or 0.5)
    if len(names) <= _WIDEST_MATRIX:
        return section | {"matrix": matrix.tolist()}
    wrong = np.argwhere((matrix > 0) & ~np.eye(len(names), dtype=bool))
    worst = wrong[np.argsort(-matrix[tuple(wrong.T)], kind="stable")[:_MOST_MIX_UPS]]
    return section | {"mix_ups": [(names[one], names[other], matrix[one, other]) for one, other in worst]}


def _cuts(evidence: Evidence, in_use: float) -> Section:
    """Return the rarer class's precision and recall against the threshold. Each row counts once."""
    ones = np.ones(len(evidence.truth))
    chances = evidence.outputs[:, 1]
    rarer = rarer_class(evidence.truth, ones)

    def at(thresholds: Array) -> list[Section]:
        cuts = Cuts.of(thresholds, chances, evidence.truth[:, 1], ones, rarer)
        columns = {"threshold": thresholds, "precision": cuts.precision, "recall": cuts.recall, "rows": cuts.flagged}
        return pd.DataFrame(columns).astype({"rows": int}).to_dict("records")

    steps = np.linspace(0, 1, _CURVE_POINTS + 1)
    curve = at(np.union1d(steps, np.quantile(chances, steps)))
    return {"rarer": rarer, "in_use": in_use, "curve": curve, "listed": at(np.union1d(_LISTED_THRESHOLDS, in_use))}


def of_labels(model: Model, evidence: Evidence, names: list[str]) -> Section:
    """The baseline gives each label its commoner answer."""
    weights = evidence.weights
    score = evidence.score(model)
    truth = evidence.truth > 0
    guess = evidence.outputs > 0.5
    right = (guess == truth).mean(axis=1)
    baseline_right = (truth == (np.average(truth, axis=0, weights=weights) > 0.5)).mean(axis=1)
    return {
        "accuracy": np.average(right, weights=weights),
        "baseline": np.average(baseline_right, weights=weights),
        "all_right": score.skill,
        "baseline_all_right": 1 - score.baseline_error,
        "margin": _margin(evidence, right),
        "beats": _beats(evidence, right - baseline_right),
        "classes": _by_class(names, Tally(truth.sum(axis=0), guess.sum(axis=0), (guess & truth).sum(axis=0))),
    }


def _by_class(names: list[str], tally: Tally) -> list[Section]:
    return [
        {"name": name, "rows": rows, "recall": recall, "precision": precision}
        for name, rows, recall, precision in zip(names, tally.actual, tally.recall, tally.precision, strict=False)
    ]


def _margin(evidence: Evidence, values: Array) -> float:
    return _MARGIN_IN_STANDARD_ERRORS * standard_error(values, evidence.units, evidence.weights)


def _beats(evidence: Evidence, gains: Array) -> str:
    gain = np.average(gains, weights=evidence.weights)
    if gain > _margin(evidence, gains):
        return "clearly"
    return "perhaps" if gain > 0 else "not"
