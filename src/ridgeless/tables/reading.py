"""The options with which a table's file is read. A fitted model keeps them."""

from dataclasses import dataclass, replace

from ridgeless.errors import InputError
from ridgeless.tables.schema import CONVENTIONS, Schema, Style, agreed_style


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file, in the options of these names. Whatever is None is found from the file."""

    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    separator: str | None = None  # One character, or "tab".
    sheet: str | None = None  # A name, or a number from 1.
    header_row: int | None = None  # A number from 1, or 0 for no header.
    last_row: int | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, *CONVENTIONS["number"]):
            raise InputError(f"{self.decimal!r} is no decimal mark. Give --decimal . or --decimal ,")
        if self.date_order not in (None, *CONVENTIONS["date"]):
            raise InputError(f"{self.date_order!r} is no order of a date. Give --date-order dmy, mdy or ymd.")

    @property
    def style(self) -> Style:
        return {kind: given for kind, given in (("number", self.decimal), ("date", self.date_order)) if given}

    def settled(self, shown: Schema) -> Schema:
        """Give each column the convention that is given, or else its own, or else the one that the others agree on."""
        given = self.style
        agreed = agreed_style(shown)
        return {
            name: replace(own, convention=given.get(own.kind) or own.convention or agreed.get(own.kind))
            for name, own in shown.items()
        }
