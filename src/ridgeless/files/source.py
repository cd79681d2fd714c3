"""A user's input as a plain file that can be read twice, and its format."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal, get_args

import charset_normalizer

from ridgeless.atomic import NO_ROOM, disk_space
from ridgeless.errors import InputError
from ridgeless.files.limits import LONGEST_LINE, check_unpacked

Format = Literal["csv", "xlsx", "parquet", "arff", "npy", "npz", "libsvm"]
TABLES = ("csv", "xlsx", "parquet", "arff")

_BLOCK = 2**20
_ENCODING_SAMPLE = 2**24  # This many bytes tell the encoding, because a file to predict may exceed the memory.
_PACKED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_BY_SUFFIX: dict[str, Format] = {f".{name}": name for name in get_args(Format) if name != "csv"} | {".svm": "libsvm"}
_BESIDE_DATA = re.compile(r"(^|/)(\.|__macosx|readme|licen[cs]e|index$)|(/|\.names|\.md|\.pdf)$", re.IGNORECASE)
_ARFF = re.compile(rb"(?:\s|%[^\n]*+)*+@relation\s", re.IGNORECASE)
_LIBSVM_LINE = re.compile(rb"(?:[-+\d.eE: \t]|qid)*")
_MARKUP = re.compile(rb'\s*(?:\[\s*\{|\{\s*"|<(?:!doctype|html|table|\?xml))', re.IGNORECASE)
_FORMATS = "Save it as CSV, xlsx, Parquet, ARFF, .npy, .npz or LIBSVM."


class Source:
    """A path, or "-" for standard input. Pipes and packed files are copied to a temporary file, unpacked.

    A pipe can be read only once, so make one Source and hand that to every reader.
    """

    def __init__(self, path: str | Path) -> None:
        self.name = "standard input" if path == "-" else str(path)
        self.path = Path(path)
        if path == "-":
            self.path = self._copy(sys.stdin.buffer)
        elif not self.path.exists():
            raise FileNotFoundError(f"{self.name} does not exist. Check the path.")
        elif self.path.is_dir():
            raise IsADirectoryError(f"{self.name} is a folder. Name a file.")
        elif not self.path.is_file():
            with self.path.open("rb") as pipe:
                self.path = self._copy(pipe)
        self._suffix = Path(path).suffix
        if self._unpack():  # An archive may hold a packed file.
            self._unpack()
        self.format: Format = self._format(self._suffix.lower())

    @cached_property
    def encoding(self) -> str | None:
        """The encoding of a text file, if it is one of the usual three."""
        start = self._start(_ENCODING_SAMPLE)
        whole_lines = start if len(start) < _ENCODING_SAMPLE else start.rpartition(b"\n")[0]
        best = charset_normalizer.from_bytes(whole_lines, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        return None if best is None else best.encoding

    def lines(self, encoding: str | None) -> Iterator[str]:
        """Yield each line of a text file, in the given encoding or else in its own."""
        if not (encoding := encoding or self.encoding):
            raise InputError(f"{self.name} is not UTF-8, UTF-16 or Windows-1252 text. Name its --encoding. {_FORMATS}")
        try:
            with self.path.open(encoding=encoding) as file:
                for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
                    if len(line) == LONGEST_LINE:
                        raise InputError(f"{self.name}, row {number} is past the limit of {len(line):,} characters.")
                    if "\0" in line:
                        raise UnicodeError(f"row {number} has a zero byte")
                    yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{self.name} is not {encoding} text ({error}). Name its --encoding.") from None
        except LookupError:
            raise InputError(f"--encoding {encoding} is unknown. Give one such as utf-8, cp1250 or gbk.") from None

    @contextmanager
    def damage(self, *errors: type[Exception]) -> Iterator[None]:
        """Turn a parser's errors into one that names the file."""
        errors += (zipfile.BadZipFile, zlib.error, EOFError)
        try:
            yield
        except errors as error:
            if isinstance(error, InputError | PermissionError) or getattr(error, "errno", None) in NO_ROOM:
                raise
            cause = str(error)[:100]
            raise InputError(f"{self.name} is damaged or cut short ({cause}). Save or copy it again.") from None

    def _copy(self, stream: IO[bytes], packed: int | None = None) -> Path:
        """Copy a stream to a temporary file. `packed` is the size of the file that the stream unpacks."""
        folder = tempfile.mkdtemp(prefix="ridgeless-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        with disk_space(f"A copy of {self.name} in {folder}"), (path := Path(folder, "input")).open("wb") as copy:
            while copy.write(stream.read(_BLOCK)):
                check_unpacked(self.name, copy.tell(), packed or copy.tell())
        return path

    def _start(self, size: int = 2**16) -> bytes:
        with self.path.open("rb") as file:
            return file.read(size)

    def _unpack(self) -> bool:
        """Unpack a compressed file, or a zip archive of one file. Return whether it was one."""
        start = self._start()
        size = self.path.stat().st_size
        with self.damage(OSError, lzma.LZMAError, RuntimeError, ValueError), self.path.open("rb") as file:
            unpacker = next((unpacker for magic, unpacker in _PACKED.items() if re.match(magic, start)), None)
            stream = unpacker and unpacker(file)
            if start.startswith(b"PK\x03\x04"):
                archive = zipfile.ZipFile(file)
                names = [name for name in archive.namelist() if not _BESIDE_DATA.search(name)]
                if len(names) == 1 and not names[0].endswith(".npy"):
                    stream = archive.open(names[0])
                    self._suffix = Path(names[0]).suffix
            if stream:
                with stream:
                    self.path = self._copy(stream, size)
        return bool(stream)

    def _format(self, suffix: str) -> Format:
        """Contents outrank the name, because pipes have none and exports often have the wrong one."""
        if not (start := self._start()):
            raise InputError(f"{self.name} is empty. It needs one row for each example.")
        if start.startswith((b"PAR1\x15", b"\x93NUMPY")):
            return "parquet" if start.startswith(b"PAR1") else "npy"
        if start.startswith(b"PK\x03\x04"):
            with self.damage(), zipfile.ZipFile(self.path) as archive:
                names = archive.namelist()
            if "xl/workbook.xml" in names or any(name.endswith(".npy") for name in names):
                return "xlsx" if "xl/workbook.xml" in names else "npz"
        if start.startswith(b"PK\x03\x04") or start[257:262] == b"ustar":
            raise InputError(f"{self.name} is an archive of several files, or of another kind. Unpack it. {_FORMATS}")
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.name} is an .xls workbook, or one with a password. {_FORMATS}")
        if _ARFF.match(start.removeprefix(b"\xef\xbb\xbf")):
            return "arff"
        if _MARKUP.match(start):
            raise InputError(f"{self.name} is JSON, HTML or XML. {_FORMATS}")
        if suffix in _BY_SUFFIX:
            return _BY_SUFFIX[suffix]
        # Times such as 12:30 look like LIBSVM's pairs, but then there is a header above them.
        lines = [line.split(b"#")[0].strip() for line in start.removeprefix(b"\xef\xbb\xbf").splitlines()[:20]]
        pairs = any(b":" in line for line in lines)
        return "libsvm" if pairs and all(map(_LIBSVM_LINE.fullmatch, lines[:1] + lines[1:-1])) else "csv"
