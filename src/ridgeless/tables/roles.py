"""What the user says about a table's columns: which to leave out or to keep, and which are groups or times."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from ridgeless.errors import InputError
from ridgeless.tables.cells import locate, quote
from ridgeless.tables.encoders import levels_of
from ridgeless.tables.large import LargeTable
from ridgeless.tables.names import find_name
from ridgeless.tables.schema import Table
from ridgeless.tables.splits import HonestSplit
from ridgeless.tables.vectors import vector_name


@dataclass(frozen=True)
class Roles:
    ignore: Collection[str] = ()
    keep: Collection[str] = ()
    categorical: Collection[str] = ()
    group: str | None = None
    time: str | None = None

    def among(self, names: Collection[str], where: str) -> Self:
        """Spell each column as it is among the table's `names`."""

        def find_all(given: Collection[str]) -> list[str]:
            wanted = [given] if isinstance(given, str) else given
            found = []
            for name in map(str, wanted):
                entries = [] if name in names else [other for other in names if vector_name(other) == name]
                found += entries or [find_name(name, names, where)]
            return list(dict.fromkeys(found))

        roles = replace(
            self,
            ignore=find_all(self.ignore),
            keep=find_all(self.keep),
            categorical=find_all(self.categorical),
            group=None if self.group is None else find_name(str(self.group), names, where),
            time=None if self.time is None else find_name(str(self.time), names, where),
        )
        if roles.group is not None and (roles.group == roles.time or roles.group in roles.keep):
            raise InputError(
                f"{quote(roles.group)} is the group, which is never a feature. Take it out of `time` and `keep`."
            )
        return roles

    @property
    def categories(self) -> list[str]:
        """The columns to read as categories, whatever they hold."""
        return [*self.categorical, *self._named("group")]

    @property
    def unread(self) -> list[str]:
        return [name for name in self.ignore if name not in (self.group, self.time)]

    @property
    def kept(self) -> list[str]:
        return [*self.keep, *self._named("time")]

    @property
    def splitter(self) -> HonestSplit | None:
        if self.group is None:
            return None if self.time is None else HonestSplit("time")
        return HonestSplit("group" if self.time is None else "both")

    def without_splitter(self, names: Collection[str]) -> Self:
        """Return the roles of a table whose groups and times come apart from it, and may be among its `names` too."""
        ignore = [*self.ignore, *(name for name in self._named("group") if name in names)]
        keep = [*self.keep, *(name for name in self._named("time") if name in names)]
        return replace(self, ignore=ignore, keep=keep, group=None, time=None)

    def features_of(self, table: Table) -> Table:
        """Return the columns that may become features."""
        columns = Table({name: column for name, column in table.items() if name not in (self.group, *self.ignore)})
        for name in columns.keys() & self.categorical:  # This type keeps a column from being taken for free text.
            columns[name] = replace(columns[name], cells=columns[name].cells.astype("category"))
        return columns

    def groups_of(self, table: Table | LargeTable, where: str) -> pd.DataFrame:
        """Return each row's group, its time, or those two as columns, for the `splitter`."""
        parts = []
        codes: dict[str, int] = {}
        for batch in self._complete_batches(table, where):
            columns: list[Any] = []
            if self.group is not None:
                columns.append([codes.setdefault(level, len(codes)) for level in levels_of(batch[self.group].values)])
            if self.time is not None:
                times = batch[self.time]
                if times.type.kind == "category":
                    found = f"{quote(self.time)} is text, such as {quote(times.cells.iloc[0])}"
                    raise InputError(f"`time` needs dates or numbers, and {found}. Write dates as in 2025-12-31.")
                columns.append(times.values)
            parts.append(pd.DataFrame(dict(enumerate(columns))))
        return pd.concat(parts, ignore_index=True)

    @property
    def _options(self) -> dict[str, str]:
        options = {"group": self.group, "time": self.time}
        return {option: name for option, name in options.items() if name is not None}

    def _named(self, option: str) -> list[str]:
        return [self._options[option]] if option in self._options else []

    def _complete_batches(self, table: Table | LargeTable, where: str) -> Iterator[Table]:
        sample = table.sample if isinstance(table, LargeTable) else table
        for option, name in self._options.items():
            if name not in sample:
                raise InputError(f"{where}, column {quote(name)} is empty. Choose another `{option}`.")
        for batch in table.batches(self._options.values()) if isinstance(table, LargeTable) else [table]:
            for option, name in self._options.items():
                gaps = batch[name].missing
                if gaps.any():
                    cell = locate(batch[name].cells, gaps)
                    remedy = "Fill it in, or drop the row."
                    raise InputError(f"{where}, {cell} is missing, and `{option}` needs it. {remedy}")
            yield batch
