"""Gather the sections and fill the templates. A section that the model does not allow gives way to the reason."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from markupsafe import Markup

import ridgeless
from ridgeless.cli.scores import class_names
from ridgeless.cli.subjects import subject_of_parts
from ridgeless.errors import InputError
from ridgeless.files.escape import spell_controls
from ridgeless.inspection.page import findings, scores
from ridgeless.inspection.page.axes import SHARES, number, percent, roughly
from ridgeless.inspection.page.effects import effects
from ridgeless.inspection.page.evidence import COVERAGE, Evidence, left_out_evidence, share_seen, task_of
from ridgeless.inspection.page.layout import page_environment, render_page
from ridgeless.inspection.page.reliability import calibration, coverage, crossed_intervals
from ridgeless.inspection.page.scores import Section
from ridgeless.storage.files import Parts

_SCORERS = {"numbers": scores.of_numbers, "classes": scores.of_classes, "labels": scores.of_labels}
_LONGEST_NAME = 60


def render(model: Parts, given: Evidence | None, model_name: str, data_name: str | None) -> tuple[str, list[str]]:
    """Return the page, and the notes that the terminal should show too."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        found = sections(model, given)
    cautions = list(dict.fromkeys(str(warning.message) for warning in caught))
    pages = page_environment("ridgeless.inspection.page")
    pages.filters |= {"number": number, "roughly": roughly, "percent": percent, "name": _name, "count": "{:,}".format}
    pages.tests["finite"] = math.isfinite
    pages.globals |= {"SHARES": SHARES, "COVERAGE": COVERAGE, "zip": zip, "version": ridgeless.__version__}
    values = found | {"model_name": model_name, "data_name": data_name, "cautions": cautions}
    page = render_page(pages, "page.html.jinja", values)
    notes = [*dict.fromkeys(found["missing"].values()), *cautions]
    if found["seen"]:
        notes.append(f"{found['seen']:.0%} of the rows are the model's own training rows, so the scores flatter.")
    return page, notes


def sections(model: Parts, given: Evidence | None) -> dict[str, Any]:
    """Each section is None if `missing` has the reason."""
    estimator = model.estimator
    task = task_of(model)
    missing = dict[str, str]()
    subject = cache(lambda: subject_of_parts(model))
    found: dict[str, Any] = {"task": task, "target": model.origin.target, "making": findings.making(model)}

    def add(name: str, make: Callable[[], Any]) -> Any:
        try:
            found[name] = make()
        except InputError as error:
            found[name] = None
            missing[name] = str(error)
        return found[name]

    found |= {"missing": missing, "seen": 0, "kept_score": getattr(estimator, "left_out_score_", np.nan)}
    if (evidence := add("evidence", lambda: given or left_out_evidence(model, subject()))) is None:
        return found
    if given is not None and (seen := share_seen(model, given)) > 0.5:
        found["seen"] = seen

    def reliability() -> Section:
        if task != "numbers":
            return calibration(evidence, task)
        if not hasattr(estimator, "predict_interval"):
            raise InputError(
                "This model gives no intervals to check. One that is tuned on left-out rows does, as from ridgeless "
                "fit without both --bandwidth and --ridge."
            )
        if evidence.intervals is not None:
            return coverage(evidence, *evidence.intervals)
        return coverage(evidence, *crossed_intervals(subject(), evidence, hasattr(estimator, "error_scale_")))

    found["names"] = names = _output_names(model, evidence.truth.shape[1])
    found |= {"scores": _SCORERS[task](evidence, names), "is_weighted": np.ptp(evidence.weights) > 0}
    add("reliability", reliability)
    ranking = add("importances", lambda: findings.importances(subject(), given))
    add("effects", lambda: effects(model, subject(), evidence, ranking["ranked"] if ranking else [], names))
    add("suspects", lambda: findings.suspects(model, subject()))
    return found


def _output_names(model: Parts, count: int) -> list[str]:
    if (task := task_of(model)) == "classes":
        return class_names(model)
    if count == 1:
        return [model.origin.target or "the target"]
    return [f"{'label' if task == 'labels' else 'target'} {place}" for place in range(count)]


def _name(name: Any, most: int = _LONGEST_NAME) -> Markup:
    """Set a user's text apart, so that its writing direction cannot reorder the sentence. A number is a position."""
    text = spell_controls(name) if isinstance(name, str) else f"column {name}"
    if len(text) <= most:
        return Markup("<bdi>{}</bdi>").format(text)
    # Long names often differ only at their ends.
    return Markup('<bdi title="{}">{}…{}</bdi>').format(text, text[: most * 2 // 3], text[-most // 3 + 1 :])
