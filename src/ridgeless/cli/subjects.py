"""A saved model as a `Subject`, and its findings in the terms of the user's file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ridgeless.cli.batches import Batch
from ridgeless.cli.output import complain, ranges, some
from ridgeless.inspection.methods import subject_of
from ridgeless.inspection.novelty import Territory
from ridgeless.inspection.subject import Subject, plain_columns
from ridgeless.storage.files import Parts
from ridgeless.tables.cells import Array, quote
from ridgeless.tables.features import places_of
from ridgeless.tables.labels import spell

_NAMED_ROWS = 10


def subject_of_parts(model: Parts) -> Subject:
    """Its `encode` takes what the model's own `encode` returns. Scalers keep each feature in its place."""
    subject = subject_of(model.estimator)
    first = [*model.transformers, model.estimator][0]
    if model.features is not None:
        return replace(subject, columns=places_of(model.features))
    return replace(subject, columns=plain_columns(first.n_features_in_, getattr(first, "feature_names_in_", None)))


def as_in_file(frame: pd.DataFrame, model: Parts, subject: Subject) -> pd.DataFrame:
    """Give training rows the file's numbers, and classes its spelling."""
    record = subject.record
    frame = frame.copy()
    assert record is not None
    if record.file_rows is not None:
        frame["row"] = record.file_rows[np.searchsorted(record.positions, frame["row"])]
    elif model.form in ("table", "preset"):
        complain("note", "The model does not hold its file's row numbers, so its training rows count from 0.")
    for name in frame.columns.intersection(["label", "suggested"]) if subject.classes is not None else ():
        frame[name] = spell(frame[name].to_numpy(), model.origin.labels)
    return frame


def numbered(batches: Iterable[Batch]) -> Iterator[tuple[Batch, Array]]:
    """Pair each batch with its row numbers: a table's own, or an array's from 0."""
    done = 0
    for batch in batches:
        numbers = batch.copied.index.to_numpy() if len(batch.copied) else done + np.arange(batch.x.shape[0])
        done += len(numbers)
        yield batch, numbers


@dataclass
class Outsiders:
    """The rows that lay outside a model's territory, over all batches."""

    territory: Territory
    count: int = 0
    first: dict[int, object] = field(default_factory=dict)  # Each of the first few has the column at fault, or None.

    def look(self, x: Array, numbers: Array) -> None:
        places = np.flatnonzero(self.territory.outside(x))
        self.count += len(places)
        for place in places[: _NAMED_ROWS - len(self.first)]:
            self.first[int(numbers[place])] = self.territory.culprit(x[[place]])

    def note(self) -> None:
        if not self.count:
            return
        rows = ranges(self.first) + (" and more" if self.count > len(self.first) else "")
        columns = list(dict.fromkeys(quote(name) for name in self.first.values() if name is not None))
        cause = f" Check column {some(columns)}." if columns else ""
        finding = f"{self.count:,} row(s) lie far outside what the model saw"
        complain("note", f"{finding}, so their predictions are guesses: {rows}.{cause}")


def remember_rows(estimator: object, numbers: Array | None) -> None:
    """Put the row numbers of the training file into the fit's record."""
    if numbers is not None and (record := getattr(estimator, "record_", None)) is not None:
        vars(estimator)["record_"] = replace(record, file_rows=numbers[record.positions])
