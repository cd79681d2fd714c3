"""What the page shows of a model's importances, its suspects, and its making."""

from collections import defaultdict

import numpy as np

from ridgeless.cli import summary
from ridgeless.cli.subjects import as_in_file
from ridgeless.inspection.importances import FITTED_ROWS, PREDICTIONS, on_given_rows, on_left_out_rows
from ridgeless.inspection.page.axes import Axis
from ridgeless.inspection.page.evidence import Evidence, task_of
from ridgeless.inspection.page.scores import Section
from ridgeless.inspection.subject import Subject
from ridgeless.inspection.suspects import find_suspects
from ridgeless.storage.files import Parts

_BARS = 15
_SUSPECTS = 10
# All shuffled rows together make about so many pairs with the model's own, which keeps a large model's report quick.
_PAIRS = 15 * 10**7
# A row stands out if its error is so many times the usual one, or if its class has this much doubt.
_TIMES = 5
_DOUBT = 0.9


def importances(subject: Subject, given: Evidence | None) -> Section:
    """Near duplicates get one bar between them."""
    rows = subject.geometry.rows.shape[0]
    predictions = min(_PAIRS // (rows if given else min(rows, FITTED_ROWS)), PREDICTIONS)
    if given is None:
        found = on_left_out_rows(subject, predictions)
    elif subject.classes is None:
        found = on_given_rows(subject, given.x, given.truth, predictions)
    else:
        known = np.flatnonzero(given.truth.any(axis=1))
        found = on_given_rows(subject, given.x[known], given.truth[known].argmax(axis=1), predictions)
    bars = list[Section]()
    met = set[object]()
    for name, value, error, share, others in found.table.astype(object).itertuples(index=False):
        if name not in met:
            met |= {name, *others}
            bars.append({"names": [name, *others], "value": value, "margin": 2 * error, "clear": share > 0})
    clear, idle = ([bar for bar in bars if bar["clear"] == wanted] for wanted in (True, False))
    axis = Axis(0, max([bar["value"] + bar["margin"] for bar in clear], default=1))
    section = {"bars": clear[:_BARS], "n_more": len(clear[_BARS:]), "idle": idle, "axis": axis}
    ranked = [name for bar in clear for name in bar["names"][:1]]
    return section | {"ranked": ranked, "n_tested": found.n_tested, "n_fitted": found.n_fitted, "score": found.score}


def suspects(model: Parts, subject: Subject) -> Section:
    found = find_suspects(subject)
    task = task_of(model)
    assert subject.record is not None
    if task == "labels":
        found["suggested"] = found["suggested"].round().clip(0, 1)
    doubtful = found[found["label"] != found["suggested"]]
    bar = _DOUBT if task == "classes" else _TIMES
    rows = as_in_file(doubtful[:_SUSPECTS], model, subject).to_dict("records")
    section = {"rows": rows, "count": int((doubtful["score"] > bar).sum()), "bar": bar, "n": len(found)}
    return section | {"n_differing": len(doubtful), "in_file": subject.record.file_rows is not None}


def making(model: Parts) -> Section:
    estimator = model.estimator
    columns = summary.of_columns(model.features)
    section = summary.of_fit(model) | {"n_held": estimator.X_fit_.shape[0], "n_features": estimator.X_fit_.shape[1]}
    for kind in ("columns", "dropped"):
        section[kind] = defaultdict(list)
        for name, decision in columns.get(kind, {}).items():
            section[kind][decision].append(name)
    section["steps"] = [type(step).__name__ for step in model.transformers if step is not model.features]
    return section | {"estimator": type(estimator).__name__, "writer": model.writer}
