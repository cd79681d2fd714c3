"""Decide how each typed column is used: dropped, or turned into features by which encoders."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.tables.cells import Array, key, quote
from ridgeless.tables.encoders import (
    MOST_LEVELS,
    Cycle,
    Missing,
    Number,
    OneHot,
    TargetMean,
    as_floats,
    levels_of,
    rare_among,
)
from ridgeless.tables.labels import spell
from ridgeless.tables.schema import ColumnType, TypedColumn
from ridgeless.tables.summaries import Summary
from ridgeless.tables.text import Text
from ridgeless.tables.words import is_text

Encoder = Number | Missing | Cycle | OneHot | TargetMean | Text

# This finds "id", "row", "user_id" and "userId", but not "grid" or "humid".
_IDENTIFIER = re.compile(r"(?i:^(index|idx|row([ _]?(number|num|no))?|#)$|(^|[\W_])(id|uuid)$|^id[\W_])|[a-z]I[Dd]$")
# This finds "zip", "billing_zipcode" and "areaCode", but not "unzip" or "lines of code".
_CODE = re.compile(r"(?i:(^|[\W_])(zip ?5?|plz|fips|postal|(zip|post|postal|pin)?(?<!of[\W_])code)$)|[a-z](Zip|Code)$")
_GROUP = re.compile(
    r"(?i)(customer|client|user|patient|subject|participant|account|household|session)[ _]?(name|number|no)?"
)
_SERIAL = re.compile(r"\S*\d\S*|\S+@\S+")
_FEWEST_GROUPS = 5
# A saved index has no name. It comes last in Parquet, and after any empty columns in a sheet.
_UNNAMED = re.compile(r"(Unnamed: [\d.]+)?")
_FEWEST_TELLING_ROWS = 20  # With fewer, distinct values and runs of whole numbers come about by chance.
IN_VECTOR = "columns that keep their common scale"
_ROUNDING_ULPS = 8  # Numbers that differ by no more are one number, worked out in several ways.
# A row's mean target leaves its own out. Beside a small level's own feature, that would give its target away.
_FEWEST_ROWS_BESIDE_A_MEAN = 100
_RECURRENCES = 3
NEARLY_UNIQUE_SHARE = 0.95
IDENTIFIER_OR_TEXT = "an identifier or free text"
ROW_NUMBERS = "row numbers"


@dataclass(frozen=True)
class Column:
    """A column that a model uses."""

    name: str
    type: ColumnType
    encoders: list[Encoder]
    decision: str  # This says in words how the column is used.
    rare: list[str] = field(default_factory=list)  # Few of the training rows had these of its levels or amounts.
    summary: Summary | None = None  # A file of format 1 has none.

    @property
    def kind(self) -> str:
        return "text" if any(isinstance(encoder, Text) for encoder in self.encoders) else self.type.kind

    @property
    def number(self) -> Number | None:
        first = self.encoders[0]
        return first if isinstance(first, Number) else None

    @property
    def uses_targets(self) -> bool:
        return any(map(_uses_targets, self.encoders))

    @property
    def levels(self) -> list[str]:
        return self.named if self.kind == "category" else []

    @property
    def named(self) -> list[str]:
        """The levels, or the amounts, that have a value of their own."""
        lists = [encoder.levels for encoder in self.encoders if isinstance(encoder, OneHot | TargetMean)]
        return lists[-1] if lists else []

    @property
    def family(self) -> str | None:
        """Name the vector of numbered columns that this is one of, if any."""
        return family_of(self.name) if self.decision.endswith(IN_VECTOR) else None

    def values_of(self, typed: TypedColumn) -> Array:
        """Return what the encoders take, for a column of the training table."""
        if typed.type.kind != self.type.kind:
            typed = as_groups(typed)
        return levels_of(typed.values, self.type.cased) if self.kind == "category" else typed.values

    def counted(self, values: Array) -> "Column":
        """Note which levels are rare among these values, as `values_of` gives them."""
        return replace(self, rare=rare_among(self.named, values)) if self.named else self

    def measured(self, values: Array) -> Array:
        """Return numbers as they are, dates in seconds, and the length of each text."""
        if self.kind == "text":
            return np.array([np.nan if text is None else len(text) for text in values], dtype=np.float64)
        return as_floats(values)

    def summarised(self, typed: TypedColumn, units: Array | None, is_clock: bool) -> "Column":
        """Note what the training table's column holds, so that later ones can be compared with it."""
        values = self.values_of(typed)
        if self.kind == "category":
            return replace(self, summary=Summary.of_levels(values, units, self.levels))
        summary = Summary.of_numbers(self.measured(values), units, self.number, is_clock or self.kind == "date")
        return replace(self, summary=summary)

    def recognise(self, values: Array) -> Array:
        """Give each category its level in training, even if a reader has changed its type."""
        if self.kind != "category":
            return values
        levels = spell(levels_of(values, self.type.cased), self.levels)
        if "" in self.levels and "none" not in self.levels:  # pandas may have read the training file's None as missing.
            levels[levels == "none"] = ""
        return levels


def reason_to_drop(name: str, column: TypedColumn, kept: bool) -> str:
    """Return why the column is of no use, or "". A `kept` column may look like an identifier."""
    present = column.values[~column.missing]
    kind = column.type.kind
    rows = len(column.values)
    distinct = _count_distinct(column)
    if distinct == 0:
        return "empty"
    if distinct == 1 and len(present) == rows:
        return "constant"
    nearly_unique = len(present) >= _FEWEST_TELLING_ROWS and distinct >= NEARLY_UNIQUE_SHARE * len(present)
    if kept or not (nearly_unique or distinct == rows):
        return ""
    if kind == "category" and (nearly_unique or _IDENTIFIER.search(name)):
        return IDENTIFIER_OR_TEXT
    if kind == "number" and (present % 1 == 0).all():
        if _names_a_code(name):
            return "an identifier"
        if distinct == rows and (counts_rows(present, rows) or _UNNAMED.fullmatch(name)):
            return ROW_NUMBERS
    return ""


def counts_rows(numbers: Array, rows: int) -> bool:
    """Say whether distinct whole numbers run from about 0 to about the count of rows. Some rows may have gone."""
    starts_low = 0 <= numbers.min() <= 1 + rows / 20
    ends_high = 0.95 * (rows - 1) <= numbers.max() <= 1.25 * rows
    return bool(rows >= _FEWEST_TELLING_ROWS and starts_low and ends_high)


def holds_text(name: str, column: TypedColumn) -> bool:
    """A frame's own categorical type is believed, unless the column would be of no use as categories."""
    if column.type.kind != "category" or _names_a_code(name):
        return False
    is_declared = isinstance(column.cells.dtype, pd.CategoricalDtype)
    if is_declared and not reason_to_drop(name, column, kept=False):
        return False
    present = column.values[~column.missing]
    return len(present) > 0 and is_text(present)


def plan_text(name: str, column: TypedColumn, text: Text, sampled: int) -> Column:
    """`sampled` counts the rows that the encoder was learned from, and is 0 if those were all."""
    decision = f"free text, as {text.components} components"
    if text.scores:
        decision += f" and {text.scores} score(s)"
    if sampled:
        decision += f", learned from {sampled:,} rows"
    if text.embedding is not None:
        decision += f"; embedded by {text.embedding.name}"
    gaps = column.missing.sum()
    if gaps:
        return Column(name, column.type, [text, Missing()], f"{decision}; {gaps:,} missing, marked")
    return Column(name, column.type, [text], decision)


def names_groups(name: str, column: TypedColumn) -> bool:
    """Whole numbers that repeat, under a name such as shop_id or zipcode, are categories."""
    if column.type.kind != "number" or not _names_a_code(name):
        return False
    present = column.values[~column.missing]
    return bool((present % 1 == 0).all()) and len(pd.unique(present)) < len(present)


def looks_like_group(name: str, column: TypedColumn) -> bool:
    """An identifier that repeats, such as a customer's, shows by its name or by many values such as C1042."""
    named = _IDENTIFIER.search(name) or _GROUP.fullmatch(name)
    kind = column.type.kind
    if kind == "date" or (kind == "number" and not named):
        return False
    present = column.values[~column.missing]
    distinct = pd.unique(present)
    if not _FEWEST_GROUPS <= len(distinct) < NEARLY_UNIQUE_SHARE * len(present):
        return False
    if kind == "number":
        return bool((distinct % 1 == 0).all())
    if named:
        return True
    return len(distinct) > MOST_LEVELS and all(map(_SERIAL.fullmatch, distinct[:1000]))


def as_groups(column: TypedColumn) -> TypedColumn:
    """Read a column of numbers that `names_groups` as categories."""
    return ColumnType("category", gaps=column.type.gaps).read(column.cells.mask(column.missing))


def may_use_targets(name: str, column: TypedColumn) -> bool:
    """Say whether the column may get mean targets or the scores of a text, without planning it."""
    if column.type.kind == "category":
        return _count_distinct(column) >= MOST_LEVELS or holds_text(name, column)
    return column.type.kind == "number" and (
        names_groups(name, column) or _acts_as_codes(column.values[~column.missing])
    )


def plan_column(name: str, column: TypedColumn, targets: Array | None) -> Column:
    """Choose the column's encoders. `targets` have shape (n_rows, n_targets), and are centred."""
    kind = column.type.kind
    values = column.values
    present = column.values[~column.missing]
    parts: list[tuple[str, Encoder]] = []
    by_target = ""
    if kind == "category":
        cased = column.type.cased
        count = len(set(levels_of(values, cased)))
        words = f"{count:,} categories{', told apart by letter case too' if cased else ''}"
        if count <= MOST_LEVELS or targets is None:
            parts.append((words, OneHot.fit(values, cased)))
        else:
            by_target = f"{words}, each"
            common = OneHot.fit(values, cased, _FEWEST_ROWS_BESIDE_A_MEAN)
            if common.levels:
                parts.append((f"its {len(common.levels)} commonest categories apart", common))
        values = levels_of(values, cased)
    elif _count_distinct(column) > 1:
        number = Number.fit(values)
        tails = "" if number.knee is None else ", with its heavy tails compressed"
        parts.append((f"a {kind}{tails}", number))
        if kind == "date":
            parts += [(f"time of {cycle}", encoder) for cycle, encoder in Cycle.all_in(present).items()]
        elif _acts_as_codes(present):
            by_target = "each repeated amount"
    if by_target and targets is not None:
        if np.isnan(targets).any():
            raise InputError(f"y has missing values, so {quote(name)} has no mean targets. Drop those rows.")
        parts.append((f"{by_target} by its mean target", TargetMean.fit(values, targets)))
    gaps = len(values) - len(present)
    if kind != "category" and gaps:
        parts.append((f"{gaps:,} missing, marked", Missing()))
    encoders = [encoder for _, encoder in parts]
    decision = "; ".join(words for words, _ in parts)
    return Column(name, column.type, encoders, decision)


def _uses_targets(encoder: Encoder) -> bool:
    if isinstance(encoder, Text):
        return encoder.scores > 0
    return isinstance(encoder, TargetMean)


def _names_a_code(name: str) -> bool:
    return bool(_IDENTIFIER.search(name) or _CODE.search(name))


def family_of(name: str) -> str:
    return re.sub(r"[\d.+-]+", "", key(name))


def _count_distinct(column: TypedColumn) -> int:
    present = column.values[~column.missing]
    if column.type.kind == "number" and (present % 1).any():
        precision = np.float32 if column.cells.dtype.type is np.float32 else np.float64
        epsilon = float(np.finfo(precision).eps)
        if np.ptp(present) <= _ROUNDING_ULPS * epsilon * np.abs(present).max():
            return 1
    if column.type.kind == "category":
        present = levels_of(present, column.type.cased)
    return len(set(present.tolist()))


def _acts_as_codes(numbers: Array) -> bool:
    """Fees are mostly one value, and otherwise many amounts that recur. No smooth function fits those."""
    if len(numbers) <= 2 * _RECURRENCES * MOST_LEVELS:
        return False
    _, counts = np.unique(numbers, return_counts=True)
    if len(counts) <= MOST_LEVELS:
        return False
    counts.sort()
    mostly_one_value = counts[-1] > len(numbers) / 2
    others_recur = counts[:-1].mean() >= _RECURRENCES
    return bool(mostly_one_value and others_recur)
