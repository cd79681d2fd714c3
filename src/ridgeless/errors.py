"""Errors and warnings for the user. Any other exception, but for the system's own, is a bug in ridgeless."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_LIBRARIES = ("ridgeless", "sklearn", "contextlib")


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause and the remedy."""


@contextmanager
def checking_input() -> Iterator[None]:
    """Run another library's check of the user's input, and raise what it finds as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line, however deep inside ridgeless its cause lies."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
