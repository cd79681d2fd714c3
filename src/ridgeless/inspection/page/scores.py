"""How well the model did on the evidence, beside a baseline that ignores every column."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from ridgeless.inspection.page.axes import Axis
from ridgeless.inspection.page.evidence import Evidence
from ridgeless.inspection.record import at_most
from ridgeless.tables.cells import Array
from ridgeless.tables.splits import standard_error

Section = dict[str, Any]

_DOTS = 1000
_PLOTS = 4
_WIDEST_MATRIX = 7
_MIX_UPS = 10


def of_numbers(evidence: Evidence, names: list[str]) -> Section:
    """The baseline answers the mean of these very rows, as in `fit` and `evaluate`."""
    shares = evidence.weights / evidence.weights.sum()
    targets = list[Section]()
    gains = []
    for name, truth, guess in zip(names, evidence.truth.T, evidence.outputs.T, strict=True):
        unit = np.abs([truth, guess]).max() or 1  # It avoids overflow.
        errors = (guess - truth) / unit
        spreads = (truth - shares @ truth) / unit * (np.ptp(truth) > 0)
        loss = shares @ errors**2
        variance = shares @ spreads**2
        target: Section = {"name": name, "r2": 1 - loss / variance if variance else np.nan}
        target |= {"rmse": unit * np.sqrt(loss), "baseline_rmse": unit * np.sqrt(variance)}
        target |= {"mae": unit * (shares @ np.abs(errors)), "baseline_mae": unit * (shares @ np.abs(spreads))}
        target["margin"] = unit * _margin(evidence, errors**2) / (2 * np.sqrt(loss) or 1)
        if len(targets) < _PLOTS:
            dots = np.column_stack([guess, truth])[at_most(np.arange(len(truth)), _DOTS)]
            target |= {"dots": dots.tolist(), "axis": Axis.around(dots)}
        targets.append(target)
        gains.append((spreads**2 - errors**2) / (variance or np.inf))
    known = [target["r2"] for target in targets if np.isfinite(target["r2"])]
    return {"targets": targets, "r2": np.mean(known or np.nan), "beats": _beats(evidence, np.mean(gains, axis=0))}


def of_classes(evidence: Evidence, names: list[str]) -> Section:
    truth = evidence.truth
    outputs = evidence.outputs
    shares = evidence.weights / evidence.weights.sum()
    known = truth.any(axis=1)
    actual = truth.argmax(axis=1)
    guess = outputs.argmax(axis=1)
    right = truth[np.arange(len(guess)), guess]
    commonest = int((shares @ truth).argmax())
    matrix = np.bincount((actual * len(names) + guess)[known], minlength=len(names) ** 2).reshape(len(names), -1)
    classes = _by_class(names, matrix.diagonal(), matrix.sum(axis=1), np.bincount(guess, minlength=len(names)))
    found = {"accuracy": shares @ right, "baseline": shares @ truth[:, commonest], "commonest": names[commonest]}
    found |= {"margin": _margin(evidence, right), "beats": _beats(evidence, right - truth[:, commonest])}
    recalls = [one["recall"] for one in classes if one["rows"]]
    found |= {"balanced": np.mean(recalls or np.nan), "baseline_balanced": 1 / (len(recalls) or np.nan)}
    found |= {"classes": classes, "n_unknown": int((~known).sum())}
    if len(names) == 2 and known.all() and matrix.sum(axis=1).all():
        found["auc"] = roc_auc_score(actual, outputs[:, 1], sample_weight=shares)
    if len(names) <= _WIDEST_MATRIX:
        return found | {"matrix": matrix.tolist()}
    wrong = np.argwhere((matrix > 0) & ~np.eye(len(names), dtype=bool))
    worst = wrong[np.argsort(-matrix[tuple(wrong.T)], kind="stable")[:_MIX_UPS]]
    return found | {"mix_ups": [(names[one], names[other], matrix[one, other]) for one, other in worst]}


def of_labels(evidence: Evidence, names: list[str]) -> Section:
    """The baseline gives each label its commoner answer."""
    truth = evidence.truth > 0
    guess = evidence.outputs > 0.5
    shares = evidence.weights / evidence.weights.sum()
    right = guess == truth
    plain = truth == (shares @ truth > 0.5)
    found = {"accuracy": shares @ right.mean(axis=1), "baseline": shares @ plain.mean(axis=1)}
    found |= {"all_right": shares @ right.all(axis=1), "baseline_all_right": shares @ plain.all(axis=1)}
    found |= {"margin": _margin(evidence, right.mean(axis=1))}
    found["beats"] = _beats(evidence, right.mean(axis=1) - plain.mean(axis=1))
    return found | {"classes": _by_class(names, (guess & truth).sum(axis=0), truth.sum(axis=0), guess.sum(axis=0))}


def _by_class(names: list[str], right: Array, actual: Array, predicted: Array) -> list[Section]:
    return [
        {"name": name, "rows": rows, "recall": hits / (rows or np.nan), "precision": hits / (calls or np.nan)}
        for name, hits, rows, calls in zip(names, right, actual, predicted, strict=True)
    ]


def _margin(evidence: Evidence, values: Array) -> float:
    """Return two standard errors of the mean."""
    return 2 * standard_error(values, evidence.clusters, evidence.weights)


def _beats(evidence: Evidence, gains: Array) -> str:
    gain = np.average(gains, weights=evidence.weights)
    return "clearly" if gain > _margin(evidence, gains) else "perhaps" if gain > 0 else "not"
