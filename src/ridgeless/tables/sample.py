"""A fair sample of rows that pass by in batches."""

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array
from ridgeless.tables.encoders import MOST_LEVELS

_CELLS = 2_000_000
_FEWEST_ROWS = 1000


class Reservoir:
    """Rows drawn evenly from all batches, in their order, and some that show what chance might miss.

    Those are the first row with each value of a column that has few, so that no rare flag passes for a constant.
    """

    def __init__(self, names: list[str]) -> None:
        self._size = max(_CELLS // len(names), _FEWEST_ROWS)
        self._random = np.random.default_rng(0)
        self._seen: dict[str, set[str]] = {name: set() for name in names}
        self._parts: list[pd.DataFrame] = []
        self._lots = np.empty(0)  # The rows with the lowest lots stay, and a rare row's lot is negative.
        self._highest = 1.0

    def __len__(self) -> int:
        return len(self._lots)

    def add(self, cells: pd.DataFrame, rare: Array | None = None) -> None:
        """`rare` marks further rows that are to stay."""
        lots = self._random.random(len(cells))
        rare_rows = (self._lots < 0).sum()
        if rare_rows < self._size / 2:
            stay = self._with_new_values(cells)
            if rare is not None:
                stay |= rare
            lots[stay] -= 1
        drawn = lots <= self._highest
        self._parts.append(cells[drawn])
        self._lots = np.append(self._lots, lots[drawn])
        if len(self._lots) > 1.25 * self._size:
            self._thin()

    def cells(self) -> pd.DataFrame:
        self._thin()
        return self._parts[0]

    def _thin(self) -> None:
        """Keep only the rows with the lowest lots, as one part."""
        if len(self._lots) > self._size:
            self._highest = np.partition(self._lots, self._size - 1)[self._size - 1]
        stay = self._lots <= self._highest
        self._parts = [pd.concat(self._parts)[stay]]
        self._lots = self._lots[stay]

    def _with_new_values(self, cells: pd.DataFrame) -> Array:
        chosen = np.zeros(len(cells), dtype=bool)
        for name, seen in list(self._seen.items()):
            try:
                firsts = np.flatnonzero(~cells[name].duplicated())
            except TypeError:  # The cells are lists or records, which are refused if the column is used.
                continue
            firsts = firsts[: 2 * MOST_LEVELS]
            texts = map(str, cells[name].iloc[firsts].tolist())
            new = {text: place for text, place in zip(texts, firsts, strict=True) if text not in seen}
            seen.update(new)
            places = list(new.values())
            if len(seen) > MOST_LEVELS:  # Two rows are enough to show that the column varies.
                places = places[:2]
                del self._seen[name]
            chosen[places] = True
        return chosen
