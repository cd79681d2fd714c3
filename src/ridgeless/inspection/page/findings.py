"""What the page shows of a model's importances, its suspects, and its making."""

from collections import defaultdict

import numpy as np

from ridgeless.inspection import summary
from ridgeless.inspection.evidence import Evidence
from ridgeless.inspection.importances import on_given_rows, on_left_out_rows
from ridgeless.inspection.page.axes import Axis
from ridgeless.inspection.page.scores import Section
from ridgeless.inspection.suspects import as_in_file, find_suspects
from ridgeless.model.model import Model

_MOST_BARS = 15
_MOST_SUSPECTS = 10
# A suspect stands out above this score.
_NUMBER_SCORE_BAR = 5
_CLASS_SCORE_BAR = 0.9


def importances(model: Model, given: Evidence | None) -> Section:
    """Near duplicates get one bar between them."""
    if given is None:
        found = on_left_out_rows(model)
    else:
        known = np.arange(len(given.truth))
        if model.target.kind == "classes":
            known = np.flatnonzero(given.truth.any(axis=1))
        found = on_given_rows(model, given.x[known], given.truth[known])
    bars: list[Section] = []
    met: set[object] = set()
    for name, value, error, share, others in found.table.astype(object).itertuples(index=False):
        if name not in met:
            met |= {name, *others}
            bars.append({"names": [name, *others], "value": value, "margin": 2 * error, "clear": share > 0})
    clear = [bar for bar in bars if bar["clear"]]
    return {
        "bars": clear[:_MOST_BARS],
        "n_more": len(clear[_MOST_BARS:]),
        "idle": [bar for bar in bars if not bar["clear"]],
        "axis": Axis(0, max([bar["value"] + bar["margin"] for bar in clear], default=1)),
        "ranked": [bar["names"][0] for bar in clear],
        "n_tested": found.n_tested,
        "n_fitted": found.n_fitted,
        "score": found.score,
    }


def suspects(model: Model) -> Section:
    found = find_suspects(model)
    if model.target.kind == "labels":
        found["suggested"] = found["suggested"].round().clip(0, 1)
    differing = found[found["label"] != found["suggested"]]
    if model.target.kind == "classes":  # Every row of a rare class may differ, and yet be as usual.
        differing = differing[differing["score"] > 0.5]
    bar = _CLASS_SCORE_BAR if model.target.kind == "classes" else _NUMBER_SCORE_BAR
    return {
        "rows": as_in_file(differing[:_MOST_SUSPECTS], model).to_dict("records"),
        "count": int((differing["score"] > bar).sum()),
        "bar": bar,
        "n": len(found),
        "n_differing": len(differing),
        "in_file": model.data is not None and model.data.file_rows is not None,
    }


def making(model: Model) -> Section:
    n_held, n_features = model.function.rows.shape
    section = summary.of_fit(model) | {"n_held": n_held, "n_features": n_features}
    columns = summary.of_columns(model.inputs.encoding)
    for kind in ("columns", "dropped"):
        section[kind] = defaultdict(list)
        for name, decision in columns.get(kind, {}).items():
            section[kind][decision].append(name)
    return section | {"steps": [type(step).__name__ for step in model.inputs.scalers]}
