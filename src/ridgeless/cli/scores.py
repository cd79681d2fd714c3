"""What `evaluate` says of a model on rows with targets."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ridgeless.cli.batches import Batch
from ridgeless.cli.output import complain
from ridgeless.errors import some
from ridgeless.inspection import summary
from ridgeless.inspection.evidence import Evidence, given_evidence
from ridgeless.model.model import Model
from ridgeless.model.score import Score, Tally, confusion_matrix, score_numbers
from ridgeless.model.target import Classes
from ridgeless.tables.cells import Array, quote
from ridgeless.tables.labels import spell

Result = dict[str, Any]


def evaluation(model: Model, batches: Iterable[Batch]) -> Result:
    target = model.target
    labels: set[str] = set()

    def pairs() -> Iterator[tuple[Any, Array]]:
        for batch in batches:
            if isinstance(target, Classes) and batch.y.ndim == 1:
                labels.update(spell(batch.y, target.names))
            yield batch.x, batch.y

    evidence = given_evidence(model, pairs())
    score = evidence.score(model)
    result: Result = {"n_test": score.n_rows} | summary.of_aim(target)
    if not target.loss.is_squared:
        result |= {"test_loss": score.error, "baseline_loss": score.baseline_error}
        if target.loss.aims_at_quantile:
            result["share_below"] = np.mean(evidence.truth <= evidence.outputs)
        score = score_numbers(evidence.truth, evidence.outputs, evidence.weights, evidence.units)
    if not target.classifies:
        result["test_rmse"] = score.error
        result["mae"] = np.abs(evidence.outputs - evidence.truth).mean()
        result["r2"] = score.skill if score.baseline_error else np.nan
        result["baseline_rmse"] = score.baseline_error
        if evidence.bounds is not None:
            result["coverage"] = evidence.covered.mean()
        return result
    result["test_error"] = score.error
    if not isinstance(target, Classes):
        return result | {"label_error": np.mean((evidence.truth > 0) != (evidence.outputs > 0.5))}
    result["accuracy"] = score.skill
    result["baseline_error"] = score.baseline_error
    return result | _by_class(target, evidence, score, sorted(labels - set(target.names)))


def _by_class(target: Classes, evidence: Evidence, score: Score, unknown: list[str]) -> Result:
    names = target.names
    confusion = confusion_matrix(evidence.truth, target.chosen(evidence.outputs))
    if unknown:  # They share one row, since there may be as many as there are rows.
        complain("warning", f"The model has no class {some([*map(quote, unknown)])}. Those rows count as errors.")
        names.append(unknown[0] if len(unknown) == 1 else "(others)")
    confusion = confusion[: len(names), : len(names)]
    tally = Tally.of(confusion)
    result: Result = {"balanced_accuracy": np.nanmean(tally.recall), "macro_f1": np.nanmean(tally.f1)}
    if np.isfinite(score.log_loss):
        result |= {"log_loss": score.log_loss, "baseline_log_loss": score.baseline_log_loss}
    if np.isfinite(score.auc):
        result |= {"roc_auc": score.auc, "average_precision": score.average_precision}
    return result | {
        "classes": names,
        "precision": tally.precision,
        "recall": tally.recall,
        "f1": tally.f1,
        "confusion": confusion,
    }
