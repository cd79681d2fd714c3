"""Compressed files and archives, for the user's files and the paper's data sets alike."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

ZIP_SIGNATURE = b"PK\x03\x04"
DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)

_OPENER_BY_SIGNATURE: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def is_compressed(path: Path) -> bool:
    return _opener(path) is not open


@contextmanager
def open_unpacked(path: Path, member: str | None = None) -> Iterator[IO[bytes]]:
    """Open the contents of a gzip, bzip2, xz or plain file, or the named member of a zip archive."""
    if member is None:
        with _opener(path)(path, "rb") as stream:
            yield stream
    else:
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            yield stream


def zip_names(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()


def zip_unpacked_size(path: Path) -> int:
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def zip_members(path: Path) -> dict[str, zipfile.Path]:
    """Return the members by name. Each is unpacked when it is read, from a copy of the archive in memory."""
    archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
    return {name: zipfile.Path(archive, name) for name in archive.namelist()}


def read_tar(path: Path) -> dict[str, bytes]:
    """Return the contents of each file in a tar archive, by name."""
    contents = {}
    with tarfile.open(path) as archive:
        for member in archive:
            file = archive.extractfile(member)
            if file is not None:
                contents[member.name] = file.read()
    return contents


def _opener(path: Path) -> Callable[..., Any]:
    with path.open("rb") as file:
        start = file.read(16)
    for signature, opener in _OPENER_BY_SIGNATURE.items():
        if re.match(signature, start):
            return opener
    return open
