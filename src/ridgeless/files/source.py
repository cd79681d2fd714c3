"""A user's input as a plain file that can be read twice, and its format."""

import codecs
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Literal

import charset_normalizer

from ridgeless.atomic import NO_ROOM, disk_space
from ridgeless.errors import InputError
from ridgeless.files import archives
from ridgeless.files.limits import LONGEST_LINE, check_unpacked

Format = Literal["csv", "xlsx", "parquet", "arff", "npy", "npz", "libsvm"]
TABLES = ("csv", "xlsx", "parquet", "arff")

_COPY_BYTES = 2**20
_FORMAT_SAMPLE = 2**16
_ENCODING_SAMPLE = 2**24  # Only the start tells the encoding, because a file to predict may exceed the memory.
_FORMAT_BY_SUFFIX: dict[str, Format] = {
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".arff": "arff",
    ".npy": "npy",
    ".npz": "npz",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}
_BESIDE_DATA = re.compile(r"(^|/)(\.|__macosx|readme|licen[cs]e|index$)|(/|\.names|\.md|\.pdf)$", re.IGNORECASE)
_ARFF = re.compile(r"(?:\s|%[^\n]*+)*+@relation\s", re.IGNORECASE | re.ASCII)
_LIBSVM_LINE = re.compile(r"(?:[-+\d.eE: \t]|qid)*", re.ASCII)
_MARKUP = re.compile(r'\s*(?:\[\s*\{|\{\s*"|<(?:!doctype|html|table|\?xml))', re.IGNORECASE | re.ASCII)
_FORMAT_ADVICE = "Save it as CSV, xlsx, Parquet, ARFF, .npy, .npz or LIBSVM."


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
        self.format: Format = self._find_format()

    @cached_property
    def encoding(self) -> str | None:
        """The encoding of a text file, if it is one of the usual three."""
        start = self._start(_ENCODING_SAMPLE)
        whole_lines = start if len(start) < _ENCODING_SAMPLE else start.rpartition(b"\n")[0]
        best = charset_normalizer.from_bytes(whole_lines, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        return None if best is None else best.encoding

    def lines(self, encoding: str | None) -> Iterator[str]:
        """Yield each line of a text file, in the given encoding or else in its own."""
        encoding = encoding or self.encoding
        if not encoding:
            raise InputError(
                f"{self.name} is not UTF-8, UTF-16 or Windows-1252 text. Name its --encoding. {_FORMAT_ADVICE}"
            )
        try:
            with self._open_text(encoding) as file:
                read_line = partial(file.readline, LONGEST_LINE)
                for number, line in enumerate(iter(read_line, ""), 1):
                    if len(line) == LONGEST_LINE:
                        raise InputError(f"{self.name}, row {number} is past the limit of {len(line):,} characters.")
                    if "\0" in line:
                        raise UnicodeError(f"row {number} has a zero byte")
                    yield line
        except UnicodeError as error:
            raise InputError(f"{self.name} is not {encoding} text ({error}). Name its --encoding.") from None
        except LookupError:
            raise InputError(f"--encoding {encoding} is unknown. Give one such as utf-8, cp1250 or gbk.") from None

    @contextmanager
    def damage(self, *errors: type[Exception]) -> Iterator[None]:
        """Turn a parser's errors into one that names the file."""
        errors += archives.DAMAGE_ERRORS
        try:
            yield
        except errors as error:
            if isinstance(error, InputError | PermissionError) or getattr(error, "errno", None) in NO_ROOM:
                raise
            cause = str(error)[:100]
            raise InputError(f"{self.name} is damaged or cut short ({cause}). Save or copy it again.") from None

    def _open_text(self, encoding: str, errors: str = "strict") -> IO[str]:
        if codecs.lookup(encoding).name == "utf-8":
            encoding = "utf-8-sig"  # This codec drops a byte-order mark, as that of UTF-16 does.
        return self.path.open(encoding=encoding, errors=errors)

    def _copy(self, stream: IO[bytes], packed_size: int | None = None) -> Path:
        """Copy a stream to a temporary file. `packed_size` is that of the file that the stream unpacks."""
        folder = tempfile.mkdtemp(prefix="ridgeless-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = Path(folder, "input")
        with disk_space(f"A copy of {self.name} in {folder}"), path.open("wb") as copy:
            while copy.write(stream.read(_COPY_BYTES)):
                if packed_size:
                    check_unpacked(self.name, copy.tell(), packed_size)
        return path

    def _start(self, size: int = _FORMAT_SAMPLE) -> bytes:
        with self.path.open("rb") as file:
            return file.read(size)

    def _unpack(self) -> bool:
        """Unpack a compressed file, or a zip archive of one file. Return whether it was one."""
        is_zip = self._start().startswith(archives.ZIP_SIGNATURE)
        if not is_zip and not archives.is_compressed(self.path):
            return False
        with self.damage(OSError, RuntimeError, ValueError):
            member = None
            if is_zip:
                names = [name for name in archives.zip_names(self.path) if not _BESIDE_DATA.search(name)]
                if len(names) != 1 or names[0].endswith(".npy"):
                    return False
                member = names[0]
                self._suffix = Path(member).suffix
            packed_size = self.path.stat().st_size
            with archives.open_unpacked(self.path, member) as stream:
                self.path = self._copy(stream, packed_size)
        return True

    def _find_format(self) -> Format:
        """Contents outrank the name, because pipes have none and exports often have the wrong one."""
        return self._binary_format() or self._text_format()

    def _binary_format(self) -> Format | None:
        start = self._start()
        if not start:
            raise InputError(f"{self.name} is empty. It needs one row for each example.")
        if start.startswith(b"PAR1\x15"):
            return "parquet"
        if start.startswith(b"\x93NUMPY"):
            return "npy"
        is_zip = start.startswith(archives.ZIP_SIGNATURE)
        if is_zip:
            with self.damage():
                names = archives.zip_names(self.path)
            if "xl/workbook.xml" in names:
                return "xlsx"
            if any(name.endswith(".npy") for name in names):
                return "npz"
        is_tar = start[257:262] == b"ustar"
        if is_zip or is_tar:
            raise InputError(
                f"{self.name} is an archive of several files, or of another kind. Unpack it. {_FORMAT_ADVICE}"
            )
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.name} is an .xls workbook, or one with a password. {_FORMAT_ADVICE}")
        return None

    def _text_format(self) -> Format:
        with self._open_text("utf-8", errors="replace") as file:  # The signs of a format are all in ASCII.
            start = file.read(_FORMAT_SAMPLE)
        if _ARFF.match(start):
            return "arff"
        if _MARKUP.match(start):
            raise InputError(f"{self.name} is JSON, HTML or XML. {_FORMAT_ADVICE}")
        suffix = self._suffix.lower()
        if suffix in _FORMAT_BY_SUFFIX:
            return _FORMAT_BY_SUFFIX[suffix]
        return "libsvm" if _looks_like_libsvm(start) else "csv"


def _looks_like_libsvm(start: str) -> bool:
    """Times such as 12:30 look like LIBSVM's pairs, but then there is a header above them."""
    lines = [line.partition("#")[0].strip() for line in start.splitlines()[:20]]
    has_pairs = any(":" in line for line in lines)
    whole_lines = lines[:-1] or lines  # The last one may be cut short.
    return has_pairs and all(map(_LIBSVM_LINE.fullmatch, whole_lines))
