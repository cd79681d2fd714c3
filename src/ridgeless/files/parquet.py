"""The rows of a Parquet file, with the types that it records."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ridgeless.files.limits import check_columns, check_unpacked
from ridgeless.files.source import Source
from ridgeless.tables.names import unique_names

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_blocks(source: Source, cells: int, notes: list[str]) -> Iterator[pd.DataFrame]:
    """Yield blocks of about `cells` cells. A column of equally long lists of numbers becomes several columns."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    # With NumPy's types, a gap would make whole numbers floats in one block and not in the next.
    nullable = dict.fromkeys([pa.int8(), pa.int16(), pa.int32(), pa.int64()], pd.Int64Dtype())
    nullable[pa.bool_()] = pd.BooleanDtype()
    with (
        source.damage(pa.ArrowException, OSError),
        pq.ParquetFile(source.path, buffer_size=2**16, pre_buffer=False) as file,
    ):
        check_columns(source.name, file.metadata.num_columns)
        values, recorded = _contents(file.metadata)
        # A run of one value is stored in a few bytes, so the recorded size alone says little.
        check_unpacked(source.name, max(values, recorded), source.path.stat().st_size)
        names: list[str] = []
        widths: dict[int, int] = {}
        start = 1
        batch_rows = max(1, cells * file.metadata.num_rows // max(1, values))
        for batch in file.iter_batches(batch_rows):
            if not names:
                widths = _list_widths(batch)
                check_columns(source.name, batch.num_columns + sum(widths.values()) - len(widths))
                headings = _headings(batch.schema.names, widths)
                names = unique_names(headings, notes)
            table = pa.table(_flat_columns(batch, widths), names=names)
            block = table.to_pandas(date_as_object=False, types_mapper=nullable.get)
            block.index += start
            start += len(block)
            yield block


def unpacked_size(source: Source) -> int:
    """Return roughly the bytes of the file's values in memory."""
    import pyarrow.parquet as pq

    values, recorded = _contents(pq.read_metadata(source.path))
    return max(8 * values, recorded)


def _contents(metadata: Any) -> tuple[int, int]:
    """Return the number of values, and their recorded size."""
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    values = sum(group.column(place).num_values for group in groups for place in range(group.num_columns))
    return values, sum(group.total_byte_size for group in groups)


def _list_widths(batch: Any) -> dict[int, int]:
    """Return the length of the lists in each column of equally long lists of floats, by the column's place."""
    import pyarrow as pa

    widths = {}
    for place, column in enumerate(batch.columns):
        holds_lists = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if not holds_lists or not pa.types.is_floating(column.type.value_type):
            continue
        lengths = column.value_lengths().drop_null().unique().to_pylist()
        if len(lengths) == 1 and lengths[0] > 0:
            widths[place] = lengths[0]
    return widths


def _headings(names: list[str], widths: dict[int, int]) -> list[str]:
    headings = []
    for place, name in enumerate(names):
        name = "" if _PANDAS_INDEX.fullmatch(name) else name.strip()
        if place in widths:
            headings += [f"{name}[{entry}]" for entry in range(widths[place])]
        else:
            headings.append(name)
    return headings


def _flat_columns(batch: Any, widths: dict[int, int]) -> list[Any]:
    import pyarrow as pa
    import pyarrow.compute as pc

    columns = []
    for place, column in enumerate(batch.columns):
        if place in widths:
            list_type = pa.list_(column.type.value_type, widths[place])
            lists = column.cast(list_type)  # This refuses a later list of another length.
            columns += [pc.list_element(lists, entry) for entry in range(widths[place])]
        else:
            columns.append(column)
    return columns
