"""Find a data set's files, or download them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from platformdirs import user_cache_path
from sklearn.datasets import fetch_file

from ridgeless.errors import InputError


@dataclass(frozen=True)
class Download:
    path: str  # It is relative to the data folder.
    url: str
    sha256: str


class MissingDataError(InputError, OSError):
    """A data set's files are not here, and cannot be downloaded."""


def find_local(path: str) -> Path | None:
    """Return the path under $RIDGELESS_DATA or else in the cache, or None if it is in neither."""
    roots = [user_cache_path("ridgeless")]
    own_folder = os.environ.get("RIDGELESS_DATA")
    if own_folder:
        roots.insert(0, Path(own_folder).expanduser())
    for root in roots:
        if (root / path).exists():
            return root / path
    return None


def find_or_download(file: Download, download: bool = True) -> Path:
    """Return the local file as it is, or download it, check its SHA-256 and cache it atomically."""
    found = find_local(file.path)
    if found:
        return found
    cached = user_cache_path("ridgeless") / file.path
    cause = "this run does not download"
    if download:
        try:
            cached.parent.mkdir(parents=True, exist_ok=True)
            return fetch_file(file.url, cached.parent, cached.name, file.sha256, n_retries=0)
        except (OSError, HTTPException) as error:
            cause = f"the download failed ({error})"
    raise MissingDataError(
        f"{file.path} is missing, and {cause}. Fetch {file.url} and save it as $RIDGELESS_DATA/{file.path}."
    )


@contextmanager
def blaming_file(path: object) -> Iterator[None]:
    """Raise any error of a decoding library as an `InputError` that names the file."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged, or not the expected format ({error}). Delete or replace it.") from None
