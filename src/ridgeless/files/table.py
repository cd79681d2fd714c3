"""Read a table's file, whole or in chunks: from bytes to cells, and from cells to typed columns."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import compress, islice

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.files import arff, delimited, parquet, workbook
from ridgeless.files.header import Row
from ridgeless.files.layout import Hints, LocatedTable
from ridgeless.files.limits import check_memory, free_memory, is_large
from ridgeless.files.source import Source
from ridgeless.tables.cells import CellError, quote
from ridgeless.tables.names import find_names, unique_names
from ridgeless.tables.reading import ReadOptions
from ridgeless.tables.sample import Reservoir
from ridgeless.tables.schema import AmbiguousError, ColumnType, Schema, Style, Table, agreed_style, observe

_BLOCK_CELLS = 500_000
_FIRST_LOOK_CELLS = 10_000
_BYTES_PER_CELL = 24  # This counts the raw cell, its meaning, and a copy while blocks are joined.


class TableFile:
    """A file with named columns. `notes` say what was decided or skipped, and are complete once it has been read."""

    def __init__(self, source: Source, options: ReadOptions | None = None, hints: Hints | None = None) -> None:
        options = options or ReadOptions()
        self.source = source
        self.options = options
        self.name = source.name
        self._hints = hints or Hints()
        self.notes: list[str] = []
        self.style = options.style  # `read` adds the conventions on which the columns agree.
        self._separator = ""
        if source.format == "csv":
            self._separator = delimited.choose_separator(source, options.encoding, options.separator, self.notes)
            if not options.encoding and source.encoding != "utf_8":
                self.notes.insert(0, f"The encoding is {source.encoding} (--encoding overrules).")
        first_block = next(self._blocks([], _FIRST_LOOK_CELLS, keep_empty=True))
        self.names = list(first_block.columns)

    @property
    def is_large(self) -> bool:
        if self.source.format == "parquet":
            return is_large(parquet.unpacked_size(self.source))
        return is_large(self.source.path.stat().st_size)

    def read(self, categorical: Collection[str] = (), ignore: Collection[str] = (), sampled: bool = False) -> Table:
        """Learn a schema from the whole file, and read all columns but the ignored and the empty unnamed ones.

        If `sampled`, only a sample of the rows is held and returned.
        """
        known = dict.fromkeys(categorical, ColumnType("category"))
        cells, shown = self._sample(known) if sampled else self._whole(known)
        empty = [name for name in cells if name.startswith("Unnamed: ") and _is_empty(cells[name])]
        if empty:
            self.notes.append(f"Skipped {len(empty):,} column(s) with no name and no value.")
        self.style = {**agreed_style(shown), **self.options.style}
        unwanted = {*empty, *ignore}
        schema = {}
        given = self.options.style
        for name, own in shown.items():
            if name not in unwanted:
                convention = given.get(own.kind) or own.convention or self.style.get(own.kind)
                schema[name] = replace(own, convention=convention)
        return self.typed(cells, schema)

    def typed(self, cells: pd.DataFrame, schema: Schema) -> Table:
        """Read some of the file's cells by a schema that `read` learned."""
        return self._typed(cells, schema, self._doubts_point(self.style))

    def batches(self, schema: Schema) -> Iterator[tuple[pd.DataFrame, Table]]:
        """Yield again, a block at a time, the rows from which `read` learned the schema."""
        for cells in self._blocks([], _BLOCK_CELLS, keep_empty=False):
            yield cells, self.typed(cells, schema)

    def chunks(self, trained: Schema, usual: Style, size: int) -> Iterator[tuple[pd.DataFrame, Table]]:
        """Yield about `size` cells at a time, with the columns of a model's schema under the model's names.

        A file may have other conventions than the training file had, whose columns agreed on those in `usual`.
        """
        found = find_names(trained, self.names, self.name)
        shown = {}
        for name, own in trained.items():
            convention = self.options.style.get(own.kind) or own.unprovable
            shown[found[name]] = replace(own, convention=convention)
        schema: Schema = {}
        surveyed = False
        doubt_point = True  # Until the file is surveyed, even 1.234 is in doubt.
        for cells in self._blocks(self.notes, size, keep_empty=True):
            shown = observe(cells[list(shown)], shown)
            if not surveyed:
                schema = {name: shown[found[name]] for name in trained}
            try:
                table = self._typed(cells, schema, doubt_point)
            except AmbiguousError:
                schema, doubt_point = self._survey(shown, found, trained, usual)
                surveyed = True
                table = self._typed(cells, schema, doubt_point)
            yield cells, table
        self._note_swapped_dates(schema, trained)

    def _note_swapped_dates(self, schema: Schema, trained: Schema) -> None:
        for name, column in schema.items():
            before = trained[name].convention
            if {column.convention, before} == {"dmy", "mdy"}:
                self.notes.append(f"Column {quote(name)} is read as {column.convention}, and in training as {before}.")

    def _whole(self, known: Schema) -> tuple[pd.DataFrame, Schema]:
        blocks = []
        size = 0
        free = free_memory()
        for block in self._blocks(self.notes, _BLOCK_CELLS, keep_empty=False):
            size += block.size * _BYTES_PER_CELL
            check_memory(self.name, size, free)
            blocks.append(block)
        cells = pd.concat(blocks)
        blocks.clear()
        return cells, observe(cells, known)

    def _sample(self, known: Schema) -> tuple[pd.DataFrame, Schema]:
        """The sample tells each column's kind, but a single cell anywhere may prove its convention."""
        sample = Reservoir(self.names)
        running = known
        free = free_memory()
        for block in self._blocks(self.notes, _BLOCK_CELLS, keep_empty=False):
            sample.add(block)
            check_memory(self.name, len(sample) * len(self.names) * _BYTES_PER_CELL, free)
            running = observe(block, running)
        cells = sample.cells()
        shown = observe(cells, known)
        unproven = [name for name, own in shown.items() if own.kind != "category" and not own.convention]
        if all(running[name].kind == shown[name].kind for name in unproven):
            for name in unproven:
                shown[name] = replace(shown[name], convention=running[name].convention)
            return cells, shown
        for block in self._blocks([], _BLOCK_CELLS, keep_empty=False):  # The first block misled about a kind.
            shown = observe(block, shown)
        return cells, shown

    def _survey(self, shown: Schema, found: dict[str, str], trained: Schema, usual: Style) -> tuple[Schema, bool]:
        """Read the whole file to settle each column: by its own cells, by the other columns, or as in training."""
        for cells in self._blocks([], _BLOCK_CELLS, keep_empty=True):
            shown = observe(cells, shown)
        schema = {}
        style = agreed_style(shown)
        doubt_point = self._doubts_point(style)
        for name, column in trained.items():
            fallback = column.convention
            if fallback == "," and self._separator == ",":  # The separator speaks for a point.
                fallback = None
                doubt_point = True
            # If the training file's columns disagreed, then one column says nothing about another.
            if column.kind in usual or not fallback:
                fallback = style.get(column.kind, fallback)
            proven = shown[found[name]].convention
            schema[name] = replace(column, convention=proven or fallback)
        return schema, doubt_point

    def _doubts_point(self, style: Style) -> bool:
        """Spreadsheets use semicolons where the comma is the decimal mark."""
        columns_disagree = "number" in style and style["number"] is None
        return self._separator == ";" or columns_disagree

    def _typed(self, cells: pd.DataFrame, schema: Schema, doubt_point: bool) -> Table:
        try:
            if self.source.format == "xlsx":
                found = find_names(schema, self.names, self.name)
                workbook.check_formulas(cells[list(found.values())])
            return Table.read(cells, schema, binding=True, doubt_point=doubt_point)
        except CellError as error:
            raise type(error)(f"{self.name}, {error} {error.options}".strip()) from None

    def _blocks(self, notes: list[str], size: int, keep_empty: bool) -> Iterator[pd.DataFrame]:
        if self.source.format == "parquet":
            blocks = parquet.read_blocks(self.source, size, notes)
        elif self.source.format == "arff":
            blocks = self._arff_blocks(notes, size, keep_empty)
        else:
            blocks = self._sheet_blocks(notes, size, keep_empty)
        first = next(blocks, None)
        if first is None:
            raise InputError(f"{self.name} has no rows below its header. It needs one row for each example.")
        yield first
        yield from blocks

    def _arff_blocks(self, notes: list[str], size: int, keep_empty: bool) -> Iterator[pd.DataFrame]:
        names, nominal, rows = arff.read_attributes(self.source, self.options.encoding)
        names = unique_names(names, notes)
        declared = dict.fromkeys(compress(names, nominal), "category")
        for block in _frames(rows, names, size, share=not keep_empty):
            yield block.astype(declared)

    def _sheet_blocks(self, notes: list[str], size: int, keep_empty: bool) -> Iterator[pd.DataFrame]:
        """Read a workbook or delimited text, in which the table may have titles and totals around it."""
        ruled = self.source.format == "xlsx"
        if ruled:
            rows = workbook.read_rows(self.source, self.options.sheet, notes)
        else:
            rows = delimited.read_rows(self.source, self.options.encoding, self._separator)
        table = LocatedTable(rows, self.name, self.options.header_row, self.options.last_row, ruled, self._hints)
        yield from _frames(table.rows(keep_empty), table.names, size, share=not (ruled or keep_empty))
        notes += table.notes


def _frames(rows: Iterator[Row], names: list[str], size: int, share: bool) -> Iterator[pd.DataFrame]:
    """Gather about `size` cells at a time. If they `share` equal strings, they take a tenth of the memory."""
    block_rows = max(1, size // len(names))
    while block := list(islice(rows, block_rows)):
        numbers = [number for number, _ in block]
        grid = np.array([cells for _, cells in block], dtype=object)
        if share:
            codes, distinct = pd.factorize(grid.ravel())
            grid = distinct[codes].reshape(grid.shape)
        yield pd.DataFrame(grid, index=numbers, columns=names, dtype=object)


def _is_empty(column: pd.Series) -> bool:
    return not any(str(cell).strip() for cell in column.dropna())
