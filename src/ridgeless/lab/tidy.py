"""Select, group and average the rows of an experiment's table."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ridgeless.lab.wording import describe_value


def select(table: pd.DataFrame, where: str) -> pd.DataFrame:
    return table.query(where) if where else table


def groups(table: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """Yield each group's rows, with its values of `by` in words."""
    if by:
        for values, rows in table.groupby(list(by), sort=False):
            yield [describe_value(column, value) for column, value in zip(by, values, strict=True)], rows
    elif len(table):
        yield [], table


def at_largest_n(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["n"] == table.groupby("dataset")["n"].transform("max")]


def mean_by(table: pd.DataFrame, key: str | list[str], column: Any = "test_error") -> Any:
    """Average a column, or a list of them, over the seeds and whatever else `key` leaves open."""
    return table.groupby(key)[column].mean()
