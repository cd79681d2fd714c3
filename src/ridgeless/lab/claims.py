"""Judge a claim case by case, each on the mean over its seeds and again on every seed alone."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from ridgeless.lab.tidy import at_largest_n, groups, select
from ridgeless.lab.wording import SETTINGS, for_table

TOLERANCE = "1 point or two standard errors, whichever is larger"
# The kind of fit of a run that was stopped while it still misclassified a training row.
OUT_OF_EPOCHS = "out of epochs"

Verdict = dict[str, Any]


class Finding(NamedTuple):
    holds: bool | None  # None if a run was cut off before it could tell
    measured: str
    value: float = math.nan  # the figure on which the rule turns
    unit: str = ""

    @property
    def outcome(self) -> str:
        if self.holds is None:
            return "undecided"
        return "holds" if self.holds else "fails"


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
                by_seed = {seed: self._find(part) for seed, part in finished.groupby("seed")}
                yield self._case(names, finished, finding, {seed: one for seed, one in by_seed.items() if one})
            if stopped.any():
                cut = rows[stopped]
                text = f"{len(cut)} run(s) still had training errors after {cut['epochs'].max():,.0f} epochs"
                yield self._case([*names, OUT_OF_EPOCHS], cut, Finding(None, text), {})

    def _find(self, rows: pd.DataFrame) -> Finding | None:
        complete = all(set(values) <= set(rows[column]) for column, values in self.needs.items())
        varied = all(rows[column].nunique() > 1 for column in self.varies)
        return self.test(rows) if len(rows) and complete and varied else None

    def _case(self, names: list[str], rows: pd.DataFrame, finding: Finding, by_seed: dict[int, Finding]) -> Verdict:
        values = [float(one.value) for one in by_seed.values() if math.isfinite(one.value)]
        # A case is as far from the paper as the farthest of the rows on which it ends.
        settings = ["extension"] if self.extension else at_largest_n(rows)["setting"]
        return {
            "case": ", ".join(names),
            "holds": None if finding.holds is None else bool(finding.holds),
            "measured": finding.measured,
            "n": int(rows["n"].max()),
            "outcome": finding.outcome,
            "setting": max(settings, key=list(SETTINGS).index),
            "value": float(finding.value) if math.isfinite(finding.value) else None,
            "unit": finding.unit,
            "spread": [min(values), max(values)] if len(values) > 1 else None,
            "seeds": [
                {"seed": int(seed), "outcome": one.outcome, "measured": one.measured} for seed, one in by_seed.items()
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


def tolerance(error: float, table: pd.DataFrame, at_least: float = 0.01) -> float:
    """Return the difference in test error that counts as small: two standard errors, or `at_least`."""
    return max(at_least, 2 * (error * (1 - error) / table["n_test"].min()) ** 0.5)


def unless_stopped(holds: bool, rows: pd.DataFrame) -> bool | None:
    """Leave a missed rule undecided if one of its runs was stopped before it had overfitted."""
    return None if not holds and rows["train_error"].any() else holds


def in_points(holds: bool | None, measured: str, difference: float) -> Finding:
    return Finding(holds, measured, 100 * difference, "points")


def near_best(error: float, best: float, table: pd.DataFrame) -> Finding:
    return in_points(error <= best + tolerance(best, table), f"{error:.2%} against {best:.2%}", error - best)
