"""Write a file so that a failed run leaves the old one whole."""

import errno
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from ridgeless.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output(path: str | Path, inputs: Iterable[str | Path | None] = (), option: str = "the output") -> None:
    """Refuse, before any work is done, a path that cannot be written or that is one of the inputs."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give {option} the name of a file.")
    if path.is_file() and any(_is_same(path, source) for source in inputs if source is not None):
        raise InputError(f"{path} is also an input, and would be overwritten. Give {option} another name.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only. Give {option} another name, or allow writing to it.")
    if not is_stream(path):
        _draft(path, option).unlink()  # Only a trial covers read-only disks and overlong names.


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` if the block succeeds. A device or a pipe is written directly."""
    if is_stream(path):
        check_output(path)
        sys.stdout.flush()
        with disk_space(path), Path(path).open("ab") as stream:  # Appending makes /dev/stdout respect the shell's >>.
            yield stream
    else:
        with atomic_path(path) as draft, draft.open("wb") as file:
            yield file


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Name a draft that takes the place of `path` if the block succeeds, and is otherwise removed.

    A symbolic link is followed and stays a link, and a replaced file keeps its permissions.
    """
    with _unwinding_on_sigterm(), disk_space(path):
        check_output(path)
        draft = _draft(Path(path))
        target = Path(os.path.realpath(path))
        try:
            mode = target.stat().st_mode if target.exists() else draft.stat().st_mode
            with suppress(OSError):  # Some disks have no permissions.
                draft.chmod(0o600)
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            with suppress(OSError):
                draft.chmod(mode)
            _put_in_place(draft, target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def disk_space(written: object) -> Iterator[None]:
    """Name what was being written if there is no room for it, because the system's error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM or not error.strerror:
            raise
        named = OSError(f"{written} cannot be written ({error.strerror}). Free some space, or use another disk.")
        named.errno = error.errno
        raise named from None


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends the process at once, which would leave the draft behind."""
    with ExitStack() as stack:
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield


def _put_in_place(draft: Path, target: Path) -> None:
    """Windows will not replace a file that a program has open. The finished work then gets a name beside it."""
    try:
        draft.replace(target)
    except OSError as error:
        names = (target.with_stem(f"{target.stem} ({number})") for number in count(2))
        kept = draft.replace(next(name for name in names if not os.path.lexists(name)))
        raise type(error)(
            f"{target} cannot be replaced ({error.strerror}). The result is kept as {kept}. "
            f"If another program has {target.name} open, close it and rename the result."
        ) from None


def _draft(path: Path, option: str = "the output") -> Path:
    """Make an empty file beside the target, because a rename is atomic only within one disk."""
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{path} cannot be written: there is no folder {folder}. Create it, or change {option}."
        )
    draft = folder / f".ridgeless-{secrets.token_hex(8)}.tmp"
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(
            f"{path} cannot be written ({error.strerror}). Give {option} a path in another folder."
        ) from None
    return draft


def is_stream(path: str | Path) -> bool:
    """Devices and pipes, such as /dev/null and /dev/stdout, cannot be replaced."""
    path = Path(path)
    # A descriptor's name leads to a plain file if the shell redirects it, and that file must not be replaced.
    descriptor = str(path) in ("/dev/stdout", "/dev/stderr") or str(path.parent) in ("/dev/fd", "/proc/self/fd")
    return descriptor or (path.exists() and not path.is_file())


def _is_same(path: Path, source: str | Path) -> bool:
    try:
        source_stat = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
        return os.path.samestat(path.stat(), source_stat)
    except (OSError, ValueError):  # It names a data set, or standard input is closed.
        return False
