"""The names of a table's columns."""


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
