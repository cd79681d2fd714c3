"""A note on the rows that lie outside what a model saw."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ridgeless.errors import ranges, some
from ridgeless.inspection.novelty import Territory
from ridgeless.tables.cells import Array, quote

_MOST_NAMED_ROWS = 10


@dataclass
class Outsiders:
    """It counts them over all batches."""

    territory: Territory
    count: int = 0
    first: dict[int, object] = field(default_factory=dict)  # Each of the first few has the column at fault, or None.

    def look(self, x: Array, numbers: Array) -> None:
        places = np.flatnonzero(self.territory.outside(x))
        self.count += len(places)
        for place in places[: _MOST_NAMED_ROWS - len(self.first)]:
            self.first[int(numbers[place])] = self.territory.culprit(x[[place]])

    def notes(self) -> Iterator[str]:
        if not self.count:
            return
        rows = ranges(self.first) + (" and more" if self.count > len(self.first) else "")
        columns = list(dict.fromkeys(quote(name) for name in self.first.values() if name is not None))
        cause = f" Check column {some(columns)}." if columns else ""
        finding = f"{self.count:,} row(s) lie far outside what the model saw"
        yield f"{finding}, so their predictions are guesses: {rows}.{cause}"
