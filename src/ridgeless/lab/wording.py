"""How the tables' columns and the verdicts read on a page."""

import math
from collections.abc import Mapping
from typing import Any, SupportsFloat

import pandas as pd

# The settings in which a claim is tested, nearest to the paper first.
SETTINGS = {"paper": "the paper's setting", "sample": "a sample or stand-in", "extension": "an extension"}
# The line under a noisy test error is the Bayes risk only where the clean data's is known.
BAYES_RISK = "Bayes risk"
ADDED_NOISE = "added-noise line"

_LABELS = {
    "n": "training rows",
    "dataset": "data",
    "norm": "RKHS norm",
    "bandwidth": "bandwidth σ",
    "cover_hart": "Cover–Hart bound",
    "noise": "label noise",
    "value": "gap or bound",
    "margin": "margin t",
    "feature_ratio": "features per training row",
    "distance": "distance to the interpolant",
    "growth": "fitted growth",
    "kernel_error": "the kernel's error",
    "kernel_norm": "the kernel's norm",
    "paper_test_error": "the paper's test error",
    "paper_test_mse": "the paper's test mse",
    "paper_train_error": "the paper's train error",
    "paper_train_mse": "the paper's train mse",
    "paper_epochs": "the paper's epochs",
    "interpolant_error": "interpolant",
    "interpolant_mse": "interpolant",
    "kernel_mse": "the kernel's mse",
    "target_share": "share of the target explained",
    "interpolation_cost": "E₀",
    "cost_at_rank": "E₀, for as many rows as the rank",
    "doubled_mse": "predicted for twice the rows",
}
_VALUE_FORMS = {"bandwidth_factor": "σ × {:g}", "bandwidth": "σ = {:g}", "n": "n = {:,}", "features": "{:,} features"}


def label(column: str, table: pd.DataFrame) -> str:
    if column == "bayes_risk":
        return " or ".join(sorted(set(table["floor"].dropna())))
    text = _LABELS.get(column, column.replace("_", " "))
    if is_relative_mse(column, table) and column != "kernel_error":
        return text.replace("error", "mse / variance")
    return text


def is_relative_mse(column: str, table: pd.DataFrame) -> bool:
    return column.endswith("error") and table["target"].eq("numbers").any()


def for_table(text: str, table: pd.DataFrame) -> str:
    """Reword a sentence about the Bayes risk for a table in which none is known."""
    unknown = "floor" in table and not table["floor"].eq(BAYES_RISK).any()
    return text.replace(BAYES_RISK, ADDED_NOISE) if unknown else text


def describe_value(column: str, value: Any) -> str:
    if column == "noise":
        return f"{100 * value:g}% noise"
    return _VALUE_FORMS.get(column, "{}").format(value)


def describe_counts(counts: Mapping[str, int]) -> str:
    """Put a setting's counts of cases in the form "3 of 4 hold, 1 undecided"."""
    decided = counts["holds"] + counts["fails"]
    parts = [f"{counts['holds']} of {decided} hold"] if decided else []
    if counts["undecided"]:
        parts.append(f"{counts['undecided']} undecided")
    return ", ".join(parts)


def describe_figure(case: Mapping[str, Any]) -> str:
    """Give a case's figure with its standard error, as in "0.40 ± 0.21 points", and why it is undecided."""
    parts = [case.get("doubt")]
    if case.get("value") is not None and case.get("standard_error"):
        digits = 1 - math.floor(math.log10(case["standard_error"]))
        form = f"z.{digits}f" if 0 <= digits <= 4 else ".2g"
        parts.insert(0, f"{case['value']:{form}} ± {case['standard_error']:{form}} {case['unit']}".strip())
    return "; ".join(filter(None, parts))


def format_points(difference: SupportsFloat) -> str:
    points = 100 * float(difference)
    return f"{points:+z.1f} points" if abs(points) < 10_000 else f"{points:+.2g} points"


def is_share(column: str) -> bool:
    return column.endswith("error") or column in ("noise", "bayes_risk", "cover_hart", "target_share")


def cell_text(column: str, value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, str):
        return value
    if column in ("noise", "bandwidth_factor"):
        return describe_value(column, value).removesuffix(" noise")
    if is_share(column):
        return f"{value:.2%}"
    return f"{value:,.0f}" if 1000 <= value < 1e6 else f"{value:.3g}"
