"""Name a table's columns, and find them by the names that a user or a model gives."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from ridgeless.errors import InputError, NoSuchColumnError
from ridgeless.tables.cells import key, quote

_MOST_LISTED = 20
_GAPS = re.compile(r"[ _.-]+")
_IDLE_GAP = re.compile(r"(?<!\d) | (?!\d)")  # A gap between digits counts, because x1_1 is not x11.


def name_key(name: object) -> str:
    """Return one form for "Bill depth", bill_depth, bill.depth and billDepth, since programs rename headings so."""
    spaced = _GAPS.sub(" ", key(name).lstrip("#"))
    return _IDLE_GAP.sub("", spaced)


def find_name(wanted: str, names: Collection[str], where: str, what: str = "column") -> str:
    return find_names([wanted], names, where, what)[wanted]


def find_names(wanted: Iterable[str], names: Collection[str], where: str, what: str = "column") -> dict[str, str]:
    """Give each wanted name a different one of `names`: the same, or else the only one spelled alike."""
    present = dict.fromkeys(names)
    found = {name: name if name in present else "" for name in wanted}
    alike = defaultdict(list)
    for name in present:
        if name not in found:
            alike[name_key(name)].append(name)
    inexact = [name for name in found if name not in present]
    for name in inexact:
        matches = alike[name_key(name)]
        closest = [match for match in matches if key(match) == key(name)] or matches
        if len(closest) > 1:
            listed = ", ".join(map(quote, closest))
            raise InputError(f"{where}: {quote(name)} may be any of the {what}s {listed}. Spell it exactly.")
        if not closest:
            spare = {name_key(other): other for other in present if other not in found}
            error = NoSuchColumnError if what == "column" else InputError
            raise error(f"{where} has no {what} {quote(name)}. {_advice(name, spare, names, what)}")
        found[name] = closest[0]
        matches.remove(found[name])
    return found


def unique_names(header: list[str], notes: list[str]) -> list[str]:
    """Name empty and repeated headings as pandas does, so that a model also fits the frame that pandas reads."""
    names: dict[str, None] = {}
    taken = set(header)
    repeats = dict.fromkeys(header, 0)
    for place, heading in enumerate(header):
        name = heading or f"Unnamed: {place}"
        while name in names or (name != heading and name in taken):
            repeats[heading] += 1
            name = f"{heading or 'Unnamed'}.{repeats[heading]}"
        if heading and name != heading:
            notes.append(f"Column {place + 1} repeats the name {quote(heading)}, and is called {quote(name)}.")
        names[name] = None
    return list(names)


def _advice(wanted: str, spare: dict[str, str], names: Collection[str], what: str) -> str:
    nearest = difflib.get_close_matches(name_key(wanted), spare, n=1)
    if nearest:
        return f"Did you mean {quote(spare[nearest[0]])}?"
    listed = ", ".join(map(quote, islice(names, _MOST_LISTED)))
    if len(names) > _MOST_LISTED:
        listed += ", …"
    return f"Its {what}s are {listed}."
