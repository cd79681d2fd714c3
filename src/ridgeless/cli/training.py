"""From a file or a data set to rows that an estimator can fit, with the decisions made on the way."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ridgeless.cli.data import locate, open_data, refuse_for_arrays
from ridgeless.cli.options import find_columns
from ridgeless.cli.output import some
from ridgeless.cli.subjects import remember_rows
from ridgeless.cli.validation import Validation
from ridgeless.errors import InputError
from ridgeless.files.dataset import Dataset
from ridgeless.files.large import read_large
from ridgeless.files.libsvm import read_libsvm
from ridgeless.files.source import TABLES, Source
from ridgeless.files.table import ReadOptions, TableFile
from ridgeless.files.task import check_classes, guess_task, prepare_task
from ridgeless.storage.files import Parts
from ridgeless.storage.origin import Origin
from ridgeless.tables.cells import Array, key, quote
from ridgeless.tables.features import TableFeatures, honest_cv
from ridgeless.tables.kinds import word_among_numbers
from ridgeless.tables.labels import as_classes, label_key
from ridgeless.tables.large import LargeTable
from ridgeless.tables.names import find_name
from ridgeless.tables.schema import Table, TypedColumn

_TARGET_NAMES = ("target", "label", "class", "y")


@dataclass(frozen=True)
class Choices:
    """What the user says about the columns."""

    target: str | None = None
    task: str = "auto"
    ignore: Collection[str] | None = None
    keep: Collection[str] | None = None
    categorical: Collection[str] | None = None
    na_class: bool = False
    text: bool = False
    group: str | None = None
    time: str | None = None

    def known(self, target: TypedColumn) -> Array:
        """Say which rows have a target."""
        return ~target.missing | (self.na_class and target.is_na)


@dataclass(frozen=True, eq=False)
class Training:
    data: Dataset  # For a table, x_train is typed columns, or a `LargeTable`, that `features` has yet to see.
    task: str
    why: str
    origin: Origin
    notes: list[str]
    features: TableFeatures | None = None
    ignored: list[str] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)  # These rows have no target.
    validation: Validation = field(default_factory=Validation)
    hints: list[str] = field(default_factory=list)  # These notes matter only where a score is reported.
    numbers: Array | None = None  # The rows that are fitted have these numbers in a table's file.

    def encode(self) -> Any:
        """Fit the features, and return the estimator's rows. Those of a large table are mapped from a file."""
        x = self.data.x_train
        y = self.data.y_train
        held = self.validation
        return x if self.features is None else self.features.fit_transform(x, y, held.groups, held.cv)

    @property
    def is_large(self) -> bool:
        return isinstance(self.data.x_train, LargeTable)

    @property
    def cv(self) -> Any:
        """The splitter for the rows that `encode` has returned, or None for leave-one-out."""
        return None if self.features is None else honest_cv(self.features, self.validation.cv)

    def model(self, estimator: Any) -> Parts:
        remember_rows(estimator, self.numbers)
        if self.features is None:
            return Parts([], estimator, self.origin)
        return Parts([("features", self.features)], estimator, self.origin, "table")


def read_training(data: str, choices: Choices, reading: ReadOptions) -> Training:
    source = locate(data)
    if isinstance(source, Source) and source.format in TABLES:
        return _from_table(TableFile(source, reading), choices)
    refuse_for_arrays(source.name, ignore=choices.ignore, keep=choices.keep, categorical=choices.categorical)
    refuse_for_arrays(source.name, group=choices.group, time=choices.time)
    origin = Origin()
    if isinstance(source, Source) and source.format == "libsvm":
        refuse_for_arrays(source.name, target=choices.target)
        rows, first_index = read_libsvm(source, reading.encoding)
        dataset, task, why = prepare_task(Dataset(source.name, rows.x, rows.y), choices.task)
        labels = {label_key(word): word for word in sorted(rows.labels, reverse=True) if task == "classification"}
        origin = Origin(labels=list(labels.values()), first_index=first_index)
    else:
        dataset, task, why = prepare_task(open_data(source, choices.target), choices.task)
    if task == "classification":
        check_classes(dataset.y_train, f"{source.name}: the target", choices.task != "auto")
    return Training(dataset, task, why, origin, [dataset.note] if dataset.note else [])


def _from_table(file: TableFile, choices: Choices) -> Training:
    notes: list[str] = []
    name = _find_target(choices.target, file.names, file.name, notes)
    ignored, keep, categorical = (
        find_columns(given, file.names, file.name) for given in (choices.ignore, choices.keep, choices.categorical)
    )
    if name in ignored:
        raise InputError(f"{quote(name)} is the target, so it cannot be ignored. Take it out of --ignore.")
    categorical += [name] if choices.task == "classification" or choices.na_class else []
    group, time = (
        None if one is None else find_name(one, file.names, file.name) for one in (choices.group, choices.time)
    )
    if name in (group, time):
        raise InputError(f"{quote(name)} is the target, so it cannot be --group or --time. Choose another column.")
    if group is not None and (group == time or group in keep):
        raise InputError(f"{quote(group)} is the group, which is never a feature. Take it out of --time and --keep.")
    categorical += [] if group is None else [group]
    keep += [] if time is None else [time]
    unread = [other for other in ignored if other not in (group, time)]
    read = read_large if file.is_large else _read_whole
    where = f"{file.name}, column {quote(name)}"
    if (found := read(file, name, categorical, unread, choices.known)) is None:
        raise InputError(f"{where} is empty, so there is nothing to learn. Choose another --target.")
    target, x = found
    known = choices.known(target)

    task, why = _table_task(target.take(known), choices.task, where)
    y = target.values[known]
    labels = list[str]()
    if task == "classification":
        y, labels, merged = as_classes(target.cells[known])
        check_classes(y, where, choices.task != "auto")
        notes += [f"{some([*map(quote, spellings)])} are one class." for spellings in merged]
        if count := (target.is_na & ~known).sum():
            notes.append(f"In {count:,} row(s) the target is NA, which counts as missing (--na-class overrules).")
    table = x.sample if isinstance(x, LargeTable) else x
    notes += [doubt for other in table if other not in categorical for doubt in _doubts(other, table[other])]
    for other in table.keys() & categorical if choices.text else ():  # This type keeps them from being free text.
        table[other] = replace(table[other], cells=table[other].cells.astype("category"))
    if isinstance(x, LargeTable):
        notes.append(
            f"The table is large, so it is read in batches. All rows are fitted, but the columns' types, scales and "
            f"uses come from a sample of {len(x.places):,} rows, as do their counts of categories and of gaps."
        )

    rows: Any = x if isinstance(x, LargeTable) else Table({other: column.take(known) for other, column in x.items()})
    validation = Validation.read(rows, group, time, file.name)
    used = table if rows is x else rows
    for other in [other for other in used if other in (group, *ignored)]:
        del used[other]
    reading = replace(file.options, decimal=file.style.get("number"), date_order=file.style.get("date"))
    origin = Origin(name, labels, reading=reading, target_unit=target.type.unit)
    features = TableFeatures(classes=task == "classification", keep=keep, text=choices.text)
    skipped = target.cells.index[~known].tolist()
    numbers = target.cells.index[known].to_numpy()
    data = Dataset(file.name, rows, y)
    hints = list(validation.hints(used))
    return Training(data, task, why, origin, file.notes + notes, features, ignored, skipped, validation, hints, numbers)


def _read_whole(
    file: TableFile, name: str, categorical: list[str], ignored: list[str], known: Callable[..., Array]
) -> tuple[TypedColumn, Table] | None:
    table = file.read(categorical, ignored)
    return (table.pop(name), table) if name in table and known(table[name]).any() else None


def _find_target(given: str | None, names: list[str], where: str, notes: list[str]) -> str:
    """Only a telling name is taken unasked: the last column is too often a year or a remark."""
    if given is not None:
        return find_name(given, names, where)
    # Beside x, y is a coordinate if there is anything else.
    keys = {key(name) for name in names}
    found = [name for name in names if key(name) in _TARGET_NAMES]
    if len(found) != 1 or (key(found[0]) == "y" and "x" in keys and len(keys) > 2):
        listed = some([*map(quote, names)], 30)
        raise InputError(f"Which column of {where} is to be predicted? Give --target one of {listed}.")
    notes.append(f"The target is {quote(found[0])}, going by its name (--target overrules).")
    return found[0]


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


def _doubts(name: str, column: TypedColumn) -> Iterator[str]:
    """Say what may be wrong about a column that was taken for categories."""
    if column.type.kind != "category":
        return
    if word := word_among_numbers(column.cells):
        yield f"In {word} is not a number, so the column is categories. If it is a slip, correct or empty it."
    if (missing := column.missing.sum()) and 0 < column.is_na.sum() < missing:
        yield f"In column {quote(name)}, NA and the other missing cells are one category. If NA is a value, rename it."
