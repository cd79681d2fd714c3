"""What a model remembers of the file that it was fitted on."""

from dataclasses import dataclass, field

from ridgeless.files.table import ReadOptions
from ridgeless.storage.container import Tree
from ridgeless.storage.fields import Field, fields_of, read_fields, require, write_fields
from ridgeless.tables.schema import ColumnType


@dataclass(frozen=True)
class Origin:
    target: str | None = None  # The name of the target's column.
    labels: list[str] = field(default_factory=list)  # The classes as the file spells them.
    first_index: int = 1  # A LIBSVM file counts its columns from here.
    reading: ReadOptions = field(default_factory=ReadOptions)
    target_unit: str = ""

    def target_type(self, classes: bool) -> ColumnType:
        return ColumnType("category") if classes else ColumnType("number", self.reading.decimal, self.target_unit)


_ORIGIN = fields_of(labels=list, first_index=int) | fields_of(nullable=True, target=str)
_ORIGIN["target_unit"] = Field("target_unit", str, optional=True)
_READING = fields_of(nullable=True, decimal=str, date_order=str, encoding=str, separator=str, sheet=str, header_row=int)


def write_origin(origin: Origin) -> Tree:
    return write_fields(origin, _ORIGIN) | write_fields(origin.reading, _READING)


def read_origin(tree: Tree) -> Origin:
    require(tree["first_index"] in (0, 1), "first_index")
    require(all(isinstance(label, str) for label in tree["labels"]), "labels")
    return Origin(reading=ReadOptions(**read_fields(tree, _READING)), **read_fields(tree, _ORIGIN))
