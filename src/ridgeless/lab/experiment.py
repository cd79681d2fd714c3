"""What an experiment is: a table, charts of it, and claims about it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ridgeless.lab.claims import Claim, Verdict
from ridgeless.lab.published import PaperSetting
from ridgeless.lab.runner import Runner
from ridgeless.lab.tidy import at_largest_n, select


@dataclass(frozen=True)
class Chart:
    """A chart has one panel for each value of `by`, with a colour for each `model` and a dash for each `style`.

    One whose `x` is the bandwidth is drawn only for a run with several, and shows the largest n.
    """

    x: str
    y: str
    by: tuple[str, ...] = ("dataset",)
    style: str | None = None
    log: str = "x"
    where: str = ""
    reference: str | None = None  # a column drawn thick and pale
    trusted: str | None = None  # a column that is false where the reference gets a cross
    largest_n: bool = False  # show only each data set's largest n


@dataclass(frozen=True)
class Experiment:
    id: str
    question: str
    method: str
    paper: str  # what the source reports
    run: Callable[[Runner], pd.DataFrame]
    charts: list[Chart]
    claims: list[Claim]
    # The report's table shows the mean of `values` for each of `keys`, at each data set's largest n.
    keys: list[str]
    values: list[str]
    where: str = ""
    paper_setting: PaperSetting = PaperSetting()  # noqa: RUF009 (it is frozen)
    axes: tuple[str, ...] = ()  # those of "n" and "noise" that the experiment varies by itself
    ignores: tuple[str, ...] = ()  # options that mean nothing here
    # Sentences that answer the question from a table.
    conclude: Callable[[pd.DataFrame], Iterable[str]] = lambda _: ()
    # Columns that an earlier release's tables lack, with the values that they would have had.
    later_columns: Mapping[str, Any] = field(default_factory=dict)

    def table(self, runner: Runner) -> pd.DataFrame:
        """Run the experiment, and mark each row as the paper's setting, a sample or an extension."""
        runner.notes.clear()
        for option in self.ignores:
            if getattr(runner.options, option):
                runner.warn(f"{self.id} has no use for the {option} that you chose.")
        table = self.run(runner)
        rows = table.to_dict("records")
        settings = [self.paper_setting.classify(runner.task(row["dataset"]), row) for row in rows]
        return table.assign(setting=settings)

    def completed(self, table: pd.DataFrame) -> pd.DataFrame:
        defaults = {"target": "classes", **self.later_columns}
        return table.assign(**{column: value for column, value in defaults.items() if column not in table})

    def conditions(self, table: pd.DataFrame) -> list[str]:
        """Return the columns that the user varied, whose values must not be averaged together."""
        columns = [column for column in ("bandwidth", "noise", "n") if column in table and column not in self.axes]
        fits = table.groupby(["dataset", "model"])
        return [column for column in columns if fits[column].nunique().max() > 1]

    def judge(self, table: pd.DataFrame) -> list[Verdict]:
        table = self.completed(table)
        conditions = self.conditions(table)
        return [claim.judge(table, conditions) for claim in self.claims]

    def summary(self, table: pd.DataFrame) -> pd.DataFrame:
        rows = select(table, self.where)
        conditions = self.conditions(table)
        rows = rows if "n" in conditions else at_largest_n(rows)
        keys = list(dict.fromkeys(["dataset", "n", *conditions, *self.keys]))
        means = rows.groupby(keys, sort=False, dropna=False)[self.values].mean()
        return means.astype(float).dropna(axis="columns", how="all").reset_index()
