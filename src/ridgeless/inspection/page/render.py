"""Gather the sections and fill the templates. A section that the model does not allow gives way to the reason."""

import importlib.metadata
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from ridgeless.errors import InputError
from ridgeless.inspection import summary
from ridgeless.inspection.evidence import COVERAGE, Evidence, left_out_evidence, share_seen
from ridgeless.inspection.page import findings, scores
from ridgeless.inspection.page.axes import SHARES, number, percent, roughly
from ridgeless.inspection.page.effects import effects
from ridgeless.inspection.page.layout import page_environment, render_page
from ridgeless.inspection.page.reliability import reliability
from ridgeless.model.model import Model
from ridgeless.model.target import Classes
from ridgeless.tables.drift import Drift
from ridgeless.tables.escape import spell_controls

_SCORE_SECTIONS = {"numbers": scores.of_numbers, "classes": scores.of_classes, "labels": scores.of_labels}
_LONGEST_NAME = 60


@dataclass(frozen=True)
class PageTitles:
    """What the page calls the model and its data."""

    model_file: str
    data_file: str | None
    estimator: str
    release: str  # This release wrote the model's file.


def render(
    model: Model, given: Evidence | None, names: PageTitles, drift: Drift | None = None
) -> tuple[str, list[str]]:
    """Return the page, and the notes that the terminal should show too."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        found = sections(model, given)
    cautions = list(dict.fromkeys(str(warning.message) for warning in caught))
    found["making"] |= {"estimator": names.estimator, "writer": names.release}
    if drift is not None:
        found["drift"] = drift.frame().sort_values("size", ascending=False, kind="stable").to_dict("records")
    pages = page_environment("ridgeless.inspection.page")
    pages.filters |= {"number": number, "roughly": roughly, "percent": percent, "name": _name, "count": "{:,}".format}
    pages.tests["finite"] = math.isfinite
    version = importlib.metadata.version("ridgeless")
    pages.globals |= {"SHARES": SHARES, "COVERAGE": COVERAGE, "zip": zip, "version": version}
    values = found | {"model_name": names.model_file, "data_name": names.data_file, "cautions": cautions}
    page = render_page(pages, "page.html.jinja", values)
    notes = [*dict.fromkeys(found["missing"].values()), *cautions]
    if found["seen"]:
        notes.append(f"{found['seen']:.0%} of the rows are the model's own training rows, so the scores flatter.")
    return page, notes


def sections(model: Model, given: Evidence | None) -> dict[str, Any]:
    """Each section is None if `missing` has the reason."""
    target = model.target
    own_score = None if model.validation is None else model.validation.score
    missing: dict[str, str] = {}
    found: dict[str, Any] = {
        "task": target.kind,
        "target": target.name,
        "loss": target.loss,
        "calibrated": target.calibrated,
        "making": findings.making(model),
        "missing": missing,
        "seen": 0,
        "scope": summary.of_validation(model).get("speaks_for", []),
        "giveaway": model.validation and model.validation.giveaway,
        "kept_score": np.nan if own_score is None else own_score.skill,
    }

    def add(name: str, make: Callable[[], Any]) -> Any:
        try:
            found[name] = make()
        except InputError as error:
            found[name] = None
            missing[name] = str(error)
        return found[name]

    evidence = add("evidence", lambda: given or left_out_evidence(model))
    if evidence is None:
        return found
    seen = 0 if given is None else share_seen(model, given)
    if seen > 0.5:
        found["seen"] = seen
    names = _output_names(model)
    found["names"] = names
    found["scores"] = _SCORE_SECTIONS[target.kind](model, evidence, names)
    found["is_weighted"] = np.ptp(evidence.weights) > 0
    add("reliability", lambda: reliability(model, evidence))
    ranking = add("importances", lambda: findings.importances(model, given))
    add("effects", lambda: effects(model, evidence, ranking["ranked"] if ranking else [], names))
    add("suspects", lambda: findings.suspects(model))
    return found


def _output_names(model: Model) -> list[str]:
    target = model.target
    if isinstance(target, Classes):
        return target.names
    if target.n_columns == 1:
        return [target.name or "the target"]
    word = "label" if target.classifies else "target"
    return [f"{word} {place}" for place in range(target.n_columns)]


def _name(name: Any, most: int = _LONGEST_NAME) -> Markup:
    """Set a user's text apart, so that its writing direction cannot reorder the sentence. A number is a position."""
    text = spell_controls(name) if isinstance(name, str) else f"column {name}"
    if len(text) <= most:
        return Markup("<bdi>{}</bdi>").format(text)
    # Long names often differ only at their ends.
    return Markup('<bdi title="{}">{}…{}</bdi>').format(text, text[: most * 2 // 3], text[-most // 3 + 1 :])
