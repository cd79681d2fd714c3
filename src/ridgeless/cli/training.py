"""From a file or a data set to rows and targets that can be fitted, with the decisions made on the way."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ridgeless.cli.data import locate, open_data, refuse_for_arrays
from ridgeless.cli.options import split_columns
from ridgeless.cli.output import with_options
from ridgeless.errors import InputError, NoSuchColumnError, some
from ridgeless.files.dataset import Dataset
from ridgeless.files.large import read_large
from ridgeless.files.libsvm import read_libsvm
from ridgeless.files.source import TABLES, Source
from ridgeless.files.table import TableFile
from ridgeless.files.task import check_classes, guess_task, prepare_task
from ridgeless.model.inputs import Inputs
from ridgeless.model.target import Classes, Numbers, Target, classes_or_labels
from ridgeless.tables.cells import Array, key, quote
from ridgeless.tables.columns import looks_like_group
from ridgeless.tables.kinds import word_among_numbers
from ridgeless.tables.labels import as_classes, label_key, spell
from ridgeless.tables.large import LargeTable
from ridgeless.tables.names import find_name
from ridgeless.tables.reading import ReadOptions, training_notes
from ridgeless.tables.roles import Roles
from ridgeless.tables.schema import Table, TypedColumn

_TARGET_NAMES = ("target", "label", "class", "y")


@dataclass(frozen=True)
class TargetOptions:
    """What the user says about the target."""

    name: str | None = None
    task: str = "auto"
    na_class: bool = False

    def known(self, target: TypedColumn) -> Array:
        """Say which rows have a target."""
        return ~target.missing | (self.na_class and target.is_na)


@dataclass(frozen=True, eq=False)
class TrainingData:
    dataset: Dataset  # For a table, x_train is a `Table` or a `LargeTable`.
    target: Target
    inputs: Inputs
    why: str  # This is the reason for the task.
    notes: list[str]
    roles: Roles | None = None  # Only a table has them.
    hints: list[str] = field(default_factory=list)  # These notes matter only where a score is reported.
    skipped: list[int] = field(default_factory=list)  # These rows have no target.
    file_rows: Array | None = None  # The other rows have these numbers in a table's file.

    @property
    def task(self) -> str:
        return "classification" if self.target.classifies else "regression"


def read_training(data: str, target: TargetOptions, roles: Roles, reading: ReadOptions) -> TrainingData:
    source = locate(data)
    if isinstance(source, Source) and source.format in TABLES:
        return _from_table(TableFile(source, reading), target, roles)
    refuse_for_arrays(source.name, **vars(roles))
    spellings: dict[str, str] = {}
    first_index = 1
    if isinstance(source, Source) and source.format == "libsvm":
        refuse_for_arrays(source.name, target=target.name)
        rows, first_index = read_libsvm(source, reading.encoding)
        dataset = Dataset(source.name, rows.x, rows.y)
        spellings = {label_key(word): word for word in sorted(rows.labels, reverse=True)}
    else:
        dataset = open_data(source, target.name)
    dataset, task, why = prepare_task(dataset, target.task)
    found: Target = Numbers.of(dataset.y_train)
    if task == "classification":
        check_classes(dataset.y_train, f"{source.name}: the target", target.task != "auto")
        found = classes_or_labels(dataset.y_train)
    if isinstance(found, Classes):
        found = replace(found, spellings=list(spellings.values()))
    inputs = Inputs(dataset.x_train.shape[1], first_index=first_index)
    return TrainingData(dataset, found, inputs, why, [dataset.note] if dataset.note else [])


def class_weights(given: str, target: Target) -> str | dict[Any, float]:
    """Read --class-weight, whose classes may be spelled in any way."""
    if not target.classifies:
        raise InputError("--class-weight needs classes, and this is regression. Give --task classification.")
    if given == "balanced" or not isinstance(target, Classes):
        return "balanced"  # Several labels are refused in the same way, whatever their weights.
    classes = dict(zip(target.names, target.classes.tolist(), strict=True))
    try:
        pairs = [part.rsplit("=", 1) for part in given.split(",")]
        weights = {spell([name.strip()], classes)[0]: float(weight) for name, weight in pairs}
    except ValueError:
        raise InputError(f"--class-weight must be balanced, or as in yes=5,no=1; got {given!r}.") from None
    return {classes[find_name(name, classes, "The target", "class")]: weight for name, weight in weights.items()}


def _from_table(file: TableFile, options: TargetOptions, given: Roles) -> TrainingData:
    notes: list[str] = []
    name = _find_target(options.name, file.names, file.name, notes)
    roles = _find_roles(given, name, file)
    categories = roles.categories
    if options.task == "classification" or options.na_class:
        categories.append(name)
    read = read_large if file.is_large else _read_whole
    where = f"{file.name}, column {quote(name)}"
    found = read(file, name, categories, roles.unread, options.known)
    if found is None:
        raise InputError(f"{where} is empty, so there is nothing to learn. Choose another --target.")
    column, table = found
    known = options.known(column)

    task, why = _table_task(column.take(known), options.task, where)
    y = column.values[known]
    target: Target = Numbers(None, column.type.unit, name=name, gaps=column.type.gaps)
    if task == "classification":
        y, spellings, merged = as_classes(column.cells[known])
        check_classes(y, where, options.task != "auto")
        target = Classes(np.unique(y), spellings, name=name, gaps=column.type.gaps)
        notes += [f"{some([*map(quote, alike)])} are one class." for alike in merged]
        n_na = (column.is_na & ~known).sum()
        if n_na:
            notes.append(f"In {n_na:,} row(s) the target is NA, which counts as missing (--na-class overrules).")

    sample = table.sample if isinstance(table, LargeTable) else table
    notes += map(with_options, training_notes(Table({**sample, name: column}), file.options))
    notes += [note for other in sample if other not in categories for note in _category_notes(other, sample[other])]
    rows: Any = table
    if isinstance(table, LargeTable):
        notes.append(
            f"The table is large, so it is read in batches. All rows are fitted, but the columns' types, scales and "
            f"uses come from a sample of {len(table.places):,} rows, as do their counts of categories and of gaps."
        )
    else:
        rows = table.take(known)
        sample = rows
    reading = replace(file.options, decimal=file.style.get("number"), date_order=file.style.get("date"))
    return TrainingData(
        dataset=Dataset(file.name, rows, y),
        target=target,
        inputs=Inputs(len(sample), reading=reading),
        why=why,
        notes=file.notes + notes,
        roles=roles,
        hints=list(_hints(roles.features_of(sample), roles)),
        skipped=column.cells.index[~known].tolist(),
        file_rows=column.cells.index[known].to_numpy(),
    )


def _read_whole(
    file: TableFile, name: str, categorical: Collection[str], ignored: Collection[str], known: Callable[..., Array]
) -> tuple[TypedColumn, Table] | None:
    table = file.read(categorical, ignored)
    if name not in table or not known(table[name]).any():
        return None
    return table.pop(name), table


def _find_target(given: str | None, names: list[str], where: str, notes: list[str]) -> str:
    """Only a telling name is taken unasked: the last column is too often a year or a remark."""
    if given is not None:
        return find_name(given, names, where)
    keys = {key(name) for name in names}
    found = [name for name in names if key(name) in _TARGET_NAMES]
    # Beside x, y is a coordinate if there is anything else.
    if len(found) != 1 or (key(found[0]) == "y" and "x" in keys and len(keys) > 2):
        listed = some([*map(quote, names)], 30)
        raise NoSuchColumnError(f"Which column of {where} is to be predicted? Give --target one of {listed}.")
    notes.append(f"The target is {quote(found[0])}, going by its name (--target overrules).")
    return found[0]


def _find_roles(given: Roles, target: str, file: TableFile) -> Roles:
    roles = replace(
        given,
        ignore=split_columns(given.ignore, file.names),
        keep=split_columns(given.keep, file.names),
        categorical=split_columns(given.categorical, file.names),
    ).among(file.names, file.name)
    if target in roles.ignore:
        raise InputError(f"{quote(target)} is the target, so it cannot be ignored. Take it out of --ignore.")
    if target in (roles.group, roles.time):
        raise InputError(f"{quote(target)} is the target, so it cannot be --group or --time. Choose another column.")
    return roles


def _table_task(target: TypedColumn, asked: str, where: str) -> tuple[str, str]:
    kind = target.type.kind
    if kind == "date":
        raise InputError(f"{where} holds dates. Predict a number of days instead, or give --task classification.")
    if kind == "category" and asked == "regression":
        example = quote(target.cells.iloc[0])
        raise InputError(f"{where} is text, such as {example}, and regression needs numbers. Leave out --task.")
    if asked != "auto":
        return asked, "--task says so"
    if kind == "category":
        return "classification", "the target is categories"
    task, why = guess_task(target.values, in_table=True)
    return task, f"{why} (--task overrules)"


def _category_notes(name: str, column: TypedColumn) -> Iterator[str]:
    """Say what may be wrong about a column that was taken for categories."""
    if column.type.kind != "category":
        return
    word = word_among_numbers(column.cells)
    if word:
        yield f"In {word} is not a number, so the column is categories. If it is a slip, correct or empty it."
    n_missing = column.missing.sum()
    if n_missing and 0 < column.is_na.sum() < n_missing:
        yield f"In column {quote(name)}, NA and the other missing cells are one category. If NA is a value, rename it."


def _hints(table: Table, roles: Roles) -> Iterator[str]:
    """Name the columns that look like a group or a time, where none was given."""
    groups = [quote(name) for name, column in table.items() if looks_like_group(name, column)]
    if groups and roles.group is None:
        yield (
            f"Rows share values of {some(groups)}. If new rows will have other values, the score flatters: "
            "--group COLUMN scores on unseen ones."
        )
    dates = [quote(name) for name, column in table.items() if column.type.kind == "date"]
    if dates and roles.time is None:
        yield (
            f"There are dates in {some(dates)}. If new rows will be later, the score flatters: "
            "--time COLUMN scores on the latest."
        )
