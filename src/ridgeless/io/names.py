"""Find a column by the name that the user gave."""

import difflib
from collections.abc import Collection

from ridgeless.tables.cells import key


def find_name(wanted: str, names: Collection[str], where: str, what: str = "column") -> str:
    """The one of `names` that is `wanted`, exactly or else apart from spaces and letter case."""
    if wanted in names:
        return wanted
    matches = [name for name in names if key(name) == key(wanted)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{where}: {wanted!r} may be any of the {what}s {matches}. Spell it exactly.")
    keys = {key(name): name for name in names}
    if nearest := difflib.get_close_matches(key(wanted), keys, n=1):
        raise ValueError(f"{where} has no {what} {wanted!r}. Did you mean {keys[nearest[0]]!r}?")
    listed = ", ".join(repr(name[:40]) for name in list(names)[:20]) + (", …" if len(names) > 20 else "")
    raise ValueError(f"{where} has no {what} {wanted!r}. Its {what}s are {listed}.")


def unique_names(header: list[str], notes: list[str]) -> list[str]:
    """Name empty and repeated headings as pandas does, so that a model also fits the frame that pandas reads."""
    names: dict[str, None] = {}
    taken, repeats = set(header), dict.fromkeys(header, 0)
    for place, heading in enumerate(header):
        name = heading or f"Unnamed: {place}"
        while name in names or (name != heading and name in taken):
            repeats[heading] += 1
            name = f"{heading or 'Unnamed'}.{repeats[heading]}"
        if heading and name != heading:
            notes.append(f"Column {place + 1} repeats the name {heading!r}, and is called {name!r}.")
        names[name] = None
    return list(names)
