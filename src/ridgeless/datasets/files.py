"""Find a data set's files, or download them."""

import os
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from platformdirs import user_cache_path
from sklearn.datasets import fetch_file


@dataclass(frozen=True)
class Download:
    path: str  # under the data folder
    url: str
    sha256: str


def locate(file: Download) -> Path:
    """Files under $RIDGELESS_DATA are taken as they are. Downloads are checked, and cached atomically."""
    cached = user_cache_path("ridgeless") / file.path
    own = [Path(folder).expanduser() / file.path] if (folder := os.environ.get("RIDGELESS_DATA")) else []
    for path in (*own, cached):
        if path.exists():
            return path
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        return fetch_file(file.url, cached.parent, cached.name, file.sha256, n_retries=0)
    except (OSError, HTTPException) as error:
        raise OSError(
            f"{file.path} is not under $RIDGELESS_DATA ({folder or 'not set'}), and the download failed "
            f"({error}). Fetch {file.url} and save it as {cached}."
        ) from None
