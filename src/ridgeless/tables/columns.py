"""Decide how each typed column is used: dropped, or turned into features by which encoders."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ridgeless.errors import InputError
from ridgeless.tables.cells import Array, key, quote
from ridgeless.tables.encoders import MOST_LEVELS, Cycle, Missing, Number, OneHot, TargetMean, levels_of
from ridgeless.tables.labels import spell
from ridgeless.tables.schema import ColumnType, Table, TypedColumn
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
_ENOUGH_ROWS = 20  # With fewer, distinct values and runs of whole numbers come about by chance.
_VECTOR = 16  # This many numbered columns on one scale are pixels or an embedding.
_IN_VECTOR = "columns that keep their common scale"
_ROUNDING = 8  # Numbers that differ by no more units in the last place are one number, worked out in several ways.


@dataclass(frozen=True)
class Column:
    """A column that a model uses."""

    name: str
    type: ColumnType
    encoders: list[Encoder]
    decision: str  # This says in words how the column is used.

    @property
    def kind(self) -> str:
        return "text" if any(isinstance(encoder, Text) for encoder in self.encoders) else self.type.kind

    @property
    def uses_targets(self) -> bool:
        return any(isinstance(e, TargetMean) or (isinstance(e, Text) and e.scores > 0) for e in self.encoders)

    @property
    def levels(self) -> list[str]:
        return getattr(self.encoders[-1], "levels", []) if self.kind == "category" else []

    @property
    def family(self) -> str | None:
        """Name the vector of numbered columns that this is one of, if any."""
        return _family(self.name) if self.decision.endswith(_IN_VECTOR) else None

    def recognise(self, values: Array) -> Array:
        """Give each category its level in training, even if a reader has changed its type."""
        if self.kind != "category":
            return values
        levels = spell(levels_of(values), self.levels)
        if "" in self.levels and "none" not in self.levels:  # pandas may have read the training file's None as missing.
            levels[levels == "none"] = ""
        return levels


def reason_to_drop(name: str, column: TypedColumn, kept: bool) -> str:
    """Return why the column is of no use, or "". A `kept` column may look like an identifier."""
    present = column.values[~column.missing]
    kind = column.type.kind
    rows = len(column.values)
    distinct = _count_distinct(column)
    if distinct == 0 or (distinct == 1 and len(present) == rows):
        return "constant" if distinct else "empty"
    nearly_unique = len(present) >= _ENOUGH_ROWS and distinct >= 0.95 * len(present)
    if kept or not (nearly_unique or distinct == rows):
        return ""
    if kind == "category" and (nearly_unique or _IDENTIFIER.search(name)):
        return "an identifier or free text"
    if kind == "number" and (present % 1 == 0).all():
        if _IDENTIFIER.search(name) or _CODE.search(name):
            return "an identifier"
        counts = rows >= _ENOUGH_ROWS and present.min() in (0, 1) and np.ptp(present) == rows - 1
        if distinct == rows and (counts or _UNNAMED.fullmatch(name)):
            return "row numbers"
    return ""


def holds_text(name: str, column: TypedColumn) -> bool:
    """A frame's own categorical type is believed, unless the column would be of no use as categories."""
    if column.type.kind != "category" or _IDENTIFIER.search(name) or _CODE.search(name):
        return False
    declared = isinstance(column.cells.dtype, pd.CategoricalDtype) and not reason_to_drop(name, column, False)
    return not declared and not column.missing.all() and is_text(column.values[~column.missing])


def plan_text(name: str, column: TypedColumn, text: Text, sampled: int) -> Column:
    """`sampled` counts the rows that the encoder was learned from, and is 0 if those were all."""
    decision = f"free text, as {text.components} components" + (f" and {text.scores} score(s)" if text.scores else "")
    decision += f", learned from {sampled:,} rows" if sampled else ""
    if gaps := column.missing.sum():
        return Column(name, column.type, [text, Missing()], f"{decision}; {gaps:,} missing, marked")
    return Column(name, column.type, [text], decision)


def names_groups(name: str, column: TypedColumn) -> bool:
    """Whole numbers that repeat, under a name such as shop_id or zipcode, are categories."""
    if column.type.kind != "number" or not (_IDENTIFIER.search(name) or _CODE.search(name)):
        return False
    present = column.values[~column.missing]
    return bool((present % 1 == 0).all()) and len(pd.unique(present)) < len(present)


def looks_like_group(name: str, column: TypedColumn) -> bool:
    """An identifier that repeats, such as a customer's, shows by its name or by many values such as C1042."""
    named = _IDENTIFIER.search(name) or _GROUP.fullmatch(name)
    if not (column.type.kind == "category" or (named and column.type.kind == "number")):
        return False
    present = column.values[~column.missing]
    distinct = pd.unique(present)
    if not _FEWEST_GROUPS <= len(distinct) < 0.95 * len(present):
        return False
    if column.type.kind == "number":
        return bool((distinct % 1 == 0).all())
    return bool(named) or (len(distinct) > MOST_LEVELS and all(map(_SERIAL.fullmatch, distinct[:1000])))


def as_groups(column: TypedColumn) -> TypedColumn:
    """Read a column of numbers that `names_groups` as categories."""
    return ColumnType("category").read(column.cells.mask(column.missing))


def plan_column(name: str, column: TypedColumn, targets: Array | None) -> Column:
    """Choose the column's encoders. `targets` have shape (n_rows, n_targets), and are centred."""
    kind = column.type.kind
    values = column.values
    present = column.values[~column.missing]
    parts: list[tuple[str, Encoder]] = []
    by_target = ""
    if kind == "category":
        parts.append((f"{(count := len(set(levels_of(values)))):,} categories", OneHot.fit(values)))
        by_target = f"the {MOST_LEVELS} commonest apart, and each" if count > MOST_LEVELS else ""
    elif _count_distinct(column) > 1:
        number = Number.fit(values)
        parts.append((f"a {kind}" if number.knee is None else f"a {kind}, with its heavy tails compressed", number))
        if kind == "date":
            parts += [(f"time of {cycle}", encoder) for cycle, encoder in Cycle.all_in(present).items()]
        elif _acts_as_codes(present):
            by_target = "each repeated amount"
    if by_target and targets is not None:
        if np.isnan(targets).any():
            raise InputError(f"y has missing values, so {quote(name)} has no mean targets. Drop those rows.")
        parts.append((f"{by_target} by its mean target", TargetMean.fit(values, targets)))
    if kind != "category" and len(present) < len(values):
        parts.append((f"{len(values) - len(present):,} missing, marked", Missing()))
    return Column(name, column.type, [encoder for _, encoder in parts], "; ".join(words for words, _ in parts))


def plan_vectors(table: Table) -> dict[str, Column]:
    """Give numbered columns on one scale one common factor, which keeps their distances."""
    families = defaultdict(list)
    for name, column in table.items():
        if column.type.kind == "number":
            families[_family(name)].append(name)
    vectors = {}
    for names in (names for names in families.values() if len(names) >= _VECTOR):
        block = np.column_stack([table[name].values for name in names])
        spreads = np.nanstd(block, axis=0)
        typical, high, highest = np.quantile(spreads, [0.5, 0.95, 1])
        if typical > 0 and high <= 8 * typical and highest <= 50 * typical:
            scale = float(np.sqrt(np.mean(spreads**2)))
            decision = f"one of {len(names):,} {_IN_VECTOR}"
            for name, median in zip(names, np.nanmedian(block, axis=0), strict=True):
                vectors[name] = Column(name, table[name].type, [Number(float(median), None, 0.0, scale)], decision)
    return vectors


def _family(name: str) -> str:
    return re.sub(r"[\d.+-]+", "", key(name))


def _count_distinct(column: TypedColumn) -> int:
    present = column.values[~column.missing]
    if column.type.kind == "number" and (present % 1).any():
        epsilon = np.finfo(np.float32 if column.cells.dtype.type is np.float32 else np.float64).eps
        if np.ptp(present) <= _ROUNDING * float(epsilon) * np.abs(present).max():
            return 1
    return len(set((levels_of(present) if column.type.kind == "category" else present).tolist()))


def _acts_as_codes(numbers: Array) -> bool:
    """Fees are mostly one value, and otherwise many amounts that recur. No smooth function fits those."""
    counts = np.sort(np.unique(numbers, return_counts=True)[1])
    return bool(len(counts) > MOST_LEVELS and counts[-1] > len(numbers) / 2 and counts[:-1].mean() >= 3)
