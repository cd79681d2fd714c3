"""Run an experiment as cells, each one data set, size, seed and setting, and cache the finished ones."""

import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

import ridgeless
from ridgeless.datasets.catalogue import load
from ridgeless.datasets.files import MissingDataError
from ridgeless.errors import InputError
from ridgeless.files.dataset import Dataset
from ridgeless.lab.folder import write_atomically
from ridgeless.lab.options import Variations
from ridgeless.lab.task import Task
from ridgeless.lab.wording import ADDED_NOISE, BAYES_RISK

ALL_ROWS = sys.maxsize
# Raise this when a measure's rows change, so that no cell of the earlier kind is reused.
_CELL_REVISION = 3
SIX_SETS = ("mnist", "cifar10", "svhn", "timit", "hint-s", "20news")

Row = dict[str, Any]
# A measure takes a cell's sampled task, seed and settings, and gives rows of a table.
Measure = Callable[..., Iterable[Row]]


@dataclass(frozen=True)
class LabScale:
    name: str
    rows: int  # for an experiment at one size
    sizes: tuple[int, ...]  # for a curve against n
    test_rows: int
    seeds: int  # on the noise curves
    max_epochs: int  # to wait for a fit to overfit
    network_epochs: int  # the same for a network, whose steps are not preconditioned


SCALES = {
    scale.name: scale
    for scale in (
        LabScale("quick", 1200, (150, 300, 600, 1200), 1000, 1, 100, 500),
        LabScale("standard", 10_000, (625, 1250, 2500, 5000, 10_000), 5000, 3, 100, 500),
        LabScale("paper", ALL_ROWS, (1000, 2500, 5000, 10_000, 20_000, 50_000), ALL_ROWS, 3, 1200, 1200),
    )
}


class Runner:
    def __init__(
        self,
        scale: str,
        options: Variations,
        data: str | Dataset | None = None,
        cells: Path | None = None,
        finished: dict[str, Row] | None = None,
    ) -> None:
        """`data` replaces every experiment's own sets. Cells are kept in `finished`, and in the folder `cells`."""
        if scale not in SCALES:
            raise InputError(f"There is no scale {scale!r}. Choose from {', '.join(SCALES)}.")
        limit = options.max_epochs
        usual = SCALES[scale]
        self.scale = replace(usual, max_epochs=limit, network_epochs=limit) if limit else usual
        self.options = options
        self.notes: list[str] = []  # whatever a reader should know of the tables made so far
        self.missing: dict[str, str] = {}  # the sets that could not be had, and why
        self.track: Callable[[list[Any]], Iterable[Any]] = iter  # may show progress through the cells
        self._cells = cells
        self._finished = {} if finished is None else finished
        self._loaded: dict[str, Task] = {}  # by the catalogue's name
        self._tasks: dict[str, Task] = {}  # by the name in the tables
        self.user_task: Task | None = None
        if isinstance(data, Dataset):
            self.user_task = Task.from_dataset(data, kind=options.task)
        elif options.task != "auto":
            raise InputError("`task` says how to read your own targets. The paper's sets are all classes.")
        elif data:
            self.user_task = self._load(data)

    def kernels(self, *usual: str) -> tuple[str, ...]:
        return tuple(self.options.kernels) or usual

    def levels(self, *usual: float) -> tuple[float, ...]:
        return self.options.noise or usual

    def sizes(self, *usual: int) -> tuple[int, ...]:
        return self.options.sizes or usual

    def tasks(self, *wanted: str | Dataset, noisy: bool = False, classes: bool = False) -> list[Task]:
        """Return the user's data, or else those wanted, once for each of the user's bandwidths.

        An experiment that adds no noise of its own asks for `noisy` tasks, one for each of the user's levels. One
        whose question is about classification asks for `classes`.
        """
        found = [self.user_task] if self.user_task else list(filter(None, map(self._find, wanted)))
        self._tasks |= {task.name: task for task in found}
        if classes:
            found = [task.with_classes() for task in found]
        own = self.options.own_kernels
        chosen = [(width, width) for width in self.options.bandwidths]
        levels = self.options.noise if noisy and self.options.noise else [None]
        return [
            replace(task, bandwidths=pair, chosen_bandwidth=bool(chosen), noise=noise, own_kernels=own)
            for task in found
            for pair in chosen or [task.bandwidths]
            for noise in levels
        ]

    def task(self, name: str) -> Task:
        """Return the task behind a name in a table's `dataset` column, as it was before the user's options."""
        return self._tasks[name]

    def table(
        self,
        measure: Measure,
        tasks: list[Task],
        sizes: Sequence[int] | None = None,
        seeds: int = 1,
        test_rows: int | None = None,
        **grid: Sequence[Any],
    ) -> pd.DataFrame:
        """Run one cell for each task, size, seed and combination of `grid`. Sizes shrink to fit the data."""
        options = self.options
        cells = [
            (task, rows, test_rows or self.scale.test_rows, seed, dict(zip(grid, values, strict=True)))
            for task in tasks
            for rows in self.fit_sizes(sizes or self.sizes(self.scale.rows), task)
            for seed in options.seeds or range(options.seed, options.seed + seeds)
            for values in product(*grid.values())
        ]
        return pd.DataFrame([row for cell in self.track(cells) for row in self._cell(measure, *cell)])

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def warn(self, note: str) -> None:
        """Note that the user did not get what they asked for, and say so at once."""
        if note not in self.notes:
            warnings.warn(note, stacklevel=2)
        self.note(note)

    def fit_sizes(self, sizes: Sequence[int], task: Task) -> list[int]:
        """Cap the sizes at the data. A scale's curve that would be left with under four points halves down instead."""
        available = len(task.x)
        capped = sorted({min(size, available) for size in sizes})
        if max(self.options.sizes, default=0) > available:
            self.warn(f"{task.name} has {available:,} training rows, so the larger sizes are cut to that.")
        enough = self.options.sizes or len(capped) >= min(len(sizes), 4)
        return capped if enough else [available // 2**i for i in (3, 2, 1, 0)]

    def _cell(self, measure: Measure, task: Task, rows: int, test_rows: int, seed: int, settings: Row) -> list[Row]:
        key = {
            "revision": _CELL_REVISION,
            "ridgeless": ridgeless.__version__,
            "measure": f"{measure.__module__}.{measure.__name__}",
            "data": task.fingerprint,
            "rows": rows,
            "test_rows": min(test_rows, len(task.x_test)),
            "seed": seed,
            "settings": settings,
        }
        cell = self._cached(key, lambda: _run(measure, task.sample(rows, test_rows, seed), seed, settings))

        if task.note:
            self.note(f"{task.name}: {task.note}.")
        for message in cell["warnings"]:
            self.note(f"{task.name}, n = {rows:,}, {settings.get('kernel', 'all models')}: {message}")
        varied: Row = {}
        if self.options.bandwidths:
            varied["bandwidth"] = task.bandwidths[0]
        if task.noise is not None:
            varied["noise"] = task.noise
        floor = {"floor": ADDED_NOISE if task.bayes_risk is None else BAYES_RISK}
        target = {"target": task.coding.name}
        return [varied | row | (floor if "bayes_risk" in row else {}) | target for row in cell["table"]]

    def _cached(self, key: Row, run: Callable[[], Row]) -> Row:
        """Return the cell with this key from memory or from the folder, or else run it and keep it in both."""
        name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]
        if name in self._finished:
            return self._finished[name]
        path = self._cells and self._cells / f"{name}.json"
        if path and path.exists():
            try:
                cell = json.loads(path.read_text(encoding="utf-8"))
            except ValueError:
                raise InputError(f"{path} is damaged. Delete it, and that cell will run again.") from None
        else:
            cell = key | run()
            if path:
                write_atomically(path, json.dumps(cell))
        self._finished[name] = cell
        return cell

    def _find(self, data: str | Dataset) -> Task | None:
        """Load a set, or note why it cannot be had. Digits stand in for a missing MNIST."""
        if isinstance(data, Dataset):
            return Task.from_dataset(data)
        if data not in self.missing:
            try:
                return self._load(data)
            except MissingDataError as error:
                self.missing[data] = f"Not run on {data}. {error}"
        self.note(self.missing[data])
        if data != "mnist":
            return None
        self.note("scikit-learn's digits stand in for MNIST.")
        return self._load("digits")

    def _load(self, name: str) -> Task:
        if name not in self._loaded:
            self._loaded[name] = Task.from_dataset(load(name, download=self.scale.name != "quick"), name)
        return self._loaded[name]


def _run(measure: Measure, task: Task, seed: int, settings: Row) -> Row:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        common = {"dataset": task.name, "n": task.n_sampled, "n_test": len(task.x_test), "seed": seed}
        table = [common | row for row in measure(task, seed, **settings)]
    messages = [str(warning.message) for warning in caught]
    repeats = task.n_sampled - len(task.x)
    if repeats:
        messages.append(f"{repeats:,} repeated row(s) dropped.")
    return {"table": table, "warnings": messages}
