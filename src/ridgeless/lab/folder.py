"""A folder of lab results. `results.json` marks it as ours, and holds all that the report shows."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from ridgeless.atomic import atomic_write
from ridgeless.errors import InputError

FORMAT = 1
MANIFEST = "results.json"
# A run that dies in its first write leaves one of these drafts: the first release's, or ours.
_DRAFTS = (f"{MANIFEST}.part", ".ridgeless-*.tmp")


def open_folder(folder: Path) -> dict[str, Any]:
    """Create the folder or resume it, and return its manifest. A folder of anything else is refused."""
    path = folder / MANIFEST
    if not folder.exists() or (folder.is_dir() and all(map(_is_draft, folder.iterdir()))):
        write_atomically(path, json.dumps({"ridgeless_lab_format": FORMAT, "experiments": {}}))
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        version = int(manifest["ridgeless_lab_format"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} holds something other than lab results. Choose a new or empty folder.") from None
    if version > FORMAT:
        raise InputError(f"{folder} was written by a newer ridgeless (format {version}). Upgrade, or choose another.")
    return manifest


def _is_draft(path: Path) -> bool:
    return any(map(path.match, _DRAFTS))


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(text.encode())


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write the table as CSV. A data set's name that a spreadsheet would run as a formula gets an apostrophe."""
    names = table["dataset"].str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    write_atomically(path, table.assign(dataset=names).to_csv(index=False, lineterminator="\n"))
