"""Arguments and options that several commands share."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from ridgeless.storage.saved import Saved
    from ridgeless.tables.reading import ReadOptions


def one_of(*values: str, help: str) -> Any:
    """Make an option that the shell can complete. The library checks its value, with a better message."""
    return Option(metavar="|".join(values), help=help, autocompletion=lambda: list(values))


def columns(help: str) -> Any:
    return Option(metavar="COLUMN", help=f"{help} Repeat it, or separate names by commas.")


ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from `ridgeless fit -o` or `ridgeless.save`.")]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="CSV, TSV, xlsx, Parquet, ARFF, .npy, .npz or LIBSVM; - for standard input; or a data set such as digits.",
    ),
]
Target = Annotated[
    str | None, Option("--target", "-t", metavar="COLUMN", help="The column to predict; for .npy, a file of targets.")
]
Ignore = Annotated[list[str] | None, columns("Leave this column out.")]
Keep = Annotated[list[str] | None, columns("Use this column although it looks like an identifier.")]
Categorical = Annotated[list[str] | None, columns("Read this column as categories.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Memory = Annotated[str, Option(metavar="SIZE", help="Working memory, such as 2GB.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:1, ...")]

Decimal = Annotated[str | None, one_of(".", ",", help="The decimal mark, where a file leaves it open.")]
DateOrder = Annotated[str | None, one_of("dmy", "mdy", "ymd", help="The order in a date such as 03/04/25.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="If not UTF-8, UTF-16 or Windows-1252.")]
Separator = Annotated[str | None, Option(metavar="CHARACTER", help="Between cells, or the word tab.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, by name or number.")]
HeaderRow = Annotated[int | None, Option(metavar="N", min=0, help="The row of the names; 0 if there is none.")]
LastRow = Annotated[int | None, Option(metavar="N", min=1, help="The table's last row, above any footer.")]
Missing = Annotated[
    list[str] | None,
    Option(metavar="CELL", help="This cell is a gap, and no number is guessed to be one. Repeat it for several."),
]


_CELL_SEPARATOR = re.compile(r",(?!(?<=\d,)(?:0+|\d)(?:,|$))")
_READING = {"decimal": Decimal, "date_order": DateOrder, "encoding": Encoding, "separator": Separator}
_READING |= {"sheet": Sheet, "header_row": HeaderRow, "last_row": LastRow, "missing": Missing}


def read_options(*values: Any) -> "ReadOptions":
    from ridgeless.tables.reading import ReadOptions

    options = ReadOptions(*values)
    if not options.missing:
        return replace(options, missing=None)
    # A comma separates cells, unless it is a decimal mark, as in -999,0.
    return replace(options, missing=[cell for given in options.missing for cell in _CELL_SEPARATOR.split(given)])


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the readers' options, which it receives together as `reading`, a `ReadOptions`."""

    @wraps(command)
    def run(**given: Any) -> None:
        reading = read_options(*(given.pop(name) for name in _READING))
        command(**given, reading=reading)

    own = [parameter for parameter in signature(command).parameters.values() if parameter.name != "reading"]
    added = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in _READING.items()]
    vars(run)["__signature__"] = Signature(own + added)
    run.__annotations__ = {}
    return run


def split_columns(given: Collection[str], names: Collection[str]) -> list[str]:
    """A comma separates the given names, unless it is part of one of the table's `names`."""
    from ridgeless.tables.names import name_key

    keys = set(map(name_key, names))
    return [name for text in given for name in ([text] if name_key(text) in keys else text.split(","))]


def open_model(path: Path, memory: str, device: str) -> "Saved":
    from ridgeless.engine.hardware import resolve_device
    from ridgeless.model.resources import Resources
    from ridgeless.storage.files import read_saved

    resolve_device(device)  # The model itself would fall back to the CPU in silence.
    saved = read_saved(path)
    return replace(saved, model=replace(saved.model, resources=Resources(device, memory)))
