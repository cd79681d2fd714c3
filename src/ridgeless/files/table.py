"""Read a table's file, whole or in chunks: from bytes to cells, and from cells to typed columns."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress, islice

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.files import arff, delimited, parquet, workbook
from ridgeless.files.header import Row
from ridgeless.files.layout import Hints, LocatedTable
from ridgeless.files.limits import check_memory, free_memory, is_large
from ridgeless.files.parsed import ParsedBlocks
from ridgeless.files.source import Source
from ridgeless.tables.cells import CellError
from ridgeless.tables.names import unique_names
from ridgeless.tables.reading import (
    ReadOptions,
    disputes_mark,
    later_schema,
    training_schema,
    unselected,
    unsettled,
    with_gap_codes,
)
from ridgeless.tables.sample import Reservoir
from ridgeless.tables.schema import (
    AmbiguousError,
    Columns,
    ColumnType,
    Schema,
    Style,
    Table,
    agreed_style,
    observe,
    select,
)
from ridgeless.tables.vectors import find_vectors, spread, vector_name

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
        self._first_block = next(self._blocks([], _FIRST_LOOK_CELLS, keep_empty=True))
        self._vectors: dict[str, int] = {}  # `read` finds the columns of vectors, and their lengths.
        self._parsed: ParsedBlocks | None = None
        self.names = list(self._first_block.columns)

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
        self._vectors = find_vectors(self._first_block, but={*categorical, *ignore})
        cells, shown = self._sample(known) if sampled else self._whole(known)
        empty = [name for name in cells if name.startswith("Unnamed: ") and _is_empty(cells[name])]
        if empty:
            self.notes.append(f"Skipped {len(empty):,} column(s) with no name and no value.")
        self.style = {**agreed_style(shown), **self.options.style}
        unwanted = {*empty, *ignore}
        schema = training_schema(cells, shown, self.options)
        schema = {name: own for name, own in schema.items() if name not in unwanted}
        return with_gap_codes(self.typed(cells, schema), self.options)

    def typed(self, cells: pd.DataFrame, schema: Schema) -> Table:
        """Read some of the file's cells by a schema that `read` learned."""
        return self._typed(cells[list(schema)], schema, self._doubts_point(self.style))

    def batches(self, schema: Schema) -> Iterator[tuple[pd.DataFrame, Table]]:
        """Yield again, a block at a time, the rows from which `read` learned the schema."""
        for cells in self._training_blocks([], schema):
            yield cells, self.typed(cells, schema)

    def require(self, trained: Schema) -> None:
        """Raise an error unless the file has the columns of a model's schema."""
        self._select(self._first_block, trained)

    def chunks(self, trained: Schema, usual: Style, size: int) -> Iterator[tuple[pd.DataFrame, Table]]:
        """Yield about `size` cells at a time, with the columns of a model's schema under the model's names.

        A file may have other conventions than the training file had, whose columns agreed on those in `usual`.
        """
        size = size * len(self.names) // max(len(self.names), len(trained))  # A vector counts as its entries.
        schema = unsettled(trained, self.options)
        surveyed = False
        doubt_point = True  # Until the file is surveyed, even 1.234 is in doubt.
        for cells in self._blocks(self.notes, size, keep_empty=True):
            columns = self._select(cells, trained)
            if not surveyed:
                schema = observe(columns, schema)
            try:
                table = self._typed(columns, schema, doubt_point)
            except AmbiguousError:
                if surveyed:
                    raise
                schema, doubt_point = self._survey(schema, trained, usual, size)
                surveyed = True
                table = self._typed(columns, schema, doubt_point)
            yield cells, table

    def _whole(self, known: Schema) -> tuple[pd.DataFrame, Schema]:
        blocks = []
        size = 0
        free = free_memory()
        for block in self._training_blocks(self.notes):
            size += block.size * _BYTES_PER_CELL
            check_memory(self.name, size, free)
            blocks.append(block)
        cells = self._with_declared_types(pd.concat(blocks))
        blocks.clear()
        return cells, observe(cells, known, self.options.gaps)

    def _sample(self, known: Schema) -> tuple[pd.DataFrame, Schema]:
        """The sample tells each column's kind, but a single cell anywhere may prove its convention."""
        gaps = self.options.gaps
        self._parsed = None if self.source.format == "parquet" else ParsedBlocks()
        sample = Reservoir(list(spread(self._first_block[:1], self._vectors)))
        running = known
        free = free_memory()
        for block in self._training_blocks(self.notes):
            sample.add(block)
            check_memory(self.name, len(sample) * block.shape[1] * _BYTES_PER_CELL, free)
            running = observe(block, running, gaps)
        cells = self._with_declared_types(sample.cells())
        shown = observe(cells, known, gaps)
        unproven = [name for name, own in shown.items() if own.kind != "category" and not own.convention]
        if all(running[name].kind == shown[name].kind for name in unproven):
            for name in unproven:
                shown[name] = replace(shown[name], convention=running[name].convention)
            return cells, shown
        for block in self._training_blocks([]):  # The first block misled about a kind.
            shown = observe(block, shown)
        return cells, shown

    def _with_declared_types(self, cells: pd.DataFrame) -> pd.DataFrame:
        """pandas drops a categorical type where it joins blocks that have different categories."""
        declared = self._first_block.select_dtypes("category").columns
        return cells.astype(dict.fromkeys(declared, "category")) if len(declared) else cells

    def _survey(self, shown: Schema, trained: Schema, usual: Style, size: int) -> tuple[Schema, bool]:
        """Read the whole file to settle each column. Also say whether 1.234 is in doubt."""
        others: Schema = {}
        for cells in self._blocks([], size, keep_empty=True):
            columns = self._select(cells, trained)
            shown = observe(columns, shown)
            others = observe(unselected(cells, columns), others)
        style = agreed_style(others | shown)
        doubt_point = self._doubts_point(style)
        if self._separator == ",":  # It speaks for a point, against training's decimal comma.
            doubted = {name: replace(own, convention=None) for name, own in trained.items() if own.convention == ","}
            trained = trained | doubted
            doubt_point = doubt_point or bool(doubted)
        return later_schema(shown, style, trained, usual), doubt_point

    def _doubts_point(self, style: Style) -> bool:
        """Spreadsheets use semicolons where the comma is the decimal mark."""
        return self._separator == ";" or disputes_mark(style)

    def _select(self, cells: pd.DataFrame, schema: Schema) -> Columns:
        with self._naming_cells():
            return select(cells, schema, self.name)

    def _typed(self, columns: Columns, schema: Schema, doubt_point: bool) -> Table:
        with self._naming_cells():
            if self.source.format == "xlsx":
                workbook.check_formulas(columns)
            return Table.read(columns, schema, doubt_point)

    @contextmanager
    def _naming_cells(self) -> Iterator[None]:
        """Add the file's name, and the options that help, to an error about a cell."""
        try:
            yield
        except CellError as error:
            raise type(error)(f"{self.name}, {error} {error.options}".strip()) from None

    def _training_blocks(self, notes: list[str], wanted: Collection[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yield blocks in which the vectors are spread, or those that hold a `wanted` column."""
        width = len(self.names) + sum(self._vectors.values())
        needed = set(self.names) if wanted is None else {*wanted, *filter(None, map(vector_name, wanted))}
        lengths = {name: length for name, length in self._vectors.items() if name in needed}
        blocks = self._blocks(notes, _BLOCK_CELLS * len(self.names) // width, keep_empty=False)
        if self._parsed:
            blocks = self._parsed.read(needed) if self._parsed.is_complete else self._parsed.keep(blocks)
        for block in blocks:
            with self._naming_cells():
                block = spread(block, lengths)
            yield block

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
