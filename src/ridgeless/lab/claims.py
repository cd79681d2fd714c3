"""Judge a claim case by case. A case is decided only if its figure is clear of the rule's threshold."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ridgeless.lab.coding import CODINGS
from ridgeless.lab.estimates import Estimate
from ridgeless.lab.tidy import at_largest_n, groups, select
from ridgeless.lab.wording import SETTINGS, for_table

POINT = 0.01
_STANDARD_ERRORS = 2
_CONFIDENCE_OF_SEEDS = 0.95
# The kind of fit of a run that was stopped before it was overfitted.
OUT_OF_EPOCHS = "out of epochs"

Verdict = dict[str, Any]
# A part of a rule: the amount by which a figure meets its threshold, or a fact that no sampling error touches.
Condition = Estimate | bool


class Finding(NamedTuple):
    conditions: Sequence[Condition]  # all must be met
    measured: str
    value: Estimate | float = math.nan  # the figure on which the rule turns
    unit: str = ""
    cut_off: bool = False  # a run was stopped early, so a miss is no failure

    def outcome(self, seeds: Sequence["Finding"] = ()) -> str:
        """Weigh each condition against its standard error, and against its spread over the findings of `seeds`."""
        complete = [seed.conditions for seed in seeds if len(seed.conditions) == len(self.conditions)]
        met = [_is_met(condition, [seed[i] for seed in complete]) for i, condition in enumerate(self.conditions)]
        return self._outcome_of(met)

    def doubt(self) -> str:
        """Say why the outcome is undecided, if it is."""
        if not self.conditions or (self.cut_off and self.at_face_value() != "holds"):
            return "a run fell short"
        if self.outcome() != "undecided":
            return "the seeds differ"
        return "too close to call" if len(self.conditions) == 1 else "a comparison is too close to call"

    def at_face_value(self) -> str:
        return self._outcome_of([one.value >= 0 if isinstance(one, Estimate) else one for one in self.conditions])

    def _outcome_of(self, met: Sequence[bool | None]) -> str:
        if met and all(met):
            return "holds"
        return "fails" if False in met and not self.cut_off else "undecided"


def _is_met(condition: Condition, by_seed: Sequence[Condition]) -> bool | None:
    if not isinstance(condition, Estimate):
        return bool(condition) if all(seed == condition for seed in by_seed) else None
    doubt = _STANDARD_ERRORS * condition.standard_error
    if len(by_seed) > 1:
        # The seeds share their test rows, so their agreement cannot lower the standard error's doubt.
        spread = np.std([float(seed) for seed in by_seed], ddof=1) / math.sqrt(len(by_seed))
        doubt = np.fmax(doubt, stdtrit(len(by_seed) - 1, _CONFIDENCE_OF_SEEDS) * spread)
    return condition.value >= 0 if abs(condition.value) >= doubt else None


@dataclass(frozen=True)
class Claim:
    """`test` sees the rows that match `where`, once for each group `by`, and gives None if they do not suffice."""

    id: str
    statement: str
    rule: str
    test: Callable[[pd.DataFrame], Finding | None]
    by: tuple[str, ...] = ("dataset", "model")
    where: str = ""
    needs: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # values that a group's columns must have
    varies: tuple[str, ...] = ()  # columns of which a group must have two values or more
    extension: bool = False  # the paper says nothing of this, whatever the data

    def judge(self, table: pd.DataFrame, conditions: Sequence[str] = ()) -> Verdict:
        """Return the claim's entry in claims.json. Each value of the columns `conditions` makes its own cases."""
        found = list(self._cases(select(table, self.where), [*self.by, *conditions]))
        cases = [case for case in found if case["outcome"] != "undecided"]
        outcomes = {case["outcome"] for case in found}
        measured = "; ".join(f"{case['case']}: {case['measured']}".removeprefix(": ") for case in cases or found)
        return {
            "id": self.id,
            "verdict": _worst(outcomes - {"undecided"}),
            "measured": measured or "this run has no data of the kind or size that the rule needs",
            "claim": for_table(self.statement, table),
            "rule": for_table(self.rule, table),
            "n": max((case["n"] for case in cases), default=None),
            "cases": cases,
            "undecided": [case for case in found if case["outcome"] == "undecided"],
            "outcome": _worst(outcomes),
            "by_setting": count_outcomes(found),
        }

    def _cases(self, table: pd.DataFrame, by: list[str]) -> Iterator[Verdict]:
        for names, rows in groups(table, by):
            stopped = rows["fit"].eq(OUT_OF_EPOCHS) if "fit" in rows else pd.Series(False, rows.index)
            finished = rows[~stopped]
            finding = self._find(finished)
            if finding:
                yield self._case(names, finished, finding, self._by_seed(finished, finding))
            if stopped.any():
                cut = rows[stopped]
                text = f"{len(cut)} run(s) were not overfitted after {cut['epochs'].max():,.0f} epochs"
                yield self._case([*names, OUT_OF_EPOCHS], cut, Finding([], text), {})

    def _by_seed(self, rows: pd.DataFrame, together: Finding) -> dict[int, Finding]:
        seeds = rows["seed"].unique()
        if len(seeds) == 1:
            return {seeds[0]: together}
        found = {seed: self._find(rows[rows["seed"] == seed]) for seed in seeds}
        return {seed: finding for seed, finding in found.items() if finding}

    def _find(self, rows: pd.DataFrame) -> Finding | None:
        complete = all(set(values) <= set(rows[column]) for column, values in self.needs.items())
        varied = all(rows[column].nunique() > 1 for column in self.varies)
        return self.test(rows) if len(rows) and complete and varied else None

    def _case(self, names: list[str], rows: pd.DataFrame, finding: Finding, by_seed: dict[int, Finding]) -> Verdict:
        values = [float(one.value) for one in by_seed.values() if math.isfinite(one.value)]
        outcome = finding.outcome(list(by_seed.values()))
        standard_error = finding.value.standard_error if isinstance(finding.value, Estimate) else math.nan
        # A case is as far from the paper as the farthest of the rows on which it ends.
        settings = ["extension"] if self.extension else at_largest_n(rows)["setting"]
        return {
            "case": ", ".join(names),
            "holds": None if outcome == "undecided" else outcome == "holds",
            "measured": finding.measured,
            "n": int(rows["n"].max()),
            "outcome": outcome,
            "doubt": finding.doubt() if outcome == "undecided" else None,
            "setting": max(settings, key=list(SETTINGS).index),
            "value": float(finding.value) if math.isfinite(finding.value) else None,
            "standard_error": standard_error if math.isfinite(standard_error) else None,
            "unit": finding.unit,
            "spread": [min(values), max(values)] if len(values) > 1 else None,
            "seeds": [
                {"seed": int(seed), "outcome": one.at_face_value(), "measured": one.measured}
                for seed, one in by_seed.items()
            ],
        }


def _worst(outcomes: set[str]) -> str:
    return next((outcome for outcome in ("fails", "undecided", "holds") if outcome in outcomes), "not run")


def count_outcomes(cases: Sequence[Verdict]) -> dict[str, dict[str, int]]:
    """Count the cases that hold, fail and are undecided, in each setting that has any."""
    counts = Counter((case["setting"], case["outcome"]) for case in cases)
    return {
        setting: {outcome: counts[setting, outcome] for outcome in ("holds", "fails", "undecided")}
        for setting in SETTINGS
        if any(case["setting"] == setting for case in cases)
    }


def at_most(figure: Estimate, limit: Estimate | float) -> Estimate:
    return (figure - limit) * -1


def at_least(figure: Estimate, limit: Estimate | float) -> Estimate:
    return figure - limit


def no_worse(error: Estimate, other: Estimate | float, by: float = 0.0) -> Estimate:
    """Ask that an error is at most `by` above another, as a share of their sum.

    An mse that has exploded has a standard error as large as itself, which would leave a plain difference in doubt.
    """
    both = error + other + by
    return at_most(error - by, other) / both if both.value else at_most(error, other)


def alike(one: Estimate, other: Estimate, within: float) -> Estimate:
    lower, higher = sorted([one, other])
    return no_worse(higher, lower, within)


def was_stopped(rows: pd.DataFrame) -> pd.Series:
    """Mark the runs that reached their limit of epochs before they were overfitted."""
    return rows["train_error"] > CODINGS[rows["target"].iloc[0]].overfitted_error


def in_points(conditions: Sequence[Condition], measured: str, difference: Estimate, cut_off: bool = False) -> Finding:
    return Finding(conditions, measured, difference * 100, "points", cut_off)


def near_best(error: Estimate, others: Collection[Estimate]) -> Finding:
    """Ask that no other error is lower by more than a point."""
    best = min(others)
    conditions = [no_worse(error, other, POINT) for other in others]
    return in_points(conditions, f"{error:.2%} against {best:.2%}", error - best)
