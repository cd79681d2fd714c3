"""--group and --time: how rows are left out, what that score is worth, and which columns call for them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from ridgeless.cli.output import some
from ridgeless.errors import InputError
from ridgeless.tables.cells import Array, locate, quote
from ridgeless.tables.columns import looks_like_group
from ridgeless.tables.encoders import levels_of
from ridgeless.tables.large import LargeTable
from ridgeless.tables.schema import Table
from ridgeless.tables.splits import HonestSplit, standard_error


@dataclass(frozen=True, eq=False)
class Validation:
    group: str | None = None
    time: str | None = None
    groups: Array | None = field(default=None, repr=False)  # Each row's group, its time, or both, for `cv`.

    @classmethod
    def read(cls, x: Table | LargeTable, group: str | None, time: str | None, where: str) -> Self:
        named = {option: name for option, name in (("--group", group), ("--time", time)) if name is not None}
        if not named:
            return cls()
        for option, name in named.items():
            if name not in (x.sample if isinstance(x, LargeTable) else x):
                raise InputError(f"{where}, column {quote(name)} is empty. Choose another {option}.")
        parts = []
        codes = dict[str, int]()
        for table in x.batches(named.values()) if isinstance(x, LargeTable) else [x]:
            for option, name in named.items():
                if (gaps := table[name].missing).any():
                    cell = locate(table[name].cells, gaps)
                    raise InputError(f"{where}, {cell} is missing, and {option} needs it. Fill it in, or drop the row.")
            columns = []
            if group is not None:
                columns.append([codes.setdefault(level, len(codes)) for level in levels_of(table[group].values)])
            if time is not None:
                if table[time].type.kind == "category":
                    found = f"{quote(time)} is text, such as {quote(table[time].cells.iloc[0])}"
                    raise InputError(f"--time needs dates or numbers, and {found}. Write dates as in 2025-12-31.")
                columns.append(table[time].values.astype(np.float64).tolist())
            parts.append(np.column_stack(columns))
        groups = np.concatenate(parts)
        return cls(group, time, groups if len(named) == 2 else groups[:, 0])

    @property
    def cv(self) -> HonestSplit | None:
        if self.groups is None:
            return None
        return HonestSplit("group" if self.time is None else "time" if self.group is None else "both")

    def of_score(self, estimator: Any, y: Array) -> dict[str, Any]:
        """Say how the left-out score was made, and give the standard error of its error rate or its rmse."""
        if not hasattr(estimator, "left_out_score_"):
            return {}
        scores = estimator.left_out_predictions_.reshape(len(y), -1)
        known = ~np.isnan(scores[:, 0])
        units = np.flatnonzero(known) if self.cv is None else self.cv.units(self.groups, known)
        result: dict[str, Any] = {"left_out_by": self.cv.by if self.cv else "row", "group": self.group}
        result |= {"time": self.time} | ({} if self.group is None else {"n_left_out_groups": len(np.unique(units))})
        scores = scores[known]
        truth = y.reshape(len(y), -1)[known]
        weights = np.ones(len(units))
        if not is_classifier(estimator):
            errors = (scores - truth) / (peak := np.abs(scores - truth).max() or 1)  # This avoids overflow.
            squares = np.square(errors).mean(axis=1)
            error = peak * standard_error(squares, units, weights) / (2 * np.sqrt(squares.mean()) or 1)
        elif truth.shape[1] > 1:
            error = standard_error(((scores > 0) != (truth > 0)).any(axis=1), units, weights)
        else:
            guesses = estimator.classes_[scores.argmax(axis=1) if scores.shape[1] > 1 else 1 * (scores[:, 0] > 0)]
            if estimator.class_weight == "balanced":
                classes = pd.factorize(y.ravel())[0]
                weights = 1 / np.bincount(classes)[classes[known]]
            error = standard_error(guesses != truth[:, 0], units, weights)
        return result | {"left_out_standard_error": error}

    def hints(self, table: Table) -> Iterator[str]:
        """Name the columns that look like a group or a time, where none was given."""
        groups = [quote(name) for name, column in table.items() if looks_like_group(name, column)]
        if groups and self.group is None:
            yield (
                f"Rows share values of {some(groups)}. If new rows will have other values, the score flatters: "
                "--group COLUMN scores on unseen ones."
            )
        dates = [quote(name) for name, column in table.items() if column.type.kind == "date"]
        if dates and self.time is None:
            yield (
                f"There are dates in {some(dates)}. If new rows will be later, the score flatters: "
                "--time COLUMN scores on the latest."
            )
