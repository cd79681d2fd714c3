"""What a model remembers of the file that it was fitted on."""

from dataclasses import dataclass, field

from ridgeless.io.models.container import Tree
from ridgeless.io.models.fields import Field, read_fields, require, write_fields
from ridgeless.io.table import ReadOptions
from ridgeless.tables.cells import Style


@dataclass(frozen=True)
class Origin:
    target: str | None = None  # the column's name
    labels: list[str] = field(default_factory=list)  # the classes as the file spells them
    first_index: int = 1  # of a LIBSVM file
    reading: ReadOptions = field(default_factory=ReadOptions)


def _nullable(**types: type) -> dict[str, Field]:
    return {name: Field(name, kind, nullable=True) for name, kind in types.items()}


_ORIGIN = _nullable(target=str) | {"labels": Field("labels", list), "first_index": Field("first_index", int)}
_LAYOUT = _nullable(encoding=str, separator=str, sheet=str, header_row=int)
_STYLE = _nullable(decimal=str, date_order=str)


def write_origin(origin: Origin) -> Tree:
    reading = origin.reading
    return write_fields(origin, _ORIGIN) | write_fields(reading, _LAYOUT) | write_fields(reading.style, _STYLE)


def read_origin(tree: Tree) -> Origin:
    require(tree["first_index"] in (0, 1), "first_index")
    require(all(isinstance(label, str) for label in tree["labels"]), "labels")
    reading = ReadOptions(Style(**read_fields(tree, _STYLE)), **read_fields(tree, _LAYOUT))
    return Origin(reading=reading, **read_fields(tree, _ORIGIN))
